"""Differences of rounding are ties, and real differences are not."""

import numpy as np
import pandas as pd
import pytest

import sbcframe as sbc

N_SIMS, N_DRAWS = 200, 99


def digits(count):
    return np.vectorize(lambda value: float(f"{value:.{count}g}"))


FORMS = {
    "double": lambda values: values,
    "single": lambda values: values.astype(np.float32),
    "widened single": lambda values: values.astype(np.float32).astype(float),
    "6 digits": digits(6),
    "8 digits": digits(8),
}


def judge(make, dquants=None, form=FORMS["double"], make_draws=None):
    """Rank variables that `make` draws from their exact posterior, beside an informed one."""
    rng = np.random.default_rng(0)
    centre = rng.normal(size=N_SIMS)
    truths = make(rng, (N_SIMS,)) | {"mu": rng.normal(centre)}
    draws = (make_draws or make)(rng, (N_SIMS, N_DRAWS))
    draws["mu"] = rng.normal(centre[:, None], 1, (N_SIMS, N_DRAWS))
    draws = {name: form(values) for name, values in draws.items()}
    dquants = sbc.derived_quantities(dquants or {}, vectorized=True)
    return sbc.results_from_draws(truths, draws, dquants=dquants, thin_ranks=1)


def assert_untested(results, *names):
    verdict = results.check(0.001)
    assert verdict.status == "pass", verdict
    assert {name for name, result in verdict.outcomes.items() if result == "untested"} == {*names}
    assert not results.default_diagnostics["n_na_rhat"].any()


def correlations(rng, shape):
    factor = rng.normal(size=(*shape, 2, 3))
    factor /= np.linalg.norm(factor, axis=-1, keepdims=True)
    return {"R": factor @ np.swapaxes(factor, -1, -2)}


def exact_correlations(rng, shape):
    return {"R": np.where(np.eye(2), 1, correlations(rng, shape)["R"])}


@pytest.mark.parametrize("form", FORMS)
def test_the_diagonal_of_a_correlation_matrix(form):
    for truths, draws in (correlations, exact_correlations), (exact_correlations, correlations):
        assert_untested(judge(truths, None, FORMS[form], draws), "R[0,0]", "R[1,1]")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", [2, 30])
def test_sums_that_are_constant(form, size):
    def make(rng, shape):
        z = rng.normal(size=(*shape, size))
        return {"p": rng.dirichlet(np.ones(size), shape), "z": z - z.mean(-1, keepdims=True)}

    sums = {"one": lambda p: p.sum(-1), "zero": lambda z: z.sum(-1), "mean": lambda z: z.mean(-1)}
    assert_untested(judge(make, sums, FORMS[form]), *sums)


@pytest.mark.parametrize("form", FORMS)
def test_a_function_of_the_data_alone(form):
    y = np.random.default_rng(1).normal(5, 1, (N_SIMS, 100))
    again = np.repeat(y[:, ::-1].cumsum(axis=1)[:, -1:] / 100, N_DRAWS, axis=1)
    results = judge(lambda *_: {"m": y.mean(axis=1)}, None, FORMS[form], lambda *_: {"m": again})
    assert_untested(results, "m")


@pytest.mark.parametrize(("centre", "sd"), [(0, 1e-17), (1e9, 1), (1e-17, 1e-19)])
@pytest.mark.parametrize(("scale", "outcome"), [(1, "pass"), (0.5, "fail")])
def test_real_variables_of_odd_sizes_are_judged(centre, sd, scale, outcome):
    def make(rng, shape):
        return {"x": rng.normal(centre, sd * (scale if len(shape) > 1 else 1), shape)}

    outcomes = judge(make, {"q": lambda x: 3 * x}).check(0.001).outcomes
    assert (outcomes["x"], outcomes["q"]) == (outcome, outcome)


def test_large_counts_that_differ_by_one_are_judged():
    results = judge(lambda rng, shape: {"k": np.full(shape, 10**7 + len(shape))})
    assert results.check().outcomes["k"] == "fail"


def test_a_discrete_variable_ties_in_its_last_bits():
    def make(rng, shape):
        k = rng.integers(1, 4, shape)
        return {"x": k / 10 if len(shape) == 1 else k * 0.1}

    judge(make).assert_calibrated(0.001)


