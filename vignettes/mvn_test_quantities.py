# %% [markdown]
# # The choice of test quantities
#
# SBC can only find a fault that bends the ranks of something you look at. This study, after
# section 4 of Modrák et al. (Bayesian Analysis, 2025), breaks one posterior in six ways and asks
# which quantities notice, and after how many simulations. It looks at each quantity's own ranks, as
# the paper does, and ends with what the verdict's tests against the data add.
#
# The model is `mu ~ MVN(0, S)` with `N` observations `y ~ MVN(mu, S)`, where `S` has unit variances
# and correlation 0.8. Its posterior is `MVN(N * mean(y) / (N + 1), S / (N + 1))`.

# %%
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import ndtr, ndtri

import sbcframe as sbc

OUTPUT = Path("output/mvn_test_quantities")
N_SIMS, N_DRAWS = 1000, 100
WITH_SCORES = False  # adds the energy and variogram scores, which take a few minutes


@cache
def root(dim):
    """Return R with R.T @ R = S."""
    return np.linalg.cholesky(0.2 * np.eye(dim) + 0.8).T


@cache
def inverse_root(dim):
    return np.linalg.inv(root(dim))


def correlated_noise(rng, *shape):
    return rng.normal(size=shape) @ root(shape[-1])


def simulate(rng, n_obs=3, dim=2):
    mu = correlated_noise(rng, dim)
    return {"variables": {"mu": mu}, "generated": {"y": mu + correlated_noise(rng, n_obs, dim)}}


datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulate), N_SIMS, seed=1)

# %% [markdown]
# ## One backend class
#
# Every scenario is a sampling function with its extra arguments. The cache's hash sees both, so
# editing one function refits only its scenario.


# %%
class SamplerBackend(sbc.Backend):
    iid_draws = True

    def __init__(self, sample, **arguments):
        self.sample = sample
        self.arguments = arguments

    def fit(self, generated, *, rng, cores):
        return {"mu": self.sample(generated["y"], rng, **self.arguments)}


def posterior_mean_and_sd(y):
    return y.sum(axis=0) / (len(y) + 1), (len(y) + 1) ** -0.5


def correct(y, rng):
    mean, sd = posterior_mean_and_sd(y)
    return mean + sd * correlated_noise(rng, N_DRAWS, y.shape[1])


# %% [markdown]
# ## The quantities
#
# Three combine the two components, and three read the data too. They are vectorised, so `mu` has a
# leading draw axis. The optional scores compare `y` with 200 observations simulated from each
# draw; they are written for one draw, and take `rng`.


# %%
def log_liks(y, mu):
    """Return the log-likelihood of each observation under each draw, up to a constant."""
    residuals = (y - mu[:, None]) @ inverse_root(y.shape[1])
    return -0.5 * (residuals**2).sum(axis=2)


def joint_log_lik(y, mu):
    return log_liks(y, mu).sum(axis=1)


def energy_score(y, mu, rng):
    simulated = mu + correlated_noise(rng, 200, len(mu))
    to_data = np.linalg.norm(simulated[:, None] - y, axis=2).mean()
    return to_data - 0.5 * np.linalg.norm(simulated[1:] - simulated[:-1], axis=1).mean()


def variogram_score(y, mu, rng):
    def variogram(rows):
        return np.sqrt(np.abs(rows[:, :, None] - rows[:, None]))

    expected = variogram(mu + correlated_noise(rng, 200, len(mu))).mean(axis=0)
    return ((variogram(y) - expected) ** 2).sum(axis=(1, 2)).mean()


quantities = sbc.derived_quantities(
    {
        "sum": lambda mu: mu.sum(axis=1),
        "difference": lambda mu: mu[:, 0] - mu[:, 1],
        "product": lambda mu: mu.prod(axis=1),
        "log_lik": joint_log_lik,
        "log_lik of y[0]": lambda y, mu: log_liks(y[:1], mu)[:, 0],
        "log_lik of y[1]": lambda y, mu: log_liks(y[1:2], mu)[:, 0],
    },
    vectorized=True,
)
scores = sbc.derived_quantities({"energy score": energy_score, "variogram score": variogram_score})
if WITH_SCORES:
    quantities += scores

