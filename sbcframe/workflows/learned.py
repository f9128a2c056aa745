"""Quantities that are trained to tell truths from draws, on simulations of their own."""

import importlib
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sbcframe.arguments import counted, describe, listing, whole_number
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.derived import DerivedQuantities
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.schema import HIDDEN, Shape
from sbcframe.errors import InputError, SBCWarning
from sbcframe.maths.arrays import Array
from sbcframe.results.results import Results
from sbcframe.stages.quantities import with_truth
from sbcframe.workflows.learned_classifiers import NetworkClassifier, ProductClassifier
from sbcframe.workflows.learned_inputs import (
    DataFeatures,
    FixedStandardiser,
    Scaler,
    fitted_entries,
    numeric_entries,
    standardised_together,
)
from sbcframe.workflows.training_set import TrainingSet

MIN_TRAINING_SIMS = 50
MAX_ELEMENTS = 500
_DRAWS_PER_TRUTH = 24
_ROUNDING = 1e-9


def learned_quantity(
    training: Results,
    variables: str | Iterable[str] | None = None,
    *,
    exclude: str | Iterable[str] = (),
    seed: int = 0,
) -> DerivedQuantities:
    """Learn to tell truths from draws, given the data, to show errors that nobody looked for.

    A classifier's score is ranked like any quantity (Yao and Domke 2023), on simulations that it
    was not trained on. A poor classifier costs power, never validity. Needs the extra ``learn``.

    Parameters
    ----------
    training : Results
        At least 50 simulations with their draws, from the same model and method as those to be
        ranked. The quantity refuses to rank any of them.
    variables : str or list of str, optional
        The variables to look at, with at most 500 elements in all. By default all that the fits
        have, but not the hidden ones.
    exclude : str or list of str, optional
        Entries of the data that the fit is not meant to use, as in `check_calibration`. Hidden
        entries, and those that repeat true values, are left out for you.
    seed : int, default 0
        For the choice of training draws and the network's start.

    Returns
    -------
    DerivedQuantities
        ``learned products`` and ``learned network``, the scores of a linear classifier on
        products and of a small neural network. Both are high where the draws are too rare.

    Examples
    --------
    >>> results = example_results("prior only", n_sims=400)
    >>> held_out = results[200:].recompute(learned_quantity(results[:200]))
    """
    if not isinstance(training, Results):
        raise InputError(
            "training must be Results, from compute_sbc or results_from_draws, "
            f"not {describe(training)}."
        )
    rng = np.random.default_rng(whole_number("seed", seed))
    try:
        importlib.import_module("sklearn")
    except ImportError as error:
        raise ImportError(
            "learned_quantity needs scikit-learn. Install it, or sbcframe's extra 'learn'."
        ) from error
    fitted = [i for i, record in enumerate(training.records) if not record.fit_log.error]
    if len(fitted) < MIN_TRAINING_SIMS:
        raise InputError(
            f"learned_quantity needs at least {MIN_TRAINING_SIMS} training simulations with "
            f"draws, but got {len(fitted)}. A few hundred are better."
        )
    if len(fitted) < len(training):
        training = training[fitted]
    shapes = _shapes(training, None if variables is None else _names("variables", variables))
    with np.errstate(all="ignore"):
        return _LearnedQuantity(training, shapes, _names("exclude", exclude), rng)


