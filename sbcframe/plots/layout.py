"""Where everything goes, in inches. Matplotlib's layout engines would double a plot's time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sbcframe.plots.style import Pen
from sbcframe.plots.text import wrapped

TITLE, LABEL, SMALL = 9.5, 9.0, 8.0  # font sizes
MARGIN, KEY_WIDTH = 0.12, 0.27
CELL_WIDTH, WIDE_CELL_WIDTH = 2.75, 3.6
_LEAST_WIDTH, _ASPECT = 5.5, 0.62


@dataclass(frozen=True)
class Note:
    """A line of text above a panel or a figure, after a sample of the pen that it explains."""

    text: str
    colour: str | None = None
    key: Pen | None = None


@dataclass(frozen=True)
class Panel:
    """The words of one panel. Its axis labels replace the page's."""

    title: str
    notes: Sequence[Note]
    xlabel: str = ""
    ylabel: str = ""


@dataclass(frozen=True)
class Page:
    """The words of a figure. Shared axes have tick labels only at the edge of the grid."""

    headings: Sequence[Note]
    panels: Sequence[Panel]
    xlabel: str
    ylabel: str
    caption: str
    share_x: bool = True
    share_y: bool = False
    cell_width: float = CELL_WIDTH


@dataclass(frozen=True)
class WrappedNote:
    """Wrapped text."""

    note: Note
    lines: list[str]
    size: float
    bold: bool

    @property
    def height(self) -> float:
        """The height in inches."""
        return len(self.lines) * line_height(self.size)


def line_height(size: float) -> float:
    """Return the inches from one line of text to the next."""
    return 1.35 * size / 72


def default_columns(page: Page, size: tuple[float, float] | None) -> int:
    """Choose a grid with few empty cells that suits `size`, or else a page."""
    n_panels = len(page.panels)
    if size is None:
        most = max(int(11 / page.cell_width), 1)
        return 2 if n_panels == 4 else math.ceil(n_panels / math.ceil(n_panels / most))
    return max(
        range(1, n_panels + 1),
        key=lambda n: min(size[0] / n, 1.4 * (size[1] - 1) / math.ceil(n_panels / n)),
    )


def natural_size(page: Page, ncols: int) -> tuple[float, float]:
    """Return the size at which text has its full size and panels have a pleasant shape."""
    width = max(ncols * page.cell_width + 0.4, _LEAST_WIDTH)
    layout = Layout(page, ncols, (width, 0), 0.35, 1)
    return width, layout.nrows * (_ASPECT * layout.axes_width - layout.axes_height)


def fitted(page: Page, ncols: int, size: tuple[float, float], tick_width: float) -> "Layout":
    """Lay out the page, shrinking its text if the panels would otherwise have no room."""
    for scale in (1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4):
        layout = Layout(page, ncols, size, tick_width, scale)
        if layout.axes_width >= 1.4 * scale and layout.axes_height >= 0.85 * scale:
            break
    return layout


class Layout:
    """The wrapped text and the panels' boxes. `tick_width` is that of the widest y tick label."""

    def __init__(
        self, page: Page, ncols: int, size: tuple[float, float], tick_width: float, scale: float
    ) -> None:
        self.ncols, self.nrows, self.scale = ncols, math.ceil(len(page.panels) / ncols), scale
        width, height = size
        label = line_height(LABEL * scale) + 0.04 * scale
        own_labels = label * any(panel.xlabel for panel in page.panels)
        self.y_ticks = (tick_width + 0.1) * scale
        self.x_ticks = line_height(SMALL * scale) + 0.08 * scale
        self.left = MARGIN + label + self.y_ticks
        self.gap = 0.22 * scale + own_labels + (0 if page.share_y else self.y_ticks)
        across = width - self.left - MARGIN - 0.15 * scale - (ncols - 1) * self.gap
        self.axes_width = max(across / ncols, 0.05)

        self.headings = [self._block(n, width - 2 * MARGIN, TITLE, True) for n in page.headings]
        self.caption = self._block(Note(page.caption), width - 2 * MARGIN, SMALL)
        room = self.axes_width + 0.12 * scale
        self.titles = [self._block(Note(p.title), room, TITLE, True, 3) for p in page.panels]
        self.notes = [[self._block(n, room, SMALL, False, 3) for n in p.notes] for p in page.panels]
        heads = [
            title.height + sum(note.height for note in notes) + 0.03 * scale
            for title, notes in zip(self.titles, self.notes, strict=True)
        ]
        self._space = 0.13 * scale
        self._heads = [max(heads[i : i + ncols]) + self._space for i in range(0, len(heads), ncols)]
        # The last panel of a short column has tick labels even if the x axis is shared.
        inner_ticks = not page.share_x or len(heads) % ncols
        self._foot = own_labels + (self.x_ticks if inner_ticks else 0)
        self.top = height - MARGIN - sum(heading.height for heading in self.headings)
        self.bottom = MARGIN + self.caption.height + 0.08 * scale + label + self.x_ticks
        down = self.top - self.bottom - sum(self._heads) - (self.nrows - 1) * self._foot
        self.axes_height = down / self.nrows

    def head(self, position: int) -> float:
        """Return the height of the title and notes above a panel, which is the same in a row."""
        return self._heads[position // self.ncols] - self._space

    def box(self, position: int) -> tuple[float, float, float, float]:
        """Return the left, bottom, width and height of a panel's axes."""
        row, column = divmod(position, self.ncols)
        top = self.top - sum(self._heads[: row + 1]) - row * (self.axes_height + self._foot)
        left = self.left + column * (self.axes_width + self.gap)
        return left, top - self.axes_height, self.axes_width, max(self.axes_height, 0.05)

    def _block(
        self, note: Note, width: float, size: float, bold: bool = False, max_lines: int = 20
    ) -> WrappedNote:
        size, width = size * self.scale, width - (KEY_WIDTH * self.scale if note.key else 0)
        return WrappedNote(note, wrapped(note.text, width, size, bold, max_lines), size, bold)
