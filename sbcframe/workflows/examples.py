"""A small model to try things on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sbcframe.arguments import listing, whole_number
from sbcframe.concepts.backend import Backend
from sbcframe.concepts.derived import derived_quantities
from sbcframe.concepts.generator import FunctionGenerator, Generator, generate_datasets
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.results.results import Results
from sbcframe.run.compute import compute_sbc

_FAULTS = ("too narrow", "too wide", "too high", "too low", "prior only")
_SHAPE, _RATE = 3.0, 2.0


def example_generator(n_obs: int = 10) -> Generator:
    """Return a generator of normal data ``y`` with unknown ``mu`` and ``sigma``.

    The prior is ``1 / sigma**2 ~ Gamma(3, rate 2)`` and ``mu ~ Normal(0, sigma)``. The datasets
    carry the derived quantity ``log_lik``.
    """
    generator = FunctionGenerator(_simulate, n_obs=whole_number("n_obs", n_obs, 1))
    generator.dquants = derived_quantities({"log_lik": _log_lik}, vectorized=True)
    return generator


def example_backend(fault: str | None = None) -> Backend:
    """Return a backend for `example_generator` that takes 100 independent draws.

    Parameters
    ----------
    fault : {"too narrow", "too wide", "too high", "too low", "prior only"}, optional
        What is wrong with the posterior of ``mu``; the last ignores the data. By default nothing.
    """
    if fault is not None and fault not in _FAULTS:
        raise InputError(f"fault must be None or one of {listing(_FAULTS)}, not {fault!r}.")
    return ExampleBackend(fault)


def example_results(fault: str | None = None, n_sims: int = 200, seed: int = 0) -> Results:
    """Return the results of `example_backend` on datasets from `example_generator`."""
    return compute_sbc(generate_datasets(example_generator(), n_sims, seed), example_backend(fault))


def _simulate(rng: np.random.Generator, n_obs: int) -> dict[str, Any]:
    sigma = rng.gamma(_SHAPE, 1 / _RATE) ** -0.5
    mu = rng.normal(0, sigma)
    y = rng.normal(mu, sigma, n_obs)
    return {"variables": {"mu": mu, "sigma": sigma}, "generated": {"y": y}}


def _log_lik(y: Array, mu: Array, sigma: Array) -> Any:
    squares = ((y - mu[:, None]) ** 2).sum(axis=1)
    return -len(y) * np.log(sigma * np.sqrt(2 * np.pi)) - squares / (2 * sigma**2)


@dataclass(frozen=True)
class ExampleBackend(Backend):
    """The conjugate posterior of the example model, with a fault if asked."""

    fault: str | None
    iid_draws = True

    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> dict[str, Array]:
        y = generated["y"][: 0 if self.fault == "prior only" else None]
        weight = len(y) + 1
        rate = _RATE + (y @ y - y.sum() ** 2 / weight) / 2
        sigma = rng.gamma(_SHAPE + len(y) / 2, 1 / rate, 100) ** -0.5
        shift = {"too high": 0.6, "too low": -0.6}.get(str(self.fault), 0)
        scale = {"too narrow": 0.6, "too wide": 1.7}.get(str(self.fault), 1)
        errors = rng.normal(shift, scale, 100) * sigma / np.sqrt(weight)
        return {"mu": y.sum() / weight + errors, "sigma": sigma}
