"""The record that says how good a fit is, and how it is put into words."""

import html
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NoReturn, Self, get_args

import numpy as np

from tightfit.core.progress import printable

Kind = Literal["gap", "residual", "bound", "estimate"]
Status = Literal["certified", "refuted", "undecided", "estimate"]


class _ReadOnlyDict(dict[str, Any]):
    """A dict that refuses changes and, unlike a mapping proxy, can be pickled."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a certificate's details cannot be changed")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Certificate:
    """What is known about a fit's quality. Print it to have that said in words.

    Attributes
    ----------
    kind : "gap", "residual", "bound" or "estimate"
        "gap" bounds the distance to the best possible objective. "residual" says how closely the
        equations that define the model hold. "bound" is a theorem's guarantee, and "estimate" is a
        measurement.
    status : "certified", "refuted", "undecided" or "estimate"
        Whether the claim is proven, is proven wrong, could not be settled, or is only measured.
    value : float
        The main figure, such as the relative duality gap or an estimate's score.
    tol : float or None
        What `value` had to reach. An estimate may have no such limit.
    primal, dual : float or None
        For a duality gap, the objective that was reached and a proven bound on the optimum.
    details : mapping
        Further figures, by name. "objective", "n_rows" and "fingerprint" say what the certificate
        is about, and "not_covered" lists the parts of the model that it says nothing of. "claim"
        replaces the standard wording, and "note" follows it.

    Examples
    --------
    >>> from tightfit import Ridge
    >>> certificate = Ridge().fit([[0], [1], [2]], [0, 3, 6]).certificate_
    >>> certificate.status, round(certificate.primal, 4), round(certificate.dual, 4)
    ('certified', 6.0, 6.0)
    """

    kind: Kind
    status: Status
    value: float
    tol: float | None = None
    primal: float | None = None
    dual: float | None = None
    details: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, allowed in (("kind", get_args(Kind)), ("status", get_args(Status))):
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}")
        if (self.kind == "estimate") != (self.status == "estimate"):
            raise ValueError(f"a certificate of kind {self.kind!r} cannot be {self.status!r}")
        if self.kind == "gap" and (self.primal is None or self.dual is None):
            raise ValueError("a gap needs both primal and dual")
        object.__setattr__(self, "value", float(self.value))
        for name in ("tol", "primal", "dual"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, float(getattr(self, name)))
        if self.ok and not math.isfinite(self.value):
            raise ValueError(f"a value of {self.value} cannot be certified")
        object.__setattr__(self, "details", _ReadOnlyDict(self.details))

    @property
    def ok(self) -> bool:
        """Whether the claim is proven."""
        return self.status == "certified"

    def to_dict(self) -> dict[str, Any]:
        """The record as plain JSON values. NaN and infinities become None."""
        record = {item.name: _plain(getattr(self, item.name)) for item in fields(self)}
        return {**record, "ok": self.ok}

    def __getstate__(self) -> dict[str, Any]:
        # skops fills a dict item by item, which the read-only one refuses.
        return {**vars(self), "details": dict(self.details)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, details=_ReadOnlyDict(state["details"]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Certificate) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.kind, self.status))

    def __repr__(self) -> str:
        return " ".join(self._sentences())

    def _sentences(self) -> list[str]:
        """Any warning, the verdict, its note, its problem, and what it leaves out."""
        details = self.details
        heading = "Estimate (nothing is proven)" if self.status == "estimate" else self.status
        sentences = [f"{heading.capitalize()}: {details.get('claim') or self._claim()}"]
        if details.get("no_better_than_constant"):
            sentences.insert(0, "The model does no better than a constant on these rows.")
        if "note" in details:
            sentences.append(details["note"])
        if "objective" in details:
            rows = f"{details['n_rows']:,} row{'s' * (details['n_rows'] != 1)}"
            sentences.append(
                f"Problem: {details['objective']}; {rows}, fingerprint {details['fingerprint']}."
            )
        if details.get("not_covered"):
            sentences.append(f"Not covered: {'; '.join(details['not_covered'])}.")
        return sentences

    def __str__(self) -> str:
        return printable(repr(self))

    def _with(self, *, note: str = "", not_covered: Iterable[str] = (), **more: Any) -> Self:
        """A copy with more details. `note` and `not_covered` add to those that are there."""
        details = {**self.details, **more}
        if note:
            details["note"] = f"{details.get('note', '')} {note}".lstrip()
        if omissions := (*details.get("not_covered", ()), *not_covered):
            details["not_covered"] = omissions
        # The other fields have been checked, and a small fit comes here several times.
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), details=_ReadOnlyDict(details))
        return copy

    def _withdrawn(self, reason: str) -> Self:
        """What is left when this no longer describes the model."""
        return replace(
            self,
            status="estimate" if self.kind == "estimate" else "undecided",
            value=math.nan,
            primal=None if self.primal is None else math.nan,
            dual=None if self.dual is None else math.nan,
            details={"claim": reason},
        )

    def _repr_html_(self) -> str:
        figures = {"value": self.value, "tol": self.tol, "primal": self.primal, "dual": self.dual}
        rows = "".join(
            f"<tr><th>{html.escape(str(name).replace('_', ' '))}</th><td>{figure:.8g}</td></tr>"
            for name, figure in {**figures, **self.details}.items()
            if isinstance(figure, int | float) and not isinstance(figure, bool)
        )
        return f"<div><p>{html.escape(repr(self))}</p><table>{rows}</table></div>"

    def _claim(self) -> str:
        limit = "" if self.tol is None else f" (tolerance {self.tol:.2g})"
        if self.kind == "gap":
            return self._gap_claim(limit)
        if self.kind == "residual":
            verb = "hold to" if self.ok else "are off by"
            return f"the defining equations {verb} {self.value:.2g}{limit}."
        noun = "bound" if self.kind == "bound" else "measured value"
        return f"the {noun} is {self.value:.4g}{limit}."

    def _gap_claim(self, limit: str) -> str:
        objective = f"the objective is {self.primal:.8g}"
        if self.status == "refuted" and "better" in self.details:
            return f"{objective}, but {self.details['better']:.8g} can be reached{limit}."
        if not math.isfinite(self.value):
            return f"{objective}, and no bound on its distance from the optimum was found."
        bound = f"no model can do better than {self.dual:.8g}"
        if self.ok and self.details.get("within_rounding"):
            return f"{objective} and {bound}. Rounding the model to float64 can leave that gap."
        if self.ok:
            return f"{objective} and {bound}, a relative gap of {self.value:.2g}{limit}."
        return (
            f"{objective}, and all that is proven is that {bound}, "
            f"a relative gap of {self.value:.2g}{limit}."
        )


def worst_status(statuses: Iterable[Status]) -> Status:
    """The verdict on several parts: each has to be proven."""
    return min(statuses, key=("refuted", "undecided", "estimate", "certified").index)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
