import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import models
import sbcframe as sbc
from sbcframe.tables.rank_tests import holm


def table(ranks, max_rank=99, variable="x"):
    return pd.DataFrame({"variable": variable, "rank": ranks, "max_rank": max_rank})


def run(backend, n_sims=400, **options):
    return sbc.compute_sbc(models.datasets(n_sims), backend, n_jobs=1, **options)


def text(verdict):
    return " ".join(str(verdict).split())


def test_a_correct_backend_passes_and_states_its_reach():
    results = run(models.Conjugate(), dquants=models.LOG_LIK)
    verdict = results.check(0.001)
    assert verdict
    columns = "variable n_sims log_gamma threshold p_value p_adjusted ok diagnosis"
    assert list(verdict.table) == columns.split()
    assert "could have missed a bias" in text(verdict)
    assert verdict.table.equals(results.check(0.001).table)


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize(
    ("fault", "diagnosis"),
    [
        ({"scale": 0.6}, "too narrow"),
        ({"scale": 1.6}, "too wide"),
        ({"shift": 0.6}, "too high"),
        ({"shift": -0.6}, "too low"),
    ],
)
def test_faults_are_diagnosed(fault, diagnosis, sequential):
    results = run(models.Conjugate(**fault))
    assert results.check(sequential=sequential).table["diagnosis"].tolist() == [diagnosis] * 2
    with pytest.raises(AssertionError, match=diagnosis):
        results.assert_calibrated()
    assert str(results).startswith("FAIL")


def test_rs_table_with_shuffled_rows(data_dir):
    stats = pd.read_csv(data_dir / "r_stats.csv")
    verdict = sbc.check_calibration(stats.sample(frac=1, random_state=0))
    by_name = verdict.table.set_index("variable").sort_index()
    assert by_name["diagnosis"].to_dict() == {"m[1]": "", "m[2]": "too narrow"}
    assert by_name.equals(sbc.check_calibration(stats).table.set_index("variable"))


@pytest.mark.parametrize("max_rank", [6, 27])
def test_perfectly_even_ranks_pass_and_name_the_missing_safeguards(max_rank):
    verdict = sbc.check_calibration(table(np.tile(range(max_rank + 1), 20), max_rank))
    assert (verdict.status, verdict.table["p_value"][0]) == ("pass", 1)
    assert "needs ess_bulk" in text(verdict)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ranks", [np.tile(range(45, 56), 9), range(50), np.zeros(100_000)])
def test_gross_shapes_fail(ranks):
    verdict = sbc.check_calibration(table(ranks))
    assert verdict.status == "fail"
    assert np.isfinite(verdict.table["log_gamma"][0])


def test_one_bad_variable_among_two_thousand():
    rng = np.random.default_rng(0)
    ranks = rng.integers(100, size=(300, 2000))
    ranks[:, 7] = rng.binomial(99, norm.cdf(rng.normal(size=300) / 0.6))
    verdict = sbc.check_calibration(table(ranks.ravel(), 99, np.tile(range(2000), 300)), 0.001)
    assert [name for name, outcome in verdict.outcomes.items() if outcome != "pass"] == ["7"]


def test_units_do_not_matter():
    results = run(models.Conjugate(), 100)
    scaled = results.stats.copy()
    scaled[["simulated_value", "mean", "sd"]] *= 1000
    assert str(sbc.check_calibration(scaled)) == str(sbc.check_calibration(results.stats))


@pytest.mark.parametrize(
    "functions", [{}, {"mean(y)": lambda y: y.mean()}, {"s": lambda **v: v["mu"].sum(-1)}]
)
def test_a_backend_that_returns_the_prior_does_not_pass(functions):
    prior = sbc.FunctionBackend(lambda g, rng: {"mu": rng.normal(size=(100, 2))}, iid_draws=True)
    results = run(prior, dquants=sbc.derived_quantities(functions, True))
    assert results.check(0.001).status == "fail"
    verdict = results.check(0.001, exclude="y")
    assert verdict.status == "inconclusive"
    assert "responds to the data" in text(verdict)
    assert ("1 variable untested" in text(verdict)) == ("mean(y)" in functions)
    assert run(prior, dquants=models.LOG_LIK).check(exclude="y").status == "fail"


def test_weak_data_still_count_as_a_response():
    def simulate(rng):
        mu = rng.normal()
        return {"variables": {"mu": mu}, "generated": {"y": rng.normal(mu, 3)}}

    data = sbc.generate_datasets(sbc.FunctionGenerator(simulate), 100, seed=1)
    fit = sbc.FunctionBackend(lambda g, rng: {"mu": rng.normal(g["y"] / 10, 0.9**0.5, 1000)}, True)
    sbc.compute_sbc(data, fit).assert_calibrated(0.001)


@pytest.mark.parametrize("rho", [0.9, 0.95, 0.99])
def test_a_correct_sticky_sampler_does_not_fail(rho):
    results = run(models.Sticky(rho), 5000 if rho > 0.9 else 1000, keep_fits=False)
    verdict = results.check(0.001)
    assert verdict.status != "fail"
    if rho == 0.99:
        assert verdict.status == "inconclusive"
        assert "thinning cannot help" in text(verdict)


def test_the_advised_thinning_settles_it():
    results = run(models.Sticky(0.9, n_draws=500), 5000, thin_ranks=1)
    assert 'recompute(thin_ranks="auto")' in text(results.check())
    results.recompute(thin_ranks="auto").assert_calibrated(0.001, waive="rhat")


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize(("rho", "n_draws"), [(0.9, 100), (-0.95, 1000), (-0.99, 1000)])
def test_dependence_that_the_ess_does_not_show_is_excused(rho, n_draws, stop_early):
    results = run(models.Sticky(rho, n_draws=n_draws), 1500, stop_early=stop_early)
    assert results.check(0.011 if stop_early else 0.001).status != "fail"


