"""Checking that a model which simulated with None for its data is the same once it has them."""

from contextlib import suppress
from typing import Any

import jax.numpy as jnp
from numpyro import handlers

from .model import Model, feasible_sites
from .sites import Sites, is_record, site_values
from .structure import ModelStructure


def agreement(
    model: Model, structure: ModelStructure, blank: Sites, values: Sites, given: Sites
) -> dict[str, Any]:
    """Tell for each site whether its value and density are the same with `blank` and `given`.

    Both hold the model's arguments, and `values` the simulated sites. This is traced, not run.
    """
    unset = {name: None if blank[name] is None else given[name] for name in given}
    drawn = site_values(feasible_sites(model, unset), "latent")
    forward = feasible_sites(model, unset, {name: values[name] for name in drawn})

    def unobserved(site: Sites) -> Any:  # the backend refuses these, with better advice
        return values.get(site["name"]) if site["value"] is None else None

    parameters = {name: values[name] for name in drawn if name not in structure.named}
    fitted = feasible_sites(handlers.substitute(model, None, unobserved), given, parameters)
    before, after = (_weighing(sites) for sites in (forward, fitted))
    return {
        name: name in before and name in after and _same_site(forward[name], fitted[name])
        for name in [*before, *after]
    }


def _weighing(sites: Sites) -> list[str]:
    """Name the sample sites, but for those that only record a value."""
    observed = [name for name in site_values(sites, "observed") if not is_record(sites[name])]
    return [*site_values(sites, "latent"), *observed]


def _same_site(one: Sites, other: Sites) -> Any:
    if jnp.shape(one["value"]) != jnp.shape(other["value"]):
        return False
    same = _close(one["value"], other["value"])
    with suppress(NotImplementedError):  # a distribution may offer draws alone
        same &= _close(*(jnp.sum(site["fn"].log_prob(site["value"])) for site in (one, other)))
    return same


def _close(one: Any, other: Any) -> Any:
    return jnp.allclose(one, other, rtol=1e-3, atol=1e-4, equal_nan=True)
