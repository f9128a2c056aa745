"""The variables of a model: their shapes, attributes, dimensions and coordinates.

An array's element has a positional *name*, such as ``z[4]``, and a *label*, such as ``z[Winona]``.
This module alone makes and matches both. Labels are matched whole and never parsed, so a
coordinate may be any text.
"""

import difflib
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from sbcframe.arguments import counted, describe, listing, suggestion
from sbcframe.errors import InputError

POSSIBLY_CONSTANT = "possibly_constant"
BINARY = "binary"
HIDDEN = "hidden"
NA_VALID = "na_valid"
INF_VALID = "inf_valid"
_KNOWN_ATTRIBUTES = (POSSIBLY_CONSTANT, BINARY, HIDDEN, NA_VALID, INF_VALID)

# The quantity that `results_from_draws` makes of an approximation's own log density. Its leftmost
# intervals are the regions of highest density.
NEG_LOG_DENSITY = "neg_log_density"

Shape: TypeAlias = tuple[int, ...]
Attributes: TypeAlias = dict[str, tuple[str, ...]]
Coordinates: TypeAlias = tuple[str | int | float, ...]
GivenAttributes: TypeAlias = Mapping[str, str | Iterable[str]]
GivenDims: TypeAlias = Mapping[str, str | Sequence[str | None]]
GivenCoords: TypeAlias = Mapping[str, Any]
Variables: TypeAlias = str | re.Pattern[str] | Iterable[str | re.Pattern[str]]

_ELEMENT = re.compile(r"(.+)\[\s*(\d+(?:\s*,\s*\d+)*)\s*\]", re.DOTALL)
_DOTTED_ELEMENT = re.compile(r"(.+?)\.(\d+(?:\.\d+)*)\.?", re.DOTALL)


@dataclass(frozen=True)
class Schema:
    """What is known about the variables, apart from their values.

    `dims` and `coords` are as in ArviZ, and `dims` and `attributes` may name entries of the
    data too.
    """

    shapes: dict[str, Shape]
    attributes: Attributes = field(default_factory=dict)
    dims: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    coords: dict[str, Coordinates] = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        shapes: dict[str, Shape],
        data_names: Collection[Any],
        var_attributes: GivenAttributes | None = None,
        dims: GivenDims | None = None,
        coords: GivenCoords | None = None,
    ) -> Self:
        """Check attributes, dimensions and coordinates as a user wrote them."""
        named = _read_dims(dims, shapes, data_names)
        attributes = read_attributes(var_attributes, [*shapes, *data_names])
        schema = cls(shapes, attributes, named, _read_coords(coords, named))
        sizes = {dim: (len(values), "coords") for dim, values in schema.coords.items()}
        for name in (name for name in named if name in shapes):
            for dim, size in zip(named[name], shapes[name], strict=True):
                if dim is not None and sizes.setdefault(dim, (size, repr(name)))[0] != size:
                    raise InputError(
                        f"The dimension {dim!r} has length {size:,} in {name!r}, but length "
                        f"{sizes[dim][0]:,} in {sizes[dim][1]}."
                    )
        return schema

    def merged(self, other: "Schema") -> "Schema":
        """Join what two batches of simulations say about the same variables."""
        for kind, own, others in (
            ("dims", self.dims, other.dims),
            ("coords", self.coords, other.coords),
        ):
            for key in (key for key in own if others.get(key, own[key]) != own[key]):
                raise InputError(
                    f"The {kind} of {key!r} differ between simulations: {listing(own[key], 6)} and "
                    f"{listing(others[key], 6)}. An element must mean the same thing in all."
                )
        attributes = merge_attributes([self.attributes, other.attributes])
        return Schema(self.shapes, attributes, self.dims | other.dims, self.coords | other.coords)

    def names(self, index_base: int = 0) -> list[str]:
        """Return the positional names of all elements, in order."""
        pairs = self.shapes.items()
        return [each for name, shape in pairs for each in element_names(name, shape, index_base)]

    def dims_of(self, name: str, shape: Shape) -> tuple[str | None, ...]:
        """Return the dimension of each axis of an array, or None where no known one fits it."""
        dims = self.dims.get(name, ())
        if len(dims) != len(shape):
            return (None,) * len(shape)
        return tuple(
            None if dim in self.coords and len(self.coords[dim]) != size else dim
            for dim, size in zip(dims, shape, strict=True)
        )

    def labels(self, index_base: int = 0) -> dict[str, str]:
        """Return the labels of the elements that have coordinates, by their names."""
        labels: dict[str, str] = {}
        for name, shape in self.shapes.items():
            axes = [(dim, self.coords.get(dim or "")) for dim in self.dims_of(name, shape)]
            if any(values is not None for _, values in axes):
                names = element_names(name, shape, index_base)
                labels.update(zip(names, _labels(name, shape, axes, index_base), strict=True))
        return labels

    def labels_at(self, name: str, shape: Shape, positions: Any, index_base: int) -> list[str]:
        """Return the labels of some elements of an entry of the data, by their flat positions."""
        if any(dim in self.coords for dim in self.dims_of(name, shape)):
            labels = Schema({name: shape}, {}, self.dims, self.coords).labels(index_base)
            return [*map(list(labels.values()).__getitem__, positions)]
        indices = np.transpose(np.unravel_index(positions, shape)) + index_base
        return [f"{name}[{','.join(map(str, index))}]" for index in indices.tolist()]


