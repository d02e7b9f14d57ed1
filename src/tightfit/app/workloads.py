"""Small fits that reach the compiled code. A kernel is compiled for each type of its arguments."""

import contextlib
import inspect
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import get_tags

import tightfit
from tightfit.core import fingerprint
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.names import PUBLIC_NAMES, resolve
from tightfit.core.progress import on_compiling

_METHODS = ("predict", "predict_proba", "transform", "kneighbors")
# Each is tried on the models that have all its parameters, and take the values.
_SETTINGS: list[dict[str, Any]] = [
    {"algorithm": "hnsw"},
    {"criterion": "entropy"},
    {"criterion": "absolute_error"},
    {"kernel": "linear"},
    {"kernel": "poly"},
    {"kernel": "rbf"},
    {"l1_ratio": 0.5},
    {"loss": "absolute_error"},
    {"loss": "hinge"},
    {"metric": "manhattan"},
    {"metric": "cosine"},
    {"min_samples_leaf": 5},
    {"n_components": 2},
    {"penalty": "l1"},
    {"probability": True},
    {"splitter": "random"},
    {"subsample": 0.5},
]
_BRIEFLY = {"n_estimators": 6, "hidden_layer_sizes": (4,)}
# Their work grows with the square of the rows or faster, or is not compiled.
_ONLY_SMALL = (
    "reduction.gram",
    "reduction.manifold",
    "reduction.robust",
    "neighbors.mmc",
    "neural",
)


def cache_folder() -> Path:
    """The folder that holds all compiled code."""
    own = Path(fingerprint._absorb.stats.cache_path)  # type: ignore[attr-defined]
    return own.parents[1] if own.name == "__pycache__" else own.parent


def families(chosen: list[str]) -> dict[str, list[str]]:
    """The chosen workloads, or all, in groups that share kernels. The largest group is first."""
    known = [name for name in PUBLIC_NAMES if _is_estimator(name) or name in _OTHERS] + ["rl"]
    if unknown := [name for name in chosen if name not in known]:
        raise ValueError(
            f"There is no model {unknown[0]!r}. Choose from {', '.join(sorted(known))}."
        )
    groups = defaultdict(list)
    for name in chosen or known:
        groups[PUBLIC_NAMES.get(name, ".rl").split(".")[1]].append(name)
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))


def run(names: list[str]) -> int:
    """Do these workloads, and return how many functions had to be compiled."""
    compiled: list[None] = []
    with warnings.catch_warnings(action="ignore"), on_compiling(lambda: compiled.append(None)):
        for name in names:
            # A network needs an extra that may not be installed.
            with contextlib.suppress(ModuleNotFoundError):
                _OTHERS.get(name, _estimator)(name)
    return len(compiled)


def _is_estimator(name: str) -> bool:
    kind = resolve(name)
    # The parts of an automatic model are not fitted on their own.
    is_part = kind.__module__.startswith("tightfit.auto")
    return inspect.isclass(kind) and issubclass(kind, CertifiedEstimator) and not is_part


def _estimator(name: str) -> None:
    kind = resolve(name)
    parameters = kind().get_params()
    brief = {key: value for key, value in _BRIEFLY.items() if key in parameters}
    if "neural" in kind.__module__ or "Hist" in name:
        brief["max_iter"] = 6
    for X in _inputs(kind()):
        _use(kind(**brief), X)
    for setting in (setting for setting in _SETTINGS if setting.keys() <= parameters.keys()):
        for X in (_rows(200, 6), sparse.csr_array(_rows(200, 40, 0.2))):
            with contextlib.suppress(ValueError, TypeError):
                _use(kind(**brief | setting), X)


def _rows(n_rows: int, n_columns: int, density: float = 1.0) -> Any:
    random = np.random.default_rng(0)
    return 4 * random.random((n_rows, n_columns)) * (random.random((n_rows, n_columns)) < density)


def _inputs(model: Any) -> Iterator[Any]:
    tags, home = get_tags(model).input_tags, type(model).__module__
    shapes = [(200, 6)]
    if not any(part in home for part in _ONLY_SMALL):
        shapes += [(60, 300), (3000, 40), (6000 if "kernel" in home else 45_000, 6)]
    for X in (_rows(*shape) for shape in shapes):
        # The columns of a pandas frame cannot be written to.
        frame = np.asfortranarray(X)
        frame.flags.writeable = False
        yield from (X, X.astype(np.float32), frame)
    if tags.allow_nan:
        yield np.where(_rows(200, 6, 0.9), _rows(200, 6), np.nan)
    if tags.sparse:
        for X in (_rows(200, 40, 0.2), _rows(300, 3000, 0.005)):
            yield from (sparse.csr_array(X), sparse.csr_array(X, dtype=np.float32))


def _use(model: Any, X: Any) -> None:
    random = np.random.default_rng(1)
    values = np.nan_to_num(X @ random.random(X.shape[1])) + 1
    values += values.std() * random.random(len(values))
    ranks = values.argsort().argsort() / len(values)
    targets = (
        [(ranks * count).astype(int) for count in (2, 3)] if is_classifier(model) else [values]
    )
    weighted = "sample_weight" in inspect.signature(model.fit).parameters and len(values) < 1000
    for y in targets if type(model).__name__ != "MMC" else [ranks > 0.5]:
        for options in [{"sample_weight": 1 + ranks}] * weighted + [{}]:
            model.fit(X, y, **options)
        for method in (getattr(model, name) for name in _METHODS if hasattr(model, name)):
            method(X[:1])
            method(X)
        tightfit.verify(model, X, y)


def _index(_name: str) -> None:
    for metric in ("euclidean", "cosine", "inner_product"):
        for X in (_rows(600, 8), _rows(3000, 200)):
            index = tightfit.HNSWIndex(X.shape[1], metric).add(X)
            index.search(X, 3)
            index.remove(np.arange(300))
            index.add(X[:300])


def _words(_name: str) -> None:
    sentences = [f"a{i % 7} b{i % 5} c{i % 3}" for i in range(300)]
    for skip_gram in (0, 1):
        model = tightfit.Word2Vec(vector_size=8, sg=skip_gram).fit(sentences)
        tightfit.verify(model, sentences)


def _decisions(_name: str) -> None:
    rl = tightfit.rl
    for discount in (0.9, 1.0):
        world = rl.gridworld(["S..", "..G"], slip=0.1, discount=discount)
        for solve in (rl.solve, rl.value_iteration, rl.policy_iteration):
            solve(world)
    for agent in (rl.QLearning, rl.SARSA, rl.ExpectedSARSA, rl.MonteCarloControl):
        agent().fit(world, episodes=20)


def _table(name: str) -> None:
    X = _rows(300, 3)
    kinds = X[:, 2].astype(int)
    words = [f"note {i} of kind {kind}" for i, kind in enumerate(kinds)]
    table = pl.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "kind": [f"k{k}" for k in kinds], "note": words}
    )
    y = X.sum(axis=1)
    for target in [y] if name == "AutoRegressor" else [y > 6, (y // 4).astype(int)]:
        resolve(name)().fit(table, target).explain(table[:5])


_OTHERS: dict[str, Callable[[str], None]] = {
    "AutoClassifier": _table,
    "AutoRegressor": _table,
    "HNSWIndex": _index,
    "Word2Vec": _words,
    "rl": _decisions,
}
