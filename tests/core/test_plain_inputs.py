"""Plain inputs skip scikit-learn's checks, and must come out as those would have left them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import naive_bayes

import tightfit

VALUES = np.random.default_rng(0).integers(0, 5, (30, 3))
CLASSES = np.arange(30) % 3


def frame(*kinds):
    return pd.DataFrame(VALUES, columns=["a", "b", "c"]).astype(
        dict(zip("abc", kinds, strict=True))
    )


@pytest.mark.parametrize(
    "X",
    [
        *(VALUES.astype(kind) for kind in ("f8", "f4", "f2", ">f8", "i1", "u8", "?", "g")),
        np.asfortranarray(VALUES),
        sparse.csr_matrix(VALUES),
        sparse.csr_array(VALUES.astype("f4")),
        frame("f4", "f4", "?"),
        frame("i8", "f8", "u1"),
        frame("Int64", "f8", "f8"),
    ],
)
def test_every_type_of_rows_gives_the_peers_model(X):
    ours, peer = (
        tightfit.MultinomialNB().fit(X, CLASSES),
        naive_bayes.MultinomialNB().fit(X, CLASSES),
    )
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), rtol=1e-3)
    assert list(getattr(ours, "feature_names_in_", [])) == list(
        getattr(peer, "feature_names_in_", [])
    )


@pytest.mark.parametrize(
    "y",
    [
        *(CLASSES.astype(kind) for kind in ("u1", "i8", "f4", "?", "U3")),
        CLASSES - 1,
        CLASSES * 2 + 1,
        CLASSES * 10**12,
        np.array(["b", "B", "é"], object)[CLASSES],
        pd.Series(CLASSES),
    ],
)
def test_every_type_of_labels_keeps_its_type_and_order(y):
    ours, peer = (maker.MultinomialNB().fit(VALUES, y) for maker in (tightfit, naive_bayes))
    assert ours.classes_.dtype == y.dtype
    np.testing.assert_array_equal(ours.classes_, peer.classes_)
    np.testing.assert_array_equal(ours.predict(VALUES), peer.predict(VALUES))


@pytest.mark.parametrize("rows", [5, 40_000])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_value_that_is_not_finite_is_found(rows, bad):
    model, X = tightfit.MultinomialNB().fit(VALUES, CLASSES), np.ones((rows, 3))
    X[-1, 1] = bad
    for form in (X, sparse.csr_array(X)):
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            model.predict(form)


def test_a_refit_on_an_array_forgets_the_names():
    model = tightfit.MultinomialNB().fit(frame("f8", "f8", "f8"), CLASSES)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(VALUES)
    assert not hasattr(model.fit(VALUES, CLASSES), "feature_names_in_")
