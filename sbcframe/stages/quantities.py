"""Evaluating derived quantities on the draws and the truth alike."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbcframe.arguments import describe
from sbcframe.concepts.derived import (
    DerivedQuantities,
    FunctionQuantity,
    QuantityInputs,
    name_clash,
    parts_of,
)
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.schema import Attributes, read_attributes
from sbcframe.concepts.streams import Key, rng_for
from sbcframe.concepts.values import as_numbers, copied, read_only
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.maths.ranks import LAST_BITS
from sbcframe.maths.rounding import DOUBLE, SINGLE, TextFormat, are_single


def with_truth(draws: Draws, truth: Mapping[str, Array]) -> tuple[dict[str, Array], list[float]]:
    """Return the shared variables as (draws + 1, *shape) arrays, with the truth last.

    Truth and draws then go through the very same code. A draw that equals the truth in the coarser
    of their precisions is set to it, and the list has each variable's tolerance for rounding.
    """
    names = [name for name in truth if name in draws.arrays]
    owns, trues = [draws.arrays[name] for name in names], [truth[name] for name in names]
    text, stacked, tolerances = TextFormat.of(owns) or TextFormat.of(trues), {}, []
    for name, *singles in zip(names, are_single(owns), are_single(trues), strict=True):
        stacked[name] = _stacked(draws.arrays[name], truth[name], any(singles), text)
        tolerances.append(max(SINGLE if any(singles) else DOUBLE, text.tolerance if text else 0))
    return stacked, tolerances


def _stacked(draws: Array, truth: Array, single: bool, text: TextFormat | None) -> Array:
    draws = draws.reshape(draws.shape[0] * draws.shape[1], *truth.shape)
    if draws.dtype == truth.dtype and truth.dtype.char in "d?" and not (single or text):
        return read_only(np.concatenate([draws, truth[None]]))
    stacked = np.concatenate([draws, truth[None]], dtype=float)
    floats = [array.dtype for array in (draws, truth) if array.dtype.kind == "f"]
    coarsest = min([np.dtype("f" if single else "d"), *floats], key=lambda dtype: dtype.itemsize)
    with np.errstate(all="ignore"):
        rounded = stacked.astype(coarsest)
        if text and not single and truth.dtype.kind == "f":
            rounded = text.rounded(stacked)
        stacked = np.where(rounded == rounded[-1], stacked[-1], stacked)
        whole = stacked.astype(bool if truth.dtype.kind == "b" else np.int64)
    # A discrete variable stays usable as an index or a mask, though engines may return floats.
    return read_only(whole if truth.dtype.kind != "f" and (whole == stacked).all() else stacked)


@dataclass(frozen=True)
class _Part:
    """Quantities that are computed together."""

    dquants: DerivedQuantities
    function: FunctionQuantity | None  # `dquants` again, if it is a single function
    attributes: Attributes
    is_default: bool
    stream_name: str

    def call(self, inputs: QuantityInputs, stream: Key, purpose: str) -> Any:
        rng: Any = (
            rng_for(stream, f"{purpose} {self.stream_name}") if self.dquants.uses_rng else None
        )
        if self.function:
            return self.function.evaluate(inputs, rng)
        generated = copied(inputs.generated, arrays=False)
        return self.dquants.compute(dict(inputs.variables), generated, rng=rng)


class Quantities:
    """A run's derived quantities. One of the user's replaces a generator's of the same name."""

    def __init__(
        self, explicit: DerivedQuantities | None, defaults: DerivedQuantities | None
    ) -> None:
        self._parts: list[_Part] = []
        uses: Counter[str] = Counter()
        for dquants, is_default in (explicit, False), (defaults, True):
            for part in parts_of(dquants):
                function = part if isinstance(part, FunctionQuantity) else None
                name = str([function.name]) if function else type(part).__name__
                uses[name] += 1
                stream_name = f"{name} {uses[name]}" if uses[name] > 1 else name
                attributes = read_attributes(part.var_attributes, part.var_attributes)
                self._parts.append(_Part(part, function, attributes, is_default, stream_name))

    def __bool__(self) -> bool:
        return bool(self._parts)

    def evaluate(
        self, variables: dict[str, Array], data: Any, stream: Key
    ) -> tuple[dict[str, Array], Attributes]:
        """Return the quantities, shaped like `variables`, and their attributes."""
        values: dict[str, Array] = {}
        attributes: Attributes = {}
        inputs, ties = QuantityInputs(variables, data), _ties(variables)
        for part in self._parts:
            if part.is_default and part.function and part.function.name in values:
                continue
            results = _compute(part, inputs, stream, "derived")
            if ties is not None:
                _restore_ties(results, part, inputs, stream, ties)
            for name, result in results.items():
                if name in variables:
                    raise name_clash(name, "a variable and a derived quantity")
                if name not in values:
                    values[name], attributes[name] = result, part.attributes.get(name, ())
                elif not part.is_default:
                    raise name_clash(name, "two derived quantities")
        return values, attributes


def _compute(part: _Part, inputs: QuantityInputs, stream: Key, purpose: str) -> dict[str, Array]:
    try:
        results = part.call(inputs, stream, purpose)
    except InputError:
        raise
    except Exception:
        results = None
    if results is None:  # perhaps it writes to its input, which copies allow; if not, it raises
        writeable = QuantityInputs(copied(inputs.variables), copied(inputs.generated))
        results = part.call(writeable, stream, purpose)
    if type(results) is not dict and not isinstance(results, Mapping):
        raise InputError(f"compute must return a dict of arrays, not {describe(results)}.")
    arrays = {}
    for name, result in results.items():
        array = arrays[str(name)] = as_numbers(result, f"The derived quantity {name!r}")
        if array.shape[:1] != (inputs.n_draws,):
            raise InputError(
                f"The derived quantity {name!r} has shape {array.shape}, but needs a leading axis "
                f"of {inputs.n_draws} (the draws and the truth), like its inputs. Reduce over the "
                "other axes only, as in mu.sum(axis=-1), or write it for one draw with "
                "vectorized=False."
            )
    return arrays


def _ties(variables: dict[str, Array]) -> dict[str, Array] | None:
    """Mark the elements of each draw that equal the truth, or return None if there are none."""
    ties = {name: array[:-1] == array[-1] for name, array in variables.items()}
    if not any(map(np.count_nonzero, ties.values())):
        return None
    return {name: tied.reshape(len(tied), -1) for name, tied in ties.items()}


def _restore_ties(
    results: dict[str, Array],
    part: _Part,
    inputs: QuantityInputs,
    stream: Key,
    ties: dict[str, Array],
) -> None:
    """Undo rounding that depends on a draw's row, as that of a matrix product does."""
    read = [tied for name, tied in ties.items() if not part.function or part.function.reads(name)]
    if not read:
        return
    tied = np.hstack(read)
    same, partly = tied.all(axis=1), tied.any(axis=1)
    again = None
    for name, result in results.items():
        if result.dtype.kind != "f":
            continue
        draws, truth = result[:-1].T, result[-1:].T  # transposed, so that row masks broadcast
        with np.errstate(invalid="ignore"):
            close = np.abs(draws - truth) < LAST_BITS * np.abs(truth)
        broken = (same | (partly & close)) & (draws != truth) & ~np.isnan(truth)
        if broken.any():
            # A random quantity must not tie, and only a second call tells it from rounding.
            again = again or _compute(part, inputs, stream, "derived again")
            if np.array_equal(again[name], result, equal_nan=True):
                np.copyto(draws, truth, where=broken)
