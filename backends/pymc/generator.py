"""Simulating from a PyMC model, and checking that it draws from the density that is fitted."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import reseed_rngs
from pytensor.tensor.random.type import RandomType

import sbcframe as sbc

from ..common import CompilesLazily, LogLikelihood
from .density import PyMCLikelihood, prior_problem
from .graphs import NUMPY, Arrays, shared_in, values_read
from .model import ModelSnapshot, copy_model, observed_input


class PyMCGenerator(CompilesLazily, sbc.Generator):
    """Simulates from a PyMC model by forward sampling.

    The variables are the model's free variables and deterministics. The data have one entry for
    each observed variable, under its name and in the shape of its observed values. The model's
    dims and coords go with them, so results have labels such as ``z[Winona]``.

    Parameters
    ----------
    model : pymc.Model
        It is copied now, and never changed.
    deterministics : list of str, optional
        The deterministics to rank. By default all.
    log_lik : bool, default True
        Supply the quantity ``log_lik``, unless the model has a variable of that name.
    var_attributes : dict, optional
        Attributes by variable, such as ``{"z": "possibly_constant"}``.

    Raises
    ------
    InputError
        If forward sampling would not draw from the model: it has Potentials, flat priors,
        transforms that restrict a prior, or imputed data.
    """

    def __init__(
        self,
        model: Any,
        *,
        deterministics: Collection[str] | None = None,
        log_lik: bool = True,
        var_attributes: Mapping[str, str | Iterable[str]] | None = None,
    ) -> None:
        self._snapshot = ModelSnapshot(model, deterministics)
        self._var_attributes = var_attributes
        self._dims = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
        self._coords = {dim: tuple(v) for dim, v in model.coords.items() if v is not None}
        _require_generative(self._snapshot.model)
        if log_lik and "log_lik" not in self._snapshot.model.named_vars:
            self.dquants = LogLikelihood(PyMCLikelihood(self._snapshot))

    def simulate(self, rng: np.random.Generator) -> dict[str, Any]:
        variables = self._forward(rng)
        shapes = tuple(
            (name, np.shape(variables[name])) for name in self._dims if name in variables
        )
        if shapes not in self._axes:  # so that all simulations share the same dicts
            self._axes[shapes] = _named_axes(dict(shapes), self._dims, self._coords)
        generated = {rv.name: variables.pop(rv.name) for rv in self._snapshot.model.observed_RVs}
        return {
            "variables": variables,
            "generated": generated,
            "var_attributes": self._var_attributes,
            **self._axes[shapes],
        }

    @cached_property
    def _axes(self) -> dict[Any, dict[str, Any]]:
        return {}

    @cached_property
    def _forward(self) -> "ForwardSampler":
        with self._snapshot.config():
            return ForwardSampler(self._snapshot.model)


class ForwardSampler:
    """Draws all of a model's variables, each given its parents."""

    def __init__(self, model: Any) -> None:
        model = copy_model(model)
        self._outputs = [*model.free_RVs, *model.deterministics, *model.observed_RVs]
        self._function = compile_graph([], self._outputs, mode=NUMPY)
        self._rngs = [s for s in shared_in(self._outputs) if isinstance(s.type, RandomType)]

    def __call__(self, rng: np.random.Generator) -> Arrays:
        reseed_rngs(self._rngs, rng.integers(2**63, size=2).tolist())
        try:
            values = self._function()
        except NotImplementedError as error:
            raise sbc.InputError(
                f"A variable of the model has no way to be drawn: {str(error).splitlines()[0]} "
                "Give a CustomDist random= or dist=, or write a generator by hand."
            ) from error
        return {each.name: value for each, value in zip(self._outputs, values, strict=True)}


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


def _require_generative(model: Any) -> None:
    """Refuse a model whose density is not that of its forward draws."""
    if problem := _likelihood_problem(model) or prior_problem(model):
        raise sbc.InputError(
            f"PyMCGenerator cannot simulate from this model: {problem} Or write a generator by "
            "hand, with which PyMCBackend can fit this model as it is."
        )


def _likelihood_problem(model: Any) -> str:
    if model.potentials:
        names = [potential.name for potential in model.potentials]
        return f"forward sampling ignores its Potentials, {names}. Write them as distributions."
    if not model.observed_RVs:
        return "it observes nothing. Give the data's variable observed=, with any values."
    read = values_read([*model.basic_RVs, *model.deterministics])
    for rv in model.observed_RVs:
        data = observed_input(model, rv)
        if _was_split(model, rv):
            return f"{rv.name!r} is part of imputed data. Observe values with no NaN or mask."
        if data in read:
            return (
                f"it reads the observed {data.name!r} elsewhere too, where forward sampling would "
                "keep the old values. Use the observed variable there, or a separate pm.Data."
            )
        read.add(data)
    return ""


def _was_split(model: Any, rv: Any) -> bool:
    """Tell whether PyMC made this variable of the observed part of data with missing values."""
    stem = rv.name.removesuffix("_observed")
    return stem != rv.name and f"{stem}_unobserved" in model.named_vars
