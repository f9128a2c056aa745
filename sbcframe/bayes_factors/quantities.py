"""The default derived quantities of several models, as those of their mixture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbcframe.bayes_factors.variables import (
    MODEL,
    averaged,
    mixed_attributes,
    owned_by,
    prefixed,
)
from sbcframe.concepts.derived import DerivedQuantities, parts_of
from sbcframe.concepts.schema import Schema, merge_attributes, read_attributes
from sbcframe.concepts.streams import ImplicitGenerators, rng_for
from sbcframe.concepts.values import as_numbers, copied
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array


@dataclass(frozen=True)
class Example:
    """One simulation of a model, which shows its variables and its quantities."""

    truth: dict[str, Array]
    data: Any
    schema: Schema
    dquants: DerivedQuantities | None
    problem: str | None = None


class MixtureQuantities(DerivedQuantities):
    """Each draw gets the quantities of its own model, so ``log_lik`` is that model's."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.dquants = [example.dquants for example in examples]
        self.dtypes = [{n: value.dtype.name for n, value in e.truth.items()} for e in examples]
        shapes, attributes = [], []
        generators = ImplicitGenerators()
        for k, example in enumerate(examples):
            row = {MODEL: np.array([k])} | prefixed(
                k, {n: v[None] for n, v in example.truth.items()}
            )
            with generators.restored():
                values = self._of_model(k, row, example.data, rng_for(b"", "example"))
            shapes.append({name: value.shape[1:] for name, value in values.items()})
            tags = [part.var_attributes for part in parts_of(example.dquants)]
            attributes.append(merge_attributes(read_attributes(given, given) for given in tags))
        self.var_attributes = mixed_attributes(shapes, attributes)

    def compute(
        self, variables: dict[str, Array], generated: Any, *, rng: np.random.Generator
    ) -> dict[str, Array]:
        parts = [self._of_model(k, variables, generated, rng) for k in range(len(self.dquants))]
        values = averaged(variables[MODEL], parts)
        for k, part in enumerate(parts):
            values |= prefixed(k, part)
        return values

    def _of_model(
        self, k: int, variables: dict[str, Array], generated: Any, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Evaluate one model's quantities on its own variables, in the rows that have them."""
        dquants, model = self.dquants[k], variables[MODEL]
        if dquants is None:
            return {}
        # A model without parameters still needs something that counts the rows.
        own = owned_by(k, variables) or {MODEL: np.full(len(model), k)}
        rows = model == k
        for value in own.values():
            rows |= ~np.isnan(value).reshape(len(model), -1).all(axis=1)
        inputs = {
            name: _as_simulated(value[rows], self.dtypes[k].get(name, "int64"))
            for name, value in own.items()
        }
        values = {}
        for name, result in dquants.compute(inputs, copied(generated), rng=rng).items():
            array = as_numbers(result, f"The derived quantity {name!r} of model {k}")
            if array.shape[:1] != (rows.sum(),):
                raise InputError(
                    f"The derived quantity {name!r} of model {k} has shape {array.shape}, but "
                    f"needs a leading axis of {rows.sum()}, like its inputs."
                )
            values[name] = np.full((len(model), *array.shape[1:]), np.nan)
            values[name][rows] = array
        return values


def _as_simulated(values: Array, dtype: str) -> Array:
    """Make a discrete variable usable as an index again, now that its NaNs are gone."""
    if np.dtype(dtype).kind == "f":
        return values
    with np.errstate(invalid="ignore"):
        whole = values.astype(dtype)
    return whole if (whole == values).all() else values


def mixture_quantities(examples: Sequence[Example]) -> DerivedQuantities | None:
    """Return the default quantities of a mixture, if any model has some."""
    return MixtureQuantities(examples) if any(e.dquants for e in examples) else None
