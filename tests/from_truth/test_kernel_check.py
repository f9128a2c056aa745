import re
from functools import partial

import numpy as np
import pytest
from from_truth.densities import simulate_normal, simulated
from hypothesis import given
from hypothesis import strategies as st

import sbcframe as sbc
from sbcframe.maths.movement import movement

STRICT = 1e-4


def check(simulate, step, n_sims, reverse=None, alpha=STRICT, seed=1, thin=10, **attributes):
    backend = sbc.KernelCheck(step, reverse=reverse or step, thin=thin)
    return sbc.compute_sbc(
        simulated(simulate, n_sims, seed, **attributes), backend, n_jobs=1
    ).check(alpha)


def simulate_counts(rng):
    rate = rng.gamma(2)
    return {"rate": rate}, {"y": rng.poisson(rate)}


def metropolis(state, generated, rng, hastings=1, sd=1):
    old, new = state["rate"], state["rate"] * rng.lognormal(0, sd)
    log_ratio = (1 + generated["y"] + hastings) * np.log(new / old) - 2 * (new - old)
    return {"rate": new if np.log(rng.random()) < log_ratio else old}


def test_a_missing_hastings_ratio_fails():
    right = check(simulate_counts, metropolis, 200)
    assert right.status == "pass"
    assert "checked the kernel against the simulator" in str(right)
    assert check(simulate_counts, partial(metropolis, hastings=0), 200).status == "fail"


def simulate_pair(rng):
    a = rng.normal()
    b = rng.normal(a)
    return {"a": a, "b": b}, {"y": rng.normal(b)}


def gibbs(state, generated, rng, order="ab", variance=0.5):
    for name in order:  # it writes to the state that it was given
        mean = state["b"] / 2 if name == "a" else (state["a"] + generated["y"]) / 2
        state[name] = rng.normal(mean, (variance if name == "a" else 0.5) ** 0.5)
    return state


@pytest.mark.parametrize(("variance", "status"), [(0.5, "pass"), (0.15, "fail")])
def test_a_wrong_full_conditional_fails(variance, status):
    sweeps = [partial(gibbs, order=order, variance=variance) for order in ("ab", "ba")]
    assert check(simulate_pair, sweeps[0], 200, sweeps[1], thin=1).status == status


def test_reverse_runs_the_part_before_the_truth():
    def rotate(state, generated, rng, by):
        return {"angle": (state["angle"] + by) % 100}

    backend = sbc.KernelCheck(partial(rotate, by=1), reverse=partial(rotate, by=-1), thin=2)
    results = sbc.compute_sbc(sbc.Datasets({"angle": [50.0] * 5}, [{}] * 5), backend)
    for draws in map(results.draws, range(5)):
        assert (draws["angle"] == 50 + 2 * draws.sample_stats["offset"]).all()


@pytest.mark.parametrize("sd", [0, 1e-4, 1e3])
def test_a_wrong_kernel_that_hardly_moves_is_inconclusive(sd):
    with np.errstate(all="ignore"):
        verdict = check(simulate_counts, partial(metropolis, hastings=0, sd=sd), 200, thin=1)
    assert verdict.status == "inconclusive"
    assert "hardly moved rate" in str(verdict)


def test_a_kernel_that_is_stuck_on_many_datasets_is_inconclusive():
    def step(state, generated, rng):
        return state if generated["y"] > 1 else metropolis(state, generated, rng)

    verdict = check(simulate_counts, step, 400)
    assert verdict.status == "inconclusive"
    assert "of the chains never left the true values" in str(verdict)


def test_a_variable_that_the_kernel_never_moves_is_inconclusive_until_it_is_hidden():
    one_block = partial(gibbs, order="a")
    assert check(simulate_pair, one_block, 100, thin=1).outcomes == {
        "a": "pass",
        "b": "inconclusive",
    }
    assert check(simulate_pair, one_block, 100, thin=1, b="hidden").status == "pass"


def autoregression(state, generated, rng, rho, shift=0, scale=1):
    mean = generated["y"].sum() / 4 + shift / 2
    return {
        "mu": mean + rho * (state["mu"] - mean) + rng.normal(0, scale / 2 * (1 - rho**2) ** 0.5)
    }


@pytest.mark.parametrize("rho", [0, 0.7])
def test_the_faults_that_a_pass_could_have_missed_are_found(rho):
    def verdict(seed, alpha=0.05, **fault):
        step = partial(autoregression, rho=rho, **fault)
        return check(simulate_normal, step, 400, alpha=alpha, seed=seed, thin=1)

    note = verdict(0, STRICT).notes[0]
    shift, low, high = map(
        float, re.search(r"under (\S+) .* sd (\S+) to (\S+) times", note).groups()
    )
    faults = [{"shift": shift}, {"scale": low}, {"scale": high}]
    found = [
        verdict(seed, STRICT, **fault).status == "fail" for fault in faults for seed in range(1, 7)
    ]
    assert sum(found) >= 10  # of 18, where 80% would give 14


@given(st.floats(1e-100, 1e100), st.integers(16, 80), st.integers(0, 100))
def test_movement_tells_independent_draws_from_a_walk_of_any_scale(scale, length, seed):
    draws = scale * np.random.default_rng(seed).normal(size=(2000, length))
    assert 0.85 < movement(draws).mean() < 1.25
    assert -0.15 < movement(draws.cumsum(axis=1)).mean() < 0.1


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda state, generated, rng: None, "must return the next state"),
        (lambda state, generated, rng: {"Mu": 1}, r"dict of variables \(mu\)"),
        (lambda state, generated, rng: {"mu": np.ones(2)}, r"with shape \(2,\)"),
        (lambda state, rng: state, r"step\(state, generated, rng\)"),
        (True, "must be a function"),
    ],
)
def test_bad_steps(step, message):
    with pytest.raises(sbc.InputError, match=message):
        check(simulate_normal, step, 3)
