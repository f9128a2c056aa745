"""What the classifiers of a learned quantity see: standardised points, and covariates."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from sbcframe.arguments import listing, suggestion
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.schema import HIDDEN
from sbcframe.concepts.values import viewed_as_numbers
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array

_LIMIT = 3.0  # on standardised values, so that a few wild ones do not decide the fit
_MAX_VIEW_SIZE = 200
_MAX_FEATURES = 2000
_ROUNDING = 1e-6  # a relative spread that float32 or a text file could cause
_JITTER = 1e-4  # added to the eigenvalues of a correlation matrix
_RIDGE = 1.0


class _ViewKey(NamedTuple):
    entry: str
    kind: str
    step: int
    size: int


def numeric_entries(data: Any, prefix: str = "") -> Iterator[tuple[str, Array]]:
    """Yield the arrays of numbers in nested data, under names such as ``part.y`` and ``x[0]``."""
    for key, value in data.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict | pd.DataFrame):
            yield from numeric_entries(value, f"{name}.")
            continue
        try:
            yield name, viewed_as_numbers(value, name)
        except InputError:
            if isinstance(value, list | tuple):
                yield from numeric_entries({f"[{i}]": item for i, item in enumerate(value)}, name)


def fitted_entries(datasets: Datasets, exclude: Collection[str]) -> list[dict[str, Array]]:
    """Return each simulation's numeric entries, but not those that the fit is not meant to use.

    A classifier that saw held-out data, or a copy of the truth, would fail a correct fit.
    """
    data = [dict(numeric_entries(generated)) for generated in datasets.frozen_data]
    names = {name for entries in data for name in entries}
    known = names.union(str(key) for generated in datasets.frozen_data for key in generated)
    for name in set(exclude) - known:
        raise InputError(
            f"exclude names {name!r}, which is not an entry of the data."
            f"{suggestion(name, known)} They are: {listing(sorted(known))}."
        )
    hidden = {*exclude, *(n for n, tags in datasets.var_attributes.items() if HIDDEN in tags)}
    prefixes = tuple(name + mark for name in hidden for mark in ".[")
    unused = {name for name in names if name in hidden or name.startswith(prefixes)}
    for truths in datasets.variables.values():
        for name in names - unused:
            pairs = zip(data, truths, strict=True)
            if all(name in entries and np.array_equal(entries[name], t) for entries, t in pairs):
                unused.add(name)
    return [{n: a for n, a in entries.items() if n not in unused} for entries in data]


class Scaler:
    """Centres and scales the columns that vary in `rows`, and drops the others."""

    def __init__(self, rows: Array) -> None:
        rows = np.where(np.isfinite(rows), rows, 0)
        rows = rows.clip(*np.quantile(rows, [0.002, 0.998], axis=0)) if rows.size else rows
        self._columns = np.flatnonzero(np.ptp(rows, axis=0) > 0)[:_MAX_FEATURES]
        self._centre, self._scale = rows.mean(0)[self._columns], rows.std(0)[self._columns]

    def __call__(self, rows: Array) -> Array:
        """Return the standardised columns."""
        return _bounded((rows[..., self._columns] - self._centre) / self._scale)


@dataclass(frozen=True)
class DataFeatures:
    """Turns data of any size into a row of fixed length: summaries, and single numbers."""

    names: list[str]  # of the entries that every training simulation has
    keys: list[_ViewKey]

    @classmethod
    def fit(cls, data: Sequence[Mapping[str, Array]]) -> tuple[Self, Array]:
        """Return the features that all these simulations have, and their rows."""
        names = [name for name in data[0] if all(name in entries for entries in data)]
        views = [_views(entries, names) for entries in data]
        keys = [key for key in views[0] if all(key in found for found in views)]
        features = cls(names, sorted(keys, key=lambda key: key.size))
        return features, np.array([features._row(found) for found in views])

    def __call__(self, entries: Mapping[str, Array]) -> Array:
        """Return the row of one simulation."""
        if missing := [name for name in self.names if name not in entries]:
            raise InputError(
                f"The learned quantity was trained on data with {listing(missing)}, which these "
                "data lack. Give the same entries in generated=."
            )
        return self._row(_views(entries, self.names))

    def _row(self, views: dict[_ViewKey, Array]) -> Array:
        # Data of a size that training never met still get a row, though a less useful one.
        parts = [views[key] if key in views else np.full(key.size, np.nan) for key in self.keys]
        return np.concatenate([np.empty(0), *parts])


def _views(entries: Mapping[str, Array], names: list[str]) -> dict[_ViewKey, Array]:
    """Return each entry's size and values, and its means and sds along the first axis."""
    found = {}
    for name in names:
        array = entries[name].astype(float, copy=False)
        views = {"size": np.array([array.size]), "values": array}
        if array.ndim and array.size:
            views["mean"] = array.sum(axis=0) / len(array)
            views["sd"] = np.sqrt(((array - views["mean"]) ** 2).sum(axis=0) / len(array))
        for kind, view in views.items():
            step = view.size // (_MAX_VIEW_SIZE + 1) + 1
            picked = view.ravel()[::step].copy()
            found[_ViewKey(name, kind, step, picked.size)] = picked
    return found


