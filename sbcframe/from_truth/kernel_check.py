"""`KernelCheck`: checking that a sampler's transition leaves the posterior unchanged."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from sbcframe.arguments import check_signature, describe, listing
from sbcframe.concepts.values import as_numbers
from sbcframe.errors import InputError
from sbcframe.from_truth.chains import ChainBackend, ChainFit
from sbcframe.maths.arrays import Array

Step: TypeAlias = Callable[[dict[str, Any], Any, np.random.Generator], Mapping[str, Any]]


class KernelCheck(ChainBackend):
    """Checks a Markov kernel against the simulator, by short chains from the true values.

    It finds a missing Hastings ratio or a wrong full conditional, with no warm-up or convergence.

    Parameters
    ----------
    step : callable
        ``step(state, generated, rng)`` returns the next state, a dict of variables. The first
        state holds the true values. It must not adapt, or remember anything but the state.
    reverse : callable
        The same kernel run backwards in time: `step` itself if that is reversible, as one
        Metropolis-Hastings update is, or for a sweep of updates, the sweep in the opposite order.
    draws : int, default 15
        The states that the truth is ranked among, at least 15.
    thin : int, default 10
        The steps from one state to the next. Raise it if the chains hardly move.
    """

    subject = "kernel"

    def __init__(self, step: Step, *, reverse: Step, draws: int = 15, thin: int = 10) -> None:
        super().__init__(draws, thin)
        for name, function in ("step", step), ("reverse", reverse):
            if not callable(function):
                raise InputError(
                    f"{name} must be a function, not {describe(function)}. For a reversible kernel "
                    "pass reverse=step, and for a Gibbs sweep, the sweep in the opposite order."
                )
            check_signature(
                function, f"{name}(state, generated, rng)", ("state", "generated", "rng")
            )
        self.step, self.reverse = step, reverse

    @property
    def name(self) -> str:
        return f"{type(self).__name__}({getattr(self.step, '__name__', 'step')})"

    def fit_from_truth(
        self, variables: dict[str, Array], generated: Any, *, rng: np.random.Generator
    ) -> ChainFit:
        n_before, n_after = self.sides(rng)
        before = list(self._states(self.reverse, n_before, variables, generated, rng))
        states = [*before[::-1], *self._states(self.step, n_after, variables, generated, rng)]
        names = [name for name in variables if any(name in state for state in states)]
        draws = {n: np.array([state.get(n, variables[n]) for state in states]) for n in names}
        return self.chain_fit(draws, n_before, {})

    def _states(
        self,
        step: Step,
        n_states: int,
        truth: Mapping[str, Array],
        generated: Any,
        rng: np.random.Generator,
    ) -> Iterator[dict[str, Array]]:
        """Yield copies of the true variables that the kernel has returned so far."""
        state, returned = {name: a.copy()[()] for name, a in truth.items()}, set[str]()
        for _ in range(n_states):
            for _ in range(self.thin):
                new = step(dict(state), generated, rng)
                if not isinstance(new, Mapping) or truth.keys().isdisjoint(new):
                    raise InputError(
                        f"A step must return the next state, a dict of variables "
                        f"({listing(truth)}), not {describe(new)}."
                    )
                state.update(new)
                returned.update(new)
            yield {n: _checked(n, state[n], truth[n]) for n in truth if n in returned}


def _checked(name: str, value: Any, truth: Array) -> Array:
    array = as_numbers(value, f"The state's {name!r}")
    if array.shape != truth.shape and not array.size == truth.size == 1:
        raise InputError(
            f"A step returned {name!r} with shape {array.shape}, but its true value has shape "
            f"{truth.shape}."
        )
    return array.reshape(truth.shape).copy()
