import cvxpy as cp
import mpmath
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightfit import MMC, KNeighborsClassifier, NotCertifiedWarning, load, save, verify

WINE, GRAPES = load_wine(return_X_y=True)
rng = np.random.default_rng(0)
y = np.arange(24) % 3
X = rng.normal(size=(24, 4)) + np.eye(4)[y] * 2


def pairs_of(X, y):
    i, j = np.triu_indices(len(y), 1)
    pairs = np.stack([X[i], X[j]], axis=1)
    return pairs[y[i] == y[j]], pairs[y[i] != y[j]]


def oracle(X, y, diagonal=False, squared=False):
    """The optimum and its M, on standardised columns and with the mean distance held at 1."""
    near, far = (pairs[:, 0] - pairs[:, 1] for pairs in pairs_of(X / X.std(axis=0), y))
    width = X.shape[1]
    M = (
        cp.diag(cp.Variable(width, nonneg=True))
        if diagonal
        else cp.Variable((width,) * 2, PSD=True)
    )
    squares = np.einsum("pi,pj->pij", far, far).reshape(len(far), -1) @ cp.vec(M, order="C")
    apart = cp.sum(squares if squared else cp.sqrt(squares)) >= len(far)
    optimum = cp.Problem(cp.Minimize(cp.trace(M @ (near.T @ near))), [apart]).solve(cp.CLARABEL)
    return optimum / len(far) ** 2, M.value