def standardised_together(points: Array) -> tuple[Array, Array]:
    """Whiten one simulation's points by their own mean and covariance.

    The truth counts like any draw, which keeps its rank uniform among independent draws. Also
    returns the means and log sds, which describe the data as the fit sees them.
    """
    n_points, n_elements = points.shape
    mean = points.sum(axis=0) / n_points
    centred = points - mean
    sd = np.sqrt(np.einsum("ij,ij->j", centred, centred) / n_points)
    z = np.where(sd > _ROUNDING * abs(mean), centred / sd, 0)
    if 2 * n_elements <= n_points:  # with fewer points the covariance is mostly noise
        z = z @ _inverse_root(z.T @ z / n_points)
    return _bounded(z), np.concatenate([mean, np.log(sd)])


class FixedStandardiser:
    """Whitens points around a linear estimate from the data, without looking at the other points.

    A Markov chain's draws lie closer to their own mean than an independent truth does, and a
    classifier would find that. Weighted draws are not exchangeable with the truth either. So their
    own mean and covariance must not be used.
    """

    def __init__(self, points: Array, covariates: Array) -> None:
        points = np.where(np.isfinite(points), points, 0)
        points = points.clip(*np.quantile(points, [0.002, 0.998], axis=(0, 1)))
        means = points.mean(axis=1)
        self._intercept = means.mean(axis=0)
        gram = covariates.T @ covariates + _RIDGE * np.eye(covariates.shape[1])
        self._weights = np.linalg.solve(gram, covariates.T @ (means - self._intercept))
        errors = np.vstack(points - (self._intercept + covariates @ self._weights)[:, None])
        sd = errors.std(axis=0)
        sd[sd <= _ROUNDING * abs(self._intercept)] = np.inf
        z = errors / sd
        self._whitening = _inverse_root(z.T @ z / len(z)) / sd[:, None]

    def __call__(self, points: Array, covariates: Array) -> Array:
        """Return one simulation's standardised points."""
        errors = points - self._intercept - covariates @ self._weights
        return _bounded(np.where(np.isfinite(errors), errors, 0) @ self._whitening)


def _inverse_root(correlations: Array) -> Array:
    """Return the symmetric whitening matrix, which keeps each element closest to itself."""
    variances, axes = np.linalg.eigh(correlations)
    root: Array = axes / np.sqrt(variances + _JITTER) @ axes.T
    return root


def _bounded(values: Array) -> Array:
    return np.where(np.isnan(values), 0, np.minimum(np.maximum(values, -_LIMIT), _LIMIT))
