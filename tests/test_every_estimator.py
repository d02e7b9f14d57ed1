"""Rules that hold for every estimator: seeds, weights, holdouts, names and what a fit leaves."""

import copy
import inspect
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import get_tags

import tightfit
from tightfit import load, save, verify
from tightfit.core.estimator import CertifiedEstimator

# Word2Vec reads sentences and not rows. The estimators of `auto` read tables, or wrap others.
CLASSES = {
    name: kind
    for name in tightfit.__all__
    if inspect.isclass(kind := getattr(tightfit, name))
    and issubclass(kind, CertifiedEstimator)
    and name != "Word2Vec"
    and not kind.__module__.startswith("tightfit.auto")
}
SMALL = {"n_estimators": 4, "hidden_layer_sizes": (4,), "min_samples_leaf": 3}
SETTINGS = {
    "AdaBoostClassifier": {"n_estimators": 50},
    "Autoencoder": {"max_iter": 3},
    "BernoulliNB": {"binarize": 4.0},
    "ExtraTreesRegressor": {"bootstrap": True},  # or it has no intervals
    "GradientBoostingClassifier": {"n_estimators": 4},
    "GradientBoostingRegressor": {"n_estimators": 4},
    "HistGradientBoostingClassifier": {"max_iter": 4},
    "HistGradientBoostingRegressor": {"max_iter": 4},
    "Isomap": {"n_neighbors": 35},
    "LocalityPreservingProjection": {"n_neighbors": 35},
    "LocallyLinearEmbedding": {"n_neighbors": 35},
    "LogisticRegressionCV": {"Cs": [0.1, 1], "cv": 2},
    "MLPClassifier": {"max_iter": 3},
    "MLPRegressor": {"max_iter": 3},
    "SVC": {"gamma": "auto"},  # as in scikit-learn, "scale" ignores class weights
    "SpectralEmbedding": {"n_neighbors": 35},
    "VQVAE": {"max_iter": 3, "n_codes": 4},
    "VariationalAutoencoder": {"max_iter": 3},
}
# Options of a query, which may be changed between a fit and a prediction.
LIVE = {"n_jobs", "verbose"}
LIVE_IN = {
    "KNeighborsClassifier": {"n_neighbors", "weights"},
    "KNeighborsRegressor": {"n_neighbors", "weights"},
    "KNeighborsTransformer": {"n_neighbors"},
    "NearestNeighbors": {"n_neighbors", "radius"},
    "SVC": {"decision_function_shape", "break_ties"},
}

RANDOM = np.random.default_rng(0)
NAMES = ["a", "b", "c"]
LABELS = np.arange(90) % 3
X = 2 + 4 * np.eye(3)[LABELS] + RANDOM.uniform(-1.9, 1.9, (90, 3))
VALUES = X @ [3.0, 2.0, 1.0] + RANDOM.random(90)
WEIGHTS = RANDOM.integers(1, 5, 90).astype(float)

pytestmark = pytest.mark.filterwarnings("ignore:.*rounded down")


def every(*, with_parameter=None, weighted=False, where=lambda model: True):
    def qualifies(kind):
        takes_weights = "sample_weight" in inspect.signature(kind.fit).parameters
        has_parameter = with_parameter in (None, *inspect.signature(kind).parameters)
        return has_parameter and (takes_weights or not weighted) and where(kind())

    return pytest.mark.parametrize("name", [n for n, kind in CLASSES.items() if qualifies(kind)])


def new(name, **parameters):
    model = CLASSES[name]()
    shared = {key: value for key, value in SMALL.items() if key in model.get_params()}
    seed = {"random_state": 0} if "random_state" in model.get_params() else {}
    return model.set_params(**{**shared, **seed, **SETTINGS.get(name, {}), **parameters})


def target(model):
    return VALUES if is_regressor(model) else LABELS


def rows_for(name):
    return np.floor(X) if name == "CategoricalNB" else X


def fit(name, rows=None, y=None, weight=None, **parameters):
    model = new(name, **parameters)
    options = {} if weight is None else {"sample_weight": weight}
    return model.fit(
        rows_for(name) if rows is None else rows, target(model) if y is None else y, **options
    )


