"""nutpie, PyMC's step methods and ADVI, each compiled once and run on a model's loaded data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Protocol

import numpy as np
import nutpie
import pyarrow
import pymc as pm
from numpy.typing import NDArray
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import compile as compile_graph
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import flatten_steps
from pytensor.graph import graph_replace
from pytensor.tensor import vector
from pytensor.tensor.random.op import RandomVariable

import sbcframe as sbc

from .graphs import NUMBA, NUMPY, Arrays, VectorizedGraph, values_read

_APPROXIMATIONS = ("advi", "fullrank_advi")
_METHODS = (None, "nutpie", "pymc", *_APPROXIMATIONS)
_START_TRIES = 20
# ArviZ's names, each with nutpie's and PyMC's.
_STATISTICS = {
    "diverging": ("diverging", "diverging"),
    "energy": ("energy", "energy"),
    "reached_max_treedepth": ("maxdepth_reached", "reached_max_treedepth"),
    "lp": ("logp", "model_logp"),
    "tree_depth": ("depth", "depth"),
    "n_steps": ("n_steps", "tree_size"),
    "step_size": ("step_size", "step_size"),
    "acceptance_rate": ("mean_tree_accept", "mean_tree_accept"),
}


@dataclass
class SamplerOptions:
    """The arguments of `PyMCBackend` that say how to fit."""

    draws: int
    tune: int
    chains: int
    method: str | None
    target_accept: float
    max_treedepth: int
    step: Callable[[Any], Any] | None
    advi_steps: int
    optimizer: Callable[..., Any] | None

    def __post_init__(self) -> None:
        for name in "draws", "tune", "chains", "max_treedepth", "advi_steps":
            setattr(self, name, sbc.whole_number(name, getattr(self, name), 1))
        self._require("method", self.method in _METHODS, f"one of {_METHODS}")
        accept: object = self.target_accept
        self._require(
            "target_accept", isinstance(accept, Real) and 0 < float(accept) < 1, "between 0 and 1"
        )
        if self.step is not None:
            self._require(
                "step",
                callable(self.step) and not isinstance(self.step, type),
                'a function of the model, such as lambda model: pm.Slice([model["mu"]])',
            )
            self._require("method", self.method in (None, "pymc"), '"pymc" when step is given')
        if self.optimizer is not None:
            self._require("optimizer", callable(self.optimizer), "like pm.adam(learning_rate=0.01)")
            self._require("method", self.is_approximate, "a kind of ADVI when optimizer is given")

    @property
    def is_approximate(self) -> bool:
        """Whether the method is a kind of ADVI."""
        return self.method in _APPROXIMATIONS

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise sbc.InputError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")


@dataclass
class Trace:
    """Arrays shaped (chains, draws, ...): `values` has each of ``model.unobserved_value_vars``."""

    values: Arrays
    statistics: Arrays = field(default_factory=dict)
    losses: NDArray[Any] | None = None


class ConstrainDraws:
    """Adds the constrained variables and the deterministics to unconstrained draws."""

    def __init__(self, model: Any) -> None:
        outputs = model.unobserved_value_vars
        self._names = [output.name for output in outputs]
        self._function = VectorizedGraph(model.value_vars, outputs)

    def __call__(self, draws: Arrays, chains: int) -> Arrays:
        return {
            name: array.reshape(chains, len(array) // chains, *array.shape[1:])
            for name, array in zip(self._names, self._function(draws), strict=True)
        }


class Sampler(Protocol):
    """A method, compiled for one model and one set of shapes of its draws."""

    def run(self, rng: np.random.Generator, cores: int) -> Trace:
        """Fit the data that the model holds now."""


def compile_sampler(
    model: Any, settings: SamplerOptions, log_density: Callable[[Arrays], float]
) -> Sampler:
    """Compile the chosen method, or else nutpie if PyMC would give NUTS all the variables."""
    with model:
        steps, assigned = assign_step_methods(model, settings.step and settings.step(model))
        others = [v.name for kind, group in assigned.items() if kind is not pm.NUTS for v in group]
        if settings.method == "pymc" or steps or (others and settings.method is None):
            return StepMethods(model, settings, steps, assigned, log_density)
        if others:
            raise sbc.InputError(
                f"method={settings.method!r} needs gradients, but {others} are discrete or have "
                "none. Leave method out to use PyMC's step methods."
            )
        return Advi(model, settings) if settings.is_approximate else Nutpie(model, settings)


class Nutpie:
    """nutpie's NUTS."""

    def __init__(self, model: Any, settings: SamplerOptions) -> None:
        self._settings = settings
        self._compiled = compiled = nutpie.compile_pymc_model(model)
        self._data = [*compiled.logp_func.get_shared(), *compiled.expand_func.get_shared()]

    def run(self, rng: np.random.Generator, cores: int) -> Trace:
        settings = self._settings
        trace = nutpie.sample(
            self._compiled.with_data(**{data.name: data.get_value() for data in self._data}),
            draws=settings.draws,
            tune=settings.tune,
            chains=settings.chains,
            cores=min(cores, settings.chains),
            seed=int(rng.integers(2**63)),
            target_accept=settings.target_accept,
            maxdepth=settings.max_treedepth,
            progress_bar=False,
            return_raw_trace=True,  # building ArviZ's object takes longer than a small fit
        )
        draws, statistics = trace.get_arrow_trace()
        if any(chain.num_rows < settings.tune + settings.draws for chain in draws):
            raise KeyboardInterrupt  # nutpie swallows it, and returns what it has
        return Trace(
            {name: self._column(draws, name, s) for name, s in self._compiled.shapes.items()},
            {name: self._column(statistics, own) for name, (own, _) in _STATISTICS.items()},
        )

    def _column(self, chains: Any, name: str, shape: tuple[int, ...] = ()) -> NDArray[Any]:
        columns = [pyarrow.array(chain.column(name))[self._settings.tune :] for chain in chains]
        flat = [(c.flatten() if shape else c).to_numpy(zero_copy_only=False) for c in columns]
        return np.stack(flat).reshape(len(chains), self._settings.draws, *shape)


