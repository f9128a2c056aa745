"""The answer to "is it calibrated?", and how it reads."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import Literal, TypeAlias

import pandas as pd

Outcome: TypeAlias = Literal["pass", "fail", "inconclusive"]

TABLE_COLUMNS = (
    *("variable", "n_sims", "log_gamma", "threshold"),
    *("p_value", "p_adjusted", "ok", "diagnosis"),
)
FINDINGS_COLUMNS = ("variable", "test", "covariate", "correlation", "p_value", "p_adjusted", "ok")


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """The result of `check_calibration`. It is true only if it is a pass.

    Attributes
    ----------
    status : {"pass", "fail", "inconclusive"}
    table : DataFrame
        Each variable's own ranks: ``variable``, ``n_sims``, ``log_gamma`` and its 95% ``threshold``
        (both on the log scale), ``p_value``, ``p_adjusted`` (corrected over all tests),
        ``ok`` (the ranks were not rejected) and ``diagnosis``. With coordinates, also ``label``.
    findings : DataFrame
        The tests of ranks against covariates and of whole arrays, worst first: ``variable``,
        ``test``, ``covariate``, ``correlation``, ``p_value``, ``p_adjusted`` and ``ok``.
    outcomes : dict of str to str
        Each variable's result: "pass", "fail", "inconclusive" or "untested".
    alpha : float
        The level that ``p_adjusted`` was compared with.
    own_share : float
        The share of that level that went to the tests in `table`.
    headline : str
    reasons : tuple of str
        What failed, or what stands in the way of a pass.
    notes : tuple of str
        What the verdict does not cover.
    """

    status: Outcome
    table: pd.DataFrame
    findings: pd.DataFrame
    outcomes: Mapping[str, str]
    alpha: float
    own_share: float
    headline: str
    reasons: tuple[str, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.status == "pass"

    def __repr__(self) -> str:
        points = [bullet(text) for text in (*self.reasons, *self.notes)]
        return "\n".join([f"{self.status.upper()}: {self.headline}", *points])

    def _repr_html_(self) -> str:
        return preformatted(repr(self))


def bullet(text: str, mark: str = "-") -> str:
    """Wrap one point of a plain-text list."""
    return textwrap.fill(
        text,
        100,
        initial_indent=f"  {mark} ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def preformatted(text: str) -> str:
    """Return HTML that shows text as it is, with its first line in bold."""
    first, _, rest = escape(text).partition("\n")
    classes = "tex2jax_ignore mathjax_ignore"  # or a notebook would typeset names with $ in them
    return f'<pre class="{classes}" style="white-space:pre-wrap"><b>{first}</b>\n{rest}</pre>'
