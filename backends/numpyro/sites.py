"""Reading a NumPyro model's sites: their kinds, masks and densities."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
from numpyro import distributions

Sites = Mapping[str, Any]

_LARGEST_RATE = 1e30  # JAX's sampler works in float32
_POISSON = (distributions.Poisson, distributions.GammaPoisson)
_SAME_VALUES = (
    distributions.ExpandedDistribution,
    distributions.Independent,
    distributions.MaskedDistribution,
)


def site_values(sites: Sites, *kinds: str) -> dict[str, Any]:
    """Return the values of the "latent", "observed" or "deterministic" sites, in their order."""
    return OrderedDict(
        (name, site["value"]) for name, site in sites.items() if _kind(site) in kinds
    )


def _kind(site: Sites) -> str:
    if site["type"] != "sample":
        return str(site["type"])
    return "observed" if site["is_observed"] else "latent"


def log_prob(site: Sites) -> Any:
    """Return what a sample site adds to the joint log density, with its mask and scale."""
    terms = site["fn"].log_prob(site["value"])
    return jnp.sum(terms if site["scale"] is None else site["scale"] * terms)


def layers(distribution: Any) -> Iterator[Any]:
    """Yield a distribution, and those that it wraps."""
    while distribution is not None:
        yield distribution
        distribution = getattr(distribution, "base_dist", None)


def mask_of(distribution: Any) -> Any:
    """Return which elements of a value the density counts, or None if it has no mask."""
    mask = None
    while isinstance(distribution, _SAME_VALUES):
        if isinstance(distribution, distributions.MaskedDistribution):
            own = jnp.asarray(distribution._mask)
            own = own.reshape(own.shape + (1,) * distribution.event_dim)
            mask = own if mask is None else mask & own
        distribution = distribution.base_dist
    return mask


def blanked(distribution: Any, value: Any) -> Any:
    """Return a value with a constant in the elements that the distribution masks."""
    if (mask := mask_of(distribution)) is None:
        return value
    constant = distribution.support.feasible_like(value)
    return jnp.where(mask, value, jnp.asarray(constant, jnp.result_type(value)))


def saturated(distribution: Any, draw: Any) -> Any:
    """Return a draw with the largest integer, which marks overflow, where its rate is not finite.

    JAX draws -1 or 0 there, depending on its version.
    """
    for layer in layers(distribution):
        if isinstance(layer, _POISSON) and jnp.issubdtype(draw.dtype, jnp.integer):
            return jnp.where(layer.mean < _LARGEST_RATE, draw, jnp.iinfo(draw.dtype).max)
    return draw


def is_discrete(site: Sites) -> bool:
    """Tell whether a sample site has whole numbers as values."""
    return bool(getattr(site["fn"].support, "is_discrete", False))


def is_scanned(site: Sites) -> bool:
    """Tell whether a sample site is inside a ``scan``, whose steps are its first axis."""
    return "_scan_current_index" in site["infer"]


def is_flat(distribution: Any) -> bool:
    """Tell whether a distribution is, or wraps, ``ImproperUniform`` or ``mask(False)``."""
    return any(
        isinstance(layer, distributions.ImproperUniform)
        or (isinstance(layer, distributions.MaskedDistribution) and layer._mask is False)
        for layer in layers(distribution)
    )


def is_factor(site: Sites) -> bool:
    """Tell whether a site comes from ``numpyro.factor``."""
    return any(isinstance(layer, distributions.Unit) for layer in layers(site["fn"]))


def is_record(site: Sites) -> bool:
    """Tell whether a site only records a value, as ``sample(name, Delta(v), obs=v)`` does."""
    for layer in layers(site["fn"]):
        if isinstance(layer, distributions.Delta):
            return bool(site["is_observed"]) and layer.v is site["value"]
    return False


def imputed_sites(sites: Sites) -> list[str]:
    """Name the sites in which ``obs_mask`` holds the missing values."""
    stems = (name.removesuffix("_observed") for name in sites if name.endswith("_observed"))
    return [f"{stem}_unobserved" for stem in stems if f"{stem}_unobserved" in sites]


def unwrapped_sites(sites: Sites) -> dict[str, str]:
    """Map the sites that ``CircularReparam`` puts on the real line to their priors' factors."""
    stems = (name.removesuffix("_unwrapped") for name in sites if name.endswith("_unwrapped"))
    return {f"{stem}_unwrapped": f"{stem}_factor" for stem in stems if f"{stem}_factor" in sites}
