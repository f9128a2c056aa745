"""Drawing a page: a grid of panels with their words around them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sbcframe.plots import layout as sizes
from sbcframe.plots.figures import new_figure, show_once
from sbcframe.plots.layout import KEY_WIDTH, LABEL, MARGIN, SMALL, Layout, Note, Page, WrappedNote
from sbcframe.plots.options import Options
from sbcframe.plots.style import GREY
from sbcframe.plots.text import text_width

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.transforms import Transform

_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' names stay text


class Canvas:
    """Draw on `axes`, which has one entry for each of the page's panels, then call `finish`."""

    def __init__(self, page: Page, options: Options) -> None:
        if options.title:
            page = replace(page, headings=[Note(str(options.title)), *page.headings])
        self.page, given = page, options.fig
        size = options.figsize
        if given is not None:
            size = given.bbox.width / given.dpi, given.bbox.height / given.dpi
        self.ncols = min(options.ncols or sizes.default_columns(page, size), len(page.panels))
        self.size = size or sizes.natural_size(page, self.ncols)
        self.figure = new_figure(self.size) if given is None else given
        self.axes = [self._new_axes() for _ in page.panels]

    def panel_height(self) -> float:
        """Return about how many inches high the panels will be."""
        return max(sizes.fitted(self.page, self.ncols, self.size, 1).axes_height, 0.05)

    def finish(self) -> Figure:
        """Place the panels, now that their tick labels are known, and write the words."""
        labels = {label for ax in self.axes for label in _tick_labels(ax.yaxis)}
        tick_width = max((text_width(label, SMALL) for label in labels), default=0)
        layout = sizes.fitted(self.page, self.ncols, self.size, tick_width)
        for position, ax in enumerate(self.axes):
            self._place(ax, position, layout)
        self._write_page(layout)
        root = self.figure.get_figure(root=True)
        assert root is not None
        show_once(root)
        return root

    def _new_axes(self) -> Axes:
        from matplotlib.ticker import MaxNLocator

        ax = self.figure.add_axes((0, 0, 1, 1))
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set(color=GREY, linewidth=0.6)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(number_label)
        return ax

    def _place(self, ax: Axes, position: int, layout: Layout) -> None:
        page, scale, (page_width, page_height) = self.page, layout.scale, self.size
        left, bottom, width, height = layout.box(position)
        ax.set_position(
            (left / page_width, bottom / page_height, width / page_width, height / page_height)
        )
        ax.tick_params(
            labelsize=SMALL * scale,
            length=2.5 * scale,
            pad=2.5 * scale,
            width=0.6,
            color=GREY,
            labelbottom=not page.share_x or position + self.ncols >= len(self.axes),
            labelleft=not page.share_y or position % self.ncols == 0,
        )
        _space_out(ax.xaxis, width / scale)
        # Fixed places spare matplotlib from measuring every tick label at each draw.
        ax.xaxis.set_label_coords(0.5, -layout.x_ticks / height)
        ax.yaxis.set_label_coords(-layout.y_ticks / width, 0.5)
        ax.xaxis.label.set(text=page.panels[position].xlabel, size=LABEL * scale)
        ax.yaxis.label.set(text=page.panels[position].ylabel, size=LABEL * scale)

        notes, title = layout.notes[position], layout.titles[position]
        top = layout.head(position) - title.height
        ax.set_title(
            "\n".join(title.lines), loc="center", x=0, y=1, pad=72 * top, ha="left", va="bottom"
        ).set(size=title.size, weight="bold", **_LITERAL)
        corner = self._inches_from(ax.transAxes, (0, 1))
        _write(ax, notes, corner, (0, top), scale)

    def _inches_from(self, frame: Any, point: tuple[float, float]) -> Transform:
        from matplotlib.transforms import ScaledTranslation

        return self.figure.dpi_scale_trans + ScaledTranslation(*point, frame)

    def _write_page(self, layout: Layout) -> None:
        figure, scale, (width, height) = self.figure, layout.scale, self.size
        corner = self._inches_from(figure.transSubfigure, (0, 0))
        _write(figure, layout.headings, corner, (MARGIN, height - MARGIN), scale)
        _write(figure, [layout.caption], corner, (MARGIN, MARGIN + layout.caption.height), scale)
        first = layout.box(0)
        across = (layout.left + width - MARGIN - 0.15 * scale) / 2
        up = (layout.bottom + first[1] + first[3]) / 2
        label: dict[str, Any] = {"size": LABEL * scale, "ha": "center", "va": "top", **_LITERAL}
        below = layout.bottom - layout.x_ticks
        figure.text(across / width, below / height, self.page.xlabel, **label)
        label |= {"rotation": 90, "rotation_mode": "anchor"}
        figure.text(MARGIN / width, up / height, self.page.ylabel, **label)


def number_label(value: float, _: object = None) -> str:
    """Write a tick in full, since a shared offset or power would collide with the notes."""
    text = f"{value:,.12g}"
    if abs(value) >= 1e6:
        text = min(text, np.format_float_scientific(value, 11, trim="-"), key=len)
    return text.replace("-", "\N{MINUS SIGN}")


def _write(
    parent: Any,
    blocks: Iterable[WrappedNote],
    inches: Transform,
    start: tuple[float, float],
    scale: float,
) -> None:
    """Write blocks downward from `start`, on axes or a figure."""
    from matplotlib.lines import Line2D

    left, top = start
    for block in blocks:
        note, indent = block.note, 0.0
        if note.key:
            indent, middle = KEY_WIDTH * scale, top - 0.48 * block.size / 72
            ends = [left + 0.4 * indent] if note.key.marker else [left, left + 0.8 * indent]
            key = Line2D(ends, [middle] * len(ends), transform=inches, clip_on=False, label="key")
            key.set(color=note.key.colour, ls=note.key.dashes, lw=1.3 * scale)
            key.set(marker=note.key.marker, markersize=4.5 * scale)
            parent.add_artist(key)
        style = {"size": block.size, "weight": "bold" if block.bold else "normal", **_LITERAL}
        text = "\n".join(block.lines)
        parent.text(
            left + indent, top, text, transform=inches, va="top", color=note.colour, **style
        )
        top -= block.height


def _tick_labels(axis: Axis) -> list[str]:
    low, high = sorted(axis.get_view_interval())
    ticks = [tick for tick in axis.get_majorticklocs() if low <= tick <= high]
    return axis.get_major_formatter().format_ticks(ticks)


def _space_out(axis: Axis, width: float) -> None:
    """Use fewer x ticks while their labels would touch."""
    from matplotlib.ticker import MaxNLocator

    locator = axis.get_major_locator()
    for nbins in (3, 2, 1):
        labels = _tick_labels(axis)
        widest = max((text_width(label, SMALL) for label in labels), default=0)
        if not isinstance(locator, MaxNLocator) or len(labels) * (widest + 0.08) <= width:
            return
        locator.set_params(nbins=nbins, min_n_ticks=min(nbins, 2))
