"""Ranks of right and wrong samplers, simulated in plain NumPy for `benchmarks.calibration`."""

import numpy as np
from scipy import stats
from scipy.special import ndtr, ndtri

DRAWS = 99


def count(ranks, max_rank):
    """Turn ranks shaped (variables, n) into counts shaped (variables, max_rank + 1)."""
    cells = ranks + (max_rank + 1) * np.arange(len(ranks))[:, None]
    return np.bincount(cells.ravel(), minlength=len(ranks) * (max_rank + 1)).reshape(len(ranks), -1)


def null_ranks(rng, n_variables, n_sims, max_rank, correlation):
    """Return uniform ranks, shaped (variables, n), with this correlation between variables."""
    shape = n_variables, n_sims
    ranks = rng.integers(max_rank + 1, size=shape, dtype=np.int32)
    if correlation:
        copies = rng.random(shape, dtype=np.float32) < correlation**0.5
        ranks += copies * (rng.integers(max_rank + 1, size=n_sims, dtype=np.int32) - ranks)
    return ranks


def sticky_ranks(rng, shape, coefficient):
    """Return ranks among the draws of a correct, stationary AR(1) chain."""
    truth, draw = rng.normal(size=(2, *shape))
    ranks = np.zeros(shape, dtype=int)
    for _ in range(DRAWS):
        draw = coefficient * draw + np.sqrt(1 - coefficient**2) * rng.normal(size=shape)
        ranks += draw < truth
    return ranks


def faults():
    """Return the chance of each rank under faults of several shapes, by name."""
    u = (np.arange(10_000) + 0.5) / 10_000
    z, rank = ndtri(u), np.arange(DRAWS + 1)

    def given(cdf_at_truth):
        inside = np.clip(cdf_at_truth, 1e-15, 1 - 1e-15)
        return stats.binom.pmf(rank, DRAWS, inside[:, None]).mean(axis=0)

    def posterior(distribution):
        return given(distribution.cdf(distribution.mean() + z * distribution.std()))

    def truth(distribution):
        return given(ndtr((distribution.ppf(u) - distribution.mean()) / distribution.std()))

    uniform = np.full(DRAWS + 1, 1 / (DRAWS + 1))
    return {
        "sd 0.8 times the right one": given(ndtr(z / 0.8)),
        "sd 0.9 times": given(ndtr(z / 0.9)),
        "sd 1.25 times": given(ndtr(z / 1.25)),
        "mean off by 0.1 sd": given(ndtr(z - 0.1)),
        "mean off by 0.25 sd": given(ndtr(z - 0.25)),
        "mean off by 0.5 sd": given(ndtr(z - 0.5)),
        "skewed posterior (skew-normal, 4)": posterior(stats.skewnorm(4)),
        "heavy-tailed posterior (t, 4)": posterior(stats.t(4)),
        "heavy tails missed (t, 4)": truth(stats.t(4)),
        "3% of fits lost on one side": 0.97 * uniform + 0.03 * (rank == 0),
        "two modes for one": given((ndtr((z - 0.8) / 0.6) + ndtr((z + 0.8) / 0.6)) / 2),
        "skew missed (exponential)*": truth(stats.expon()),
        "Laplace posterior*": posterior(stats.laplace()),
        "flat posterior*": posterior(stats.uniform()),
        "10% of fits off by 2 sd*": 0.9 * uniform + 0.1 * given(ndtr(z - 2)),
        "mean off by 0.15 sd, sd 1.1 times*": given(ndtr((z - 0.15) / 1.1)),
    }
