import gc
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")
# Importing, collecting and compiling make millions of objects that live on.
gc.set_threshold(50_000)


class MissingOracle(ModuleType):
    """Skips the tests that use a library, and lets the others in their files run."""

    def __getattr__(self, name):
        if name.startswith("_") or name in ("pytest_plugins", "pytestmark"):
            raise AttributeError(name)
        pytest.skip(f"{self.__name__} is not installed")


if find_spec("cvxpy") is None:
    sys.modules["cvxpy"] = MissingOracle("cvxpy")


@pytest.fixture(scope="session")
def reference():
    """The folder of published data sets, which are not the project's to redistribute."""
    folder = Path(__file__).parents[2] / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the published reference data is not beside the checkout (../shared/reference)")
    return folder
