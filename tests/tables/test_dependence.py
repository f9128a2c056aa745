"""Faults that leave each variable's own ranks uniform, or nearly so."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sbcframe as sbc

LOG_LIK = sbc.derived_quantities(
    {"log_lik": lambda y, mu: -0.5 * ((y - mu[:, None]) ** 2).sum(axis=1)}, vectorized=True
)


def text(verdict):
    return " ".join(str(verdict).split())


def simulate(rng):
    mu = rng.normal()
    return {"variables": {"mu": mu}, "generated": {"y": rng.normal(mu, 1, 3)}}


def fit(generated, rng, first=0, prior_sd=1.0):
    y = generated["y"][first:]
    precision = len(y) + prior_sd**-2
    return {"mu": rng.normal(y.sum() / precision, precision**-0.5, 99)}


def normal(n_sims, simulator=simulate, options=None, **fault):
    data = sbc.generate_datasets(sbc.FunctionGenerator(simulator), n_sims, seed=1)
    return sbc.compute_sbc(data, sbc.FunctionBackend(fit, True, **fault), **options or {})


def means(n_sims, size, fault=lambda mean, sd, y: None, seed=0):
    """Means with one observation each. `fault` writes to the posterior's means and sds."""
    rng = np.random.default_rng(seed)
    mu = rng.normal(size=(n_sims, size))
    y = rng.normal(mu)
    mean, sd = y / 2, np.full(y.shape, 0.5**0.5)
    fault(mean, sd, y)
    draws = rng.normal(mean[:, None], sd[:, None], (n_sims, 99, size))
    generated = [{"y": row} for row in y]
    return sbc.results_from_draws({"mu": mu}, {"mu": draws}, generated=generated, iid_draws=True)


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"prior_sd": np.inf}, "mu fall as its estimate rises: the fit shrinks too little"),
        ({"first": 1}, "mu rise with y[0]: the fit makes too little use of it"),
        ({"first": 3}, "mu rise with mean(y): the fit makes too little use of it"),
        ({"prior_sd": 0.5}, "mu rise as its estimate rises: the fit shrinks too much"),
    ],
)
def test_faults_are_found_and_explained_with_no_quantity(fault, words, sequential):
    verdict = normal(600, **fault).check(0.001, sequential=sequential)
    assert (verdict.status, verdict.outcomes["mu"]) == ("fail", "fail")
    assert words in text(verdict)
    assert not verdict.findings["ok"][0]


def test_the_table_stays_about_each_variables_own_ranks():
    verdict = normal(1000, prior_sd=np.inf, options={"dquants": LOG_LIK}).check(0.001)
    assert verdict.status == "fail"
    assert verdict.table["ok"].all()


def test_a_bare_table_is_tested_against_its_estimates():
    stats = normal(400, prior_sd=np.inf).stats
    for table in (stats, stats.drop(columns="sim_id")):
        assert "shrinks too little" in text(sbc.check_calibration(table, 0.001))


def test_a_quantity_that_responds_does_not_hide_a_fit_that_returns_the_prior():
    dquants = sbc.derived_quantities({"residual": lambda y, mu: y - mu})
    assert "mu rise with mean(y)" in text(
        normal(200, first=3, options={"dquants": dquants}).check()
    )


def test_variables_that_return_the_prior_are_named_with_their_data():
    def fault(mean, sd, y):
        mean[:, 1:], sd[:, 1:] = 0, 1

    verdict = means(200, 10, fault).check(0.001)
    assert list(verdict.outcomes.values()) == ["pass"] + ["fail"] * 9
    worst = verdict.findings[:9]
    assert (
        worst["variable"].str.removeprefix("mu") == worst["covariate"].str.removeprefix("y")
    ).all()


def test_an_error_in_the_tail_of_another_datum():
    def fault(mean, sd, y):
        mean[:, 0] += 2 * (y[:, 1] > 2.33)

    assert "mu[0] are low where y[1] is in its top 5%" in text(means(1000, 10, fault).check(0.001))


