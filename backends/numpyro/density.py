"""A NumPyro model's log-likelihood, and its joint log density."""

from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpyro
from numpyro import distributions, handlers
from numpyro.infer.util import initialize_model

import sbcframe as sbc

from ..jax_common.compiled import sources_of
from ..jax_common.density import DrawwiseDensity
from .discrete import enumerated_sites, summed_log_density
from .model import (
    Model,
    check_observed,
    feasible_sites,
    listed,
    unobserved_arguments,
    without_subsampling,
)
from .sites import (
    Sites,
    is_factor,
    is_record,
    layers,
    log_prob,
    site_values,
    unwrapped_sites,
)
from .structure import named_sites


class NumPyroLikelihood(DrawwiseDensity):
    """The log density of a model's observed sites, with their masks and scales.

    `blank` maps sites to the entries of the data that they observe, for a model that gets None in
    place of those. Factors and sites that observe parameters count only `with_factors`.
    """

    def __init__(self, model: Model, blank: Mapping[str, str], with_factors: bool) -> None:
        self.model, self.blank, self.with_factors = model, dict(blank), with_factors

    def __call__(self, variables: dict[str, Any], generated: Any) -> Any:
        """Return one value for each draw."""
        data = {
            "arguments": unobserved_arguments(self.model, self.blank, generated),
            "others": dict.fromkeys(generated),
            "observations": {name: generated[name] for name in self.blank.values()},
        }
        return super().__call__(variables, data)

    def hash_for_cache(self) -> Any:
        return super().hash_for_cache() | {"NumPyro": numpyro.__version__}

    def traced(self, variables: dict[str, Any], data: Sites) -> Any:
        model, arguments = without_subsampling(self.model), data["arguments"]
        if self.with_factors:
            check_observed(model, arguments, data["others"].keys() - arguments.keys())
        named = named_sites(feasible_sites(model, arguments), self.blank)
        # Arguments where the model has them, since NumPyro cannot condition an enumerated scan.
        given = data["observations"]
        arguments = {name: given.get(name, value) for name, value in arguments.items()}
        unset = site_values(feasible_sites(model, arguments), "latent")
        model = handlers.condition(model, {s: given[n] for s, n in named.items() if s in unset})
        sites = feasible_sites(model, arguments)
        latent = site_values(sites, "latent")
        terms = self._terms(model, arguments, sites)
        marked = [name for name in latent if sites[name]["infer"].get("enumerate") == "parallel"]
        discrete = enumerated_sites(sites, variables.keys() - set(marked))
        summed = [name for name in discrete if sites[name]["fn"].has_enumerate_support]
        missing = [name for name in latent if name not in variables and name not in summed]
        # Deterministic sites can stand in for what a fit in another parameterisation lacks.
        known = {
            name: variables[name]
            for name in site_values(sites, "latent", *(["deterministic"] if missing else []))
            if name in variables and name not in summed
        }
        first = {name: draws[0] for name, draws in known.items()}

        def densities(values: Sites, names: Collection[str]) -> dict[str, Any]:
            run = feasible_sites(model, arguments, values)
            return {name: log_prob(run[name]) for name in names}

        unknown = {name: latent[name] for name in [*missing, *summed]}
        parents = sources_of(lambda at: densities(first | at, [*terms, *latent]), unknown)
        sums = any(not parents[name].isdisjoint(summed) for name in terms)
        weighing = [name for name in latent if sums and not parents[name].isdisjoint(summed)]
        needed = set().union(*(parents[name] for name in [*terms, *weighing]))
        if lacking := [name for name in missing if name in needed]:
            raise sbc.InputError(
                f"log_lik needs the sites {listed(lacking)}, which the fit or the true values "
                "lack. Return them from both, or pass log_lik=False to NumPyroGenerator."
            )

        def of_draw(draw: dict[str, Any]) -> Any:
            if not sums:
                return sum(densities(draw, terms).values())
            values = {name: latent[name] for name in missing} | draw
            return _marginal(model, arguments, sites, values, terms, weighing)

        # Unlike vmap, a loop treats every draw alike and holds only one draw's temporaries.
        n_draws = len(next(iter(variables.values())))
        return jax.lax.scan(lambda _, draw: (None, of_draw(draw)), None, known, n_draws)[1]

    def _terms(self, model: Model, arguments: Sites, sites: Sites) -> list[str]:
        """Name the sites whose densities make up the likelihood."""
        angles = unwrapped_sites(sites).values()
        observed = site_values(sites, "observed")
        terms = [name for name in observed if name not in angles and not is_record(sites[name])]
        if self.with_factors:
            return terms
        parents = sources_of(
            lambda at: site_values(feasible_sites(model, arguments, at), "observed"),
            site_values(sites, "latent"),
        )
        return [name for name in terms if not (parents[name] or is_factor(sites[name]))]


def _marginal(
    model: Model, data: Sites, sites: Sites, values: Sites, terms: list[str], priors: list[str]
) -> Any:
    """Return the log density of `terms` given `values`, with the other latent sites summed out.

    `priors` names the latent sites whose densities depend on those.
    """
    conditioned = handlers.condition(handlers.substitute(model, dict(values)), dict(values))

    def joint(counted: Collection[str]) -> Any:
        left_out = site_values(sites, "latent", "observed").keys() - set(counted)

        def mask(site: dict[str, Any]) -> None:
            if site["type"] == "sample" and site["name"] in left_out:
                site["fn"] = site["fn"].mask(False)

        masked = handlers.substitute(handlers.seed(conditioned, 0), None, mask)
        return summed_log_density(masked, data, sites)

    return joint([*terms, *priors]) - joint(priors)


def log_joint(model: Model, points: Sites, data: Sites) -> Any:
    """Return the joint log density of unconstrained points, with the Jacobians."""
    potential = initialize_model(jax.random.key(0), model, model_kwargs=dict(data)).potential_fn
    return jax.lax.map(lambda point: -potential(point), points)


def describe_joint(
    model: Model, enumerates: bool, others: Sites, data: Sites
) -> tuple[Sites, Any] | None:
    """Return a point of `log_joint`, and whether that density is normalised.

    Return None if it would sum out discrete sites, unless the sampler `enumerates` them too.
    """
    sites = check_observed(model, data, others)
    latent = site_values(sites, "latent")
    if not enumerates and any(sites[name]["fn"].support.is_discrete for name in latent):
        return None
    point = initialize_model(jax.random.key(0), model, model_kwargs=dict(data)).param_info.z
    normalised = all(_is_normalised(site) for site in sites.values() if site["type"] == "sample")
    return OrderedDict(sorted(point.items())), normalised


def _is_normalised(site: Sites) -> bool:
    """Tell whether a site is sure to integrate to one. A masked observation is just left out."""
    # A factor is a site whose distribution is Unit.
    unknown: tuple[type, ...] = (distributions.Unit, distributions.ImproperUniform)
    if not site["is_observed"]:
        unknown += (distributions.MaskedDistribution,)
    return site["scale"] is None and not any(isinstance(d, unknown) for d in layers(site["fn"]))
