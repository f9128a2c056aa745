"""What a verdict's rejections mean, in words that lead to the fault."""

import re
from collections import Counter
from typing import Any

import numpy as np

from sbcframe.arguments import listing
from sbcframe.concepts.schema import NEG_LOG_DENSITY, array_name
from sbcframe.maths.dependence import paired_correlations, rising, weigh
from sbcframe.maths.uniformity import second_fault
from sbcframe.tables import safeguards
from sbcframe.tables.dependence import ESTIMATE, SHAPES, SPREAD
from sbcframe.tables.rejections import Rejections

_LISTED = 8
_CLEAR_Z = 2.5
_LOG_LIKELIHOOD = re.compile(r"log_?lik|log_?dens|log_?prob|^lp__$", re.IGNORECASE)

# Errors of location that cancel over the simulations pile ranks up at both ends too.
_OR_SCATTERED = ", or off centre by amounts that vary between fits"
_OVERUSED = "the fit follows it too closely, as with a missing prior or data counted twice"
_OF_LOG_LIKELIHOOD = {
    "too low": "the draws fit the data worse than the true values do, as when the posterior is "
    "too wide, is off centre or leaves out data",
    "too high": "the draws fit the data better than the true values do, as when the posterior is "
    "too narrow or its prior too weak",
}
_OF_NEG_LOG_DENSITY = {
    "too low": "the true values have a lower density than the draws, as when the posterior is "
    "overconfident: too narrow, off centre or too strongly correlated",
    "too high": "the true values have a higher density than the draws, as when the posterior is "
    "underconfident, or too wide",
    "too narrow": "the true values too often have a higher or a lower density than nearly all "
    "draws, as when the posterior is too wide for some data and too narrow for others, or its "
    "tails are too light",
    "too wide": "the true values too seldom have a higher or a lower density than most draws, as "
    "when the posterior's peak is too sharp and its tails too heavy",
}
_OF_ARRAYS = {
    ("mean", "too high"): "taken together, its elements are too high",
    ("mean", "too low"): "taken together, its elements are too low",
    ("mean", "too narrow"): "its elements err together more than the posterior allows, as when "
    "that misses their correlation or shares an error among them",
    ("mean", "too wide"): "its elements err together less than the posterior expects, as when "
    "that is too wide or has the wrong correlations",
    ("spread", "too low"): f"taken together, its elements are too narrow{_OR_SCATTERED}",
    ("spread", "too high"): "taken together, its elements are too wide",
}


def p_text(p_value: float) -> str:
    """Write a p-value with its relation, such as "= 0.003"."""
    return "< 1e-12" if p_value < 1e-12 else f"= {p_value:.2g}"


def failures(found: Rejections) -> list[str]:
    """Describe the worst failures: of the variables first, which say the most about the cause."""
    dependent = found.dependent[found.dependent["failed"]].sort_values("p_adjusted", kind="stable")
    least = dependent.groupby("variable")["p_adjusted"].min().reindex(found.rows.names)
    p_values = np.fmin(least.to_numpy(float), np.where(found.own_failed, found.own.p_adjusted, 1))
    worst = [i for i in np.lexsort([p_values, found.is_quantity]) if found.failed[i]]
    inverted = safeguards.falls_as_truth_rises(
        found.rows.take(np.isin(found.rows.codes, worst[:_LISTED]))
    )
    lines, unused = [], dict[str, None]()
    for variable in worst[:_LISTED]:
        own = dependent[dependent["variable"] == found.rows.names[variable]]
        # Its estimate, and the covariate that it follows most closely.
        own = own[~(own["covariate"] == ESTIMATE).duplicated()]
        lines += _of_variable(found, variable, list(own.itertuples()), inverted[variable], unused)
    if len(worst) > _LISTED:
        lines.append(f"And {len(worst) - _LISTED:,} more: see the verdict's table and findings.")
    lines += _of_arrays(found)
    data = {
        entry for c in found.dependence.covariates.values() for read in c.entries for entry in read
    }
    if unused and data - unused.keys():
        lines.append(
            f"If the fit is not meant to use {listing(unused, 3)}, as with held-out data, give it "
            f'the attribute "hidden" in var_attributes, or check(exclude={list(unused)[:3]}).'
        )
    return lines


