"""Whether the fits worked: how well their chains mixed, and how often they diverged.

Ranks can be uniform though no single fit is right, as when each chain stays in a mode that it drew
from the prior.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbcframe.arguments import counted
from sbcframe.maths.arrays import Array
from sbcframe.tables.source import Rows, RunContext

GOOD_RHAT, BAD_RHAT = 1.01, 1.1
HEAVY_DIVERGENCE = 0.01  # of a fit's transitions
TOLERATED_SHARE = 0.1  # of the fits

_GROSS_RHAT = 1.3  # which chance does not reach, even among thousands of variables
_INDEPENDENT_ESS = {"ess_bulk": 0.85, "ess_tail": 0.7}  # per draw; short chains fall short of 1


@dataclass(frozen=True)
class WorstRhat:
    """The variable whose chains disagree the most, and the fit in which they do."""

    name: str
    label: str
    sim_id: int | None
    value: float

    @classmethod
    def of(cls, rows: Rows) -> "WorstRhat":
        """Choose by the number of fits with a bad R-hat, and then by the highest."""
        rhat = np.nan_to_num(rows.known("rhat"), nan=0, posinf=np.inf)
        n_bad = rows.count(rhat > BAD_RHAT)
        row = int(np.where(n_bad[rows.codes] == n_bad.max(), rhat, 0).argmax())
        name, sim_id = rows.names[rows.codes[row]], rows.known("sim_id")[row]
        return cls(name, rows.labels[name], None if np.isnan(sim_id) else int(sim_id), rhat[row])

    def __str__(self) -> str:
        where = "" if self.sim_id is None else f" in sim_id {self.sim_id}"
        return f"worst is {self.label}, with {self.value:.3g}{where}"


def unmixed(rows: Rows, run: RunContext | None) -> tuple[int, int, Array]:
    """Count the fits whose chains plainly did not mix, and all fits, and mark the culprits.

    Among many variables some pass `BAD_RHAT` by chance, so one counts only if it often does.
    """
    rhat = rows.known("rhat")
    is_bad = rhat > BAD_RHAT
    is_habit = rows.count(is_bad) > TOLERATED_SHARE * rows.count()
    is_bad = (is_bad & is_habit[rows.codes]) | (rhat > _GROSS_RHAT)
    culprits = rows.count(is_bad) > 0
    if not rows.has("sim_id"):
        return int(rows.count(is_bad).max()), int(rows.count().max()), culprits
    bad_fits = set(rows.stats["sim_id"][is_bad].tolist())
    if run:
        bad_fits.update(np.flatnonzero(run.inner_rhats > BAD_RHAT).tolist())
    return len(bad_fits), run.n_sims if run else rows.stats["sim_id"].nunique(), culprits


def mixing_advice(rows: Rows, worst: WorstRhat, run: RunContext | None) -> str:
    """Say what to do about a bad R-hat, going by how the worst chains look."""
    modes = (
        "If labels switch, order the parameter in the simulator and in the model, or rank a sorted "
        'quantity and make the parameter "hidden".'
    )
    if rows.has("unseen_mass"):
        return "If these weighted draws are not a Markov chain, set iid_draws=True."
    if run and look_independent(rows, run.n_draws):
        return "The draws look independent, but are few for R-hat. If they are, set iid_draws=True."
    if (
        run is None
        or worst.sim_id is None
        or (separate := run.has_modes(worst.sim_id, worst.name)) is None
    ):
        return (
            "If the chains wander slowly, run them for longer or reparameterise; thinning cannot "
            f"help. If they sit in different modes, running longer will not either. {modes}"
        )
    if separate:
        return (
            f"The chains sit in different modes, so running them for longer will not help. {modes}"
        )
    return (
        f"See results.plot_trace({worst.sim_id}). Run the chains for longer, or reparameterise; "
        "thinning cannot help."
    )


def look_independent(rows: Rows, n_draws: Array) -> bool:
    """Tell whether every variable's ESS is about its fit's number of draws."""
    sizes = n_draws[rows.stats["sim_id"]]
    ratios = pd.DataFrame({name: rows.known(name) / sizes for name in _INDEPENDENT_ESS})
    means = ratios.groupby(rows.codes).mean().dropna()
    return bool(len(means) and (means >= pd.Series(_INDEPENDENT_ESS)).all(axis=None))


def divergence_problem(run: RunContext) -> str:
    """Say so if too many fits diverge heavily."""
    n_heavy = int((run.divergent_shares > HEAVY_DIVERGENCE).sum())
    if n_heavy <= TOLERATED_SHARE * run.n_sims:
        return ""
    return (
        f"In {n_heavy:,} of {counted(run.n_sims, 'fit')}, over {HEAVY_DIVERGENCE:.0%} of the "
        f"transitions diverged (up to {min(run.divergent_shares.max(), 1):.0%}), so part of the "
        "posterior may be out of reach."
    )
