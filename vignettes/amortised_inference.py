# %% [markdown]
# # Checking a neural posterior
#
# An amortised network is trained once, and then gives draws for any dataset at almost no cost. So
# SBC can afford many simulations, and needs no backend: truths, data and draws are plain arrays.
#
# A source lies at `(east, north)`, anywhere in a square. A sensor in the middle reports its
# distance, with noise. The posterior is a ring. This vignette needs scikit-learn.

# %%
import os
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

import sbcframe as sbc

OUTPUT = Path("output/amortised_inference")
OUTPUT.mkdir(parents=True, exist_ok=True)
N_TRAINING = 60_000 if os.environ.get("SBC_QUICK") == "1" else 150_000
N_SIMS, N_DRAWS, N_BINS = 1000, 99, 20
rng = np.random.default_rng(1)


def simulate(n):
    east, north = rng.uniform(-1, 1, (2, n))
    return east, north, rng.normal(np.hypot(east, north), 0.15)


# %% [markdown]
# ## The network
#
# It gives the density of one coordinate as a histogram, whose heights are a function of its inputs.


# %%
class HistogramNetwork:
    def __init__(self, target, inputs, epochs=20, learning_rate=0.002):
        self.network = MLPClassifier(
            (32, 32),
            batch_size=400,
            learning_rate_init=learning_rate,
            max_iter=epochs,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.network.fit(np.stack(inputs, -1), ((target + 1) / 2 * N_BINS).astype(int))

    def draw(self, *inputs):
        """Return one draw for each element of the inputs, which all have one shape."""
        heights = self.network.predict_proba(np.stack(inputs, -1).reshape(-1, len(inputs)))
        bins = (heights.cumsum(axis=1)[:, :-1] < rng.random((len(heights), 1))).sum(axis=1)
        return (2 * (bins + rng.random(len(bins))) / N_BINS - 1).reshape(inputs[0].shape)


east, north, distance = simulate(N_TRAINING)

# %% [markdown]
# The check takes new simulations, which the network has not seen. A network's draws are
# independent, and `iid_draws=True` says so.

# %%
true_east, true_north, observed = simulate(N_SIMS)
for_each_draw = np.repeat(observed[:, None], N_DRAWS, axis=1)


def rank(east_draws, north_draws):
    return sbc.results_from_draws(
        {"east": true_east, "north": true_north},
        {"east": east_draws, "north": north_draws},
        generated={"distance": observed},
        iid_draws=True,
    )


# %% [markdown]
# ## Undertrained
#
# After one slow epoch the network has hardly left the prior. Its ranks are about uniform, as the
# prior's are, and it has the right centre for every dataset. But the ranks spread out as the
# distance grows, and the verdict says so.

# %%
hasty = [HistogramNetwork(x, [distance], epochs=1, learning_rate=1e-4) for x in (east, north)]
undertrained = rank(*(network.draw(for_each_draw) for network in hasty))
print("== Undertrained ==", undertrained.check(), sep="\n")
undertrained.plot_dependence("east").savefig(OUTPUT / "undertrained.png")

# %% [markdown]
# ## Too simple
#
# Now both networks are trained well, but each coordinate is drawn without regard to the other.
# The marginals are about right, and so is the correlation, which is 0 on a ring. The variables'
# own ranks cannot show this error.

# %%
east_network = HistogramNetwork(east, [distance])
east_draws = east_network.draw(for_each_draw)
too_simple = rank(east_draws, HistogramNetwork(north, [distance]).draw(for_each_draw))
print("\n== Too simple ==", too_simple.check(0.04), sep="\n")

# %% [markdown]
# A learned quantity can. It trains classifiers to tell truths from draws on half of the
# simulations, and ranks their scores on the other half. We look twice, so the two verdicts share
# the level of 0.05: 0.04 for the variables, and 0.01 here.
#
# The scores are high where the draws are too rare, so the truth's ranks pile up at the top, and the
# verdict calls the draws of the score "too low".


# %%
def with_learned_quantity(results):
    half = len(results) // 2
    return results[half:].recompute(sbc.learned_quantity(results[:half]))


learned = with_learned_quantity(too_simple)
print(learned.check(0.01))
learned.plot_rank_hist().savefig(OUTPUT / "too_simple.png")

# %% [markdown]
# ## Autoregressive
#
# The cure is to draw `north` given `east`. The classifiers are trained anew, since they must look
# for this network's errors. A pass says how large an error it could have missed: no network is
# exact, and enough simulations would fail this one too.

# %%
north_network = HistogramNetwork(north, [distance, east])
autoregressive = rank(east_draws, north_network.draw(for_each_draw, east_draws))
print("\n== Autoregressive ==", autoregressive.check(0.04), sep="\n")
print(with_learned_quantity(autoregressive).check(0.01))

# %% [markdown]
# The draws for distances near 0.7 show what was wrong.

# %%
near = np.flatnonzero(abs(observed - 0.7) < 0.02)
figure, axes = plt.subplots(1, 3, figsize=(10, 4), sharey=True, layout="constrained")
shown = {"undertrained": undertrained, "too simple": too_simple, "autoregressive": autoregressive}
for panel, (name, results) in zip(axes, shown.items(), strict=True):
    points = [np.ravel([results.draws(i)[x] for i in near]) for x in ("east", "north")]
    panel.scatter(*points, s=2, alpha=0.4)
    panel.set(title=name, xlabel="east", aspect="equal")
axes[0].set_ylabel("north")
figure.savefig(OUTPUT / "draws.png")
print(f"\nThe figures are in {OUTPUT.resolve()}")