def sparse_simplex(rng):
    truth = rng.dirichlet(np.full(4, 0.05))
    y = rng.multinomial(10, truth)
    gammas = rng.gamma(0.05 + y, size=(N_DRAWS, 4))
    return truth, y, gammas / gammas.sum(axis=1, keepdims=True)


def vague_rate(rng):
    truth = rng.gamma(0.001, 1000)
    y = rng.poisson(truth)
    return truth, y, np.maximum(rng.gamma(0.001 + y, 1 / 1.001, N_DRAWS), np.finfo(float).tiny)


@pytest.mark.parametrize("model", [sparse_simplex, vague_rate])
def test_truths_that_underflow_do_not_fail(model):
    rng = np.random.default_rng(0)
    truth, y, draws = zip(*(model(rng) for _ in range(500)), strict=True)
    generated = [{"y": each} for each in y]
    results = sbc.results_from_draws(
        {"x": truth}, {"x": draws}, generated=generated, iid_draws=True
    )
    verdict = results.check(0.001)
    assert verdict.table["ok"].all()
    assert verdict.status != "fail"
    assert "underflow" in str(verdict)


def test_a_spike_at_zero_that_the_fit_lacks_still_fails():
    def make(rng, shape):
        return {"x": rng.exponential(size=shape) * (len(shape) > 1 or rng.random(shape) < 0.5)}

    assert judge(make).check().outcomes["x"] == "fail"


def test_a_table_of_draws_gets_the_same_ties():
    truth = np.full(5, 0.3)
    fits = [pd.DataFrame({"x": np.full(9, 0.1 + 0.2), "mu": np.arange(9.0)})] * 5
    results = sbc.results_from_draws({"x": truth, "mu": truth}, fits, iid_draws=True)
    assert results.check().outcomes["x"] == "untested"


def wrong_beside_large(truth, draws, large):
    def make(rng, shape):
        return {"x": (draws if len(shape) > 1 else truth)(rng, shape)} | {
            "large": rng.normal(large, large / 10, shape),
            "k": np.full(shape, 0.1),
        }

    return make


@pytest.mark.parametrize("form", ["double", "single", "6 digits"])
@pytest.mark.parametrize(
    ("truth", "draws"),
    [
        (lambda rng, n: rng.integers(11, size=n) / 10, lambda rng, n: rng.integers(3, size=n) / 10),
        (lambda rng, n: abs(rng.normal(0, 0.1, n)), lambda rng, n: np.zeros(n)),
        (lambda rng, n: abs(rng.normal(0, 1e-5, n)), lambda rng, n: np.zeros(n)),
    ],
)
def test_a_large_variable_hides_no_fault_in_a_small_one(truth, draws, form):
    results = judge(wrong_beside_large(truth, draws, 1e6), None, FORMS[form])
    assert results.check().outcomes["x"] == "fail"


def test_a_round_constant_does_not_coarsen_the_other_variables():
    make = wrong_beside_large(
        lambda r, n: r.normal(1e9, 1, n), lambda r, n: r.normal(1e9 + 9, 1, n), 1e6
    )
    assert judge(make).check().outcomes["x"] == "fail"


@pytest.mark.parametrize("sd", [2e-4, 3e-4, 5e-4])
def test_a_variable_on_the_edge_of_its_precision_keeps_uniform_ranks(sd):
    rng = np.random.default_rng(0)
    values = rng.normal(365.25, sd, (3000, 100)).astype(np.float32)
    results = sbc.results_from_draws({"x": values[:, 0]}, {"x": values[:, 1:]}, iid_draws=True)
    assert results.check(0.001).table["ok"].all()


@pytest.mark.parametrize("form", [digits(6), digits(10), lambda values: values.round(6)])
def test_text_ties_a_discrete_variable_its_quantities_and_a_small_constant(form):
    constant = np.random.default_rng(1).normal(0.01, 0.001, N_SIMS)

    def make(rng, shape):
        return {"x": rng.integers(1, 5, shape) / 7, "c": np.broadcast_to(constant, shape[::-1]).T}

    assert_untested(judge(make, {"q": lambda x: np.exp(x)}, form), "c")
