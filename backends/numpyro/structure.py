"""Sorting a NumPyro model's sites by their part in a simulation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import distributions

import sbcframe as sbc

from ..jax_common.compiled import sources_of
from .model import BY_HAND, NO_SAMPLER, Model, feasible_sites, listed
from .sites import (
    Sites,
    imputed_sites,
    is_discrete,
    is_factor,
    is_flat,
    is_record,
    is_scanned,
    layers,
    log_prob,
    site_values,
    unwrapped_sites,
)

_CENSORED = (
    distributions.IntervalCensoredDistribution,
    distributions.LeftCensoredDistribution,
    distributions.RightCensoredDistribution,
)


@dataclass(frozen=True)
class ModelStructure:
    """The names of a model's sites, by their part in a simulation.

    Attributes
    ----------
    named : dict of str to str
        The data sites whose argument is None, each with its entry of the dataset.
    observing : dict of str to ShapeDtypeStruct
        The sites that observe data which the model was given.
    scanned : list of str
        The sites inside a ``scan``.
    terms : list of str
        The factors, and the sites that observe parameters. They are part of the prior.
    joint : dict of str to ShapeDtypeStruct
        The latent sites that cannot be drawn forward, with their ancestors.
    flat : list of str
        Those of them that have no proper distribution to draw from.
    circular : list of str
        Those of them that count only as angles.
    variables, discrete, enumerable, imputed : list of str
        The sites to rank, the discrete ones, those with finitely many values, and those that
        ``obs_mask`` adds.
    counts : list of str
        The sites whose values are counts with no upper limit.
    """

    named: dict[str, str]
    observing: dict[str, Any]
    scanned: list[str]
    terms: list[str]
    joint: dict[str, Any]
    flat: list[str]
    circular: list[str]
    variables: list[str]
    discrete: list[str]
    enumerable: list[str]
    imputed: list[str]
    counts: list[str]


def read_structure(
    model: Model, observed: Mapping[str, str], entries: list[str], data: Sites
) -> ModelStructure:
    """Sort the sites. `observed` has those whose argument is None, and `entries` names all data."""
    sites = feasible_sites(model, data)
    named = named_sites(sites, observed)
    latent = site_values(sites, "latent")
    sampled = site_values(sites, "latent", "observed")
    for name in sampled:
        _refuse_censored(name, sites[name]["fn"])
    parameters = {name: latent[name] for name in latent if name not in named}
    kinds = "observed", "deterministic"
    of_value = sources_of(lambda at: site_values(feasible_sites(model, data, at), *kinds), latent)
    given = site_values(sites, "observed")
    others = [n for n in given if of_value[n] or is_factor(sites[n]) or is_record(sites[n])]
    observing = [name for name in given if name not in others and jnp.size(given[name])]
    flat = [name for name in latent if _has_no_draws(sites[name])]
    terms, joint = _prior_terms(model, data, sites, others, flat) if others or flat else ([], [])
    if drawn_later := [name for name in joint if name in named]:
        raise sbc.InputError(
            f"The data sites {listed(drawn_later)} have no sampler, or a factor depends on them, "
            f"so they cannot be simulated forward. For such a likelihood, {BY_HAND}"
        )
    imputed, circular = imputed_sites(sites), list(unwrapped_sites(sites))
    left_out = {*named, *circular}
    for name in site_values(sites, "deterministic"):
        # A function of the data alone would be ranked by its rounding, which differs in the fit.
        if of_value[name].isdisjoint(parameters) or (
            f"{name}_unobserved" in imputed and name in entries
        ):
            left_out.add(name)
    return ModelStructure(
        named=named,
        observing={name: _shape_of(sampled[name]) for name in observing},
        scanned=[name for name in sampled if is_scanned(sites[name])],
        terms=terms,
        joint={name: _shape_of(latent[name]) for name in joint},
        flat=flat,
        circular=circular,
        variables=[n for n in site_values(sites, "latent", "deterministic") if n not in left_out],
        discrete=[name for name in parameters if is_discrete(sites[name])],
        enumerable=[name for name in parameters if sites[name]["fn"].has_enumerate_support],
        imputed=imputed,
        counts=[name for name in sampled if _is_count(sites[name]["fn"].support)],
    )


def named_sites(sites: Sites, observed: Mapping[str, str]) -> dict[str, str]:
    """Find the sites of `observed` in a run that had None for their arguments."""
    latent, named = site_values(sites, "latent"), {}
    for name, entry in observed.items():
        site = f"{name}_observed" if f"{name}_unobserved" in imputed_sites(sites) else name
        if site in site_values(sites, "observed"):
            raise fixed_observations([site])
        if site not in latent:
            raise sbc.InputError(
                f"observed names {name!r}, but the model's sample sites are: {listed(latent)}. If "
                f"the argument {name!r} is observed at a site of another name, put its real value "
                f'in data, or write observed={{"site": "{name}"}}.'
            )
        named[site] = entry
    return named


def fixed_observations(names: list[str]) -> sbc.InputError:
    """Return the error for sites that observe data which are not simulated."""
    return sbc.InputError(
        f"The sites {listed(names)} have fixed observations, which simulating would ignore. Pass "
        "their data as arguments and list those in observed. Write a term of the prior with "
        f"numpyro.factor. Otherwise {BY_HAND}"
    )


def _prior_terms(
    model: Model, data: Sites, sites: Sites, candidates: list[str], flat: list[str]
) -> tuple[list[str], list[str]]:
    """Return the `candidates` that weigh the latent sites, and the sites to draw jointly."""
    latent = site_values(sites, "latent")

    def densities(values: Sites) -> dict[str, Any]:
        run = feasible_sites(model, data, values)
        return {name: _weight(run[name]) for name in [*latent, *candidates]}

    parents = sources_of(densities, latent)
    terms = [name for name in candidates if parents[name]]
    for name in flat:
        if is_flat(sites[name]["fn"]) and not any(name in parents[term] for term in terms):
            raise sbc.InputError(
                f"The site {name!r} has a flat density (ImproperUniform or mask(False)), which "
                "cannot be simulated. Give it a proper one, or, for a proper prior in its place, "
                f"{BY_HAND}"
            )
    joint, waiting = set(flat), [*terms, *flat]
    while waiting:
        new = parents[waiting.pop()] - joint
        joint |= new
        waiting += new
    return terms, [name for name in latent if name in joint]


def _weight(site: Sites) -> Any:
    """Return a site's log density, such that a mere record depends on nothing."""
    if is_record(site):
        return jnp.sum([*layers(site["fn"])][-1].log_density)
    return log_prob(site)


def _has_no_draws(site: Sites) -> bool:
    if NO_SAMPLER in site["infer"]:
        return True
    return is_flat(site["fn"]) and not site["fn"].has_enumerate_support


def _refuse_censored(name: str, distribution: Any) -> None:
    def is_censored(part: Any) -> bool:
        return isinstance(part, _CENSORED)

    for part in filter(is_censored, jax.tree.leaves(distribution, is_censored)):
        raise sbc.InputError(
            f"The site {name!r} has a {type(part).__name__}, whose draws are not censored. Which "
            "rows are censored depends on the parameters, by a rule that the model does not "
            f"state. To draw the values and then censor them, {BY_HAND}"
        )


def _is_count(support: Any) -> bool:
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    limit = getattr(support, "lower_bound", None)
    unlimited = isinstance(support, distributions.constraints.integer_greater_than)
    return unlimited and isinstance(limit, int) and limit >= 0


def _shape_of(value: Any) -> Any:
    return jax.ShapeDtypeStruct(jnp.shape(value), jnp.result_type(value))
