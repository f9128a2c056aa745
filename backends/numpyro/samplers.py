"""NumPyro's MCMC and SVI as pure functions of a key and the data, for JAX to trace."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer import HMC, NUTS, SA, SVI, BarkerMH, Trace_ELBO
from numpyro.infer.autoguide import AutoGuide
from numpyro.infer.hmc import HMCState
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import constrain_fn
from numpyro.optim import Adam

import sbcframe as sbc

from .discrete import draw_enumerated, enumerated_sites
from .model import Model, run_model
from .sites import Sites, blanked, imputed_sites, site_values

# Gibbs kernels keep some sites constrained.
UNCONSTRAINED_KERNELS = (HMC, BarkerMH, SA)


def run_chain(
    kernel: MCMCKernel, key: Any, data: Sites, num_warmup: int, num_samples: int
) -> dict[str, Any]:
    """Run one chain, and return the arrays of its fit."""
    data = dict(data)

    start = kernel.init(key, num_warmup, None, model_args=(), model_kwargs=data)
    # From an impossible start, HMC would shrink its step and lengthen its trajectory without end.
    possible = jnp.isfinite(_statistics(kernel, start).get("lp", 0.0))

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = jax.lax.cond(possible, lambda: kernel.sample(state, (), data), lambda: state)
        return state, (getattr(state, kernel.sample_field), _statistics(kernel, state))

    # The kernel knows when warm-up ends, and one loop compiles in half the time of two.
    _, history = jax.lax.scan(step, start, length=num_warmup + num_samples)
    positions, statistics = jax.tree.map(lambda array: array[num_warmup:], history)
    return {
        "samples": jax.vmap(kernel.postprocess_fn((), data))(positions),
        "sample_stats": statistics,
        "positions": positions if isinstance(kernel, UNCONSTRAINED_KERNELS) else None,
    }


def completed(model: Model, key: Any, data: Sites, sites: Sites, fit: Sites) -> dict[str, Any]:
    """Add draws of the enumerated sites, and blank the elements that ``obs_mask`` leaves flat.

    `sites` are those of any run of the model. Return the ``samples``, and whether all the
    enumerated sites could be drawn, as ``valid``.
    """
    samples, positions = fit["samples"], fit.get("positions")
    enumerated, imputed = enumerated_sites(sites, samples), imputed_sites(sites)
    if not (enumerated or imputed):
        return {"samples": samples, "valid": True}
    latent = site_values(sites, "latent")
    known = positions or {name: samples[name] for name in latent if name in samples}
    chains, draws = next(iter(samples.values())).shape[:2]

    def complete(inputs: tuple[Any, dict[str, Any]]) -> tuple[Sites, Any]:
        key, values = inputs
        if positions:  # NumPyro's own draws can lack the first step of an enumerated scan
            values = constrain_fn(handlers.seed(model, 0), (), dict(data), values)
        drawn, valid = draw_enumerated(model, key, data, values) if enumerated else ({}, True)
        run = run_model(model, key, data, {**values, **drawn})
        values = site_values(run, "latent", "deterministic")
        return values | {name: blanked(run[name]["fn"], values[name]) for name in imputed}, valid

    flat = jax.tree.map(lambda array: array.reshape(chains * draws, *array.shape[2:]), known)
    found, valid = jax.lax.map(complete, (jax.random.split(key, chains * draws), flat))
    found = jax.tree.map(lambda array: array.reshape(chains, draws, *array.shape[1:]), found)
    return {"samples": found, "valid": valid.all()}


def _statistics(kernel: MCMCKernel, state: Any) -> dict[str, Any]:
    kernel, state = getattr(kernel, "inner_kernel", kernel), getattr(state, "hmc_state", state)
    found = {"lp": -state.potential_energy} if hasattr(state, "potential_energy") else {}
    if isinstance(state, HMCState):
        found |= {
            "diverging": state.diverging,
            "energy": state.energy,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
        }
    if isinstance(kernel, NUTS):
        depth = np.ravel(kernel._max_tree_depth)[-1]  # a pair gives warm-up its own limit
        found["reached_max_treedepth"] = state.num_steps >= 2**depth - 1
    return found


@dataclass(frozen=True)
class Variational:
    """The settings of SVI."""

    guide: Callable[..., Any]
    num_steps: int = 5000
    optim: Any = None
    loss: Any = None

    def __post_init__(self) -> None:
        sbc.whole_number("num_steps", self.num_steps, 1)
        if isinstance(self.guide, AutoGuide):
            name = type(self.guide).__name__
            raise sbc.InputError(
                f"An instance of {name} would keep the first dataset that it sees. Pass "
                f"guide={name}, or functools.partial({name}, ...) to set its options."
            )

    def run(self, model: Model, key: Any, data: Sites, num_samples: int) -> dict[str, Any]:
        """Optimise, draw from the approximation, and return the fit's arrays and ``params``."""
        maker = getattr(self.guide, "func", self.guide)
        automatic = isinstance(maker, type) and issubclass(maker, AutoGuide)
        guide: Any = self.guide(model) if automatic else self.guide
        # A constant step would leave the optimiser's noise in the approximation.
        optim = self.optim or Adam(lambda step: 0.1 * 0.01 ** (step / self.num_steps))
        svi = SVI(model, guide, optim, self.loss or Trace_ELBO(), **data)
        fit_key, draw_key = jax.random.split(key)
        result = svi.run(fit_key, self.num_steps, progress_bar=False, stable_update=True)

        def draw(key: Any) -> dict[str, Any]:
            guide_key, model_key = jax.random.split(key)
            if automatic:
                latent = guide.sample_posterior(guide_key, result.params, **data)
            else:
                latent = site_values(run_model(guide, guide_key, data, result.params), "latent")
            sites = run_model(model, model_key, data, result.params | latent)
            summed = enumerated_sites(sites, latent)
            values = site_values(sites, "latent", "deterministic")
            return OrderedDict((name, values[name]) for name in values if name not in summed)

        draws = jax.vmap(draw)(jax.random.split(draw_key, num_samples))
        samples = {name: jnp.expand_dims(array, 0) for name, array in draws.items()}
        return {"samples": samples, "losses": result.losses, "params": result.params}
