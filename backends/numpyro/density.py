"""A NumPyro model's log-likelihood, and its joint log density."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpyro
from numpyro import distributions, handlers
from numpyro.infer.util import compute_log_probs, initialize_model

import sbcframe as sbc

from ..common import LogLikelihood
from ..jax_common.compiled import Compiled, depends_on
from ..jax_common.state import JaxState
from .model import (
    Model,
    Sites,
    check_observed,
    layers,
    listed,
    run_model,
    site_values,
    unobserved_arguments,
)


class NumPyroLikelihood(JaxState):
    """The log density of a model's observed sites, with their masks and scales."""

    def __init__(self, model: Model, observed: Mapping[str, str]) -> None:
        self.model, self.observed = model, dict(observed)

    def __call__(self, variables: dict[str, Any], generated: Any) -> Any:
        """Return one value for each draw."""
        data = {
            "arguments": unobserved_arguments(self.model, self.observed, generated),
            "observations": {site: generated[name] for site, name in self.observed.items()},
        }
        # In float32, unequal draws would tie, and equal ones could differ by rounding.
        with replace(self.jax_settings, enable_x64=True).applied():
            try:
                return self._compiled.bind(variables, data).run(variables)
            except TypeError as error:
                error.add_note(
                    "log_lik runs the model in float64. Remove any fixed float32 from the model, "
                    "or pass log_lik=False to NumPyroGenerator."
                )
                raise

    def hash_for_cache(self) -> Any:
        return super().hash_for_cache() | {"class": LogLikelihood, "NumPyro": numpyro.__version__}

    @cached_property
    def _compiled(self) -> Compiled:
        return Compiled(self._of_draws)

    def _of_draws(self, variables: dict[str, Any], data: Sites) -> Any:
        key = jax.random.key(0)
        sites = run_model(self.model, key, data["arguments"], data["observations"])
        latent = [name for name in site_values(sites, "latent") if name not in self.observed]
        missing = [name for name in latent if name not in variables]
        # Deterministic sites can stand in for what a fit in another parameterisation lacks.
        known = {name: variables[name] for name in variables if missing or name in latent}

        def of_draw(key: Any, draw: dict[str, Any]) -> Any:
            seeded, values = handlers.seed(self.model, key), draw | data["observations"]
            log_probs, _ = compute_log_probs(seeded, (), data["arguments"], values)
            return sum(log_probs[site] for site in self.observed)

        first = {name: draws[0] for name, draws in known.items()}
        if missing and depends_on(lambda key: of_draw(key, first), key):
            raise sbc.InputError(
                f"log_lik needs the sites {listed(missing)}, which the fit lacks. Return them "
                "from the backend, or pass log_lik=False to NumPyroGenerator."
            )
        # Unlike vmap, a loop treats every draw alike and holds only one draw's temporaries.
        return jax.lax.map(lambda draw: of_draw(key, draw), known)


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
