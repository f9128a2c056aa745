"""An immutable collection of simulations."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbcframe.arguments import counted, describe, listing
from sbcframe.concepts.derived import DerivedQuantities, parts_of
from sbcframe.concepts.read_simulations import count_simulations, data_by_simulation, read_truths
from sbcframe.concepts.schema import (
    Coordinates,
    GivenAttributes,
    GivenCoords,
    GivenDims,
    Schema,
    Shape,
)
from sbcframe.concepts.streams import Key, derive
from sbcframe.concepts.values import copied, frozen, read_only, stan_hint
from sbcframe.errors import HashError, InputError
from sbcframe.hashing import data_digest, hash_content
from sbcframe.maths.arrays import Array


class Simulation(NamedTuple):
    """One simulation's true values and data, which must not be written to."""

    sim_id: int
    truth: dict[str, Array]
    data: Any

    def digest(self) -> bytes:
        """Return the hash of the true values and the data."""
        return data_digest((self.truth, self.data))


class Origin(NamedTuple):
    """Where a simulation came from. Its random streams derive from `key`."""

    key: Key
    seed: int | None = None  # None if it was built by hand
    number: int = 0  # among the simulations of that seed
    note: str = ""  # the generator's


class Datasets:
    """True values and simulated data for a number of simulations.

    `generate_datasets` makes these from a generator. Index them with a position, a slice, a list
    of positions or a mask, and join them with `bind_datasets`.

    Parameters
    ----------
    variables : dict of str to array_like, DataFrame or array
        The true values, each with a leading simulation axis. A bare array is called ``theta``.
        A table has a row per simulation, and its columns ``x[1]``, ``x[2]`` or ``x.1``, ``x.2``
        become the array ``x``.
    generated : list, dict of str to array_like, or array
        A dict or DataFrame for each simulation, or arrays with a leading simulation axis. A bare
        array is called ``y``.
    var_attributes : dict, optional
        Attributes by variable name, such as ``{"k": ["binary", "possibly_constant"]}``.
    dquants : DerivedQuantities, optional
        Quantities that `compute_sbc` evaluates by default.
    dims : dict, optional
        The dimensions of variables and data entries, such as ``{"z": ["county"]}``, without the
        simulation axis.
    coords : dict, optional
        The text or numbers along each dimension, such as ``{"county": ["Anoka", "Winona"]}``.
    """

    schema: Schema
    origins: list[Origin]
    frozen_data: list[Any]  # `generated`, without the copying

    def __init__(
        self,
        variables: Mapping[str, ArrayLike] | pd.DataFrame | ArrayLike,
        generated: Sequence[Any] | Mapping[str, Any] | ArrayLike,
        var_attributes: GivenAttributes | None = None,
        dquants: DerivedQuantities | None = None,
        *,
        dims: GivenDims | None = None,
        coords: GivenCoords | None = None,
    ) -> None:
        arrays = read_truths(variables)
        data: list[Any] = []
        for index, given in enumerate(data_by_simulation(generated, count_simulations(arrays))):
            data.append(read_data(given, f"generated[{index}]", data[-1] if data else None))
        for name, array in arrays.items():
            if array.shape[:1] != (len(data),):
                raise InputError(
                    f"The variable {name!r} has shape {array.shape}, but needs a leading axis "
                    f"with one entry for each of the {counted(len(data), 'simulation')}."
                )
        shapes = {name: array.shape[1:] for name, array in arrays.items()}
        schema = Schema.read(shapes, data[0] if data else (), var_attributes, dims, coords)
        self._fill(arrays, data, [], schema, dquants)
        keys = (_content_key(self.simulation(index)) for index in range(len(data)))
        self.origins = with_distinct_keys(map(Origin, keys))

    @classmethod
    def from_checked(
        cls,
        variables: Mapping[str, Array],
        frozen_data: list[Any],
        origins: list[Origin],
        schema: Schema,
        dquants: DerivedQuantities | None,
    ) -> Self:
        # For sbcframe's own use: nothing is checked or copied.
        datasets = cls.__new__(cls)
        datasets._fill(variables, frozen_data, origins, schema, dquants)
        return datasets

    def _fill(
        self,
        variables: Mapping[str, Array],
        frozen_data: list[Any],
        origins: list[Origin],
        schema: Schema,
        dquants: DerivedQuantities | None,
    ) -> None:
        parts_of(dquants)
        self._variables = {name: read_only(array) for name, array in variables.items()}
        self.frozen_data, self.origins, self.schema = frozen_data, origins, schema
        self._dquants = dquants

    @property
    def variables(self) -> dict[str, Array]:
        """The true values by name, as read-only arrays with a leading simulation axis."""
        return dict(self._variables)

    @property
    def generated(self) -> Sequence[Any]:
        """The data of each simulation."""
        return _DataView(self.frozen_data)

    @property
    def shapes(self) -> dict[str, Shape]:
        """The shape of each variable in one simulation."""
        return dict(self.schema.shapes)

    @property
    def var_attributes(self) -> Mapping[str, tuple[str, ...]]:
        """The attributes of the variables that have some."""
        return MappingProxyType(self.schema.attributes)

    @property
    def dims(self) -> Mapping[str, tuple[str | None, ...]]:
        """The dimensions of the variables and data entries that have some."""
        return MappingProxyType(self.schema.dims)

    @property
    def coords(self) -> Mapping[str, Coordinates]:
        """The coordinates along each of those dimensions that has some."""
        return MappingProxyType(self.schema.coords)

    @property
    def dquants(self) -> DerivedQuantities | None:
        """The default derived quantities."""
        return self._dquants

    @property
    def notes(self) -> list[str]:
        """The remarks of the generators, such as an acceptance rate."""
        return list(dict.fromkeys(origin.note for origin in self.origins if origin.note))

    def prior_sd(self, index_base: int = 0) -> pd.Series:
        """Return the standard deviation of the true values, by element."""
        if len(self) < 2:
            raise InputError(f"prior_sd needs at least 2 simulations, not {len(self)}.")
        sds = [np.ravel(array.std(0, float, ddof=1)) for array in self._variables.values()]
        return pd.Series(np.concatenate(sds), self.schema.names(index_base), name="prior_sd")

    def simulation(self, sim_id: int) -> Simulation:
        truth = {name: array[sim_id, ...] for name, array in self._variables.items()}
        return Simulation(sim_id, truth, self.frozen_data[sim_id])

    def __len__(self) -> int:
        return len(self.frozen_data)

    def __getitem__(self, index: Any) -> Self:
        positions = select_positions(index, len(self))
        listed = positions.tolist()
        return self.from_checked(
            {name: array[positions] for name, array in self._variables.items()},
            [self.frozen_data[position] for position in listed],
            [self.origins[position] for position in listed],
            self.schema,
            self._dquants,
        )

    def __repr__(self) -> str:
        shapes = listing(f"{name}{list(shape) or ''}" for name, shape in self.shapes.items())
        title = f"<Datasets: {counted(len(self), 'simulation')} of {shapes}>"
        return "\n".join([title, *self.notes])


