"""The base class of models that carry a certificate."""

import functools
import inspect
import warnings
from collections.abc import Callable
from pathlib import Path
from sys import _getframe
from types import FrameType
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from tightfit.core.certificate import Certificate
from tightfit.core.state import Storable
from tightfit.core.types import Data

_PACKAGE = Path(__file__).parents[1]


class NotCertifiedWarning(ConvergenceWarning):
    """A fit returned its best model, but could not prove that it is good enough."""


class CertifiedEstimator(Storable, BaseEstimator):
    """A scikit-learn estimator that can certify itself and describe its own state."""

    certificate_: Certificate
    n_features_in_: int

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("fit", "partial_fit"):
            if inspect.isfunction(cls.__dict__.get(name)):
                setattr(cls, name, all_or_nothing(cls.__dict__[name]))

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        """Work the certificate out afresh on the caller's raw data, leaving the model unchanged.

        `verify` delegates to this. A `tol` of None means the model's own.
        """
        raise NotImplementedError

    def _record(self, certificate: Certificate, advice: str) -> None:
        """Keep a fit's certificate. `advice` is the likely cause of a failure, and the remedy."""
        self.certificate_ = certificate
        if certificate.status in ("refuted", "undecided"):
            warn(
                f"{type(self).__name__} is not certified. {certificate} {advice}".rstrip(),
                NotCertifiedWarning,
            )


def all_or_nothing(fit: Callable[..., Any]) -> Callable[..., Any]:
    """A fit that fails or is interrupted puts the old attributes back.

    Otherwise half of a new model would be left under the old certificate.
    """

    @functools.wraps(fit)
    def guarded(model: Any, *arguments: Any, **options: Any) -> Any:
        before = dict(vars(model))
        try:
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
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
