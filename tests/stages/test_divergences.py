"""Divergences are reported however a fit marks them, and whichever workflow reads it."""

import numpy as np
import pandas as pd
import pytest

import models
import sbcframe as sbc

FLAGS = np.arange(200) < 7


def as_draws(mu):
    return sbc.Draws({"mu": mu[None]}, {"diverging": FLAGS[None]})


def as_table(mu):
    return pd.DataFrame({"mu[1]": mu[:, 0], "mu[2]": mu[:, 1], "divergent__": FLAGS * 1.0})


def as_dict(mu):
    return {"mu": mu, "divergent__": FLAGS}


def backend(form):
    return sbc.FunctionBackend(lambda generated, rng: form(rng.normal(size=(200, 2))))


@pytest.mark.parametrize("form", [as_draws, as_table, as_dict])
def test_in_a_run_and_from_draws(form):
    data, mu = models.datasets(3), np.random.default_rng(0).normal(size=(3, 200, 2))
    for results in (
        sbc.compute_sbc(data, backend(form)),
        sbc.results_from_draws(data, list(map(form, mu))),
    ):
        assert results.backend_diagnostics["n_divergent"].tolist() == [7, 7, 7]
        assert "3 of 3 fits had divergent transitions (up to 7)" in str(results)


def test_beside_a_backends_own_diagnostics():
    class Own(sbc.FunctionBackend):
        diagnostic_types = {"steps": sbc.CountDiagnostic("bad steps")}  # noqa: RUF012

        def diagnostics(self, fit, *, output, warnings):
            return {"steps": 0}

    assert "divergent" in str(sbc.compute_sbc(models.datasets(2), Own(backend(as_draws).f)))


def test_in_a_bayes_factor():
    mixture = sbc.MixtureGenerator([sbc.FunctionGenerator(models.simulate)] * 2)
    backends, marginals = [models.Conjugate(), backend(as_draws)], [lambda generated: 0.0] * 2
    weighed = sbc.BayesFactorBackend(backends, mixture, log_marginals=marginals)
    results = sbc.compute_sbc(sbc.generate_datasets(mixture, 3, seed=1), weighed)
    assert results.backend_diagnostics["m1.n_divergent"].tolist() == [7, 7, 7]
    assert "3 of 3 fits had divergent transitions in model 1" in str(results)


def test_in_the_fit_that_makes_posterior_datasets():
    data = sbc.posterior_datasets(backend(as_draws), {}, lambda *_: {}, lambda *_: {}, 2)
    assert "took 7 divergent transitions" in str(data)


def test_draws_that_differ_in_them_are_unequal():
    mu = np.ones((200, 2))
    assert as_draws(mu) == as_draws(mu) != sbc.Draws({"mu": mu[None]}, {"diverging": ~FLAGS[None]})
    assert as_draws(mu) != sbc.Draws({"mu": mu[None]})