@functools.lru_cache(maxsize=4096)
def element_names(name: str, shape: Shape, index_base: int = 0) -> tuple[str, ...]:
    """Return the positional names of an array's elements, in row-major order."""
    if not shape:
        return (name,)
    return tuple(_indexed(name, [range(index_base, size + index_base) for size in shape]))


@functools.lru_cache(maxsize=65536)
def split_name(name: str) -> tuple[str, Shape]:
    """Return the array and the index of a positional name. A scalar's index is empty."""
    match = _ELEMENT.fullmatch(name)
    return (match[1], tuple(map(int, match[2].split(",")))) if match else (name, ())


@functools.lru_cache(maxsize=65536)
def split_column(name: str) -> tuple[str, Shape]:
    """Do the same, also for CmdStan's ``m.2.3`` and for ``m.2.3.``, R's form of ``m[2,3]``."""
    match = _DOTTED_ELEMENT.fullmatch(name)
    return (match[1], tuple(map(int, match[2].split(".")))) if match else split_name(name)


def array_name(name: str) -> str:
    """Return the array that a positional name belongs to."""
    return split_name(name)[0]


def shown_label(name: str, label: object) -> str:
    """Return a table's label for an element, unless its user has renamed the variable since."""
    array, index = split_name(name)
    return label if index and isinstance(label, str) and label.startswith(f"{array}[") else name


