"""Compiling a function of the data once, for all the datasets that it is right for."""

import warnings
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.interpreters import partial_eval

import sbcframe as sbc

from ..common import compile_key
from .data import as_numbers, as_tree, cast, check_cast
from .executables import compile_or_load
from .state import JaxSettings

T = TypeVar("T")

_PROGRAMS_KEPT = 64
_RECOMPILES_BEFORE_WARNING = 4


def draw_seed(rng: np.random.Generator) -> Any:
    """Draw the bits of a JAX key. Making the key itself outside compiled code is slow."""
    return rng.integers(2**32, size=2, dtype=np.uint32)


def as_key(seed: Any) -> Any:
    """Turn `draw_seed`'s bits into a key."""
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


def sources_of(
    function: Callable[[dict[str, Any]], Mapping[Any, Any]], inputs: Mapping[str, Any]
) -> dict[Any, set[str]]:
    """For each array that a function returns by name, name the input arrays that may affect it."""
    results: list[Any] = []

    def flat(*arrays: Any) -> list[Any]:
        returned = function(dict(zip(inputs, arrays, strict=True)))
        results.extend(returned)
        return list(returned.values())

    jaxpr = jax.make_jaxpr(flat)(*inputs.values()).jaxpr
    sources = {}
    for name in results:
        _, used = partial_eval.dce_jaxpr(jaxpr, [other == name for other in results])
        sources[name] = set(compress(inputs, used))
    return sources


def inspected(function: Callable[[Any], T], generated: Any) -> T:
    """Trace a function of the data that returns no arrays, and return its result."""
    results: list[T] = []
    Compiled(lambda _, data: results.append(function(data))).bind((), generated)
    return results[-1]


class BoundFunction(NamedTuple):
    """A compiled function with its data filled in, and the entries of the data that it ignores."""

    run: Callable[[Any], Any]
    ignored: set[str]


class _FlatData:
    """A dataset, flattened. Its leaves are numbered in order."""

    def __init__(self, generated: Any) -> None:
        pairs, self.structure = jax.tree.flatten_with_path(as_tree(generated))
        self.names = [path[0].key for path, _ in pairs]
        self.values = [value for _, value in pairs]
        numbers = enumerate(map(as_numbers, self.values))
        self.numbers = {i: array for i, array in numbers if array is not None}
        self.arrays = {i: cast(array) for i, array in self.numbers.items()}

    def key(self, position: int) -> Any:
        """Return what must stay equal for code with this leaf compiled in to be reused."""
        value = self.values[position]
        return value if type(value) in (bool, int, str) else compile_key(value)


@dataclass(frozen=True)
class _Program:
    signature: Any
    constants: dict[int, Any]  # the key of each leaf that is compiled in
    unread: set[int]
    executable: Any


