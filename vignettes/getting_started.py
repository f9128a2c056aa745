# %% [markdown]
# # Getting started
#
# You have written code that computes a posterior. Is it right? Simulation-based calibration finds
# out without knowing the answer: simulate a truth and data, fit, and see where the truth falls
# among the draws. Over many simulations, every rank must be equally likely.
#
# Our model is a Poisson rate with a Gamma(shape 15, rate 5) prior and 10 counts.

# %%
from pathlib import Path

import numpy as np

import sbcframe as sbc

OUTPUT = Path("output/getting_started")


def simulate(rng, n):
    rate = rng.gamma(15, 1 / 5)
    return {"variables": {"rate": rate}, "generated": {"y": rng.poisson(rate, n)}}


datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulate, n=10), 300, seed=1)
datasets

# %% [markdown]
# A backend turns one dataset into draws. The posterior here is Gamma too, so we sample it directly.
# We also rank the log-likelihood, which sees faults that the variables alone can miss.


# %%
class GammaPosterior(sbc.Backend):
    iid_draws = True

    def fit(self, generated, *, rng, cores):
        y = generated["y"]
        return {"rate": rng.gamma(15 + y.sum(), 1 / (1 / 5 + len(y)), 100)}


dquants = sbc.derived_quantities({"log_lik": lambda y, rate: np.sum(y * np.log(rate) - rate)})
results = sbc.compute_sbc(datasets, GammaPosterior(), dquants=dquants, cache=OUTPUT / "cache")
print(results)

# %% [markdown]
# It fails: the posterior of `rate` is too high, and shrinks too little. The plots agree.
# Nearly every truth lies below its draws, and the estimates sit above the diagonal.

# %%
results.plot_rank_hist().savefig(OUTPUT / "wrong_ranks.png")
results.plot_sim_estimated("rate").savefig(OUTPUT / "wrong_estimates.png")

# %% [markdown]
# NumPy's Gamma takes a scale, and the backend added the prior's scale, 1/5, where its rate belongs.
# With that fixed, the cache sees the edit and refits. At the default level a right fit still fails
# one run in twenty, so where we expect a pass we use a level of 0.001, as a test suite should.


# %%
class GammaPosterior(sbc.Backend):
    iid_draws = True

    def fit(self, generated, *, rng, cores):
        y = generated["y"]
        return {"rate": rng.gamma(15 + y.sum(), 1 / (5 + len(y)), 100)}


results = sbc.compute_sbc(datasets, GammaPosterior(), dquants=dquants, cache=OUTPUT / "cache")
print(results.summary(alpha=0.001))
results.plot_ecdf_diff().savefig(OUTPUT / "right_ecdf.png")

# %% [markdown]
# A pass says how large a fault could still hide. To narrow that, add simulations: the first 300
# come from the cache. Since this is a second look, we use the test that allows any number of them.
# The last line is what belongs in a test suite.

# %%
datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulate, n=10), 1000, seed=1)
results = sbc.compute_sbc(datasets, GammaPosterior(), dquants=dquants, cache=OUTPUT / "cache")
print(results.check(alpha=0.001, sequential=True))
print("The report is", results.report(OUTPUT / "report.html"))
results.assert_calibrated(alpha=0.001)