@pytest.mark.parametrize(("rho", "thin_ranks"), [(0.5, 10), (0, 1), (-0.3, 1)])
def test_a_well_mixed_sampler_of_the_wrong_width_fails(rho, thin_ranks):
    class Narrow(models.Sticky):
        def fit(self, generated, *, rng, cores):
            mean, _ = models.posterior(generated)
            return {"mu": mean + 0.7 * (super().fit(generated, rng=rng, cores=cores)["mu"] - mean)}

    assert run(Narrow(rho), thin_ranks=thin_ranks).check().status == "fail"


@pytest.mark.parametrize(
    "draw", [lambda r, n: 1 / r.gamma(0.1, 10, n), lambda r, n: r.lognormal(0, 10, n)]
)
def test_a_heavy_tailed_prior_is_not_taken_for_a_response(draw):
    rng = np.random.default_rng(0)
    results = sbc.results_from_draws(
        {"a": draw(rng, 200)}, {"a": draw(rng, (200, 100))}, iid_draws=True
    )
    assert results.check(0.001).status == "inconclusive"


class SometimesStuck(sbc.Backend):
    def __init__(self, scale):
        self.scale = scale

    def fit(self, generated, *, rng, cores):
        stuck = generated["y"].mean() > 0.7
        backend = models.Sticky(0.999) if stuck else models.Conjugate(self.scale, n_draws=1000)
        return backend.fit(generated, rng=rng, cores=cores)


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize(("scale", "status"), [(1, "inconclusive"), (0.6, "fail")])
def test_a_sticky_minority_is_excused_but_hides_no_fault(scale, status, stop_early):
    results = run(SometimesStuck(scale), 600, stop_early=stop_early)
    assert results.check(0.011 if stop_early else 0.001).status == status
    assert (len(results) < 600) == (stop_early and status == "fail")


def test_a_biased_sticky_sampler_fails():
    assert run(models.Sticky(0.95, shift=0.6)).check().status == "fail"


def test_too_few_simulations_are_inconclusive():
    verdict = run(models.Conjugate(), 5).check(0.001)
    assert verdict.status == "inconclusive"
    assert "Too few simulations" in text(verdict)


@pytest.mark.parametrize(("n_missing", "status"), [(2, "pass"), (3, "inconclusive")])
def test_missing_ranks(n_missing, status):
    ranks = np.tile(np.arange(100.0), 2)
    ranks[:n_missing] = np.nan
    assert sbc.check_calibration(table(ranks)).status == status
    assert sbc.check_calibration(table(ranks // 2)).status == "fail"


def test_hidden_variables_are_judged_only_on_request():
    stats = pd.concat(
        [table(range(100)), table([0] * 100, variable="h").assign(attributes="hidden")]
    )
    assert list(sbc.check_calibration(stats).outcomes.items()) == [("x", "pass")]
    assert sbc.check_calibration(stats, variables="h").status == "fail"


def test_names_stay_text_in_a_notebook():
    html = sbc.check_calibration(table([0] * 50, variable="<script>"))._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_follows_its_definition(p):
    expected = [min(1, max(q * sum(r >= q for r in p) for q in p if q <= own)) for own in p]
    assert holm(np.array(p)) == pytest.approx(expected)


@pytest.mark.parametrize("sequential", [False, True])
def test_the_fault_that_a_pass_could_have_missed_is_mostly_found(sequential):
    even = table(np.tile(range(100), 3))
    note = text(sbc.check_calibration(even, sequential=sequential))
    shift, narrow, wide = map(float, re.findall(r"\d\.\d+", note)[:3])
    rng = np.random.default_rng(0)
    for mean, sd in [(shift, 1), (0, narrow), (0, wide)]:
        ranks = rng.binomial(99, norm.cdf(rng.normal(size=(300, 400)), mean, sd))
        stats = table(ranks.ravel(), 99, np.tile(range(400), 300))
        found = sbc.check_calibration(stats, sequential=sequential).table["p_value"] <= 0.05
        assert 0.65 < found.mean() < 0.95


def test_a_log_likelihood_gets_words_that_help():
    shown = text(run(models.Conjugate(scale=1.6), dquants=models.LOG_LIK).check())
    assert "log_lik: the draws fit the data worse than the true values do" in shown
    assert "too low" not in shown


def test_a_shift_and_a_wrong_width_are_both_named():
    assert "too narrow and too high" in text(run(models.Conjugate(0.5, 0.4)).check(0.001))
    assert " and too " not in text(run(models.Conjugate(shift=1)).check(0.001))


def test_shifts_that_cancel_are_not_just_called_narrow():
    def fit(generated, rng):
        return models.Conjugate(shift=rng.normal()).fit(generated, rng=rng, cores=1)

    shown = text(run(sbc.FunctionBackend(fit, iid_draws=True), 800).check(0.001))
    assert "its estimates are noisy" in shown
    assert "the posterior is too narrow (" not in shown


def test_a_rate_taken_for_a_scale():
    rng = np.random.default_rng(0)
    rate = rng.gamma(5, 0.2, 100)
    draws = 1 / rng.gamma(25, 1 / (5 + rng.gamma(20, 1 / rate))[:, None], (100, 99))
    verdict = sbc.results_from_draws({"rate": rate}, {"rate": draws}, iid_draws=True).check()
    assert "The estimates of rate fall as its true values rise" in text(verdict)
