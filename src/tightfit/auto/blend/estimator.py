"""A blend as a model that predicts, is saved and is verified."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from tightfit.auto.blend.members import fit_model, outputs_of
from tightfit.auto.blend.views import LEARNT, View, apply_view, learn_view
from tightfit.auto.blend.weights import combine
from tightfit.auto.scoring import constant_output, row_losses
from tightfit.core.data import encode_labels
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.state import LABELS
from tightfit.core.types import Array, Data
from tightfit.diagnostics.verification import verify
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, mean_estimate
from tightfit.proof.subject import SeenRows, describe
from tightfit.tables.columns import has_types
from tightfit.tables.features.forms import CodedTable
from tightfit.tables.features.learning import FULL, SPLINES

Member: TypeAlias = dict[str, Any]
# A member's models that are fitted already, one from each fold, with their views.
Kept: TypeAlias = Mapping[str, Sequence[tuple[Any, View]]]


@dataclass(eq=False, repr=False, kw_only=True)
class BlendModel(CertifiedEstimator):
    """What blends for classes and for quantities share.

    Parameters
    ----------
    members : list of dict
        Each has a `name`, an unfitted `estimator`, its `weight`, the form of the `columns` that it
        takes, a `factor` for its answers, and `log`: None, or the shift and cap of a log target.
    random_state : int, default=0
        Seeds the folds in which categories are turned into mean targets.

    Attributes
    ----------
    members_ : list of dict
        Each member with its fitted `models`, whose answers are averaged, and their `views`.
    views_ : list of dict
        What was learnt in order to make those models' features.
    constant_ : ndarray
        The answer of a constant model, which gets what is left of a total weight of 1.
    fingerprint_ : str
        A hash of the training rows.
    """

    members: Sequence[Member] = ()
    random_state: int = 0

    def fit(self, X: Data, y: Data) -> Self:
        """Fit each member afresh to these rows. The weights stay as they are."""
        self._fit_members(X, y, None, {})
        self._record(self._measure(X, y, "in-sample"))
        return self

    def _fit_members(self, X: Data, y: Data, units: Array | None, kept: Kept) -> None:
        if not self.members:
            raise ValueError("A blend needs members. AutoClassifier or AutoRegressor chooses them.")
        self.n_features_in_ = _coded(X).shape[1]
        if is_classifier(self):
            self.classes_ = np.unique(np.asarray(y))
        y = self._places(y)
        self.constant_ = constant_output(y, self._n_classes)
        self.members_: list[Member] = []
        views: dict[tuple[str, int], View] = {}
        training: dict[str, tuple[View, Data]] = {}
        for member in self.members:
            name, columns = member["name"], member["columns"]
            if name not in kept and columns not in training:
                # Members that share a view come one after another, and one is held at a time.
                training = {columns: learn_view(columns, X[:], y, units, self.random_state)}
            if not (fits := kept.get(name)):
                (view, rows), model = training[columns], clone(member["estimator"])
                fits = [(fit_model(model, (rows, y), self._n_classes, member["log"]), view)]
            keys = [(columns, k if name in kept else -1) for k in range(len(fits))]
            views |= dict(zip(keys, (view for _, view in fits), strict=True))
            fitted = {"models": [m for m, _ in fits], "views": list(map(list(views).index, keys))}
            self.members_.append({k: v for k, v in member.items() if k != "estimator"} | fitted)
        self.views_, self.fingerprint_ = list(views.values()), _seen(X, y).fingerprint

    def _record_folds(self, X: CodedTable, y: Array, losses: Array, gap: float) -> None:
        """Keep as the certificate the `losses` out of fold, and the `gap` of the weights."""
        found = self._estimate(X, self._places(y), losses, "validation")
        note = f"Each row was held out in its fold. The weights' relative duality gap is {gap:.2g}."
        self._record(found._with(note=note, gap=gap))

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        if sample_weight is not None:
            raise ValueError("A blend is fitted without weights, so it is verified without them.")
        own = _seen(_coded(X), self._places(y)).fingerprint == self.fingerprint_
        found = self._measure(X, y, "in-sample" if own else "given")
        # The others were fitted to folds, or to features that held rows out.
        plain = (m for m in self.members_ if m["columns"] not in LEARNT and len(m["models"]) == 1)
        fresh = {member["name"]: self._recheck(member, X, y, tol) for member in plain}
        verdicts = ", ".join(f"{name} is {one.status}" for name, one in fresh.items())
        members = {name: [one.to_dict()] for name, one in fresh.items()}
        return found._with(note=f"On these rows {verdicts}." * bool(fresh), members=members)

    def _recheck(self, member: Member, X: CodedTable, y: Data, tol: float | None) -> Certificate:
        y = self._places(y) if member["log"] is None else np.log(self._places(y) + member["log"][0])
        return verify(member["models"][0], X.features(member["columns"]), y, tol=tol)

    def _measure(self, X: CodedTable, y: Data, source: Source) -> Certificate:
        y = self._places(y)
        return self._estimate(X, y, row_losses(y, self._outputs(X)), source)

    def _estimate(self, X: CodedTable, y: Array, losses: Array, source: Source) -> Certificate:
        metric = "log loss" if self._n_classes else "squared error"
        weights = {member["name"]: member["weight"] for member in self.members_}
        fits = ([model.certificate_.to_dict() for model in m["models"]] for m in self.members_)
        details = {"weights": weights, "members": dict(zip(weights, fits, strict=True))}
        found = mean_estimate(losses, np.ones(len(losses)), metric, source, **details)
        constant = np.broadcast_to(self.constant_, (len(y), *self.constant_.shape))
        is_useless = found.value >= row_losses(y, constant).mean()
        problem = f"{metric} of a blend of {', '.join(weights)}"
        return describe(found, problem, _seen(X, y), no_better_than_constant=is_useless)

    @property
    def _n_classes(self) -> int:
        return len(self.classes_) if is_classifier(self) else 0

    def _places(self, y: Data) -> Array:
        y = np.asarray(y)
        return encode_labels(y, self.classes_, np.ones(len(y))) if self._n_classes else y * 1.0

    def _outputs(self, X: Data) -> Array:
        """Numbers, or the classes' log-probabilities up to a constant for each row."""
        check_is_fitted(self)
        if _coded(X).shape[1] != self.n_features_in_:
            raise ValueError(f"X has {X.shape[1]} columns, and the blend {self.n_features_in_}.")
        features = [apply_view(view, X) for view in self.views_]
        outputs = np.array([self._member_outputs(member, features) for member in self.members_])
        return combine(outputs, np.array([m["weight"] for m in self.members_]), self.constant_)

    def _member_outputs(self, member: Member, features: list[Data]) -> Array:
        pairs = zip(member["models"], member["views"], strict=True)
        each = (outputs_of(own, features[k], self._n_classes, member["log"]) for own, k in pairs)
        return np.asarray(sum(each) * (member["factor"] / len(member["models"])))

    def _check_state(self) -> None:
        classes = self._require_array("classes_", (None,), LABELS) if is_classifier(self) else 0
        self._require_array("constant_", np.shape(classes))
        if not has_types(vars(self), members_=list, views_=list, fingerprint_=str):
            raise ValueError("members_, views_ or fingerprint_ is missing")
        forms = (FULL, SPLINES, *LEARNT)
        if not all(has_types(view, name=str) and view["name"] in forms for view in self.views_):
            raise ValueError("views_ names an unknown form of the columns")
        if not self.members_ or not all(map(self._is_whole, self.members_)):
            raise ValueError("members_ does not describe fitted models")

    def _is_whole(self, member: Any) -> bool:
        kinds = {"name": str, "columns": str, "weight": float, "factor": float}
        return (
            has_types(member, **kinds, models=list, views=list)
            and isinstance(member.get("log", ""), tuple | None)
            and len(member["models"]) == len(member["views"]) > 0
            and all(hasattr(model, "certificate_") for model in member["models"])
            and all(place in range(len(self.views_)) for place in member["views"])
        )