class StepMethods:
    """PyMC's step methods, in the loop of ``pm.sample``, which would compile them for each fit."""

    def __init__(
        self,
        model: Any,
        settings: SamplerOptions,
        steps: list[Any],
        assigned: dict[type, Any],
        log_density: Callable[[Arrays], float],
    ) -> None:
        self._settings, self._log_density = settings, log_density
        nuts = {"target_accept": settings.target_accept, "max_treedepth": settings.max_treedepth}
        made = instantiate_steppers(
            model,
            list(steps),
            assigned,
            step_kwargs={"nuts": nuts} if pm.NUTS in assigned else {},
            compile_kwargs={"mode": NUMBA},
        )
        self._step = pm.step_methods.CompoundStep(made if isinstance(made, list) else [made])
        self._untuned = self._step.sampling_state
        self._tuning = [each for each in flatten_steps(self._step) if getattr(each, "tune", False)]
        continuous = {model.values_to_rvs[value] for value in model.continuous_value_vars}
        self._start = make_initial_point_fn(model=model, jitter_rvs=continuous)
        self._constrain = ConstrainDraws(model)

    def run(self, rng: np.random.Generator, cores: int) -> Trace:
        chains = self._settings.chains
        seeds = rng.integers(2**63, size=chains)
        kept = [draw for seed in seeds for draw in self._chain(np.random.default_rng(seed))]
        points, reports = zip(*kept, strict=True)
        draws = {name: np.array([point[name] for point in points]) for name in points[0]}
        statistics = {}
        for name, (_, own) in _STATISTICS.items():
            found = np.array([[step[own] for step in report if own in step] for report in reports])
            if found.size:  # with several NUTS steps: an event in any, and the rest from the last
                joined = found.any(axis=1) if found.dtype == bool else found[:, -1]
                statistics[name] = joined.reshape(chains, -1)
        return Trace(self._constrain(draws, chains), statistics)

    def _chain(self, rng: np.random.Generator) -> list[tuple[Arrays, Any]]:
        step, tune, draws = self._step, self._settings.tune, self._settings.draws
        point = self._valid_start(rng)
        step.sampling_state = self._untuned
        step.reset_tuning()  # a user's step method may have only this, and no sampling state
        for each in self._tuning:
            each.tune = True
        if hasattr(step, "setup_chain"):
            step.setup_chain(rng, tune, draws)
        else:  # PyMC 5
            step.set_rng(rng)
        for _ in range(tune):
            point, _ = step.step(point)
        step.stop_tuning()
        kept = []
        for _ in range(draws):
            point, report = step.step(point)
            kept.append((point, report))
        return kept

    def _valid_start(self, rng: np.random.Generator) -> Arrays:
        for _ in range(_START_TRIES):
            point: Arrays = self._start(int(rng.integers(2**63)))
            if np.isfinite(self._log_density(point)):
                return point
        # Metropolis would never leave such a point, and say nothing.
        raise pm.exceptions.SamplingError(
            f"The log density is not finite at any of {_START_TRIES} starts, such as {point}. "
            "Give the variables an initval that suits every dataset."
        )


