# %% [markdown]
# # Reading rank plots, and what SBC cannot see
#
# A rank counts the draws below the truth. So low ranks mean that the posterior lies too high, and
# ranks at both ends mean that it is too narrow to reach the truth.

# %%
from pathlib import Path

import numpy as np

import sbcframe as sbc

OUTPUT = Path("output/reading_rank_plots")
OUTPUT.mkdir(parents=True, exist_ok=True)

faults = ["too narrow", "too wide", "too high", "too low"]
gallery = {fault: sbc.example_results(fault, n_sims=400) for fault in faults}
sbc.plot_rank_hist(gallery, "mu").savefig(OUTPUT / "histograms.png")

# %% [markdown]
# A histogram depends on its bins. The ECDF difference does not: it is the share of ranks below each
# point, minus the share expected. A bias gives one hump, and a wrong width gives a wave. The
# coverage plot says what that costs: how far a 90% interval is from holding 90% of the truths.

# %%
sbc.plot_ecdf_diff(gallery, "mu").savefig(OUTPUT / "ecdf_diff.png")
sbc.plot_coverage_diff(gallery, "mu").savefig(OUTPUT / "coverage.png")

# %% [markdown]
# ## Bands are for one variable
#
# Of 200 correct variables, about 10 leave their 95% band. The verdict corrects for that, and the
# overview shows all of them at once.

# %%
rng = np.random.default_rng(1)
theta = rng.normal(size=(300, 200))
draws = rng.normal(rng.normal(theta)[:, None] / 2, 0.5**0.5, (300, 99, 200))
many = sbc.results_from_draws({"theta": theta}, {"theta": draws}, iid_draws=True)
table = many.check().table
print((table["log_gamma"] < table["threshold"]).sum(), "of 200 leave their band.")
print(many.check())
many.plot_overview().savefig(OUTPUT / "overview.png")

# %% [markdown]
# ## Flat ranks are not enough
#
# A fit that ignores the data and returns the prior has uniform ranks. But they are high where the
# data are high, and low where they are low. The verdict tests for that, and the plot shows it.

# %%
prior = sbc.example_results("prior only")
print(prior.check(variables=["mu", "sigma"]))
prior.plot_ecdf_diff(["mu", "sigma"]).savefig(OUTPUT / "flat.png")
prior.plot_dependence(["mu", "sigma"]).savefig(OUTPUT / "dependence.png")

# %% [markdown]
# ## What SBC cannot see
#
# **A small fault**, with few simulations. This posterior sd is 5% too small. The fault that a run
# could miss shrinks with the square root of its size.


# %%
def simulate(rng):
    mu = rng.normal()
    return {"variables": {"mu": mu}, "generated": {"y": rng.normal(mu)}}


def fit(generated, rng, scale=1.0, limit=np.inf):
    return {"mu": rng.normal(np.clip(generated["y"], -limit, limit) / 2, scale * 0.5**0.5, 99)}


datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulate), 8000, seed=1)
slightly_narrow = sbc.compute_sbc(datasets, sbc.FunctionBackend(fit, True, scale=0.95))
print(slightly_narrow[:100].check())
print(slightly_narrow.check())

# %% [markdown]
# **A fault where the prior rarely goes.** This backend is badly wrong for `|y| > 4`, which is one
# dataset in 200. If your real data lie there, use posterior SBC (`posterior_sbc.py`).

# %%
print(sbc.compute_sbc(datasets[:1000], sbc.FunctionBackend(fit, True, limit=4)).check())

# %% [markdown]
# **A mistake made on both sides.** SBC shows that the simulator and the fit agree. If both come
# from one model definition, it checks the sampler and not that definition, so write the simulator
# separately where you can.
#
# **Whether the model suits your data.** No real data entered any of this. That is a question for
# posterior predictive checks.
