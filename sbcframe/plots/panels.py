"""Dealing variables into panels, and saying what the verdict found in each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from sbcframe.arguments import describe
from sbcframe.concepts.schema import Variables, array_name
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.plots.groups import (
    Group,
    Result,
    Sources,
    all_labels,
    chosen_names,
    offered_labels,
    read_groups,
)
from sbcframe.plots.layout import WIDE_CELL_WIDTH, Note, Page, Panel
from sbcframe.plots.options import Keywords, read_options
from sbcframe.plots.style import N_COLOURS, Pen, nth_pen, outcome_colour, outcome_pen
from sbcframe.plots.text import shortened
from sbcframe.tables.source import Selection

Combine: TypeAlias = bool | Mapping[str, Variables] | Callable[[str], str] | None


@dataclass(frozen=True)
class Series:
    """One variable of one table."""

    group: Group
    variable: str

    @property
    def label(self) -> str:
        """The variable as people read it."""
        return self.group.labels[self.variable]

    @property
    def result(self) -> Result:
        """What the verdict says."""
        return self.group.result(self.variable)

    @property
    def ranks(self) -> Array:
        """The ranks that are present."""
        return self.group.ranks.ranks_of(self.group.positions[self.variable])

    @property
    def max_rank(self) -> int:
        """The largest possible rank."""
        return int(self.group.ranks.max_ranks[self.group.positions[self.variable]])

    def ranks_below(self) -> Array:
        """Count the ranks below each of 0..max_rank + 1."""
        return np.cumsum(np.bincount(self.ranks + 1, minlength=self.max_rank + 2))


@dataclass(frozen=True)
class Bundle:
    """The series of a panel that share a pen and a note."""

    series: list[Series]
    pen: Pen
    note: Note


class Panels:
    """What a figure draws: `bundles` has a list for each panel.

    Several tables share each panel, or with `overlay` off stand side by side.
    """

    def __init__(
        self,
        x: Sources,
        columns: Sequence[str],
        variables: Selection,
        keywords: Keywords,
        combine: Combine = None,
        overlay: bool = True,
    ) -> None:
        self.options = read_options(keywords)
        if isinstance(combine, Mapping):
            combine = _resolved(combine, x, columns)
            if variables is None:
                variables = [name for members in combine.values() for name in members]
        self.groups, names = read_groups(x, columns, variables, self.options)
        dealt = [
            (
                title,
                [Series(g, name) for g in self.groups for name in members if name in g.positions],
            )
            for title, members in _members(names, combine).items()
        ]
        if not overlay and len(self.groups) > 1:
            dealt = [(f"{title} ({s.group.name})", [s]) for title, series in dealt for s in series]
        self._overlaid = overlay and len(self.groups) > 1
        most, self._cut = self.options.max_panels, ""
        if most is not None and len(dealt) > most:
            ranked = any(group.verdict is not None for group in self.groups)
            units = "variables" if len(dealt) == len(names) else "panels"
            which = "worst" if ranked else "first"
            self._cut = f"Showing the {which} {most:,} of {len(dealt):,} {units}."
            if ranked:
                self._cut += " The worst of many look uneven even when they pass."
            dealt = sorted(dealt, key=lambda panel: min(s.result.order for s in panel[1]))[:most]
        self.titles = [title for title, _ in dealt]
        self.bundles = [self._bundled(title, series, overlay) for title, series in dealt]

    def variables_of(self, group: Group) -> list[str]:
        """Return the variables of a table that are drawn."""
        series = (s for panel in self.bundles for bundle in panel for s in bundle.series)
        return [s.variable for s in series if s.group is group]

    def page(
        self, xlabel: str, ylabel: str, caption: str, extra: Sequence[str] = (), **settings: Any
    ) -> Page:
        """Return the figure's words. `extra` adds a remark to each panel."""
        panels = [
            Panel(title, [*(bundle.note for bundle in bundles), Note(remark)])
            for title, bundles, remark in zip(
                self.titles, self.bundles, extra or [""] * len(self.titles), strict=True
            )
        ]
        if any(note.key for panel in panels for note in panel.notes):
            settings["cell_width"] = WIDE_CELL_WIDTH
        headings = [
            note
            for position, group in enumerate(self.groups)
            for note in group.heading(nth_pen(position) if self._overlaid else None)
        ]
        if headings:
            caption += (
                " Each result is the verdict's: it joins several tests of the ranks and is "
                "adjusted over all variables, so it can differ from what one panel suggests."
            )
        return Page([*headings, Note(self._cut)], panels, xlabel, ylabel, caption, **settings)

    def _bundled(self, title: str, series: list[Series], overlay: bool) -> list[Bundle]:
        if self._overlaid:
            parts = [[s for s in series if s.group is group] for group in self.groups]
            return [
                _bundle(part, nth_pen(position), part[0].group.name)
                for position, part in enumerate(parts)
                if part
            ]
        if len(series) == 1 and (not overlay or title in (series[0].variable, series[0].label)):
            outcome = series[0].result.outcome or "pass"
            return [_bundle(series, outcome_pen(outcome), "")]
        if len(series) <= N_COLOURS:
            return [_bundle([s], nth_pen(i), s.label) for i, s in enumerate(series)]
        alike = defaultdict(list)
        for one in sorted(series, key=lambda s: s.result.order):
            alike[one.result.outcome].append(one)
        pens = {outcome: outcome_pen(outcome) for outcome in alike}
        return [
            Bundle(part, pens[outcome], Note(_tally(part), _alarm(outcome), pens[outcome]))
            for outcome, part in alike.items()
        ]