def _of_variable(
    found: Rejections, variable: int, tests: list[Any], inverted: bool, unused: dict[str, None]
) -> list[str]:
    name, lines = found.rows.names[variable], []
    label, is_quantity = found.rows.labels[name], found.is_quantity[variable]
    if inverted and not is_quantity:
        lines.append(
            f"The estimates of {label} fall as its true values rise, as when a rate is taken for a "
            "scale, a sign is flipped or elements are swapped."
        )
    if is_quantity or inverted:  # neither has a cause to name
        tests = [] if found.own_failed[variable] else tests[:1]
    for test in tests:
        cause = "" if is_quantity or inverted else _cause(found, variable, test, unused)
        if len(tests) > 1 and cause == _OVERUSED:
            continue  # it says no more than the estimate does
        lines.append(
            f"The ranks of {label} {_pattern(test)}{cause and ': '}{cause} "
            f"(adjusted p {p_text(test.p_adjusted)})."
        )
    if found.own_failed[variable]:
        fault, ranks = found.own.diagnosis[variable], found.ranks
        counts = np.bincount(ranks.ranks_of(variable), minlength=ranks.max_ranks[variable] + 1)
        second = second_fault(counts, fault)
        text = f"the posterior is {' and '.join(filter(None, [fault, second]))}"
        shifts = [each for each in (fault, second) if each in _OF_LOG_LIKELIHOOD]
        if fault == "other":
            text = "the ranks are not uniform, in a way that no shift or width explains"
        elif is_quantity and name == NEG_LOG_DENSITY:
            text = _OF_NEG_LOG_DENSITY.get([*shifts, fault][0], text)
        elif is_quantity and _LOG_LIKELIHOOD.search(name) and shifts:
            text = _OF_LOG_LIKELIHOOD[shifts[0]]
        elif fault == "too narrow" and tests and not second:
            text = "the ranks pile up at both ends, from that error or from too narrow a posterior"
        elif fault == "too narrow" and not second:
            text += _OR_SCATTERED
        lines.append(f"{label}: {text} (adjusted p {p_text(found.own.p_adjusted[variable])}).")
    return lines


def _pattern(test: Any) -> str:
    verb, level = ("rise", "high") if test.correlation > 0 else ("fall", "low")
    if test.covariate == ESTIMATE:
        return f"{verb} as its estimate rises"
    if test.shape == SPREAD:
        return f"{'spread out' if verb == 'rise' else 'draw together'} as {test.covariate} rises"
    if test.shape == "trend":
        return (
            f"rise with {test.covariate}" if verb == "rise" else f"fall as {test.covariate} rises"
        )
    where = f"in its {test.shape}" if test.shape.endswith("%") else "far from its median"
    return f"are {level} where {test.covariate} is {where}"


def _cause(found: Rejections, variable: int, test: Any, unused: dict[str, None]) -> str:
    """Say what a dependence means, and add any data that the fit neglects to `unused`."""
    if test.covariate == ESTIMATE:
        if test.correlation > 0:
            return "the fit shrinks too much, as with too narrow a prior or neglected data"
        piles_up = found.own.diagnosis[variable] == "too narrow"
        return "the fit shrinks too little, as with a missing prior" + (
            ", or its estimates are noisy" * piles_up
        )
    if test.shape == SPREAD:
        return "the posterior's width does not follow it as it should"
    dependence = found.dependence
    weights = weigh(dependence.covariate(test.covariate)[:, None], SHAPES[test.shape], False)
    truths = weigh(dependence.column("simulated_value")[:, [variable]], rising, False)
    # The fit neglects a covariate if the ranks follow it in the direction that the truth does.
    z = paired_correlations(truths, weights)[0][0] * np.sign(test.correlation) * len(truths) ** 0.5
    if z > _CLEAR_Z:
        unused.update(dict.fromkeys(test.entries))
        return "the fit makes too little use of it"
    if test.shape != "trend":
        return f"the posterior is too {'low' if test.correlation > 0 else 'high'} there"
    if z < -_CLEAR_Z:
        return _OVERUSED
    return "the fit responds to it wrongly"


def _of_arrays(found: Rejections) -> list[str]:
    """Describe the errors that an array's elements share, unless they mostly fail by themselves."""
    arrays = [array_name(name) for name in found.rows.names]
    n_failed = Counter(array for array, bad in zip(arrays, found.own_failed, strict=True) if bad)
    sizes, failed = Counter(arrays), found.arrays[found.arrays["failed"].to_numpy(bool)]
    worst = failed.sort_values("p_adjusted", kind="stable").drop_duplicates("variable")
    other = "the joint posterior of its elements has the wrong shape, as with wrong correlations"
    return [
        f"{test.variable}: {_OF_ARRAYS.get((test.statistic, test.diagnosis), other)} "
        f"(adjusted p {p_text(test.p_adjusted)})."
        for test in worst.itertuples()
        if n_failed[test.variable] < sizes[test.variable] / 2
    ][:_LISTED]