# %% [markdown]
# ## Running and drawing a scenario
#
# Each gets a rank histogram, an ECDF difference, and two histories that show when the evidence
# arrived: log gamma minus its threshold, which rejects below zero, and the Kolmogorov-Smirnov
# p-value.

# %%
results = {}


def run(backend, datasets=datasets, dquants=quantities):
    return sbc.compute_sbc(datasets, backend, dquants=dquants, cache=OUTPUT / "cache", n_jobs=-1)


def save(figure, name):
    for suffix in ("pdf", "png"):
        figure.savefig(OUTPUT / f"{name.replace(' ', '_')}.{suffix}")
    return figure


def present(name, scenario, **window):
    results[name] = scenario
    print(f"\n== {name} ==\n{scenario.check()}")
    save(scenario.plot_rank_hist(title=name), f"{name} rank_hist")
    save(scenario.plot_ecdf_diff(title=name), f"{name} ecdf_diff")
    save(scenario.plot_log_gamma_history(title=name, **window), f"{name} log_gamma")
    save(scenario.plot_ks_test_history(max_sims=window.get("max_sims"), title=name), f"{name} ks")


present("correct", run(SamplerBackend(correct)))

# %% [markdown]
# ## Prior only
#
# This backend ignores the data. Averaged over datasets the posterior is the prior, so anything
# that depends on `mu` alone has perfectly uniform ranks. The log-likelihoods fail at once.


# %%
def prior_only(y, rng):
    return correlated_noise(rng, N_DRAWS, y.shape[1])


present("prior only", run(SamplerBackend(prior_only)), max_sims=50, ylim=(-20, 6))

# %% [markdown]
# Ranks must also be uniform within any group chosen by the data. Splitting each `mu` by the sign of
# its data mean shows two faults that had cancelled. The groups differ in size.


# %%
def split_by_sign(scenario):
    means = np.array([generated["y"].mean(axis=0) for generated in scenario.datasets.generated])
    stats = scenario.stats[scenario.stats["variable"].isin(["mu[0]", "mu[1]"])]
    positive = means[stats["sim_id"], (stats["variable"] == "mu[1]").astype(int)] > 0
    groups = stats["variable"] + np.where(positive, ", data mean > 0", ", data mean < 0")
    return sbc.plot_ecdf_diff(stats.assign(variable=groups), variables=sorted(set(groups)), ncols=2)


save(split_by_sign(results["prior only"]), "prior only split")

# %% [markdown]
# ## One observation missing
#
# Dropping the first observation gives the right posterior for the rest of the data. Only the
# quantities that read that observation can tell. Among 20 observations it matters less, and the
# joint log-likelihood needs over a thousand simulations.


# %%
def one_missing(y, rng):
    return correct(y[1:], rng)


present("one missing", run(SamplerBackend(one_missing)), max_sims=200)
larger = sbc.generate_datasets(sbc.FunctionGenerator(simulate, n_obs=20), N_SIMS, seed=2)
present("one missing of 20", run(SamplerBackend(one_missing), larger))

# %%
figure = plt.figure(figsize=(8, 6))
for part, name in zip(figure.subfigures(2), ["one missing", "one missing of 20"], strict=True):
    results[name].plot_log_gamma_history(["log_lik", "log_lik of y[0]"], fig=part, title=name)
save(figure, "one missing compared")

# %% [markdown]
# ## Uncorrelated
#
# Both marginals are right, as a mean-field method might manage, so the ranks of `mu[0]` and `mu[1]`
# are uniform. Everything that involves both components fails.


# %%
def uncorrelated(y, rng):
    return rng.normal(*posterior_mean_and_sd(y), (N_DRAWS, y.shape[1]))


present("uncorrelated", run(SamplerBackend(uncorrelated)), max_sims=200)

