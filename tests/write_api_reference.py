"""Write docs/api.md from the code. Run `python -m tests.write_api_reference` after a change."""

import inspect
from importlib import import_module
from pathlib import Path

import tightfit
from tightfit.core.names import NAMESPACES

DOCS = Path(__file__).parents[1] / "docs"
# The page for the modules whose names begin so. The longest match counts.
PAGES = {
    "bayes": "bayes",
    "bayes.conjugate": "conjugate-priors",
    "core": "certificates",
    "diagnostics.decomposition": "bias-variance",
    "diagnostics.ensemble": "bagging-and-adaboost",
    "diagnostics.verification": "certificates",
    "distributed": "distributed",
    "duality": "kkt",
    "duality.f": "deriving-duals",
    "kernel": "support-vector-machines",
    "kernel.kernel_ridge": "kernel-ridge",
    "kernel.mercer": "kernels",
    "linear": "least-squares",
    "linear.lasso": "lasso",
    "linear.logistic": "logistic-regression",
    "linear.perceptron": "perceptron",
    "neighbors": "neighbors",
    "neighbors.hnsw": "hnsw",
    "neighbors.mmc": "metric-learning",
    "neural": "autoencoders",
    "neural.mlp": "networks",
    "numerics.kernels": "kernels",
    "plot": "plots",
    "reduction": "manifolds",
    "reduction.kernel_pca": "pca",
    "reduction.mds": "pca",
    "reduction.pca": "pca",
    "reduction.robust": "robust-pca",
    "rl": "planning",
    "rl.observations": "reinforcement-learning",
    "rl.control": "reinforcement-learning",
    "rl.prediction": "reinforcement-learning",
    "rl.schedules": "reinforcement-learning",
    "storage": "model-files",
    "tables": "tables",
    "trees": "trees-and-forests",
    "trees.adaboost": "bagging-and-adaboost",
    "trees.bagging": "bagging-and-adaboost",
    "trees.boosting": "boosting",
    "words": "word-vectors",
}
INTRODUCTION = """# API reference

Every public name, with its arguments and the page that explains it. `help()` on a name describes
each argument and fitted attribute. Methods inherited from scikit-learn, such as `get_params`,
`score` and `fit_transform`, are not listed. `python -m tests.write_api_reference` writes this page.
"""


def reference():
    parts = [INTRODUCTION]
    for module in (tightfit, *(import_module(f"tightfit.{name}") for name in NAMESPACES)):
        parts.append(f"## `{module.__name__}`\n")
        parts += [entry(name, getattr(module, name)) for name in module.__all__]
    return "\n".join(parts)


def entry(name, item):
    summary = " ".join(inspect.getdoc(item).split("\n\n")[0].split())
    place = max(filter(item.__module__.removeprefix("tightfit.").startswith, PAGES), key=len)
    heading = f"**`{name}`**"
    if not (inspect.isclass(item) and issubclass(item, BaseException)):
        heading += f" `{arguments(item)}`"
    lines = [heading, f"<br>{summary} [More]({PAGES[place]}.md)"]
    if inspect.isclass(item) and (own := methods(item)):
        lines.append(f"<br>Methods: {', '.join(own)}")
    return "\n".join(lines) + "\n"


def arguments(item):
    """The signature without `self` and annotations."""
    signature = inspect.signature(item)
    bare = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    return str(inspect.Signature(bare))


def methods(item):
    found = {
        name: member
        for base in reversed(item.__mro__)
        if base.__module__.startswith("tightfit")
        for name, member in vars(base).items()
        if not name.startswith(("_", "set_"))
    }
    callables = {name: getattr(item, name, None) for name in sorted(found)}
    return [f"`{name}{arguments(f)}`" for name, f in callables.items() if inspect.isroutine(f)]


if __name__ == "__main__":
    (DOCS / "api.md").write_text(reference(), encoding="utf-8")
