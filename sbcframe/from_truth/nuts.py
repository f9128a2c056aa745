"""The no-U-turn sampler with fixed settings, which is a reversible kernel."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from sbcframe.concepts.target import ChainState
from sbcframe.maths.arrays import Array

ValueAndGradient: TypeAlias = Callable[[Array], tuple[float, Array]]

_DIVERGENT_ERROR = 1000


class _Tree(NamedTuple):
    """A stretch of a trajectory, in the order in which it was integrated."""

    first_momentum: Array
    last_momentum: Array
    momentum_sum: Array
    last: ChainState
    chosen: ChainState
    log_weight: float


class Transition:
    """One iteration of multinomial NUTS. Each coordinate moves by its entry of `steps`.

    Attributes
    ----------
    state : ChainState
        Where the chain is afterwards.
    n_gradients : int
    acceptance : float
        The mean acceptance probability along the trajectory.
    """

    def __init__(
        self,
        function: ValueAndGradient,
        start: ChainState,
        steps: Array,
        max_depth: int,
        rng: np.random.Generator,
    ) -> None:
        self._function, self._rng = function, rng
        self.n_gradients, self._accepted = 0, 0.0
        momentum = rng.standard_normal(len(steps))
        self._energy = momentum @ momentum / 2 - start.log_density
        tree, other_end = _Tree(momentum, momentum, momentum, start, start, 0.0), start
        self.state = start
        for depth in range(max_depth):
            if rng.random() < 0.5:  # turn round, to grow at the other end
                turned = -tree.last_momentum, -tree.first_momentum, -tree.momentum_sum, other_end
                tree, other_end = _Tree(*turned, tree.chosen, tree.log_weight), tree.last
            if (new := self._grow(tree.last, tree.last_momentum, steps, depth)) is None:
                break
            if -rng.standard_exponential() < new.log_weight - tree.log_weight:
                self.state = new.chosen
            if (joined := self._join(tree, new)) is None:
                break
            tree = joined
        self.acceptance = self._accepted / self.n_gradients

    def _grow(self, state: ChainState, momentum: Array, steps: Array, depth: int) -> _Tree | None:
        """Take ``2**depth`` leapfrog steps, or return None if they turn or diverge."""
        if depth:
            first = self._grow(state, momentum, steps, depth - 1)
            second = first and self._grow(first.last, first.last_momentum, steps, depth - 1)
            return first and second and self._join(first, second)
        momentum = momentum + steps / 2 * state.gradient
        position = state.position + steps * momentum
        state = ChainState(position, *self._function(position))
        momentum = momentum + steps / 2 * state.gradient
        self.n_gradients += 1
        log_weight = float(self._energy + state.log_density - momentum @ momentum / 2)
        if not -_DIVERGENT_ERROR < log_weight < math.inf:
            return None
        self._accepted += math.exp(min(log_weight, 0))
        return _Tree(momentum, momentum, momentum, state, state, log_weight)

    def _join(self, first: _Tree, second: _Tree) -> _Tree | None:
        """Return both trees as one, or None if that makes a U-turn."""
        total = first.momentum_sum + second.momentum_sum
        spans = [(first.first_momentum, second.last_momentum, total)]
        if first.first_momentum is not first.last_momentum:  # a turn may fall between the two
            start, end = second.first_momentum, first.last_momentum
            spans.append((first.first_momentum, start, first.momentum_sum + start))
            spans.append((end, second.last_momentum, second.momentum_sum + end))
        if any(one @ span <= 0 or other @ span <= 0 for one, other, span in spans):
            return None
        log_weight = float(np.logaddexp(first.log_weight, second.log_weight))
        is_second = -self._rng.standard_exponential() < second.log_weight - log_weight
        chosen = second.chosen if is_second else first.chosen
        return _Tree(
            first.first_momentum, second.last_momentum, total, second.last, chosen, log_weight
        )
