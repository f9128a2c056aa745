"""A backend whose whole fit is one compiled JAX function."""

import time
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

import sbcframe as sbc

from ..common import NUTS_TYPES, loss_converged, nuts_diagnostics, unused_entries
from .compiled import BoundFunction, Compiled, draw_seed
from .state import JaxState


@dataclass(frozen=True, repr=False)
class JaxFit:
    """One NumPyro or BlackJAX fit, as NumPy arrays.

    Attributes
    ----------
    samples : dict of str to ndarray
        The variables, shaped ``(chains, draws, *shape)``.
    seconds : float
        The time of the fit, without compiling.
    unused_data : str
        The entries of the data whose values the model does not read.
    sample_stats : dict of str to ndarray
        Sampler statistics under ArviZ's names, shaped ``(chains, draws)``.
    positions : pytree of ndarray or None
        The draws in the sampler's own, unconstrained space.
    losses : ndarray or None
        The loss at each step of SVI.
    kernel_info : dict of str to ndarray
        The scalars that a BlackJAX kernel reports under names that ArviZ lacks, shaped like
        `sample_stats`.
    """

    samples: dict[str, Any]
    seconds: float
    unused_data: str
    sample_stats: dict[str, Any] = field(default_factory=dict)
    positions: Any = None
    losses: Any = None
    kernel_info: dict[str, Any] = field(default_factory=dict)


class JaxBackend(JaxState, sbc.Backend):
    """A backend whose fit is a pure function of a seed and the data."""

    diagnostic_types = NUTS_TYPES

    @abstractmethod
    def traced_fit(self, inputs: Any, data: Any) -> dict[str, Any]:
        """Return the arrays of a `JaxFit` by field. This is traced, not run."""

    def fit_inputs(self, generated: Any, rng: np.random.Generator) -> Any:
        """Return what varies between fits besides the data: here, the seed."""
        return draw_seed(rng)

    @cached_property
    def _sampler(self) -> Compiled:
        return Compiled(self.traced_fit)

    def compiled_fit(self, inputs: Any, generated: Any) -> BoundFunction:
        """Return `traced_fit` for a dataset, compiled if it has not been."""
        return self._sampler.bind(inputs, generated)

    def prepare(self, generated: Any) -> None:
        with self.jax_settings.applied():
            self.compiled_fit(self.fit_inputs(generated, np.random.default_rng(0)), generated)

    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> JaxFit:
        with self.jax_settings.applied():
            inputs = self.fit_inputs(generated, rng)
            run, ignored = self.compiled_fit(inputs, generated)
            names = list(generated)
            unused = unused_entries(names, [name for name in names if name not in ignored])
            started = time.perf_counter()
            arrays = run(inputs)
        fit = JaxFit(**arrays, seconds=time.perf_counter() - started, unused_data=unused)
        # Compiled code cannot raise, so a chain that never started would return its start.
        objective = fit.sample_stats.get("lp", fit.losses)
        if objective is not None and not np.isfinite(objective).any(axis=-1).all():
            raise RuntimeError(
                "The log density was never finite. Look for NaN or impossible values in the data, "
                "invalid parameters of a distribution, or a start outside the support."
            )
        return fit

    def to_draws(self, fit: JaxFit, *, rng: np.random.Generator) -> sbc.Draws:
        return sbc.Draws(fit.samples, fit.sample_stats)

    def diagnostics(self, fit: JaxFit, *, output: str, warnings: str) -> dict[str, Any]:
        common = {"seconds": fit.seconds, "unused_data": fit.unused_data}
        if fit.losses is not None:
            return {"converged": loss_converged(fit.losses), **common}
        return {**nuts_diagnostics(fit.sample_stats), **common}
