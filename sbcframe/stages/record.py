"""What is known about the work on one simulation."""

import enum
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from sbcframe.concepts.backend import CONTRADICTIONS, OFFSET
from sbcframe.concepts.datasets import Simulation
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.schema import HIDDEN, Attributes
from sbcframe.concepts.streams import Key
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.stages.accesses import Accesses
from sbcframe.stages.capture import SILENT, Log, error_text
from sbcframe.stages.logs import LogEntry
from sbcframe.stages.statistics import Place

_OBJECT_OVERHEAD_BYTES = 800


class Status(enum.Enum):
    """How far a simulation has come."""

    PENDING = enum.auto()
    FITTED = enum.auto()
    RANKED = enum.auto()
    FIT_FAILED = enum.auto()
    RANK_FAILED = enum.auto()


@dataclass(slots=True)
class Record:
    """One simulation's progress. The stages fill it in, and the cache and the results hold it."""

    stream: Key  # the root of its random streams
    status: Status = Status.PENDING
    attempt: int = 0
    draws: Draws | None = None  # None again once they have gone to disk, or were not kept
    n_draws: int = 0
    cdf: dict[str, Array] | None = None  # shaped (*shape, 2)
    diagnostics: dict[str, Any] | None = None
    fit_log: Log = SILENT
    rank_log: Log = SILENT
    reused: bool = False  # the fit came from the cache
    rows: Place | None = None  # its statistics, until the stats table has them
    input_error: str = ""  # the message of an InputError, which other simulations would repeat
    own_generators: frozenset[str] = frozenset()  # what the user's code drew from in place of rng
    fit_accesses: Accesses | None = None
    rank_accesses: Accesses | None = None
    logged: tuple[LogEntry, ...] = ()  # in a worker, for the calling process's handlers

    @property
    def error(self) -> str:
        """Why the simulation has no statistics, if it failed."""
        return self.fit_log.error or self.rank_log.error

    @property
    def nbytes(self) -> int:
        """Roughly the memory that the draws take."""
        return 0 if self.draws is None else _OBJECT_OVERHEAD_BYTES + self.draws.nbytes

    @property
    def n_before_truth(self) -> int:
        """How many of the draws precede the truth, in a chain through it."""
        assert self.draws is not None
        return int(np.count_nonzero(self.draws.sample_stats[OFFSET] < 0))

    def contradictions(self, attributes: Attributes) -> list[str]:
        """Return what showed, with no statistics, that the model is not the simulator's."""
        found = (self.diagnostics or {}).get(CONTRADICTIONS, ())
        return [text for name, text in found if HIDDEN not in attributes.get(name, ())]

    def set_fit(
        self,
        draws: Draws,
        diagnostics: dict[str, Any] | None = None,
        cdf: dict[str, Array] | None = None,
    ) -> None:
        """Take in a fit, whether it is new, stored or made by another program."""
        self.status, self.n_draws = Status.FITTED, draws.n_chains * draws.n_draws
        self.draws, self.cdf = draws, cdf
        self.diagnostics = with_divergences(draws, diagnostics)

    def set_failed(self, cause: BaseException | str, log: Log = SILENT) -> None:
        """Note that the next stage failed, and what it had printed and warned."""
        log = log._replace(error=cause if isinstance(cause, str) else error_text(cause))
        if self.status is Status.PENDING:
            self.status, self.fit_log = Status.FIT_FAILED, log
        else:
            self.status, self.rank_log = Status.RANK_FAILED, log
        self.input_error = str(cause) if isinstance(cause, InputError) else ""


Task: TypeAlias = tuple[Simulation, Record]


def with_divergences(draws: Draws, diagnostics: dict[str, Any] | None) -> dict[str, Any] | None:
    """Add ``n_divergent`` to a fit's diagnostics, if its draws mark divergences."""
    if "diverging" not in draws.sample_stats:
        return diagnostics
    n_divergent = int(np.count_nonzero(draws.sample_stats["diverging"]))
    return {"n_divergent": n_divergent, **(diagnostics or {})}
