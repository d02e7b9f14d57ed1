import pytest

from tests.storage.toys import Box, Setting
from tightfit.core import names, state


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Where to write a model file, with the toy classes on the list of public names."""
    for toy in (Box, Setting):
        monkeypatch.setitem(names.PUBLIC_NAMES, toy.__name__, "tightfit.core.state")
        monkeypatch.setattr(state, toy.__name__, toy, raising=False)
    return tmp_path / "model.tightfit"
