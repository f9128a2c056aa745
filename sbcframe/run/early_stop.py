"""Stopping a run as soon as its verdict would be a failure."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sbcframe.concepts.schema import HIDDEN
from sbcframe.maths.sequential import Evidence
from sbcframe.results.results import Results
from sbcframe.stages.record import Record
from sbcframe.stages.statistics import Block
from sbcframe.tables.check import EARLY_STOP_ALPHA
from sbcframe.tables.covariates import SEQUENTIAL_TEMPLATE
from sbcframe.tables.rank_table import RankTable
from sbcframe.tables.rejections import Rejections

_GROWTH = 1.25  # of the simulations between regular looks


class EarlyStop:
    """Judges ever longer starts of a run, in ``sim_id`` order, whatever order the fits finish in.

    Each of the `rules` gets each finished record and the number so far, and may end the run.
    """

    def __init__(self, rules: Sequence[Callable[[Record, int], object]]) -> None:
        self.stopped_after: int | None = None
        self._rules, self._n_seen = rules, 0

    def has_stopped(self, records: Sequence[Record]) -> bool:
        """Take in the records that have finished, up to the first that has not."""
        while self._rules and self.stopped_after is None and self._n_seen < len(records):
            record = records[self._n_seen]
            if not (record.rows or record.error):
                break
            self._n_seen += 1
            if any(rule(record, self._n_seen) for rule in self._rules):
                self.stopped_after = self._n_seen
        return self.stopped_after is not None


class SequentialTests:
    """The rule of ``stop_early``: the verdict's anytime-valid tests.

    `results_of` makes the results of the first so many simulations. A look at them takes a few
    milliseconds, so between regular looks one is taken only when the running evidence against some
    variable's own ranks could be enough.
    """

    def __init__(self, results_of: Callable[[int], Results]) -> None:
        self._results_of, self._next_look = results_of, 2 * SEQUENTIAL_TEMPLATE
        self._positions: dict[str, int] = {}
        self._evidence, self._limit = Evidence(0), EARLY_STOP_ALPHA

    def __call__(self, record: Record, n_seen: int) -> bool:
        """Take in a record, and tell whether the simulations so far fail."""
        if not record.rows:
            return False
        p_value = self._add(record.rows[0][0], record.rows[1])
        if not self._positions or (p_value > self._limit and n_seen < self._next_look):
            return False
        results = self._results_of(n_seen)
        found = Rejections(RankTable.of(results), results.context, EARLY_STOP_ALPHA, True)
        if n_seen >= self._next_look:
            self._next_look = math.ceil(_GROWTH * n_seen)
        # A rejection that was excused will be again, until the evidence is far stronger.
        self._limit = (
            p_value**_GROWTH if found.doubted.any() else EARLY_STOP_ALPHA * found.own_share
        )
        return bool(found)

    def _add(self, block: Block, row: int) -> float:
        """Add a fit's ranks to the evidence, and return the smallest adjusted p-value."""
        elements = block.elements
        if not self._positions:
            shown = np.compress(~elements.have(HIDDEN), elements.names).tolist()
            self._positions = {name: position for position, name in enumerate(shown)}
            self._evidence = Evidence(len(shown))
        variables = np.array([self._positions.get(name, -1) for name in elements.names])
        rank, max_rank = block.columns["rank"][row], block.columns["max_rank"][row]
        use = (variables >= 0) & ~np.isnan(rank)
        self._evidence.add(variables[use], rank[use].astype(int), max_rank[use].astype(int))
        return float(self._evidence.p_values().min(initial=1)) * len(self._positions)
