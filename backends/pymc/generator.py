"""Simulating from a PyMC model, and checking that it says how to."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

import sbcframe as sbc

from ..common import CompilesLazily, LogLikelihood
from .data import required_data
from .density import PyMCLikelihood
from .forward import ForwardSampler
from .graphs import Arrays, values_read
from .model import ModelSnapshot, copy_model, data_of
from .observed import ObservedExpression, observed_data, observed_value, solve
from .prior import RestrictedPrior, flat_variables, reweighted_variables


class PyMCGenerator(CompilesLazily, sbc.Generator):
    """Simulates from a PyMC model.

    The variables are the model's free variables and deterministics. The data have one entry for
    each observed variable, under its name and in the shape of its observed values. The model's
    dims and coords go with them, so results have labels such as ``z[Winona]``.

    A prior with Potentials, or with a transform such as ``ordered``, is drawn by rejection where
    that is cheap, and otherwise by MCMC.

    Parameters
    ----------
    model : pymc.Model
        It is copied now, and never changed.
    deterministics : list of str, optional
        The deterministics to rank. By default all.
    log_lik : bool, default True
        Supply the quantity ``log_lik``, unless the model has a variable of that name.
    predictors : bool, default False
        Add the model's other ``pm.Data`` to each dataset, so that derived quantities can take them.
    var_attributes : dict, optional
        Attributes by variable, such as ``{"z": "possibly_constant"}``.

    Raises
    ------
    InputError
        If the model does not say how to simulate: it has a flat prior, or reads its observations
        in a Potential, a prior or an expression that cannot be inverted.
    """

    def __init__(
        self,
        model: Any,
        *,
        deterministics: Collection[str] | None = None,
        log_lik: bool = True,
        predictors: bool = False,
        var_attributes: Mapping[str, str | Iterable[str]] | None = None,
    ) -> None:
        self._snapshot = ModelSnapshot(model, deterministics)
        self._var_attributes = var_attributes
        self._dims = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
        self._coords = {dim: tuple(v) for dim, v in model.coords.items() if v is not None}
        own = self._snapshot.model
        if problem := _simulation_problem(own):
            raise sbc.InputError(
                f"PyMCGenerator cannot simulate this model: {problem} Or write a short simulator, "
                "and pass PyMCBackend a function that builds the model from each dataset."
            )
        simulated = {observed_data(own, rv)[0].name for rv in own.observed_RVs}
        required = {data.name for data in required_data(own)}
        self._fixed = {
            name: value
            for name, value in data_of(own).items()
            if name not in simulated and (predictors or name in required)
        }
        if log_lik and "log_lik" not in own.named_vars:
            self.dquants = LogLikelihood(PyMCLikelihood(self._snapshot, potentials=False))

    def simulate(self, rng: np.random.Generator) -> dict[str, Any]:
        with self._snapshot.config():
            variables, overflowed = self._forward(rng, self._prior(rng) if self._prior else {})
            generated = self._take_data(variables) | self._fixed
        entries = variables | generated
        shapes = tuple((name, np.shape(entries[name])) for name in self._dims if name in entries)
        if shapes not in self._axes:  # so that all simulations share the same dicts
            self._axes[shapes] = _named_axes(dict(shapes), self._dims, self._coords)
        simulation = {
            "variables": variables,
            "generated": generated,
            "var_attributes": self._var_attributes,
            **self._axes[shapes],
        }
        if overflowed:
            simulation["problem"] = (
                f"A simulated count of {overflowed[0]!r} is too large for an integer. Narrow the "
                "priors, or wrap the generator in sbcframe.RejectionGenerator with a rule that "
                "rejects data this large."
            )
        return simulation

    def note(self) -> str:
        if not self._prior:
            return ""
        names = ", ".join(rv.name for rv in self._prior.variables)
        note = f"The prior of {names} was drawn by {self._prior.method}."
        if potentials := ", ".join(each.name for each in self._model.potentials):
            note += (
                f" It includes the Potentials ({potentials}), so any observations that they hold "
                "stayed fixed, and were not simulated."
            )
        return note

    def _take_data(self, values: Arrays) -> Arrays:
        """Move the observed variables out of `values`, in the form of the model's own data."""
        data = {rv.name: values.pop(rv.name) for rv in self._model.observed_RVs}
        for name, expression in self._expressions.items():
            data[expression.data_name] = expression.data_for(data.pop(name))
        for name, missing in self._snapshot.missing.items():
            values.pop(name, None)  # it only joins the data to the imputed values
            data[name] = np.full(missing.shape, np.nan)
            data[name][~missing] = data.pop(f"{name}_observed").ravel()
        return data

    @cached_property
    def _axes(self) -> dict[Any, dict[str, Any]]:
        return {}

    @cached_property
    def _model(self) -> Any:
        with self._snapshot.config():
            return copy_model(self._snapshot.model)

    @cached_property
    def _prior(self) -> RestrictedPrior | None:
        with self._snapshot.config():
            return RestrictedPrior(self._model) if reweighted_variables(self._model) else None

    @cached_property
    def _forward(self) -> ForwardSampler:
        return ForwardSampler(self._model, self._prior.variables if self._prior else ())

    @cached_property
    def _expressions(self) -> dict[str, ObservedExpression]:
        model = self._model
        return {
            rv.name: ObservedExpression(model, rv)
            for rv in model.observed_RVs
            if observed_value(model, rv).owner
        }


def _named_axes(
    shapes: Mapping[str, tuple[int, ...]],
    dims: Mapping[str, tuple[str | None, ...]],
    coords: Mapping[str, tuple[Any, ...]],
) -> dict[str, Any]:
    """Return a simulation's ``dims`` and ``coords``, or nothing if no axis has a name.

    PyMC does not compare dims with shapes, so an axis of another length is left without a name.
    """
    lengths = {dim: len(values) for dim, values in coords.items()}
    named = {}
    for name, shape in shapes.items():
        if len(dims[name]) == len(shape):
            axes = tuple(
                dim if dim and lengths.setdefault(dim, size) == size else None
                for dim, size in zip(dims[name], shape, strict=True)
            )
            if any(axes):
                named[name] = axes
    used = {dim: coords[dim] for dim in coords if any(dim in axes for axes in named.values())}
    return {"dims": named, "coords": used} if named else {}


def _simulation_problem(model: Any) -> str:
    """Say why the model gives no joint distribution to simulate from, if so."""
    if flat := flat_variables(model):
        return f"{flat[0].name!r} has a flat prior. Give it a proper one."
    if not model.observed_RVs:
        return "it observes nothing. Give the data's variable observed=, with any values."
    reweighted = set(reweighted_variables(model))
    in_potentials = values_read(model.potentials)
    read = values_read([*model.basic_RVs, *model.deterministics])
    for rv in model.observed_RVs:
        value, data = observed_value(model, rv), observed_data(model, rv)[0]
        if rv in reweighted or data in in_potentials:
            return (
                f"a Potential or a restricted prior depends on the observed {rv.name!r}. Write it "
                "as a distribution."
            )
        if solve(value, data, rv.type()) is None:
            return (
                f"{rv.name!r} observes an expression of {data.name!r} that cannot be inverted "
                "element by element. Observe the data themselves."
            )
        others = [model.rvs_to_values[each] for each in model.observed_RVs if each is not rv]
        if data in read or data in values_read(others):
            return (
                f"it reads the observed {data.name!r} elsewhere too, where forward sampling would "
                "keep the old values. Use the observed variable there."
            )
    return ""
