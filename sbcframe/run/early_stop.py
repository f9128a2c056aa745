"""Watching the evidence as simulations finish, to stop a run that is clearly broken."""

from collections.abc import Sequence

import numpy as np

from sbcframe.concepts.schema import HIDDEN
from sbcframe.maths.arrays import Array
from sbcframe.maths.sequential import Evidence
from sbcframe.stages.record import Record
from sbcframe.stages.statistics import Block, Elements
from sbcframe.tables.autocorrelation import Mixing
from sbcframe.tables.check import EARLY_STOP_ALPHA


class EarlyStop:
    """Runs the anytime-valid test in ``sim_id`` order, whatever order the fits finish in."""

    def __init__(self) -> None:
        self.stopped_after: int | None = None
        self._n_seen = 0
        self._positions: dict[str, int] = {}
        self._watch(0)

    def _watch(self, n_variables: int) -> None:
        self._evidence, self._well_mixed = Evidence(n_variables), Evidence(n_variables)
        self._mixing = Mixing(n_variables)

    def has_stopped(self, records: Sequence[Record]) -> bool:
        """Take in the records that have finished, up to the first that has not."""
        while self.stopped_after is None and self._n_seen < len(records):
            record = records[self._n_seen]
            if not (record.rows or record.error):
                break
            self._n_seen += 1
            if record.rows and self._rejects(*record.rows):
                self.stopped_after = self._n_seen
        return self.stopped_after is not None

    def _rejects(self, block: Block, row: int) -> bool:
        variables = self._variables(block.elements)
        use = (variables >= 0) & ~np.isnan(block.columns["rank"][row])
        variables = variables[use]
        unknown = np.full(len(variables), np.nan)

        def column(name: str) -> Array:
            return block.columns[name][row, use] if name in block.columns else unknown

        rank, max_rank = column("rank").astype(int), column("max_rank")
        mixed = ~self._mixing.add(variables, column)
        self._evidence.add(variables, rank, max_rank)
        self._well_mixed.add(variables[mixed], rank[mixed], max_rank[mixed])
        limit = EARLY_STOP_ALPHA / max(len(self._positions), 1)
        rejected = self._evidence.p_values() <= limit
        if rejected.any():
            robust, well_mixed = self._evidence.robust_p_values(), self._well_mixed.p_values()
            rejected &= self._mixing.second_opinion(robust, well_mixed) <= limit
        return bool(rejected.any())

    def _variables(self, layout: Elements) -> Array:
        """Return each label's position among the watched variables: those of the first fit."""
        if not self._positions:
            shown = [
                x
                for x, tags in zip(layout.names, layout.attributes, strict=True)
                if HIDDEN not in tags
            ]
            self._positions = {label: position for position, label in enumerate(shown)}
            self._watch(len(shown))
        return np.array([self._positions.get(label, -1) for label in layout.names])
