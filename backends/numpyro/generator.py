"""Simulating from a NumPyro model, and checking that it draws from the density that is fitted."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

import sbcframe as sbc

from ..common import LogLikelihood, compile_key, require_function
from ..jax_common.compiled import Compiled, as_key, depends_on, draw_seed
from ..jax_common.state import JaxState
from .density import NumPyroLikelihood
from .model import Model, Sites, is_flat, listed, run_model, site_values, unobserved_arguments

_BY_HAND = "or write the simulator yourself with FunctionGenerator."


class NumPyroGenerator(JaxState, sbc.Generator):
    """Simulates from a NumPyro model's prior and likelihood.

    The variables are the other sample sites, and the deterministic sites that depend on them.
    Each dataset holds `data` and the observed sites' values.

    Parameters
    ----------
    model : callable
    observed : list of str, or dict of str to str
        The sites that are data. Where a site and the model's argument for it have different
        names, as in ``sample("obs", ..., obs=y)``, map one to the other: ``{"obs": "y"}``.
    data : dict, optional
        The model's other arguments, such as sizes and predictors.
    log_lik : bool, default True
        Whether to supply the quantity ``log_lik``, the log density of the observed sites.
    """

    def __init__(
        self,
        model: Model,
        observed: Iterable[str] | Mapping[str, str],
        data: Mapping[str, Any] | None = None,
        *,
        log_lik: bool = True,
    ) -> None:
        self.model = require_function("model", model)
        names = [observed] if isinstance(observed, str) else observed
        self.observed = dict(names) if isinstance(names, Mapping) else {n: n for n in names}
        self.data = {} if data is None else dict(data)
        if not self.observed:
            raise sbc.InputError('observed is empty. Name the sites that are data, as in ["y"].')
        for name in self.observed.values():
            if self.data.pop(name, None) is not None:
                raise sbc.InputError(
                    f"{name!r} is simulated, so leave it out of data. If the model takes a size "
                    "from it, pass the size as an argument of its own."
                )
        self.dquants = LogLikelihood(NumPyroLikelihood(model, self.observed)) if log_lik else None

    def simulate_batch(self, rngs: Sequence[np.random.Generator]) -> list[dict[str, Any]]:
        # One call each: under vmap, the rounding could depend on the size of the batch.
        seeds = [draw_seed(rng) for rng in rngs]
        with self.jax_settings.applied():
            blank = unobserved_arguments(self.model, self.observed, self.data)
            run, _ = self._simulator(seeds[0], blank).bind(seeds[0], blank)
            return [
                {"variables": dict(variables), "generated": self._generated(observations)}
                for variables, observations in map(run, seeds)
            ]

    def _generated(self, observations: Sites) -> dict[str, Any]:
        return self.data | {name: observations[site] for site, name in self.observed.items()}

    def _simulator(self, seed: Any, blank: Sites) -> Compiled:
        """Compile and check the model, again after each edit to what it reads, such as a global."""
        version = compile_key(self.model)
        if version not in self._latest:
            simulator = Compiled(self._simulate)
            variables, observations = simulator.bind(seed, blank).run(seed)
            generated = self._generated(observations)
            _require_same_given_data(self.model, variables, observations, blank, generated)
            self._latest.clear()
            self._latest[version] = simulator
        return self._latest[version]

    @cached_property
    def _latest(self) -> dict[str, Compiled]:
        return {}

    def _simulate(self, seed: Any, data: Sites) -> tuple[Sites, Sites]:
        key = as_key(seed)
        try:
            sites = run_model(handlers.substitute(self.model, None, _require_proper), key, data)
        except (TypeError, AttributeError) as error:
            if "None" in str(error):
                error.add_note(
                    "To simulate, the model is called with None for its observations. If it takes "
                    "a size from them, pass that as an argument of its own."
                )
            raise
        _require_generative(sites, self.observed)
        latent = site_values(sites, "latent")
        observations = {site: latent.pop(site) for site in self.observed}

        def replay(latent: dict[str, Any]) -> dict[str, Any]:
            replayed = run_model(self.model, key, data, latent | observations)
            return site_values(replayed, "deterministic")

        # A function of the data alone would be ranked by its rounding, which differs in the fit.
        varies = depends_on(replay, latent)
        variables = site_values(sites, "latent", "deterministic")
        for name in [*observations, *(name for name in varies if not varies[name])]:
            del variables[name]
        return variables, observations


def _require_proper(site: Sites) -> None:
    """Refuse a site, before it is drawn, whose density is flat."""
    if site["type"] == "sample" and site["value"] is None and is_flat(site["fn"]):
        raise sbc.InputError(
            f"The site {site['name']!r} has a flat density (ImproperUniform or mask(False)), "
            f"which cannot be simulated. Give it a proper one, {_BY_HAND}"
        )


def _require_generative(sites: Sites, observed: Collection[str]) -> None:
    """Refuse a forward run that has fixed observations, or lacks a site that is to be data."""
    if fixed := site_values(sites, "observed"):
        raise sbc.InputError(
            f"The sites {listed(fixed)} are factors or have fixed observations, which simulating "
            f"would ignore. Pass their data as arguments and list them in observed, {_BY_HAND}"
        )
    sampled = site_values(sites, "latent")
    for name in observed:
        if name not in sampled:
            raise sbc.InputError(
                f"observed names {name!r}, but the model's sample sites are: "
                f"{listed(sampled)}. If the argument {name!r} is observed at a site of "
                f'another name, write observed={{"site": "{name}"}}.'
            )


def _require_same_given_data(
    model: Model, variables: Sites, observations: Sites, blank: Sites, generated: Sites
) -> None:
    """Refuse a model in which a site's value or density changes once it has its own simulation.

    `observations` is keyed by site. `blank` is the arguments of the forward run.
    """

    def agreement(values: tuple[Sites, Sites], given: Sites) -> dict[str, Any]:
        (variables, observations), key = values, jax.random.key(0)
        unset = {name: None if blank[name] is None else given[name] for name in given}
        forward = run_model(model, key, unset, {**variables, **observations})

        def unobserved(site: Sites) -> Any:  # the backend refuses these, with better advice
            return observations.get(site["name"]) if site["value"] is None else None

        fitted = run_model(handlers.substitute(model, None, unobserved), key, given, variables)
        names = site_values(forward, "latent")
        return {name: name in fitted and _same_site(forward[name], fitted[name]) for name in names}

    values = variables, observations
    agrees = Compiled(agreement).bind(values, {name: generated[name] for name in blank}).run(values)
    if changed := [name for name in agrees if not agrees[name]]:
        raise sbc.InputError(
            f"The value or density of the sites {listed(changed)} changes when the model is given "
            "the data that it simulated, so the fit would be of another model. Pass the argument "
            f"to obs= as it is (not log(y) or y[rows]) and build no prior from it, {_BY_HAND}"
        )


def _same_site(one: Sites, other: Sites) -> Any:
    if jnp.shape(one["value"]) != jnp.shape(other["value"]):
        return False
    same = _close(one["value"], other["value"])
    with suppress(NotImplementedError):  # a distribution may offer draws alone
        same &= _close(*(jnp.sum(site["fn"].log_prob(site["value"])) for site in (one, other)))
    return same


def _close(one: Any, other: Any) -> Any:
    return jnp.allclose(one, other, rtol=1e-3, atol=1e-4, equal_nan=True)
