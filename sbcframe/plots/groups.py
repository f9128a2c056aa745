"""Reading what a plot is given: one table or several, each with its verdict."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from sbcframe.arguments import describe
from sbcframe.concepts.schema import HIDDEN, match_variables
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.plots.layout import Note
from sbcframe.plots.options import Options
from sbcframe.plots.style import Pen, outcome_colour
from sbcframe.plots.text import shortened
from sbcframe.tables.check import check_calibration
from sbcframe.tables.explanations import p_text
from sbcframe.tables.rank_table import RankTable
from sbcframe.tables.source import (
    Selection,
    Source,
    choose_rows,
    has_attribute,
    stats_of,
)
from sbcframe.tables.verdict import Verdict

Sources: TypeAlias = Source | Mapping[Any, Source]

RANK_COLUMNS = ("rank", "max_rank")
_WORST_FIRST = ("fail", "inconclusive", "pass", "untested", "")


@dataclass(frozen=True)
class Result:
    """One variable's part of a verdict. The outcome is empty if the verdict leaves it out."""

    outcome: str = ""
    diagnosis: str = ""
    p_adjusted: float = np.nan
    p_value: float = np.nan
    log_gamma: float = np.nan
    n_sims: int = 0
    covariate: str = ""  # what its ranks depend on, if that alone fails it

    @property
    def order(self) -> tuple[int, float, float]:
        """A key that sorts the worst first."""
        p_value = 2 if np.isnan(self.p_value) else self.p_value
        return _WORST_FIRST.index(self.outcome), p_value, self.log_gamma if self.n_sims else 0

    def __str__(self) -> str:
        if not self.outcome:
            return "not in the verdict"
        if np.isnan(self.p_adjusted):
            return f"{self.outcome}: {'always ties' if self.n_sims else 'no ranks'}"
        shape = "not uniform" if self.diagnosis == "other" else self.diagnosis
        if self.covariate:
            shape = f"depends on {shortened(self.covariate)}"
        elif self.outcome == "inconclusive":
            shape = f"{shape}, or the draws are to blame" if shape else "fits in doubt"
        word = "FAIL" if self.outcome == "fail" else self.outcome
        p = f"adj. p {p_text(self.p_adjusted)}".replace(" ", "\N{NO-BREAK SPACE}")
        return f"{word}: {shape}, {p}" if shape else f"{word}, {p}"


def results_by_variable(verdict: Verdict) -> dict[str, Result]:
    """Split a verdict into its variables' results."""
    columns = ["variable", "diagnosis", "p_adjusted", "p_value", "log_gamma", "n_sims"]
    rows = verdict.table[columns].itertuples(index=False, name=None)
    results = {name: Result(verdict.outcomes[name], *values) for name, *values in rows}
    findings = verdict.findings
    rejected = findings[~findings["ok"].to_numpy(bool) & (findings["covariate"] != "")]
    for test in rejected.drop_duplicates("variable").itertuples():
        if (result := results[test.variable]).outcome == "fail" and not result.diagnosis:
            results[test.variable] = dataclasses.replace(
                result, covariate=test.covariate, p_adjusted=test.p_adjusted
            )
    return results


class Group:
    """The chosen rows of one table. `name` is empty unless tables are compared."""

    def __init__(self, name: str, x: Source, chosen: list[str], verdict: Any) -> None:
        self.name, self.source, self.rows = name, x, choose_rows(x, (), chosen)
        self.labels = self.rows.labels
        self.positions = {variable: position for position, variable in enumerate(self.rows.names)}
        if verdict is None and self.rows.has(*RANK_COLUMNS):
            all_hidden = has_attribute(stats_of(x, ()), HIDDEN).all()
            verdict = check_calibration(x, variables=chosen if all_hidden else None)
        if not isinstance(verdict, Verdict | None):
            raise InputError(f"verdict must come from check(), but is {describe(verdict)}.")
        self.verdict: Verdict | None = verdict
        self._results = {} if verdict is None else results_by_variable(verdict)

    @cached_property
    def ranks(self) -> RankTable:
        """The ranks of the chosen variables."""
        return RankTable(self.rows)

    def result(self, variable: str) -> Result:
        """Return what the verdict says about a variable."""
        return self._results.get(variable, Result())

    def values(self, variable: str, column: str) -> Array:
        """Return a variable's part of a column."""
        values: Array = self.rows.numbers(column)[self.rows.codes == self.positions[variable]]
        return values

    def heading(self, key: Pen | None = None) -> list[Note]:
        """Return the verdict's first line, if the table has ranks."""
        if self.verdict is None:
            return []
        text = f"{self.verdict.status.upper()}: {self.verdict.headline}"
        named = f"{self.name} \N{EM DASH} {text}" if self.name else text
        return [Note(named, outcome_colour(self.verdict.status), key)]


def read_groups(
    x: Sources, columns: Sequence[str], variables: Selection, options: Options
) -> tuple[list[Group], dict[str, str]]:
    """Return the tables that have a chosen variable, and the chosen variables' labels by name."""
    sources = _by_key(x)
    verdicts: Any = options.verdict if isinstance(x, Mapping) else {"": options.verdict}
    if verdicts is not None and not (
        isinstance(verdicts, Mapping) and set(verdicts) >= set(sources)
    ):
        raise InputError("With a dict of results, verdict must be a dict with the same keys.")
    offers = offered_labels(x, columns, options.show_hidden or variables is not None)
    labels = all_labels(offers)
    names = chosen_names(labels, variables)
    groups = []
    for key, source in sources.items():
        offered = set(offers[key])
        if chosen := [name for name in names if name in offered]:
            groups.append(Group(str(key), source, chosen, verdicts[key] if verdicts else None))
    return groups, {name: labels[name] for name in names}


def offered_labels(
    x: Sources, columns: Sequence[str], show_hidden: bool
) -> dict[Any, dict[str, str]]:
    """Return the variables of each table, which must have `columns`."""
    return {key: choose_rows(s, columns, None, show_hidden).labels for key, s in _by_key(x).items()}


def all_labels(offers: Mapping[Any, dict[str, str]]) -> dict[str, str]:
    """Join the tables' variables in order of first appearance. A disputed label is left out."""
    labels: dict[str, str] = {}
    for offer in offers.values():
        labels |= {n: label if labels.get(n, label) == label else n for n, label in offer.items()}
    return labels


def chosen_names(labels: Mapping[str, str], variables: Selection) -> list[str]:
    """Return the names that `variables` picks."""
    if variables is None:
        return list(labels)
    chosen = match_variables(labels, variables)
    if not chosen:
        raise InputError("variables is empty. Name at least one, or leave it out to draw all.")
    return chosen


def _by_key(x: Sources) -> Mapping[Any, Source]:
    if isinstance(x, Mapping) and not x:
        raise InputError("There is nothing to plot: the dict of results is empty.")
    return x if isinstance(x, Mapping) else {"": x}
