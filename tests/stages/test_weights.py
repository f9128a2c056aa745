import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import models
import sbcframe as sbc
from sbcframe.maths.weights import Weights

STRICT = 1e-4


def flat(text):
    return " ".join(str(text).split())


def importance(generated, rng, width=2.0, offset=0.0, scale=1.0, n_draws=600):
    """Weight a normal proposal to the posterior, with its sd multiplied by `scale`."""
    mean, sd = models.posterior(generated)
    noise = rng.normal(size=(n_draws, 2))
    z = offset + width * noise
    return {"mu": mean + sd * z, "log_weight": (noise**2 - (z / scale) ** 2).sum(axis=1) / 2 - 1e4}


def run(fit, n_sims=200, iid=True, options=None, **arguments):
    backend = sbc.FunctionBackend(fit, iid_draws=iid, **arguments)
    return sbc.compute_sbc(
        models.datasets(n_sims), backend, dquants=models.LOG_LIK, n_jobs=1, **options or {}
    )


def as_r_table(generated, rng):
    fit = importance(generated, rng)
    return pd.DataFrame(
        {"mu[1]": fit["mu"][:, 0], "mu[2]": fit["mu"][:, 1], ".log_weight": fit["log_weight"]}
    )


def sorted_by_weight(generated, rng):
    fit = importance(generated, rng)
    return {name: values[fit["log_weight"].argsort()] for name, values in fit.items()}


def from_the_prior(generated, rng):
    mu = rng.normal(size=(6000, 2))
    logs = -0.5 * ((generated["y"] - mu[:, None]) ** 2).sum(axis=(1, 2))
    return sbc.Draws({"mu": mu[None]}, {"log_weight": logs[None]})


@pytest.mark.parametrize(
    ("fit", "iid"),
    [
        (importance, True),
        (importance, False),
        (as_r_table, True),
        (sorted_by_weight, True),
        (from_the_prior, True),
    ],
)
def test_a_valid_importance_sampler_passes(fit, iid):
    verdict = run(fit, iid=iid).check(STRICT)
    assert verdict.status == "pass"
    assert "weighted by log_weight" in flat(verdict)


def test_wrong_weights_fail():
    verdict = run(importance, scale=0.6).check()
    assert verdict.status == "fail"
    assert "too narrow" in flat(verdict)


@pytest.mark.parametrize("proposal", [{"width": 0.4}, {"width": 1, "offset": 2}, {"width": 30}])
def test_too_few_effective_draws_are_inconclusive(proposal):
    verdict = run(importance, 500, n_draws=200, **proposal).check(0.001)
    assert verdict.status == "inconclusive"
    assert "too few effective draws" in flat(verdict)


def test_weights_that_are_wrong_and_uneven_in_a_few_fits_are_no_pass():
    def fit(generated, rng):
        made = importance(generated, rng)
        return made | {"log_weight": made["log_weight"] * (-1 if generated["y"][0, 0] > 2 else 1)}

    verdict = run(fit).check()
    assert not verdict
    assert "too few effective draws" in flat(verdict)


def test_particles_with_few_ancestors_are_inconclusive():
    def fit(generated, rng):
        draws = from_the_prior(generated, rng)
        weights = np.exp(draws.log_weights[:100])
        return {"mu": rng.choice(draws["mu"][0, :100], 500, p=weights / weights.sum())}

    assert run(fit, 600).check(0.001).status == "inconclusive"


@pytest.mark.parametrize(("name", "shape"), [("logwt", (9,)), ("log_weight", (9, 1))])
def test_other_forms_of_log_weights(name, shape):
    fit = {"x": np.arange(9.0), name: np.where(np.arange(9) < 4, 0, -np.inf).reshape(shape)}
    assert models.run_on({"x": 0.5}, fit).stats["mean"][0] == 1.5


