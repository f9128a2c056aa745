"""The posterior probabilities of binary variables, and whether they are calibrated."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from sbcframe.arguments import describe, listing, probability, whole_number
from sbcframe.concepts.schema import BINARY
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.maths.binary import N_RESAMPLES, Forecasts, gaffke_test
from sbcframe.tables.rank_tests import holm
from sbcframe.tables.source import CDF_COLUMNS, Rows, Selection, Source, choose_rows, has_attribute

_P_COLUMNS = ["brier_p", "miscalibration_p", "mean_p"]
_BAND_RESAMPLES = 1000
_CURVE_POINTS = 500


def binary_probabilities(
    x: Source, variables: Selection = None, *, show_hidden: bool = False
) -> pd.DataFrame:
    """Return each simulation's posterior probability that a binary variable is 1.

    It is exact where the backend has a `posterior_cdf`. Otherwise it is the posterior mean with the
    truth counted as one more draw. The plain mean of few draws is overconfident even if they are
    right, whereas this one is then calibrated: exactly for independent draws, and approximately
    for a Markov chain, which counts as ``ess_bulk`` draws.

    Parameters
    ----------
    x : Results or DataFrame
        A table needs ``variable``, ``simulated_value`` and either ``cdf_low`` and ``cdf_high``,
        or ``mean`` and ``ess_bulk``, or a ready ``prob``.
    variables : str, regex or list of them, optional
        By default those with the attribute ``binary``; in a table without attributes, all.
    show_hidden : bool, default False
        Whether that default includes hidden variables.

    Returns
    -------
    DataFrame
        ``sim_id`` if `x` has it, ``variable``, ``simulated_value``, ``prob`` and ``exact``. Rows
        whose truth or probability is NaN are left out.
    """
    rows = choose_rows(x, ["simulated_value"], variables, show_hidden)
    if variables is None and rows.has("attributes"):
        binary = has_attribute(rows.stats, BINARY)
        if not binary.any():
            raise InputError(
                f'None of {listing(rows.names)} has the attribute "binary". Give it in the '
                "generator's var_attributes, or name the variables with variables=."
            )
        rows = Rows(rows.stats[binary], rows.names, rows.codes[binary])
    truth = rows.numbers("simulated_value")
    prob, exact = _probabilities(rows, truth)
    known = ~np.isnan(truth) & ~np.isnan(prob)
    wrong = known & ~(np.isin(truth, (0, 1)) & (prob >= 0) & (prob <= 1))
    if wrong.any():
        row = wrong.argmax()
        raise InputError(
            f"{rows.names[rows.codes[row]]!r} is not binary: it has the true value {truth[row]:g} "
            f"with probability {prob[row]:g}. Its truths and draws must all be 0 or 1."
        )
    if not known.any():
        raise InputError("No simulation has both a true value and a probability.")
    table = rows.stats.filter(["sim_id"]).assign(
        variable=pd.Categorical.from_codes(rows.codes, pd.Index(rows.names)),
        simulated_value=truth,
        prob=prob,
        exact=exact,
    )[known]
    if rows.has("label"):
        table["label"] = np.array(list(rows.labels.values()), object)[rows.codes[known]]
    table["variable"] = table["variable"].cat.remove_unused_categories()
    return table.reset_index(drop=True)


def _probabilities(rows: Rows, truth: Array) -> tuple[Array, Array]:
    if rows.has("prob"):
        exact = rows.numbers("exact") > 0 if rows.has("exact") else np.ones(len(truth), bool)
        return rows.numbers("prob"), exact
    prob = np.full(len(truth), np.nan)
    if rows.has(*CDF_COLUMNS):
        low, high = map(rows.numbers, CDF_COLUMNS)
        prob = 1 - np.where(truth == 1, low, high)
    exact = ~np.isnan(prob)
    if exact.all():
        return prob, exact
    if not rows.has("mean", "ess_bulk"):
        raise InputError(
            "Probabilities need the columns cdf_low and cdf_high, or mean and ess_bulk, or prob. "
            f"The table has: {listing(rows.stats, 20)}."
        )
    # Constant draws have no ESS, so they borrow the variable's usual one.
    ess = pd.Series(rows.numbers("ess_bulk"))
    ess = ess.fillna(ess.groupby(rows.codes).transform("median"))
    ess = ess.fillna(pd.Series(rows.numbers("max_rank")) if rows.has("max_rank") else 1)
    n_draws = np.maximum(np.round(ess.to_numpy()), 1)
    # The truth is exchangeable with right draws: given their sum, it is 1 with this probability.
    counted = (np.round(n_draws * rows.numbers("mean")) + truth) / (n_draws + 1)
    return np.where(exact, prob, counted), exact


def binary_calibration_tests(
    x: Source,
    variables: Selection = None,
    *,
    prior_probs: Mapping[str, float] | None = None,
    alpha: float = 0.05,
    n_resamples: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Run `brier_test`, `miscalibration_test` and `gaffke_test` on each binary variable.

    Parameters
    ----------
    x, variables
        As in `binary_probabilities`.
    prior_probs : dict of str to float, optional
        The prior probability of a 1, by label, which the mean of the posterior probabilities must
        equal. Without it that mean is compared with the true values, which has less power. Leave
        it out if simulations were chosen by their data, since that changes the prior.
    alpha : float, default 0.05
        With calibrated probabilities, the chance that any row is not ``ok`` is at most this.
    n_resamples : int, optional
        As in `brier_test`. By default 9,999, or as many more as it takes to reach `alpha`.
    seed : int, default 0

    Returns
    -------
    DataFrame
        One row per variable: ``n_sims``; ``exact``, whether all its probabilities are; ``brier``
        and ``brier_p``; ``miscalibration`` and ``miscalibration_p``; ``mean_prob``, its
        ``expected_mean`` and ``mean_p``; ``p_adjusted``, over all tests and variables; and ``ok``.
    """
    table, alpha = binary_probabilities(x, variables), probability("alpha", alpha)
    names = list(table["variable"].cat.categories)
    priors = {} if prior_probs is None else prior_probs
    if isinstance(priors, Mapping) and "label" in table:
        by_label = dict(zip(table["label"], table["variable"], strict=True))
        priors = {by_label.get(key, key): prob for key, prob in priors.items()}
    if not isinstance(priors, Mapping) or not priors.keys() <= set(names):
        raise InputError(
            f"prior_probs must be a dict whose keys are among {listing(names)}, "
            f"not {describe(priors)}."
        )
    needed = math.ceil(2 * len(_P_COLUMNS) * len(names) / alpha)
    n_resamples = max(N_RESAMPLES, needed) if n_resamples is None else n_resamples
    if whole_number("n_resamples", n_resamples, 1) < needed:
        raise InputError(
            f"With n_resamples={n_resamples}, not every test of {len(names):,} variables could "
            f"reject at {alpha=}. Give at least {needed:,}."
        )
    found = []
    for name, part, forecasts in _by_variable(table):
        prob, truth = forecasts.prob, forecasts.outcome[0]
        if name in priors:
            expected = probability(f"prior_probs[{name!r}]", priors[name])
            mean = gaffke_test(prob, expected, n_resamples=n_resamples, seed=seed)
        else:
            expected = truth.mean()
            mean = gaffke_test(prob - truth, 0, bounds=(-1, 1), n_resamples=n_resamples, seed=seed)
        row = {"variable": name, "n_sims": len(part), "exact": part["exact"].all()}
        for score in forecasts.brier, forecasts.miscalibration:
            row[score.__name__], row[f"{score.__name__}_p"] = forecasts.test(
                score, n_resamples, seed
            )
        found.append(
            row | {"mean_prob": prob.mean(), "expected_mean": expected, "mean_p": mean.p_value}
        )
    tests = pd.DataFrame(found)
    tests["p_adjusted"] = holm(len(_P_COLUMNS) * tests[_P_COLUMNS].to_numpy().min(axis=1))
    tests["ok"] = tests["p_adjusted"] > alpha
    return tests