class _LearnedQuantity(DerivedQuantities):
    uses_rng = False

    def __init__(
        self,
        training: Results,
        shapes: dict[str, Shape],
        exclude: list[str],
        rng: np.random.Generator,
    ) -> None:
        self._shapes, datasets = shapes, training.datasets
        data = fitted_entries(datasets, exclude)
        self._features, rows = DataFeatures.fit(data)
        arrays = [[entries[name] for name in self._features.names] for entries in data]
        self._training = TrainingSet(self._matrix(datasets.variables), arrays)
        self._origins = {origin.key for origin in datasets.origins if origin.seed is not None}
        if self._training.needs_draws and len(self._origins) < len(datasets):
            warnings.warn(
                "The true values and the data take so few values that new simulations will repeat "
                "them. So a training simulation is refused only if it comes with the same draws, "
                "and those vary: take care to rank none of them.",
                SBCWarning,
                stacklevel=3,
            )
        is_iid = all(run.settings.iid_draws for run in training.runs) and all(
            training.draws(sim_id).log_weights is None for sim_id in range(len(training))
        )
        n_draws = min(_DRAWS_PER_TRUTH, *(record.n_draws for record in training.records))
        samples, summaries = [], []
        for sim_id in range(len(training)):
            draws = training.draws(sim_id)
            points = self._matrix(with_truth(draws, datasets.simulation(sim_id).truth)[0])
            self._training.add(points, arrays[sim_id])
            if is_iid:
                points, summary = standardised_together(points)
                summaries.append(summary)
            samples.append(points[np.append(_pick(draws, n_draws, rng), -1)])
        rows = np.hstack([summaries, rows]) if is_iid else rows
        self._scaler = Scaler(rows)
        z, covariates = np.array(samples), self._scaler(rows)
        self._fixed = None if is_iid else FixedStandardiser(z, covariates)
        if self._fixed:
            z = np.array(list(map(self._fixed, z, covariates)))
        self._products = ProductClassifier(z, covariates)
        self._network = NetworkClassifier(z, covariates, rng)

    def check_run(self, datasets: Datasets, iid_draws: bool) -> None:
        if not (iid_draws or self._fixed):
            raise InputError(
                "The learned quantity was trained on independent draws, and could fail a correct "
                "Markov chain. Train it on draws of the same method, or set iid_draws=True."
            )
        truths, known, names = (
            self._matrix(datasets.variables),
            self._training,
            self._features.names,
        )
        for i, (origin, data) in enumerate(
            zip(datasets.origins, datasets.frozen_data, strict=True)
        ):
            entries = dict(numeric_entries(data))
            with np.errstate(all="ignore"):
                is_known = known.has(truths[i : i + 1], [entries[n] for n in names if n in entries])
            if is_known or origin.key in self._origins:
                raise _refusal("some of these simulations")

    def compute(
        self, variables: dict[str, Array], generated: Any, *, rng: np.random.Generator
    ) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            points, entries = self._matrix(variables), dict(numeric_entries(generated))
            row = self._features(entries)
            if self._training.has(points, [entries[name] for name in self._features.names]):
                raise _refusal("this simulation")
            if self._fixed:
                covariates = self._scaler(row)
                z = self._fixed(points, covariates)
            else:
                z, summary = standardised_together(points)
                covariates = self._scaler(np.concatenate([summary, row]))
        return {
            "learned products": _rescaled(self._products(z, covariates)),
            "learned network": _rescaled(self._network(z, covariates)),
        }

    def _matrix(self, variables: Mapping[str, Array]) -> Array:
        for name, shape in self._shapes.items():
            if name not in variables or variables[name].shape[1:] != shape:
                found = f"shape {variables[name].shape[1:]}" if name in variables else "none"
                raise InputError(
                    f"The learned quantity needs a variable {name!r} of shape {shape} in both the "
                    f"truth and the draws, but this simulation has {found}."
                )
        columns = [variables[name].reshape(len(variables[name]), -1) for name in self._shapes]
        return np.concatenate(columns, axis=1, dtype=float)


def _pick(draws: Draws, size: int, rng: np.random.Generator) -> Array:
    """Return the positions of some random draws, which are resampled if they have weights."""
    if (logs := draws.log_weights) is None:
        return rng.permutation(draws.n_chains * draws.n_draws)[:size]
    weights = np.exp(logs - logs.max())
    return rng.choice(len(weights), size, p=weights / weights.sum())


def _refusal(what: str) -> InputError:
    return InputError(
        f"The learned quantity was trained on {what}, whose ranks would fail a correct fit. Train "
        "on some and rank the others, as in results[n:].recompute(learned_quantity(results[:n])), "
        "or generate new ones with another seed."
    )


def _rescaled(score: Array) -> Array:
    """Give every simulation's scores mean 0 and sd 1, which changes no rank.

    Otherwise they would vary with the data, and the verdict would take that for a sign that the
    fit responds to them, though the classifier may have learnt nothing.
    """
    centred: Array = score - score.sum() / len(score)
    sd = float(centred @ centred / len(score)) ** 0.5
    # The rounding of a matrix product depends on the row, and so could single out the truth.
    return centred / sd if sd > _ROUNDING * abs(score[0]) else np.zeros(len(score))


def _shapes(training: Results, names: list[str] | None) -> dict[str, Shape]:
    """Return the shapes of the variables to train on."""
    datasets, draws = training.datasets, training.draws(0)
    shared = {name: shape for name, shape in datasets.shapes.items() if name in draws}
    if names is None:
        names = [name for name in shared if HIDDEN not in datasets.var_attributes.get(name, ())]
    if unknown := [name for name in names if name not in shared]:
        raise InputError(
            f"{listing(unknown)} is not among the variables in both the truth and the draws: "
            f"{listing(shared)}."
        )
    size = sum(int(np.prod(shared[name])) for name in names)
    if not 1 <= size <= MAX_ELEMENTS:
        raise InputError(
            f"learned_quantity needs 1 to {MAX_ELEMENTS} elements, but got "
            f"{counted(size, 'element')} (in {listing(names)}). Choose some with variables=."
        )
    return {name: shared[name] for name in names}


def _names(argument: str, given: object) -> list[str]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{argument} must be a name or a list of names, not {given!r}.")
    return list(dict.fromkeys(map(str, names)))
