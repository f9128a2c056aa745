"""Stan's statistics under ArviZ's names, and how the diagnostics of each method are judged."""

from collections.abc import Mapping
from typing import Any

import sbcframe as sbc

from ..common import APPROXIMATION_TYPES, NUTS_TYPES

_ARVIZ_NAMES = {
    "lp__": "lp",
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "energy__": "energy",
}
NUTS_COLUMNS = {*_ARVIZ_NAMES, "divergent__"}
_PATHFINDER_TYPES = {
    "distinct_share": sbc.NumericDiagnostic(
        "share of distinct draws",
        lower=0.5,
        hint="Resampling repeated draws, which are ranked as if independent. "
        "Raise num_single_draws, or lower draws.",
    ),
    **APPROXIMATION_TYPES,
}


def diagnostic_types(method: str) -> Mapping[str, sbc.Diagnostic]:
    """Return the checks on the diagnostics of one of Stan's methods."""
    return {"sample": NUTS_TYPES, "pathfinder": _PATHFINDER_TYPES}.get(method, APPROXIMATION_TYPES)


def nuts_statistics(outputs: Mapping[str, Any], max_treedepth: int) -> dict[str, Any]:
    """Return the statistics of NUTS, from Stan's own columns."""
    statistics = {ours: outputs[stans] for stans, ours in _ARVIZ_NAMES.items()}
    statistics["diverging"] = outputs["divergent__"] > 0
    statistics["reached_max_treedepth"] = outputs["treedepth__"] >= max_treedepth
    return statistics
