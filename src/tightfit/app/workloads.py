"""The smallest fits that reach the compiled code.

A kernel is compiled for each type of its arguments, and some kernels run only on certain
shapes of table. How far a solver gets makes no difference, so every fit is as brief as it can be.
"""

import contextlib
import inspect
import re
import warnings
from collections import ChainMap, defaultdict
from collections.abc import Callable
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

import tightfit
from tightfit.core import fingerprint
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.names import PUBLIC_NAMES, resolve
from tightfit.core.progress import on_compiling

_METHODS = ("predict", "predict_proba", "transform", "kneighbors")
# Each value is tried on the models that take it.
_SETTINGS: dict[str, list[Any]] = {
    "algorithm": ["hnsw"],
    "criterion": ["entropy", "absolute_error"],
    "kernel": ["linear", "poly", "rbf", "laplacian"],
    "l1_ratio": [0.5],
    "loss": ["absolute_error", "hinge"],
    "metric": ["manhattan", "cosine"],
    "min_samples_leaf": [5],
    "n_components": [2],
    "penalty": ["l1"],
    "probability": [True],
    "solver": ["sgd"],
    "splitter": ["random"],
    "subsample": [0.5],
}
# The keys of _QUICK_SETTINGS and _LARGER are patterns for a model's name.
_QUICK_SETTINGS: dict[str, dict[str, Any]] = {
    "Forest|ExtraTrees|Bagging|AdaBoost|^Gradient": {"n_estimators": 2},
    "Hist|SGD|Perceptron|MLP|Autoencoder|VQVAE|MMC|RobustPCA": {"max_iter": 3},
    "MLP": {"hidden_layer_sizes": (4,)},
    "^Lasso$": {"alpha": 0.01},  # or no coefficient would leave zero
    "LassoCV|NetCV": {"alphas": 3, "cv": 2},
    "KernelRidgeCV": {"alphas": (0.1, 1.0)},
    "RegressionCV": {"Cs": 2, "cv": 2},
}
# Tables, as rows, columns and density. Of the models that share a solver, one gets larger ones.
_SMALL = [(200, 6, 1), (200, 40, 0.2)]
_LARGER = {
    "^(Ridge|Lasso|LinearRegression|LogisticRegression|.*NB|LinearDisc.*|PCA|TruncatedSVD|LinearSV.|"
    "NearestNeighbors|DecisionTree.*|Hist.*)$": [(30, 300, 1), (3100, 36, 1), (60, 3100, 0.005)],
    "^(SVC|KernelRidge|Perceptron)$": [(3100, 36, 1)],
    "RandomForest|Hist": [(41_000, 2, 1)],
}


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
            _OTHERS.get(name, _estimator)(name)
    return len(compiled)


def _is_estimator(name: str) -> bool:
    kind = resolve(name)
    # The parts of an automatic model are not fitted on their own.
    is_part = kind.__module__.startswith("tightfit.auto")
    return inspect.isclass(kind) and issubclass(kind, CertifiedEstimator) and not is_part


def _estimator(name: str) -> None:
    kind = resolve(name)
    parameters, tags = kind().get_params(), get_tags(kind()).input_tags
    brief = dict(ChainMap(*_matching(name, _QUICK_SETTINGS)))
    for shape in chain(_SMALL, *_matching(name, _LARGER)):
        for X in _forms(*shape) if tags.sparse or shape[2] == 1 else ():
            _use(kind(**brief), X)
    if tags.allow_nan:
        _use(kind(**brief), np.where(_rows(200, 6, 0.9), _rows(200, 6), np.nan))
    with contextlib.suppress(ValueError):
        # Few columns, one of them twice, and many ties.
        _use(kind(**brief), _rows(200, 2).round()[:, [0, 1, 1]])
    for key in filter(parameters.__contains__, _SETTINGS):
        for value, shape in product(_SETTINGS[key], _SMALL):
            with contextlib.suppress(ValueError, TypeError):
                _use(kind(**brief | {key: value}), _forms(*shape)[0])


def _rows(n_rows: int, n_columns: int, density: float = 1.0) -> Any:
    random = np.random.default_rng(0)
    return 4 * random.random((n_rows, n_columns)) * (random.random((n_rows, n_columns)) < density)


def _matching(name: str, table: dict[str, Any]) -> list[Any]:
    return [entry for pattern, entry in table.items() if re.search(pattern, name)]


def _forms(n_rows: int, n_columns: int, density: float) -> list[Any]:
    X = _rows(n_rows, n_columns, density)
    if density < 1:
        return [sparse.csr_array(X), sparse.csr_array(X, dtype=np.float32)]
    # The columns of a pandas frame cannot be written to.
    frame = np.asfortranarray(X)
    frame.flags.writeable = False
    return [X, X.astype(np.float32), frame]


def _use(model: Any, X: Any) -> None:
    random = np.random.default_rng(1)
    values = np.nan_to_num(X @ random.random(X.shape[1])) + 1
    values += values.std() * random.random(len(values))
    ranks = values.argsort().argsort() / len(values)
    counts = (2,) if type(model).__name__ == "MMC" else (2, 3) * is_classifier(model)
    weighted = has_fit_parameter(model, "sample_weight") and len(values) < 1000
    for y in [(ranks * count).astype(int) for count in counts] or [values]:
        for options in [{"sample_weight": 1 + ranks}] * weighted + [{}]:
            model.fit(X, y, **options)
        for method in (getattr(model, name) for name in _METHODS if hasattr(model, name)):
            method(X[:1])
            method(X)
        tightfit.verify(model, X, y)


def _index(_name: str) -> None:
    for metric in ("euclidean", "cosine", "inner_product"):
        for X in (_rows(600, 8), _rows(600, 200)):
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
    # A long corridor mixes so slowly that it needs other sweeps.
    for discount, length in ((0.99, 200), (1.0, 2)):
        world = rl.gridworld(["S" + "." * length + "G"], slip=0.1, discount=discount)
        for solve in (rl.solve, rl.value_iteration, rl.policy_iteration):
            solve(world)
    for agent in (rl.QLearning, rl.SARSA, rl.ExpectedSARSA, rl.MonteCarloControl):
        agent().fit(world, episodes=20)


def _table(name: str) -> None:
    X = _rows(100, 3)
    kinds = X[:, 2].astype(int)
    words = [f"note {i} of kind {kind}" for i, kind in enumerate(kinds)]
    columns = {"a": X[:, 0], "b": X[:, 1], "kind": [f"k{k}" for k in kinds], "note": words}
    table, auto = pl.DataFrame(columns), resolve(name)
    target = X.sum(axis=1) if name == "AutoRegressor" else (X.sum(axis=1) // 4).astype(int)
    auto().fit(table, target)
    # Only one tree model is explained by compiled code, and never a blend.
    auto(model=name.replace("Auto", "DecisionTree")).fit(table, target).explain(table[:1])


def _boxes(_name: str) -> None:
    tightfit.output_range(tightfit.DecisionTreeRegressor().fit(X := _rows(20, 2), X[:, 0]))


_OTHERS: dict[str, Callable[[str], None]] = {
    "AutoClassifier": _table,
    "AutoRegressor": _table,
    "HNSWIndex": _index,
    "Word2Vec": _words,
    "output_range": _boxes,
    "rl": _decisions,
}
