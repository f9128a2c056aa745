"""Fitting a PyMC model."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import nutpie
from numpy.typing import NDArray

import sbcframe as sbc

from ..common import (
    APPROXIMATION_TYPES,
    NUTS_TYPES,
    CompilesLazily,
    loss_converged,
    nuts_diagnostics,
)
from .data import ModelData, ModelEvaluator, Shapes
from .density import JointDensity
from .model import ModelSnapshot
from .samplers import Sampler, SamplerOptions, compile_sampler


@dataclass(frozen=True)
class PyMCFit:
    """One fit of a `PyMCBackend`.

    Attributes
    ----------
    draws : Draws
        The free variables, deterministics and sampler statistics; ``draws.to_arviz()`` converts.
    unconstrained : dict of str to ndarray
        The free variables on the sampler's scale, under names such as ``tau_log__``.
    losses : ndarray or None
        For ADVI, the negative ELBO at each step.
    seconds : float
        The time taken, without compiling.
    unused_data : str
        The entries of the dataset that the model does not read.
    """

    draws: sbc.Draws
    unconstrained: dict[str, NDArray[Any]]
    losses: NDArray[Any] | None
    seconds: float
    unused_data: str


class PyMCBackend(CompilesLazily, sbc.Backend):
    """Fits a PyMC model, which each process compiles once.

    A dataset needs an entry for each observed variable, named after it or after its ``pm.Data``.
    It may also replace other ``pm.Data``, and its sizes may differ from the model's.

    Parameters
    ----------
    model : pymc.Model
        It is copied now, without its observed values, and never changed.
    draws, tune : int, default 1000
        The iterations of each chain. ADVI returns `draws` independent draws in all.
    chains : int, default 2
    method : {"nutpie", "pymc", "advi", "fullrank_advi"}, optional
        By default nutpie, or PyMC's step methods if a variable is discrete or has no gradient.
    target_accept : float, default 0.8
    max_treedepth : int, default 10
        For nutpie, and for the NUTS that PyMC assigns.
    step : callable, optional
        Takes the copy of the model and returns step methods for some or all of its variables, as
        in ``lambda model: pm.Slice([model["mu"]])``.
    advi_steps : int, default 10000
    optimizer : callable, optional
        ADVI's optimiser, such as ``pm.adam(learning_rate=0.01)``. By default PyMC's.
    deterministics : list of str, optional
        The deterministics to compute. By default all.
    """

    slow_fits = True

    def __init__(
        self,
        model: Any,
        *,
        draws: int = 1000,
        tune: int = 1000,
        chains: int = 2,
        method: Literal["nutpie", "pymc", "advi", "fullrank_advi"] | None = None,
        target_accept: float = 0.8,
        max_treedepth: int = 10,
        step: Callable[[Any], Any] | None = None,
        advi_steps: int = 10_000,
        optimizer: Callable[..., Any] | None = None,
        deterministics: Collection[str] | None = None,
    ) -> None:
        self._settings = SamplerOptions(
            draws, tune, chains, method, target_accept, max_treedepth, step, advi_steps, optimizer
        )
        self.snapshot = ModelSnapshot(model, deterministics)
        self.iid_draws = self._settings.is_approximate
        self.diagnostic_types = APPROXIMATION_TYPES if self.iid_draws else NUTS_TYPES

    def prepare(self, generated: Any) -> None:
        self._sampler_for(generated)

    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> PyMCFit:
        sampler, unused = self._sampler_for(generated)
        started = time.perf_counter()
        with self.snapshot.config():
            trace = sampler.run(rng, cores)
        model = self._data.model
        named = {each.name: trace.values[each.name] for each in model.unobserved_RVs}
        return PyMCFit(
            sbc.Draws(named, trace.statistics),
            {value.name: trace.values[value.name] for value in model.value_vars},
            trace.losses,
            time.perf_counter() - started,
            unused,
        )

    def to_draws(self, fit: PyMCFit, *, rng: np.random.Generator) -> sbc.Draws:
        return fit.draws

    def diagnostics(self, fit: PyMCFit, *, output: str, warnings: str) -> dict[str, Any]:
        found: dict[str, Any] = nuts_diagnostics(fit.draws.sample_stats)
        if fit.losses is not None:
            found["converged"] = loss_converged(fit.losses)
        return found | {"seconds": fit.seconds, "unused_data": fit.unused_data}

    def model_density(self, generated: Any) -> sbc.LogDensity:
        """Return the joint log density of a dataset and the variables of ``fit.unconstrained``.

        ``has_constants`` is False if the model has a Potential, a flat or restricted prior, or a
        discrete or circular variable.
        """
        with self.snapshot.config():
            self._load(generated)
            return self._joint.of_loaded_data(self._evaluator.parameter_shapes())

    def log_marginal_likelihood(
        self, fit: PyMCFit, generated: Any, *, rng: np.random.Generator
    ) -> float:
        """Estimate the log marginal likelihood of `generated` from its fit, by bridge sampling.

        The free variables must be continuous, with proper priors. A Potential counts as it is
        written, so it must include its normalising constant.
        """
        if self._settings.is_approximate:
            raise sbc.InputError("Bridge sampling needs posterior draws, not ADVI's. Use MCMC.")
        if problem := self._joint.problem:
            raise sbc.InputError(f"Bridge sampling cannot be used with this model: {problem}")
        density = replace(self.model_density(generated), has_constants=True)
        return density.log_marginal(fit.unconstrained, rng)

    def hash_for_cache(self) -> dict[str, Any]:
        own = {k: v for k, v in self.__getstate__().items() if k not in ("_settings", "snapshot")}
        return {
            "class": type(self),
            "revision": 1,
            "nutpie version": nutpie.__version__,
            **self.snapshot.hash_for_cache(),
            **vars(self._settings),
            **{f"self.{name}": value for name, value in own.items()},
        }

    def unused_entries(self, generated: Any) -> str:
        """Name the entries of a dataset that the model does not read."""
        return self._data.unused(generated)

    def _load(self, generated: Any) -> tuple[Shapes, str]:
        """Load and check a dataset. Return the shapes for its sampler, and its unused entries."""
        self._data.load(generated)
        unused = self.unused_entries(generated)
        return self._evaluator.sampler_shapes(), unused

    def _sampler_for(self, generated: Any) -> tuple[Sampler, str]:
        with self.snapshot.config():
            shapes, unused = self._load(generated)
            if shapes not in self._samplers:
                self._samplers[shapes] = compile_sampler(
                    self._data.model, self._settings, self._evaluator.log_density
                )
        return self._samplers[shapes], unused

    @cached_property
    def _data(self) -> ModelData:
        with self.snapshot.config():
            return ModelData(self.snapshot)

    @cached_property
    def _evaluator(self) -> ModelEvaluator:
        return ModelEvaluator(self._data)

    @cached_property
    def _samplers(self) -> dict[Shapes, Sampler]:
        return {}

    @cached_property
    def _joint(self) -> JointDensity:
        with self.snapshot.config():
            return JointDensity(self.snapshot, self._data)