def test_the_summaries_and_the_ess_use_the_weights():
    results = run(importance, 3)
    draws, row = results.draws(1), results.stats.query("sim_id == 1").iloc[0]
    mu, weights = draws["mu"][0, :, 0], np.exp(draws.log_weights - draws.log_weights.max())
    assert row["mean"] == pytest.approx(np.average(mu, weights=weights))
    assert row["sd"] == pytest.approx(np.cov(mu, aweights=weights) ** 0.5)
    quantiles = np.quantile(mu, [0.05, 0.5, 0.95], weights=weights, method="inverted_cdf")
    assert row[["q5", "median", "q95"]].tolist() == quantiles.tolist()
    assert row["ess_bulk"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert row["max_rank"] < row["ess_bulk"]


def test_weights_survive_chunks_the_cache_and_files(tmp_path):
    first = run(importance, 12, options={"cache": tmp_path / "cache", "chunk_size": 5})
    again = run(importance, 13, options={"cache": tmp_path / "cache", "chunk_size": 1})
    assert again.n_reused == 12
    pd.testing.assert_frame_equal(again[:12].stats, first.stats)
    first.save(tmp_path / "saved")
    loaded = sbc.Results.load(tmp_path / "saved").recompute(models.LOG_LIK)
    pd.testing.assert_frame_equal(loaded.stats, first.stats)


def test_other_uses_of_a_fit_heed_the_weights(recwarn):
    run(importance, 2).refit(1)
    assert not recwarn
    backend = sbc.FunctionBackend(sorted_by_weight, iid_draws=True)
    sbc.testing.check_backend(backend, sbc.FunctionGenerator(models.simulate))
    with pytest.raises(sbc.InputError, match="cannot use draws that are weighted"):
        sbc.posterior_datasets(backend, {"y": np.ones((3, 2))}, max, max, 5, shapes={"mu": (2,)})


def test_draws_with_no_weight_are_never_used():
    def fit(generated, rng):
        made = importance(generated, rng)
        made["mu"][::2], made["log_weight"][::2] = np.nan, -np.inf
        return made

    results = run(fit, 100)
    assert not results.stats["has_na"].any()
    assert results.check(STRICT).status == "pass"


def test_equal_weights_and_a_true_variable_of_that_name_weight_nothing():
    draws = np.arange(9.0)
    assert models.run_on({"x": 4.5}, {"x": draws, "log_weight": np.ones(9)}).stats["rank"][0] == 5
    assert models.run_on({"log_weight": 4.5}, {"log_weight": draws}).stats["rank"][0] == 5


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"log_weight": [0, 1, np.nan]}, "largest log weight is nan"),
        ({"log_weight": [-np.inf] * 3}, "at least one must be finite"),
        ({"log_weight": [0.2, 0.3, 0.5]}, "as plain weights do"),
        ({"weights": [0.2, 0.3, 0.5]}, 'their logarithms as "log_weight"'),
    ],
)
def test_bad_weights_are_refused(entry, message):
    with pytest.raises(sbc.InputError, match=message):
        models.run_on({"x": 0.5}, {"x": np.arange(3.0)} | entry)


@given(st.lists(st.floats(-30, 5), min_size=2, max_size=60), st.integers(0, 2**32), st.booleans())
def test_resampling_repeats_each_draw_by_its_weight(logs, key, shuffle):
    weights = Weights.of(np.array([logs]))
    counts = np.bincount(weights.resample(np.array([key]), shuffle)[0], minlength=len(logs))
    assert np.abs(counts - len(logs) * weights.values[0]).max() < 1 + 1e-9
    assert 0 <= weights.unseen[0] <= 1
    assert 0 < weights.tail_ess[0] <= weights.ess[0] <= len(logs) + 1e-9


def test_ranks_among_weighted_draws_are_uniform():
    ranks = run(importance, 1500, n_draws=100, width=1.5).stats.query("variable == 'mu[0]'")
    jitter = np.random.default_rng(1).random(len(ranks))
    assert (
        stats.kstest(
            ((ranks["rank"] + jitter) / (ranks["max_rank"] + 1)).dropna(), "uniform"
        ).pvalue
        > STRICT
    )
