from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sbcframe as sbc
from sbcframe.testing import check_backend

pytestmark = pytest.mark.engine
blackjax = pytest.importorskip("blackjax")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402

from sbcframe_backends.blackjax import BlackJAXBackend  # noqa: E402

FIXED = {
    "algorithm": blackjax.hmc,
    "adapt": False,
    "step_size": 0.15,
    "inverse_mass_matrix": 1.0,
    "num_integration_steps": 5,
}


def simulate(rng):
    rate = rng.gamma(2, 1)
    return {"variables": {"rate": rate}, "generated": {"y": rng.poisson(rate, 2), "n": 2}}


def without_jacobian(position, generated):
    log_rate = position["log_rate"]
    rate = jnp.exp(log_rate)
    return log_rate - rate + jnp.sum(generated["y"] * log_rate - jnp.full(generated["n"], rate))


def with_jacobian(position, generated):
    return without_jacobian(position, generated) + position["log_rate"]


def rate_backend(logdensity=with_jacobian, **options):
    return BlackJAXBackend(
        logdensity,
        lambda generated, rng: {"log_rate": rng.uniform(-1, 1)},
        to_variables=lambda position, generated: {"rate": jnp.exp(position["log_rate"])},
        **{"num_warmup": 150, "num_samples": 250} | options,
    )


def normal(position, generated):
    return -0.5 * jnp.sum((position["x"] - generated["centre"]) ** 2)


def fit(backend, generated):
    return backend.fit(generated, rng=np.random.default_rng(0), cores=1)


@pytest.fixture(scope="module")
def datasets():
    return sbc.generate_datasets(sbc.FunctionGenerator(simulate), 300, seed=1)


@pytest.fixture(scope="module")
def results(datasets):
    return sbc.compute_sbc(datasets[:150], rate_backend(), n_jobs=1)


def test_a_right_model_passes_with_adapted_nuts(results):
    results.assert_calibrated(0.001)
    table = results.backend_diagnostics
    assert {"n_divergent", "n_max_treedepth", "min_bfmi", "seconds"} <= set(table)
    assert table.min_bfmi.between(0.3, 2).mean() > 0.9
    assert results.draws(0)["rate"].shape == (2, 250)


def test_a_missing_jacobian_fails(datasets):
    verdict = sbc.compute_sbc(datasets, rate_backend(without_jacobian, **FIXED), n_jobs=1).check()
    assert (verdict.status, list(verdict.table.diagnosis)) == ("fail", ["too low"])


@pytest.mark.slow
def test_two_workers_agree_with_one(datasets, results):
    other = sbc.compute_sbc(datasets[:6], rate_backend(), n_jobs=2)
    pd.testing.assert_frame_equal(other.stats, results[:6].stats)


@pytest.mark.slow
def test_check_backend():
    check_backend(rate_backend(**FIXED), sbc.FunctionGenerator(simulate))


def test_fixed_hmc_starts_each_chain_where_it_is_told():
    starts = [{"x": [-5, 1]}, {"x": [5, 2]}, {"x": [9, 3]}]
    options = FIXED | {"step_size": 1e-4, "num_warmup": 0, "num_samples": 10}
    backend = BlackJAXBackend(normal, starts, **options)
    fitted = fit(backend, pd.DataFrame({"centre": [0.0, 0.0], "spare": [1e99, 0]}))
    np.testing.assert_allclose(fitted.samples["x"][:, 0], [[-5, 1], [5, 2], [9, 3]], atol=0.01)
    assert (fitted.sample_stats["n_steps"] == 5).all()
    assert backend.diagnostics(fitted, output="", warnings="")["unused_data"] == "spare"


def test_warm_up_is_dropped_and_data_are_not_frozen():
    backend = BlackJAXBackend(normal, {"x": 50}, **FIXED, num_samples=4000)
    for centre in (-3, 4):
        draws = fit(backend, {"centre": centre}).samples["x"]
        assert (draws.mean(), draws.std()) == pytest.approx((centre, 1), abs=0.15)
    assert len(backend._sampler._programs) == 1
    with pytest.raises(sbc.InputError, match="'centre' from int64 to int32"):
        fit(backend, {"centre": 2**40})
    with pytest.raises(RuntimeError, match="never finite"):
        fit(backend, {"centre": np.nan})


@pytest.mark.slow
def test_divergences_and_depth_hits_are_counted_and_reach_arviz():
    def funnel(position, generated):
        scale, x = position["scale"], position["x"]
        return -0.5 * ((scale / generated["sd"]) ** 2 + (x * jnp.exp(-scale)) ** 2) - scale

    options = {"target_acceptance_rate": 0.6, "max_num_doublings": 3, "num_chains": 4}
    backend = BlackJAXBackend(funnel, {"scale": 0, "x": 1}, **options)
    results = sbc.compute_sbc(sbc.Datasets({"x": [0.0]}, [{"sd": 3.0}]), backend, n_jobs=1)
    found, sampled = results.backend_diagnostics.iloc[0], results.to_arviz(0)["sample_stats"]
    assert sampled["diverging"].dtype == bool
    assert found.n_divergent == sampled["diverging"].sum() > 0
    assert found.n_max_treedepth == (sampled["n_steps"] == 7).sum() > 0


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        ({"x": 0}, {"step_size": 0.1}, "adapt=False"),
        ({"x": 0}, {"adapt": False}, "step_size"),
        ({"x": 0}, {"algorithm": blackjax.hmc}, "num_integration_steps"),
        ({"x": 0}, {"algorithm": "hmc"}, "algorithm must be"),
        ({"x": 0}, {"max_tree_depth": 3}, "max_tree_depth"),
        ({"x": 0}, {"num_warmup": 0}, "num_warmup must be"),
        ({"x": 0}, {"algorithm": blackjax.pathfinder}, "not Pathfinder.*FunctionBackend"),
        ({"x": 0}, {"algorithm": blackjax.meanfield_vi, "adapt": False}, "an MCMC algorithm"),
        ([{"x": 0}], {"num_chains": 2}, "1 starts, but num_chains is 2"),
    ],
)
def test_bad_options(start, options, message):
    with pytest.raises(sbc.InputError, match=message):
        BlackJAXBackend(normal, start, **options)


