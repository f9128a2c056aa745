"""Print what the verdict's limits on R-hat and divergences do to real fits.

Run `python -m benchmarks.engine_limits`. It needs NumPyro, and uses the backend's defaults.
"""

import re

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist

import sbcframe as sbc
from benchmarks.calibration import table
from sbcframe.tables.convergence import BAD_RHAT, HEAVY_DIVERGENCE
from sbcframe_backends.numpyro import NumPyroBackend, NumPyroGenerator

N_SIMS = 100
SIGMA = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
X = np.random.default_rng(0).normal(size=(100, 5))


def schools(centred, y=None):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfNormal(5))
    if centred:
        theta = numpyro.sample("theta", dist.Normal(mu, tau).expand([8]))
    else:
        theta = mu + tau * numpyro.sample("z", dist.Normal().expand([8]))
    numpyro.sample("y", dist.Normal(theta, SIGMA), obs=y)


def logistic(y=None):
    beta = numpyro.sample("beta", dist.Normal().expand([5]))
    numpyro.sample("y", dist.Bernoulli(logits=X @ beta), obs=y)


def groups(y=None):
    tau = numpyro.sample("tau", dist.HalfNormal())
    z = numpyro.sample("z", dist.Normal().expand([200]))
    numpyro.sample("y", dist.Normal(tau * z), obs=y)


def volatility(y=None):
    sigma = numpyro.sample("sigma", dist.Exponential(10))
    path = numpyro.sample("h", dist.GaussianRandomWalk(sigma, 50))
    numpyro.sample("y", dist.Normal(0, jnp.exp(path / 2)), obs=y)


def mixture(y=None):
    mu = numpyro.sample("mu", dist.Normal(3, 1).expand([2]))
    weight = numpyro.sample("weight", dist.Uniform())
    weights = dist.Categorical(jnp.array([weight, 1 - weight]))
    numpyro.sample(
        "y", dist.MixtureSameFamily(weights, dist.Poisson(jnp.exp(mu))).expand([50]), obs=y
    )


MODELS = {
    "eight schools, non-centred": lambda y=None: schools(False, y),
    "logistic regression": logistic,
    "200 groups, non-centred": groups,
    "eight schools, centred": lambda y=None: schools(True, y),
    "stochastic volatility, centred": volatility,
    "Poisson mixture, labels not ordered": mixture,
}


def rows():
    for name, model in MODELS.items():
        datasets = sbc.generate_datasets(NumPyroGenerator(model, observed=["y"]), N_SIMS, seed=1)
        results = sbc.compute_sbc(datasets, NumPyroBackend(model), n_jobs=1)
        rhat, shares = results.default_diagnostics["max_rhat"], results.context.divergent_shares
        exceeded = re.findall(r'waive="(rhat|divergences)"', " ".join(results.check().reasons))
        masks = rhat > 1.01, rhat > BAD_RHAT, shares > 0, shares > HEAVY_DIVERGENCE
        yield name, *(f"{mask.mean():.0%}" for mask in masks), ", ".join(exceeded) or "none"


if __name__ == "__main__":
    header = ["model", "R-hat over 1.01", f"over {BAD_RHAT}", "any divergence"]
    table(
        f"Shares of {N_SIMS} fits",
        [*header, f"over {HEAVY_DIVERGENCE:.0%}", "limits exceeded"],
        rows(),
    )
