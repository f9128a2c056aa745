"""Model-averaged draws, from fits that differ in their chains, draws and autocorrelation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sbcframe.bayes_factors.variables import averaged, model_variables, prefixed
from sbcframe.concepts.backend import Backend
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.schema import Shape
from sbcframe.maths.arrays import Array
from sbcframe.maths.convergence import convergence
from sbcframe.stages.fit import draws_of, unweighted
from sbcframe.tables.autocorrelation import has_low_ess

# A model this improbable gives too few of the draws for its autocorrelation to bend ranks.
_NEGLIGIBLE_PROBABILITY = 0.01
_TRUSTED_ESS = 20


@dataclass(frozen=True)
class OwnDraws:
    """One model's draws, with the worst R-hat and ESS of its variables (NaN if not computed)."""

    draws: Draws
    thin_ranks: int
    max_rhat: float
    min_ess_bulk: float
    min_ess_tail: float

    @classmethod
    def of(
        cls, backend: Backend, fit: Any, shapes: Mapping[str, Shape], rng: np.random.Generator
    ) -> Self:
        """Read a fit, keeping the variables that its model's generator has."""
        read = unweighted(draws_of(backend, fit, shapes, rng), "BayesFactorBackend")
        draws = Draws({name: read[name] for name in shapes if name in read}, read.sample_stats)
        if backend.iid_draws:
            return cls(draws, backend.default_thin_ranks, np.nan, np.nan, np.nan)
        rhat, bulk, tail = convergence(draws.by_element())
        worst = np.fmax.reduce(rhat), np.fmin.reduce(bulk), np.fmin.reduce(tail)
        return cls(draws, backend.default_thin_ranks, *map(float, worst))

    def n_ranked(self, matters: bool) -> int:
        """Return how many of the draws are far enough apart to be ranked.

        Picking a model for each draw shuffles the chains together, which can hide one model's
        autocorrelation from the verdict. So here too low an ESS must cost draws at once.
        """
        count = self.draws.n_chains * math.ceil(self.draws.n_draws / self.thin_ranks)
        low = has_low_ess(np.array(count), np.array(self.min_ess_bulk), self.min_ess_tail)
        if not (low and matters):
            return count
        ess = np.fmin(self.min_ess_bulk, self.min_ess_tail)
        if ess < _TRUSTED_ESS:  # it may be far lower still, but chains are independent
            return self.draws.n_chains
        # At most half the ESS, and a power of two so that few grids of ranks arise.
        return int(2 ** math.floor(math.log2(ess / 2)))


def average_draws(
    fits: Sequence[OwnDraws | None],
    shapes: Sequence[Mapping[str, Shape]],
    probs: Array,
    thin_ranks: int,
    rng: np.random.Generator,
) -> Draws:
    """Spread the same number of draws evenly over each fit, then pick a model for each draw.

    Every `thin_ranks`-th of them is at least as far from the next as its own backend asks.
    """
    present = [(fit, prob) for fit, prob in zip(fits, probs, strict=True) if fit]
    n_ranked = min(
        (fit.n_ranked(prob > _NEGLIGIBLE_PROBABILITY) for fit, prob in present), default=1000
    )
    n_chains = min(max((fit.draws.n_chains for fit, _ in present), default=1), n_ranked)
    size = min([n_ranked * thin_ranks, *(f.draws.n_chains * f.draws.n_draws for f, _ in present)])
    size -= size % n_chains
    parts = [{n: _spread(v, size) for n, v in fit.draws.items()} if fit else {} for fit in fits]
    # NaN means "not in this model", so it cannot also stand for a variable that a fit leaves out.
    unfitted = [n for own, part in zip(shapes, parts, strict=True) for n in own if n not in part]
    model = rng.choice(len(fits), size, p=probs)
    values = model_variables(model, len(fits)) | averaged(model, parts, unfitted)
    for k, part in enumerate(parts):
        values |= prefixed(k, part)
    layout = n_chains, size // n_chains
    return Draws({name: value.reshape(layout + value.shape[1:]) for name, value in values.items()})


def _spread(draws: Array, size: int) -> Array:
    """Take evenly spaced draws from (chains, draws, ...), chain after chain."""
    total = draws.shape[0] * draws.shape[1]
    spread: Array = draws.reshape(total, *draws.shape[2:])[np.arange(size) * total // size]
    return spread