# %% [markdown]
# ## Small bias
#
# Each fit is shifted by its own random amount. The shift matters most along the direction in which
# the posterior is narrow, so the difference and the joint log-likelihood notice ten times sooner
# than the components do. With more dimensions the log-likelihood is further ahead still.


# %%
def small_bias(y, rng, dim):
    return correct(y, rng) + rng.normal(0, 0.3, dim)


present("small bias", run(SamplerBackend(small_bias, dim=2)))

wide = sbc.generate_datasets(sbc.FunctionGenerator(simulate, dim=5), N_SIMS, seed=3)
totals = {
    "sum": lambda mu: mu.sum(axis=1),
    "sum of abs": lambda mu: np.abs(mu).sum(axis=1),
    "log_lik": joint_log_lik,
}
in_five = run(SamplerBackend(small_bias, dim=5), wide, sbc.derived_quantities(totals, True))
results["small bias in 5 dimensions"] = in_five
save(in_five.plot_log_gamma_history(variables=list(totals)), "small bias 5d log_gamma")

# %% [markdown]
# ## Non-monotone
#
# Here each marginal is bent up when its data mean is positive and down when it is negative, by
# amounts that cancel exactly. The ranks of `mu`, and of any monotone function of it, stay uniform
# for ever. Functions that are not monotone see it. We take 5,000 more simulations and bind them to
# the first 1,000.


# %%
def non_monotone(y, rng):
    mean, sd = posterior_mean_and_sd(y)
    u = ndtr((correct(y, rng) - mean) / sd)
    bend = np.where(mean > 0, 0.75, 0.25)
    return mean + sd * ndtri(np.where(u < 0.5, 2 * bend * u, 1 - 2 * (1 - bend) * (1 - u)))


bent_quantities = sbc.derived_quantities(
    {
        "mu[0] * mean(y[:,0])": lambda y, mu: mu[:, 0] * y[:, 0].mean(),
        "abs(mu[0])": lambda mu: np.abs(mu[:, 0]),
        "product": lambda mu: mu.prod(axis=1),
        "drop": lambda mu: mu[:, 0] - 5 * (mu[:, 0] >= 1),
        "sin(1/mu[0])": lambda mu: np.sin(1 / mu[:, 0]),
        "log_lik": joint_log_lik,
    },
    vectorized=True,
)
more = sbc.generate_datasets(sbc.FunctionGenerator(simulate), 5000, seed=1, start=N_SIMS)
batches = [run(SamplerBackend(non_monotone), part, bent_quantities) for part in (datasets, more)]
present("non-monotone", sbc.bind_results(*batches), ylim=(-30, 8))
save(split_by_sign(results["non-monotone"]), "non-monotone split")

# %% [markdown]
# ## Findings
#
# For each quantity whose own ranks fail, the table gives the number of simulations from which its
# log gamma stays under the threshold. No single quantity is best everywhere, but the joint
# log-likelihood is the only one that sees every fault, given enough simulations. Always include it.

# %%
print("\nQuantities that show the fault, and after how many simulations:")
for name, scenario in results.items():
    history = scenario.log_gamma_history()
    last_clear = history["n_sims"].where(history["log_gamma"] >= history["threshold"], 0)
    since = (last_clear.groupby(history["variable"]).max() + 1).sort_values()
    ok = scenario.check().table.set_index("variable")["ok"]
    seen = [f"{quantity} {n}" for quantity, n in since.items() if not ok[quantity]]
    print(f"  {name}: {'; '.join(seen) or 'none'}")

# %% [markdown]
# The verdict also tests ranks against the data, as the splits by sign did, and ranks the mean and
# spread of each array. With those tests `mu` alone shows every fault here, and the strongest
# finding often points at the cause: the missing observation, for one.

# %%
print("\nThe strongest finding from mu alone:")
for name, scenario in results.items():
    worst = scenario.check(variables="mu").findings.iloc[0]
    found = f"{worst['variable']}, {worst['test']} {worst['covariate']}"
    print(f"  {name}: {'none' if worst['ok'] else found}")
save(results["one missing"].plot_dependence("mu"), "one missing dependence")
print(f"\nThe figures are in {OUTPUT.resolve()}")
