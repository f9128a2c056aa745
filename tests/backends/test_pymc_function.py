"""A backend that is given a function, which builds the model from each dataset."""

import copy
import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sbcframe as sbc

pytestmark = pytest.mark.engine
pm = pytest.importorskip("pymc")

from sbcframe_backends.pymc import PyMCBackend  # noqa: E402

LIMIT = 1.5


def simulate(rng):
    """A series with lags, and waiting times of which a varying number are censored."""
    rho, rate = rng.normal(0, 0.4), rng.gamma(4, 1 / 4)
    y = [rng.normal()]
    for _ in range(8):
        y.append(rng.normal(rho * y[-1]))
    times = np.minimum(rng.exponential(1 / rate, 12), LIMIT)
    generated = {"y": np.array(y), "times": times, "site": 1}
    return {"variables": {"rho": rho, "rate": rate}, "generated": generated}


def build_model(generated):
    y, times = generated["y"], generated["times"]
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("rho", 0, 0.4) * y[:-1], observed=y[1:])
        rate = pm.Gamma("rate", 4, 4, initval=1 / times.mean())
        pm.Exponential("times", rate, observed=times[times < LIMIT])
        pm.Potential("censored", -rate * times[times >= LIMIT].sum())
    return model


def log_lik(quantity, generated, **variables):
    draws = {name: np.array([value]) for name, value in variables.items()}
    return quantity.compute(draws, generated, rng=None)["log_lik"][0]


def run(datasets, backend):
    """Run on the backend itself, since a run's private copy would compile again."""
    compiled = sbc.FunctionBackend(lambda data, rng: backend.fit(data, rng=rng, cores=1).draws)
    return sbc.compute_sbc(datasets, compiled, dquants=backend.log_lik(), n_jobs=1)


@pytest.mark.slow
def test_lags_and_censored_rows_pass_and_share_their_compiled_code():
    made = sbc.generate_datasets(sbc.FunctionGenerator(simulate), 50, seed=1)
    backend = PyMCBackend(build_model, draws=250, tune=200)
    run(made, backend).assert_calibrated(0.001)
    assert len(backend._compiled._kept) <= 2  # with censored rows, and with none

    def fit(backend):
        return backend.fit(made.generated[7], rng=np.random.default_rng(0), cores=1)

    first = fit(backend)
    assert backend.diagnostics(first, output="", warnings="")["unused_data"] == "site"
    assert fit(cloudpickle.loads(cloudpickle.dumps(backend))).draws == first.draws


@pytest.mark.slow
def test_lags_that_are_frozen_fail_and_the_verdict_names_them():
    def with_lags(rng):
        rho, lag = rng.normal(0, 0.4), rng.normal(0, 9, 6)
        return {"variables": {"rho": rho}, "generated": {"y": rng.normal(rho * lag), "lag": lag}}

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("rho", 0, 0.4) * np.full(6, 9), observed=np.zeros(6))
    made = sbc.generate_datasets(sbc.FunctionGenerator(with_lags), 30, seed=1)
    verdict = sbc.compute_sbc(made, PyMCBackend(model, draws=250, tune=200), n_jobs=1).check(0.001)
    assert verdict.status == "fail"
    assert "never reads these data: lag" in str(verdict)


def test_log_lik_follows_each_dataset():
    quantity = PyMCBackend(build_model).log_lik()
    for seed in range(4):
        data = simulate(np.random.default_rng(seed))["generated"]
        y, times = data["y"], data["times"]
        expected = stats.norm.logpdf(y[1:], y[:-1] / 2).sum()
        expected += np.sum(times < LIMIT) * np.log(2) - 2 * times.sum()
        assert log_lik(quantity, data, rho=0.5, rate=2.0) == pytest.approx(expected)


def in_a_closure(y):
    def logp(value, m):
        return -((value - m * y.max()) ** 2) / 2 - np.log(2 * np.pi) / 2

    pm.CustomDist("y", pm.Normal("m"), logp=logp, observed=y)
    return y.max()


def in_a_branch(y):
    m = pm.Normal("m")
    pm.Normal("y", -m if y[0] > 1 else m, observed=y)
    return -1 if y[0] > 1 else 1


def in_data(y):
    pm.Normal("y", pm.Normal("m") * pm.Data("x", y[::-1]), observed=pm.Data("y_data", y + 1) - 1)
    return y[::-1]


def in_an_index(y):
    pm.Normal("y", pm.Normal("m") * pm.math.constant(X)[np.argsort(y)], observed=y)
    return X[np.argsort(y)]


def in_a_slice_that_broadcasts(y):
    pm.Normal("y", (pm.Normal("m") * y)[:1] * np.ones(len(y)), observed=y)
    return y[0]


X = np.array([3.0, 5, 7])


@pytest.mark.parametrize(
    "write", [in_a_closure, in_a_branch, in_data, in_an_index, in_a_slice_that_broadcasts]
)
def test_no_way_of_using_the_data_leaves_an_earlier_dataset_behind(write):
    slopes = []

    def build(generated):
        with pm.Model() as model:
            slopes.append(write(generated["y"]))
        return model

    quantity = PyMCBackend(build).log_lik()
    for y in np.array([0.5, 2, 3]), np.array([4, 0.25, 2]), np.array([6.0, 5]):
        found = log_lik(quantity, {"y": y}, m=1.5)
        assert found == pytest.approx(stats.norm.logpdf(y, 1.5 * slopes[-1]).sum())


@pytest.mark.parametrize(
    ("read", "unused"),
    [
        (lambda data: data["y"], "x"),
        (lambda data: (data.get("y"), "x" in data), "x"),
        *((read, "") for read in (dict, pd.DataFrame, copy.deepcopy, pickle.dumps, dict.copy)),
        *((read, "") for read in (lambda data: {**data}, lambda data: list(data.values()))),
    ],
)
def test_entries_that_the_function_never_looks_up_are_named(read, unused):
    def build(generated):
        read(generated)
        return pm.Model()

    assert PyMCBackend(build).source({"y": [1], "x": [2]})[1] == unused


def test_a_function_must_take_a_dataset_read_it_and_return_a_model():
    data = simulate(np.random.default_rng(0))["generated"]
    for function, message in [
        (lambda y, times: None, "must take one dataset"),
        (lambda generated: None, "must return a pymc.Model, not NoneType"),
        (lambda generated: build_model(data), "No entry of the dataset"),
    ]:
        with pytest.raises(sbc.InputError, match=message):
            PyMCBackend(function).prepare(data)


def test_the_hash_sees_the_function():
    def with_sd(sd):
        return PyMCBackend(lambda generated: (generated, sd))

    for part in (lambda backend: backend), PyMCBackend.log_lik:
        first, same, other = (sbc.hash_content(part(with_sd(sd))) for sd in (1, 1, 2))
        assert first == same != other