def _bundle(series: list[Series], pen: Pen, name: str) -> Bundle:
    worst = min((s.result for s in series), key=lambda result: result.order)
    text = str(worst) if len(series) == 1 else _tally(series)
    text = "" if series[0].group.verdict is None else text
    if name:
        text = " \N{EM DASH} ".join(filter(None, [shortened(name), text]))
    return Bundle(series, pen, Note(text, _alarm(worst.outcome), pen if name else None))


def _alarm(outcome: str) -> str | None:
    """Return a colour for the words of a result that needs attention."""
    return outcome_colour(outcome) if outcome in ("fail", "inconclusive") else None


def _tally(series: list[Series]) -> str:
    ordered = sorted(series, key=lambda s: s.result.order)
    outcomes = Counter(s.result.outcome or "not in the verdict" for s in ordered)
    text, worst = ", ".join(f"{n:,} {outcome}" for outcome, n in outcomes.items()), ordered[0]
    if _alarm(worst.result.outcome):
        return f"{text}; worst is {shortened(worst.label)} \N{EM DASH} {worst.result}"
    return text


def _members(names: Mapping[str, str], combine: Any) -> dict[str, list[str]]:
    """Return the variables of each panel, by its title."""
    if isinstance(combine, Mapping):
        chosen = set(names)
        kept = {title: [n for n in members if n in chosen] for title, members in combine.items()}
        if not any(kept.values()):
            raise InputError("No panel of combine_variables holds any of the chosen variables.")
        return {title: members for title, members in kept.items() if members}
    if not (combine is None or isinstance(combine, bool) or callable(combine)):
        raise InputError(
            "combine_variables must be True, a dict from panel titles to variables, or a "
            f"function from a name to its panel's title, not {describe(combine)}."
        )
    members = defaultdict(list)
    for name, label in names.items():
        title = combine(name) if callable(combine) else array_name(name) if combine else label
        members[str(title)].append(name)
    return members


def _resolved(
    combine: Mapping[str, Variables], x: Sources, columns: Sequence[str]
) -> dict[str, list[str]]:
    """Turn each panel's array names and patterns into names of elements."""
    names = all_labels(offered_labels(x, columns, show_hidden=True))
    return {str(title): chosen_names(names, items) for title, items in combine.items()}
