"""Calling a NumPyro model, and checking that the data reach its sites."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import handlers
from numpyro.infer import init_to_feasible

import sbcframe as sbc

from .sites import Sites, is_flat, saturated, site_values

Model = Callable[..., Any]

NO_SAMPLER = "sbcframe_no_sampler"
BY_HAND = "write a short simulator with FunctionGenerator, and rank the backend's log_lik()."


def arguments(model: Model, data: Any) -> dict[str, Any]:
    """Return the entries of the data that the model takes."""
    signature = inspect.signature(model)
    takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    taken = {name: data[name] for name in data if takes_all or name in signature.parameters}
    try:
        signature.bind(**taken)
    except TypeError as error:
        raise sbc.InputError(
            f"The model cannot be called with the data ({listed(data)}): {error}. Entries match "
            "the model's arguments by name."
        ) from error
    return taken


def unobserved_arguments(model: Model, observed: Mapping[str, str], data: Any) -> dict[str, Any]:
    """Return the model's arguments, with None for the observations."""
    parameters = inspect.signature(model).parameters
    blanks = {name: None for name in observed.values() if name in parameters}
    fixed = {name: data[name] for name in data if name not in observed.values()}
    return arguments(model, fixed | blanks)


def run_model(
    model: Model,
    key: Any,
    data: Sites,
    values: Sites | None = None,
    draw: Callable[[dict[str, Any]], Any] | None = None,
) -> Sites:
    """Run the model with some sites set to `values`, and return all its sites.

    `draw` sees each site, inside a scan too, and may return a value for it.
    """
    seeded = handlers.substitute(handlers.seed(model, key), data=dict(values or {}))
    if draw:
        seeded = handlers.substitute(seeded, substitute_fn=draw)
    sites: Sites = handlers.trace(seeded).get_trace(**data)
    return sites


def feasible_sites(model: Model, data: Sites, values: Sites | None = None) -> Sites:
    """Like `run_model`, also where a prior cannot be sampled. The latent values are arbitrary."""
    return run_model(model, jax.random.key(0), data, values, draw_or_feasible)


def draw_or_feasible(site: dict[str, Any]) -> Any:
    """Draw a site that has no value. If it has no sampler, mark it and return a feasible value."""
    if site["type"] != "sample" or site["value"] is not None:
        return None
    try:
        return saturated(site["fn"], site["fn"](**site["kwargs"]))
    except NotImplementedError:
        site["infer"] = site["infer"] | {NO_SAMPLER: True}
        shape = site["fn"].shape(site["kwargs"]["sample_shape"])
        return site["fn"].support.feasible_like(jnp.zeros(shape))


def without_subsampling(model: Model) -> Model:
    """Return the model with every plate at its full size."""

    def whole(site: dict[str, Any]) -> Any:
        if site["type"] != "plate" or site["value"] is not None:
            return None
        site["args"] = (site["args"][0], None)
        return jnp.arange(site["args"][0])

    wrapped: Model = handlers.substitute(model, None, whole)
    return wrapped


def listed(names: Collection[Any]) -> str:
    """Join names for a message."""
    return ", ".join(map(str, names)) or "none"


def check_observed(model: Model, data: Sites, others: Collection[str]) -> Sites:
    """Refuse a model that would sample a site which the dataset was meant to fix.

    `data` is what the model takes of the dataset, and `others` names the remaining entries.
    Return the sites of a run with these data.
    """
    given = [*(name for name in data if data[name] is not None), *others]
    # Improper priors cannot be sampled, but have feasible points.
    feasible = handlers.substitute(
        handlers.seed(model, jax.random.key(0)), substitute_fn=init_to_feasible
    )
    sites: Sites = handlers.trace(feasible).get_trace(**data)
    for name in site_values(sites, "latent"):
        # Imputing a discrete predictor enumerates a flat site, which a factor ties to the data.
        if name in given and not (name in data and _is_flat_discrete(sites[name])):
            raise sbc.InputError(
                f"The dataset has an entry {name!r}, but the model samples the site {name!r} "
                "instead of observing it. Pass an argument of the model as obs=, and give the "
                'entry that name: in NumPyroGenerator, observed={"site": "argument"}.'
            )
    for name, parameter in inspect.signature(model).parameters.items():
        left_out = parameter.default is None and name not in data
        if left_out and (site := _site_observing(feasible, data, name)):
            raise sbc.InputError(
                f"The model observes its argument {name!r} at the site {site!r}, but the "
                f"dataset has only: {listed(given)}. Add the entry {name!r}, with the value "
                "None if the site is meant to be sampled."
            )
    if not site_values(sites, "observed"):
        raise sbc.InputError(
            f"The model observes no site, so it would ignore the data ({listed(given)}). Pass "
            f"obs= to the site that the data belong to, one of: {listed(sites)}."
        )
    return sites


def _is_flat_discrete(site: Sites) -> bool:
    return is_flat(site["fn"]) and site["fn"].has_enumerate_support


def _site_observing(model: Model, data: Sites, argument: str) -> str | None:
    """Pass a marker as an argument, and return the site at which it arrives as ``obs``."""
    marker, found = object(), []

    def watch(site: Sites) -> None:
        if site["type"] == "sample" and site["value"] is marker:
            found.append(site["name"])

    with suppress(Exception):  # the marker is no array, so the model fails once it computes with it
        handlers.substitute(model, substitute_fn=watch)(**data, **{argument: marker})
    return found[0] if found else None
