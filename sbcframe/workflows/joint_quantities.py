"""Ready-made quantities that catch joint errors when no likelihood is at hand."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbcframe.arguments import describe, listing
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.derived import DerivedQuantities
from sbcframe.concepts.generator import Generator
from sbcframe.concepts.schema import element_names
from sbcframe.concepts.values import as_numbers
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.workflows.linear_guess import LinearGuess

MAX_PAIR_ELEMENTS = 64


def pair_products(
    variables: str | Iterable[str] | None = None, index_base: int = 0
) -> DerivedQuantities:
    """Make a quantity for each pair of elements, which shows errors in their correlation.

    Each factor is centred on its mean over the draws and the truth together, so the product tests
    the dependence wherever the posterior lies.

    Parameters
    ----------
    variables : str or list of str, optional
        The variables to pair, with at most 64 elements in all. By default all of them.
    index_base : {0, 1}, default 0
        As in `compute_sbc`, for the names, which read ``mu[0] * mu[1]``.

    Returns
    -------
    DerivedQuantities
    """
    return _PairProducts(_names(variables), index_base)


def reference_distances(
    reference: Generator | Datasets | Callable[[Any], Mapping[str, Any]],
    variables: str | Iterable[str] | None = None,
) -> DerivedQuantities:
    """Make distances to points that depend on the data, as in TARP (Lemos et al. 2023).

    Any such point gives a valid check. One near the true value shows a fit that ignores data.

    Parameters
    ----------
    reference : Generator, Datasets or callable
        A function from ``generated`` to a rough estimate of the variables by name. Given the
        generator instead, a linear estimate is learnt from 1,000 simulations of its own. Given
        datasets, it is learnt from those, which must be apart from the ones that are ranked.
    variables : str or list of str, optional
        By default all that the estimate covers.

    Returns
    -------
    DerivedQuantities
        ``reference distance``, and ``random reference distance`` to a jittered point, both in
        posterior standard deviations. A learnt estimate adds ``whitened reference distance``,
        which weighs directions by the estimate's errors and so shows wrong correlations.
    """
    if isinstance(reference, Generator | Datasets):
        reference = LinearGuess(reference, _names(variables))
    elif not callable(reference):
        raise InputError(
            "reference must be a Generator, held-out Datasets or a function of the data, not "
            f"{describe(reference)}."
        )
    return _ReferenceDistances(reference, _names(variables))


@dataclass(frozen=True)
class _PairProducts(DerivedQuantities):
    names: tuple[str, ...] | None
    index_base: int
    uses_rng = False

    def compute(
        self, variables: dict[str, Array], generated: Any, *, rng: np.random.Generator
    ) -> dict[str, Array]:
        names = self.names or tuple(variables)
        values = _matrix(variables, names)
        if not 2 <= values.shape[1] <= MAX_PAIR_ELEMENTS:
            raise InputError(
                f"pair_products needs 2 to {MAX_PAIR_ELEMENTS} elements, but {listing(names)} "
                f"hold {values.shape[1]:,}. Choose some with variables=."
            )
        shapes = [(name, variables[name].shape[1:]) for name in names]
        labels = [label for shape in shapes for label in element_names(*shape, self.index_base)]
        centred = (values - values.mean(axis=0)).T
        pairs = zip(*np.triu_indices(len(labels), 1), strict=True)
        return {f"{labels[i]} * {labels[j]}": centred[i] * centred[j] for i, j in pairs}


@dataclass(frozen=True)
class _ReferenceDistances(DerivedQuantities):
    reference: Callable[[Any], Mapping[str, Any]]
    names: tuple[str, ...] | None

    def compute(
        self, variables: dict[str, Array], generated: Any, *, rng: np.random.Generator
    ) -> dict[str, Array]:
        points = self.reference(generated)
        if not isinstance(points, Mapping):
            raise InputError(f"reference must return a dict by name, not {describe(points)}.")
        names = self.names or tuple(points)
        values = _matrix(variables, names)
        point = _matrix({n: as_numbers(p, "A reference")[None] for n, p in points.items()}, names)
        if point.shape[1] != values.shape[1]:
            raise InputError(
                f"The reference has {point.shape[1]} elements, but {listing(names)} hold "
                f"{values.shape[1]}. Give each estimate its variable's shape."
            )
        # The truth counts in the spread like any draw, which keeps the ranks uniform.
        spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
        offsets = {"reference": (values - point) / spread}
        offsets["random reference"] = offsets["reference"] - rng.normal(size=len(spread))
        if isinstance(self.reference, LinearGuess):
            if self.reference.has_seen(values[-1], generated):
                raise InputError(
                    "The reference was learnt from this very simulation, which would fail a "
                    "correct model. Hold some out, as in reference_distances(datasets[:500]) to "
                    "check datasets[500:]."
                )
            offsets["whitened reference"] = (values - point) @ self.reference.whitening
        return {f"{kind} distance": np.linalg.norm(x, axis=1) for kind, x in offsets.items()}


def _names(variables: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if variables is None:
        return None
    return (variables,) if isinstance(variables, str) else tuple(variables)


def _matrix(arrays: Mapping[str, Array], names: tuple[str, ...]) -> Array:
    if unknown := [name for name in names if name not in arrays]:
        raise InputError(
            f"{listing(unknown)} is not among {listing(arrays)}. Choose with variables=."
        )
    return np.hstack([arrays[name].reshape(len(arrays[name]), -1) for name in names], dtype=float)
