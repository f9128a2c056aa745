import numpy as np
import pytest

import models
import sbcframe as sbc

REAL = {"y": np.full((5, 2), 6.0)}  # far out in the prior's tail


def simulate(variables, rng):
    return {"y": rng.normal(variables["mu"], 1, (5, 2))}


def combine(real, new):
    return {"y": np.concatenate([real["y"], new["y"]])}


def posterior_datasets(backend, n_sims, **options):
    return sbc.posterior_datasets(backend, REAL, simulate, combine, n_sims, **options)


class BreaksFarOut(models.Conjugate):
    def fit(self, generated, *, rng, cores):
        self.scale = 0.5 if generated["y"].mean() > 4 else 1
        return super().fit(generated, rng=rng, cores=cores)


def test_it_finds_a_fault_that_prior_sbc_cannot():
    data = posterior_datasets(models.Conjugate(n_draws=2000), 300)
    assert data.generated[0]["y"].shape == (10, 2)
    results = sbc.compute_sbc(data, models.Conjugate())
    results.assert_calibrated(0.001)
    assert "not the prior" in str(results)
    assert sbc.compute_sbc(data, BreaksFarOut()).check().status == "fail"
    sbc.compute_sbc(models.datasets(300), BreaksFarOut()).assert_calibrated(0.001)


def test_truths_are_distinct_and_more_simulations_extend_fewer():
    truths = posterior_datasets(models.Conjugate(), 100).variables["mu"]
    assert len(np.unique(truths)) == 200
    np.testing.assert_array_equal(
        posterior_datasets(models.Conjugate(), 9).variables["mu"], truths[:9]
    )


def test_the_ess_bounds_the_simulations():
    backend = models.Sticky(0.9, n_draws=8000)
    with pytest.raises(sbc.InputError, match=r"ESS of \d\d\d, too small"):
        posterior_datasets(backend, 1000)
    assert len(posterior_datasets(backend, 100)) == 100


def test_unclear_axes_need_shapes():
    backend = sbc.FunctionBackend(lambda g, rng: {"mu": rng.normal(size=(50, 60))}, iid_draws=True)
    arguments = backend, {}, lambda variables, rng: {}, lambda real, new: {}, 5
    with pytest.raises(sbc.InputError, match="shapes="):
        sbc.posterior_datasets(*arguments)
    assert sbc.posterior_datasets(*arguments, shapes={"mu": (60,)}).shapes == {"mu": (60,)}


def test_truths_from_a_markov_chain_lie_several_autocorrelation_times_apart():
    class Numbered(models.Sticky):
        def fit(self, generated, *, rng, cores):
            draws = super().fit(generated, rng=rng, cores=cores)["mu"]
            fits.append(draws[:, 0])
            return {"mu": draws}

    fits = []
    truths = posterior_datasets(Numbered(0.8, n_draws=4000), 250).variables["mu"][:, 0]
    positions = [np.flatnonzero(np.isin(fit, truths)) for fit in fits]
    assert sum(map(len, positions)) == 250
    assert min(np.diff(found).min(initial=99) for found in positions) > 2 * 9  # (1 + .8) / (1 - .8)
