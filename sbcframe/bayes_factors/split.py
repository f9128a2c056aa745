"""The check of each model's own fit, from the simulations in which it was the true model."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import pandas as pd

from sbcframe.arguments import describe
from sbcframe.bayes_factors.variables import MODEL, OWN_FIT, count_models, owned_by, prefix
from sbcframe.concepts.schema import HIDDEN, array_name, join_attributes, split_attributes
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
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
        parts[k] = ModelResults(own.reset_index(drop=True), _context(results, k, is_true))
    return parts


def _context(results: Results, k: int, is_true: Array) -> RunContext:
    """Describe one model's part of a run, with ``sim_id`` still that of the whole."""
    whole, own = results.context, f" of {prefix(k)}"
    arrays = results.array_stats
    arrays = arrays[is_true[arrays["sim_id"]] & arrays["variable"].str.contains(own, regex=False)]
    diagnostics = results.backend_diagnostics.reindex(columns=[f"{prefix(k)}max_rhat"])
    present = set(map(array_name, results.stats["variable"].unique()))
    variables = owned_by(k, results.datasets.shapes)
    return dataclasses.replace(
        whole,
        n_sims=int(is_true.sum()),
        n_bad_fits=results[is_true].context.n_bad_fits,
        absent=tuple(name for name in variables if prefix(k) + name not in present),
        variables=frozenset(variables),
        array_stats=arrays.assign(
            variable=arrays["variable"].str.replace(own, " of ", regex=False)
        ),
        array_sizes=owned_by(k, whole.array_sizes),
        divergent_shares=whole.divergent_shares * is_true,
        inner_rhats=diagnostics.to_numpy(float)[:, 0] * is_true,
        has_modes=lambda sim_id, name: None,
    )


def _unhidden(text: str) -> str:
    tags = split_attributes(text)
    return join_attributes(t for t in tags if OWN_FIT not in tags or t not in (OWN_FIT, HIDDEN))
