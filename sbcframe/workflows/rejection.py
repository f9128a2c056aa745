"""Keeping only the datasets that a rule on the data accepts."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sbcframe.arguments import describe, whole_number
from sbcframe.concepts.generator import Generator, check_simulation, require_generator
from sbcframe.concepts.values import copied
from sbcframe.errors import InputError


class RejectionGenerator(Generator):
    """A generator that simulates again until the data pass a rule.

    The rule sees only the data. That leaves each posterior as it is, so the check stays valid
    for the accepted datasets; a rule on the true values would not.

    Parameters
    ----------
    generator : Generator
    accept : callable
        Takes ``generated`` and returns True to keep the simulation.
    max_tries : int, default 1000
        The most tries for one simulation, after which generating stops with an error.

    Attributes
    ----------
    n_tried, n_accepted : int
        The counts so far. The datasets' summary reports them too.
    """

    def __init__(
        self, generator: Generator, accept: Callable[[Any], bool], max_tries: int = 1000
    ) -> None:
        if not callable(accept):
            raise InputError(f"accept must be a function of the data, not {describe(accept)}.")
        self.generator, self.accept = require_generator(generator), accept
        self.max_tries = whole_number("max_tries", max_tries, 1)
        self.dquants = generator.dquants
        self.n_tried = self.n_accepted = 0

    @property
    def acceptance_rate(self) -> float:
        """The share of tries that were accepted, or NaN before the first."""
        return self.n_accepted / self.n_tried if self.n_tried else float("nan")

    def simulate(self, rng: np.random.Generator) -> Mapping[str, Any]:
        for attempt in range(self.max_tries):
            simulation = self.generator.simulate(rng)
            check_simulation(simulation, f"try {attempt}")
            self.n_tried += 1
            accepted = self.accept(copied(simulation["generated"]))
            if accepted is None or np.ndim(accepted):
                raise InputError(f"accept must return True or False, not {describe(accepted)}.")
            if accepted:
                self.n_accepted += 1
                return simulation
        raise InputError(
            f"The rule rejected {self.max_tries:,} datasets in a row, having accepted "
            f"{self.n_accepted:,} before. Loosen it, narrow the prior, or raise max_tries."
        )

    def note(self) -> str:
        return (
            f"A rule on the data accepted {self.acceptance_rate:.1%} of {self.n_tried:,} "
            f"simulated datasets. The check says nothing about the others. {self.generator.note()}"
        ).rstrip()