def binary_calibration_curve(
    x: Source, variables: Selection = None, *, prob: float = 0.95, seed: int = 0
) -> pd.DataFrame:
    """Estimate how often each binary variable is 1, as a rising function of its probability.

    Parameters
    ----------
    x, variables
        As in `binary_probabilities`.
    prob : float, default 0.95
        The mass of the band at each point.
    seed : int, default 0

    Returns
    -------
    DataFrame
        ``variable``; ``prob``, up to 500 of its probabilities; ``estimate``, the isotonic
        regression there; and the band, ``low`` to ``high``, of that of calibrated probabilities.
    """
    tail, curves = (1 - probability("prob", prob)) / 2, []
    for name, _, forecasts in _by_variable(binary_probabilities(x, variables)):
        levels = forecasts.levels
        # Points at even steps of rank and of probability, so that sparse stretches keep theirs.
        by_rank = np.linspace(0, len(levels) - 1, _CURVE_POINTS // 2).round().astype(int)
        by_value = np.searchsorted(levels[:-1], np.linspace(0, 1, _CURVE_POINTS // 2))
        kept = np.union1d(by_rank, by_value)
        blocks = forecasts.resampled(_BAND_RESAMPLES, seed)
        null = np.concatenate([forecasts.recalibrated(block)[:, kept] for block in blocks])
        low, high = np.quantile(null, [tail, 1 - tail], axis=0)
        estimate = forecasts.recalibrated(forecasts.outcome)[0, kept]
        curve = {"prob": levels[kept], "estimate": estimate, "low": low, "high": high}
        curves.append(pd.DataFrame({"variable": name, **curve}))
    return pd.concat(curves, ignore_index=True)


def _by_variable(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, Forecasts]]:
    for name, part in table.groupby("variable", observed=True):
        yield str(name), part, Forecasts(part["prob"], part["simulated_value"])
