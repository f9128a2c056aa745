"""A PyMC model's log-likelihood and joint log density, and whether its prior is normalised."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions import transforms
from pymc.logprob.basic import conditional_logp
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors

import sbcframe as sbc

from ..common import CompilesLazily
from .data import ModelData
from .graphs import NUMBA, Arrays, VectorizedGraph
from .hashing import hashable
from .model import ModelSnapshot


class PyMCLikelihood(CompilesLazily):
    """The log density of all observed variables together."""

    def __init__(self, snapshot: ModelSnapshot) -> None:
        self.snapshot = snapshot

    def __call__(self, variables: Arrays, generated: Any) -> NDArray[Any]:
        """Return one value for each draw."""
        names = frozenset(variables)
        with self.snapshot.config():
            if names not in self._functions:
                self._functions[names] = self._compile(names)
            self._data.load(generated)
            return self._functions[names](variables)[0]

    def hash_for_cache(self) -> dict[str, Any]:
        return {"revision": 1, **self.snapshot.hash_for_cache()}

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
        needed = set(ancestors(model.observed_RVs, blockers=known)).difference(known)
        if missing := [rv.name for rv in model.free_RVs if rv in needed]:
            raise sbc.InputError(
                f"The default quantity log_lik needs {missing}, which the fit lacks. Make the "
                "generator with log_lik=False, and pass a log-likelihood of your own in dquants."
            )
        inputs = {variable: variable.type(name=variable.name) for variable in known}
        observed = clone_replace(model.observed_RVs, inputs)
        values = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        terms = conditional_logp(dict(zip(observed, values, strict=True))).values()
        return VectorizedGraph(list(inputs.values()), [pt.add(*[term.sum() for term in terms])])


class JointDensity:
    """The joint log density of a model's unconstrained variables, compiled on first use.

    `problem` says why its integral is not the marginal likelihood, if it is not.
    """

    def __init__(self, snapshot: ModelSnapshot, data: ModelData) -> None:
        self._model_config, self._data, model = snapshot.config, data, data.model
        self.problem = prior_problem(model)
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


def prior_problem(model: Any) -> str:
    """Say why the free variables' densities do not make a proper, normalised prior, if so."""
    for rv in model.free_RVs:
        if isinstance(rv.owner.op, pm.Flat.rv_type | pm.HalfFlat.rv_type):
            return f"{rv.name!r} has a flat prior. Give it a proper one."
        transform = model.rvs_to_transforms[rv]
        if transform is not None and not _keeps_support(transform, rv):
            return (
                f"{rv.name!r} has the transform {transform.name!r}, which may cut its prior "
                "down to a region. Use pm.Truncated for bounds, and for an order, a cumulative sum "
                "of positive steps."
            )
    return ""


def _keeps_support(transform: Any, rv: Any) -> bool:
    with warnings.catch_warnings(action="ignore"):  # a mixture has warned once already
        default = transforms._default_transform(rv.owner.op, rv)
    if isinstance(default, transforms.LogTransform) and isinstance(transform, transforms.LogExpM1):
        return True
    if type(transform) is not type(default) or vars(transform).keys() != vars(default).keys():
        return False
    return all(_same(value, vars(default)[name]) for name, value in vars(transform).items())


def _same(one: Any, other: Any) -> bool:
    """Compare attributes of transforms. Equal bounds are different closures, so try the hash."""
    try:
        return sbc.hash_content(hashable(one)) == sbc.hash_content(hashable(other))
    except sbc.HashError:
        return np.array_equal(one, other)
