"""Fitting a PyMC model."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, TypeVar

import numpy as np
import nutpie
from numpy.typing import NDArray

import sbcframe as sbc

from ..common import (
    APPROXIMATION_TYPES,
    NUTS_TYPES,
    CompilesLazily,
    LogLikelihood,
    loss_converged,
    nuts_diagnostics,
)
from .building import BuiltModels, ModelFunction
from .data import ModelData, ModelEvaluator, Shapes
from .density import BuiltLikelihood, JointDensity, PyMCLikelihood
from .model import ModelSnapshot
from .samplers import Sampler, SamplerOptions, compile_sampler
from .target import PyMCTargets

Result = TypeVar("Result")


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


class CompiledModel:
    """A working copy of a model, with the code that has been compiled for it."""

    def __init__(self, snapshot: ModelSnapshot) -> None:
        self.snapshot, self.data = snapshot, ModelData(snapshot)
        self.samplers: dict[Shapes, Sampler] = {}

    def sampler(self, generated: Any, settings: SamplerOptions) -> Sampler:
        """Load and check a dataset, and return a sampler for it."""
        shapes = self._load(generated)
        if shapes not in self.samplers:
            log_density = self._evaluator.log_density
            self.samplers[shapes] = compile_sampler(self.data.model, settings, log_density)
        return self.samplers[shapes]

    def density(self, generated: Any) -> tuple[sbc.LogDensity, str]:
        """Return a dataset's joint density, and why it gives no marginal likelihood, if so."""
        self._load(generated)
        return self._joint.of_loaded_data(self._evaluator.parameter_shapes()), self._joint.problem

    def target(self, generated: Any) -> Callable[[str], sbc.ChainTarget]:
        """Return a function from the unused entries to a dataset's target."""
        shapes = self._load(generated)
        density = self._joint.of_loaded_data(self._evaluator.parameter_shapes())
        by_name = dict(zip(self._evaluator.names, shapes, strict=False))
        free = {rv.name: by_name[rv.name] for rv in self.data.model.free_RVs}
        return partial(self._targets.of, density, free)

    def _load(self, generated: Any) -> Shapes:
        self.data.load(generated)
        return self._evaluator.sampler_shapes()

    @cached_property
    def _evaluator(self) -> ModelEvaluator:
        return ModelEvaluator(self.data)

    @cached_property
    def _targets(self) -> PyMCTargets:
        return PyMCTargets(self.data.model, self.snapshot.config)

    @cached_property
    def _joint(self) -> JointDensity:
        return JointDensity(self.snapshot, self.data)


class PyMCBackend(CompilesLazily, sbc.Backend):
    """Fits a PyMC model, which each process compiles once.

    A dataset needs an entry for each observed variable, named after it or after its ``pm.Data``.
    It may also replace other ``pm.Data``, and its sizes may differ from the model's.

    Parameters
    ----------
    model : pymc.Model or callable
        A model is copied now, without its observed values, and never changed. A function
        ``build_model(generated)`` makes a model from each dataset, with any entries. Its models
        share their compiled code if they differ only in constants.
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
        kind = ModelFunction if callable(model) else ModelSnapshot
        self.source: ModelFunction | ModelSnapshot = kind(model, deterministics)
        self.iid_draws = self._settings.is_approximate
        self.diagnostic_types = APPROXIMATION_TYPES if self.iid_draws else NUTS_TYPES

    def prepare(self, generated: Any) -> None:
        self._sampler_for(generated)

    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> PyMCFit:
        (sampler, model), unused = self._sampler_for(generated)
        started = time.perf_counter()
        with self.source.config():
            trace = sampler.run(rng, cores)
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

    def log_lik(self) -> sbc.DerivedQuantities:
        """Return the quantity ``log_lik``, for datasets from a simulator of your own.

        It is the log density of the observed variables plus the Potentials, since these may be
        part of the likelihood.

        Returns
        -------
        DerivedQuantities
        """
        if isinstance(self.source, ModelFunction):
            return LogLikelihood(BuiltLikelihood(self.source))
        return LogLikelihood(PyMCLikelihood(self.source))

    def model_density(self, generated: Any) -> sbc.LogDensity:
        """Return the joint log density of a dataset and the variables of ``fit.unconstrained``.

        ``has_constants`` is False if the model has a Potential, a flat or restricted prior, or a
        discrete or circular variable.
        """
        (density, _), _ = self._apply(generated, CompiledModel.density)
        return density

    def chain_target(self, generated: Any) -> sbc.ChainTarget:
        target, unused = self._apply(generated, CompiledModel.target)
        return target(unused)

    def log_marginal_likelihood(
        self, fit: PyMCFit, generated: Any, *, rng: np.random.Generator
    ) -> float:
        """Estimate the log marginal likelihood of `generated` from its fit, by bridge sampling.

        The free variables must be continuous, with proper priors. A Potential counts as it is
        written, so it must include its normalising constant.
        """
        if self._settings.is_approximate:
            raise sbc.InputError("Bridge sampling needs posterior draws, not ADVI's. Use MCMC.")
        (density, problem), _ = self._apply(generated, CompiledModel.density)
        if problem:
            raise sbc.InputError(f"Bridge sampling cannot be used with this model: {problem}")
        return replace(density, has_constants=True).log_marginal(fit.unconstrained, rng)

    def hash_for_cache(self) -> dict[str, Any]:
        own = {k: v for k, v in self.__getstate__().items() if k not in ("_settings", "source")}
        return {
            "class": type(self),
            "revision": 1,
            "nutpie version": nutpie.__version__,
            **self.source.hash_for_cache(),
            **vars(self._settings),
            **{f"self.{name}": value for name, value in own.items()},
        }

    def entries_for_model(self, generated: Any) -> list[str]:
        """Name the entries of a dataset that a model, as opposed to a function, should read."""
        return list(generated)

    def _sampler_for(self, generated: Any) -> tuple[tuple[Sampler, Any], str]:
        def action(compiled: CompiledModel, data: Any) -> tuple[Sampler, Any]:
            return compiled.sampler(data, self._settings), compiled.data.model

        return self._apply(generated, action)

    def _apply(
        self, generated: Any, action: Callable[[CompiledModel, Any], Result]
    ) -> tuple[Result, str]:
        """Return what `action` makes of a dataset and its model, and the unused entries."""
        compiled = self._compiled
        if isinstance(compiled, BuiltModels):
            return compiled.apply(generated, action)
        with self.source.config():
            compiled.data.load(generated)  # a missing entry is a better error than an unused one
            unused = compiled.data.unused(self.entries_for_model(generated))
            return action(compiled, generated), unused

    @cached_property
    def _compiled(self) -> CompiledModel | BuiltModels[CompiledModel]:
        if isinstance(self.source, ModelFunction):
            return BuiltModels(self.source, CompiledModel)
        with self.source.config():
            return CompiledModel(self.source)
