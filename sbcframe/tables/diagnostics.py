"""Per-simulation diagnostics, and what they add up to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sbcframe.arguments import listing, suggestion
from sbcframe.concepts.diagnostics import CountDiagnostic, Diagnostic, NumericDiagnostic
from sbcframe.concepts.schema import HIDDEN, INF_VALID, NA_VALID, POSSIBLY_CONSTANT
from sbcframe.maths.arrays import Array
from sbcframe.tables.convergence import HEAVY_DIVERGENCE
from sbcframe.tables.safeguards import TIE_COLUMNS, is_tied
from sbcframe.tables.source import has_attribute

_UNCHECKED = "The diagnostic {!r} cannot be checked"
DEFAULT_TYPES: Mapping[str, Diagnostic] = {
    "n_has_na": CountDiagnostic(
        "variables with NaN",
        hint='Their ranks are missing. If NaN is expected, give the attribute "na_valid".',
    ),
    "n_na_rhat": CountDiagnostic(
        "variables with undefined R-hat and ESS",
        hint="Their draws are constant, infinite or too few. If that is expected, give the "
        'attribute "possibly_constant" or "inf_valid".',
    ),
    "min_ess_to_rank": NumericDiagnostic(
        "tail ESS per rank",
        lower=0.5,
        hint='Autocorrelation can bend the ranks. Take more draws, or use thin_ranks="auto".',
    ),
    "n_retries": CountDiagnostic("retries", hint="A first attempt raised an error."),
}
# For draws that mark divergences, unless their backend has a check of its own.
DIVERGENCES = CountDiagnostic(
    "divergent transitions", hint="See ArviZ's pair plot of results.to_arviz(sim_id)."
)


@dataclass(frozen=True, kw_only=True)
class _GradedDivergences(CountDiagnostic):
    def describe(self, values: pd.Series) -> str:
        text = CountDiagnostic(self.label).describe(values)
        if not (values > 0).any():
            return text
        n_heavy = f"and {n:,}" if (n := self.is_bad(values).sum()) else "but none"
        return f"{text[:-1]}, {n_heavy} in over {HEAVY_DIVERGENCE:.0%} of the draws."


def divergence_check(given: Diagnostic | None, n_draws: Array) -> Diagnostic:
    """Let a count of divergences pass a stray one, unless the backend set a limit of its own."""
    given = given or DIVERGENCES
    if type(given) is not CountDiagnostic or given.limit:
        return given
    limit = int(HEAVY_DIVERGENCE * np.median(n_draws[n_draws > 0]))
    return _GradedDivergences(given.label, hint=given.hint, limit=limit)


@dataclass(frozen=True, kw_only=True)
class SavedDiagnostic(Diagnostic):
    """What a check of the user's own class found. A file holds this in place of its code."""

    bad_values: list[Any]
    n_fits: int = 0
    text: str = ""

    @classmethod
    def of(cls, check: Diagnostic, table: pd.DataFrame, key: str) -> Self:
        """Run a check on one column of the backend's diagnostics."""
        label, values = getattr(check, "label", key), _present(table, key)
        if values.empty:
            return cls(label, hint=check.hint, bad_values=[])
        bad, text = _findings(check, key, values)
        bad_values = values[bad].tolist()
        return cls(label, hint=check.hint, bad_values=bad_values, n_fits=len(values), text=text)

    def is_bad(self, values: pd.Series) -> pd.Series:
        return values.isin(self.bad_values)

    def describe(self, values: pd.Series) -> str:
        if len(values) == self.n_fits:
            return self.text
        return f"{self.label}: bad in {self.is_bad(values).sum():,} of {len(values):,} fits."


@dataclass(frozen=True)
class Message:
    """One line of a summary: a finding, whether it is fine, and advice if it is not."""

    text: str
    ok: bool = True
    hint: str = ""


def gist(text: str) -> str:
    """Return the line that names the last exception of a traceback, or else the first line."""
    after_frames = re.findall(r'^  File ".*\n(?: .*\n)*(\S.*)', text, re.MULTILINE)
    return str(after_frames[-1]) if after_frames else text.partition("\n")[0]


def default_diagnostics(stats: pd.DataFrame, n_retries: Array) -> pd.DataFrame:
    """Reduce the stats table to one row per simulation, leaving out hidden variables."""
    stats = stats[~hidden] if (hidden := has_attribute(stats, HIDDEN)).any() else stats
    sim_ids, n_sims = stats["sim_id"].to_numpy(), len(n_retries)

    def count(mask: Array) -> Array:
        return np.bincount(sim_ids[mask], minlength=n_sims)

    def extreme(function: np.ufunc, values: pd.Series) -> Array:
        result = np.full(n_sims, np.nan)
        function.at(result, sim_ids, values.to_numpy(float))
        return result

    has_na = stats["has_na"].to_numpy() & ~has_attribute(stats, NA_VALID)
    undefined = stats["rhat"].isna().to_numpy() & ("movement" not in stats)  # such chains have none
    if undefined.any():
        undefined &= ~is_tied(*(stats[column].to_numpy() for column in TIE_COLUMNS))
        for expected in (POSSIBLY_CONSTANT, NA_VALID, INF_VALID):
            undefined &= ~has_attribute(stats, expected)
    ess_to_rank = stats["ess_tail"] / stats["max_rank"]
    if "cdf_low" in stats:  # exact ranks do not come from the draws
        ess_to_rank = ess_to_rank.where(stats["cdf_low"].isna())
    return pd.DataFrame(
        {
            "sim_id": np.arange(n_sims),
            "n_vars": np.bincount(sim_ids, minlength=n_sims),
            "n_has_na": count(has_na),
            "n_na_rhat": count(undefined & ~has_na),
            "max_rhat": extreme(np.fmax, stats["rhat"]),
            "min_ess_bulk": extreme(np.fmin, stats["ess_bulk"]),
            "min_ess_tail": extreme(np.fmin, stats["ess_tail"]),
            "min_ess_to_rank": extreme(np.fmin, ess_to_rank),
            "n_retries": n_retries,
        }
    )


def judge(table: pd.DataFrame, types: Mapping[str, Diagnostic]) -> tuple[Array, list[Message]]:
    """Mark the fits that fail any check, and say what each check found."""
    bad_fits = np.zeros(len(table), bool)
    messages = []
    for key, diagnostic in types.items():
        values = _present(table, key)
        if values.empty:
            guess = suggestion(key, (name for name in table if name not in types))
            if guess and key not in table and not key.endswith("n_divergent"):
                messages.append(Message(f"No fit has the diagnostic {key!r}.{guess}", False))
            continue
        bad, text = _findings(diagnostic, key, values)
        bad_fits[values.index[bad]] = True
        if bad.any():
            text = f"{text.removesuffix('.')}: sim_id {listing(values.index[bad], 3)}."
        if text:
            ok = not bad.any() and not text.startswith(_UNCHECKED.format(key))
            messages.append(Message(text, ok, diagnostic.hint))
    return bad_fits, messages


def _present(table: pd.DataFrame, key: str) -> pd.Series:
    return table[key].dropna().infer_objects() if key in table else pd.Series()


def _findings(check: Diagnostic, key: str, values: pd.Series) -> tuple[Array, str]:
    try:
        return np.asarray(check.is_bad(values), bool), check.describe(values)
    except TypeError as error:  # odd diagnostics must not put the results out of reach
        return np.zeros(len(values), bool), f"{_UNCHECKED.format(key)}: {error}."
