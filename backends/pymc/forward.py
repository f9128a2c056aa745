"""Drawing a model's variables forward, each given its parents."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pymc.exceptions import TruncationError
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import reseed_rngs
from pytensor.graph import clone_replace
from pytensor.tensor.random.type import RandomType

import sbcframe as sbc

from .counts import marking_overflow, overflows
from .graphs import NUMPY, Arrays, shared_in, values_read


class RandomGraph:
    """A random graph, compiled. Each call gives the next draw from the streams in `rngs`."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._function = compile_graph(inputs, outputs, mode=NUMPY, on_unused_input="ignore")
        self.rngs = [each for each in shared_in(outputs) if isinstance(each.type, RandomType)]

    def __call__(self, *inputs: Any) -> list[Any]:
        try:
            return list(self._function(*inputs))
        except NotImplementedError as error:
            raise sbc.InputError(
                f"A variable of the model has no way to be drawn: {str(error).splitlines()[0]} "
                "Give a CustomDist random= or dist=, or write a short simulator."
            ) from error
        except TruncationError as error:
            raise sbc.InputError(
                "PyMC could not draw from a truncated or hurdle distribution, since the priors put "
                "almost all of it outside the bounds. Narrow them, or write a short simulator."
            ) from error


def new_seed(rng: np.random.Generator) -> Any:
    """Draw a seed for PyMC's ``reseed_rngs``."""
    return rng.integers(2**63, size=2).tolist()


class ForwardSampler:
    """Draws all of a model's variables but those in `given`, whose values each call supplies."""

    def __init__(self, model: Any, given: Sequence[Any] = ()) -> None:
        self._model = model
        self._variables = [*model.free_RVs, *model.deterministics, *model.observed_RVs]
        inputs = {rv: rv.type(name=rv.name) for rv in given}
        self._inputs = list(inputs.values())
        self._outputs = clone_replace(self._variables, inputs) if given else self._variables
        self._graph = RandomGraph(self._inputs, self._outputs)

    def __call__(
        self, rng: np.random.Generator, given: Mapping[str, Any]
    ) -> tuple[Arrays, list[str]]:
        """Return the values by name, and the names of counts that overflowed and hold ``inf``."""
        seed, inputs = new_seed(rng), [given[each.name] for each in self._inputs]
        try:
            values = self._draw(self._graph, seed, inputs)
            if not any(overflows(value).any() for value in values.values()):
                return values, []
        except ValueError:  # NumPy refuses a large rate; any other fault recurs below
            pass
        # The same seed gives the same parameters, so no part of the prior is left out.
        return self._with_infinities(self._draw(self._wide_graph, seed, inputs))

    @cached_property
    def _wide_graph(self) -> RandomGraph:
        outputs = marking_overflow(self._outputs)
        inputs = {each.name: each for each in values_read(outputs) if not each.owner}
        return RandomGraph([inputs[each.name] for each in self._inputs], outputs)

    def _draw(self, graph: RandomGraph, seed: Any, inputs: list[Any]) -> Arrays:
        reseed_rngs(self._graph.rngs, seed)
        with np.errstate(over="ignore", divide="ignore"):
            values = graph(*inputs)
        return {each.name: value for each, value in zip(self._variables, values, strict=True)}

    def _with_infinities(self, values: Arrays) -> tuple[Arrays, list[str]]:
        large = [rv for rv in self._model.basic_RVs if overflows(values[rv.name]).any()]
        for rv in large:
            values[rv.name] = np.where(overflows(values[rv.name]), np.inf, values[rv.name])
        for rv in self._model.observed_RVs:
            if not values_read(rv.owner.inputs).isdisjoint(large):
                values[rv.name] = np.full(values[rv.name].shape, np.inf)
        return values, [rv.name for rv in large]
