# %% [markdown]
# # Checking a Bayes factor
#
# A sampler needs the posterior only up to a constant, so model code often drops constants. That is
# harmless until the same code feeds a marginal likelihood. Here the fit of each model is right and
# the Bayes factor is not, and SBC tells the two apart.
#
# The data are `N` waiting times. In model 0 they are exponential, with a `Gamma(3, 3)` prior on the
# rate. In model 1 they are log-normal with unit scale, with a `Normal(0, 1)` prior on the location.

# %%
import os
from pathlib import Path

import numpy as np
from scipy.special import gammaln

import sbcframe as sbc

OUTPUT = Path("output/bayes_factors")
OUTPUT.mkdir(parents=True, exist_ok=True)
N_SIMS = 400 if os.environ.get("SBC_QUICK") == "1" else 2000
N, N_DRAWS = 8, 499
LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


def exponential_log_lik(y, rate):
    return N * np.log(rate) - rate * y.sum()


def lognormal_log_lik(y, location):
    z = np.log(y) - location[:, None]
    return (-0.5 * z**2 - np.log(y) - LOG_ROOT_2PI).sum(axis=1)


class Exponential(sbc.Generator):
    dquants = sbc.derived_quantities({"log_lik": exponential_log_lik}, vectorized=True)

    def simulate(self, rng):
        rate = rng.gamma(3, 1 / 3)
        return {"variables": {"rate": rate}, "generated": {"y": rng.exponential(1 / rate, N)}}


class LogNormal(sbc.Generator):
    dquants = sbc.derived_quantities({"log_lik": lognormal_log_lik}, vectorized=True)

    def simulate(self, rng):
        location = rng.normal()
        y = rng.lognormal(location, 1, N)
        return {"variables": {"location": location}, "generated": {"y": y}}


# %% [markdown]
# ## The model is one more variable
#
# `MixtureGenerator` draws the model first. `rate` is NaN where model 1 is true, and `location`
# where model 0 is. `log_lik` is the log-likelihood under whichever model a draw belongs to.

# %%
mixture = sbc.MixtureGenerator([Exponential(), LogNormal()], prior_probs=[0.5, 0.5])
datasets = sbc.generate_datasets(mixture, N_SIMS, seed=1)
print({name: datasets.variables[name][:4].round(2) for name in ("model", "rate", "location")})

# %% [markdown]
# Each model gets an ordinary backend, and a marginal likelihood. Model 0 has a closed form. Model 1
# uses bridge sampling, with a log density that was written for a sampler.


# %%
def fit_exponential(generated, rng):
    return {"rate": rng.gamma(3 + N, 1 / (3 + generated["y"].sum()), N_DRAWS)}


def exponential_marginal(generated):
    return 3 * np.log(3) - gammaln(3) + gammaln(3 + N) - (3 + N) * np.log(3 + generated["y"].sum())


class LogNormalBackend(sbc.Backend):
    iid_draws = True

    def __init__(self, log_prior):
        self.log_prior = log_prior

    def fit(self, generated, *, rng, cores):
        mean = np.log(generated["y"]).sum() / (N + 1)
        return {"location": rng.normal(mean, (N + 1) ** -0.5, N_DRAWS)}

    def log_marginal_likelihood(self, fit, generated, *, rng):
        def log_density(points):
            return self.log_prior(points[:, 0]) + lognormal_log_lik(generated["y"], points[:, 0])

        return sbc.bridge_sampling(fit["location"][None, :, None], log_density, rng).log_marginal


def check(log_prior):
    backends = [sbc.FunctionBackend(fit_exponential, iid_draws=True), LogNormalBackend(log_prior)]
    backend = sbc.BayesFactorBackend(backends, mixture, log_marginals=[exponential_marginal, None])
    return sbc.compute_sbc(datasets, backend)


before = check(lambda location: -0.5 * location**2)
print(before)
sbc.plot_ecdf_diff(before).savefig(OUTPUT / "ranks_before.png")

# %% [markdown]
# ## Which part is wrong?
#
# The run fails, with too much probability on model 1. `rate` and `location` fail with it, since
# their draws are averaged over the models. `split_by_model` ranks each truth among the true model's
# own draws, which no marginal likelihood touches.

# %%
for model, part in sbc.split_by_model(before).items():
    print(f"Model {model}: {part}")

# %% [markdown]
# Both fits pass, so the fault is in a marginal likelihood. The model's probabilities say more than
# its ranks do. Of the datasets that give model 1 a probability of 0.7, 70% should come from it, and
# the mean of all the probabilities should be the prior's.

# %%
print(sbc.binary_calibration_tests(before, prior_probs={"model": 0.5}).round(4).T)

# %% [markdown]
# ## The fix
#
# The prior lacks its normalising constant, which multiplies every Bayes factor by
# `sqrt(2 pi)`, about 2.5.

# %%
after = check(lambda location: -0.5 * location**2 - LOG_ROOT_2PI)
print(after)
print(sbc.binary_calibration_tests(after, prior_probs={"model": 0.5}).round(4).T)

runs = {"constant dropped": before, "fixed": after}
sbc.plot_binary_calibration(runs).savefig(OUTPUT / "calibration.png")
sbc.plot_binary_calibration_diff(runs).savefig(OUTPUT / "calibration_diff.png")

# %% [markdown]
# A computation that ignored the data and always returned the prior probabilities would have
# uniform ranks for `model` and perfectly calibrated probabilities. The verdict exposes it by the
# ranks' dependence on the data, and by the log-likelihood, so keep that among the quantities.
