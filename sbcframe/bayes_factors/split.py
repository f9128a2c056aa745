"""The check of each model's own fit, from the simulations in which it was the true model."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import pandas as pd

from sbcframe.arguments import describe
from sbcframe.bayes_factors.variables import MODEL, OWN_FIT, count_models, prefix
from sbcframe.concepts.schema import HIDDEN, join_attributes, split_attributes
from sbcframe.errors import InputError
from sbcframe.results.results import Results
from sbcframe.tables.check import assert_calibrated, check_calibration
from sbcframe.tables.source import RunContext
from sbcframe.tables.verdict import Verdict


@dataclass(frozen=True, repr=False, eq=False)
class ModelResults:
    """One model's part of a run. Print it for the verdict, or pass it to a plot or table function.

    Attributes
    ----------
    stats : DataFrame
        As in `Results`, for this model's own draws. ``sim_id`` is that of the whole run.
    """

    stats: pd.DataFrame
    context: RunContext

    def check(self, alpha: float = 0.05, **options: Any) -> Verdict:
        """Return the verdict. See `check_calibration`, which also lists the options."""
        return check_calibration(self, alpha, **options)

    def __repr__(self) -> str:
        return repr(self.check())

    assert_calibrated = assert_calibrated


def split_by_model(results: Results) -> dict[int, ModelResults]:
    """Split the results of a `BayesFactorBackend` into an ordinary SBC of each model.

    Each part ranks the truth among that model's own draws, so it does not depend on the marginal
    likelihoods. Choosing rows of ``results.stats`` by the true model would not do: model-averaged
    draws are calibrated only over all simulations.

    Parameters
    ----------
    results : Results

    Returns
    -------
    dict of int to ModelResults
        By the position of the model. Models without parameters are left out.
    """
    if not isinstance(results, Results):
        raise InputError(f"split_by_model needs Results, not {describe(results)}.")
    stats, shapes, parts = results.stats, results.datasets.shapes, {}
    for k in range(count_models(shapes)):
        if not any(name.startswith(prefix(k)) for name in shapes):
            continue
        is_true = results.datasets.variables[MODEL] == k
        own = stats[is_true[stats["sim_id"]] & stats["variable"].str.startswith(prefix(k))]
        own = own.assign(
            **{c: own[c].str.removeprefix(prefix(k)) for c in own.filter(["variable", "label"])},
            attributes=own["attributes"].map({t: _unhidden(t) for t in own["attributes"].unique()}),
        )
        # The other models' simulations are no part of this check, so they are not "left out".
        context = dataclasses.replace(
            results[is_true].context, n_left_out=results.context.n_left_out
        )
        parts[k] = ModelResults(own.reset_index(drop=True), context)
    return parts


def _unhidden(text: str) -> str:
    tags = split_attributes(text)
    return join_attributes(t for t in tags if OWN_FIT not in tags or t not in (OWN_FIT, HIDDEN))
