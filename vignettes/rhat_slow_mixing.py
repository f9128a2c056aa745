# %% [markdown]
# # R-hat and slowly mixing chains
#
# R-hat compares chains with each other, and SBC compares them with the truth. This study, after
# Murphy's "Probabilistic Machine Learning: Advanced Topics", shows two ways in which chains fail
# and which kind of R-hat sees each. It ends with a failure that only SBC sees.
#
# For `M` chains of `N` draws, `B` is `N` times the sample variance of the chain means, `W` is the
# mean of the chains' sample variances, and `V = (N - 1) / N * W + B / N`.
#
# - The **classic** R-hat is `sqrt(V / W)`.
# - The **split** R-hat halves each chain first, so a chain that drifts disagrees with itself.
# - The **rank** R-hat (Vehtari et al. 2021) also replaces the draws by the normal scores of their
#   ranks, and takes the worse of that and a folded version. It is the default here and in ArviZ,
#   and is what the book's notebook calls "split".
#
# That notebook divides `B` by `M` once more than its equations do. We follow the equations, by
# which its printed `B = 17303`, `W = 1.677` and R-hat 3.36 become `B = 34606` and R-hat 4.65.

# %%
import os
from pathlib import Path

import arviz as az
import blackjax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.stats import norm

import sbcframe as sbc
from sbcframe_backends.blackjax import BlackJAXBackend

OUTPUT = Path("output/rhat_slow_mixing")
OUTPUT.mkdir(parents=True, exist_ok=True)
N_SIMS = 100 if os.environ.get("SBC_QUICK") else 500
METHODS = ["classic", "split", "rank"]

# %% [markdown]
# ## The target and the sampler
#
# The target is an equal mixture of `Normal(-4, 1.5)` and `Normal(4, 1.5)`. The sampler is HMC with
# 13 integration steps and no adaptation, in two chains of 1,000 draws.

# %%
TARGET = {"mode": 4.0, "sd": 1.5}


def log_mixture(position, generated):
    x, mode, sd = position["x"], generated["mode"], generated["sd"]
    return jnp.logaddexp(norm.logpdf(x, -mode, sd), norm.logpdf(x, mode, sd)) - jnp.log(2)


def hmc(logdensity, starts, step_size, inverse_mass):
    return BlackJAXBackend(
        logdensity,
        [{"x": start} for start in starts],
        algorithm=blackjax.hmc,
        adapt=False,
        step_size=step_size,
        inverse_mass_matrix=inverse_mass,
        num_integration_steps=13,
        num_warmup=0,
        num_samples=1000,
    )


grid = np.linspace(-10, 10, 401)
figure, ax = plt.subplots(figsize=(6, 3), layout="constrained")
ax.plot(grid, np.exp(log_mixture({"x": grid}, TARGET)))
ax.set(title="The target", xlabel="x", ylabel="Density", ylim=(0, None))
figure.savefig(OUTPUT / "target.png")

# %% [markdown]
# **The random keys below are chosen to show each effect.** Most keys give something in between, so
# `first_fit` tries them in turn, and says how many it took.


# %%
def first_fit(backend, shows_effect):
    for seed in range(5000):
        rng = np.random.default_rng(seed)
        draws = backend.to_draws(backend.fit(TARGET, rng=rng, cores=1), rng=rng)
        if shows_effect(draws["x"]):
            print(f"Key number {seed + 1} shows the effect.")
            return draws
    raise RuntimeError("No key shows the effect.")


def show(draws, name):
    B, W, V = sbc.rhat_components(draws["x"])
    print(f"B = {B:.5g}, W = {W:.4g}, V = {V:.4g}")
    print(", ".join(f"{method} R-hat {sbc.rhat(draws['x'], method):.3f}" for method in METHODS))
    sbc.plot_trace(draws, rhat=METHODS, figsize=(7, 3.2)).savefig(OUTPUT / f"{name}.png")
    print(az.summary(draws.to_arviz()))
    az.plot_trace(draws.to_arviz())
    plt.gcf().savefig(OUTPUT / f"{name}_arviz.png", bbox_inches="tight")


