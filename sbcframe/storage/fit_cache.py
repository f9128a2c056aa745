"""The fits of one backend in a cache folder, in groups by what they have read."""

from collections.abc import Collection
from typing import Any

from sbcframe.arguments import listing
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.read_draws import with_statistics
from sbcframe.concepts.streams import Key
from sbcframe.hashing import data_digest
from sbcframe.stages.accesses import Accesses
from sbcframe.stages.capture import SILENT, Log
from sbcframe.stages.record import Record, Task
from sbcframe.storage.entries import Entries
from sbcframe.storage.inputs import Inputs


def encode_fit(record: Record) -> dict[str, Any]:
    """Return a record's fit as values that `seal` takes."""
    assert record.draws is not None
    return {
        "draws": record.draws.arrays,
        "sample_stats": record.draws.sample_stats,
        "output": record.fit_log.output,
        "warnings": record.fit_log.warnings,
        "attempt": record.attempt,
        "diagnostics": record.diagnostics,
        "cdf": record.cdf,
    }


def decode_fit(stored: dict[str, Any], record: Record, variables: Collection[str]) -> Record:
    """Undo `encode_fit`, filling in a record. `variables` are the true ones."""
    log = Log(stored["output"], stored["warnings"])
    record.attempt, record.fit_log = stored["attempt"], log if any(log) else SILENT
    draws = with_statistics(Draws.from_checked(stored["draws"], stored["sample_stats"]), variables)
    record.set_fit(draws, stored["diagnostics"], stored["cdf"])
    return record


class FitCache:
    """Loads and stores the fits of the group whose inputs are unchanged.

    A fit may use what an earlier one in its process has read, so a group lists the inputs of all
    its fits together. Each group is a dict of ``prefix``, which starts its fits' keys; ``inputs``,
    or None if they were stored without; and ``version``, which counts the additions to those.

    Attributes
    ----------
    changes : list of str
        If no group was unchanged: the inputs of the nearest that differ.
    """

    def __init__(self, entries: Entries, backend_digest: str, cores_per_fit: int) -> None:
        self.entries, self._digest, self._cores = entries, backend_digest, cores_per_fit
        self._groups_key = f"inputs:{backend_digest}"
        self._hashes: dict[Key, str] = {}
        self._read, self._outputs = Inputs(), set[str]()  # in this run
        self._is_frozen = False
        self.prefix, self._version = "", 0
        self.changes: list[str] = []

    def groups(self) -> list[dict[str, Any]]:
        """Return the backend's groups, oldest first."""
        return self.entries.get(self._groups_key) or []

    def open(self, groups: list[dict[str, Any]]) -> bool:
        """Choose among the groups, and tell whether one is unchanged."""
        for group in groups:
            if group["inputs"] is not None:
                if not (changed := Inputs(**group["inputs"]).changed()):
                    self.prefix, self._version, self.changes = group["prefix"], group["version"], []
                    return True
                self.changes = min(changed, self.changes or changed, key=len)
        return False

    def save_inputs(self) -> None:
        """Add what this run has read to its group, or else to one that agrees, or to a new one."""
        self.entries.update(self._groups_key, lambda groups: self._with_inputs(groups or []))

    def set_groups(self, groups: list[dict[str, Any]]) -> None:
        """Replace the list of groups."""
        self.entries.put(self._groups_key, groups)

    def note(self, accesses: Accesses | None) -> None:
        """Take in what a fit has read and written. This must come before storing it."""
        if accesses is None or self._is_frozen:
            return
        self._outputs.update(accesses.outputs)
        self._outputs.difference_update(accesses.files)
        has_news = not (
            accesses.files.keys() <= self._read.files.keys()
            and accesses.variables <= self._read.variables.keys()
            and self._read.files.keys().isdisjoint(accesses.outputs)
        )
        if conflicts := self._read.add(accesses):
            self._is_frozen = True
            self.entries.problems[
                f"{listing(conflicts, 3)} changed during the run, so its fits differ in their "
                "inputs, and the later ones were not cached. Run again for consistent results."
            ] = None
        elif has_news:
            self.save_inputs()

    def changed_inputs(self) -> list[str]:
        """Name the inputs of the chosen group that differ now."""
        own = [group["inputs"] for group in self.groups() if group["prefix"] == self.prefix]
        return Inputs(**own[0]).changed() if own and own[0] else []

    @property
    def is_whole(self) -> bool:
        """Whether all of this run's fits have read the same."""
        return not self._is_frozen

    def __contains__(self, task: Task) -> bool:
        return self._key(task) in self.entries

    def load(self, task: Task) -> Record | None:
        """Return a record with the cached fit, or None if it is absent or damaged."""
        stored = self.entries.get(key := self._key(task))
        if stored and stored.get("version", 0) > self._version:  # another run has added inputs
            self.save_inputs()
            stored = stored if key == self._key(task) else None
        return stored and decode_fit(stored, Record(task[1].stream), task[0].truth)

    def store(self, task: Task) -> bool:
        """Store a task's fit, and tell whether that worked."""
        stored = encode_fit(task[1]) | {"version": self._version}
        return (
            bool(self.prefix) and not self._is_frozen and self.entries.put(self._key(task), stored)
        )

    def delete(self, task: Task) -> None:
        """Remove a task's fit."""
        self.entries.delete(self._key(task))

    def _with_inputs(self, groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
        for group in sorted(groups, key=lambda group: group["prefix"] != self.prefix):
            if group["inputs"] is None:
                continue
            stored = Inputs(**group["inputs"])
            is_known = (group["prefix"], group["version"]) == (self.prefix, self._version)
            joined = stored.joined(self._read, self._outputs)
            if joined and (is_known or not stored.changed()):
                break
        else:
            joined, number = self._read, 1 + max((g.get("number", 0) for g in groups), default=0)
            group = {"prefix": f"fit:{self._digest}:{number}:", "number": number, "version": 0}
            groups.append(group)
        if joined.encoded() != group.get("inputs"):
            group |= {"inputs": joined.encoded(), "version": group["version"] + 1}
        self.prefix, self._version = group["prefix"], group["version"]
        return groups

    def _key(self, task: Task) -> str:
        simulation, stream = task[0], task[1].stream
        if stream not in self._hashes:
            # The cores count, since a backend might run that many chains.
            self._hashes[stream] = data_digest((simulation.digest(), stream, self._cores)).hex()
        return self.prefix + self._hashes[stream]