class _DataView(Sequence[Any]):
    """Hands out copies of the containers, so that the datasets cannot be changed."""

    def __init__(self, data: list[Any]) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: Any) -> Any:
        return copied(self._data[index], arrays=False)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<the data of {counted(len(self), 'simulation')}>"


def bind_datasets(*parts: Datasets) -> Datasets:
    """Join datasets that have the same variables and attributes, in the order given.

    Parameters
    ----------
    *parts : Datasets
        No generated simulation may occur twice: make further batches with
        ``generate_datasets(..., start=)`` or with another seed.

    Returns
    -------
    Datasets
    """
    if not parts or isinstance(parts[0], list | tuple):
        raise InputError("Give the parts to bind one by one, or unpack a list of them with *.")
    shapes = require_datasets(parts[0]).shapes
    for part in parts:
        if require_datasets(part).shapes != shapes:
            raise InputError(
                f"Parts must have the same variables and shapes, not {shapes} and {part.shapes}."
            )
        _require_equal_attributes(parts[0].var_attributes, part.var_attributes)
    origins = [origin for part in parts for origin in part.origins]
    seen = set()
    for _, seed, number, _ in origins:
        if seed is not None and (seed, number) in seen:
            raise InputError(
                f"Simulation {number} of seed {seed} occurs twice, and repeated ranks would fail a "
                f"correct model. Continue a batch with generate_datasets(..., seed={seed}, "
                "start=<number made so far>), or use another seed."
            )
        seen.add((seed, number))
    return Datasets.from_checked(
        {name: np.concatenate([part.variables[name] for part in parts]) for name in shapes},
        [data for part in parts for data in part.frozen_data],
        with_distinct_keys(origins),
        functools.reduce(Schema.merged, (part.schema for part in parts)),
        _common_defaults(parts),
    )