# %% [markdown]
# ## Stationary, but not mixing
#
# Each chain settles in the mode where it started. Alone, either looks perfect. Together they
# disagree, `B` dwarfs `W`, and every R-hat is large. The rank R-hat is the smallest, since ranks
# cannot tell how far apart the modes are.

# %%
stuck = first_fit(hmc(log_mixture, [-5, 5], 0.05, 0.8), lambda x: sbc.rhat(x, "classic") > 3)
show(stuck, "not_mixing")

# %% [markdown]
# ## Mixing, but not stationary
#
# Now the chains trade places. Their means agree, so the classic R-hat is near 1, although each
# chain has crossed between the modes only a few times. The halves of a chain disagree, which the
# split and the rank R-hat see.


# %%
def traded_places(x):
    return x[0, -1] > 0 > x[1, -1] and sbc.rhat(x, "classic") < 1.01 and sbc.rhat(x) > 1.2


swapped = first_fit(hmc(log_mixture, [-4, 4], 0.1, 0.1), traded_places)
show(swapped, "not_stationary")

# %% [markdown]
# ## The same sampler under SBC
#
# Take the mixture as the prior of `x`, and observe only its size: `y ~ Normal(|x|, 0.5)`. The data
# say nothing about the sign, so the posterior has two equal modes, with a deeper valley between.


# %%
def simulate(rng):
    x = rng.normal(rng.choice([-1, 1]) * TARGET["mode"], TARGET["sd"])
    return {"variables": {"x": x}, "generated": {"y": rng.normal(abs(x), 0.5), **TARGET}}


def log_posterior(position, generated):
    log_lik = norm.logpdf(generated["y"], jnp.abs(position["x"]), 0.5)
    return log_mixture(position, generated) + log_lik


datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulate), N_SIMS, seed=1)


def check(backend, name):
    results = sbc.compute_sbc(datasets, backend, n_jobs=1)
    print(results)
    print(f"Median R-hat: {results.stats.rhat.median():.2f}\n")
    results.plot_rank_hist().savefig(OUTPUT / f"sbc_{name}.png")
    return results


# %% [markdown]
# With a chain in each mode, R-hat is large in most fits. Yet the ranks are close to uniform: half
# the draws in each mode happens to be the right answer, which we built in by choosing the starts.
# Unequal modes would undo that luck, so the verdict does not pass chains that disagree.

# %%
apart = check(hmc(log_posterior, [-5, 5], 0.05, 0.8), "apart")

# %% [markdown]
# With both chains in one mode, they agree with each other, and R-hat is content in most fits. But
# half of the true values lie in the mode that they miss, and SBC fails the sampler.

# %%
together = check(hmc(log_posterior, [3, 5], 0.05, 0.8), "together")
missed = int(np.argmin(datasets.variables["x"]))
together.plot_trace(missed, rhat=METHODS, figsize=(7, 3.2)).savefig(OUTPUT / "missed_mode.png")

# %% [markdown]
# ## The fix
#
# No amount of thinning joins the modes. Remove the valley instead: sample the logarithm of the
# size, with its Jacobian, and take the sign from a separate standard normal.


# %%
def log_unfolded(position, generated):
    size = jnp.exp(position["log_size"])
    jacobian = position["log_size"]
    return log_posterior({"x": size}, generated) + jacobian + norm.logpdf(position["side"])


def signed(position, generated):
    return {"x": jnp.sign(position["side"]) * jnp.exp(position["log_size"])}


start = {"log_size": 1.0, "side": 0.0}
backend = BlackJAXBackend(log_unfolded, start, to_variables=signed, target_acceptance_rate=0.95)
fixed = check(backend, "fixed")
