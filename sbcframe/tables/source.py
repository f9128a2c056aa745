"""Taking a stats table from results or a DataFrame, and choosing its variables."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd

from sbcframe.arguments import describe, listing
from sbcframe.concepts.schema import (
    HIDDEN,
    Variables,
    match_variables,
    shown_label,
    split_attributes,
)
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.tables.covariates import DataCovariates

CDF_COLUMNS = ("cdf_low", "cdf_high")


class HasStats(Protocol):
    """Anything with a stats table, such as `Results`."""

    @property
    def stats(self) -> pd.DataFrame: ...


Source: TypeAlias = HasStats | pd.DataFrame
Selection: TypeAlias = Variables | None


@dataclass(frozen=True)
class RunContext:
    """What a verdict needs to know about a run beyond its stats table."""

    n_sims: int
    n_left_out: int
    n_bad_fits: int
    thin_by_ess: bool
    stop_early: bool
    stopped: bool
    absent: tuple[str, ...]  # true variables that no fit has
    unused_data: tuple[str, ...]  # entries that the backend says its model never reads
    variables: frozenset[str]  # the true variables; other rows are derived quantities
    data: DataCovariates
    array_stats: pd.DataFrame  # the ranks of whole arrays' statistics, such as "mean of theta"
    array_sizes: Mapping[str, int]
    n_draws: Array  # of each fit
    divergent_shares: Array  # of each fit's transitions
    inner_rhats: Array  # each fit's worst R-hat by the backend's own diagnostics, or NaN
    has_modes: Callable[[int, str], bool | None]  # whether a fit's chains mix, but not together
    from_truth: str  # what chains from the truth have checked, if any: "model" or "kernel"
    held: tuple[str, ...]  # the parameters that those could not move
    not_started: list[str]  # why, for each of those that could not start
    contradictions: Mapping[int, list[str]]  # by sim_id


def context_of(x: Source) -> RunContext | None:
    """Return the context of results, or None for a bare table."""
    return None if isinstance(x, pd.DataFrame) else getattr(x, "context", None)


def stats_of(x: Source, columns: Iterable[str]) -> pd.DataFrame:
    """Return the stats table of `x`, which must have a ``variable`` column and `columns`."""
    stats = x if isinstance(x, pd.DataFrame) else getattr(x, "stats", None)
    if not isinstance(stats, pd.DataFrame):
        raise InputError(f"Expected Results or a DataFrame of statistics, not {describe(x)}.")
    lacking = [column for column in ("variable", *columns) if column not in stats]
    if lacking:
        raise InputError(
            f"The table lacks these columns: {listing(lacking)}. It has: {listing(stats, 20)}."
        )
    return stats


@dataclass(frozen=True)
class Rows:
    """The rows of a stats table that belong to the chosen variables, in ``sim_id`` order."""

    stats: pd.DataFrame
    names: list[str]
    codes: Array  # each row's position in `names`
    _columns: dict[str, Array] = field(default_factory=dict, init=False)

    @cached_property
    def labels(self) -> dict[str, str]:
        """Each variable's label by its name: what people read, with coordinates if it has any."""
        labels = dict(zip(self.names, self.names, strict=True))
        if "label" in self.stats:
            first = np.unique(self.codes, return_index=True)
            for code, label in zip(first[0], self.stats["label"].iloc[first[1]], strict=True):
                labels[self.names[code]] = shown_label(self.names[code], label)
        return labels

    def numbers(self, column: str) -> Array:
        """Return a column as floats, with NaN where it is missing."""
        if column not in self._columns:
            try:
                self._columns[column] = self.stats[column].to_numpy(float, na_value=np.nan)
            except (TypeError, ValueError) as error:
                raise InputError(f"The column {column!r} must hold numbers: {error}") from error
        return self._columns[column]

    def known(self, column: str) -> Array:
        """Return a column as `numbers` does, or all NaN if the table lacks it."""
        return self.numbers(column) if column in self.stats else np.full(len(self.codes), np.nan)

    def medians(self, values: Array) -> Array:
        """Return, for each row, the median of the values of its variable."""
        return np.asarray(pd.Series(values).groupby(self.codes).transform("median"))

    def count(self, mask: Array | None = None) -> Array:
        """Count each variable's rows, or those of them in `mask`."""
        codes = self.codes if mask is None else self.codes[mask]
        return np.bincount(codes, minlength=len(self.names))

    def take(self, mask: Array) -> "Rows":
        """Return some of the rows, with the same names."""
        return Rows(self.stats[mask], self.names, self.codes[mask])

    def has(self, *columns: str) -> bool:
        """Tell whether the table has all these columns."""
        return all(column in self.stats for column in columns)


def choose_rows(
    x: Source, columns: Iterable[str], variables: Selection = None, show_hidden: bool = False
) -> Rows:
    """Pick variables as `match_variables` does, in the order given or else as declared.

    Hidden variables are left out unless they are asked for.
    """
    stats = stats_of(x, columns)
    if stats["variable"].hasnans:
        stats = stats.dropna(how="all")
        if stats["variable"].hasnans:
            raise InputError("Some rows of the table have no variable name.")
    if "sim_id" in stats and not stats["sim_id"].is_monotonic_increasing:
        stats = stats.sort_values("sim_id", kind="stable")
    categorical = isinstance(stats["variable"].dtype, pd.CategoricalDtype)
    codes, uniques = pd.factorize(stats["variable"], sort=categorical)
    names = [str(name) for name in uniques.tolist()]
    if variables is not None:
        positions = {name: position for position, name in enumerate(names)}
        chosen = [
            positions[n] for n in match_variables(Rows(stats, names, codes).labels, variables)
        ]
    elif show_hidden:
        chosen = list(range(len(names)))
    else:
        chosen = np.flatnonzero(np.bincount(codes, ~has_attribute(stats, HIDDEN))).tolist()
    if not chosen:
        raise InputError("There are no statistics to use: the table is empty or all hidden.")
    if chosen != list(range(len(names))):
        recoded = np.full(len(names), -1)
        recoded[chosen] = np.arange(len(chosen))
        codes = recoded[codes]
        stats, codes = stats[codes >= 0], codes[codes >= 0]
    return Rows(stats, [names[position] for position in chosen], codes)


def has_attribute(stats: pd.DataFrame, attribute: str) -> Array:
    """Mark the rows whose variable has an attribute."""
    if "attributes" not in stats:
        return np.zeros(len(stats), bool)
    texts = stats["attributes"]
    holders = [text for text in texts.unique() if attribute in split_attributes(str(text))]
    return np.asarray(texts.isin(holders)) if holders else np.zeros(len(stats), bool)
