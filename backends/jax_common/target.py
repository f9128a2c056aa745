"""Chains from the truth on a density that JAX differentiates."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

import sbcframe as sbc

from .compiled import Compiled
from .data import cast
from .state import JaxSettings

Function = Callable[[dict[str, Any], Any], Any]


class CompiledTarget:
    """A log density and its variables, each a function of one point's parameters and the data."""

    def __init__(self, log_density: Function, variables: Function, settings: JaxSettings) -> None:
        self._functions, self._settings = (log_density, variables), settings
        self._compiled: dict[Any, tuple[Compiled, Compiled]] = {}

    def bind(
        self, density: sbc.LogDensity, data: Any, others: Iterable[str] = (), **options: Any
    ) -> sbc.DensityTarget:
        """Return the target of a density. `others` names the entries that `data` leaves out."""
        vector = np.zeros(density.size)
        if (key := tuple(density.shapes.items())) not in self._compiled:
            layout = replace(density, function=len)  # so that the code holds no dataset
            of_vector = [partial(_at_vector, f, layout) for f in self._functions]
            self._compiled[key] = Compiled(jax.value_and_grad(of_vector[0])), Compiled(of_vector[1])
        with self._settings.applied():
            dtype = cast(vector).dtype
            gradient, variables = (
                f.bind(cast(vector), data, many_calls=True) for f in self._compiled[key]
            )

        def value_and_gradient(vector: Any) -> Any:
            with self._settings.applied():
                return gradient.run(vector.astype(dtype))

        def to_variables(points: Mapping[str, Any]) -> dict[str, Any]:
            vectors = np.hstack([np.reshape(a, (len(a), -1)) for a in points.values()], dtype=dtype)
            with self._settings.applied():
                found = list(map(variables.run, vectors))
            return {name: np.array([each[name] for each in found]) for name in found[0]}

        ignored = gradient.ignored & variables.ignored
        unused = [*(str(name) for name in data if name in ignored), *map(str, others)]
        return sbc.DensityTarget(
            density,
            value_and_gradient=value_and_gradient,
            to_variables=to_variables,
            unused_data=", ".join(unused),
            **options,
        )


def _at_vector(function: Function, layout: sbc.LogDensity, vector: Any, data: Any) -> Any:
    return function(layout.unravel(vector), data)
