"""Chains from the truth on a NumPyro model, given the true values of its discrete sites."""

from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import constrain_fn, potential_energy

import sbcframe as sbc

from ..jax_common.compiled import Compiled
from ..jax_common.data import cast
from ..jax_common.state import JaxSettings
from ..jax_common.target import CompiledTarget
from .model import Model, check_observed, feasible_sites, without_subsampling
from .sites import Sites, imputed_sites, is_discrete, log_prob, mask_of, site_values


class NumPyroTargets:
    """Makes the target of each dataset, from code that is compiled once."""

    def __init__(self, model: Model, settings: JaxSettings) -> None:
        self._model, self._settings = without_subsampling(model), settings
        self._layout, self._located = Compiled(self._traced_layout), Compiled(self._traced_location)
        self._density = Compiled(
            lambda points, data: jax.lax.map(partial(self._log_density, data=data), points)
        )
        self._target = CompiledTarget(self._log_density, self._variables, settings)

    def of(self, data: Sites, others: Sites) -> sbc.DensityTarget:
        """Return the target for the model's arguments. `others` names the remaining entries."""
        with self._settings.applied():
            sites, point = self._layout.bind(others, data).run(others)

        def locate(variables: Mapping[str, Any]) -> Any:
            sbc.ChainTarget.require(variables, {name: a.shape for name, a in sites.items()})
            with self._settings.applied():
                values = {name: cast(np.asarray(variables[name], float)) for name in sites}
                return self._located.bind(values, data).run(values)

        def to_position(variables: Mapping[str, Any]) -> dict[str, Any]:
            position, is_flat, _ = locate(variables)
            return {
                name: np.ma.array(a, mask=is_flat.get(name, False))
                if point[name].dtype.kind == "f" or np.isnan(a).any()
                else a.astype(int)
                for name, a in position.items()
            }

        shapes = {name: array.shape for name, array in point.items()}
        return self._target.bind(
            self._density.log_density(data, shapes, self._settings),
            data,
            others,
            to_position=to_position,
            terms=lambda variables: locate(variables)[2],
        )

    def _traced_layout(self, others: Sites, data: Sites) -> tuple[Sites, Sites]:
        """Return arrays shaped like the latent sites, and like their unconstrained values."""
        check_observed(self._model, data, others)
        sites = feasible_sites(self._model, data)
        latent = site_values(sites, "latent")
        point = OrderedDict((name, _unconstrained(sites[name])) for name in latent)
        return jax.tree.map(jnp.zeros_like, (latent, point))  # type: ignore[no-any-return]

    def _traced_location(self, values: Sites, data: Sites) -> tuple[Sites, Sites, Sites]:
        """Return the position, which is NaN outside the support; its flat elements; the terms."""
        discrete = self._discrete(values, data)
        sites = feasible_sites(self._model, data, {**values, **discrete})
        position = {}
        for name, value in values.items():
            own, support = _unconstrained(sites[name]), sites[name]["fn"].support
            # A value on a bound has an infinite position, and is not outside.
            inside = jnp.all(support(value) | ~_is_counted(sites[name])) | jnp.isinf(own).any()
            position[name] = jnp.where(inside, own, jnp.nan)
        is_flat = {
            name: jnp.broadcast_to(~mask_of(sites[name]["fn"]), position[name].shape)
            for name in imputed_sites(sites)
        }
        names = site_values(sites, "latent", "observed")
        return position, is_flat, OrderedDict((name, log_prob(sites[name])) for name in names)

    def _discrete(self, point: Sites, data: Sites) -> dict[str, Any]:
        """Return the values of the discrete sites in their own types."""
        sites = feasible_sites(self._model, data)
        return {
            name: point[name].astype(jnp.result_type(sites[name]["value"]))
            for name in point
            if is_discrete(sites[name])
        }

    def _given_discrete(self, point: Sites, data: Sites) -> tuple[Model, Sites, Sites]:
        """Return the model conditioned on its discrete sites, their values, and the other sites."""
        held = self._discrete(point, data)
        model = handlers.condition(handlers.substitute(handlers.seed(self._model, 0), held), held)
        return model, held, {name: point[name] for name in point if name not in held}

    def _log_density(self, point: Sites, data: Sites) -> Any:
        model, _, free = self._given_discrete(point, data)
        return -potential_energy(model, (), dict(data), free)

    def _variables(self, point: Sites, data: Sites) -> Sites:
        model, held, free = self._given_discrete(point, data)
        return {**constrain_fn(model, (), dict(data), free, return_deterministic=True), **held}


def _unconstrained(site: Sites) -> Any:
    if is_discrete(site):
        return jnp.asarray(site["value"], int)
    return jnp.asarray(biject_to(site["fn"].support).inv(site["value"]), float)


def _is_counted(site: Sites) -> Any:
    mask = mask_of(site["fn"])
    return jnp.asarray(True) if mask is None else mask.all(tuple(range(-site["fn"].event_dim, 0)))
