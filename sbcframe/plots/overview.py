"""Every variable in one figure, however many there are."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Unpack

import numpy as np

from sbcframe.arguments import counted, listing
from sbcframe.concepts.schema import array_name
from sbcframe.maths.arrays import Array
from sbcframe.plots import marks, style
from sbcframe.plots.canvas import Canvas
from sbcframe.plots.groups import RANK_COLUMNS, Group, Sources, read_groups
from sbcframe.plots.layout import SMALL, Note, Page, Panel, line_height
from sbcframe.plots.options import Keywords, read_options, with_shared_doc
from sbcframe.plots.style import Pen
from sbcframe.plots.text import shortened
from sbcframe.tables.source import Selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SMALLEST_P = 1e-12
_PENS = {
    "FAIL, too narrow": Pen(style.RED, "", "D"),
    "FAIL, too wide": Pen(style.RED, "", "s"),
    "FAIL, too high": Pen(style.RED, "", "^"),
    "FAIL, too low": Pen(style.RED, "", "v"),
    "FAIL, other": Pen(style.RED, "", "X"),
    "FAIL, depends on a covariate": Pen(style.RED, "", "*"),
    "inconclusive": Pen(style.ORANGE, "", "P"),
    "pass": Pen(style.BLUE, "", "o"),
}
_SHIFT = "too low \N{LEFTWARDS ARROW} Shift \N{RIGHTWARDS ARROW} too high"
_SPREAD = "too wide \N{LEFTWARDS ARROW} Spread \N{RIGHTWARDS ARROW} too narrow"
_CAPTION = (
    "Each point is a variable. P-values are unadjusted, and drawn no lower than 1e-12; the verdict "
    "rejects those left of the grey line. Shift and spread are the mean and sd of the ranks' "
    "normal scores, signed and scaled so that a calibrated posterior scatters around 0 and 1."
)


@with_shared_doc
def plot_overview(x: Sources, variables: Selection = None, **options: Unpack[Keywords]) -> Figure:
    """Plot every variable as a point: where the faults are, and of which kind.

    Parameters
    ----------
    x : Results, DataFrame, or a dict of them
        A table needs ``variable``, ``rank`` and ``max_rank``. A dict's entries get a row each.
    variables : str, regex or list of them, optional
        Labels, array names or compiled patterns. `max_panels` leaves none of them out.
    """
    settings = read_options(options)
    groups, _ = read_groups(x, RANK_COLUMNS, variables, settings)
    kinds = [_by_kind(group) for group in groups]
    panels = []
    for group, members in zip(groups, kinds, strict=True):
        prefix = f"{group.name}: " if group.name else ""
        panels += [
            Panel(f"{prefix}Where", _array_notes(group), "p-value"),
            Panel(f"{prefix}What kind", _kind_notes(group, members), _SHIFT, _SPREAD),
        ]
    headings = [note for group in groups for note in group.heading()]
    page = Page(headings, panels, "", "", _CAPTION, share_x=False, cell_width=5)
    canvas = Canvas(page, settings)
    for row, (group, members) in enumerate(zip(groups, kinds, strict=True)):
        where, what = canvas.axes[2 * row : 2 * row + 2]
        p_values = np.array([group.result(name).p_value for name in group.rows.names])
        log_p, (shift, spread) = np.log10(np.maximum(p_values, _SMALLEST_P)), _shapes(group)
        for kind in reversed(_PENS):
            if chosen := members.get(kind):
                size = None if kind == "pass" else 5 if len(chosen) < 200 else 3
                marks.points(where, log_p[chosen], np.array(chosen), _PENS[kind], size)
                marks.points(what, shift[chosen], spread[chosen], _PENS[kind], size)
        _p_axis(where, group)
        _name_axis(where, group, canvas.panel_height())
        marks.level(what, 1)
        marks.upright(what, 0)
        what.update_datalim([(-0.25, 0.8), (0.25, 1.2)])
        what.autoscale_view()
    return canvas.finish()


def _by_kind(group: Group) -> dict[str, list[int]]:
    """Return the positions of the variables with each kind of result, worst first."""
    results = [group.result(name) for name in group.rows.names]
    members = defaultdict(list)
    for position, result in sorted(enumerate(results), key=lambda pair: pair[1].order):
        fault = result.diagnosis or "depends on a covariate"
        kind = f"FAIL, {fault}" if result.outcome == "fail" else result.outcome
        members["not tested or drawn" if np.isnan(result.p_value) else kind].append(position)
    return members


def _kind_notes(group: Group, members: dict[str, list[int]]) -> list[Note]:
    notes, labels = [], list(group.labels.values())
    for kind, positions in members.items():
        names = listing((shortened(labels[position], 20) for position in positions), 3)
        text = f"{len(positions):,} {kind}" + ("" if kind == "pass" else f": {names}")
        notes.append(Note(text, key=_PENS.get(kind)))
    return notes


def _array_notes(group: Group) -> list[Note]:
    """Count the failures of the arrays that have the most."""
    arrays = {name: array_name(name) for name in group.rows.names}
    sizes = Counter(arrays.values())
    failed = Counter(arrays[name] for name in arrays if group.result(name).outcome == "fail")
    return [
        Note(f"{shortened(array)}: {counted(n, 'failure')} in {sizes[array]:,} elements")
        for array, n in failed.most_common(4)
        if sizes[array] > 1
    ]


def _shapes(group: Group) -> tuple[Array, Array]:
    """Return each variable's shift and spread, which are about 0 and 1 for uniform ranks."""
    from scipy.special import ndtri

    shift, spread = np.full((2, len(group.rows.names)), np.nan)
    for members, counts in group.ranks.counts_by_grid():
        scores = ndtri((np.arange(counts.shape[1]) + 0.5) / counts.shape[1])
        scores /= scores.std()
        mean, square = np.array([scores, scores**2]) @ counts.T / counts.sum(axis=1)
        shift[members] = -mean  # a low rank means a posterior above the truth
        spread[members] = np.sqrt(np.maximum(square - mean**2, 0))
    return shift, spread


