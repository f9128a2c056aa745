"""Drawing from a prior that has factors or no sampler: by rejection, or else by MCMC."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer import NUTS

import sbcframe as sbc

from ..jax_common.compiled import Compiled, as_key, draw_seed
from .discrete import draw_enumerated
from .forward import draw_latent
from .model import BY_HAND, Model, feasible_sites, listed, run_model
from .samplers import run_chain
from .sites import Sites, log_prob, site_values
from .structure import ModelStructure

_PILOT_DRAWS = 100_000
_MIN_NEAR_LARGEST = 100
_MAX_PROPOSALS = 100_000
_CHAINS = 4
_CHAIN_LENGTHS = (500, 2000, 8000)
_MAX_RHAT, _MIN_ESS, _MAX_DIVERGENT = 1.02, 400, 0.01


class JointPrior:
    """Draws the sites that cannot be drawn forward, with their ancestors, afresh on each call."""

    def __init__(self, model: Model, structure: ModelStructure, data: Sites) -> None:
        self._model, self._structure, self._data = model, structure, data
        self._by_rejection = Compiled(self._reject)
        self._chains = {n: Compiled(partial(self._run_chains, n)) for n in _CHAIN_LENGTHS}
        can_propose = set(structure.flat) <= set(structure.circular)
        self._log_bound = self._find_bound() if can_propose else None

    def draw(self, rng: np.random.Generator) -> dict[str, Any]:
        """Return one draw, by site."""
        if self._log_bound is not None:
            seed = draw_seed(rng)
            values, valid = self._by_rejection.bind(seed, self._data).run(seed)
            if valid:
                return dict(values)
        return self._draw_by_mcmc(rng)

    def note(self) -> str:
        """Say how the sites are drawn."""
        sites, terms = listed(self._structure.joint), self._structure.terms
        counting = f", counting {listed(terms)} as part of it" if terms else ""
        method = "MCMC" if self._log_bound is None else "rejection"
        return f"The prior of {sites} was drawn by {method}{counting}."

    def _propose(self, key: Any, data: Sites) -> tuple[Sites, Any]:
        """Draw the sites forward, and return them with the log weight that the factors give."""

        def draw(site: dict[str, Any]) -> Any:
            if site.get("name") not in self._structure.circular:
                return draw_latent(site)
            key, shape = site["kwargs"]["rng_key"], site["fn"].shape()
            return jax.random.uniform(key, shape, minval=-np.pi, maxval=np.pi)

        sites = run_model(self._model, key, data, draw=draw)
        values = {name: sites[name]["value"] for name in self._structure.joint}
        return values, sum(log_prob(sites[name]) for name in self._structure.terms)

    def _find_bound(self) -> float | None:
        """Return the log of a bound on the weights, unless there is none or rejection is slow.

        Many weights of a pilot run must be near its largest. No simulation affects this.
        """

        def pilot(_: Any, data: Sites) -> Any:
            keys = jax.random.split(jax.random.key(0), _PILOT_DRAWS)
            return jax.lax.map(lambda key: self._propose(key, data)[1], keys, batch_size=100)

        log_weights = Compiled(pilot).bind((), self._data).run(())
        largest = log_weights.max()
        near = np.count_nonzero(log_weights >= largest - np.log(2))
        is_bounded = np.isfinite(largest) and near >= _MIN_NEAR_LARGEST
        return float(largest + np.log(2)) if is_bounded else None

    def _reject(self, seed: Any, data: Sites) -> tuple[Sites, Any]:
        """Return the first proposal that is accepted, and whether it is valid."""

        def attempt(number: Any) -> tuple[Sites, Any, Any]:
            proposal_key, key = jax.random.split(jax.random.fold_in(as_key(seed), number))
            values, log_weight = self._propose(proposal_key, data)
            log_weight -= self._log_bound
            return values, log_weight, jax.random.uniform(key) < jnp.exp(log_weight)

        def goes_on(number: Any) -> Any:
            return ~attempt(number)[2] & (number < _MAX_PROPOSALS)

        values, log_weight, accepted = attempt(jax.lax.while_loop(goes_on, lambda n: n + 1, 0))
        return values, accepted & (log_weight <= 0)

    def _draw_by_mcmc(self, rng: np.random.Generator) -> dict[str, Any]:
        structure = self._structure
        what = f"The prior of {listed(structure.joint)}"
        if structure.terms:
            what += f", with its terms {listed(structure.terms)},"
        discrete = set(structure.joint) & set(structure.discrete)
        if discrete == set(structure.joint) or not discrete <= set(structure.enumerable):
            raise sbc.InputError(
                f"{what} cannot be drawn by rejection, nor by NUTS since it is discrete. If a "
                f"factor is a likelihood, or to draw that prior, {BY_HAND}"
            )
        for compiled in self._chains.values():
            seed = draw_seed(rng)
            values, valid, samples, diverging = compiled.bind(seed, self._data).run(seed)
            fault = self._fault(samples, diverging) if valid else "the density is not finite"
            if not fault:
                return dict(values)
        raise sbc.InputError(
            f"{what} must be drawn by MCMC, which did not converge in {_CHAINS} chains of "
            f"{_CHAIN_LENGTHS[-1]:,} draws: {fault}. An improper prior cannot be simulated. If it "
            f"is proper, or a factor is a likelihood, {BY_HAND}"
        )

    def _run_chains(self, length: int, seed: Any, data: Sites) -> tuple[Sites, Any, Sites, Any]:
        """Return the last draw of a chain and whether it is valid, and the chains."""
        structure = self._structure
        sites = feasible_sites(self._model, data)
        kept = {*structure.joint, *structure.terms}
        others = site_values(sites, "latent", "observed", "deterministic").keys() - kept
        fixed = {
            name: sites[name]["value"] for name in others & site_values(sites, "latent").keys()
        }
        prior = handlers.block(handlers.substitute(self._model, fixed), hide=list(others))
        kernel = NUTS(prior, target_accept_prob=0.9)
        keys = jax.random.split(as_key(seed), _CHAINS + 1)
        chains = jax.lax.map(lambda key: run_chain(kernel, key, data, length, length), keys[1:])
        continuous = [name for name in structure.joint if name not in structure.discrete]
        samples = {name: chains["samples"][name] for name in continuous}
        values, valid = {name: draws[0, -1] for name, draws in samples.items()}, True
        if len(continuous) < len(structure.joint):
            discrete, valid = draw_enumerated(prior, keys[0], data, values)
            values |= discrete
        return values, valid, samples, chains["sample_stats"]["diverging"]

    def _fault(self, samples: Sites, diverging: Any) -> str:
        """Say why the chains cannot be trusted, or nothing."""
        if diverging.mean() > _MAX_DIVERGENT:
            return f"{diverging.mean():.0%} of transitions diverged"
        for name, draws in samples.items():
            if name in self._structure.circular:
                draws = np.stack([np.sin(draws), np.cos(draws)], axis=-1)
            draws = np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0).astype(float)
            # Structural constants, such as the zeros of a Cholesky factor, have no R-hat.
            draws = draws[np.ptp(draws, axis=(1, 2)) != 0]
            if not draws.size or not np.isfinite(draws).all():
                return f"{name} never moved, or is not finite"
            rhat, ess = np.max(sbc.rhat(draws)), np.min(sbc.ess_bulk(draws))
            if not (rhat <= _MAX_RHAT and ess >= _MIN_ESS):
                return f"{name} has R-hat {rhat:.2f} and ESS {ess:.0f}"
        return ""
