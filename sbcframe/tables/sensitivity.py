"""How large a fault a pass could have missed."""

import math

import numpy as np
import pandas as pd

from sbcframe.maths.dependence import detectable_correlation
from sbcframe.maths.sensitivity import detectable_scale, detectable_shift
from sbcframe.tables.autocorrelation import allow_for
from sbcframe.tables.dependence import ESTIMATE, SPREAD
from sbcframe.tables.rejections import DEPENDENCE_SHARE, Rejections

_GROSS_SHIFT = 1.0  # in posterior standard deviations
_SLOW_MOVEMENT = 0.5
_SEQUENTIAL_COST = 30  # the anytime-valid tests are about as sensitive as the others at level / 30


class Sensitivity:
    """The faults that the weakest of the tested variables would show four times in five."""

    def __init__(self, found: Rejections) -> None:
        self._found, ranks, tested = found, found.ranks, found.tested
        self._alpha = found.alpha / (_SEQUENTIAL_COST if found.sequential else 1)
        self._level = self._alpha * found.own_share / len(ranks.names)
        self._n_sims, grids = int(ranks.n_sims[tested].min()), ranks.max_ranks.copy()
        if (grids[ranks.codes] != ranks.given_max_ranks).any():
            lower = pd.Series(ranks.given_max_ranks).groupby(ranks.codes).quantile(0.25, "lower")
            grids[lower.index] = np.minimum(grids[lower.index], lower)
        self._max_rank = int(grids[tested].min())
        # Draws with too low an ESS are worth at least one.
        self._is_sticky = bool(
            (found.rows.count(found.mixing.is_low) > ranks.n_sims / 4)[tested].any()
        )
        self._useful_draws = 1 if self._is_sticky else self._max_rank
        self._movement = float(found.movement[tested].min())
        self._shift = (
            detectable_shift(self._n_sims, self._useful_draws, self._level) / self._movement
        )

    def problem(self) -> str:
        """Say so if the run is too small to mean anything."""
        if self._shift <= _GROSS_SHIFT:
            return ""
        draws = "dependent draws" if self._is_sticky else f"max_rank {self._max_rank:,}"
        advice = "Run more, or take more draws." if self._useful_draws < 9 else "Run more."
        if self._movement < _SLOW_MOVEMENT:
            slowest = np.where(self._found.tested, self._found.movement, 1).argmin()
            draws = f"slow chains for {list(self._found.rows.labels.values())[slowest]}"
            advice = "Run more, or raise thin= in FromTruth or KernelCheck."
        return (
            f"Too few simulations: with {self._n_sims:,} ({draws}), even a bias of a whole "
            f"posterior sd could go unseen. {advice}"
        )

    def __str__(self) -> str:
        # Dependent draws make a posterior look narrow, which can cancel its being too wide.
        level = allow_for(
            np.array(self._level), -self._found.mixing.shift[self._found.tested].max()
        )
        low, high = detectable_scale(self._n_sims, self._max_rank, max(float(level), 1e-300))
        low, high = low ** (1 / self._movement), high ** (1 / self._movement)
        widths = f"a posterior sd {low:.2f} to {high:.2f} times the right one"
        if self._is_sticky or not low:
            widths = "any error in the posterior sd"
        elif not np.isfinite(high):
            widths = f"a posterior sd over {low:.2f} times the right one"
        return (
            f"The run could have missed a bias under {self._shift:.2g} posterior sd, or {widths}, "
            "if that is the same in every fit and the posterior is roughly normal."
            f"{self._trends()} Other errors, such as in correlations, may show only in a derived "
            "quantity."
        )

    def _trends(self) -> str:
        found = self._found
        levels = found.dependence.levels(int(found.tested.sum()))
        trends = [level for name, level in levels.items() if name not in ("other shapes", SPREAD)]
        if not trends:
            return ""
        limit = detectable_correlation(self._n_sims, self._alpha * DEPENDENCE_SHARE * min(trends))
        limit *= math.sqrt(1 + 2.1 / self._useful_draws)  # the noise in a rank among few draws
        limit /= self._movement
        what = (
            "the estimate"
            if list(levels) == [ESTIMATE]
            else "the estimate or a simple summary of the data"
        )
        size = f"a correlation under {limit:.2g}" if limit < 0.9 else "any correlation"
        return f" It could have missed {size} between ranks and {what}."
