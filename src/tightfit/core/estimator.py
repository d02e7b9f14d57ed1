"""The base class of models that carry a certificate."""

import copy
import functools
import inspect
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from sys import _getframe
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from tightfit.core.docstrings import InheritingDocstring
from tightfit.core.parameters import COMMON_RULES, Rule
from tightfit.core.state import Storable, checksum, inherited_table
from tightfit.core.types import Data

if TYPE_CHECKING:
    from tightfit.proof.certificate import Certificate

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class NotCertifiedWarning(ConvergenceWarning):
    """A fit returned its best model, but could not prove that it is good enough."""


class CertifiedEstimator(Storable, BaseEstimator):
    """A scikit-learn estimator that can certify itself and describe its own state.

    A subclass's docstring takes the entries that it lacks from its bases, such as these.

    Parameters
    ----------
    random_state : int, Generator or RandomState, optional
        The seed of all random draws. Give an int to get the same model each time.
    n_jobs : int, optional
        The number of threads, which does not change the model. By default every core is used.
    verbose : bool or int
        Whether to show progress on standard error.
    """

    certificate_: "Certificate"
    n_features_in_: int

    # What each parameter may be, which every fit checks. A class adds to the table of its bases.
    _parameter_rules: ClassVar[dict[str, Rule]] = {}
    # The parameters that a fitted model reads to predict. It reads them through `_as_fitted`.
    _prediction_parameters: ClassVar[tuple[str, ...]] = ()
    # Whether `tol` is what the certificate has to reach, and not only a solver's stopping rule.
    _certifies_to_tol: ClassVar[bool] = True
    # Fitted attributes that a subclass's docstring gets without describing them itself.
    _usual_attributes: ClassVar[tuple[str, ...]] = (
        "certificate_",
        "n_features_in_",
        "feature_names_in_",
    )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__doc__:
            cls.__doc__ = InheritingDocstring(cls.__doc__)  # type: ignore[assignment]
        for name in ("fit", "partial_fit", "fit_transform"):
            if inspect.isfunction(cls.__dict__.get(name)):
                setattr(cls, name, all_or_nothing(cls.__dict__[name]))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The model's parameters, by name.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include those of parameters that are themselves estimators or kernels.
        """
        found = {name: getattr(self, name) for name in self._parameter_names()}
        nested = deep and any(hasattr(value, "get_params") for value in found.values())
        return super().get_params(deep) if nested else found

    @classmethod
    @functools.cache
    def _parameter_names(cls) -> list[str]:
        """A search asks three times a fit, and scikit-learn would read the signature each time."""
        found = inspect.signature(cls).parameters.values()
        return sorted(one.name for one in found if one.kind != one.VAR_KEYWORD)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> "Certificate":
        """Work the certificate out afresh on the caller's raw data, leaving the model unchanged.

        `verify` delegates to this. A `tol` of None means `self.tol`, which `verify` has reset to
        the class's default.
        """
        raise NotImplementedError

    @classmethod
    @functools.cache
    def _rules(cls) -> dict[str, Rule]:
        rules = COMMON_RULES | inherited_table(cls, "_parameter_rules")
        return {name: rules[name] for name in inspect.signature(cls).parameters if name in rules}

    def _check_rules(self) -> None:
        """Raise ValueError for a parameter that breaks its rule."""
        for name, rule in self._rules().items():
            rule.check(name, getattr(self, name))

    def _check_fitted_rules(self) -> None:
        """The same for the values that predictions use, which a file can state as it likes."""
        for name in self._rules().keys() & set(self._prediction_parameters):
            self._rules()[name].check(name, self._as_fitted(name))

    def _begin_fit(self) -> None:
        """Check the parameters, and note those that predictions will use until the next fit."""
        self._check_rules()
        if self._prediction_parameters:
            self._parameters_at_fit = {
                name: _detached(getattr(self, name)) for name in self._prediction_parameters
            }

    def _as_fitted(self, name: str) -> Any:
        """One of `_prediction_parameters` as the last fit had it, whatever was set since."""
        return vars(self).get("_parameters_at_fit", {}).get(name, getattr(self, name))

    def _record(self, certificate: "Certificate", advice: str = "") -> None:
        """End a fit by keeping its certificate. `advice` is a failure's likely cause and remedy."""
        self.certificate_ = certificate
        self._seal()
        if certificate.status in ("refuted", "undecided"):
            warn(
                f"{type(self).__name__} is not certified. {certificate!r} {advice}".rstrip(),
                NotCertifiedWarning,
            )

    def _seal(self) -> None:
        """Note the state that `certificate_` describes, so that `save` notices later edits."""
        self._checksum = checksum(self)

    def _was_edited(self) -> bool:
        return "_checksum" in vars(self) and self._checksum != checksum(self)

    def _export_state(self) -> dict[str, Any]:
        state = super()._export_state()
        if state and "_parameters_at_fit" in vars(self):
            state["_parameters_at_fit"] = self._parameters_at_fit
        return state


def _detached(value: Any) -> Any:
    """`set_params(kernel__gamma=…)` edits a parameter in place, so the model needs its own copy."""
    editable = isinstance(value, Storable | dict | list | np.ndarray)
    return copy.deepcopy(value) if editable else value


def all_or_nothing(fit: Callable[..., Any]) -> Callable[..., Any]:
    """A fit that fails or is interrupted puts the old attributes back.

    Otherwise half of a new model would be left under the old certificate.
    """

    @functools.wraps(fit)
    def guarded(model: Any, *arguments: Any, **options: Any) -> Any:
        before = dict(vars(model))
        try:
            if isinstance(model, CertifiedEstimator):
                model._begin_fit()
            return fit(model, *arguments, **options)
        except BaseException:
            vars(model).clear()
            vars(model).update(before)
            raise

    return guarded


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the caller's own line, however deep inside the package the cause lies."""
    level = 1
    frame: FrameType | None = _getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
