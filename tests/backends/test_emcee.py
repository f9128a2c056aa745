import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import sbcframe as sbc
from sbcframe.testing import check_backend

pytestmark = pytest.mark.engine
emcee = pytest.importorskip("emcee")

from sbcframe_backends.emcee import EmceeBackend  # noqa: E402

Y = {"y": np.array([0.3, -1.2, 2.0, 0.1])}
SHORT = {"burn": 20, "steps": 40}


def simulate(rng):
    mu = rng.normal()
    return {"variables": {"mu": mu}, "generated": {"y": rng.normal(mu, 3, 4)}}


def log_prob(position, generated, sd=3):
    mu = position["mu"]
    # A scalar mu**2 can differ from an array's in the last digit.
    return -0.5 * (mu * mu + (np.subtract.outer(mu, generated["y"]) ** 2).sum(axis=-1) / sd**2)


def datasets(n_sims):
    return sbc.generate_datasets(sbc.FunctionGenerator(simulate), n_sims, seed=1)


def backend(f=log_prob, start=None, **options):
    return EmceeBackend(f, {"mu": 0.0} if start is None else start, **options)


def fit(ensemble, seed=0):
    return ensemble.fit(Y, rng=np.random.default_rng(seed), cores=1)


def draws(ensemble, seed=0):
    return ensemble.to_draws(fit(ensemble, seed), rng=None)


def test_a_right_model_passes_with_clean_diagnostics_by_default():
    results = sbc.compute_sbc(datasets(80), backend(vectorized=True), n_jobs=1)
    results.assert_calibrated(0.001)
    assert (results.default_diagnostics["max_rhat"] > 1.01).mean() < 0.2
    assert (results.stats["ess_bulk"] > results.stats["max_rank"]).all()


def test_a_forgotten_scale_fails_by_default():
    wrong = backend(lambda position, generated: log_prob(position, generated, 1), vectorized=True)
    verdict = sbc.compute_sbc(datasets(25), wrong, n_jobs=1).check(0.001)
    assert (verdict.status, verdict.table.loc[0, "diagnosis"]) == ("fail", "too narrow")


@pytest.mark.slow
def test_the_backend_keeps_the_contract():
    check_backend(backend(**SHORT), sbc.FunctionGenerator(simulate))


def test_workers_agree_also_with_a_move_that_has_state():
    def joint(position, generated):
        return log_prob(position, generated) - (position["x"] ** 2).sum()

    def start(generated, rng):
        return {"mu": rng.normal(generated["y"].mean()), "x": rng.normal(size=2)}

    in_turn = emcee.moves.GaussianMove(1.0, "sequential")  # 61 steps end amid its cycle of 3
    ensemble = backend(joint, start, moves=in_turn, burn=21, steps=40)
    one, two = (sbc.compute_sbc(datasets(4), ensemble, n_jobs=n) for n in (1, 2))
    pd.testing.assert_frame_equal(one.stats, two.stats)


def test_all_randomness_comes_from_rng():
    first = draws(backend(**SHORT))
    np.random.random()
    assert first == draws(backend(**SHORT)) != draws(backend(**SHORT), seed=1)
    assert first == draws(backend(vectorized=True, **SHORT))


def test_variables_keep_their_names_shapes_and_log_density():
    centre = 10.0 * np.arange(6).reshape(2, 3)

    def density(position, generated):
        return -((position["A"] - centre) ** 2).sum() - (position["b"] + 10) ** 2

    ensemble = backend(density, {"A": centre, "b": -10}, nwalkers=15, burn=100, steps=101)
    found = draws(ensemble)
    assert found["A"].shape == (1, 1500, 2, 3)
    np.testing.assert_allclose(found["A"].mean(axis=(0, 1)), centre, atol=2)
    one = {name: values[0, 777] for name, values in found.items()}
    assert found.sample_stats["lp"][0, 777] == pytest.approx(density(one, None))
    assert isinstance(fit(ensemble), emcee.EnsembleSampler)


