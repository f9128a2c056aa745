"""What `FromTruth` needs from an engine: a posterior in which it can run chains."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sbcframe.arguments import listing
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array


class ChainState(NamedTuple):
    """A point of a chain.

    Attributes
    ----------
    position, gradient : ndarray
        Vectors on the sampler's own scale.
    log_density : float
    variables : dict of str to ndarray, optional
        The model's variables there, if they are known.
    problem : str
        Why the density is zero there, if it is.
    obstacle : str
        Why no chain can start there, though the model may be right.
    """

    position: Array
    log_density: float
    gradient: Array
    variables: Mapping[str, Any] | None = None
    problem: str = ""
    obstacle: str = ""


class ChainTarget(ABC):
    """One dataset's posterior. Subclass this only for an engine that must run its own NUTS.

    `DensityTarget` serves any engine that can evaluate its density from Python.

    Attributes
    ----------
    held : list of str
        The discrete parameters, which `locate` fixes at their true values.
    unused_data : str
        The entries of the data that the model does not read.
    """

    held: Sequence[str] = ()
    unused_data: str = ""

    @abstractmethod
    def locate(self, variables: Mapping[str, Array], rng: np.random.Generator) -> ChainState:
        """Return the state at the true values, with all the variables that these determine."""

    @abstractmethod
    def run(
        self,
        start: ChainState | None,
        n_iterations: int,
        steps: Array,
        jitter: float,
        max_depth: int,
        rng: np.random.Generator,
    ) -> tuple[list[ChainState], int, float]:
        """Run NUTS with no adaptation.

        Parameters
        ----------
        start : ChainState or None
            None stands for a start that does not depend on the true values.
        n_iterations : int
        steps : ndarray
            Each coordinate's step size.
        jitter : float
            Each iteration scales the steps by a uniform factor within this distance of 1.
        max_depth : int
        rng : numpy.random.Generator

        Returns
        -------
        tuple
            The state after each iteration, the number of gradients, and the mean acceptance rate.
        """

    @abstractmethod
    def variables(self, states: Sequence[ChainState]) -> Mapping[str, Array]:
        """Return the model's variables at some states, shaped ``(states, *shape)``."""

    def close(self) -> None:  # noqa: B027
        """Release what the target holds, such as files."""

    @staticmethod
    def require(variables: Mapping[str, Array], shapes: Mapping[str, Any]) -> None:
        """Raise `InputError` unless the true values have these parameters, in these shapes.

        A shape may be None if it is unknown.
        """
        if missing := [name for name in shapes if name not in variables]:
            raise InputError(
                f"A chain from the truth needs a true value for every parameter of the model. Add "
                f'{listing(missing)} to the simulator\'s "variables", which has: '
                f"{listing(variables)}."
            )
        for name, shape in shapes.items():
            if shape is not None and np.shape(variables[name]) != tuple(shape):
                raise InputError(
                    f"The true value of {name!r} has shape {np.shape(variables[name])}, but the "
                    f"model's parameter has shape {tuple(shape)}."
                )
