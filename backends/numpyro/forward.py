"""One run of a NumPyro model that draws its latent sites and proposes new observations."""

from collections import OrderedDict
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from numpyro.distributions import constraints

import sbcframe as sbc

from ..jax_common.compiled import as_key
from .model import BY_HAND, Model, draw_or_feasible, run_model
from .sites import Sites, blanked, log_prob, mask_of, saturated, site_values
from .structure import ModelStructure


class ForwardInputs(NamedTuple):
    """What a run takes besides the data."""

    seed: Any  # of the latent sites, which are the same at every step
    step: Any  # with the seed, this gives the proposals
    joint: Sites  # the values of the sites that are not drawn forward
    probes: Sites  # the values at which to evaluate each observing site's density


class ObservingSite(NamedTuple):
    """What a run tells about a site that observes data."""

    value: Any
    proposal: Any  # a new draw from its distribution
    counted: Any  # which elements are not masked
    log_probs: Any  # of its probe


class ForwardRun(NamedTuple):
    """The result of a run, by site."""

    values: Sites  # of the latent and deterministic sites
    observing: dict[str, ObservingSite]
    prior: Sites  # the log densities of the prior's terms and of the sites drawn jointly
    improper: Sites  # whether a mask leaves a latent site with an improper density


def run_forward(
    model: Model, structure: ModelStructure, inputs: ForwardInputs, data: Sites
) -> ForwardRun:
    """Run the model as a fit would see it, with the latent sites drawn from their priors."""

    def draw(site: dict[str, Any]) -> Any:
        if site["type"] == "sample" and site["is_observed"] and structure.observing:
            _propose(site, inputs.step)
        elif site.get("name") in (*structure.named, *structure.imputed) and site["value"] is None:
            # Masked values would tell of the parameters, though no fit may use them.
            return blanked(site["fn"], draw_or_feasible(site))
        return draw_latent(site)

    sites = run_model(model, as_key(inputs.seed), data, inputs.joint, draw)
    proper = {*structure.named, *structure.imputed, *structure.enumerable, *structure.flat}
    latent = [name for name in site_values(sites, "latent") if name not in proper]
    masks = {name: mask_of(sites[name]["fn"]) for name in latent}
    return ForwardRun(
        site_values(sites, "latent", "deterministic"),
        OrderedDict((n, _observing(sites[n], inputs.probes[n])) for n in structure.observing),
        {name: log_prob(sites[name]) for name in [*structure.terms, *structure.joint]},
        {name: ~mask.all() for name, mask in masks.items() if mask is not None},
    )


def draw_latent(site: dict[str, Any]) -> Any:
    """Draw a site that has no value. A masked discrete element takes each value equally often."""
    value = draw_or_feasible(site)
    if value is None or not site["fn"].has_enumerate_support:
        return value
    if (mask := mask_of(site["fn"])) is None:
        return value
    key = jax.random.fold_in(site["kwargs"]["rng_key"], 2**31 - 1)
    support = jnp.ravel(site["fn"].enumerate_support(expand=False))
    return jnp.where(mask, value, jax.random.choice(key, support, value.shape).astype(value.dtype))


def _propose(site: dict[str, Any], step: Any) -> None:
    """Draw a new observation into the site's ``args``, which a scan stacks as it does values."""
    distribution, shape = site["fn"], jnp.shape(site["value"])
    batch_shape = shape[: max(len(shape) - distribution.event_dim, 0)]
    expanded = distribution.expand(jnp.broadcast_shapes(distribution.batch_shape, batch_shape))
    try:
        key = jax.random.fold_in(numpyro.prng_key(), step)
        site["args"] = (saturated(expanded, expanded.sample(key)),)
    except NotImplementedError:
        pass  # an error only if the site observes data
    except Exception as error:
        error.add_note(f"If the site {site['name']!r} has no working sampler, {BY_HAND}")
        raise


def _observing(site: Sites, probe: Any) -> ObservingSite:
    name, value = site["name"], jnp.asarray(site["value"])
    if not site["args"]:
        raise sbc.InputError(
            f"The distribution of the site {name!r} has no sampler. To draw from it, {BY_HAND}"
        )
    proposal, mask = site["args"][0], mask_of(site["fn"])
    if proposal.size != value.size:
        raise sbc.InputError(
            f"The site {name!r} observes an array of shape {value.shape}, but its distribution "
            f"has shape {site['fn'].shape()}, so each observation counts several times. Make the "
            f"shapes agree, or {BY_HAND}"
        )
    if value.dtype == bool and site["fn"].support is constraints.boolean:
        proposal = proposal.astype(bool)
    counted = jnp.ones(value.shape, bool) & (True if mask is None else mask)
    return ObservingSite(
        value,
        proposal.reshape(value.shape),
        counted.reshape(value.shape),
        site["fn"].log_prob(probe),
    )
