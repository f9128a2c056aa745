"""A rough estimate of the variables from the data, learnt from simulations."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_64_digest

from sbcframe.arguments import listing
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.generator import Generator, generate_datasets
from sbcframe.concepts.values import data_entries
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array

# Simulations of its own: a guess that had seen a checked simulation's truth would bend its rank.
_PILOT_SEED = 2**100
_PILOT_SIZE = 1000
_SMALLEST_PILOT = 10
_MAX_FEATURE_SIZE = 500
_RIDGE = 10.0
_SHRINKAGE = 0.02


class LinearGuess:
    """Ridge regression of the true values on the numbers in the data.

    Attributes
    ----------
    whitening : ndarray
        The matrix that makes the guess's errors uncorrelated, with variance near 1.
    """

    _seen: frozenset[bytes] = frozenset()

    def __init__(self, source: Generator | Datasets, names: tuple[str, ...] | None) -> None:
        given = isinstance(source, Datasets)
        pilot = (
            source
            if isinstance(source, Datasets)
            else generate_datasets(source, _PILOT_SIZE, _PILOT_SEED)
        )
        if len(pilot) < _SMALLEST_PILOT:
            raise InputError(
                f"A reference is learnt from at least {_SMALLEST_PILOT} simulations, not "
                f"{len(pilot)}."
            )
        if unknown := set(names or ()) - pilot.shapes.keys():
            raise InputError(f"{listing(unknown)} is not among {listing(pilot.shapes)}.")
        self._shapes = {name: pilot.shapes[name] for name in names or pilot.shapes}
        described = [dict(_features(data)) for data in pilot.generated]
        self._keys = [key for key in described[0] if all(key in other for other in described)]
        features = np.array([self._row(found) for found in described])
        # Clipping keeps a few wild simulations from deciding the fit.
        self._limits = np.quantile(features, [0.01, 0.99], axis=0)
        if not (self._limits[0] < self._limits[1]).any():
            raise InputError(
                "The data hold no numbers that vary between simulations, so no reference can be "
                "learnt. Pass a function of the data instead."
            )
        truths = np.hstack([pilot.variables[n].reshape(len(pilot), -1) for n in self._shapes])
        if given:
            seen = frozenset(map(_mark, truths, features))
            # Separate simulations of discrete variables may be equal by chance.
            if len(seen) == len(pilot) and (np.modf(truths.astype(float))[0] != 0).any():
                self._seen = seen
        truths = np.nan_to_num(truths.astype(float), posinf=0, neginf=0)
        truths = truths.clip(*np.quantile(truths, [0.01, 0.99], axis=0))
        features = features.clip(*self._limits)
        self._centre, self._intercept = features.mean(axis=0), truths.mean(axis=0)
        x, scale = _standardised(features)
        gram = x.T @ x + _RIDGE * np.eye(x.shape[1])
        weights = np.linalg.solve(gram, x.T @ (truths - self._intercept))
        self._weights = weights / scale[:, None]
        errors, error_scale = _standardised(truths - x @ weights)
        variances, axes = np.linalg.eigh(errors.T @ errors / len(pilot))
        self.whitening = axes / np.sqrt(variances.clip(0) + _SHRINKAGE) / error_scale[:, None]

    def __call__(self, generated: Any) -> dict[str, Array]:
        """Return the guess for one dataset."""
        row = self._row(dict(_features(generated))).clip(*self._limits)
        guess = self._intercept + (row - self._centre) @ self._weights
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes.values()])
        return dict(zip(self._shapes, np.split(guess, ends[:-1]), strict=True))

    def has_seen(self, truth: Array, generated: Any) -> bool:
        """Tell whether this simulation is among the `Datasets` that the guess was learnt from."""
        if not self._seen:
            return False
        return _mark(truth, self._row(dict(_features(generated)))) in self._seen

    def _row(self, features: dict[tuple[str, int], Array]) -> Array:
        # A dataset of a size that the pilot never met still gets a guess, though a worse one.
        parts = [features.get(key, np.zeros(key[1])) for key in self._keys]
        row: Array = np.nan_to_num(np.concatenate([np.empty(0), *parts]), posinf=0, neginf=0)
        return row


def _mark(truth: Array, features: Array) -> bytes:
    return xxh3_64_digest(np.concatenate([truth, features], dtype=float).tobytes())


def _standardised(columns: Array) -> tuple[Array, Array]:
    scale = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf)
    return (columns - columns.mean(axis=0)) / scale, scale


def _features(data: Any, prefix: str = "") -> Iterator[tuple[tuple[str, int], Array]]:
    """Yield each numeric entry and its means and spreads, keyed by a name and their size."""
    for name, value in data_entries(data).items():
        if isinstance(value, dict | pd.DataFrame):
            yield from _features(value, f"{prefix}{name}.")
            continue
        array = np.atleast_1d(pd.Series(value) if isinstance(value, list) else value)
        if array.dtype.kind in "biuf" and array.size:
            with np.errstate(all="ignore"):
                views = {"values": array, "mean": array.mean(axis=0), "sd": array.std(axis=0)}
            for kind, view in views.items():
                if view.size <= _MAX_FEATURE_SIZE:
                    yield (f"{prefix}{name} {kind}", view.size), np.ravel(view).astype(float)
