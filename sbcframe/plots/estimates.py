"""What the posteriors learn: estimates against the truth, and contraction."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Unpack

import numpy as np
import pandas as pd

from sbcframe.arguments import counted, describe, listing
from sbcframe.concepts.schema import array_name
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.plots import marks
from sbcframe.plots.canvas import Canvas
from sbcframe.plots.groups import Sources, all_labels, offered_labels
from sbcframe.plots.options import Keywords, with_shared_doc
from sbcframe.plots.panels import Panels, Series
from sbcframe.tables.source import Selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_INTERVALS = 2000


@with_shared_doc
def plot_sim_estimated(
    x: Sources,
    variables: Selection = None,
    *,
    estimate: str = "mean",
    uncertainty: tuple[str, str] | None = ("q5", "q95"),
    **options: Unpack[Keywords],
) -> Figure:
    """Plot each posterior's estimate against the true value.

    Parameters
    ----------
    x : Results, DataFrame, or a dict of them
        A table needs ``variable``, ``simulated_value`` and the columns named below. A dict's
        entries get a panel each.
    variables : str, regex or list of them, optional
        Labels, array names or compiled patterns.
    estimate : str, default "mean"
        The column to plot, such as "median".
    uncertainty : (str, str) or None, default ("q5", "q95")
        The columns with the ends of each interval. Up to 2,000 intervals are drawn in a panel.
    """
    ends = () if uncertainty is None else uncertainty
    if not isinstance(ends, tuple | list) or len(ends) not in (0, 2):
        raise InputError(f"uncertainty must be two column names or None, not {uncertainty!r}.")
    columns = ("simulated_value", estimate, *ends)
    panels = Panels(x, columns, variables, options, overlay=False)
    series = [bundle.series[0] for (bundle,) in panels.bundles]
    shown, remarks = _finite([[s.group.values(s.variable, c) for c in columns] for s in series])
    caption = "Grey line: the estimate equals the truth. Weak data pull estimates toward the prior."
    if ends:
        crowded = any(values.shape[1] > _MOST_INTERVALS for values in shown)
        caption += f" Bars: {ends[0]} to {ends[1]}"
        caption += f", for the first {_MOST_INTERVALS:,} simulations." if crowded else "."
    page = panels.page("Simulated value", f"Posterior {estimate}", caption, remarks, share_x=False)
    canvas = Canvas(page, panels.options)
    for ax, (bundle,), (truth, value, *interval) in zip(
        canvas.axes, panels.bundles, shown, strict=True
    ):
        if not len(truth):
            continue
        if interval:
            # One broken line is much quicker than a line for each bar.
            bars = np.column_stack([*interval, np.full(len(truth), np.nan)])[:_MOST_INTERVALS]
            alpha = min(max(3 / np.sqrt(len(truth)), 0.15), 0.5)
            across = np.repeat(truth[:_MOST_INTERVALS], 3)
            ax.plot(across, bars.ravel(), color=bundle.pen.colour, lw=0.5, alpha=alpha, marker="")
        marks.points(ax, truth, value, bundle.pen)
        marks.diagonal(ax, truth.min(), truth.max())
    return canvas.finish()


@with_shared_doc
def plot_contraction(
    x: Sources,
    variables: Selection = None,
    *,
    prior_sd: Mapping[str, float] | pd.Series | None = None,
    scale: Literal["sd", "var"] = "sd",
    **options: Unpack[Keywords],
) -> Figure:
    """Plot each posterior's z-score against its contraction, ``1 - sd / prior_sd``.

    Parameters
    ----------
    x : Results, DataFrame, or a dict of them
        A table needs ``variable``, ``sd``, ``z_score``, and ``simulated_value`` unless `prior_sd`
        is given. A dict's entries get a panel each.
    variables : str, regex or list of them, optional
        Labels, array names or compiled patterns.
    prior_sd : dict or Series, optional
        By label, or by array name for all its elements. Variables that it lacks use the standard
        deviation of their simulated values.
    scale : {"sd", "var"}
        "var" squares the ratio.
    """
    if scale not in ("sd", "var"):
        raise InputError(f'scale must be "sd" or "var", not {scale!r}.')
    if not isinstance(prior_sd, Mapping | pd.Series | None):
        raise InputError(f"prior_sd must be a dict or Series by label, not {describe(prior_sd)}.")
    given = {} if prior_sd is None else dict(prior_sd)
    panels = Panels(x, ("sd", "z_score"), variables, options, overlay=False)
    labels = all_labels(offered_labels(x, (), show_hidden=True)) if given else {}
    known, names = set(labels), {label: name for name, label in labels.items()}
    given = {names.get(key, key): sd for key, sd in given.items()}
    if given and not given.keys() & (known | {array_name(name) for name in known}):
        raise InputError(
            f"prior_sd names none of the variables. It has {listing(given, 5)}, and they are "
            f"{listing(sorted(known), 5)}."
        )
    values, estimated = [], []
    for (bundle,) in panels.bundles:
        (series,) = bundle.series
        name = series.variable if series.variable in given else array_name(series.variable)
        estimated.append(name not in given)
        prior = _given_sd(name, given[name]) if name in given else _simulated_sd(series)
        with np.errstate(all="ignore"):
            ratio = series.group.values(series.variable, "sd") / prior
            contraction = 1 - ratio ** (2 if scale == "var" else 1)
        values.append([contraction, series.group.values(series.variable, "z_score")])
    shown, remarks = _finite(values)
    caption = "Contraction is near 0 where the data teach nothing, and near 1 where they decide."
    if all(estimated):
        caption += " The prior sd is that of the simulated values."
    else:
        for position in np.flatnonzero(estimated):
            remarks[position] = f"Prior sd from simulated values. {remarks[position]}"
    kind = "variance" if scale == "var" else "sd"
    xlabel = f"Contraction (1 \N{MINUS SIGN} posterior {kind} / prior {kind})"
    page = panels.page(xlabel, "z-score", caption, remarks, share_x=False)
    canvas = Canvas(page, panels.options)
    for ax, (bundle,), (contraction, z_score) in zip(
        canvas.axes, panels.bundles, shown, strict=True
    ):
        marks.points(ax, contraction, z_score, bundle.pen)
        marks.level(ax, 0)
        marks.centre_on_zero(ax)
        lowest = contraction.min(initial=0)
        ax.set_xlim(lowest - 0.03 * (1 - lowest), 1 + 0.03 * (1 - lowest))
    return canvas.finish()


def _finite(panels: list[list[Array]]) -> tuple[list[Array], list[str]]:
    """Keep the points whose first two coordinates are finite, and count the others."""
    kept, remarks = [], []
    for columns in panels:
        finite = np.isfinite(np.array(columns[:2])).all(axis=0)
        kept.append(np.array(columns)[:, finite])
        lost = int((~finite).sum())
        remarks.append(f"{counted(lost, 'point')} not finite, not drawn" if lost else "")
    return kept, remarks


def _given_sd(name: str, value: object) -> float:
    if not isinstance(value, int | float | np.integer | np.floating) or value < 0:
        raise InputError(f"prior_sd of {name!r} must be a number of at least 0, not {value!r}.")
    return float(value)


def _simulated_sd(series: Series) -> float:
    if not series.group.rows.has("simulated_value"):
        raise InputError(
            f"The table lacks the column simulated_value, so prior_sd needs {series.variable!r}."
        )
    truths = series.group.values(series.variable, "simulated_value")
    truths = truths[np.isfinite(truths)]
    return float(truths.std(ddof=1)) if len(truths) > 1 and np.ptp(truths) else np.nan
