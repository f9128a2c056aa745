"""From draws and true values to the rows of the stats table."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sbcframe.concepts.derived import name_clash
from sbcframe.concepts.schema import (
    INF_VALID,
    NA_VALID,
    Shape,
    array_name,
    element_names,
    join_attributes,
)
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.maths.convergence import convergence
from sbcframe.maths.movement import movement
from sbcframe.maths.ranks import (
    EXACT_MAX_RANK,
    distinct_ess,
    keyed_uniforms,
    rank_among,
    rank_from_cdf,
    side_autocorrelation,
    text_keys,
    thinned,
)
from sbcframe.maths.summaries import summarise
from sbcframe.maths.weights import Weights
from sbcframe.stages import arrays
from sbcframe.stages.settings import Settings
from sbcframe.tables.autocorrelation import has_low_ess, spacing_for
from sbcframe.tables.source import CDF_COLUMNS

_COLUMNS = (
    *("simulated_value", "rank", "z_score", "mean", "sd", "q5", "median", "q95"),
    *("rhat", "ess_bulk", "ess_tail", "max_rank", "attributes", "has_na"),
)
_TYPES = {"max_rank": int, "has_na": bool}
_OPTIONAL = ("thinned_autocorr", *CDF_COLUMNS, "ess_distinct", "movement", "unseen_mass")
_SHORTEST_CHAIN = 20  # whose ESS is worth going by
_FEWEST_PARTICLES = 5  # fewer distinct draws are a point estimate

Signature: TypeAlias = tuple[tuple[str, Shape, tuple[str, ...]], ...]  # names, shapes, attributes


@dataclass(frozen=True)
class Elements:
    """The scalars that one fit ranks, each of which gets a row of the stats table."""

    names: tuple[str, ...]
    attributes: tuple[tuple[str, ...], ...]
    tie_keys: Array  # these do not depend on index_base
    arrays: tuple[slice, ...] = ()  # where those with several elements lie

    @functools.cached_property
    def array_statistics(self) -> "Elements":
        """The statistics of the whole arrays, as the rows of a table of their own."""
        pairs = [(kind, own.start) for own in self.arrays for kind in arrays.STATISTICS]
        names = tuple(f"{kind} of {array_name(self.names[first])}" for kind, first in pairs)
        return Elements(
            names, tuple(self.attributes[first] for _, first in pairs), text_keys(names)
        )

    def have(self, attribute: str) -> Array:
        """Mark the elements that have an attribute."""
        return np.array([attribute in tags for tags in self.attributes])


@functools.lru_cache(maxsize=16)
def elements_of(signature: Signature, index_base: int) -> Elements:
    """List the elements of the variables and quantities."""
    names: list[str] = []
    from_zero: list[str] = []
    attributes: list[tuple[str, ...]] = []
    places = []
    for name, shape, tags in signature:
        if math.prod(shape) > 1:
            places.append(slice(len(names), len(names) + math.prod(shape)))
        names += element_names(name, shape, index_base)
        from_zero += element_names(name, shape)
        attributes += [tags] * (len(names) - len(attributes))
    if not names:
        raise InputError("There is nothing to rank: all the shared variables are empty.")
    name, uses = Counter(names).most_common(1)[0]
    if uses > 1:
        raise name_clash(name, "an array element and another variable or quantity")
    return Elements(tuple(names), tuple(attributes), text_keys(from_zero), tuple(places))


@dataclass(frozen=True, eq=False)
class Block:
    """The statistics of fits with the same elements: each column is shaped (fits, elements)."""

    elements: Elements
    columns: dict[str, Array]


Place: TypeAlias = tuple[tuple[Block, Block], int]  # what `fit_statistics` returns, and a row


def fit_statistics(
    truth: Array,
    draws: Array,
    cdf: Array | None,
    places: Array,
    weights: Weights | None,
    keys: Array,
    elements: Elements,
    settings: Settings,
) -> tuple[Block, Block]:
    """Compute the statistics of many fits at once: of their elements, and of their whole arrays.

    `truth` is (fits, elements), `draws` (fits, elements, chains, draws), `cdf` (fits, elements, 2)
    with NaN where it is unknown. `places` counts the draws before each truth in a chain through it,
    and `keys` has one integer per fit for breaking ties.
    """
    shape, true, given = truth.shape, truth.ravel(), draws.reshape(*truth.shape, -1)
    if weights:
        positions = weights.resample(keys, shuffle=settings.iid_draws)
        draws = np.take_along_axis(given, positions[:, None], 2).reshape(draws.shape)
    chains, joined = draws.reshape(truth.size, *draws.shape[2:]), draws.reshape(truth.size, -1)
    na_valid = np.tile(elements.have(NA_VALID), shape[0])
    has_na = np.isnan(true) | np.isnan(given).any(axis=2).ravel()
    columns = summarise(joined, na_valid) | {"simulated_value": true, "has_na": has_na}
    if weights:  # constant and infinite draws keep the summaries that allow for them
        is_plain = np.isfinite(given).all(axis=2).ravel() & (columns["sd"] > 0)
        for name, values in weights.summarise(given).items():
            columns[name] = np.where(is_plain, values.ravel(), columns[name])
    with np.errstate(all="ignore"):
        columns["z_score"] = (true - columns["mean"]) / columns["sd"]
    if settings.from_truth:
        columns["movement"] = movement(_through_truth(truth, draws[:, :, 0], places))
        columns["rhat"] = columns["ess_bulk"] = columns["ess_tail"] = np.full(truth.size, np.nan)
    elif settings.iid_draws:
        columns["rhat"] = np.ones(truth.size)
        columns["ess_bulk"] = columns["ess_tail"] = np.full(truth.size, float(joined.shape[1]))
    else:
        finite = _made_finite(chains, na_valid, np.tile(elements.have(INF_VALID), shape[0]))
        columns["rhat"], columns["ess_bulk"], columns["ess_tail"] = convergence(finite)
    uniforms = keyed_uniforms(keys[:, None], elements.tie_keys).ravel()
    spacings = _spacings(chains, columns["ess_bulk"], columns["ess_tail"], settings)
    own_spacings = spacings if settings.thin_by_ess else None
    if weights:
        bulk, tail, columns["unseen_mass"] = (
            x.repeat(shape[1]) for x in (weights.ess, weights.tail_ess, weights.unseen)
        )
        columns["ess_bulk"] = np.minimum(columns["ess_bulk"], bulk)
        columns["ess_tail"] = np.minimum(columns["ess_tail"], tail)
        least = spacing_for(tail, *chains.shape[1:])
        spacings = np.maximum(spacings, least)
        own_spacings = spacings if settings.thin_by_ess else least
    columns |= _ranks(true, chains, own_spacings, uniforms, settings)
    if weights:
        columns["rank"][columns["unseen_mass"] == 1] = np.nan
    columns["rank"][has_na & ~na_valid] = np.nan
    if not settings.from_truth:
        columns |= _duplicates(true, joined, columns["max_rank"])
    if cdf is not None:
        low, high = columns["cdf_low"], columns["cdf_high"] = cdf.reshape(-1, 2).T
        exact = ~np.isnan(low) & ~np.isnan(true)
        columns["rank"][exact] = rank_from_cdf(low, high, uniforms)[exact]
        columns["max_rank"][exact] = EXACT_MAX_RANK
    block = Block(elements, {name: column.reshape(shape) for name, column in columns.items()})
    return block, _array_block(truth, draws, keys, block, spacings.reshape(shape), settings)


def _through_truth(truth: Array, draws: Array, places: Array) -> Array:
    """Put each truth back into its chain, with a row for each fit and element."""
    chains = [np.insert(*each, axis=1) for each in zip(draws, places, truth, strict=True)]
    return np.concatenate(chains)


def _spacings(chains: Array, bulk: Array, tail: Array, settings: Settings) -> Array:
    """Return each row's thinning: the settings', or more where its ESS is too low for that."""
    spacings = np.full(len(chains), settings.thin_ranks)
    max_rank = thinned(chains[:1], settings.thin_ranks, settings.ensure_num_ranks_divisor).shape[1]
    if chains.shape[2] >= _SHORTEST_CHAIN and (low := has_low_ess(max_rank, bulk, tail)).any():
        needed = spacing_for(np.fmin(bulk, tail)[low], *chains.shape[1:])
        spacings[low] = np.maximum(needed, settings.thin_ranks)
    return spacings


def _ranks(
    truth: Array, chains: Array, spacings: Array | None, uniforms: Array, settings: Settings
) -> dict[str, Array]:
    names = ["rank", "max_rank", *(["thinned_autocorr"] if settings.must_converge else [])]
    found = np.empty((len(names), len(truth)))
    usual = settings.thin_ranks
    further = [] if spacings is None else np.unique(spacings[spacings > usual]).tolist()
    for spacing in [usual, *further]:
        rows = slice(None) if spacing == usual else spacings == spacing
        # Thinning further keeps each chain's last draw, which is the furthest from its start.
        start = 0 if spacing == usual else (chains.shape[2] - 1) % spacing
        kept = thinned(chains[rows, :, start:], spacing, settings.ensure_num_ranks_divisor)
        found[0, rows], found[1, rows] = (
            rank_among(truth[rows], kept, uniforms[rows]),
            kept.shape[1],
        )
        if settings.must_converge:
            found[2, rows] = side_autocorrelation(kept)
    return dict(zip(names, found, strict=True))


def _duplicates(truth: Array, draws: Array, max_rank: Array) -> dict[str, Array]:
    """Count the distinct draws where a continuous variable has too few of them for its ranks."""
    # Among this many draws, about ten pairs are equal if there are too few distinct ones.
    n_sampled = int(4 * math.sqrt(max_rank.max()))
    sampled = np.sort(draws[:, keyed_uniforms(np.arange(draws.shape[1])).argsort()[:n_sampled]])
    rows = np.flatnonzero((sampled[:, 1:] == sampled[:, :-1]).any(axis=1))
    own = draws[rows]
    rows = rows[(own != truth[rows, None]).all(axis=1) & (own != np.rint(own)).any(axis=1)]
    if not rows.size:
        return {}
    ess = np.full(len(truth), np.nan)
    ess[rows] = distinct_ess(draws[rows])
    low = has_low_ess(max_rank, ess, np.inf) & (ess >= _FEWEST_PARTICLES)
    return {"ess_distinct": np.where(low, ess, np.nan)} if low.any() else {}


def _array_block(
    truth: Array, draws: Array, keys: Array, block: Block, spacings: Array, settings: Settings
) -> Block:
    """Rank the statistics of each array, which are always thinned by the ESS."""
    statistics = block.elements.array_statistics
    uniforms = keyed_uniforms(keys[:, None], statistics.tie_keys)
    uniforms = uniforms.reshape(len(keys), -1, len(arrays.STATISTICS))
    found = [np.empty((len(arrays.COLUMNS), len(keys), 0))]
    for position, own in enumerate(block.elements.arrays):
        mixing, spacing = None, spacings[:, own].max(axis=1)
        if "thinned_autocorr" in block.columns:
            ess, columns = arrays.collective_ess(draws[:, own]), block.columns
            mixing = columns["thinned_autocorr"][:, own], columns["ess_bulk"][:, own], ess
            spacing = np.maximum(spacing, _spacings(draws[:, 0], ess, ess, settings))
        found.append(
            arrays.array_ranks(truth[:, own], draws[:, own], spacing, mixing, uniforms[:, position])
        )
        if "ess_distinct" in block.columns:  # such draws would need an allowance of their own
            found[-1][0, ~np.isnan(block.columns["ess_distinct"][:, own]).all(axis=1)] = np.nan
    table = dict(zip(arrays.COLUMNS, np.concatenate(found, axis=2), strict=True))
    if "unseen_mass" in block.columns:
        table["unseen_mass"] = block.columns["unseen_mass"][:, :1].repeat(len(statistics.names), 1)
        table["rank"][table["unseen_mass"] == 1] = np.nan
    return Block(statistics, table)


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


def assemble(rows: Sequence[Place | None]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make the stats table, and that of the arrays, from each simulation's place if it has one."""
    places: dict[tuple[Block, Block], list[tuple[int, int]]] = {}
    for sim_id, found in enumerate(rows):
        if found:
            places.setdefault(found[0], []).append((sim_id, found[1]))
    blocks, array_blocks = (
        {pair[k]: np.array(at).T for pair, at in places.items()} for k in (0, 1)
    )
    return _table(blocks, _COLUMNS), _table(array_blocks, (*arrays.COLUMNS, "attributes"))


