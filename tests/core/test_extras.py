import sys

import pytest

from tightfit.core.names import require_extra


def test_a_missing_extra_names_the_package_and_the_install_command(monkeypatch):
    require_extra("rl", "Fitting")
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(ImportError, match=r'Fitting needs gymnasium.*pip install "tightfit\[rl\]"'):
        require_extra("rl", "Fitting")
