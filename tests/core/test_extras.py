import sys

import pytest

from tightfit.core.names import require_extra


def test_a_missing_extra_names_the_package_and_the_install_command(monkeypatch):
    require_extra("neural", "Fitting")
    monkeypatch.setitem(sys.modules, "optax", None)
    with pytest.raises(ImportError, match=r'Fitting needs optax.*pip install "tightfit\[neural\]"'):
        require_extra("neural", "Fitting")