def _require_equal_attributes(
    first: Mapping[str, tuple[str, ...]], second: Mapping[str, tuple[str, ...]]
) -> None:
    """Joining them would let one part's "hidden" or "na_valid" excuse the faults of the other."""
    for name in (*first, *second):
        own, other = sorted(set(first.get(name, ()))), sorted(set(second.get(name, ())))
        if own != other:
            raise InputError(
                f"The attributes of {name!r} differ between the parts: {own} and {other}. Give "
                "all parts the same var_attributes."
            )


def _common_defaults(parts: Sequence[Datasets]) -> DerivedQuantities | None:
    given = list({id(part.dquants): part.dquants for part in parts if part.dquants}.values())
    try:
        differ = len(given) > 1 and len({hash_content(dquants) for dquants in given}) > 1
    except HashError:  # only a cache may demand a hash
        differ = len({type(dquants) for dquants in given}) > 1
    if differ:
        raise InputError(
            "The parts carry different default derived quantities, so they seem to come from "
            "different models. Run them apart, or set each generator's dquants to None."
        )
    return given[0] if given else None


def select_positions(index: Any, n_sims: int) -> Array:
    """Return the distinct positions that a number, slice, list or mask picks."""
    everything = np.arange(n_sims)
    if isinstance(index, slice):
        return everything[index]
    if isinstance(index, pd.Series) and pd.api.types.is_bool_dtype(index):
        if index.index.sort_values().equals(pd.RangeIndex(n_sims)):
            index = index.sort_index()  # a mask made from a sorted table still means its sim_ids
        index = index.fillna(False).to_numpy(bool)
    chosen = np.atleast_1d(index)
    if chosen.size == 0:
        return everything[:0]
    if chosen.ndim != 1 or chosen.dtype.kind not in "biu":
        raise InputError(
            "Simulations are picked by a position, a slice, a list of positions or a mask, "
            f"not by {describe(index)}. Tables and true values are in .stats and .variables."
        )
    if chosen.dtype.kind == "b" and len(chosen) != n_sims:
        raise InputError(
            f"A mask needs one entry for each of the {n_sims:,} simulations, not {len(chosen):,}. "
            "To select by rows of stats, index with stats.sim_id[mask].unique()."
        )
    positions: Array = everything[chosen]
    repeated = np.flatnonzero(np.bincount(positions) > 1)
    if repeated.size:
        raise InputError(
            f"The index repeats simulation {repeated[0]}, and repeated ranks would fail a correct "
            "model. For more simulations, call generate_datasets with start= or another seed."
        )
    return positions


def read_data(generated: object, what: str, previous: Any) -> Any:
    """Check and freeze the data of one simulation, given that of the one before."""
    if isinstance(generated, dict | pd.DataFrame):
        return frozen(generated, previous)
    if isinstance(generated, Mapping):
        return frozen(dict(generated), previous)
    raise InputError(
        f'{what} must be a dict such as {{"y": y}} or a DataFrame, not {describe(generated)}.'
        f"{stan_hint(generated)}"
    )


def _content_key(simulation: Simulation) -> Key:
    try:
        return simulation.digest()
    except HashError:  # only a cache must know the data; the true values make a good key too
        return data_digest(simulation.truth)


def with_distinct_keys(origins: Iterable[Origin]) -> list[Origin]:
    """Give each repeat of a key a new one, so that equal datasets get independent fits."""
    latest: dict[Key, Key] = {}  # for each key in use, the last one derived from it
    distinct = []
    for origin in origins:
        key, passed = origin.key, []
        while key in latest:
            passed.append(key)
            key = derive(latest[key], "next equal")
        for used in (*passed, key):
            latest[used] = key
        distinct.append(origin._replace(key=key) if passed else origin)
    return distinct


def require_datasets(value: object) -> Datasets:
    """Return `value` if it is a `Datasets`, and otherwise say how to make one."""
    if isinstance(value, Datasets):
        return value
    raise InputError(
        f"datasets must be Datasets, not {describe(value)}. "
        "Make them with generate_datasets(generator, n_sims) or Datasets(variables, generated)."
    )
