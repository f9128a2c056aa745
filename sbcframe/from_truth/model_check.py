"""`FromTruth`: checking a model against its simulator without fitting it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from sbcframe.concepts.backend import (
    CONTRADICTIONS,
    Backend,
    backend_name,
    implements,
    require_backend,
)
from sbcframe.concepts.diagnostics import Diagnostic, NumericDiagnostic, TextDiagnostic
from sbcframe.concepts.target import ChainState, ChainTarget
from sbcframe.errors import InputError
from sbcframe.from_truth.chains import ChainBackend, ChainFit
from sbcframe.from_truth.density_target import DensityTarget
from sbcframe.from_truth.tuning import JITTER, tune
from sbcframe.maths.arrays import Array
from sbcframe.maths.rounding import is_underflow

_REVISION = 1  # of the sampler and its tuning
_MAX_DEPTH = 8
# Rounding stays far below these shares of an array's largest value, and of that of any variable.
_OWN_TOLERANCE, _SHARED_TOLERANCE = 1e-2, 1e-4


class FromTruth(ChainBackend):
    """Checks a backend's model against the simulator, by short chains from the true values.

    It runs NUTS on the model's density, tuned on each dataset, and needs no convergence. The
    backend's own sampler and its settings are not used, so check them afterwards by full SBC.

    Parameters
    ----------
    backend : Backend
        One for Stan, PyMC, Bambi, NumPyro, BlackJAX or emcee, or any other that has
        `Backend.model_density` or `Backend.chain_target`. The simulator must give every parameter.
    draws : int, default 15
        The states that the truth is ranked among, at least 15.
    thin : int, default 1
        The iterations from one state to the next. Raise it if the chains hardly move.

    Examples
    --------
    >>> results = compute_sbc(datasets, FromTruth(StanBackend("model.stan")))  # doctest: +SKIP
    """

    subject = "model"
    diagnostic_types: Mapping[str, Diagnostic] = {
        "n_gradients": NumericDiagnostic("Gradients per simulation"),
        "unused_data": TextDiagnostic("Entries of the data that the model does not use"),
    }

    def __init__(self, backend: Backend, *, draws: int = 15, thin: int = 1) -> None:
        super().__init__(draws, thin)
        self.backend = require_backend(backend)
        if not (implements(backend, "model_density") or implements(backend, "chain_target")):
            raise self._no_density()

    @property
    def name(self) -> str:
        return f"{type(self).__name__}({backend_name(self.backend)})"

    def fit_from_truth(
        self, variables: dict[str, Array], generated: Any, *, rng: np.random.Generator
    ) -> ChainFit:
        started, target = time.perf_counter(), self._target(generated)
        n_before, n_after = self.sides(rng)
        with closing(target), np.errstate(all="ignore"):  # trajectories may leave the support
            truth = target.locate(variables, rng)
            found: dict[str, Any] = {"n_gradients": 1}
            if contradictions := list(_contradictions(target, truth, variables, rng)):
                found[CONTRADICTIONS] = contradictions
            if obstacle := _obstacle(truth):
                found["not_started"] = contradictions[0][1] if contradictions else obstacle
                draws = {name: np.repeat(a[None], self.draws, 0) for name, a in variables.items()}
            else:
                draws = self._draws(target, truth, variables, (n_before, n_after), found, rng)
        found |= {"held": ", ".join(target.held), "unused_data": target.unused_data}
        found["seconds"] = time.perf_counter() - started
        return self.chain_fit(draws, n_before, found)

    def hash_for_cache(self) -> dict[str, Any]:
        return {"class": type(self), "revision": _REVISION} | vars(self)

    def _target(self, generated: Any) -> ChainTarget:
        if target := self.backend.chain_target(generated):
            return target
        if (density := self.backend.model_density(generated)) is None:
            raise self._no_density()
        return DensityTarget(density)

    def _no_density(self) -> InputError:
        return InputError(
            f"FromTruth needs the model's log density, which {backend_name(self.backend)} does not "
            "give. In a backend of your own, return a LogDensity from model_density(generated). To "
            "check a sampler's transition, use KernelCheck."
        )

    def _draws(
        self,
        target: ChainTarget,
        truth: ChainState,
        variables: Mapping[str, Array],
        sides: tuple[int, int],
        diagnostics: dict[str, Any],
        rng: np.random.Generator,
    ) -> dict[str, Array]:
        """Tune, and run both sides of the chain. This adds to the `diagnostics`."""
        steps, n_gradients = tune(target, len(truth.position), rng)
        states: list[ChainState] = []
        diagnostics["acceptance_rate"] = 0
        for n_states in sides:
            states.reverse()
            if n_states:
                side, count, acceptance = target.run(
                    truth, n_states * self.thin, steps, JITTER, _MAX_DEPTH, rng
                )
                states += side[self.thin - 1 :: self.thin]
                n_gradients += count
                diagnostics["acceptance_rate"] += acceptance * n_states / self.draws
        diagnostics["n_gradients"] += n_gradients
        draws = dict(target.variables(states))
        # The truth comes back from the engine's transforms rounded, always to the same side.
        unmoved = np.array([np.array_equal(state.position, truth.position) for state in states])
        for name in variables.keys() & (truth.variables or {}).keys() if unmoved.any() else ():
            if draws[name].shape[1:] == variables[name].shape:
                draws[name] = np.where(unmoved, variables[name].T[..., None], draws[name].T).T
        return draws


def _obstacle(truth: ChainState) -> str:
    """Say why no chain can start at the truth, if none can."""
    if truth.problem or truth.obstacle:
        return truth.obstacle or f"a true value is exactly 0 or 1, and {truth.problem}"
    if not (np.isfinite(truth.log_density) and np.isfinite(truth.gradient).all()):
        return "the log density or its gradient is not finite at the true values"
    return "" if truth.position.size else "the model has no continuous parameter"


def _contradictions(
    target: ChainTarget, truth: ChainState, variables: Mapping[str, Array], rng: np.random.Generator
) -> Iterator[tuple[str, str]]:
    """Yield what proves that the model is not the simulator's, each with its variable, if any."""
    if truth.problem and target.locate(_off_the_bounds(variables), rng).problem:
        yield "", f"the model's density is zero at the true values: {truth.problem}"
    computed = {
        n: np.asarray(a, float) for n, a in (truth.variables or {}).items() if n in variables
    }
    sizes = {name: np.abs(a[np.isfinite(a)]).max(initial=0) for name, a in computed.items()}
    for name, own in computed.items():
        if own.size != variables[name].size:
            continue  # reading the draws gives the error
        true = variables[name].reshape(own.shape)
        tolerance = _OWN_TOLERANCE * sizes[name] + _SHARED_TOLERANCE * max(sizes.values())
        gaps = np.nan_to_num(np.abs(own - true), nan=0, posinf=0)
        if gaps.max(initial=0) > tolerance:
            worst = np.unravel_index(gaps.argmax(), gaps.shape)
            what = f"an element of {name}" if own.size > 1 else name
            values = f"{own[worst]:.6g} in the model, but {true[worst]:.6g} in the simulator"
            yield name, f"at the same parameters, {what} is {values}"


def _off_the_bounds(variables: Mapping[str, Array]) -> dict[str, Array]:
    """Move values that were rounded to 0 or 1 just inside, but not those of a triangular matrix."""
    moved = dict(variables)
    for name, values in variables.items():
        is_matrix = values.ndim > 1 and values.shape[-1] > 1
        if values.dtype.kind == "f" and not (is_matrix and not np.triu(values, 1).any()):
            below_one = np.nextafter(np.ones_like(values), 0)
            moved[name] = np.select([is_underflow(values), values == 1], [1e-30, below_one], values)
    return moved