def frame(name):
    return pd.DataFrame(rows_for(name), columns=NAMES)


@cache
def _fitted(name):
    return fit(name, frame(name))


def fitted(name):
    """A model of the frame, with its own attributes to edit."""
    return copy.deepcopy(_fitted(name))


def methods_on_rows(model):
    """Each public method whose first argument is X, as a function of X alone."""
    for name in dir(type(model)):
        if name.startswith(("_", "fit", "set_", "inverse_", "cost_complexity", "partial_fit")):
            continue
        if inspect.ismethod(method := getattr(model, name, None)):
            arguments = inspect.signature(method).parameters
            if next(iter(arguments), None) == "X":
                rest = [target(model)] if "y" in arguments else []
                yield name, lambda rows, method=method, rest=rest: plain(method(rows, *rest))


def plain(answer):
    ragged = isinstance(answer, np.ndarray) and answer.dtype == object and answer.ndim == 1
    if inspect.isgenerator(answer) or isinstance(answer, tuple | list) or ragged:
        return [plain(part) for part in answer]
    if hasattr(answer, "to_dict"):
        return repr(answer.to_dict())
    return answer.toarray() if sparse.issparse(answer) else answer


def output(model, rows=X):
    names = ("predict_proba", "decision_function", "predict", "transform", "kneighbors_graph")
    method = next(getattr(model, name) for name in names if hasattr(model, name))
    return plain(method(rows_for(type(model).__name__) if rows is X else rows))


def assert_alike(first, second, tolerance=1e-9):
    np.testing.assert_allclose(output(first), output(second), rtol=tolerance, atol=tolerance)


@every(with_parameter="random_state")
@pytest.mark.parametrize("source", [int, np.random.RandomState, np.random.default_rng])
def test_each_kind_of_seed_repeats_its_model(name, source):
    assert_alike(fit(name, random_state=source(7)), fit(name, random_state=source(7)), 0)


@every(with_parameter="random_state")
@pytest.mark.parametrize("seed", [-1, 0.5, "7"])
def test_a_bad_seed_is_refused(name, seed):
    with pytest.raises(ValueError, match="random_state must be None, an integer"):
        fit(name, random_state=seed)


@every(with_parameter="class_weight")
@pytest.mark.parametrize("factors", [(2, 1, 0.5), (1, 0, 1)])
def test_a_class_weight_is_a_weight_on_its_rows(name, factors):
    if name == "LinearSVC" and all(factors):
        pytest.skip("As in LIBLINEAR, each of several classes is weighted only in its own machine.")
    by_class = fit(name, weight=WEIGHTS, class_weight=dict(enumerate(factors)))
    by_row = fit(name, weight=WEIGHTS * np.array(factors)[LABELS])
    assert by_class.classes_.tolist() == np.flatnonzero(factors).tolist()
    assert_alike(by_class, by_row)
    found = verify(by_class, X, LABELS, sample_weight=WEIGHTS)
    assert found.status == by_class.certificate_.status


@every(with_parameter="class_weight")
@pytest.mark.parametrize("bad", [{0: -1}, {0: 0, 1: 0, 2: 0}, {"typo": 2}, "even"])
def test_a_bad_class_weight_is_refused(name, bad):
    with pytest.raises(ValueError, match="class_weight"):
        fit(name, class_weight=bad)


@every(weighted=True)
def test_nothing_is_learnt_from_a_row_of_weight_zero(name):
    weight = WEIGHTS * (np.arange(90) % 7 > 0)
    rows, y = rows_for(name).copy(), target(new(name)).copy()
    rows[weight == 0], y[weight == 0] = 5 * rows[weight == 0, ::-1], 8
    assert_alike(fit(name, rows, y, weight), fit(name, weight=weight), 1e-6)


@every(weighted=True)
def test_nothing_depends_on_whether_weights_are_whole(name):
    weight = 100 * WEIGHTS + np.arange(90)
    if name == "Perceptron":
        weight = WEIGHTS
    whole, nearly = (fit(name, weight=weight * factor) for factor in (1, 1 + 2**-40))
    assert_alike(whole, nearly, 1e-2)
    interval = whole.certificate_.details.get("interval", ())
    assert nearly.certificate_.details.get("interval", ()) == pytest.approx(interval, rel=1e-3)


