"""The record that `summary()` returns: a table of coefficients, with the likelihood's figures."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any

import numpy as np
from scipy import special

from tightfit.core.parameters import check_number
from tightfit.core.progress import printable
from tightfit.core.types import Array
from tightfit.proof.certificate import _plain


@dataclass(repr=False, eq=False)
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
        The rows fitted; with weights that are counts, their sum.
    residual_df : float or None
        The degrees of freedom of Student's t, or None where the statistic is taken as normal.
    log_likelihood, aic, bic : float
    noise_variance : float or None
    figures : mapping
        Further named figures of this kind of model.
    notes : tuple of str
    """

    title: str
    names: Sequence[str]
    estimate: Array
    stderr: Array
    _: KW_ONLY
    level: float
    n_rows: float
    n_parameters: InitVar[int]
    log_likelihood: float
    residual_df: float | None = None
    noise_variance: float | None = None
    figures: Mapping[str, float]
    notes: Sequence[str]

    def __post_init__(self, n_parameters: int) -> None:
        """Add Wald tests, intervals, AIC and BIC."""
        self.names, self.notes, df = tuple(self.names), tuple(self.notes), self.residual_df
        self.estimate, self.stderr = np.array([self.estimate, self.stderr], dtype=np.float64)
        reach = critical_value(self.level, df) * self.stderr
        self.lower, self.upper = self.estimate - reach, self.estimate + reach
        with np.errstate(all="ignore"):
            self.statistic = self.estimate / self.stderr
        below = -np.abs(self.statistic)
        self.p_value = 2 * (special.ndtr(below) if df is None else special.stdtr(df, below))
        self.aic = 2 * n_parameters - 2 * self.log_likelihood
        self.bic = math.log(self.n_rows) * n_parameters - 2 * self.log_likelihood

    def to_dict(self) -> dict[str, Any]:
        """The record as plain JSON values. NaN and infinities become None."""
        return {name: _plain(value) for name, value in vars(self).items()}

    def __str__(self) -> str:
        return printable(repr(self))

    def __repr__(self) -> str:
        table = [[_escaped(cell) for cell in row] for row in self._table()]
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        rows = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table]
        figures = self._figures()
        width = max(map(len, figures))
        footer = [f"{name:<{width}}  {value}" for name, value in figures.items()]
        return "\n".join([self.title, "", *rows, "", *footer, *map(_escaped, self.notes)])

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


def critical_value(level: Any, residual_df: float | None = None) -> float:
    """The standard errors on each side of an interval with this coverage."""
    tail, df = (1 - check_number("level", level, above=0, below=1)) / 2, residual_df
    return -float(special.ndtri(tail) if df is None else special.stdtrit(df, tail))


def feature_names(model: Any, columns: Iterable[int] | None = None) -> list[str]:
    """The names that the model was fitted with, else x0, x1 and so on; by default all of them."""
    given = getattr(model, "feature_names_in_", None)
    columns = range(model.n_features_in_) if columns is None else columns
    return [f"x{column}" if given is None else str(given[column]) for column in columns]


def _number(value: float, digits: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{digits}g}"


def _escaped(text: str) -> str:
    """Control characters are spelt out, so that a column's name cannot steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _html_rows(rows: Iterable[Sequence[str]], cell: str = "td") -> str:
    return "".join(
        f"<tr><th>{html.escape(name)}</th>"
        + "".join(f"<{cell}>{html.escape(value)}</{cell}>" for value in values)
        + "</tr>"
        for name, *values in rows
    )