def test_positions_need_names():
    backend = BlackJAXBackend(lambda x, data: -jnp.sum((x - data["y"]) ** 2), np.zeros(2), **FIXED)
    with pytest.raises(sbc.InputError, match="to_variables"):
        fit(backend, {"y": 1.0})


def test_a_density_that_reads_no_data_is_refused():
    backend = BlackJAXBackend(lambda position, _: -(position["x"] ** 2), {"x": 0}, **FIXED)
    with pytest.raises(sbc.InputError, match=r"No entry of the dataset \(y\)"):
        fit(backend, {"y": 1.0})


def test_the_hash_sees_code_starts_settings_and_precision():
    def backends():
        return [
            rate_backend(),
            rate_backend(without_jacobian),
            rate_backend(target_acceptance_rate=0.9),
            rate_backend(algorithm=blackjax.hmc, num_integration_steps=5),
            rate_backend(**FIXED),
            rate_backend(**FIXED | {"step_size": 0.2}),
            BlackJAXBackend(normal, {"x": 0}),
            BlackJAXBackend(normal, {"x": 1}),
        ]

    digests = [sbc.hash_content(backend) for backend in backends()]
    assert digests == [sbc.hash_content(backend) for backend in backends()]
    with jax.enable_x64(True):
        digests.append(sbc.hash_content(rate_backend()))
    assert len(set(digests)) == len(digests)


def test_counts_may_be_whole_floats():
    floats = rate_backend(**FIXED | {"num_integration_steps": 5.0, "num_samples": 1e3})
    assert sbc.hash_content(floats) == sbc.hash_content(rate_backend(**FIXED, num_samples=1000))


def test_the_model_density_is_the_posterior_of_its_own_dataset():
    backend, log_rate = rate_backend(**FIXED), np.array([[-1.0], [0.2], [1.5]])
    density = backend.model_density({"y": np.array([1, 4]), "n": 2})
    backend.model_density({"y": np.array([7, 7]), "n": 2})(log_rate)
    exact = stats.gamma(2 + 5, scale=1 / 3).logpdf(np.exp(log_rate)) + log_rate
    assert (density.shapes, density.has_constants) == ({"log_rate": ()}, False)
    np.testing.assert_allclose(np.diff(density(log_rate)), np.diff(exact[:, 0]), rtol=1e-5)


def test_the_model_density_names_the_parts_of_a_nested_position():
    def nested(position, generated):
        return normal(position["inner"], generated) + position["b"]

    backend = BlackJAXBackend(nested, {"inner": {"x": [0, 0]}, "b": 0})
    density = backend.model_density({"centre": 1.0})
    assert density.shapes == {"b": (), "inner.x": (2,)}
    assert density([[10, 1, 3]]) == [8]


def test_a_kernel_reports_its_own_info_as_diagnostics():
    class Info(NamedTuple):
        n_tries: int
        is_stuck: bool
        momentum: Any

    def algorithm(logdensity):
        mala = blackjax.mala(logdensity, 0.5)

        def step(key, state):
            return mala.step(key, state)[0], Info(3, state.position["x"] > 1e9, jnp.zeros(2))

        return blackjax.SamplingAlgorithm(mala.init, step)

    backend = BlackJAXBackend(normal, {"x": 0}, algorithm=algorithm, adapt=False)
    found = backend.diagnostics(fit(backend, {"centre": 0.0}), output="", warnings="")
    assert {key: found[key] for key in found if key.startswith("mean_")} == {
        "mean_n_tries": 3,
        "mean_is_stuck": 0,
    }


def test_log_lik_passes_the_posterior_and_fails_the_prior(datasets):
    def conjugate(generated, rng, weight):
        return {"rate": rng.gamma(2 + weight * generated["y"].sum(), 1 / (1 + 2 * weight), 99)}

    with pytest.raises(sbc.InputError, match="inverse of to_variables"):
        rate_backend().log_lik()
    log_lik = rate_backend().log_lik(lambda variables, _: {"log_rate": jnp.log(variables["rate"])})
    for weight in 1, 0:
        backend = sbc.FunctionBackend(conjugate, iid_draws=True, weight=weight)
        table = sbc.compute_sbc(datasets, backend, dquants=log_lik, n_jobs=1).check(0.001).table
        assert table.set_index("variable").ok["log_lik"] == bool(weight)
