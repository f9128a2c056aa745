"""How often binary variables are 1, against their posterior probability of being so."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from sbcframe.errors import InputError
from sbcframe.plots import marks
from sbcframe.plots.canvas import Canvas
from sbcframe.plots.groups import Sources
from sbcframe.plots.layout import Note, Page, Panel
from sbcframe.plots.options import Keywords, Options, read_options
from sbcframe.plots.style import GREY, RED, outcome_pen
from sbcframe.tables.binary import (
    binary_calibration_curve,
    binary_calibration_tests,
    binary_probabilities,
)
from sbcframe.tables.explanations import p_text
from sbcframe.tables.source import Selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BINS = 20
_HISTOGRAM_HEIGHT = 0.15  # of the panel


def plot_binary_calibration(
    x: Sources, variables: Selection = None, *, prob: float = 0.95, **options: Unpack[Keywords]
) -> Figure:
    """Plot how often each binary variable is 1 against its posterior probability.

    Parameters
    ----------
    x : Results, DataFrame, or a dict of them
        As in `binary_probabilities`. A dict's entries stand side by side.
    variables : str, regex or list of them, optional
        By default those with the attribute ``binary``.
    prob : float, default 0.95
        The mass of the band at each point.
    **options
        ``show_hidden``, ``max_panels``, ``ncols``, ``figsize`` and ``fig``, as in `plot_ecdf`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    return _plot(x, variables, prob, read_options(options), False)


def plot_binary_calibration_diff(
    x: Sources, variables: Selection = None, *, prob: float = 0.95, **options: Unpack[Keywords]
) -> Figure:
    """Plot how often each binary variable is 1, minus its posterior probability.

    Parameters
    ----------
    x, variables, prob, **options
        As in `plot_binary_calibration`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    return _plot(x, variables, prob, read_options(options), True)


def _plot(
    x: Sources, variables: Selection, prob: float, options: Options, difference: bool
) -> Figure:
    if options.verdict is not None:
        raise InputError("This plot shows the result of binary_calibration_tests, not a verdict.")
    shown: list[tuple[str, Any, Any]] = []
    for key, source in x.items() if isinstance(x, Mapping) else [(None, x)]:
        table = binary_probabilities(source, variables, show_hidden=options.show_hidden)
        for test in binary_calibration_tests(table).itertuples():
            own = table[table["variable"] == test.variable]
            label = own.get("label", own["variable"]).iloc[0]
            shown.append((label if key is None else f"{label} ({key})", test, own))
    if not shown:
        raise InputError("There is nothing to plot: the dict of results is empty.")
    headings = []
    if options.max_panels is not None and len(shown) > options.max_panels:
        headings = [Note(f"Showing the worst {options.max_panels:,} of {len(shown):,} panels.")]
        shown = sorted(shown, key=lambda panel: panel[1].p_adjusted)[: options.max_panels]
    curves = [binary_calibration_curve(table, prob=prob) for _, _, table in shown]
    caption = (
        f"Shaded: where the curve of calibrated probabilities lies {100 * prob:g}% of the time at "
        "each single point, so it strays at some by chance. Bars: where the probabilities fall. "
        "Each result is that of binary_calibration_tests, not of the ranks."
    )
    ylabel = "Frequency \N{MINUS SIGN} probability" if difference else "Observed frequency"
    panels = [Panel(title, [_note(test)]) for title, test, _ in shown]
    page = Page(headings, panels, "Posterior probability", ylabel, caption, share_y=not difference)
    canvas = Canvas(page, options)
    for ax, curve, (_, test, table) in zip(canvas.axes, curves, shown, strict=True):
        at = curve["prob"].to_numpy()
        low, estimate, high = curve[["low", "estimate", "high"]].to_numpy().T - at * difference
        marks.band(ax, at, low, high)
        marks.line(ax, at, estimate, outcome_pen("pass" if test.ok else "fail"))
        marks.calibration_axes(ax, difference)
        _histogram(ax, table["prob"])
    return canvas.finish()


def _note(test: Any) -> Note:
    text = f"{'pass' if test.ok else 'FAIL'}, adj. p {p_text(test.p_adjusted)}"
    return Note(text if test.exact else f"{text} (from draws)", None if test.ok else RED)


def _histogram(ax: Axes, prob: Any) -> None:
    counts, edges = np.histogram(prob, _BINS, (0, 1))
    heights = _HISTOGRAM_HEIGHT * counts / counts.max()
    ax.stairs(heights, edges, color=GREY, lw=0.6, transform=ax.transAxes, label="histogram")
