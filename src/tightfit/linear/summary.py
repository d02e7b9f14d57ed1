"""The record that `summary()` returns: a table of coefficients, with the likelihood's figures."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from tightfit.core.parameters import refuse
from tightfit.core.types import Array
from tightfit.proof.certificate import _plain


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Summary:
    """A maximum-likelihood fit as a statistician reads it.

    Attributes
    ----------
    names : tuple of str
        One for each entry of the arrays below.
    estimate, stderr, statistic, p_value, lower, upper : array
        Each coefficient, its standard error, their ratio, the two-sided p-value against zero, and
        the ends of its interval. NaN where the data does not determine the coefficient.
    level : float
        The intervals' coverage.
    n_rows : float
        The rows fitted; with weights, their sum.
    residual_df : float or None
        The degrees of freedom of Student's t, or None where the statistic is taken as normal.
    log_likelihood, aic, bic : float
    noise_variance : float or None
    figures : mapping
        Further named figures of this kind of model.
    notes : tuple of str
    """

    title: str
    names: tuple[str, ...]
    estimate: Array
    stderr: Array
    statistic: Array
    p_value: Array
    lower: Array
    upper: Array
    level: float
    n_rows: float
    residual_df: float | None
    log_likelihood: float
    aic: float
    bic: float
    noise_variance: float | None = None
    figures: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The record as plain JSON values. NaN and infinities become None."""
        return {item.name: _plain(getattr(self, item.name)) for item in fields(self)}

    def __repr__(self) -> str:
        table = [[_printable(cell) for cell in row] for row in self._table()]
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        rows = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table]
        figures = self._figures()
        width = max(map(len, figures))
        footer = [f"{name:<{width}}  {value}" for name, value in figures.items()]
        return "\n".join([self.title, "", *rows, "", *footer, *map(_printable, self.notes)])

    def _repr_html_(self) -> str:
        header, *rows = self._table()
        return (
            f"<div><table><caption>{html.escape(self.title)}</caption>"
            f"<thead>{_html_rows([header], 'th')}</thead><tbody>{_html_rows(rows)}</tbody></table>"
            f"<table>{_html_rows(self._figures().items())}</table>"
            f"{''.join(f'<p>{html.escape(note)}</p>' for note in self.notes)}</div>"
        )

    def _table(self) -> list[list[str]]:
        tail = 50 * (1 - self.level)
        letter = "z" if self.residual_df is None else "t"
        header = ["", "estimate", "std. error", letter, "p-value", f"{tail:g}%", f"{100 - tail:g}%"]
        columns = (self.estimate, self.stderr, self.statistic, self.p_value, self.lower, self.upper)
        return [header] + [
            [name, *map(_number, values, (6, 4, 4, 3, 6, 6))]
            for name, *values in zip(self.names, *columns, strict=True)
        ]

    def _figures(self) -> dict[str, str]:
        figures = {
            "rows": self.n_rows,
            "residual degrees of freedom": self.residual_df,
            "noise variance": self.noise_variance,
            **{name.replace("_", " "): value for name, value in self.figures.items()},
            "log-likelihood": self.log_likelihood,
            "AIC": self.aic,
            "BIC": self.bic,
        }
        return {name: _number(value, 8) for name, value in figures.items() if value is not None}


def summarise(
    title: str,
    names: Iterable[str],
    estimate: Array,
    stderr: Array,
    *,
    level: float,
    n_rows: float,
    n_parameters: int,
    log_likelihood: float,
    residual_df: float | None = None,
    noise_variance: float | None = None,
    figures: Mapping[str, float] | None = None,
    notes: Iterable[str] = (),
) -> Summary:
    """Add Wald tests, intervals, AIC and BIC. Student's t is used if `residual_df` is given."""
    estimate, stderr = np.array(estimate, dtype=np.float64), np.array(stderr, dtype=np.float64)
    reach = critical_value(level, residual_df) * stderr
    with np.errstate(all="ignore"):
        statistic = estimate / stderr
    below = -np.abs(statistic)
    tail = special.ndtr(below) if residual_df is None else special.stdtr(residual_df, below)
    return Summary(
        title=title,
        names=tuple(names),
        estimate=estimate,
        stderr=stderr,
        statistic=statistic,
        p_value=2 * tail,
        lower=estimate - reach,
        upper=estimate + reach,
        level=float(level),
        n_rows=float(n_rows),
        residual_df=residual_df,
        log_likelihood=float(log_likelihood),
        aic=float(2 * n_parameters - 2 * log_likelihood),
        bic=float(math.log(n_rows) * n_parameters - 2 * log_likelihood),
        noise_variance=noise_variance,
        figures=dict(figures or {}),
        notes=tuple(notes),
    )


def critical_value(level: Any, residual_df: float | None = None) -> float:
    """The standard errors on each side of an interval with this coverage."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        refuse("level", "a number between 0 and 1, such as 0.95", level)
    tail = (1 - float(level)) / 2
    return -float(
        special.ndtri(tail) if residual_df is None else special.stdtrit(residual_df, tail)
    )


def column_names(model: Any) -> list[str]:
    """The names that the model was fitted with; else x0, x1 and so on."""
    if hasattr(model, "feature_names_in_"):
        return [str(name) for name in model.feature_names_in_]
    return [f"x{column}" for column in range(model.n_features_in_)]


def _number(value: float, digits: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{digits}g}"


def _printable(text: str) -> str:
    """Control characters are spelt out, so that a column's name cannot steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _html_rows(rows: Iterable[Sequence[str]], cell: str = "td") -> str:
    return "".join(
        f"<tr><th>{html.escape(name)}</th>"
        + "".join(f"<{cell}>{html.escape(value)}</{cell}>" for value in values)
        + "</tr>"
        for name, *values in rows
    )