def _coded(X: Data) -> CodedTable:
    if not isinstance(X, CodedTable):
        raise ValueError("A blend takes what its TableEncoder makes. Use the whole Pipeline.")
    return X


def _seen(X: CodedTable, y: Array) -> SeenRows:
    return SeenRows.of_keys(X.keys(y))


@dataclass(eq=False, repr=False, kw_only=True)
class BlendRegressor(RegressorMixin, BlendModel):
    """A weighted sum of several regressors, which `AutoRegressor` makes where that gains.

    It follows a `TableEncoder(output="coded")`. Its certificate is an estimate, whose details hold
    the `weights`, their duality gap as `gap`, and the certificates of the `members`.

    Examples
    --------
    >>> from tightfit import BlendRegressor, Ridge, TableEncoder
    >>> X = TableEncoder(output="coded").fit_transform([[0.5], [1.5], [2.5], [3.5]])
    >>> shared = {"columns": "full", "log": None, "factor": 1.0, "weight": 0.5}
    >>> members = [dict(shared, name=str(alpha), estimator=Ridge(alpha)) for alpha in (1, 4)]
    >>> model = BlendRegressor(members=members).fit(X, [0, 20, 40, 60])
    >>> model.predict(X).round(1).tolist()
    [10.5, 23.5, 36.5, 49.5]
    """

    def predict(self, X: Data) -> Array:
        """The expected value of y."""
        return self._outputs(X)


@dataclass(eq=False, repr=False, kw_only=True)
class BlendClassifier(ClassifierMixin, BlendModel):
    """A weighted sum of several models' log-odds, which `AutoClassifier` makes where that gains.

    Its input and its certificate are like those of `BlendRegressor`.

    Examples
    --------
    >>> from tightfit import BlendClassifier, LogisticRegression, TableEncoder
    >>> X = TableEncoder(output="coded").fit_transform([[0.5], [1.5], [2.5], [3.5]])
    >>> shared = {"columns": "full", "log": None, "factor": 1.0, "weight": 0.5}
    >>> members = [dict(shared, name=str(C), estimator=LogisticRegression(C=C)) for C in (1, 4)]
    >>> model = BlendClassifier(members=members).fit(X, ["a", "a", "b", "b"])
    >>> model.predict(X).tolist()
    ['a', 'a', 'b', 'b']
    """

    def predict_proba(self, X: Data) -> Array:
        """Probabilities, with a column for each of `classes_`."""
        return np.asarray(special.softmax(self._outputs(X), axis=1))

    def predict(self, X: Data) -> Array:
        """The most probable class."""
        best = self._outputs(X).argmax(axis=1)
        return np.asarray(self.classes_[best])
