"""The report's figures, as PNG images to embed."""

import base64
import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sbcframe import plots
from sbcframe.plots.layout import CELL_WIDTH
from sbcframe.tables.source import HasStats
from sbcframe.tables.verdict import Verdict

_MOST_PANELS, _COLUMNS, _DPI = 12, 4, 150
_PLOTS: dict[str, Callable[..., Any]] = {
    "ECDF difference": plots.plot_ecdf_diff,
    "Rank histograms": plots.plot_rank_hist,
    "Coverage of central intervals": plots.plot_coverage_diff,
    "Estimates against true values": plots.plot_sim_estimated,
}


@dataclass(frozen=True)
class Image:
    """A figure, with its PNG file in base 64."""

    title: str
    png: str
    width: int  # in CSS pixels


def report_images(x: HasStats, verdict: Verdict, covariates: Any) -> list[Image]:
    """Draw the worst variables, after an overview if some do not fit. Pyplot is not involved."""
    if not verdict.table["n_sims"].any():
        return []
    n_panels = min(len(verdict.table), _MOST_PANELS)
    nrows = math.ceil(n_panels / _COLUMNS)
    ncols = math.ceil(n_panels / nrows)
    size = max(CELL_WIDTH * ncols, 6), 2.1 * nrows + 1.4
    options = {"verdict": verdict, "max_panels": n_panels, "ncols": ncols}
    images = [_image(title, plot, x, size, options) for title, plot in _PLOTS.items()]
    findings = verdict.findings[verdict.findings["covariate"] != ""]
    if len(findings):
        worst = findings["variable"].unique()[:_COLUMNS].tolist()
        options = {"verdict": verdict, "variables": worst, "covariates": covariates}
        size = max(CELL_WIDTH * len(worst), 6), 3.8
        image = _image("The strongest dependence of ranks", plots.plot_dependence, x, size, options)
        images.insert(len(images) if findings["ok"].all() else 0, image)
    if len(verdict.table) > n_panels:
        overview = _image("All variables", plots.plot_overview, x, (11, 5), {"verdict": verdict})
        images.insert(0, overview)
    return images


def _image(
    title: str,
    plot: Callable[..., Any],
    x: HasStats,
    size: tuple[float, float],
    options: dict[str, Any],
) -> Image:
    from matplotlib.figure import Figure

    figure, png = Figure(size), io.BytesIO()
    figure.set_layout_engine("none")
    plot(x, fig=figure, **options)
    figure.savefig(png, format="png", dpi=_DPI, metadata={"Software": None})
    return Image(title, base64.b64encode(png.getvalue()).decode(), round(96 * size[0]))
