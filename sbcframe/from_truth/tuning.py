"""Step sizes for one dataset, from a short warm-up that never sees the true values.

A coordinate's scale is ``sqrt(sd(position) / sd(gradient))``. For independent normal coordinates
that is exact after two moves, however far the chain still is from the posterior.
"""

import math

import numpy as np

from sbcframe.concepts.target import ChainState, ChainTarget
from sbcframe.maths.arrays import Array

JITTER = 0.4

_FIRST_STEP = 0.01
_ITERATIONS, _MOST_ROUNDS, _DEEPEST = 4, 40, 4
_TARGET_REJECTION, _LEAST_ACCEPTANCE = 0.2, 0.6
_SETTLED, _UNSETTLED = 0.4, 1.0  # the root mean square change of the log scales
_GROWTH = 10


def tune(target: ChainTarget, size: int, rng: np.random.Generator) -> tuple[Array, int]:
    """Return each coordinate's step size, and the number of gradients that it took."""
    scales, state, n_gradients = _probe(target, size, rng)
    usual = min(1, 1.3 * size**-0.25)  # the step that suits independent normal coordinates
    step, window = 0.6 * usual, [state]
    for number in range(_MOST_ROUNDS):
        depth = min(2 + number // 2, _DEEPEST)
        states, count, acceptance = target.run(
            state, _ITERATIONS, step * scales, JITTER, depth, rng
        )
        n_gradients += count
        has_arrived = states[-1].log_density - state.log_density < 2 + 2 * math.sqrt(size)
        is_stuck, state = _n_points([state, *states]) < 3, states[-1]
        if is_stuck:
            step /= 3
            continue
        new = _scales(window := window + states, _GROWTH * scales)
        change, scales = math.sqrt(np.mean(np.log(new / scales) ** 2)), new
        if change > _UNSETTLED:
            step = min(2 * step, 0.7 * usual)
        else:  # the rejection rate grows as the square of the step
            factor = math.sqrt(_TARGET_REJECTION / max(1 - acceptance, 1e-3))
            step = min(step * min(max(factor, 0.4), 1.7), 1.1 * usual)
        if not has_arrived:
            window = [state]
        elif change < _SETTLED and acceptance > _LEAST_ACCEPTANCE:
            break
    return step * scales, n_gradients


def _probe(
    target: ChainTarget, size: int, rng: np.random.Generator
) -> tuple[Array, ChainState, int]:
    """Take a few very small steps, for the scales at the start."""
    step, start, n_gradients = _FIRST_STEP, None, 0
    for _ in range(_MOST_ROUNDS):
        states, count, _ = target.run(start, 3, np.full(size, step), JITTER, 1, rng)
        n_gradients, start = n_gradients + count, states[-1]
        if _n_points(states) > 1:
            break
        step /= 30
    assert start is not None
    unit = step / _FIRST_STEP
    return _scales(states, np.full(size, unit), flat=unit), start, n_gradients


def _n_points(states: list[ChainState]) -> int:
    return len({state.position.tobytes() for state in states})


def _scales(states: list[ChainState], largest: Array, flat: float = 0) -> Array:
    """Where the density is flat, as between the bounds of a uniform prior, go by the spread."""
    spread = np.std([state.position for state in states], axis=0)
    scales = np.sqrt(spread / np.std([state.gradient for state in states], axis=0))
    scales = np.where(np.isfinite(scales), scales, flat or 1.5 * spread)
    return np.where(scales > 0, np.minimum(scales, largest), largest)
