import jax
import pytest


@pytest.fixture(autouse=True)
def quick_compilation():
    """These networks are tiny, so optimising their code costs more than running it."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
