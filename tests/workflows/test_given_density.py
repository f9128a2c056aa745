import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from scipy.stats import chi2

import sbcframe as sbc

NAME = "neg_log_density"


def network(scale=1.0, n_sims=40):
    """Return truths, data, draws with `scale` times the right sd, and their log densities."""
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(n_sims, 2))
    y = rng.normal(theta)
    draws = rng.normal(y[:, None] / 2, scale * 0.5**0.5, (n_sims, 99, 2))
    pair = -((theta - y / 2) ** 2).sum(1), -((draws - y[:, None] / 2) ** 2).sum(2)
    return theta, y, draws, pair


def log_density(variables, generated):
    return -((variables["theta"] - generated["y"] / 2) ** 2).sum(axis=1)


def ranks(results):
    return results.stats["rank"][results.stats["variable"] == NAME].tolist()


def test_a_function_and_arrays_give_the_same_quantity():
    theta, y, draws, pair = network()
    options = {"generated": y, "iid_draws": True, "dquants": sbc.pair_products()}
    results = sbc.results_from_draws(theta, draws, log_density=pair, **options)
    assert ranks(results) == (pair[1] > pair[0][:, None]).sum(1).tolist()
    by_function = sbc.results_from_draws(theta, draws, log_density=log_density, **options)
    assert_frame_equal(by_function.stats, results.stats)
    others = results.stats[results.stats["variable"] != NAME].reset_index(drop=True)
    assert_frame_equal(others, sbc.results_from_draws(theta, draws, **options).stats)
    assert list(results.datasets.variables) == list(results.draws(0)) == ["theta"]


@pytest.mark.parametrize(
    ("scale", "word"), [(0.6, "overconfident"), (1.6, "underconfident"), (1, "")]
)
def test_leftmost_coverage_is_that_of_the_densest_region(scale, word):
    theta, y, draws, pair = network(scale, 1000)
    results = sbc.results_from_draws(theta, draws, generated=y, iid_draws=True, log_density=pair)
    coverage = results.empirical_coverage(0.8, interval_type="leftmost", variables=NAME)
    expected = chi2.cdf(chi2.ppf(0.8, 2) * scale**2, 2)
    assert coverage["estimate"][0] == pytest.approx(expected, abs=0.07)
    verdict = results.check(1e-4)
    assert verdict.status == ("fail" if word else "pass")
    assert word in str(verdict)
    assert "fit the data" not in str(verdict)


def test_it_survives_indexing_recomputing_and_saving(tmp_path):
    theta, y, draws, _ = network()
    results = sbc.results_from_draws(
        theta, draws, generated=y, iid_draws=True, log_density=log_density
    )
    results.plot_coverage(NAME, interval_type="leftmost")
    results[::-1].save(tmp_path / "file")
    loaded = sbc.Results.load(tmp_path / "file")
    assert_frame_equal(loaded.recompute().stats, results[::-1].stats)
    assert ranks(loaded[:5].recompute(sbc.pair_products())) == ranks(results)[:-6:-1]
    assert set(results.recompute(thin_ranks=3).stats["max_rank"]) == {33}
    assert ranks(sbc.bind_results(results[:9], results[9:]).recompute()) == ranks(results)


def test_a_truth_outside_the_support_ranks_last():
    theta, _, draws, (of_truths, of_draws) = network()
    of_truths[::2] = -np.inf
    results = sbc.results_from_draws(
        theta, draws, iid_draws=True, log_density=(of_truths, of_draws)
    )
    assert set(ranks(results)[::2]) == {99}
    assert "overconfident" in str(results.check())


def test_a_draw_that_equals_the_truth_ties_despite_rounding():
    rng = np.random.default_rng(0)
    k, draws = rng.binomial(1, 0.3, 300), rng.binomial(1, 0.3, (300, 99))
    log_p = np.log([0.7, 0.3])
    pair = log_p[k] - 1e-6, log_p[draws]
    results = sbc.results_from_draws(k, draws, iid_draws=True, log_density=pair)
    assert np.mean(ranks(results)) == pytest.approx(49.5, abs=7)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((40, 99)), "or a pair of arrays"),
        ((np.zeros((40, 99)), np.zeros(40)), r"The first has shape \(40, 99\)"),
        ((np.zeros(40), np.zeros((40, 50))), r"has shape \(50,\), but there are \(1, 99\)"),
        (lambda variables, generated: variables["theta"], "one number for each of its 100 rows"),
        (lambda theta: 0, r"log_density\(variables, generated\)"),
    ],
)
def test_wrong_forms_are_refused(given, message):
    theta, _, draws, _ = network()
    with pytest.raises(sbc.InputError, match=message):
        sbc.results_from_draws(theta, draws, log_density=given)


def test_its_name_may_not_be_taken():
    theta, _, draws, pair = network()
    dquants = sbc.derived_quantities({NAME: lambda theta: theta[:, 0]}, vectorized=True)
    with pytest.raises(sbc.InputError, match="ambiguous"):
        sbc.results_from_draws(theta, draws, log_density=pair, dquants=dquants)


def test_a_constant_that_depends_on_the_data_does_not_pass_the_prior():
    theta, y, draws, _ = network(n_sims=500)
    prior = np.random.default_rng(1).normal(size=draws.shape)
    pair = y[:, 0] - (theta**2).sum(1), y[:, :1] - (prior**2).sum(2)
    results = sbc.results_from_draws(theta, prior, iid_draws=True, log_density=pair)
    assert "No posterior responds to the data" in str(results.check(1e-4))