@pytest.mark.slow
def test_ess_matches_the_error_of_the_mean():
    ensemble = backend(lambda p, _: -0.5 * p["mu"] ** 2, vectorized=True, burn=200, steps=400)
    runs = np.array([draws(ensemble, seed)["mu"] for seed in range(60)])
    assert 0.5 < sbc.ess_bulk(runs).mean() * np.mean(runs.mean(axis=(1, 2)) ** 2) < 2


def test_rhat_sees_a_burn_in_that_is_too_short():
    far = backend(start={"mu": 1000.0}, vectorized=True, burn=0, steps=200)
    assert sbc.rhat(draws(far)["mu"]) > 1.05


def test_a_stuck_walker_is_seen():
    def with_a_trap(position, generated):
        return np.logaddexp(-0.5 * position["mu"] ** 2, -((position["mu"] - 50) ** 2) * 1e2 - 20)

    starts = iter([50.0, *np.linspace(-1, 1, 31)])
    ensemble = backend(with_a_trap, lambda generated, rng: {"mu": next(starts)}, vectorized=True)
    found = fit(ensemble)
    assert ensemble.diagnostics(found, output="", warnings="")["min_acceptance"] < 0.05
    assert sbc.rhat(ensemble.to_draws(found, rng=None)["mu"]) > 1.01


def test_the_hash_sees_the_density_and_settings():
    def with_sd(sd):
        return backend(lambda position, generated: log_prob(position, generated, sd))

    assert sbc.hash_content(with_sd(2)) == sbc.hash_content(with_sd(2))
    variants = [
        *(with_sd(2), with_sd(3), backend(), backend(start={"mu": 1.0}), backend(steps=10)),
        *(backend(moves=emcee.moves.StretchMove(a)) for a in (2, 3)),
    ]
    assert len({sbc.hash_content(variant) for variant in variants}) == len(variants)


@pytest.mark.slow
def test_the_hash_is_the_same_in_another_process():
    code = (
        "import emcee, sbcframe; from sbcframe_backends.emcee import EmceeBackend; "
        "b = EmceeBackend(lambda p, g: -p['x'] ** 2, {'x': 0.0}, moves=emcee.moves.DEMove()); "
        "print(sbcframe.hash_content(b))"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", code]) for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"f": 3}, "log_prob must be a function"),
        ({"start": [0.0]}, "initial_position must be"),
        ({"start": {"mu": np.zeros(3)}, "nwalkers": 4}, "at least 6"),
        ({"steps": 0}, "steps must be"),
        ({"f": lambda p, g: 0 if p["mu"] > 0 else -np.inf}, "log_prob is -inf at the start"),
        ({"f": lambda p, g: -((g["y"] - p["mu"]) ** 2)}, "one number per walker"),
        ({"f": lambda p, g: -np.sum(p["mu"] ** 2), "vectorized": True}, "one number per walker"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(sbc.InputError, match=message):
        fit(backend(**options))


def test_counts_may_be_whole_floats():
    assert draws(backend(nwalkers=8.0, burn=2e1, steps=4e1)) == draws(backend(nwalkers=8, **SHORT))
    assert sbc.hash_content(backend(steps=1e3)) == sbc.hash_content(backend(steps=1000))


@pytest.mark.parametrize("vectorized", [False, True])
def test_the_model_density_is_the_posterior_of_its_own_dataset(vectorized):
    ensemble = backend(vectorized=vectorized, **SHORT)
    data, mu = {"y": np.array([9.0])}, np.arange(3.0)
    density = ensemble.model_density(data)
    data["y"] += 1
    fit(ensemble)
    assert (density.shapes, density.has_constants) == ({"mu": ()}, False)
    np.testing.assert_allclose(np.diff(density(mu[:, None])), np.diff(-((mu - 0.9) ** 2) / 1.8))
    with pytest.raises(sbc.InputError, match=r"shaped \(points, 1\), not \(3,\)"):
        density(mu)
