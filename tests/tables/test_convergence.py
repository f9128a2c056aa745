"""A pass needs fits that worked, and the advice fits the case."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import models
import sbcframe as sbc


def text(shown):
    return " ".join(str(shown).split())


def chains(rng, shape, coefficient):
    noise = rng.normal(size=shape)
    noise[..., 1:] *= np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], noise)


def ranked(errors, truth_errors=None, diverging=None, **options):
    """Rank a variable `x` whose posterior is standard normal around data, beside a healthy `mu`."""
    rng = np.random.default_rng(1)
    centre = rng.normal(size=len(errors))
    truth = rng.normal(size=len(errors)) if truth_errors is None else truth_errors
    fits = [
        sbc.Draws(
            {"x": own + at, "mu": rng.normal(at, 1, own.shape)},
            None if diverging is None else {"diverging": rng.random(own.shape) < diverging},
        )
        for own, at in zip(errors, centre, strict=True)
    ]
    return sbc.results_from_draws({"x": centre + truth, "mu": rng.normal(centre)}, fits, **options)


def test_chains_stuck_at_their_starts():
    results = ranked(np.repeat(np.random.default_rng(0).normal(size=(60, 32, 1)), 50, axis=2))
    verdict = results.check(0.001)
    assert (verdict.status, verdict.outcomes["x"]) == ("inconclusive", "inconclusive")
    assert "did not mix in 60 of 60 fits" in text(verdict)
    assert results.check(0.001, variables="mu").status == "pass"
    assert "Waived: The chains did not mix" in text(results.check(0.001, waive="rhat"))
    assert results.check(0.001, waive="rhat").status == "pass"


def test_thinning_does_not_make_unmixed_chains_pass():
    results = ranked(chains(np.random.default_rng(0), (100, 4, 1000), 0.999))
    for thin_ranks in (None, 10, 400, 1000):
        assert results.recompute(thin_ranks=thin_ranks).check(0.001).status == "inconclusive"
    assert "Run the chains for longer" in text(results)
    assert "iid_draws" not in text(results)


def test_switching_labels_get_advice_of_their_own():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(40, 8, 100)) + 8 * rng.integers(2, size=(40, 8, 1))
    shown = text(ranked(errors, rng.normal(size=40) + 8 * rng.integers(2, size=40)))
    assert "different modes" in shown
    assert "rank a sorted quantity" in shown
    assert "Run the chains for longer" not in shown


def test_a_table_whose_rhat_is_high():
    stats = pd.DataFrame({"variable": "x", "rank": range(100), "max_rank": 99, "rhat": 1.7})
    assert sbc.check_calibration(stats).status == "inconclusive"
    assert sbc.check_calibration(stats.assign(rhat=1.02)).status == "pass"


@pytest.mark.parametrize(("share", "status"), [(0.25, "inconclusive"), (0.001, "pass")])
def test_divergences(share, status):
    results = ranked(np.random.default_rng(0).normal(size=(100, 2, 500)), diverging=share)
    assert results.check(0.001).status == status
    assert results.check(0.001, waive=["divergences"]).status == "pass"
    assert ("!" in str(results)) == ("bad diagnostics" in str(results)) == (status != "pass")


def test_healthy_chains_are_graded_and_raise_no_alarm():
    summary = ranked(chains(np.random.default_rng(0), (100, 4, 500), 0.6)).summary(0.001)
    assert summary.verdict.status == "pass"
    assert "R-hat above 1.01, but none above 1.1: worst is x, with 1.0" in text(summary)
    assert all(message.ok for message in summary.messages)
    assert "iid_draws" not in text(summary)
    assert "bad diagnostics" not in text(summary)


def test_iid_draws_is_suggested_where_draws_look_independent():
    assert "set iid_draws=True" in text(ranked(np.random.default_rng(0).normal(size=(50, 1, 100))))


@pytest.mark.parametrize("attribute", ["na_valid", "inf_valid"])
def test_expected_oddities_are_silent(attribute):
    odd = np.nan if attribute == "na_valid" else np.inf
    fit = {"L": np.tile([1.0, 0.0], (2, 50, 1)), "x": np.full((2, 50), odd)}
    results = models.run_on({"L": [1.0, 0.0], "x": 0.5}, fit, 3, None, {"x": attribute}, False)
    assert all(message.ok for message in results.summary().messages)


@pytest.mark.parametrize("coefficient", [0.9, 0.96])
@pytest.mark.parametrize("scale", [0.5, 2])
def test_the_first_answer_on_a_sticky_sampler_of_the_wrong_width_is_final(coefficient, scale):
    errors = scale * chains(np.random.default_rng(0), (300, 1, 1000), coefficient)
    assert ranked(errors).check().outcomes["x"] == "fail"


def test_only_what_mixes_badly_is_thinned_further_and_only_by_default():
    errors = chains(np.random.default_rng(0), (20, 1, 1000), 0.98)
    default, given = (ranked(errors, thin_ranks=thin_ranks).stats for thin_ranks in (None, 10))
    assert default.query("variable == 'mu'").equals(given.query("variable == 'mu'"))
    assert default.query("variable == 'x'")["max_rank"].max() < 30
    assert set(given["max_rank"]) == {99}


def test_a_pass_on_dependent_draws_claims_no_width():
    errors = 1.3 * chains(np.random.default_rng(0), (100, 1, 1000), 0.99)
    verdict = ranked(errors, thin_ranks=10).check(1e-9, waive="rhat")
    assert "times the right one" not in text(verdict)
    even = pd.DataFrame({"variable": "x", "rank": range(100), "max_rank": 99, "ess_bulk": 5})
    assert "any error in the posterior sd" in text(sbc.check_calibration(even))


@pytest.mark.parametrize("iid_draws", [False, True])
def test_resampled_particles_are_named_and_do_not_fail(iid_draws):
    rng = np.random.default_rng(0)
    errors = np.take_along_axis(
        rng.normal(size=(2000, 1, 50)), rng.integers(50, size=(2000, 1, 1000)), 2
    )
    verdict = ranked(errors, iid_draws=iid_draws).check(0.001)
    assert verdict.status != "fail"
    assert "duplicates" in text(verdict)
    assert ranked(errors[:200] + 1, iid_draws=iid_draws).check().status == "fail"


def test_a_point_estimate_is_not_excused_as_duplicates():
    assert ranked(np.zeros((50, 1, 100)), iid_draws=True).check().outcomes["x"] == "fail"


def test_a_variable_that_the_fits_lack():
    base = models.datasets(100)
    variables = base.variables | {"beta": np.arange(100.0)}

    def run(attributes=None):
        return sbc.compute_sbc(
            sbc.Datasets(variables, base.generated, attributes), models.Conjugate()
        )

    assert run().check(0.001).status == "inconclusive"
    assert "lack them: beta" in text(run().check())
    assert run().check(0.001, variables="mu").status == "pass"
    assert run({"beta": "hidden"}).check(0.001).status == "pass"


def test_fits_that_fail_on_extreme_data_have_a_way_out():
    class Fragile(models.Conjugate):
        def fit(self, generated, *, rng, cores):
            assert generated["y"].max() < 3
            return super().fit(generated, rng=rng, cores=cores)

    results = sbc.compute_sbc(models.datasets(300), Fragile())
    assert results.check(0.001).status == "inconclusive"
    assert "RejectionGenerator" in text(results.check())
    assert 'waive="missing"' in text(results.check())
    results.assert_calibrated(0.001, waive="missing")
    with pytest.raises(sbc.InputError, match="waive must be among"):
        results.check(waive="failures")
