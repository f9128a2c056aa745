"""A PyMC model's log-likelihood and joint log density, and whether its prior is normalised."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions import transforms
from pymc.logprob.basic import conditional_logp
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors

import sbcframe as sbc

from ..common import CompilesLazily
from .building import BuiltModels, ModelFunction
from .data import ModelData
from .graphs import NUMBA, Arrays, VectorizedGraph
from .model import ModelSnapshot
from .observed import solve
from .prior import flat_variables, restricted_variables


class PyMCLikelihood(CompilesLazily):
    """The log density of all observed variables together, with the Potentials or without."""

    def __init__(self, snapshot: ModelSnapshot, potentials: bool = True) -> None:
        self.snapshot = snapshot
        self._has_potentials = potentials and bool(snapshot.model.potentials)

    def __call__(self, variables: Arrays, generated: Any) -> NDArray[Any]:
        """Return one value for each draw."""
        names = frozenset(variables)
        with self.snapshot.config():
            if names not in self._functions:
                self._functions[names] = self._compile(names)
            self._data.load(generated)
            return self._functions[names](variables)[0]

    def hash_for_cache(self) -> dict[str, Any]:
        potentials = {"with Potentials": True} if self._has_potentials else {}
        return {"revision": 1, **self.snapshot.hash_for_cache(), **potentials}

    @cached_property
    def _data(self) -> ModelData:
        with self.snapshot.config():
            return ModelData(self.snapshot)

    @cached_property
    def _functions(self) -> dict[frozenset[str], VectorizedGraph]:
        return {}

    def _compile(self, names: frozenset[str]) -> VectorizedGraph:
        model = self._data.model
        known = [rv for rv in model.free_RVs if rv.name in names]
        if len(known) < len(model.free_RVs):  # the fit has another parameterisation
            known += [each for each in model.deterministics if each.name in names]
        potentials = model.potentials if self._has_potentials else []
        inputs = {variable: variable.type(name=variable.name) for variable in known}
        # PyMC needs the imputed part of a variable along with its observed part.
        joint = [
            rv for rv in model.free_RVs if any(o.owner is rv.owner for o in model.observed_RVs)
        ]
        needed = ancestors([*model.observed_RVs, *joint, *potentials], blockers=known)
        given = inputs | _solved(model, set(needed).difference(known), inputs)
        values = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        observed = dict(zip(values, clone_replace(list(values), given), strict=True))
        scored = {observed[rv]: value for rv, value in values.items()}
        for rv, copy in observed.items():
            for part in (part for part in joint if part.owner is rv.owner):
                scored[copy.owner.outputs[part.index]] = given[part]
        densities = conditional_logp(scored) if scored else {}
        terms = [densities[value] for value in values.values()]
        terms += clone_replace(potentials, given | values, rebuild_strict=False)
        total = pt.add(*[term.sum() for term in terms]) if terms else pt.zeros(())
        return VectorizedGraph(list(inputs.values()), [total])


def _solved(model: Any, needed: set[Any], inputs: dict[Any, Any]) -> dict[Any, Any]:
    """Work out each free variable that has no draws from a deterministic that has them."""
    solved, missing = {}, []
    for rv in (rv for rv in model.free_RVs if rv in needed):
        for known in (each for each in model.deterministics if each in inputs):
            parents = set(ancestors(known.owner.inputs, blockers=inputs)).difference(inputs)
            if parents.intersection(model.basic_RVs) == {rv} and rv.type.ndim == known.type.ndim:
                others = {each: inputs[each] for each in inputs if each is not known}
                unknown = rv.type()
                value = solve(clone_replace(known, others | {rv: unknown}), unknown, inputs[known])
                if value is not None and value.dtype == rv.dtype:
                    solved[rv] = rv.type.filter_variable(value)
        if rv not in solved:
            missing.append(rv.name)
    if missing:
        raise sbc.InputError(
            f"The quantity log_lik needs {missing}, which the fit or the true values lack. Supply "
            "them, or pass a log-likelihood of your own in dquants, with log_lik=False for a "
            "PyMCGenerator."
        )
    return solved


class BuiltLikelihood:
    """The log-likelihood of the model that a function builds from each dataset."""

    def __init__(self, function: ModelFunction) -> None:
        self._models = BuiltModels(function, PyMCLikelihood)

    def __call__(self, variables: Arrays, generated: Any) -> NDArray[Any]:
        """Return one value for each draw."""
        return self._models.apply(generated, lambda compiled, data: compiled(variables, data))[0]

    def hash_for_cache(self) -> dict[str, Any]:
        return {"revision": 1, **self._models.function.hash_for_cache()}


class JointDensity:
    """The joint log density of a model's unconstrained variables, compiled on first use.

    `problem` says why its integral is not the marginal likelihood, if it is not.
    """

    def __init__(self, snapshot: ModelSnapshot, data: ModelData) -> None:
        self._model_config, self._data, model = snapshot.config, data, data.model
        self.problem = _prior_problem(model)
        for rv in model.free_RVs:
            if not rv.dtype.startswith("float"):
                self.problem = f"{rv.name!r} is discrete. Sum it out of the model."
            if isinstance(model.rvs_to_transforms[rv], transforms.CircularTransform):
                self.problem = f"{rv.name!r} wraps around. Give it default_transform=None."

    def of_loaded_data(self, shapes: Mapping[str, tuple[int, ...]]) -> sbc.LogDensity:
        """Return the density for the data that are loaded now, whatever is loaded later."""
        values = self._data.values()

        def function(points: Arrays) -> NDArray[Any]:
            for shared, value in values.items():
                shared.set_value(value, borrow=True)
            with self._model_config():
                return self._compiled(points)[0]

        return sbc.LogDensity(function, shapes, not (self.problem or self._data.model.potentials))

    @cached_property
    def _compiled(self) -> VectorizedGraph:
        model = self._data.model
        return VectorizedGraph(model.value_vars, [model.logp(jacobian=True)], NUMBA)


def _prior_problem(model: Any) -> str:
    """Say why the free variables' densities do not make a proper, normalised prior, if so."""
    if flat := flat_variables(model):
        return f"{flat[0].name!r} has a flat prior. Give it a proper one."
    if cut := restricted_variables(model):
        return (
            f"{cut[0].name!r} has the transform {model.rvs_to_transforms[cut[0]].name!r}, which "
            "may cut its prior down to a region. Use pm.Truncated for bounds, and for an order, a "
            "cumulative sum of positive steps."
        )
    return ""