# Some checks have more columns than rows, and one has copied rows with other labels.
@pytest.mark.filterwarnings("ignore:In some directions", "ignore:Skipped")
@parametrize_with_checks([MMC(), MMC(diagonal=True)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("data", [(X, y), (WINE[::5], GRAPES[::5])], ids=["blobs", "wine"])
def test_the_optimum_is_cvxpys(data, diagonal):
    optimum, _ = oracle(*data, diagonal)
    model = MMC(diagonal=diagonal).fit(*data)
    near, far = (pairs[:, 0] - pairs[:, 1] for pairs in pairs_of(*data))
    assert np.sqrt(np.sum(far @ model.metric_ * far, axis=1)).sum() == pytest.approx(1)
    assert np.sum(near @ model.metric_ * near) == pytest.approx(model.certificate_.primal, 1e-9, 0)
    assert model.certificate_.primal == pytest.approx(optimum, 2e-6, 0)
    with pytest.warns(NotCertifiedWarning, match="max_iter"):
        early = MMC(diagonal=diagonal, max_iter=1).fit(*data)
    assert early.certificate_.dual < optimum < early.certificate_.primal
    assert verify(early, *data).status == "refuted"


def test_summing_squares_would_collapse_the_metric_to_a_line():
    collapsed = np.linalg.eigvalsh(oracle(X, y, squared=True)[1])
    kept = np.linalg.eigvalsh(MMC().fit(X / X.std(axis=0), y).metric_)
    assert collapsed[-2] < 1e-6 * collapsed[-1]
    assert kept[-2] > 0.1 * kept[-1]


def test_it_lifts_knn_on_unscaled_wine():
    assert cross_val_score(KNeighborsClassifier(), WINE, GRAPES).mean() < 0.75
    assert cross_val_score(make_pipeline(MMC(), KNeighborsClassifier()), WINE, GRAPES).mean() > 0.9


@pytest.mark.parametrize("diagonal", [False, True])
def test_pairs_and_labels_state_one_problem(diagonal):
    rows, labels = load_iris(return_X_y=True)
    listed = MMC(diagonal=diagonal).fit_pairs(*pairs_of(rows, labels))
    assert verify(listed, rows[::-1], labels[::-1]).ok
    assert verify(MMC(diagonal=diagonal).fit(rows, labels), *pairs_of(rows, labels)).ok


def test_units_offsets_and_idle_columns_change_nothing():
    expected = MMC().fit(X, y).certificate_.primal
    for rows in (X * [1e9, 1, 1e-9, 1], X + 1e8, np.c_[X, X.sum(axis=1), X[:, 0], y * 0 + 0.1]):
        certificate = MMC().fit(rows, y).certificate_
        assert certificate.ok
        assert certificate.primal == pytest.approx(expected, 2e-6, 0)


def test_a_dissimilar_pair_of_identical_points_is_skipped():
    similar, dissimilar = pairs_of(X, y)
    with pytest.warns(UserWarning, match="Skipped 1 of"):
        model = MMC().fit_pairs(similar, np.concatenate([dissimilar, [[X[0], X[0]]]]))
    assert verify(model, similar, dissimilar).ok
    rows, labels = np.vstack([X, X[:2]]), np.append(y, [2, 2])
    with pytest.warns(UserWarning, match="Skipped 2 of"):
        assert verify(MMC().fit(rows, labels), *pairs_of(rows, labels)).ok


@pytest.mark.parametrize("diagonal", [False, True])
def test_a_column_that_gives_the_label_away_is_reported(diagonal):
    rows = np.c_[X, y]
    with pytest.warns(UserWarning, match="optimum is zero"):
        model = MMC(diagonal=diagonal).fit(rows, y)
    assert model.certificate_.ok
    assert model.certificate_.dual == 0
    honest = MMC(diagonal=diagonal).fit(np.c_[X, 0 * y], y)
    assert verify(honest, rows, y).status == "refuted"


def test_dissimilar_points_that_all_but_coincide_do_not_spoil_the_bound():
    assert MMC().fit(np.vstack([X, X + 1e-12]), np.append(y, y[::-1])).certificate_.ok


def test_a_direction_that_is_all_but_rounding_excuses_no_metric():
    model = MMC().fit(np.c_[X, X[:, 0]], y)
    assert not verify(model, np.c_[X, X[:, 0] + 1e-12 * y], y).ok


@pytest.mark.parametrize("factor", [0.0, 0.99, 1.01, np.nan])
def test_a_rescaled_or_edited_metric_is_refuted(factor):
    model = MMC().fit(X, y)
    model.metric_ = model.metric_ * factor**2
    assert verify(model, X, y).status == "refuted"
    model.components_ = model.components_ * factor
    assert verify(model, X, y).status == "refuted"


def test_other_data_and_other_problems_are_not_certified():
    model = MMC().fit(X, y)
    assert not verify(model, X[:18], y[:18]).ok
    assert not verify(model.set_params(diagonal=True), X, y).ok


@pytest.mark.parametrize(
    ("similar", "dissimilar", "cause"),
    [
        (X, X, r"shape \(pairs, 2, features\)"),
        (np.ones((0, 2, 4)), X.reshape(-1, 2, 4), "similar must have shape"),
        (X.reshape(-1, 2, 4), X.reshape(-1, 2, 2), "4 features, and dissimilar 2"),
        (X.reshape(-1, 2, 4), np.ones((3, 2, 4)), "identical points"),
        (X.reshape(-1, 2, 4), np.full((3, 2, 4), np.nan), "dissimilar contains NaN"),
    ],
)
def test_bad_pairs_are_refused(similar, dissimilar, cause):
    with pytest.raises(ValueError, match=cause):
        MMC().fit_pairs(similar, dissimilar)


@pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")
@pytest.mark.parametrize("diagonal", [False, True])
def test_one_columns_offset_does_not_pass_for_rounding_in_others(diagonal):
    noise = np.random.default_rng(1).normal(size=(24, 3))
    leaks = y[:, None] + [1e-10, 5e-9] * noise[:, 1:] if diagonal else X[:, 0] + 1e-9 * y
    plain, dated = (
        MMC(diagonal=diagonal).fit(np.c_[X, noise[:, 0] + offset, leaks], y).certificate_
        for offset in (0, 1.7e9)
    )
    # Neither fit can reach the optimum here; one that dropped the leak is 1,000 times worse.
    assert dated.primal < 10 * plain.primal
    assert dated.dual <= plain.primal


def test_directions_lost_beside_an_extreme_row_are_not_called_dependent():
    rows = np.vstack([np.full(4, 1e15), X[1:]])
    for fit in (lambda: MMC().fit(rows, y), lambda: MMC().fit_pairs(*pairs_of(rows, y))):
        with pytest.warns(NotCertifiedWarning, match="extreme rows"):
            assert fit().certificate_.dual == 0


def test_one_hot_offset_and_rounded_columns_are_certified():
    hot, total = np.eye(4)[np.arange(24) // 6], X.sum(axis=1)
    for rows in (np.c_[X, hot], np.c_[X, total] + 1e5, np.c_[X, total].astype(np.float32)):
        assert MMC().fit(rows, y).certificate_.ok


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_metric_outside_float64_is_refused(unit):
    with pytest.raises(ValueError, match="range of float64"):
        MMC().fit(X * unit, y)
    with pytest.raises(ValueError, match="largest sample_weight"):
        MMC().fit(X, y, np.full(24, unit))
    model = MMC().fit(X, y)
    model.components_, model.metric_ = model.components_ / unit, 0 * model.metric_
    assert verify(model, X * unit, y).status == "refuted"


def test_pairs_of_named_rows_keep_their_columns_in_order(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    similar = [frame.iloc[[row, row + 3]] for row in range(20)]
    dissimilar = [(frame.iloc[row], frame.iloc[row + 1]) for row in range(20)]
    save(MMC().fit_pairs(similar, dissimilar), tmp_path / "model")
    model, swapped = load(tmp_path / "model"), [pair[list("dcba")] for pair in similar]
    assert model.certificate_.ok
    assert verify(model, similar, dissimilar).ok
    for call in (model.fit_pairs, lambda *pairs: verify(model, *pairs)):
        with pytest.raises(ValueError, match="feature names"):
            call(swapped, dissimilar)
    assert model.feature_names_in_.tolist() == list("abcd")


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("huge", ["entry", "weight"])
def test_one_huge_row_lets_no_poor_metric_pass(huge, diagonal):
    rows, weight = X.copy(), np.ones(24)
    (rows if huge == "entry" else weight).flat[0] = 1e6
    model = MMC(diagonal=diagonal).fit(rows, y, weight)
    assert model.certificate_.ok
    model.components_[:, 1] *= 1.1
    model.metric_ = model.components_.T @ model.components_
    assert verify(model, rows, y, sample_weight=weight).status == "refuted"


@pytest.mark.parametrize("seed", range(8))
def test_the_bound_allows_for_rounding(seed):
    """With one dissimilar pair z, the optimum is exactly 1 / zᵀS⁻¹z."""
    mixing = [[1, 1], [0, 10.0**-seed]]
    pairs = np.random.default_rng(seed).normal(size=(7, 2, 2)) @ mixing
    pairs[:, 1] = 0
    with mpmath.workdps(80):
        near, z = mpmath.matrix(pairs[1:, 0].tolist()), mpmath.matrix(pairs[0, 0].tolist())
        optimum = 1 / (z.T * (near.T * near) ** -1 * z)[0]
        assert MMC().fit_pairs(pairs[1:], pairs[:1]).certificate_.dual <= optimum


def test_dependence_that_is_assumed_is_in_the_claim():
    found = MMC().fit(np.c_[X, X.sum(axis=1)], y).certificate_
    assert "assuming" in found.details["claim"]


def test_a_tolerance_below_rounding_does_not_prolong_the_fit():
    with pytest.warns(NotCertifiedWarning):
        assert MMC(tol=1e-18).fit(X, y).n_iter_ < 500
