"""Chains on a log density that can be evaluated from Python."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sbcframe.arguments import listing
from sbcframe.concepts.density import LogDensity
from sbcframe.concepts.target import ChainState, ChainTarget
from sbcframe.errors import InputError
from sbcframe.from_truth.nuts import Transition, ValueAndGradient
from sbcframe.maths.arrays import Array

_START_RADII = np.linspace(0.5, 2, 100)
_LAST_DIGIT = 0.1  # on the unconstrained scale
_DIFFERENCE = 1e-3  # of a step


class DensityTarget(ChainTarget):
    """A log density, with what `FromTruth` needs to run chains on it.

    Return one from `Backend.chain_target` if the density has a gradient, or if its parameters are
    not simply the true variables.

    Parameters
    ----------
    density : LogDensity
    value_and_gradient : callable, optional
        Takes one vector of the parameters, and returns the log density and its gradient. By
        default the gradient is found by finite differences, which is as exact a check but slower.
    to_position : callable, optional
        Takes one simulation's true values, and returns the density's parameters by name. Integers
        and masked entries stay at their true values.
    to_variables : callable, optional
        The reverse, for arrays with a leading axis of points. It may add deterministic variables.
    initial : callable, optional
        ``initial(rng)`` returns parameters by name from which to tune. By default they are near 0.
    terms : callable, optional
        Takes the true values, and returns the terms of the log density by name, to say which of
        them is zero.
    unused_data : str, optional
        The entries of the data that the model does not read.
    """

    def __init__(
        self,
        density: LogDensity,
        *,
        value_and_gradient: ValueAndGradient | None = None,
        to_position: Callable[[Mapping[str, Array]], Mapping[str, Any]] | None = None,
        to_variables: Callable[[dict[str, Array]], Mapping[str, Any]] | None = None,
        initial: Callable[[np.random.Generator], Mapping[str, Any]] | None = None,
        terms: Callable[[Mapping[str, Array]], Mapping[str, Any]] | None = None,
        unused_data: str = "",
    ) -> None:
        self._density, self._value_and_gradient = density, value_and_gradient
        self._to_position, self._to_variables = to_position, to_variables
        self._initial, self._terms, self.unused_data = initial, terms, unused_data

    def locate(self, variables: Mapping[str, Array], rng: np.random.Generator) -> ChainState:
        position = self._to_position(variables) if self._to_position else variables
        self.require(position, self._density.shapes)
        parts = {name: np.asanyarray(position[name]) for name in self._density.shapes}
        self.held = [name for name, part in parts.items() if part.dtype.kind != "f"]
        self._truth = self._vector(parts)
        is_held = {n: np.ma.getmaskarray(p) | (n in self.held) for n, p in parts.items()}
        self._free = np.flatnonzero(self._vector(is_held) == 0)
        at = self._truth[self._free]
        state = ChainState(at, *self._evaluate(np.full(len(at), _DIFFERENCE), at))
        is_inside = not np.isnan(at).any()
        if is_inside and (names := self._on_a_bound(variables, parts)):
            return state._replace(
                obstacle=f"the true value of {names} is on a bound, up to rounding"
            )
        if not state.log_density > -math.inf:
            return state._replace(problem=self._why_zero(variables, parts))
        found = self.variables([state])
        return state._replace(variables={name: found[name][0] for name in found})

    def run(
        self,
        start: ChainState | None,
        n_iterations: int,
        steps: Array,
        jitter: float,
        max_depth: int,
        rng: np.random.Generator,
    ) -> tuple[list[ChainState], int, float]:
        function = partial(self._evaluate, steps)
        state, n_gradients = (start, 0) if start else self._start(function, rng)
        if start and not self._value_and_gradient:  # its differences were over other steps
            state, n_gradients = ChainState(start.position, *function(start.position)), 1
        states, acceptance = [], 0.0
        for factor in rng.uniform(1 - jitter, 1 + jitter, n_iterations):
            transition = Transition(function, state, factor * steps, max_depth, rng)
            states.append(state := transition.state)
            n_gradients += transition.n_gradients
            acceptance += transition.acceptance / n_iterations
        return states, n_gradients, acceptance

    def variables(self, states: Sequence[ChainState]) -> Mapping[str, Array]:
        points = self._density.unravel(self._with_held(np.array([s.position for s in states])))
        found = self._to_variables(points) if self._to_variables else points
        return {name: np.asarray(values) for name, values in found.items()}

    def _vector(self, parts: Mapping[str, Any]) -> Array:
        flat = [np.ravel(np.asarray(parts[name], float)) for name in self._density.shapes]
        return np.concatenate([np.empty(0), *flat])

    def _with_held(self, positions: Array) -> Array:
        if len(self._free) == len(self._truth):
            return positions
        vectors = np.tile(self._truth, (*positions.shape[:-1], 1))
        vectors[..., self._free] = positions
        return vectors

    def _evaluate(self, steps: Array, position: Array) -> tuple[float, Array]:
        """Return the log density and its gradient in the coordinates that move."""
        if not np.isfinite(position).all():
            return -math.inf, position
        if self._value_and_gradient:
            value, gradient = self._value_and_gradient(self._with_held(position))
            return float(value), np.asarray(gradient, float)[self._free]
        # Any function of the position may stand for the gradient, and NUTS stays exact.
        offsets = _DIFFERENCE * steps
        values = self._density(self._with_held(np.vstack([position, position + np.diag(offsets)])))
        slopes = (values[1:] - values[0]) / offsets
        return float(values[0]), np.where(np.isfinite(slopes), slopes, 0)

    def _start(
        self, function: ValueAndGradient, rng: np.random.Generator
    ) -> tuple[ChainState, int]:
        for n_tries, radius in enumerate(_START_RADII, 1):
            position = rng.uniform(-radius, radius, len(self._free))
            if self._initial:  # which may read the true values from the data
                given = self._vector(self._initial(rng))[self._free]
                position = np.where(
                    np.isclose(given, self._truth[self._free], 1e-6, 0), position, given
                )
            state = ChainState(position, *function(position))
            if np.isfinite(state.log_density) and np.isfinite(state.gradient).all():
                return state, n_tries
        raise InputError(
            "FromTruth tunes its steps from a start that does not depend on the true values, but "
            f"the log density or its gradient is not finite at any of {len(_START_RADII)} such "
            "starts. Give the backend starting values inside the support; for a backend of your "
            "own, return DensityTarget(density, initial=...) from chain_target."
        )

    def _on_a_bound(self, variables: Mapping[str, Array], parts: Mapping[str, Array]) -> str:
        """Name the parameters whose position is infinite, or hangs on the truth's last digit."""
        if not self._to_position:
            return ""
        floats = [a for a in (*variables.values(), *parts.values()) if a.dtype.kind == "f"]
        factor = 1 - 2 * max((float(np.finfo(a.dtype).eps) for a in floats), default=0)
        is_whole = {name: (a == np.rint(a)).all() for name, a in variables.items()}
        near = self._to_position(
            {n: a if is_whole[n] else a * factor for n, a in variables.items()}
        )
        names = [
            name
            for name, part in parts.items()
            if np.any(
                np.isinf(part) | (abs(near[name] - part) > _LAST_DIGIT * (1 + abs(part) / 50))
            )
        ]
        return ", ".join(names)

    def _why_zero(self, variables: Mapping[str, Array], parts: Mapping[str, Array]) -> str:
        if outside := [name for name, part in parts.items() if np.isnan(np.asarray(part)).any()]:
            return f"the true value of {listing(outside)} is outside its support"
        terms = self._terms(variables) if self._terms else {}
        if zero := [name for name, term in terms.items() if not np.sum(term) > -math.inf]:
            return f"the log density of {listing(zero)} is -inf or NaN"
        return "the log density is -inf or NaN"