def _p_axis(ax: Axes, group: Group) -> None:
    assert group.verdict is not None
    # Holm's method stops at the first p-value above this, so it parts rejected from kept.
    cut = np.log10(
        group.verdict.alpha * group.verdict.own_share / max(group.verdict.table["ok"].sum(), 1)
    )
    marks.upright(ax, cut)
    marks.powers_of_ten(ax.xaxis)
    lowest = 1.05 * min(ax.dataLim.x0, cut - 0.5)
    ax.set_xlim(lowest, -0.03 * lowest)


def _name_axis(ax: Axes, group: Group, height: float) -> None:
    """Name each variable, or else each array that has room, on an axis `height` inches long.

    Those with a failure get their room first.
    """
    names = group.labels
    line = len(names) * line_height(SMALL) / height  # in variables
    labels = list(names.values()) if line <= 1 else [array_name(name) for name in names]
    lengths = [(label, len(list(run))) for label, run in itertools.groupby(labels)]
    starts = np.cumsum([0, *(length for _, length in lengths)])
    ticks: dict[float, str] = {}
    failed = np.add.reduceat([group.result(name).outcome == "fail" for name in names], starts[:-1])
    for position in sorted(range(len(lengths)), key=lambda i: (not failed[i], -lengths[i][1])):
        (label, length), start = lengths[position], starts[position] - 0.5
        if all(abs(start + length / 2 - taken) >= line for taken in ticks):
            ticks[start + length / 2] = shortened(label, 18)
        if position % 2 and length >= line / 4:
            ax.axhspan(start, start + length, color=style.GREY, alpha=0.08, lw=0)
    ax.set_yticks(list(ticks), list(ticks.values()), parse_math=False, usetex=False)
    margin = max(0.5, line / 3)
    ax.set_ylim(len(names) - 1 + margin, -margin)
