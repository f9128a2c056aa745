"""Small models with known posteriors, shared by the tests."""

import ctypes
import os

import numpy as np

import sbcframe as sbc


def simulate(rng, n=3):
    mu = rng.normal(size=2)
    return {"variables": {"mu": mu}, "generated": {"y": rng.normal(mu, 1, (n, 2))}}


def datasets(n_sims, seed=1, start=0):
    return sbc.generate_datasets(sbc.FunctionGenerator(simulate), n_sims, seed=seed, start=start)


def posterior(generated):
    n = len(generated["y"]) + 1
    return generated["y"].sum(axis=0) / n, n**-0.5


class Conjugate(sbc.Backend):
    iid_draws = True

    def __init__(self, scale=1.0, shift=0.0, n_draws=100):
        self.scale, self.shift, self.n_draws = scale, shift, n_draws

    def fit(self, generated, *, rng, cores):
        mean, sd = posterior(generated)
        return {"mu": rng.normal(mean + self.shift * sd, self.scale * sd, (self.n_draws, 2))}


class Sticky(sbc.Backend):
    """An AR(1) chain whose stationary distribution is the posterior, shifted by `shift` sd."""

    def __init__(self, rho, shift=0.0, n_draws=1000):
        self.rho, self.shift, self.n_draws = rho, shift, n_draws

    def fit(self, generated, *, rng, cores):
        from scipy.signal import lfilter

        mean, sd = posterior(generated)
        noise = rng.normal(size=(self.n_draws, 2))
        noise[1:] *= np.sqrt(1 - self.rho**2)
        return {"mu": mean + sd * (self.shift + lfilter([1], [1, -self.rho], noise, axis=0))}


LOG_LIK = sbc.derived_quantities(
    {"log_lik": lambda y, mu: -0.5 * ((y - mu[:, None]) ** 2).sum(axis=(1, 2))}, vectorized=True
)


def numbered(n_sims):
    """Datasets whose data tell a backend which simulation it has."""
    base = datasets(n_sims)
    return sbc.Datasets(base.variables, [dict(g, i=i) for i, g in enumerate(base.generated)])


def run_on(truth, fit, n_sims=1, generated=None, var_attributes=None, iid=True, **options):
    """Run a backend that always returns `fit`, on copies of one dataset."""
    variables = {name: np.stack([np.asarray(value)] * n_sims) for name, value in truth.items()}
    data = sbc.Datasets(variables, [generated or {}] * n_sims, var_attributes)
    backend = sbc.FunctionBackend(lambda generated, rng: fit, iid_draws=iid)
    options = {"ensure_num_ranks_divisor": 1, "thin_ranks": 1, "n_jobs": 1} | options
    return sbc.compute_sbc(data, backend, **options)


def hang_in_c():
    """Sleep for ten minutes, holding the GIL."""
    if os.name == "nt":
        ctypes.PyDLL("kernel32").Sleep(600_000)
    else:
        ctypes.PyDLL(None).sleep(600)
