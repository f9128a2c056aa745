"""Numbers that describe each dataset, for ranks to be tested against."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbcframe.arguments import describe, listing, suggestion
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.schema import HIDDEN, Shape
from sbcframe.concepts.values import as_numbers, copied
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array

GivenCovariate: TypeAlias = Callable[[Any], Any] | ArrayLike

# These bound the work, however large the datasets are.
_MOST_NUMBERS, _MOST_SEQUENTIAL_NUMBERS = 10_000, 500
_MOST_VALUES = 2 * 10**7
_MOST_MEANS = 50  # of the rows, and of the columns, of one matrix
_MOST_COLUMNS = 20  # of one matrix, to correlate with vectors
_MOST_CORRELATIONS = 200
_MOST_OBSERVATIONS = 2000  # in a correlation
_CHUNK_VALUES = 2**21

SEQUENTIAL_TEMPLATE = 10


@dataclass(frozen=True)
class Covariates:
    """Values shaped (simulations, covariates), with NaN where a dataset lacks one."""

    names: list[str]
    entries: list[tuple[str, ...]]  # the entries of the data that each one reads
    values: Array

    def take(self, chosen: Array) -> "Covariates":
        """Return the covariates in a mask."""
        names = list(itertools.compress(self.names, chosen))
        entries = list(itertools.compress(self.entries, chosen))
        return Covariates(names, entries, self.values if chosen.all() else self.values[:, chosen])

    def varying(self, n_sims: int | None = None) -> "Covariates":
        """Drop those that are the same in all simulations, or in the first `n_sims`."""
        first = self.values[:n_sims]
        return self.take(np.fmin.reduce(first) < np.fmax.reduce(first))


class DataCovariates:
    """The summaries and the single numbers of the data, computed when they are first needed."""

    def __init__(self, datasets: Datasets, index_base: int) -> None:
        self.datasets, self._index_base = datasets, index_base
        self._found: dict[tuple[bool, frozenset[str]], tuple[Covariates, Covariates]] = {}

    def get(self, sequential: bool, exclude: Collection[str] = ()) -> tuple[Covariates, Covariates]:
        """Return the summaries and the single numbers.

        For a `sequential` test the first few datasets alone decide which there are, so that they
        stay the same as simulations are added.
        """
        key = sequential, frozenset(exclude)
        if key not in self._found:
            self._found[key] = self._compute(SEQUENTIAL_TEMPLATE if sequential else None, key[1])
        return self._found[key]

    def _compute(
        self, n_first: int | None, exclude: frozenset[str]
    ) -> tuple[Covariates, Covariates]:
        data = self._entries(exclude, n_first)
        alike: dict[tuple[tuple[str, Shape], ...], list[int]] = defaultdict(list)
        for sim_id, entries in enumerate(data):
            alike[tuple([(name, array.shape) for name, array in entries.items()])].append(sim_id)
        budget = min(_MOST_NUMBERS, _MOST_VALUES // len(data))
        picked = _pick_numbers(data[:n_first], _MOST_SEQUENTIAL_NUMBERS if n_first else budget)
        numbers = {name: np.full((len(data), len(at)), np.nan) for name, (_, at) in picked.items()}
        summaries: dict[tuple[str, tuple[str, ...]], Array] = {}
        for shapes, sim_ids in alike.items():
            step = max(1, _CHUNK_VALUES // max(sum(a.size for a in data[sim_ids[0]].values()), 1))
            for chunk in (sim_ids[start : start + step] for start in range(0, len(sim_ids), step)):
                stacked = {name: _stacked([data[i][name] for i in chunk]) for name, _ in shapes}
                with np.errstate(all="ignore"):
                    for name, entries_read, values in self._summaries(stacked):
                        if (name, entries_read) not in summaries:
                            summaries[name, entries_read] = np.full(len(data), np.nan)
                        summaries[name, entries_read][chunk] = values
                for name, (shape, at) in picked.items():
                    if (name, shape) in shapes:
                        numbers[name][chunk] = stacked[name].reshape(len(stacked[name]), -1)[:, at]
        schema, base = self.datasets.schema, self._index_base
        single = Covariates(
            [x for name, found in picked.items() for x in schema.labels_at(name, *found, base)],
            [(name,) for name, (_, at) in picked.items() for _ in at],
            np.hstack([np.empty((len(data), 0)), *numbers.values()]),
        )
        values = np.reshape(list(summaries.values()), (len(summaries), len(data))).T
        summary = Covariates([name for name, _ in summaries], [e for _, e in summaries], values)
        return summary.varying(n_first), single.varying(n_first)

    def _entries(self, exclude: frozenset[str], n_first: int | None) -> list[dict[str, Array]]:
        """Return each dataset's numeric entries, but not those that the fit is not meant to use."""
        datasets = self.datasets
        data = [dict(_numeric_entries(generated)) for generated in datasets.frozen_data]
        names = dict.fromkeys(itertools.chain.from_iterable(data))
        known = {str(key) for generated in datasets.frozen_data for key in generated}.union(names)
        for name in exclude - known:
            raise InputError(
                f"exclude names {name!r}, which is not an entry of the data."
                f"{suggestion(name, known)} They are: {listing(sorted(known))}."
            )
        hidden = exclude.union(n for n, tags in datasets.var_attributes.items() if HIDDEN in tags)
        unused = {
            name
            for name in names
            if any(name == other or name.startswith(f"{other}.") for other in hidden)
            or _is_a_truth(name, data[:n_first], datasets.variables)
        }
        return [{n: a for n, a in e.items() if n not in unused} for e in data] if unused else data

    def _summaries(self, stacked: dict[str, Array]) -> Iterator[tuple[str, tuple[str, ...], Any]]:
        """Yield each summary's name, the entries that it reads, and its values."""
        base, columns = self._index_base, {}
        for name, array in stacked.items():
            flat = array.reshape(len(array), -1)
            yield f"size({name})", (name,), flat.shape[1]
            if not flat.shape[1]:
                continue
            mean = _mean(flat, 1)
            yield (f"mean({name})" if array.ndim > 1 else name), (name,), mean
            if flat.shape[1] > 1:
                yield f"sd({name})", (name,), np.sqrt(_mean((flat - mean[:, None]) ** 2, 1))
            if array.ndim == 2:
                columns[name, name] = array
            elif array.ndim == 3:
                for axis, index in (2, "{},:"), (1, ":,{}"):
                    if array.shape[axis] > 1 and 1 < array.shape[3 - axis] <= _MOST_MEANS:
                        for i, means in enumerate(_mean(array, axis).T, base):
                            yield f"mean({name}[{index.format(i)}])", (name,), means
                for i in range(min(array.shape[2], _MOST_COLUMNS)):
                    columns[f"{name}[:,{i + base}]", name] = array[..., i]
        # A regression's data inform it through these. Pairs with a vector come first.
        pairs = [
            (a, b)
            for a, b in itertools.combinations(columns, 2)
            if columns[a].shape[1] == columns[b].shape[1] > 1
        ]
        pairs = sorted(pairs, key=lambda pair: pair[0][1] == pair[1][1])[:_MOST_CORRELATIONS]
        centred = {key: _centred(columns[key][:, :_MOST_OBSERVATIONS]) for p in pairs for key in p}
        for a, b in pairs:
            products = (centred[a] * centred[b]).mean(axis=1)
            yield f"cov({a[0]}, {b[0]})", tuple(dict.fromkeys([a[1], b[1]])), products


