"""Numbers that describe each dataset, for ranks to be tested against."""

import contextlib
import functools
import itertools
import math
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
_MOST_COLUMNS = 200  # of one matrix, to pair with vectors
_MOST_PAIRED_COLUMNS = 8  # to pair with each other
_MOST_COVARIANCES = 400
_MOST_PARTS = 50  # of a ragged list, or levels of a text
_MOST_OBSERVATIONS = 2000  # in a covariance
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
    """The summaries and the single numbers of the data, computed when they are first needed.

    Attributes
    ----------
    given_truths : set of str
        The variables whose true values some entry repeats, as starting points do. `get` fills it.
    unread : set of str
        The entries that hold neither numbers nor text. `get` fills it.
    """

    def __init__(self, datasets: Datasets, index_base: int) -> None:
        self.datasets, self._index_base = datasets, index_base
        self.given_truths: set[str] = set()
        self.unread: set[str] = set()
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
                            absent = 0.0 if " == " in name else np.nan
                            summaries[name, entries_read] = np.full(len(data), absent)
                        summaries[name, entries_read][chunk] = values
                for name, (shape, at) in picked.items():
                    if name in stacked and stacked[name].shape[2:] == shape[1:]:
                        flat = stacked[name].reshape(len(stacked[name]), -1)
                        if flat.shape[1] >= math.prod(shape):
                            numbers[name][chunk] = flat[:, at]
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
        data = [
            dict(_numeric_entries(generated, "", self.unread)) for generated in datasets.frozen_data
        ]
        names = dict.fromkeys(itertools.chain.from_iterable(data))
        known = {str(key) for generated in datasets.frozen_data for key in generated}.union(names)
        for name in exclude - known:
            raise InputError(
                f"exclude names {name!r}, which is not an entry of the data."
                f"{suggestion(name, known)} They are: {listing(sorted(known))}."
            )
        hidden = exclude.union(n for n, tags in datasets.var_attributes.items() if HIDDEN in tags)
        self.unread -= hidden
        unused = {name for name in names for other in hidden if _is_part(name, other)}
        for name, (variable, truths) in itertools.product(names, datasets.variables.items()):
            if _repeats(name, data[:n_first], truths):
                unused.add(name)
                self.given_truths.add(variable)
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
        # A regression's data inform it through these.
        vectors = [key for key in columns if key[0] == key[1]]
        others = [key for key in columns if key[0] != key[1]]
        pairs = itertools.chain(
            itertools.combinations(vectors, 2),
            itertools.product(others, vectors),
            itertools.combinations(others[:_MOST_PAIRED_COLUMNS], 2),
        )
        matched = ((a, b) for a, b in pairs if columns[a].shape[1] == columns[b].shape[1] > 1)
        centred = functools.cache(lambda key: _centred(columns[key][:, :_MOST_OBSERVATIONS]))
        for a, b in itertools.islice(matched, _MOST_COVARIANCES):
            products = (centred(a) * centred(b)).mean(axis=1)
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
        if datasets is None and columns[-1].ndim == 1:  # a table may lack the last simulations
            columns[-1] = columns[-1][:n_sims]
        if columns[-1].shape != (n_sims,):
            raise InputError(
                f"The covariate {name!r} needs one number for each of the {n_sims:,} simulations, "
                f"but has shape {columns[-1].shape}."
            )
    values = np.reshape(columns, (len(columns), n_sims)).T.astype(float)
    return Covariates(list(map(str, given)), [()] * len(columns), values)


def _numeric_entries(data: Any, prefix: str, unread: set[str]) -> Iterator[tuple[str, Array]]:
    for key, value in data.items():
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            yield f"{prefix}{key}", value
        else:
            yield from _as_entries(value, f"{prefix}{key}", unread)


def _as_entries(value: Any, name: str, unread: set[str]) -> Iterator[tuple[str, Array]]:
    """Yield numbers as they are, the parts of a container, and the indicators of a text."""
    is_list = isinstance(value, list | tuple) or getattr(value, "dtype", None) == object  # noqa: E721
    if is_list and np.iterable(value) and {type(item) for item in value} == {dict}:
        value = pd.DataFrame(list(value))
    if isinstance(value, dict | pd.DataFrame):
        yield from _numeric_entries(value, f"{name}.", unread)
        return
    with contextlib.suppress(InputError):
        yield name, as_numbers(value, name)
        return
    items = list(value) if np.iterable(value) and not isinstance(value, str | bytes) else [value]
    if any(isinstance(item, str) for item in items):
        texts = np.array(items, str)
        for level in levels if len(levels := np.unique(texts)) <= _MOST_PARTS else ():
            yield f"{name} == {str(level)!r}", (texts == level).reshape(np.shape(value))
    elif is_list and len(items) <= _MOST_PARTS:
        for position, item in enumerate(items):
            yield from _as_entries(item, f"{name}[{position}]", unread)
    elif value is not None:
        unread.add(name)


def _is_part(name: str, entry: str) -> bool:
    return name == entry or name.startswith((f"{entry}.", f"{entry}[", f"{entry} == "))


def _repeats(name: str, data: list[dict[str, Array]], truths: Array) -> bool:
    """Tell whether an entry equals a variable's true values, too often for chance."""
    pairs = zip(data, truths, strict=False)
    return all(name in entries and np.array_equal(entries[name], t) for entries, t in pairs) and (
        len(np.unique(truths[: len(data)], axis=0)) > 1
        and (len(data) >= SEQUENTIAL_TEMPLATE or not np.array_equal(truths, np.rint(truths)))
    )


def _pick_numbers(data: list[dict[str, Array]], budget: int) -> dict[str, tuple[Shape, Array]]:
    """Choose positions, evenly spread, in the rows that all datasets have of each entry."""
    shapes = {}
    for name, first in data[0].items():
        arrays = [entries.get(name) for entries in data]
        found = {None if array is None else array.shape for array in arrays}
        varies = first.size > 1 and " == " not in name and any(a is not first for a in arrays)
        if varies and all(shape and shape[1:] == first.shape[1:] for shape in found):
            shapes[name] = min(filter(None, found))
    picked = {}
    for done, name in enumerate(sorted(shapes, key=lambda name: math.prod(shapes[name]))):
        count = min(size := math.prod(shapes[name]), budget // (len(shapes) - done))
        if count:
            picked[name], budget = (shapes[name], np.arange(count) * size // count), budget - count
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