def _table(places: dict[Block, Array], columns: Sequence[str]) -> pd.DataFrame:
    """Join blocks, given the ``sim_id`` and the row in its block of each simulation."""
    optional = [name for name in _OPTIONAL if any(name in block.columns for block in places)]
    names: list[str] = []
    attributes: list[str] = []
    codes_of: dict[object, Array] = {}
    id_parts, code_parts, fits = [], [], {}
    for block, (own_ids, own_fits) in places.items():
        elements = block.elements.names, block.elements.attributes
        if elements not in codes_of:
            codes_of[elements] = len(names) + np.arange(len(block.elements.names))
            names += block.elements.names
            attributes += map(join_attributes, block.elements.attributes)
        is_whole = np.array_equal(own_fits, np.arange(len(block.columns["rank"])))
        fits[block] = slice(None) if is_whole else own_fits
        id_parts.append(np.repeat(own_ids, len(block.elements.names)))
        code_parts.append(np.tile(codes_of[elements], len(own_ids)))
    sim_ids = _joined(id_parts, np.int64)
    order = slice(None) if (np.diff(sim_ids) >= 0).all() else np.argsort(sim_ids, kind="stable")
    codes = _joined(code_parts, np.int64)[order]

    def column(name: str) -> Any:
        if name == "attributes":
            return pd.Index(attributes, dtype=str).take(codes)
        parts = [
            b.columns.get(name, np.broadcast_to(np.nan, b.columns["rank"].shape))[chosen]
            for b, chosen in fits.items()
        ]
        return _joined(parts, _TYPES.get(name, float))[order]

    table = {"sim_id": sim_ids[order], "variable": pd.Index(names, dtype=str).take(codes)}
    table |= {name: column(name) for name in dict.fromkeys([*columns, *optional])}
    if not np.isnan(table["rank"]).any():
        table["rank"] = table["rank"].astype(np.int64)
    return pd.DataFrame(table, copy=False)


def _joined(parts: list[Array], dtype: type) -> Array:
    return np.concatenate([np.empty(0, dtype), *parts], axis=None, dtype=dtype, casting="unsafe")
