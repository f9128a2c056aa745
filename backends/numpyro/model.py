"""Calling a NumPyro model, and checking that the data reach its sites."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import jax
from numpyro import distributions, handlers
from numpyro.infer import init_to_feasible

import sbcframe as sbc

Model = Callable[..., Any]
Sites = Mapping[str, Any]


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


def run_model(model: Model, key: Any, data: Sites, values: Sites | None = None) -> Sites:
    """Run the model with some sites set to `values`, and return all its sites."""
    seeded = handlers.substitute(handlers.seed(model, key), data=dict(values or {}))
    sites: Sites = handlers.trace(seeded).get_trace(**data)
    return sites


def site_values(sites: Sites, *kinds: str) -> dict[str, Any]:
    """Return the values of the "latent", "observed" or "deterministic" sites, in their order."""
    return OrderedDict(
        (name, site["value"]) for name, site in sites.items() if _kind(site) in kinds
    )


def _kind(site: Sites) -> str:
    if site["type"] != "sample":
        return str(site["type"])
    return "observed" if site["is_observed"] else "latent"


def is_flat(distribution: Any) -> bool:
    """Tell whether a distribution is, or wraps, ``ImproperUniform`` or ``mask(False)``."""
    return any(
        isinstance(layer, distributions.ImproperUniform)
        or (isinstance(layer, distributions.MaskedDistribution) and layer._mask is False)
        for layer in layers(distribution)
    )


def layers(distribution: Any) -> Iterator[Any]:
    """Yield a distribution, and those that it wraps."""
    while distribution is not None:
        yield distribution
        distribution = getattr(distribution, "base_dist", None)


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
        if name in given:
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


def _site_observing(model: Model, data: Sites, argument: str) -> str | None:
    """Pass a marker as an argument, and return the site at which it arrives as ``obs``."""
    marker, found = object(), []

    def watch(site: Sites) -> None:
        if site["type"] == "sample" and site["value"] is marker:
            found.append(site["name"])

    with suppress(Exception):  # the marker is no array, so the model fails once it computes with it
        handlers.substitute(model, substitute_fn=watch)(**data, **{argument: marker})
    return found[0] if found else None
