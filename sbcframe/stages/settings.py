"""The checked arguments of a run."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from sbcframe.arguments import whole_number
from sbcframe.concepts.backend import Backend
from sbcframe.concepts.derived import DerivedQuantities, parts_of
from sbcframe.concepts.streams import Key, derive
from sbcframe.errors import InputError

MEMORY_BUDGET = 512 * 2**20

# With the backend and the quantities, these decide the numbers in the stats table.
RANK_SETTINGS = (
    "thin_ranks",
    "thin_by_ess",
    "ensure_num_ranks_divisor",
    "iid_draws",
    "index_base",
    "from_truth",
)
_SMALLEST_COUNTS = {
    "thin_ranks": 1,
    "ensure_num_ranks_divisor": 1,
    "seed": 0,
    "cores_per_fit": 1,
    "retries": 0,
}


@dataclass
class Settings:
    """See `compute_sbc` for the meaning of each. Loaded results have no `backend` or `dquants`."""

    backend: Backend | None = None
    dquants: DerivedQuantities | None = None
    iid_draws: bool = False
    thin_ranks: int = 1
    thin_by_ess: bool = False  # thin further where that leaves dependent draws
    ensure_num_ranks_divisor: int = 2
    index_base: int = 0
    from_truth: str = ""  # what chains from the truth check, if the draws are such chains
    seed: int = 0
    cores_per_fit: int = 1
    retries: int = 0
    stop_early: bool = False
    keep_fits: bool = True
    n_jobs: int | None = None
    chunk_size: int | None = None
    timeout: float | None = None
    progress: bool | None = None
    memory_budget: float = MEMORY_BUDGET

    def __post_init__(self) -> None:
        parts_of(self.dquants)
        for name, smallest in _SMALLEST_COUNTS.items():
            setattr(self, name, whole_number(name, getattr(self, name), smallest))
        if not isinstance(self.iid_draws, bool | np.bool_):
            raise InputError(f"iid_draws must be True or False, not {self.iid_draws!r}.")
        if self.from_truth:
            if self.thin_ranks > 1:
                raise InputError(
                    "thin_ranks cannot thin a chain from the truth, whose ranks are exact as they "
                    "are. To space its draws further, pass thin= to FromTruth or KernelCheck."
                )
            self.ensure_num_ranks_divisor = 1  # dropping the last draws would bend the ranks
        if self.index_base not in (0, 1):
            raise InputError(f"index_base must be 0 or 1, not {self.index_base!r}.")
        self.iid_draws, self.index_base = bool(self.iid_draws), int(self.index_base)
        self.stop_early, self.keep_fits = bool(self.stop_early), bool(self.keep_fits)
        if self.n_jobs is not None:
            if not isinstance(self.n_jobs, Real) or self.n_jobs == 0 or self.n_jobs % 1:
                raise InputError(
                    f"n_jobs must be a number of workers, or -1 for all cores, not {self.n_jobs!r}."
                )
            self.n_jobs = int(self.n_jobs)
        if self.chunk_size is not None:
            self.chunk_size = whole_number("chunk_size", self.chunk_size, 1)
        if self.timeout is not None and not (isinstance(self.timeout, Real) and self.timeout > 0):
            raise InputError(f"timeout must be a positive number of seconds, not {self.timeout!r}.")
        if not (isinstance(self.memory_budget, Real) and self.memory_budget >= 0):
            raise InputError(
                f"memory_budget must be a number of bytes, not {self.memory_budget!r}."
            )

    @property
    def must_converge(self) -> bool:
        """Whether the ranks rely on chains that have mixed, so that R-hat and ESS apply."""
        return not (self.iid_draws or self.from_truth)

    def stream(self, key: Key) -> Key:
        """Return the root of the random streams of the simulation that has this key."""
        return derive(key, f"run {self.seed}")


def thinning(thin_ranks: object, default: object) -> dict[str, Any]:
    """Return the settings for a user's ``thin_ranks``, which may be None or "auto"."""
    automatic = thin_ranks is None or (isinstance(thin_ranks, str) and thin_ranks == "auto")
    return {"thin_ranks": default if automatic else thin_ranks, "thin_by_ess": automatic}
