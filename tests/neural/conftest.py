import jax
import pytest

from tightfit.neural.autoencoders import steps

_QUICK = {"xla_cpu_parallel_codegen_split_count": 1}
if jax.__version_info__ < (0, 11):
    _QUICK["xla_cpu_use_fusion_emitters"] = False
_DESCEND = jax.jit(steps._descend.__wrapped__, static_argnums=0, compiler_options=_QUICK)


@pytest.fixture(autouse=True, scope="module")
def quick_compilation():
    """These networks are tiny, so optimising their code costs more than running it."""
    jax.config.update("jax_disable_most_optimizations", True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(steps, "_descend", _DESCEND)
        yield
    jax.config.update("jax_disable_most_optimizations", False)
