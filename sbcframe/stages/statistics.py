"""From draws and true values to the rows of the stats table."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from sbcframe.concepts.derived import name_clash
from sbcframe.concepts.schema import INF_VALID, NA_VALID, Shape, element_names, join_attributes
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.maths.convergence import convergence
from sbcframe.maths.ranks import (
    EXACT_MAX_RANK,
    keyed_uniforms,
    rank_among,
    rank_from_cdf,
    side_autocorrelation,
    text_keys,
    thinned,
)
from sbcframe.maths.summaries import summarise
from sbcframe.stages.settings import Settings
from sbcframe.tables.source import CDF_COLUMNS

_BEFORE_ATTRIBUTES = (
    *("simulated_value", "rank", "z_score", "mean", "sd", "q5", "median", "q95"),
    *("rhat", "ess_bulk", "ess_tail", "max_rank"),
)
_OPTIONAL = ("thinned_autocorr", *CDF_COLUMNS)

Signature: TypeAlias = tuple[tuple[str, Shape, tuple[str, ...]], ...]  # names, shapes, attributes


@dataclass(frozen=True)
class Elements:
    """The scalars that one fit ranks, each of which gets a row of the stats table."""

    names: tuple[str, ...]
    attributes: tuple[tuple[str, ...], ...]
    tie_keys: Array  # these do not depend on index_base

    def have(self, attribute: str) -> Array:
        """Mark the elements that have an attribute."""
        return np.array([attribute in tags for tags in self.attributes])


@functools.lru_cache(maxsize=16)
def elements_of(signature: Signature, index_base: int) -> Elements:
    """List the elements of the variables and quantities."""
    names: list[str] = []
    from_zero: list[str] = []
    attributes: list[tuple[str, ...]] = []
    for name, shape, tags in signature:
        names += element_names(name, shape, index_base)
        from_zero += element_names(name, shape)
        attributes += [tags] * (len(names) - len(attributes))
    if not names:
        raise InputError("There is nothing to rank: all the shared variables are empty.")
    name, uses = Counter(names).most_common(1)[0]
    if uses > 1:
        raise name_clash(name, "an array element and another variable or quantity")
    return Elements(tuple(names), tuple(attributes), text_keys(from_zero))


@dataclass(frozen=True, eq=False)
class Block:
    """The statistics of fits with the same elements: each column is shaped (fits, elements)."""

    elements: Elements
    columns: dict[str, Array]


def fit_statistics(
    truth: Array,
    draws: Array,
    cdf: Array | None,
    keys: Array,
    elements: Elements,
    settings: Settings,
) -> dict[str, Array]:
    """Compute the columns for many fits at once.

    `truth` is (fits, elements), `draws` (fits, elements, chains, draws), `cdf` (fits, elements, 2)
    with NaN where it is unknown, and `keys` has one integer per fit for breaking ties.
    """
    shape = truth.shape
    truth, draws = truth.ravel(), draws.reshape(truth.size, *draws.shape[2:])
    joined = draws.reshape(truth.size, -1)
    na_valid = np.tile(elements.have(NA_VALID), shape[0])
    has_na = np.isnan(truth) | np.isnan(joined).any(axis=1)
    uniforms = keyed_uniforms(keys[:, None], elements.tie_keys).ravel()
    kept = thinned(draws, settings.thin_ranks, settings.ensure_num_ranks_divisor)
    columns = summarise(joined, na_valid)
    columns["rank"] = np.where(has_na & ~na_valid, np.nan, rank_among(truth, kept, uniforms))
    columns["max_rank"] = np.full(truth.size, kept.shape[1])
    with np.errstate(all="ignore"):
        columns["z_score"] = (truth - columns["mean"]) / columns["sd"]
    if settings.iid_draws:
        columns["rhat"] = np.ones(truth.size)
        columns["ess_bulk"] = columns["ess_tail"] = np.full(truth.size, float(joined.shape[1]))
    else:
        finite = _made_finite(draws, na_valid, np.tile(elements.have(INF_VALID), shape[0]))
        columns["rhat"], columns["ess_bulk"], columns["ess_tail"] = convergence(finite)
        columns["thinned_autocorr"] = side_autocorrelation(kept)
    if cdf is not None:
        low, high = columns["cdf_low"], columns["cdf_high"] = cdf.reshape(-1, 2).T
        exact = ~np.isnan(low) & ~np.isnan(truth)
        columns["rank"][exact] = rank_from_cdf(low, high, uniforms)[exact]
        columns["max_rank"][exact] = EXACT_MAX_RANK
    columns |= {"simulated_value": truth, "has_na": has_na}
    return {name: column.reshape(shape) for name, column in columns.items()}


def _made_finite(draws: Array, na_valid: Array, inf_valid: Array) -> Array:
    """Put expected NaNs and infinities just beyond the other draws, in the order of the ranks."""
    rows = np.flatnonzero(na_valid | inf_valid)
    if not rows.size:
        return draws
    part = draws[rows]
    finite = np.isfinite(part)
    step = 1 + np.abs(part, where=finite, out=np.zeros_like(part)).max((1, 2), keepdims=True)
    infinite = np.isinf(part) & inf_valid[rows, None, None]
    part = np.where(infinite, np.sign(part) * step, part)
    draws = draws.copy()
    draws[rows] = np.where(np.isnan(part) & na_valid[rows, None, None], -2 * step, part)
    return draws


def assemble(rows: Sequence[tuple[Block, int] | None]) -> pd.DataFrame:
    """Make the stats table from each simulation's place in a block, or None if it failed."""
    places: dict[Block, list[tuple[int, int]]] = {}
    for sim_id, found in enumerate(rows):
        if found:
            places.setdefault(found[0], []).append((sim_id, found[1]))
    names: list[str] = []
    attributes: list[str] = []
    codes_of: dict[object, Array] = {}
    id_parts, code_parts, fits = [], [], {}
    for block, pairs in places.items():
        elements = block.elements.names, block.elements.attributes
        if elements not in codes_of:
            codes_of[elements] = len(names) + np.arange(len(block.elements.names))
            names += block.elements.names
            attributes += map(join_attributes, block.elements.attributes)
        own_ids, own_fits = np.array(pairs).T
        is_whole = np.array_equal(own_fits, np.arange(len(block.columns["rank"])))
        fits[block] = slice(None) if is_whole else own_fits
        id_parts.append(np.repeat(own_ids, len(block.elements.names)))
        code_parts.append(np.tile(codes_of[elements], len(pairs)))
    sim_ids = _joined(id_parts, np.int64)
    order = slice(None) if (np.diff(sim_ids) >= 0).all() else np.argsort(sim_ids, kind="stable")
    codes = _joined(code_parts, np.int64)[order]

    def column(name: str, dtype: type = float) -> Array:
        parts = [
            b.columns.get(name, np.broadcast_to(np.nan, b.columns["rank"].shape))[chosen]
            for b, chosen in fits.items()
        ]
        return _joined(parts, dtype)[order]

    table = {"sim_id": sim_ids[order], "variable": pd.Index(names, dtype=str).take(codes)}
    table |= {
        name: column(name, int if name == "max_rank" else float) for name in _BEFORE_ATTRIBUTES
    }
    table |= {
        "attributes": pd.Index(attributes, dtype=str).take(codes),
        "has_na": column("has_na", bool),
    }
    table |= {name: column(name) for name in _OPTIONAL if any(name in b.columns for b in fits)}
    if not np.isnan(table["rank"]).any():
        table["rank"] = table["rank"].astype(np.int64)
    return pd.DataFrame(table, copy=False)


def _joined(parts: list[Array], dtype: type) -> Array:
    return np.concatenate([np.empty(0, dtype), *parts], axis=None)