def match_variables(labels: Mapping[str, str], variables: Variables) -> list[str]:
    """Return the names that `variables` picks from `labels`, which maps names to labels.

    Each item is an element's name or label, an array's name, or a regex for either.
    """
    if not isinstance(variables, re.Pattern | Iterable):
        raise InputError(f"variables must be names or a compiled regex, not {describe(variables)}.")
    known: dict[str, list[str]] = {}
    for name in labels:
        known.setdefault(array_name(name), []).append(name)
    known |= {label: [name] for name, label in labels.items()} | {name: [name] for name in labels}
    chosen: list[str] = []
    for item in [variables] if isinstance(variables, str | re.Pattern) else variables:
        if isinstance(item, re.Pattern):
            found = [n for n, label in labels.items() if item.search(n) or item.search(label)]
        else:
            found = known.get(str(item), [])
        if not found:
            raise InputError(
                f"No variable matches {item!r}.{suggestion(str(item), known)} "
                f"The variables are: {listing(labels.values())}. For a pattern, pass "
                "re.compile(...)."
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def read_attributes(given: GivenAttributes | None, names: Iterable[str]) -> Attributes:
    """Check attributes as a user wrote them. Tags of the user's own pass, but typos do not."""
    names, attributes = list(names), {}
    for name, tags in _read_dict("var_attributes", given, '{"k": "binary"}').items():
        if name not in names:
            raise InputError(
                f"var_attributes names {name!r}, which is not among {listing(names)}. "
                "Attributes apply to whole arrays, by name."
            )
        attributes[name] = split_attributes(tags if isinstance(tags, str) else ",".join(tags))
        for tag in (tag for tag in attributes[name] if tag not in _KNOWN_ATTRIBUTES):
            if difflib.get_close_matches(tag.lower(), _KNOWN_ATTRIBUTES, cutoff=0.75):
                hint = suggestion(tag.lower(), _KNOWN_ATTRIBUTES)
                raise InputError(f"Unknown attribute {tag!r} of {name!r}.{hint}")
    return attributes


def merge_attributes(parts: Iterable[Attributes]) -> Attributes:
    """Give each variable the attributes that it has in any part."""
    merged: Attributes = {}
    for part in parts:
        for name, tags in part.items():
            merged[name] = tuple(dict.fromkeys(merged.get(name, ()) + tags))
    return merged


def join_attributes(tags: Iterable[str]) -> str:
    """Return the text of the ``attributes`` column."""
    return ", ".join(tags)


def split_attributes(text: str) -> tuple[str, ...]:
    """Return the attributes in one cell of the ``attributes`` column."""
    return tuple(tag.strip() for tag in text.split(",") if tag.strip())


def _indexed(name: str, axes: Iterable[Iterable[object]]) -> list[str]:
    texts = [[str(value) for value in axis] for axis in axes]
    return [f"{name}[{','.join(index)}]" for index in itertools.product(*texts)]


def _labels(
    name: str, shape: Shape, axes: list[tuple[str | None, Coordinates | None]], index_base: int
) -> list[str]:
    """Write coordinates as they are, or as ``dimension=value`` where that would be ambiguous."""
    plain: list[Iterable[object]] = []
    explicit: list[Iterable[object]] = []
    for (dim, values), size in zip(axes, shape, strict=True):
        positions = range(index_base, size + index_base)
        uses = Counter(values or ())
        numbered = [
            (value, f" #{position}" if uses[value] > 1 else "")
            for position, value in zip(positions, values or positions, strict=True)
        ]
        plain.append([f"{value}{number}" for value, number in numbered])
        explicit.append([f"{dim}={v!r}{number}" for v, number in numbered] if values else positions)
    names, labels = element_names(name, shape, index_base), _indexed(name, plain)
    changed = [label for label, own in zip(labels, names, strict=True) if label != own]
    if len({*changed, *names}) == len(changed) + len(names):
        return labels
    return _indexed(name, explicit)


def _read_dict(argument: str, given: object, example: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{argument} must be a dict such as {example}, not {describe(given)}.")
    return given or {}


def _read_dims(
    given: GivenDims | None, shapes: Mapping[str, Shape], data_names: Collection[Any]
) -> dict[str, tuple[str | None, ...]]:
    dims = {}
    for name, axes in _read_dict("dims", given, '{"z": ["county"]}').items():
        if name not in shapes and name not in data_names:
            raise InputError(
                f"dims names {name!r}, which is neither a variable ({listing(shapes)}) nor an "
                f"entry of the data.{suggestion(str(name), shapes)}"
            )
        dims[name] = (axes,) if isinstance(axes, str) or not np.iterable(axes) else tuple(axes)
        if not all(isinstance(dim, str | None) for dim in dims[name]):
            raise InputError(f"The dims of {name!r} must be names of dimensions, not {axes!r}.")
        if name in shapes and len(dims[name]) != len(shapes[name]):
            raise InputError(
                f"dims gives {name!r} {counted(len(dims[name]), 'dimension')}, but its shape in "
                f"one simulation is {shapes[name]}. Name each axis, or write None for it."
            )
        dims[name] = tuple(str(dim) if dim else None for dim in dims[name])
    return dims


def _read_coords(
    given: GivenCoords | None, dims: Mapping[str, tuple[str | None, ...]]
) -> dict[str, Coordinates]:
    given = _read_dict("coords", given, '{"county": ["Anoka", "Winona"]}')
    used = {dim for axes in dims.values() for dim in axes if dim is not None}
    if given and used.isdisjoint(given):
        raise InputError(
            f"No variable has a dimension that coords names ({listing(given)}). Say which do in "
            f'dims, such as {{"z": [{next(iter(given))!r}]}}. Its dimensions are: {listing(used)}.'
        )
    coords = {}
    for dim, values in given.items():
        if dim in used and values is not None:
            if isinstance(values, str | bytes | set | frozenset) or not np.iterable(values):
                raise InputError(
                    f"The coords of {dim!r} must be a list of values in order, not "
                    f"{describe(values)}."
                )
            coords[str(dim)] = tuple(
                map(_coordinate, np.asarray(values) if _is_array(values) else values)
            )
    return coords


def _is_array(values: object) -> bool:
    """Tell whether iterating would give arrays with no axes, as it does in xarray and JAX."""
    return hasattr(values, "__array__") and not isinstance(values, pd.Index | pd.Series)


def _coordinate(value: Any) -> str | int | float:
    """Return a finite number as one, and anything else as text."""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, Real) and not isinstance(value, bool | np.timedelta64):
        if isinstance(value, Integral):
            return int(value)
        if math.isfinite(value):  # by its text, a float32 0.1 stays 0.1
            return float(str(value) if isinstance(value, np.floating) else value)
    return str(value).removesuffix(" 00:00:00" if hasattr(value, "isoformat") else "")