@pytest.mark.parametrize(
    ("shift", "scale", "words"),
    [(0.07, 1, "too high"), (0, 0.9, "too narrow"), (0, 1.1, "too wide")],
)
def test_a_small_error_that_elements_share(shift, scale, words, tmp_path):
    def fault(mean, sd, y):
        mean += shift
        sd *= scale

    results = means(50, 200, fault)
    results.save(tmp_path / "file")
    for same in (
        results,
        sbc.Results.load(tmp_path / "file"),
        sbc.bind_results(results[25:], results[:25]),
    ):
        assert f"mu: taken together, its elements are {words}" in text(same.check(0.001))
    assert not results.check(variables="mu[0]").findings["test"].str.startswith("array").any()


def test_a_regression_is_tested_against_the_covariance_of_its_data():
    def simulator(rng):
        mu, x = rng.normal(), rng.normal(size=rng.integers(20, 30))
        table = pd.DataFrame({"x": x, "y": rng.normal(mu * x), "group": "a"})
        return {"variables": {"mu": mu}, "generated": table}

    assert "mu rise with cov(x, y)" in text(normal(100, simulator, first=99).check(0.001))


def held_out(rng, **extra):
    made = simulate(rng)
    mu = made["variables"]["mu"]
    made["generated"] |= {"y_test": rng.normal(mu, 0.3, 2), "start": mu, "name": "a", "n": 3}
    return made | extra


def test_data_that_are_not_for_the_fit():
    results = normal(200, held_out)
    assert "not meant to use y_test" in text(results.check(0.001))
    results.assert_calibrated(0.001, exclude="y_test")
    hidden = normal(200, lambda rng: held_out(rng, var_attributes={"y_test": "hidden"}))
    hidden.assert_calibrated(0.001)
    with pytest.raises(sbc.InputError, match="Did you mean 'y_test'"):
        results.check(exclude=["ytest"])


def test_covariates_of_the_users_own():
    def fault(mean, sd, y):
        mean[:, 0] += 0.5 * np.sign(np.sin(20 * y[:, 0]))

    def wave(generated):
        return np.sin(20 * generated["y"][0])

    results = means(300, 1, fault)
    values = [wave(generated) for generated in results.datasets.generated]
    for x, covariate in (results, wave), (results, values), (results.stats, values):
        verdict = sbc.check_calibration(x, 0.001, covariates={"wave": covariate})
        assert verdict.findings.loc[0, ["covariate", "ok"]].tolist() == ["wave", False]
    with pytest.raises(sbc.InputError, match="each of the 300 simulations"):
        results.check(covariates={"wave": values[1:]})
    with pytest.raises(sbc.InputError, match="a table lacks"):
        sbc.check_calibration(results.stats, covariates={"wave": wave})


def test_a_flat_prior_stops_a_run_early():
    results = normal(1000, prior_sd=np.inf, options={"stop_early": True})
    assert len(results) < 400
    assert "missing prior" in text(results.check())


@settings(max_examples=5)
@given(st.permutations(range(30)))
def test_findings_do_not_depend_on_the_order_of_simulations(order):
    results = means(30, 3)
    pd.testing.assert_frame_equal(results[order].check().findings, results.check().findings)


@pytest.mark.parametrize("coefficient", [0, 0.9, 0.99])
def test_monte_carlo_error_in_the_estimate_is_not_taken_for_dependence(coefficient):
    from scipy.signal import lfilter

    rng = np.random.default_rng(0)
    noise = rng.normal(size=(4000, 200))
    noise[:, 1:] *= np.sqrt(1 - coefficient**2)
    draws = {"x": lfilter([1], [1, -coefficient], noise)}
    for thin_ranks in (None, 1):
        results = sbc.results_from_draws({"x": rng.normal(size=4000)}, draws, thin_ranks=thin_ranks)
        assert results.check(0.001).findings["ok"].all()


def test_data_that_the_model_never_reads_are_named():
    class Reports(sbc.FunctionBackend):
        def diagnostics(self, fit, *, output, warnings):
            return {"unused_data": "lags, x"}

    data = sbc.generate_datasets(sbc.FunctionGenerator(simulate), 3, seed=1)
    assert "never reads these data: lags, x." in text(sbc.compute_sbc(data, Reports(fit)).check())


