"""Figures. Matplotlib loads when the first one is drawn."""

from sbcframe.plots.binary import plot_binary_calibration, plot_binary_calibration_diff
from sbcframe.plots.coverage import plot_coverage, plot_coverage_diff
from sbcframe.plots.dependence import plot_dependence
from sbcframe.plots.ecdf import plot_ecdf, plot_ecdf_diff
from sbcframe.plots.estimates import plot_contraction, plot_sim_estimated
from sbcframe.plots.histories import plot_ks_test_history, plot_log_gamma_history
from sbcframe.plots.overview import plot_overview
from sbcframe.plots.rank_hist import plot_rank_hist
from sbcframe.plots.trace import plot_trace

__all__ = [
    "plot_binary_calibration",
    "plot_binary_calibration_diff",
    "plot_contraction",
    "plot_coverage",
    "plot_coverage_diff",
    "plot_dependence",
    "plot_ecdf",
    "plot_ecdf_diff",
    "plot_ks_test_history",
    "plot_log_gamma_history",
    "plot_overview",
    "plot_rank_hist",
    "plot_sim_estimated",
    "plot_trace",
]
