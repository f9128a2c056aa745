"""Simulation-based calibration checking of Bayesian computation."""

from typing import TYPE_CHECKING

from sbcframe import testing
from sbcframe.arguments import whole_number
from sbcframe.bayes_factors.backend import BayesFactorBackend
from sbcframe.bayes_factors.generator import MixtureGenerator, mix_datasets
from sbcframe.bayes_factors.split import split_by_model
from sbcframe.concepts.backend import Backend, FunctionBackend
from sbcframe.concepts.datasets import Datasets, bind_datasets
from sbcframe.concepts.density import LogDensity
from sbcframe.concepts.derived import DerivedQuantities, derived_quantities
from sbcframe.concepts.diagnostics import (
    CountDiagnostic,
    Diagnostic,
    LogicalDiagnostic,
    NumericDiagnostic,
    TextDiagnostic,
)
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.generator import FunctionGenerator, Generator, generate_datasets
from sbcframe.concepts.read_draws import read_draws
from sbcframe.concepts.target import ChainState, ChainTarget
from sbcframe.errors import FitError, HashError, InputError, SBCWarning
from sbcframe.from_truth.density_target import DensityTarget
from sbcframe.from_truth.kernel_check import KernelCheck
from sbcframe.from_truth.model_check import FromTruth
from sbcframe.hashing import hash_content
from sbcframe.maths.bands import gamma_threshold
from sbcframe.maths.binary import brier_test, gaffke_test, miscalibration_test
from sbcframe.maths.bridge import bridge_sampling
from sbcframe.maths.convergence import ess_bulk, ess_tail, rhat, rhat_components
from sbcframe.plots import (
    plot_binary_calibration,
    plot_binary_calibration_diff,
    plot_contraction,
    plot_coverage,
    plot_coverage_diff,
    plot_dependence,
    plot_ecdf,
    plot_ecdf_diff,
    plot_ks_test_history,
    plot_log_gamma_history,
    plot_overview,
    plot_rank_hist,
    plot_sim_estimated,
    plot_trace,
)
from sbcframe.results.results import Results, bind_results
from sbcframe.results.summary import Summary
from sbcframe.run.cache import Cache
from sbcframe.run.compute import compute_sbc, partial_results
from sbcframe.tables.binary import (
    binary_calibration_curve,
    binary_calibration_tests,
    binary_probabilities,
)
from sbcframe.tables.check import assert_calibrated, check_calibration
from sbcframe.tables.coverage import empirical_coverage
from sbcframe.tables.histories import ks_history, log_gamma_history
from sbcframe.tables.verdict import Verdict
from sbcframe.version import __version__
from sbcframe.workflows.examples import example_backend, example_generator, example_results
from sbcframe.workflows.from_draws import results_from_draws
from sbcframe.workflows.joint_quantities import pair_products, reference_distances
from sbcframe.workflows.learned import learned_quantity
from sbcframe.workflows.posterior import posterior_datasets
from sbcframe.workflows.rejection import RejectionGenerator

__all__ = [
    "Backend",
    "BayesFactorBackend",
    "Cache",
    "ChainState",
    "ChainTarget",
    "CountDiagnostic",
    "Datasets",
    "DensityTarget",
    "DerivedQuantities",
    "Diagnostic",
    "Draws",
    "FitError",
    "FromTruth",
    "FunctionBackend",
    "FunctionGenerator",
    "Generator",
    "HashError",
    "InputError",
    "KernelCheck",
    "LogDensity",
    "LogicalDiagnostic",
    "MixtureGenerator",
    "NumericDiagnostic",
    "RejectionGenerator",
    "Results",
    "SBCWarning",
    "Summary",
    "TextDiagnostic",
    "Verdict",
    "__version__",
    "assert_calibrated",
    "binary_calibration_curve",
    "binary_calibration_tests",
    "binary_probabilities",
    "bind_datasets",
    "bind_results",
    "bridge_sampling",
    "brier_test",
    "check_calibration",
    "compute_sbc",
    "derived_quantities",
    "empirical_coverage",
    "ess_bulk",
    "ess_tail",
    "example_backend",
    "example_generator",
    "example_results",
    "gaffke_test",
    "gamma_threshold",
    "generate_datasets",
    "hash_content",
    "ks_history",
    "learned_quantity",
    "log_gamma_history",
    "miscalibration_test",
    "mix_datasets",
    "pair_products",
    "partial_results",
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
    "posterior_datasets",
    "read_draws",
    "reference_distances",
    "results_from_draws",
    "rhat",
    "rhat_components",
    "split_by_model",
    "testing",
    "whole_number",
]

if not TYPE_CHECKING:  # type checkers should still flag an unknown name

    def __getattr__(name: str) -> object:
        hint = ""
        if name in testing.__all__:
            hint = f": it is sbcframe.testing.{name}"
        elif name.endswith(("Backend", "Generator")):
            hint = ": an engine's classes are in sbcframe_backends.<engine>"
        elif name.startswith("SBC_") or "_SBC" in name:
            hint = ": docs/porting.md maps R's names to ours, such as compute_sbc"
        raise AttributeError(f"module 'sbcframe' has no attribute {name!r}{hint}")
