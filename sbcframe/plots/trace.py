"""The chains of one fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias, Unpack

import numpy as np

from sbcframe.arguments import counted, describe
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.schema import HIDDEN, array_name, element_names
from sbcframe.errors import InputError
from sbcframe.maths import convergence
from sbcframe.maths.arrays import Array
from sbcframe.plots import marks
from sbcframe.plots.canvas import Canvas
from sbcframe.plots.groups import chosen_names
from sbcframe.plots.layout import WIDE_CELL_WIDTH, Note, Page, Panel
from sbcframe.plots.options import Keywords, read_options, with_shared_doc
from sbcframe.plots.style import RED, nth_solid_pen
from sbcframe.tables.source import Selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Method: TypeAlias = Literal["rank", "split", "classic"]


class HasFits(Protocol):
    """Anything that keeps the draws of its simulations, such as `Results`."""

    @property
    def datasets(self) -> Datasets: ...

    @property
    def index_base(self) -> int: ...

    def draws(self, sim_id: int) -> Draws: ...


@with_shared_doc
def plot_trace(
    x: Draws | HasFits,
    sim_id: int | None = None,
    variables: Selection = None,
    *,
    rhat: Method | Sequence[Method] = "rank",
    **options: Unpack[Keywords],
) -> Figure:
    """Plot the chains of one fit, with R-hat, divergences and, for results, the true values.

    Parameters
    ----------
    x : Draws or Results
    sim_id : int
        The fit to draw, if `x` is results. A single fit has no use for `verdict`.
    variables : str, regex or list of them, optional
        Labels, array names or compiled patterns.
    rhat : {"rank", "split", "classic"} or a list of them, default "rank"
        The kinds of R-hat above each panel. The first decides which panels are the worst.
    """
    import matplotlib

    settings = read_options(options)
    methods: Sequence[Method] = [rhat] if isinstance(rhat, str) else rhat
    draws, chains, truths, hidden = _read_fit(x, sim_id)
    everything = settings.show_hidden or variables is not None
    visible = [name for name in chains if everything or array_name(name) not in hidden]
    labels = {} if isinstance(x, Draws) else x.datasets.schema.labels(x.index_base)
    labels = {name: labels.get(name, name) for name in visible}
    names = chosen_names(labels, variables)
    if not names:
        raise InputError("There is nothing to plot: all variables are hidden. Pass show_hidden.")
    rhats = _rhats(np.array([chains[name] for name in names]), methods)
    order, headings = np.arange(len(names)), []
    if sim_id is not None:
        headings.append(Note(f"Simulation {sim_id}"))
    if settings.max_panels is not None and len(names) > settings.max_panels:
        order = np.argsort(-rhats[0], kind="stable") if methods else order
        order = order[: settings.max_panels]
        how = "by highest R-hat" if methods else "in order"
        headings.append(Note(f"Showing {len(order):,} of {len(names):,} variables, {how}."))
    drawn = {names[i]: _notes(chains[names[i]], methods, rhats[:, i]) for i in order}
    panels = [Panel(labels[name], notes) for name, notes in drawn.items()]

    diverged = np.nonzero(draws.sample_stats.get("diverging", np.zeros((1, 0))))[1]
    caption = f"{counted(draws.n_chains, 'chain')} of {counted(draws.n_draws, 'draw')}"
    caption += ", told apart by colour." if draws.n_chains > 1 else "."
    caption += " Dashed line: the true value." if truths else ""
    caption += (
        f" Ticks at the bottom: {counted(len(diverged), 'divergence')}." if len(diverged) else ""
    )
    page = Page(headings, panels, "Draw", "Value", caption, cell_width=WIDE_CELL_WIDTH)
    canvas = Canvas(page, settings)
    for ax, name in zip(canvas.axes, drawn, strict=True):
        for chain, values in enumerate(chains[name]):
            marks.line(ax, np.arange(len(values)), values, nth_solid_pen(chain), 0.6, alpha=0.8)
        if np.isfinite(truth := float(truths.get(name, np.nan))):
            ax.axhline(truth, color=matplotlib.rcParams["text.color"], ls="--", lw=1, label="truth")
        if len(diverged):
            heights, frame = np.full(len(diverged), 0.03), ax.get_xaxis_transform()
            ax.plot(diverged, heights, "|", color=RED, ms=7, transform=frame, label="divergences")
        ax.set_xlim(-0.01 * draws.n_draws, draws.n_draws)
        marks.whole_numbers(ax.xaxis)
    return canvas.finish()


def _read_fit(
    x: Draws | HasFits, sim_id: int | None
) -> tuple[Draws, dict[str, Array], dict[str, Array], set[str]]:
    """Return the draws, the chains and true values by element, and the hidden arrays."""
    if isinstance(x, Draws):
        if sim_id is not None:
            raise InputError(
                f"Draws hold one fit, so leave out sim_id (it is {sim_id!r}). To choose "
                "variables, write variables=..."
            )
        return x, _by_element(x, 2, 0), {}, set()
    if not hasattr(x, "datasets"):
        raise InputError(
            f"plot_trace needs Results or Draws, not {describe(x)}. Wrap arrays shaped "
            "(chains, draws, ...) as Draws({name: array})."
        )
    if sim_id is None or not isinstance(sim_id, int | np.integer):
        raise InputError(f"Say which fit to plot, as in plot_trace(sim_id=0), not {sim_id!r}.")
    draws = x.draws(sim_id)
    truths = {name: array[sim_id, ...] for name, array in x.datasets.variables.items()}
    hidden = {name for name, tags in x.datasets.var_attributes.items() if HIDDEN in tags}
    return draws, _by_element(draws, 2, x.index_base), _by_element(truths, 0, x.index_base), hidden


def _by_element(arrays: Mapping[str, Array], n_leading: int, index_base: int) -> dict[str, Array]:
    elements: dict[str, Array] = {}
    for name, array in arrays.items():
        labels = element_names(name, array.shape[n_leading:], index_base)
        flat = array.reshape(*array.shape[:n_leading], len(labels)).astype(float)
        elements |= {label: flat[..., position] for position, label in enumerate(labels)}
    return elements


def _rhats(chains: Array, methods: Sequence[Method]) -> Array:
    """Return R-hat by method and variable."""
    if chains.shape[1] > chains.shape[2]:  # rhat would take this for a transposed array
        return np.full((len(methods), len(chains)), np.nan)
    return np.reshape([convergence.rhat(chains, method) for method in methods], (-1, len(chains)))


def _notes(chains: Array, methods: Sequence[Method], rhats: Array) -> list[Note]:
    values = ["undefined" if np.isnan(value) else f"{value:.3f}" for value in rhats]
    if list(methods) != ["rank"]:
        values = [f"{method} {value}" for method, value in zip(methods, values, strict=True)]
    notes = [Note(f"R-hat: {', '.join(values)}")] if values else []
    if lost := int((~np.isfinite(chains)).sum()):
        notes.append(Note(f"{counted(lost, 'draw')} not finite, not drawn"))
    return notes
