"""scikit-learn's transformers and splitters come back from a file as they went in."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from tightfit import LassoCV, Ridge, load, save, verify
from tightfit.numerics.row_blocks import dense


def table(seed, towns):
    r = np.random.default_rng(seed)
    gaps = np.where(r.random(60) < 0.2, np.nan, 1)
    town = r.choice(np.array([*towns, *towns[:2] * 6, np.nan], object), 60)
    columns = {"age": r.normal(40, 9, 60) * gaps, "pay": r.lognormal(size=60), "town": town}
    return pd.DataFrame(columns | {"rooms": r.integers(1, 5, 60), "never": np.nan})


TRAINING, LATER = table(0, "bacde"), table(1, "abcxy")
Y = TRAINING["pay"].to_numpy() + TRAINING["rooms"].to_numpy()
NUMBERS, WORDS = ["pay", "rooms"], ["town", "rooms"]
UNKNOWN = {"handle_unknown": "use_encoded_value", "unknown_value": -1}


def reloaded(model, folder):
    save(model, folder / "model.tightfit")
    return load(folder / "model.tightfit")


@pytest.mark.filterwarnings("ignore:Skipping features", "ignore:Found unknown categories")
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("step", "columns"),
    [
        (pre.StandardScaler(), ["age", "pay"]),
        (pre.StandardScaler(with_mean=False, with_std=False), NUMBERS),
        (pre.MinMaxScaler((-1, 1), clip=True), NUMBERS),
        (pre.MaxAbsScaler(), NUMBERS),
        (pre.RobustScaler(), NUMBERS),
        (pre.Normalizer("l1"), NUMBERS),
        (pre.Binarizer(threshold=1.5), NUMBERS),
        (pre.QuantileTransformer(n_quantiles=7), NUMBERS),
        (pre.PolynomialFeatures(3, include_bias=False), NUMBERS),
        (pre.FunctionTransformer(np.log1p, feature_names_out="one-to-one"), NUMBERS),
        (VarianceThreshold(1.3), NUMBERS),
        (SimpleImputer(strategy="median", add_indicator=True), ["never", "age", "pay"]),
        (SimpleImputer(keep_empty_features=True, add_indicator=True), ["never", "age", "pay"]),
        (SimpleImputer(strategy="most_frequent", add_indicator=True), WORDS),
        (SimpleImputer(strategy="constant", fill_value="none"), ["town"]),
        (SimpleImputer(missing_values=2), ["rooms"]),
        (pre.OneHotEncoder(handle_unknown="ignore", dtype=np.float32), WORDS),
        (pre.OneHotEncoder(drop="first"), ["rooms"]),
        (pre.OneHotEncoder(min_frequency=100), ["rooms"]),
        (pre.OneHotEncoder(categories=[[1, 2, 3, 4, 5]], max_categories=3), ["rooms"]),
        (pre.OneHotEncoder(min_frequency=6, drop="first", handle_unknown="ignore"), WORDS),
        (pre.OrdinalEncoder(**UNKNOWN, encoded_missing_value=-2), WORDS),
        (pre.OrdinalEncoder(**UNKNOWN, max_categories=3), WORDS),
        (pre.TargetEncoder(), WORDS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_transformer_transforms_as_before(step, columns, named, tmp_path):
    X, later = (rows[columns] if named else rows[columns].to_numpy() for rows in (TRAINING, LATER))
    fitted = clone(step).fit(X, Y)
    loaded = reloaded(fitted, tmp_path)
    assert repr(loaded) == repr(fitted)
    assert list(loaded.get_feature_names_out()) == list(fitted.get_feature_names_out())
    found, wanted = (pd.DataFrame(dense(one.transform(later))) for one in (loaded, fitted))
    pd.testing.assert_frame_equal(found, wanted, check_exact=True)


def test_a_target_encoder_of_several_classes(tmp_path):
    fitted = pre.TargetEncoder().fit(TRAINING[["town"]], TRAINING["rooms"])
    found = reloaded(fitted, tmp_path).transform(LATER[["town"]])
    np.testing.assert_array_equal(found, fitted.transform(LATER[["town"]]))


def imputed():
    return make_pipeline(SimpleImputer(keep_empty_features=True), pre.StandardScaler())


ONE_HOT = pre.OneHotEncoder(handle_unknown="ignore", sparse_output=False)


@pytest.mark.filterwarnings("ignore::FutureWarning:sklearn.compose")
@pytest.mark.parametrize("output", [None, "pandas"])
@pytest.mark.parametrize(
    "columns",
    [
        make_column_transformer((imputed(), slice("age", "pay")), (ONE_HOT, [2])),
        make_column_transformer((imputed(), TRAINING.columns[:1]), ("passthrough", ["pay"])),
        make_column_transformer((ONE_HOT, ["town"]), ("drop", "pay"), remainder=imputed()),
        make_column_transformer(
            (imputed(), make_column_selector(dtype_include=np.number)),
            (ONE_HOT, make_column_selector(dtype_exclude=np.number)),
            (pre.MinMaxScaler(), []),
        ),
        ColumnTransformer(
            [("gaps", "drop", np.array([True, False, True, False, True]))], remainder="passthrough"
        ),
    ],
    ids=lambda _: "",
)
def test_a_pipeline_on_a_frame_predicts_verifies_and_fits_again(columns, output, tmp_path):
    model = make_pipeline(clone(columns).set_output(transform=output), Ridge()).fit(TRAINING, Y)
    loaded = reloaded(model, tmp_path)
    shuffled = LATER[LATER.columns[::-1]]
    np.testing.assert_array_equal(loaded.predict(shuffled), model.predict(LATER))
    assert list(loaded[0].get_feature_names_out()) == list(model[0].get_feature_names_out())
    assert type(loaded[0].transform(LATER)) is type(model[0].transform(LATER))
    assert verify(loaded, TRAINING, Y).ok
    np.testing.assert_array_equal(clone(loaded).fit(TRAINING, Y)[-1].coef_, model[-1].coef_)


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.KFold(3, shuffle=True, random_state=4),
        model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=1),
        model_selection.TimeSeriesSplit(3, gap=2),
        model_selection.ShuffleSplit(2, test_size=0.3, random_state=0),
        model_selection.PredefinedSplit(np.arange(60) % 3),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_a_splitter_splits_as_before(cv, tmp_path):
    loaded = reloaded(LassoCV(cv=cv).fit(TRAINING[NUMBERS], Y), tmp_path)
    for found, wanted in zip(loaded.cv.split(Y), cv.split(Y), strict=True):
        np.testing.assert_array_equal(found[1], wanted[1])


def test_a_function_of_ones_own_is_refused_by_name(tmp_path):
    model = make_pipeline(pre.FunctionTransformer(lambda X: X), Ridge()).fit(TRAINING[NUMBERS], Y)
    with pytest.raises(ValueError, match=r"func: it is the callable <lambda>"):
        save(model, tmp_path / "model.tightfit")