def given_covariates(
    given: Mapping[str, GivenCovariate], n_sims: int, datasets: Datasets | None
) -> Covariates:
    """Read the user's covariates: functions of the data, or values by ``sim_id``."""
    if not isinstance(given, Mapping):
        raise InputError(
            'covariates must be a dict such as {"max(y)": lambda generated: generated["y"].max()}, '
            f"not {describe(given)}."
        )
    columns = []
    for name, values in given.items():
        if callable(values):
            if datasets is None:
                raise InputError(
                    f"The covariate {name!r} is a function of the data, which a table lacks. Give "
                    "its values instead, one for each sim_id."
                )
            values = [values(copied(data)) for data in datasets.frozen_data]
        elif isinstance(values, pd.Series):
            values = values.sort_index()
        columns.append(as_numbers(values, f"The covariate {name!r}"))
        if columns[-1].shape != (n_sims,):
            raise InputError(
                f"The covariate {name!r} needs one number for each of the {n_sims:,} simulations, "
                f"but has shape {columns[-1].shape}."
            )
    values = np.reshape(columns, (len(columns), n_sims)).T.astype(float)
    return Covariates(list(map(str, given)), [()] * len(columns), values)


def _numeric_entries(data: Any, prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name, value in data.items():
        if type(value) is not np.ndarray:
            if isinstance(value, dict | pd.DataFrame):
                yield from _numeric_entries(value, f"{prefix}{name}.")
                continue
            try:
                value = as_numbers(value, name)
            except InputError:  # text, or a ragged list
                continue
        if value.dtype.kind in "biuf":
            yield f"{prefix}{name}", value


def _is_a_truth(name: str, data: list[dict[str, Array]], variables: Mapping[str, Array]) -> bool:
    """Tell whether an entry just repeats true values, as starting points do."""
    return any(
        all(name in e and np.array_equal(e[name], t) for e, t in zip(data, truths, strict=False))
        for truths in variables.values()
        if truths.dtype.kind == "f" and not np.array_equal(truths[0], np.rint(truths[0]))
    )


def _pick_numbers(data: list[dict[str, Array]], budget: int) -> dict[str, tuple[Shape, Array]]:
    """Choose positions, evenly spread, in the entries that vary but keep their shape."""
    shapes = {
        name: first.shape
        for name, first in data[0].items()
        if first.size > 1
        and all(name in entries and entries[name].shape == first.shape for entries in data)
        and any(entries[name] is not first for entries in data)
    }
    picked = {}
    for done, name in enumerate(sorted(shapes, key=lambda name: data[0][name].size)):
        count = min(size := data[0][name].size, budget // (len(shapes) - done))
        picked[name], budget = (
            (shapes[name], np.arange(count) * size // max(count, 1)),
            budget - count,
        )
    return picked


def _stacked(arrays: list[Array]) -> Array:
    """Stack arrays as floats, or just one if they are all the same object."""
    return np.array(arrays[:1] if all(a is arrays[0] for a in arrays) else arrays, float)


def _mean(values: Array, axis: int) -> Array:
    """Average the finite values."""
    mean: Array = values.mean(axis)
    if np.isfinite(mean).all():
        return mean
    finite = np.isfinite(values)
    return np.asarray(values.sum(axis, where=finite) / finite.sum(axis))


def _centred(values: Array) -> Array:
    centred: Array = np.nan_to_num(values - _mean(values, 1)[:, None], posinf=0, neginf=0)
    return centred
