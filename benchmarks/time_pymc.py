"""PyMC end to end. Each figure is a fresh process: imports, compiling, simulating and verdict."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.harness import Row

SETTINGS = {"draws": 500, "tune": 500, "chains": 2}
SIMUK_SIMS = 30
LOOP_SIMS = 10


def eight_schools(pm):
    theta = pm.Normal("mu", 0, 5) + pm.HalfNormal("tau", 5) * pm.Normal("z", shape=8)
    sigma = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    pm.Normal("y", theta, sigma, observed=pm.Data("y_data", np.zeros(8)))


def glm(pm):
    x = np.random.default_rng(0).normal(size=(500, 5))
    logit = pm.Normal("a") + pm.math.dot(x, pm.Normal("b", shape=5))
    pm.Bernoulli("y", logit_p=logit, observed=pm.Data("y_data", np.zeros(500, int)))


def hierarchical(pm):
    effects = pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=198)
    pm.Normal("y", effects[np.arange(594) % 198], 2, observed=pm.Data("y_data", np.zeros(594)))


def simulate_series(rng):
    rho, sigma = rng.uniform(-1, 1), rng.lognormal(0, 0.5)
    y = [rng.normal()]
    for _ in range(50):
        y.append(rng.normal(rho * y[-1], sigma))
    return {"variables": {"rho": rho, "sigma": sigma}, "generated": {"y": np.array(y)}}


def lagged_model(generated):
    import pymc as pm

    y = generated["y"]
    with pm.Model() as model:
        mean = pm.Uniform("rho", -1, 1) * y[:-1]
        pm.Normal("y", mean, pm.LogNormal("sigma", 0, 0.5), observed=y[1:])
    return model


def function_with_sbcframe(build_model, n_sims):
    import sbcframe as sbc
    from sbcframe_backends.pymc import PyMCBackend

    datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulate_series), n_sims, seed=1)
    backend = PyMCBackend(build_model, **SETTINGS)
    results = sbc.compute_sbc(datasets, backend, dquants=backend.log_lik(), progress=False)
    assert not results.errors
    results.check()


def function_with_pm_sample(build_model, n_sims):
    """Only the fits. The first fills the compile cache, and is left out of the printed time."""
    import pymc as pm

    rng, quiet = (
        np.random.default_rng(1),
        {"progressbar": False, "compute_convergence_checks": False},
    )
    for n in 1, n_sims:
        started = time.perf_counter()
        for _ in range(n):
            model = build_model(simulate_series(rng)["generated"])
            pm.sample(model=model, random_seed=rng, **quiet, **SETTINGS)
    print(time.perf_counter() - started)


def with_sbcframe(model, n_sims):
    import sbcframe as sbc
    from sbcframe_backends.pymc import PyMCBackend, PyMCGenerator

    datasets = sbc.generate_datasets(PyMCGenerator(model), n_sims, seed=1)
    results = sbc.compute_sbc(datasets, PyMCBackend(model, **SETTINGS), progress=False)
    assert not results.errors
    results.check()


def with_nutpie(model, n_sims):
    """Only the fits, with the chains in parallel: no ranks, R-hat, ESS or log-likelihood."""
    import nutpie
    import pymc as pm

    compiled = nutpie.compile_pymc_model(model)
    for seed, y in enumerate(pm.draw(model["y"], n_sims, random_seed=1, mode="FAST_COMPILE")):
        fitted = compiled.with_data(y_data=y)
        nutpie.sample(fitted, seed=seed, progress_bar=False, save_warmup=False, **SETTINGS)


def with_simuk(model, n_sims):
    import simuk

    # One simulation fills the compile cache, so that scaling does not multiply start-up.
    for n in 1, n_sims:
        started = time.perf_counter()
        run = simuk.SBC(model, num_simulations=n, sample_kwargs=dict(SETTINGS), seed=1)
        run.run_simulations()
    print(time.perf_counter() - started)


def in_fresh_process(tool, build, n_sims):
    """Return the wall time and the output of a run that starts with an empty compile cache."""
    command = [sys.executable, "-m", __spec__.name, tool.__name__, build.__name__, str(n_sims)]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        started = time.perf_counter()
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return time.perf_counter() - started, done.stdout


def rows():
    if not importlib.util.find_spec("nutpie"):
        return
    simuk_seconds = None
    if importlib.util.find_spec("simuk"):
        total, output = in_fresh_process(with_simuk, eight_schools, SIMUK_SIMS)
        simuk_seconds = total + float(output.split()[-1]) * (1000 / SIMUK_SIMS - 1)
    yield Row(
        "PyMC eight schools, 1,000 simulations of 2 x (500 + 500), with start-up",
        in_fresh_process(with_sbcframe, eight_schools, 1000)[0],
        "simuk",
        simuk_seconds,
        target=40,
        note=f"simuk scaled from {SIMUK_SIMS}",
    )
    for name, build in (
        ("logistic GLM of 500 rows", glm),
        ("hierarchical model of 200 parameters", hierarchical),
    ):
        yield Row(
            f"PyMC {name}, 200 simulations, with start-up",
            in_fresh_process(with_sbcframe, build, 200)[0],
            "bare nutpie loop",
            in_fresh_process(with_nutpie, build, 200)[0],
            note="the loop only fits",
        )
    total, output = in_fresh_process(function_with_pm_sample, lagged_model, LOOP_SIMS)
    yield Row(
        "PyMC model with lags, built from each dataset, 1,000 simulations, with start-up",
        in_fresh_process(function_with_sbcframe, lagged_model, 1000)[0],
        "loop over pm.sample",
        total + float(output.split()[-1]) * (999 / LOOP_SIMS - 1),
        target=10,
        note=f"the loop only fits, and is scaled from {LOOP_SIMS}",
    )


if __name__ == "__main__":
    import pymc

    tool, build, n_sims = sys.argv[1:]
    if tool.startswith("function_"):
        built = globals()[build]
    else:
        with pymc.Model() as built:
            globals()[build](pymc)
    globals()[tool](built, int(n_sims))
