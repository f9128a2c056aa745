"""Ranks against a covariate, of which a right posterior's are independent."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

import numpy as np

from sbcframe.arguments import listing, suggestion
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.plots import marks
from sbcframe.plots.canvas import Canvas
from sbcframe.plots.groups import RANK_COLUMNS, Group, Sources
from sbcframe.plots.layout import Panel
from sbcframe.plots.options import Keywords, with_shared_doc
from sbcframe.plots.panels import Panels
from sbcframe.plots.text import shortened
from sbcframe.tables.autocorrelation import Mixing
from sbcframe.tables.covariates import GivenCovariate
from sbcframe.tables.dependence import ESTIMATE, Dependence
from sbcframe.tables.source import Selection, context_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_GROUPS, _FEWEST_PER_GROUP = 10, 15
_CAPTION = (
    "Each point is a simulation. The line joins the mean ranks of groups of them. For a right "
    "posterior it is flat, and each of its points is in the shaded band 95% of the time; the "
    "strongest of many covariates strays further."
)


@with_shared_doc
def plot_dependence(
    x: Sources,
    variables: Selection = None,
    covariate: str | GivenCovariate | None = None,
    *,
    covariates: Mapping[str, GivenCovariate] | None = None,
    **options: Unpack[Keywords],
) -> Figure:
    """Plot each variable's ranks against a covariate.

    Parameters
    ----------
    x : Results, DataFrame, or a dict of them
        A dict's entries get a panel each.
    variables : str, regex or list of them, optional
        Labels, array names or compiled patterns.
    covariate : str, callable or array_like, optional
        A name as in ``Verdict.findings``, such as "estimate", "y[0]" or "mean(y)"; a function of
        ``generated``; or one value for each ``sim_id``. By default, each variable's strongest.
    covariates : dict, optional
        Those that `verdict` was made with, as in `check_calibration`.
    """
    panels = Panels(x, RANK_COLUMNS, variables, options, overlay=False)
    if not isinstance(covariate, str | None):
        name = getattr(covariate, "name", None) or getattr(covariate, "__name__", "<")
        name = "covariate" if str(name).startswith("<") else str(name)
        covariates, covariate = {name: covariate}, name
    found = {
        group: Dependence(
            group.rows, Mixing(group.rows), context_of(group.source), False, covariates
        )
        for group in panels.groups
    }
    series = [bundle.series[0] for (bundle,) in panels.bundles]
    names = [covariate or _strongest(s.group, s.variable) for s in series]
    page = panels.page("", "Fractional rank", _CAPTION, share_x=False, share_y=True)
    labelled = [
        Panel(p.title, p.notes, shortened(n, 36)) for p, n in zip(page.panels, names, strict=True)
    ]
    canvas = Canvas(dataclasses.replace(page, panels=labelled), panels.options)
    for ax, (bundle,), one, name in zip(canvas.axes, panels.bundles, series, names, strict=True):
        dependence, column = found[one.group], one.group.positions[one.variable]
        values = _values(dependence, name, column)
        rank, max_rank = (dependence.column(c)[:, column] for c in RANK_COLUMNS)
        shown = np.isfinite(values) & ~np.isnan(rank)
        fractions = ((rank + 0.5) / (max_rank + 1))[shown]
        marks.points(ax, values[shown], fractions, bundle.pen)
        _group_means(ax, values[shown], fractions)
        marks.unit_axis(ax, "y")
    return canvas.finish()


def _strongest(group: Group, variable: str) -> str:
    assert group.verdict is not None
    findings = group.verdict.findings
    own = findings["covariate"][(findings["variable"] == variable) & (findings["covariate"] != "")]
    return str(own.iloc[0]) if len(own) else ESTIMATE


def _values(dependence: Dependence, name: str, column: int) -> Array:
    known = [each for found in dependence.covariates.values() for each in found.names]
    if name in known:
        return dependence.covariate(name)
    if name != ESTIMATE:
        raise InputError(
            f"There is no covariate {name!r}.{suggestion(name, known)} There are: "
            f"{listing([ESTIMATE, *known])}. Or pass a function of the data."
        )
    if np.isnan(dependence.column("mean")).all():
        raise InputError("This plot needs the columns simulated_value and mean, or a covariate.")
    return dependence.estimates()[:, column]


def _group_means(ax: Axes, values: Array, fractions: Array) -> None:
    """Draw the mean rank in groups of similar values. Equal values stay together."""
    if not len(values):
        return
    n_groups = min(max(len(values) // _FEWEST_PER_GROUP, 2), _MOST_GROUPS)
    cuts = np.quantile(values, np.arange(1, n_groups) / n_groups)
    places = np.searchsorted(cuts, values) + np.searchsorted(cuts, values, "right")
    _, groups, sizes = np.unique(places, return_inverse=True, return_counts=True)
    at, reach = np.bincount(groups, values) / sizes, 1.96 / np.sqrt(12 * sizes)
    marks.band(ax, at, 0.5 - reach, 0.5 + reach)
    means = np.bincount(groups, fractions) / sizes
    ax.plot(at, means, color=ax.xaxis.label.get_color(), lw=1.2, marker="o", ms=2.5, label="means")
