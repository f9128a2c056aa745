"""A chain through the true values, at a uniformly random place in it.

The truth is a draw from the posterior. If a kernel leaves that posterior unchanged, and its
reversal runs the other way, the truth's rank in the chain is uniform however slowly it mixes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbcframe.arguments import whole_number
from sbcframe.concepts.backend import OFFSET, TruthBackend
from sbcframe.concepts.draws import Draws
from sbcframe.maths.arrays import Array
from sbcframe.maths.movement import FEWEST_DRAWS


@dataclass(frozen=True)
class ChainFit:
    """One chain without the truth. The statistic ``offset`` counts the places from there."""

    draws: Draws
    diagnostics: dict[str, Any]


class ChainBackend(TruthBackend):
    """Keeps `draws` states of a chain, `thin` iterations apart."""

    def __init__(self, draws: int, thin: int) -> None:
        self.draws = whole_number("draws", draws, FEWEST_DRAWS)
        self.thin = whole_number("thin", thin, 1)

    def sides(self, rng: np.random.Generator) -> tuple[int, int]:
        """Choose how many states come before the truth, and how many after it."""
        n_before = int(rng.integers(self.draws + 1))
        return n_before, self.draws - n_before

    def chain_fit(
        self, variables: Mapping[str, Array], n_before: int, diagnostics: dict[str, Any]
    ) -> ChainFit:
        """Make a fit from arrays shaped (draws, *shape), in the order of the chain."""
        offsets = np.delete(np.arange(self.draws + 1) - n_before, n_before)
        arrays = {name: values[None] for name, values in variables.items()}
        return ChainFit(Draws(arrays, {OFFSET: offsets[None]}), diagnostics)

    def to_draws(self, fit: ChainFit, *, rng: np.random.Generator) -> Draws:
        return fit.draws

    def diagnostics(self, fit: ChainFit, *, output: str, warnings: str) -> dict[str, Any]:
        return fit.diagnostics
