"""Posterior draws with their chains kept apart."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sbcframe.arguments import counted, describe, listing
from sbcframe.concepts.schema import Schema
from sbcframe.concepts.values import as_numbers, read_only
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array

LOG_WEIGHT = "log_weight"


class Draws(Mapping[str, Array]):
    """The draws of one fit: a read-only mapping from names to arrays.

    Parameters
    ----------
    variables : dict of str to array_like
        Arrays shaped ``(chains, draws, *shape)``.
    sample_stats : dict of str to array_like, optional
        Sampler statistics shaped ``(chains, draws)``, under ArviZ's names such as ``diverging``.
        ``log_weight`` weights the draws, up to a constant.

    Attributes
    ----------
    n_chains : int
    n_draws : int
        Draws per chain.
    sample_stats : dict of str to ndarray
    """

    __slots__ = ("arrays", "sample_stats")

    def __init__(
        self,
        variables: Mapping[str, ArrayLike],
        sample_stats: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        if not isinstance(variables, Mapping) or not variables:
            raise InputError(f"Draws needs a dict of arrays, not {describe(variables)}.")
        self.arrays = _arrays(variables)
        self.sample_stats = _arrays(sample_stats or {})
        first, reference = next(iter(self.arrays.items()))
        for name, array in (*self.arrays.items(), *self.sample_stats.items()):
            if array.ndim < 2 or 0 in array.shape[:2]:
                raise InputError(
                    f"Draws needs arrays shaped (chains, draws, ...), but {name!r} has shape "
                    f"{array.shape}. For one chain, add an axis with array[None]."
                )
            if array.shape[:2] != reference.shape[:2]:
                raise InputError(
                    f"All arrays need the same (chains, draws), but {first!r} has shape "
                    f"{reference.shape} and {name!r} has shape {array.shape}."
                )

    @classmethod
    def from_checked(cls, variables: dict[str, Array], sample_stats: dict[str, Array]) -> Self:
        # For sbcframe's own use: nothing is checked or copied.
        draws = cls.__new__(cls)
        draws.arrays, draws.sample_stats = variables, sample_stats
        return draws

    def __getitem__(self, name: str) -> Array:
        return read_only(self.arrays[name])

    def __contains__(self, name: object) -> bool:
        return name in self.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Draws)
            and _equal(self, other)
            and _equal(self.sample_stats, other.sample_stats)
        )

    def __repr__(self) -> str:
        chains, draws = counted(self.n_chains, "chain"), counted(self.n_draws, "draw")
        return f"<Draws of {listing(self)}: {chains} of {draws}>"

    @property
    def n_chains(self) -> int:
        """The number of chains."""
        return len(next(iter(self.arrays.values())))

    @property
    def n_draws(self) -> int:
        """The number of draws in each chain."""
        return int(next(iter(self.arrays.values())).shape[1])

    @property
    def nbytes(self) -> int:
        """The memory that the arrays take."""
        return sum([a.nbytes for a in (*self.arrays.values(), *self.sample_stats.values())])

    @property
    def log_weights(self) -> Array | None:
        """The log weight of each draw, with the chains joined, or None if all weigh the same."""
        logs = self.sample_stats.get(LOG_WEIGHT)
        return None if logs is None or logs.min() == logs.max() else logs.ravel().astype(float)

    def by_element(self) -> Array:
        """Return all elements as one array of floats, shaped ``(elements, chains, draws)``."""
        flat = [array.reshape(*array.shape[:2], -1) for array in self.arrays.values()]
        return np.moveaxis(np.concatenate(flat, axis=2, dtype=float), 2, 0)

    def to_arviz(self, schema: Schema | None = None) -> Any:
        """Return the draws as ArviZ's ``InferenceData`` (ArviZ 0.x) or ``DataTree`` (1.x).

        With ``datasets.schema``, the variables get their dimensions and coordinates.
        """
        import arviz

        for name in self.keys() & {"chain", "draw"}:
            raise InputError(
                f"ArviZ needs the name {name!r} for a dimension, and would drop the variable of "
                "that name. Rename the variable."
            )
        dims, coords = self._dims_and_coords(schema or Schema({}))
        groups = {"posterior": self.arrays, "sample_stats": self.sample_stats}
        filled = {
            group: {name: array.copy() for name, array in arrays.items()}
            for group, arrays in groups.items()
            if arrays
        }
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**filled, dims=dims, coords=coords)
        return arviz.from_dict(filled, dims=dims, coords=coords)

    def _dims_and_coords(self, schema: Schema) -> tuple[dict[str, list[str]], dict[str, Any]]:
        dims: dict[str, list[str]] = {}
        coords = {}
        for name, array in self.arrays.items():
            axes = dims[name] = []
            for axis, given in enumerate(schema.dims_of(name, array.shape[2:])):
                dim = given or f"{name}_dim_{axis}"
                # xarray allows no dimension twice in one array, or under a variable's name.
                while dim in self or dim in ("chain", "draw", *axes):
                    dim += "_"
                axes.append(dim)
                if given in schema.coords:
                    coords[dim] = list(schema.coords[given])
        return dims, coords


def _equal(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    return first.keys() == second.keys() and all(
        np.array_equal(first[name], second[name], equal_nan=True) for name in first
    )


def _arrays(values: Mapping[str, ArrayLike]) -> dict[str, Array]:
    return {str(name): as_numbers(value, f"Draws of {name!r}") for name, value in values.items()}
