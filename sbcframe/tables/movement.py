"""What chains from the truth can show, given how far they moved."""

import numpy as np

from sbcframe.maths.arrays import Array
from sbcframe.tables.safeguards import TIE_COLUMNS, is_tied
from sbcframe.tables.source import Rows

LEAST_MOVEMENT = 0.1
MOST_STUCK = 0.2  # of the chains

_LARGEST_SD = 0.75  # of one chain's movement
_STANDARD_ERRORS = 1.5


def assured_movement(rows: Rows, tied: Array, of_kernel: Array) -> Array:
    """Return a lower confidence bound on each variable's mean movement, or 1 without such chains.

    A fault shows in the ranks at least this share as strongly as among independent draws. Variables
    that are always `tied`, or discrete and mostly so, count only if a kernel should update them.
    """
    if not rows.has("movement"):
        return np.ones(len(rows.names))
    values = rows.known("movement")
    known = ~np.isnan(values)
    counts = rows.count(known)
    total, squares = (
        np.bincount(rows.codes[known], values[known] ** p, len(counts)) for p in (1, 2)
    )
    mean = total / np.maximum(counts, 1)
    variance = (squares - counts * mean**2 + _LARGEST_SD**2) / np.maximum(counts, 1)
    bound = mean - _STANDARD_ERRORS * np.sqrt(variance / np.maximum(counts, 1))
    truth = rows.known("simulated_value")
    varies = rows.count(~np.isclose(truth, rows.medians(truth), atol=0)) > 0
    is_judged = (~tied & (counts > rows.count() / 2)) | (of_kernel & varies)
    return np.asarray(np.where(is_judged, bound.clip(0, 1), 1))


def stuck_share(rows: Rows) -> float:
    """Return the share of the chains that have a continuous variable, and never left the truth."""
    if not rows.has("movement", "sim_id", *TIE_COLUMNS):
        return 0
    sim_ids = np.unique(rows.known("sim_id"), return_inverse=True)[1]
    n_moved = np.bincount(sim_ids, ~is_tied(*map(rows.numbers, TIE_COLUMNS)))
    return float(np.mean((n_moved == 0) & (np.bincount(sim_ids, rows.known("movement") == 0) > 0)))
