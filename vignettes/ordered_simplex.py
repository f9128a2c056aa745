# %% [markdown]
# # A wrong Jacobian, found with and without fitting
#
# Stan has no type for a simplex whose elements increase, so one has to build it, and supply the
# Jacobian. Modrák et al. use this as their real example, in section 5 of "Simulation-based
# calibration checking for Bayesian computation". We make a slip of the same kind, and look for it
# in two ways.
#
# This needs the `stan` extra and CmdStan. The first run on a machine compiles the program.

# %%
import os
import time
from pathlib import Path

import numpy as np

import sbcframe as sbc
from sbcframe_backends.stan import StanBackend

N_SIMS = 80 if os.environ.get("SBC_QUICK") == "1" else 400
OUTPUT = Path("output/ordered_simplex")
OUTPUT.mkdir(parents=True, exist_ok=True)

# %% [markdown]
# ## The model
#
# The log ratios `v` of three shares to the smallest are positive and ordered, and the softmax turns
# them into shares. The determinant of that map is the product of all four shares, which is
# `exp(sum(v)) / (1 + sum(exp(v)))^4`. With three parameters it is easy to write 3 for that power.
# The power is data here, so that one program serves for the bug and the fix.

# %%
stan_file = OUTPUT / "shares.stan"
stan_file.write_text("""\
data {
  array[4] int<lower=0> y;
  real power;
}
parameters {
  positive_ordered[3] v;
}
transformed parameters {
  vector[4] x = softmax(append_row(0, v));
}
model {
  target += sum(v) - power * log1p(sum(exp(v)));
  x ~ dirichlet(rep_vector(2, 4));
  y ~ multinomial(x);
}
""")
wrong, right = (StanBackend(stan_file, data={"power": power}) for power in (3, 4))
wrong.prepare({})  # compile now, so that the times below leave that out

# %% [markdown]
# ## The simulator
#
# Sorting a symmetric Dirichlet draw needs no Jacobian, so it cannot share the slip. A chain from
# the truth starts at the program's own parameters, so we return `v` too.


# %%
def simulate(rng):
    x = np.sort(rng.dirichlet([2, 2, 2, 2]))
    variables = {"x": x, "v": np.log(x[1:] / x[0])}
    return {"variables": variables, "generated": {"y": rng.multinomial(10, x)}}


datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulate), N_SIMS, seed=1)
dquants = sbc.derived_quantities(
    {"log_lik": lambda x, y: np.log(x) @ y, "log_prior": lambda x: np.log(x).sum(axis=1)},
    vectorized=True,
)


def check(backend):
    started = time.perf_counter()
    results = sbc.compute_sbc(datasets, backend, dquants=dquants, index_base=1)
    print(results.check(), f"\nThat took {time.perf_counter() - started:.0f} s.")
    return results


# %% [markdown]
# ## From the truth

# %%
chains = check(sbc.FromTruth(wrong))
chains.plot_ecdf_diff(["x", "log_lik", "log_prior"]).savefig(OUTPUT / "from_truth.png")

# %% [markdown]
# The smallest share is too low, and so is the log prior, which leans on it. The missing factor is
# just `x[1]`: the program has a Dirichlet(1, 2, 2, 2) prior in disguise.
#
# ## By full SBC

# %%
fits = check(wrong)
fits.plot_ecdf_diff(["x", "log_lik", "log_prior"]).savefig(OUTPUT / "full.png")

sampling = np.mean([fits.draws(i).sample_stats["n_steps"].sum() for i in range(len(fits))])
print(
    f"Gradients per simulation: {chains.backend_diagnostics['n_gradients'].mean():.0f} from the "
    f"truth, and {sampling:,.0f} in a fit, not counting its warm-up."
)

# %% [markdown]
# Both ways see the same fault. This model is so small that starting Stan takes most of the time
# from the truth. In a model of ordinary size, the time follows the gradients.
#
# ## The fix
#
# First the model, which is the quick check to repeat after each edit.

# %%
check(sbc.FromTruth(right))

# %% [markdown]
# Those chains began in the posterior, so they say nothing of whether Stan can find it. One run of
# full SBC settles that.

# %%
check(right).plot_ecdf_diff(["x", "log_lik", "log_prior"]).savefig(OUTPUT / "fixed.png")
