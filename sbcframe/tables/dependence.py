"""Testing each variable's ranks against its own estimate, and against the data."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sbcframe.errors import InputError
from sbcframe.maths import dependence
from sbcframe.maths.arrays import Array
from sbcframe.maths.ranks import keyed_uniforms, text_keys
from sbcframe.tables.autocorrelation import Mixing
from sbcframe.tables.covariates import Covariates, GivenCovariate, given_covariates
from sbcframe.tables.source import Rows, RunContext

ESTIMATE, SPREAD = "estimate", "spread"
SHAPES = {
    "trend": dependence.rising,
    "top 5%": dependence.top,
    "bottom 5%": dependence.bottom,
    "distance from the median": dependence.outlying,
}
COLUMNS = ["variable", "covariate", "shape", "correlation", "p_value", "p_adjusted", "entries"]

# The families' relative shares of the level. Those that have no test give theirs to the others.
_SHARES = {ESTIMATE: 6, "summaries": 5, "numbers": 5, "other shapes": 2.5, SPREAD: 1.5, "given": 5}
_MOST_SHAPED_NUMBERS = 200
_TRUTH_WEIGHT = 3


@dataclass(frozen=True)
class _Family:
    """Covariates that share a part of the level, in each of some shapes."""

    covariates: Covariates
    shapes: tuple[str, ...]


class Dependence:
    """The ranks of the tested variables as normal scores, and all that they are tested against.

    Attributes
    ----------
    scores : ndarray
        Shaped (simulations, variables). Where a rank is missing, this is noise.
    present : ndarray
        Where a rank is not missing.
    covariates : dict of str to Covariates
        The "summaries" and "numbers" of the data, and those "given" by the user.
    """

    def __init__(
        self,
        rows: Rows,
        mixing: Mixing,
        run: RunContext | None,
        sequential: bool = False,
        covariates: Mapping[str, GivenCovariate] | None = None,
        exclude: Collection[str] = (),
    ) -> None:
        self._rows, self._mixing, self._sequential = rows, mixing, sequential
        self._sim_ids, self._positions, by_sim_id = _simulations(rows)
        data = run.data if run and by_sim_id else None
        self.covariates: dict[str, Covariates] = {}
        if exclude and not data:
            raise InputError("exclude names entries of the data, which a table lacks.")
        if data:
            self.covariates["summaries"], self.covariates["numbers"] = data.get(sequential, exclude)
        if covariates is not None:
            if not by_sim_id:
                raise InputError("With covariates, a table needs one row per sim_id and variable.")
            n_sims = len(data.datasets) if data else int(self._sim_ids[-1]) + 1
            self.covariates["given"] = given_covariates(
                covariates, n_sims, data.datasets if data else None
            )
        keys = self._sim_ids
        if data:  # so that the order of the simulations does not matter
            origins = data.datasets.origins
            keys = np.frombuffer(b"".join([origins[i].key[:8] for i in keys.tolist()]), "<u8")
        self.scores, self.present = self._scores(keys)

    def covariate(self, name: str) -> Array:
        """Return one covariate's values for the rows of `scores`. The user's own come first."""
        (found, *_) = (c for c in reversed(self.covariates.values()) if name in c.names)
        return self._values_of(found)[:, found.names.index(name)]

    def column(self, name: str) -> Array:
        """Return a column of the stats table, shaped like `scores`."""
        return self._matrix(self._rows.known(name), np.nan)

    def _values_of(self, covariates: Covariates) -> Array:
        is_whole = len(self._sim_ids) == len(covariates.values)
        return covariates.values if is_whole else covariates.values[self._sim_ids]

    def estimates(self, truth_weight: float = 1) -> Array:
        """Return each posterior mean, with the truth counted as so many effective draws."""
        truth, mean, max_rank = map(self._rows.known, ("simulated_value", "mean", "max_rank"))
        ess = np.where(np.isnan(self._mixing.ess), max_rank, self._mixing.ess)
        with np.errstate(all="ignore"):
            estimates = mean + np.minimum(truth_weight / (ess + 1), 0.5) * (truth - mean)
        # The mean leaves out NaN draws, so where there are any it cannot treat the truth alike.
        usable = np.isfinite(estimates) & (self._rows.known("has_na") != 1)
        return self._matrix(np.where(usable, estimates, np.nan), np.nan)

    def levels(self, n_tested: int) -> dict[str, float]:
        """Return the part of the level that one test of each family gets."""
        sizes = {n: len(f.covariates.names) * len(f.shapes) for n, f in self._families.items()}
        if self._rows.has("simulated_value", "mean"):
            sizes[ESTIMATE] = 1
        total = sum(_SHARES[name] for name in sizes) * n_tested
        return {name: _SHARES[name] / total / size for name, size in sizes.items() if total}

    def tests(self, tested: Array, share: float) -> pd.DataFrame:
        """Return each variable's strongest correlation in each family, with a `share` of alpha."""
        scores, names = self.scores[:, tested], np.array(self._rows.names, object)[tested]
        levels, n_sims = self.levels(len(names)), len(scores)
        found = []
        for family, level in levels.items():
            *described, correlation, squares = (
                self._against_estimates(scores, tested)
                if family == ESTIMATE
                else self._against(
                    dependence.distances(scores) if family == SPREAD else scores,
                    self._families[family],
                )
            )
            if family == SPREAD:
                described[1] = np.full(len(names), SPREAD)
            p = dependence.correlation_p(correlation, squares, n_sims, self._sequential)
            if family == ESTIMATE and self._sequential:  # a Bayes factor for each direction
                p = np.minimum(2 * p, 1)
            adjusted = np.minimum(p / level / share, 1)
            found.append([names, *described[:2], correlation, p, adjusted, described[2]])
        columns = [np.concatenate(parts) for parts in zip(*found, strict=True)]
        return pd.DataFrame(
            dict(zip(COLUMNS, columns, strict=True)) if found else None, columns=COLUMNS
        )

    @cached_property
    def _families(self) -> dict[str, _Family]:
        found = {name: _Family(c, ("trend",)) for name, c in self.covariates.items()}
        if "given" in found:
            found["given"] = _Family(self.covariates["given"], tuple(SHAPES))
        if "numbers" in found:
            summaries, numbers = self.covariates["summaries"], self.covariates["numbers"]
            shaped = summaries
            if len(numbers.names) <= _MOST_SHAPED_NUMBERS:
                shaped = Covariates(
                    summaries.names + numbers.names,
                    summaries.entries + numbers.entries,
                    np.hstack([summaries.values, numbers.values]),
                )
            found["other shapes"] = _Family(shaped, tuple(SHAPES)[1:])
            # A chain's ranks spread with its autocorrelation, which may depend on the data.
            if not self._rows.has("thinned_autocorr"):
                found[SPREAD] = _Family(summaries, ("trend",))
        return {name: family for name, family in found.items() if family.covariates.names}

    def _weights(self, values: Array, shape: Callable[[Array, Array], Array]) -> Array:
        return dependence.weigh(values, shape, self._sequential)

    def _against(self, scores: Array, family: _Family) -> tuple[Array, ...]:
        covariates, values = family.covariates, self._values_of(family.covariates)
        weights = np.hstack([self._weights(values, SHAPES[shape]) for shape in family.shapes])
        columns, correlation, squares = dependence.strongest_correlations(scores, weights)
        shapes, columns = np.divmod(columns, len(covariates.names))
        names, entries = (np.fromiter(x, object) for x in (covariates.names, covariates.entries))
        return (
            names[columns],
            np.array(family.shapes)[shapes],
            entries[columns],
            correlation,
            squares,
        )

    def _against_estimates(self, scores: Array, tested: Array) -> tuple[Array, ...]:
        """Test each direction with the estimate whose Monte Carlo error works against it.

        That error is correlated with the rank, negatively if the truth has no weight in the
        estimate. A weight of one effective draw would cancel it, but the ESS is only roughly known.
        """
        (up, up_squares), (down, down_squares) = (
            dependence.paired_correlations(
                scores, self._weights(self.estimates(weight)[:, tested], dependence.rising)
            )
            for weight in (0, _TRUTH_WEIGHT)
        )
        up, down = up.clip(0), down.clip(None, 0)
        no_entries = np.fromiter([()] * len(up), object)
        described = np.full(len(up), ESTIMATE), np.full(len(up), "trend"), no_entries
        return (
            *described,
            np.where(up > -down, up, down),
            np.where(up > -down, up_squares, down_squares),
        )

    def _scores(self, keys: Array) -> tuple[Array, Array]:
        rows, variables = self._rows, text_keys(self._rows.names)
        rank, max_rank = rows.known("rank"), rows.known("max_rank")
        if (is_low := self._mixing.is_low | ~np.isnan(rows.known("ess_distinct"))).any():
            # The rank among one of the draws, taken at random, is uniform however they stick.
            coin = keyed_uniforms(keys[self._positions], variables[rows.codes], np.ones(1))
            rank = np.where(is_low, coin * max_rank < rank, rank)
            max_rank = np.where(is_low, 1, max_rank)
        known = ~np.isnan(rank)
        rank, max_rank = (self._matrix(np.where(known, x, 0), 0) for x in (rank, max_rank))
        uniforms = keyed_uniforms(keys[:, None], variables)
        return dependence.normal_ranks(rank, max_rank, uniforms), max_rank > 0

    def _matrix(self, values: Array, missing: float) -> Array:
        matrix = np.full((len(self._sim_ids), len(self._rows.names)), missing, float)
        matrix[self._positions, self._rows.codes] = values
        return matrix


def _simulations(rows: Rows) -> tuple[Array, Array, bool]:
    """Return the simulations' numbers, each row's place among them, and whether they are sim_id."""
    if rows.has("sim_id") and rows.stats["sim_id"].dtype.kind in "iu":
        positions, sim_ids = pd.factorize(rows.stats["sim_id"].to_numpy())
        if sim_ids[0] >= 0 and np.bincount(positions * len(rows.names) + rows.codes).max() == 1:
            return sim_ids, positions, True
    positions = pd.Series(rows.codes).groupby(rows.codes).cumcount().to_numpy()
    return np.arange(positions.max() + 1), positions, False
