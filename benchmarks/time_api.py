"""The public functions at a usual size, and at ten times that size along each axis."""

import secrets
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import sbcframe as sbc
from benchmarks.harness import Row, best_time, r_seconds


class Size(NamedTuple):
    simulations: int = 200
    variables: int = 10
    draws: int = 400
    data: int = 50


def simulate(rng, size):
    theta = rng.normal(size=size.variables)
    y = theta[np.arange(size.data) % size.variables] + rng.normal(size=size.data)
    return {"variables": {"theta": theta}, "generated": {"y": y}}


def fit(generated, rng, size):
    groups = np.arange(size.data) % size.variables
    weight = 1 + np.bincount(groups, minlength=size.variables)
    mean = np.bincount(groups, generated["y"], size.variables) / weight
    return {"theta": mean + rng.normal(size=(2, size.draws // 2, size.variables)) / np.sqrt(weight)}


R_SETUP = """
simulate <- function() {{
  theta <- rnorm({0.variables})
  y <- rep_len(theta, {0.data}) + rnorm({0.data})
  list(variables = list(theta = theta), generated = list(y = y))
}}
fit <- function(generated) {{
  y <- matrix(generated$y, {0.variables}); weight <- ncol(y) + 1
  draws <- t(rowSums(y) / weight + matrix(rnorm({0.variables} * {0.draws}), nrow(y)) / sqrt(weight))
  colnames(draws) <- paste0("theta[", 1:{0.variables}, "]")
  posterior::as_draws_matrix(draws)
}}
backend <- SBC_backend_function(fit)
generate <- function() generate_datasets(SBC_generator_function(simulate), {0.simulations})
quantity <- derived_quantities(q = y[1] * theta[1])
datasets <- generate(); results <- compute_SBC(datasets, backend); file <- tempfile()
cached <- function(file)
  compute_SBC(datasets, backend, cache_mode = "results", cache_location = file)
x <- cached(file); saved <- tempfile(); saveRDS(results, saved)
"""
IN_R = {
    "generate_datasets": "generate()",
    "index and bind datasets": "bind_datasets(datasets[1:100], datasets[101:200])",
    "compute_sbc": "compute_SBC(datasets, backend)",
    "compute_sbc, a quantity per draw": "compute_SBC(datasets, backend, dquants = quantity)",
    "compute_sbc, cache cold": "cached(tempfile())",
    "compute_sbc, cache warm": "cached(file)",
    "recompute": "recompute_SBC_statistics(results, datasets, backend, thin_ranks = 2)",
    "index and bind results": "bind_results(results[1:100], results[101:200])",
    "empirical_coverage": "empirical_coverage(results$stats, c(0.5, 0.9))",
    "save": "saveRDS(results, tempfile(), compress = FALSE)",
    "load": "readRDS(saved)",
}


def works(size, folder):
    """Return each piece of work by name."""
    generator = sbc.FunctionGenerator(simulate, size=size)
    backend = sbc.FunctionBackend(fit, size=size)
    data = sbc.generate_datasets(generator, size.simulations, 1)
    results, half = sbc.compute_sbc(data, backend, cache=folder), size.simulations // 2
    results.save(folder / "saved")
    draws = {"theta": np.array([results.draws(i)["theta"] for i in range(len(data))])}
    per_draw = sbc.derived_quantities({"q": lambda y, theta: y[0] * theta[0]})
    vectorized = sbc.derived_quantities({"q": lambda y, theta: y[0] * theta[:, 0]}, True)
    rejecting = sbc.RejectionGenerator(generator, lambda generated: generated["y"][0] > 0)
    distances = sbc.reference_distances(generator)

    def fresh():
        return sbc.Results(data, results.stats, results.array_stats, results.records, results.runs)

    return {
        "generate_datasets": lambda: sbc.generate_datasets(generator, size.simulations),
        "generate_datasets, half rejected": lambda: sbc.generate_datasets(rejecting, len(data)),
        "Datasets by hand": lambda: sbc.Datasets(data.variables, data.generated),
        "index and bind datasets": lambda: sbc.bind_datasets(data[:half], data[half:]),
        "compute_sbc": lambda: sbc.compute_sbc(data, backend),
        "compute_sbc, a quantity per draw": lambda: sbc.compute_sbc(
            data, backend, dquants=per_draw
        ),
        "compute_sbc, vectorised": lambda: sbc.compute_sbc(data, backend, dquants=vectorized),
        "compute_sbc, stop_early": lambda: sbc.compute_sbc(data, backend, stop_early=True),
        "compute_sbc, cache cold": lambda: sbc.compute_sbc(
            data, backend, cache=tempfile.mkdtemp(dir=folder)
        ),
        "compute_sbc, cache warm": lambda: sbc.compute_sbc(data, backend, cache=folder),
        "results_from_draws": lambda: sbc.results_from_draws(data, draws),
        "recompute": lambda: results.recompute(thin_ranks=2),
        "recompute with reference_distances": lambda: results.recompute(distances),
        "index and bind results": lambda: sbc.bind_results(results[:half], results[half:]),
        "verdict and summary": lambda: str(fresh()),
        "empirical_coverage": lambda: results.empirical_coverage([0.5, 0.9]),
        "log_gamma_history": results.log_gamma_history,
        "ks_history": results.ks_history,
        "save": lambda: results.save(folder / secrets.token_hex()),
        "load": lambda: sbc.Results.load(folder / "saved"),
    }


def import_seconds(module):
    command = [sys.executable, "-c", f"import {module}"]
    return best_time(lambda: subprocess.run(command, check=True), 9)


def form_rows():
    """Time the reading of each form of draws, beside a plain copy of the numbers."""
    for n_variables in (10, 1000):
        array = np.random.default_rng(0).normal(size=(4, 1000, n_variables))
        columns = [f"x[{i}]" for i in range(n_variables)]
        forms = {
            "dict": {"x": array},
            "ArviZ": sbc.Draws({"x": array}).to_arviz(),
            "DataFrame": pd.DataFrame(array.reshape(4000, -1), columns=columns),
        }
        for name, form in forms.items():
            seconds = best_time(lambda f=form, n=n_variables: sbc.read_draws(f, {"x": (n,)}), 9)
            work = f"read_draws, {name} of {n_variables:,} variables"
            yield Row(work, seconds, "copying the array", best_time(array.copy, 9))


def rows():
    pandas = import_seconds("pandas")
    yield Row("import sbcframe", import_seconds("sbcframe"), "import pandas", pandas, 1 / 1.3)
    usual = Size()
    sizes = {axis: usual._replace(**{axis: 10 * n}) for axis, n in usual._asdict().items()}
    seconds = {}
    for axis, size in ({"usual": usual} | sizes).items():
        with tempfile.TemporaryDirectory() as folder:
            timed = works(size, Path(folder))
            seconds[axis] = {
                name: best_time(work, 3 if size == usual else 2) for name, work in timed.items()
            }
    for name, base in seconds["usual"].items():
        growth = " / ".join(f"{seconds[axis][name] / base:.1f}" for axis in sizes)
        if name in IN_R:
            peer = r_seconds(IN_R[name], R_SETUP.format(usual))
            yield Row(name, base, "R SBC", peer, 2, f"growth {growth}")
        else:
            yield Row(name, base, note=f"growth {growth}")
    yield from form_rows()
