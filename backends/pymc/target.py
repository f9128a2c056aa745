"""Chains from the truth on a PyMC model."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph import clone_replace

import sbcframe as sbc

from .graphs import NUMBA, NUMPY, Arrays, VectorizedGraph


class PyMCTargets:
    """Makes the target for the data that a model holds now, from code that is compiled once."""

    def __init__(self, model: Any, config: Any) -> None:
        self._model, self._config = model, config
        values = {rv: rv.type(name=rv.name) for rv in model.free_RVs}
        forward = [
            rv if (transform := model.rvs_to_transforms[rv]) is None
            else transform.forward(rv, *rv.owner.inputs)
            for rv in values
        ]  # fmt: skip
        given = values | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        forward = clone_replace(forward, given, rebuild_strict=False)
        self._forward = _compile(list(values.values()), forward, NUMPY)
        self._value_names = {rv.name: model.rvs_to_values[rv].name for rv in model.free_RVs}
        outputs = model.unobserved_value_vars
        self._output_names = [output.name for output in outputs]
        self._variables = VectorizedGraph(model.value_vars, outputs)
        continuous = {model.values_to_rvs[value] for value in model.continuous_value_vars}
        self._start = make_initial_point_fn(model=model, jitter_rvs=continuous)
        self._gradient = None
        with suppress(NullTypeGradError, NotImplementedError):  # an op may have no gradient
            self._gradient = _compile(model.value_vars, _value_and_gradient(model), NUMBA)
            self._gradient.trust_input = True

    def of(
        self, density: sbc.LogDensity, shapes: Mapping[str, Any], unused: str
    ) -> sbc.ChainTarget:
        """Return the target of a density. `shapes` are those of the free variables."""
        function, names = self._gradient, self._value_names
        by_variable = sbc.LogDensity(
            lambda points: density.function(self._as_values(points)),
            {name: density.shapes[value] for name, value in names.items()},
        )
        dtypes = [value.dtype for value in self._model.value_vars]

        def value_and_gradient(vector: Any) -> Any:
            assert function is not None
            return function(*map(np.array, by_variable.unravel(vector).values(), dtypes))

        def to_position(variables: Mapping[str, Any]) -> Arrays:
            sbc.ChainTarget.require(variables, shapes)
            return self._position(variables)

        def initial(rng: np.random.Generator) -> Arrays:
            point = self._start(int(rng.integers(2**63)))
            return {name: point[value] for name, value in names.items()}

        return sbc.DensityTarget(
            by_variable,
            value_and_gradient=function and value_and_gradient,
            to_position=to_position,
            to_variables=self._named_variables,
            initial=initial,
            terms=self._terms,
            unused_data=unused,
        )

    def _as_values(self, position: Arrays) -> Arrays:
        """Rename a position, from the variables' names to those such as ``tau_log__``."""
        return {value: position[name] for name, value in self._value_names.items()}

    def _position(self, variables: Mapping[str, Any]) -> Arrays:
        free, position = self._model.free_RVs, {}
        values = [np.asarray(variables[rv.name]).astype(rv.dtype) for rv in free]
        for rv, value, found in zip(free, values, self._forward(*values), strict=True):
            is_cut = value.dtype.kind != "f" and not np.array_equal(value, variables[rv.name])
            position[rv.name] = found * np.nan if is_cut else found
        return position

    def _named_variables(self, points: Arrays) -> Arrays:
        found = dict(zip(self._output_names, self._variables(self._as_values(points)), strict=True))
        return {each.name: found[each.name] for each in self._model.unobserved_RVs}

    def _terms(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        model, position = self._model, self._position(variables)
        terms = [*model.basic_RVs, *model.potentials]
        with self._config():
            function = _compile(model.value_vars, model.logp(terms, sum=False), NUMPY)
        found = function(*position.values())
        return dict(zip([term.name for term in terms], found, strict=True))


def _compile(inputs: list[Any], outputs: list[Any], mode: str) -> Any:
    return compile_graph(inputs, outputs, mode=mode, on_unused_input="ignore")


def _value_and_gradient(model: Any) -> list[Any]:
    """Return the log density, and its gradient as one vector, with zeros for discrete variables."""
    log_density, continuous = rewrite_pregrad(model.logp()), model.continuous_value_vars
    gradients = pt.grad(log_density, continuous, disconnected_inputs="ignore")
    by_value = dict(zip(continuous, gradients, strict=True))
    flat = [by_value.get(value, pt.zeros(value.shape)).ravel() for value in model.value_vars]
    return [log_density, pt.concatenate(flat)]