class Advi:
    """PyMC's ADVI, in the loop of ``pm.fit``, which would compile it for each fit."""

    def __init__(self, model: Any, settings: SamplerOptions) -> None:
        self._settings = settings
        full_rank = settings.method == "fullrank_advi"
        inference = (pm.FullRankADVI if full_rank else pm.ADVI)(model=model)
        updates = inference.objective.updates(obj_optimizer=settings.optimizer or pm.adagrad_window)
        self._step = _compile_advi_step(updates)
        (group,) = inference.approx.groups
        self._mean = group.params_dict["mu"]
        self._scale = compile_graph([], group.L if full_rank else group.std, mode=NUMPY)
        self._parts = {name: (span, shape) for name, span, shape, _ in group.ordering.values()}
        self._unfitted = {shared: shared.get_value() for shared in updates}
        self._start = make_initial_point_fn(model=model)
        self._constrain = ConstrainDraws(model)

    def run(self, rng: np.random.Generator, cores: int) -> Trace:
        for shared, value in self._unfitted.items():
            shared.set_value(value)
        start = self._start(int(rng.integers(2**63)))
        self._mean.set_value(np.concatenate([start[name].ravel() for name in self._parts]))
        size, dtype = self._mean.get_value().size, self._mean.dtype
        steps = range(self._settings.advi_steps)
        losses = np.array([self._step(rng.standard_normal(size, dtype)) for _ in steps])
        mean, scale = self._mean.get_value(), self._scale()
        if not (np.isfinite(mean).all() and np.isfinite(scale).all()):
            raise FloatingPointError("ADVI's parameters became NaN. Lower the learning rate.")
        noise = rng.normal(size=(self._settings.draws, size))
        points = mean + (noise @ scale.T if scale.ndim == 2 else noise * scale)
        draws = {
            name: points[:, span].reshape(len(points), *shape)
            for name, (span, shape) in self._parts.items()
        }
        return Trace(self._constrain(draws, 1), losses=losses)


def _compile_advi_step(updates: Any) -> Any:
    """Compile a step that takes its noise as an array, since Numba is slow to take a generator."""
    outputs = [updates.loss, *updates.values()]
    (drawn,) = (
        v for v in values_read(outputs) if v.owner and isinstance(v.owner.op, RandomVariable)
    )
    noise = vector(dtype=drawn.dtype)
    shape = [1] * (drawn.ndim - 1) + [-1]
    loss, *values = graph_replace(
        outputs, {drawn: drawn.type.filter_variable(noise.reshape(shape))}
    )
    step = compile_graph([noise], loss, updates=dict(zip(updates, values, strict=True)), mode=NUMBA)
    step.trust_input = True
    return step