class Compiled:
    """Compiles ``function(inputs, data)`` on demand.

    Numbers in the data are arguments of the compiled code. Text, switches, and numbers that the
    function needs in Python (a plate's size) are compiled in, so other values compile anew.
    """

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function = function
        self._programs: deque[_Program] = deque(maxlen=_PROGRAMS_KEPT)

    def bind(self, inputs: Any, generated: Any, *, many_calls: bool = False) -> BoundFunction:
        """Return the function for a dataset, and for any inputs shaped like `inputs`."""
        leaves = _FlatData(generated)
        try:
            program = self._program(inputs, leaves)
        except AttributeError as error:
            error.add_note(
                "A DataFrame in the data arrives as a dict of arrays, and a Series as an array: "
                'write table["x"], not table.x or table["x"].values.'
            )
            raise
        read = set(range(len(leaves.values))) - program.unread
        for i in sorted(read & leaves.arrays.keys()):
            check_cast(leaves.names[i], leaves.numbers[i], leaves.arrays[i])
        arrays = {i: array for i, array in leaves.arrays.items() if i not in program.constants}
        arrays = jax.device_put(arrays) if many_calls else arrays
        return BoundFunction(
            lambda inputs: jax.tree.map(np.asarray, program.executable(inputs, arrays)),
            set(leaves.names) - {leaves.names[i] for i in read},
        )

    def log_density(
        self,
        generated: Any,
        shapes: Mapping[str, tuple[int, ...]],
        settings: JaxSettings,
        has_constants: bool = False,
    ) -> sbc.LogDensity:
        """Fix the data of a function whose inputs are points: arrays by name, one row each."""
        data = jax.tree.map(_copy_of_array, as_tree(generated))
        by_count: dict[int, BoundFunction] = {}

        def function(points: dict[str, Any]) -> Any:
            with settings.applied():
                points = {name: cast(array) for name, array in points.items()}
                count = len(next(iter(points.values())))
                if count not in by_count:
                    by_count[count] = self.bind(points, data)
                return by_count[count].run(points)

        return sbc.LogDensity(function, shapes, has_constants)

    def _program(self, inputs: Any, leaves: _FlatData) -> _Program:
        arguments, structure = jax.tree.flatten((inputs, leaves.arrays))
        types = [(array.shape, array.dtype) for array in arguments]
        signature = (types, structure, leaves.structure, JaxSettings.current())
        similar = [program for program in self._programs if program.signature == signature]
        for program in similar:
            if all(leaves.key(i) == value for i, value in program.constants.items()):
                return program
        traced, free = self._trace_with_most_arguments(inputs, leaves)
        constants = {i: leaves.key(i) for i in range(len(leaves.values)) if i not in free}
        if len(similar) == _RECOMPILES_BEFORE_WARNING:
            names = ", ".join(sorted({str(leaves.names[i]) for i in constants}))
            warnings.warn(
                f"The model compiles anew for each value of {names}, which is slow. It uses them "
                "in Python or NumPy; use jax.numpy where they vary between datasets. An object "
                "that cannot be hashed counts as a new value each time.",
                sbc.SBCWarning,
                stacklevel=2,
            )
        unread = _unread(traced.jaxpr.jaxpr, sorted(free))
        self._programs.append(_Program(signature, constants, unread, compile_or_load(traced)))
        return self._programs[-1]

    def _trace_with_most_arguments(self, inputs: Any, leaves: _FlatData) -> tuple[Any, set[int]]:
        """Trace with as many leaves as possible left as arguments, and return which those are."""
        numeric = set(leaves.arrays)
        if traced := self._try_trace(inputs, leaves, numeric):
            return traced, numeric
        free = {i for i, array in leaves.arrays.items() if array.ndim or array.dtype.kind == "f"}
        if not (traced := self._try_trace(inputs, leaves, free)):
            free = set()
            traced = self._trace(inputs, leaves, free)  # so an error here is the function's own
        for i in sorted(numeric - free):
            if freer := self._try_trace(inputs, leaves, free | {i}):
                traced, free = freer, free | {i}
        return traced, free

    def _try_trace(self, inputs: Any, leaves: _FlatData, free: set[int]) -> Any:
        try:
            return self._trace(inputs, leaves, free)
        except sbc.InputError:
            raise
        except Exception:  # code that needs a concrete value refuses a tracer with any error
            return None

    def _trace(self, inputs: Any, leaves: _FlatData, free: set[int]) -> Any:
        def with_constants(inputs: Any, arrays: dict[int, Any]) -> Any:
            values = [arrays.get(i, value) for i, value in enumerate(leaves.values)]
            return self._function(inputs, jax.tree.unflatten(leaves.structure, values))

        return jax.jit(with_constants).trace(inputs, {i: leaves.arrays[i] for i in free})


def _copy_of_array(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _unread(jaxpr: Any, free: list[int]) -> set[int]:
    read = {id(value) for step in jaxpr.eqns for value in step.invars} | {*map(id, jaxpr.outvars)}
    arguments = jaxpr.invars[len(jaxpr.invars) - len(free) :]
    return {i for i, argument in zip(free, arguments, strict=True) if id(argument) not in read}
