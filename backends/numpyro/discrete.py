"""Discrete sites that a sampler enumerates: summing them out, and drawing them afterwards."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.primitives import Messenger

from .model import Model, run_model
from .sites import Sites, is_discrete, is_scanned, site_values

# The log weight that rules out a value. Minus infinity would make the gradients NaN.
_RULED_OUT = -30.0


def summed_log_density(model: Model, data: Sites, sites: Sites) -> Any:
    """Return the joint log density, summed over the discrete sites that are not observed.

    The other latent sites must be conditioned on. `sites` are those of any run of the model.
    """
    # Only enumeration needs funsor, and NumPyro's error says so where it is missing.
    from numpyro.contrib.funsor import config_enumerate, enum, log_density

    frames = [frame for site in sites.values() for frame in site.get("cond_indep_stack", ())]
    free_dim = min((frame.dim for frame in frames if frame.dim is not None), default=0) - 1
    return log_density(enum(config_enumerate(model), free_dim), (), dict(data), {})[0]


def draw_enumerated(model: Model, key: Any, data: Sites, values: Sites) -> tuple[Sites, Any]:
    """Draw the discrete sites that `values` lacks, jointly, given `values` and the data.

    The probabilities of an element's values are the gradient of the summed log density with
    respect to log weights on those values. Each round draws elements that are independent given
    the earlier rounds, and fixes them by their weights.

    Return the draws by site, and whether all the probabilities could be computed.
    """
    conditioned = handlers.condition(handlers.substitute(model, dict(values)), dict(values))
    sizes: dict[str, int] = {}
    sites = run_model(_Weighted(conditioned, {}, sizes), key, data)
    rounds, n_rounds = _rounds(sites, enumerated_sites(sites, values))

    def summed(weights: Sites) -> Any:
        return summed_log_density(_Weighted(conditioned, weights, {}), data, sites)

    def draw_round(number: Any, state: tuple[Sites, Any]) -> tuple[Sites, Any]:
        weights, valid = dict(state[0]), state[1]
        keys = jax.random.split(jax.random.fold_in(key, number), len(weights))
        for own_key, (name, shares) in zip(keys, jax.grad(summed)(weights).items(), strict=True):
            valid &= jnp.allclose(shares.sum(-1), 1, atol=0.01)
            drawn = jax.random.categorical(own_key, jnp.log(jnp.maximum(shares, 0)))
            fixed = _RULED_OUT * (1 - jax.nn.one_hot(drawn, shares.shape[-1]))
            weights[name] = jnp.where((rounds[name] == number)[..., None], fixed, weights[name])
        return weights, valid

    start = {name: jnp.zeros((*rounds[name].shape, sizes[name])) for name in rounds}
    weights, valid = jax.lax.fori_loop(0, n_rounds, draw_round, (start, True))
    return {name: weights[name].argmax(-1) for name in rounds}, valid


def enumerated_sites(sites: Sites, known: Collection[str]) -> list[str]:
    """Name the discrete latent sites that are not `known`."""
    latent = site_values(sites, "latent")
    return [name for name in latent if name not in known and is_discrete(sites[name])]


def _rounds(sites: Sites, names: list[str]) -> tuple[dict[str, Any], int]:
    """Number each element by its round: outer plates first, and a scan one step at a time."""
    rounds, count = {}, 0
    for name in sorted(names, key=lambda name: len(sites[name]["cond_indep_stack"])):
        shape = jnp.shape(sites[name]["value"])
        steps = np.indices(shape)[0] if is_scanned(sites[name]) else np.zeros(shape)
        rounds[name] = jnp.asarray(count + steps, int)
        count += int(steps.max()) + 1
    return rounds, count


class _Weighted(Messenger):  # type: ignore[misc]
    """Adds log weights, shaped ``(*site, values)``, to discrete sites, and counts their values."""

    def __init__(self, fn: Model, weights: Sites, sizes: dict[str, int]) -> None:
        super().__init__(fn)
        self.weights, self.sizes = weights, sizes
        self._name = ""
        self._factor: Any = None

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "control_flow":  # a scan hides its body from the handlers around it
            msg["args"] = (_Weighted(msg["args"][0], self.weights, self.sizes), *msg["args"][1:])
        elif msg["type"] == "sample" and self._factor is not None:
            msg["fn"], msg["scale"] = self._factor, None  # without the model's masks and scales
        elif msg["type"] == "sample":
            self._name = msg["name"]  # before a scan renames the sites of its first steps
            if msg["value"] is None and msg["fn"].has_enumerate_support:
                self.sizes[self._name] = len(msg["fn"].enumerate_support(expand=False))

    def postprocess_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] != "sample" or self._factor is not None or msg["is_observed"]:
            return
        if self._name in self.weights and not msg.get("_control_flow_done"):
            weights, step = self.weights[self._name], msg["infer"].get("_scan_current_index")
            chosen = jax.nn.one_hot(msg["value"], weights.shape[-1])
            weight = jnp.sum(chosen * (weights if step is None else weights[step]), -1)
            # NumPyro cannot enumerate a scan that has a numpyro.factor.
            self._factor = numpyro.distributions.Delta(jnp.zeros_like(weight), weight)
            numpyro.sample(f"{self._name} weights", self._factor, obs=self._factor.v)
            self._factor = None
