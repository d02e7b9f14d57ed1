"""Model selection is tested through `tightfit fit`."""

from tests.app.conftest import cli, offer, penguins, write  # noqa: F401
