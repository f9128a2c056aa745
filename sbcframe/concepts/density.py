"""A model's log density for one dataset."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.maths.bridge import bridge_sampling


@dataclass(frozen=True)
class LogDensity:
    """The joint log density of one dataset and the parameters, on the sampler's own scale.

    Call it on vectors shaped ``(points, size)`` to get one value for each.

    Parameters
    ----------
    function : callable
        Takes a dict of arrays shaped ``(points, *shape)``, and returns ``points`` values. It
        includes the Jacobian of any transform.
    shapes : dict of str to tuple
        The parameters, in the order in which they fill a vector.
    has_constants : bool, default False
        Whether `function` keeps all normalising constants, as a marginal likelihood needs.
    """

    function: Callable[[dict[str, Any]], Any]
    shapes: Mapping[str, tuple[int, ...]]
    has_constants: bool = False

    def __call__(self, vectors: Array) -> Array:
        points = np.array(vectors, float)  # a copy, since the function may write to it
        if points.shape[1:] != (self.size,):
            raise InputError(
                f"This log density takes vectors shaped (points, {self.size}), not {points.shape}."
            )
        return np.asarray(self.function(self.unravel(points)), float)

    @cached_property
    def size(self) -> int:
        """The length of one vector."""
        return sum(map(math.prod, self.shapes.values()))

    def unravel(self, vectors: Any) -> dict[str, Any]:
        """Split the last axis of an array into the parameters."""
        parameters, start = {}, 0
        for name, shape in self.shapes.items():
            end = start + math.prod(shape)
            parameters[name] = vectors[..., start:end].reshape(vectors.shape[:-1] + shape)
            start = end
        return parameters

    def log_marginal(self, draws: Mapping[str, Array], rng: np.random.Generator) -> float:
        """Estimate the log marginal likelihood by `bridge_sampling`.

        `draws` are posterior draws of the parameters, shaped ``(chains, draws, *shape)``.
        """
        if not self.has_constants:
            raise InputError(
                "A marginal likelihood needs a log density with all its normalising constants. "
                "If this one has them, make it with has_constants=True."
            )
        columns = [draws[name].reshape(*draws[name].shape[:2], -1) for name in self.shapes]
        vectors = np.concatenate(columns, axis=-1, dtype=float)
        return float(bridge_sampling(vectors, self, rng).log_marginal)