@every(weighted=True)
@pytest.mark.parametrize("bad", [-WEIGHTS, 0 * WEIGHTS, WEIGHTS[1:], np.nan * WEIGHTS])
def test_bad_weights_are_refused(name, bad):
    with pytest.raises(ValueError, match="sample_weight"):
        fit(name, weight=bad)


@every(with_parameter="early_stopping", where=lambda model: not hasattr(model, "eta0"))
def test_validation_holds_out_a_share_of_whole_rows(name):
    model = fit(name, weight=500 * WEIGHTS, early_stopping=True, validation_fraction=0.2)
    details = model.certificate_.details
    assert (details["source"], details["rows"]) == ("validation", 18)


@every()
@pytest.mark.parametrize("library", [pd, pl])
def test_columns_in_another_order_are_matched_or_refused(name, library):
    model, columns = fitted(name), dict(zip(NAMES, rows_for(name).T, strict=True))
    swapped = library.DataFrame({key: columns[key] for key in NAMES[::-1]})
    checks = [("verify", lambda rows: plain(verify(model, rows, target(model))))]
    for method, call in [*methods_on_rows(model), *checks]:
        try:
            answer = call(swapped)
        except ValueError as error:
            answer = error
        if isinstance(answer, ValueError):
            assert "feature names" in str(answer), method
        else:
            np.testing.assert_equal(answer, call(frame(name)), method)


@every(where=lambda model: get_tags(model).input_tags.sparse)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_sparse_matrix_that_points_outside_itself_is_refused(name):
    model, broken = fitted(name), sparse.csr_array(X)
    broken.indices[-1] = 10**9
    calls = [call for _, call in methods_on_rows(model)]
    calls += [lambda rows: fit(name, rows), lambda rows: verify(model, rows, target(model))]
    for call in calls:
        with pytest.raises(ValueError, match="out of range"):
            call(broken)


@every()
def test_parameters_set_after_a_fit_change_no_answer(name):
    model, changed = fitted(name), fitted(name)
    for key in model.get_params(deep=False).keys() - LIVE - LIVE_IN.get(name, set()):
        setattr(changed, key, tightfit.Ridge() if key == "estimator" else "never read")
    after = dict(methods_on_rows(changed))
    # These two rebuild the objective or the draws from the training rows, as `verify` does.
    for method, call in methods_on_rows(model):
        if method not in ("margin_table", "oob_permutation_importance"):
            np.testing.assert_equal(after[method](frame(name)), call(frame(name)), method)


@every()
def test_a_certificate_says_what_it_is_about(name):
    model = fitted(name)
    kept, fresh = model.certificate_, verify(model, frame(name), target(model))
    for key in ("objective", "n_rows", "fingerprint"):
        assert kept.details[key] == fresh.details[key]
        assert str(kept.details[key]) in str(kept)
    assert kept.details["n_rows"] == 90
    assert repr(kept).replace("R²", "").isascii()
    other = clone(model).fit(frame(name)[:75], target(model)[:75]).certificate_
    assert other.details["fingerprint"] != kept.details["fingerprint"]


@every(where=lambda model: is_classifier(model) or is_regressor(model))
@pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")
def test_a_model_that_has_learnt_nothing_says_so_first(name):
    useless = fit(name, np.ones((90, 3))).certificate_
    assert str(useless).startswith("The model does no better than a constant")
    if not name.startswith("MLP"):
        assert "constant on these rows" not in str(fitted(name).certificate_)


def float_arrays(state):
    for value in state.values() if isinstance(state, dict) else state:
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.any():
            yield value
        elif isinstance(value, dict | list | tuple):
            yield from float_arrays(value)


@every()
def test_an_edited_model_is_not_saved_under_its_old_certificate(name, tmp_path):
    model = fitted(name)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.certificate_ == model.certificate_
    for edited in (model, loaded):
        array = next(float_arrays(edited._export_state()))
        array.flags.writeable = True
        array *= 1 + 2**-20
        save(edited, tmp_path / "model")
        found = load(tmp_path / "model").certificate_
        assert not found.ok
        assert "edited" in str(found)