def test_the_plot_shows_the_strongest_covariate_or_any_other(tmp_path):
    results = normal(300, first=1)
    y = np.array([generated["y"] for generated in results.datasets.generated])
    for covariate, expected in [
        (None, y[:, 0]),
        ("mean(y)", y.mean(1)),
        (lambda g: g["y"][2], y[:, 2]),
    ]:
        points = results.plot_dependence("mu", covariate).axes[0].lines[0]
        np.testing.assert_allclose(points.get_xdata(), expected)
        np.testing.assert_allclose(points.get_ydata(), (results.stats["rank"] + 0.5) / 100)
    with pytest.raises(sbc.InputError, match="no covariate 'x'"):
        results.plot_dependence(covariate="x")
    page = results.report(tmp_path / "report.html").read_text()
    assert "depends on y[0]" in page
    assert page.index("The strongest dependence") < page.index("ECDF difference")


def in_groups(y):
    return {"groups": [y[:1], y[1:]]}


def in_records(y):
    return {"rows": [{"y": value, "site": "a"} for value in y]}


def as_text(y):
    return {"sign": "up" if y.mean() > 0 else "down"}


@pytest.mark.parametrize("arrange", [in_groups, in_records, as_text])
def test_data_in_any_arrangement_are_read(arrange):
    def simulator(rng):
        made = simulate(rng)
        return made | {"generated": arrange(made["generated"]["y"]) | {"other": Path("a")}}

    data = sbc.generate_datasets(sbc.FunctionGenerator(simulator), 200, seed=1)
    prior = sbc.FunctionBackend(lambda generated, rng: {"mu": rng.normal(size=99)}, True)
    verdict = sbc.compute_sbc(data, prior).check(0.001)
    assert verdict.status == "fail"
    assert "not tested against other" in text(verdict)


def test_the_leading_numbers_of_data_that_vary_in_length():
    def simulator(rng):
        mu = rng.normal()
        return {"variables": {"mu": mu}, "generated": {"y": rng.normal(mu, 1, rng.integers(3, 6))}}

    assert "mu rise with y[0]" in text(normal(500, simulator, first=1).check(0.001))


def test_a_sampler_that_never_leaves_the_truth_does_not_pass():
    def simulator(rng):
        made, t, k = simulate(rng), rng.normal(), rng.poisson(3)
        made["variables"] |= {"t": t, "k": k}
        made["generated"] |= {"init": {"t": t, "k": k}}
        return made

    def stuck(generated, rng):
        return fit(generated, rng) | {
            "t": np.full(99, generated["init"]["t"]),
            "k": rng.poisson(3, 99),
        }

    data = sbc.generate_datasets(sbc.FunctionGenerator(simulator), 200, seed=1)
    verdict = sbc.compute_sbc(data, sbc.FunctionBackend(stuck, True)).check(0.001)
    assert verdict.status == "inconclusive"
    assert "true values of t, and the draws never leave them" in text(verdict)


def test_draws_that_are_sometimes_nan_do_not_bend_the_estimate():
    rng = np.random.default_rng(0)
    share = rng.random((5000, 1))
    values = np.where(
        rng.random((5000, 100)) < share, rng.normal(3 * share, 1, (5000, 100)), np.nan
    )
    results = sbc.results_from_draws(
        {"x": values[:, 0]}, {"x": values[:, 1:]}, iid_draws=True, var_attributes={"x": "na_valid"}
    )
    assert results.check(0.001).findings["ok"].all()


def test_a_width_that_ignores_the_data_fails():
    """On a ring around 0, the prior has the right centre for every dataset, and uniform ranks."""
    rng = np.random.default_rng(1)
    point = rng.normal(size=(500, 2))
    radius = rng.normal(np.hypot(*point.T), 0.2)
    draws = {"east": rng.normal(size=(500, 99))}
    results = sbc.results_from_draws(
        {"east": point[:, 0]}, draws, generated={"radius": radius}, iid_draws=True
    )
    verdict = results.check()
    assert verdict.status == "fail"
    assert "spread out as radius rises: the posterior's width" in " ".join(str(verdict).split())
