"""One run's use of the cache: choosing its fits, its finished tables, and why it missed."""

import dataclasses
from contextlib import suppress
from typing import Any

import numpy as np

from sbcframe.arguments import listing
from sbcframe.concepts.datasets import Datasets
from sbcframe.errors import FitError, HashError, InputError
from sbcframe.hashing import data_digest, fingerprint
from sbcframe.results.encoding import decode_records, encode_records
from sbcframe.results.results import Results
from sbcframe.results.run import Run
from sbcframe.run.cache import BACKENDS_KEY
from sbcframe.run.loop import Loop
from sbcframe.stages.accesses import Accesses
from sbcframe.stages.pipeline import Texts
from sbcframe.stages.record import Record, Task
from sbcframe.stages.settings import RANK_SETTINGS
from sbcframe.storage.entries import Entries
from sbcframe.storage.fit_cache import FitCache
from sbcframe.storage.fits import FitStore
from sbcframe.storage.inputs import Inputs
from sbcframe.tables.diagnostics import Message
from sbcframe.version import __version__

_DECIDING_SETTINGS = (*RANK_SETTINGS, "seed", "cores_per_fit", "stop_early", "retries")


class RunCache:
    """The entries that belong to one backend and one set of datasets. It gives `run` its cache.

    Attributes
    ----------
    texts : Texts
    """

    def __init__(self, entries: Entries, run: Run, backend: object, datasets: Datasets) -> None:
        self._entries, self._run, self._datasets = entries, run, datasets
        self._given, self._backend, settings = backend, fingerprint(backend), run.settings
        run.backend_digest = self._backend.digest
        run.store.cache = self._fits = FitCache(entries, run.backend_digest, settings.cores_per_fit)
        try:
            content = data_digest((datasets.variables, datasets.frozen_data))
        except HashError as error:
            raise HashError(f"The datasets cannot be cached. {error}") from error
        quantities = [fingerprint(dquants) for dquants in (settings.dquants, datasets.dquants)]
        self.texts = Texts(self._backend.texts, quantities[0].texts | quantities[1].texts)
        everything = (
            __version__,  # a release may compute the tables differently from the same fits
            content,
            b"".join([origin.key for origin in datasets.origins]),
            datasets.schema.attributes,
            [found.digest for found in quantities],
            [getattr(settings, name) for name in _DECIDING_SETTINGS],
        )
        self._hash, self._groups = data_digest(everything).hex(), self._fits.groups()
        self._is_open = self._fits.open(self._groups)

    def load_results(self) -> Results | None:
        """Return the results of an identical earlier run, whose draws load when needed."""
        stored = self._entries.get(self._key) if self._is_open else None
        if stored is None or Inputs(**stored["inputs"]).changed():
            return None
        run, records = self._run, decode_records(stored["records"], reused=True)
        run.stopped, run.n_sims = stored["stopped"], len(records)
        datasets = self._datasets[: run.n_sims] if run.stopped else self._datasets
        return Results(
            datasets, stored["stats"], stored["array_stats"], records, [run] * run.n_sims
        )

    def store_results(self, results: Results, records: list[Record]) -> None:
        """Store finished tables, unless a rerun has failed simulations to try again."""
        inputs = Inputs()
        conflicts = [inputs.add(r.rank_accesses) for r in records if r.rank_accesses]
        if not results.errors and self._fits.is_whole and not any(conflicts):
            tables = {
                "stats": results.stats.drop(columns="label", errors="ignore"),
                "array_stats": results.array_stats,
                "records": encode_records(results.records),
                "stopped": self._run.stopped,
                "inputs": inputs.encoded(),
            }
            self._entries.put(self._key, tables)

    def prepare(self) -> None:
        """Get ready to fit: list the backend, and note why earlier fits do not serve, if so."""
        run, digest, parts = self._run, self._backend.digest, self._backend.parts
        name, known = run.backend_name, self._entries.get(BACKENDS_KEY) or {}
        if digest not in known:
            about = {digest: {"name": name, "parts": parts}}
            self._entries.update(BACKENDS_KEY, lambda latest: (latest or {}) | about)
        has_fits, changes = self._adopt_format_1(known), self._fits.changes
        if not self._is_open:
            self._fits.save_inputs()
        if has_fits or self._task(0) in self._fits:
            return
        if digest not in known:
            edits = [_edits(old["parts"], parts) for old in known.values() if old["name"] == name]
            if edits and not changes:
                changes = min(reversed(edits), key=len) or ["its hash"]
        if changes:
            text = f"The cached fits of {name} do not apply. Changed: {listing(changes, 6)}."
            run.notes.append(Message(text))
        elif digest in known:
            text = (
                "The cache knows this backend, but not with these datasets, seeds and "
                "cores_per_fit. Without seed=, generate_datasets makes new datasets each time."
            )
            run.notes.append(Message(text))

    @property
    def _key(self) -> str:
        return f"run:{self._backend.digest}:{data_digest((self._fits.prefix, self._hash)).hex()}"

    def _task(self, sim_id: int) -> Task:
        stream = self._run.settings.stream(self._datasets.origins[sim_id].key)
        return self._datasets.simulation(sim_id), Record(stream)

    def _adopt_format_1(self, known: dict[str, Any]) -> bool:
        """Keep using fits that were stored without their inputs, if one refit gives the same."""
        groups = self._groups
        if not groups:
            digest = self._backend.digest
            if digest not in known and known:
                with suppress(HashError):  # that format hashed each Path by its file's content
                    digest = fingerprint(self._given, reads_paths=True).digest
            if digest not in known or self._entries.get(f"inputs:{digest}"):
                return False
            groups.append({"prefix": f"fit:{digest}:", "inputs": None, "version": 0})
            self._fits.set_groups(groups)
        if groups[0]["inputs"] is not None:
            return False
        old = FitCache(self._entries, "", self._run.settings.cores_per_fit)
        old.prefix = groups[0]["prefix"]
        found = ((i, old.load(self._task(i))) for i in range(len(self._datasets)))
        inputs, read = Inputs(), []
        for sim_id, stored in ((i, record) for i, record in found if record):
            refit = self._refit(sim_id, stored.attempt)
            inputs.add(accesses := refit.fit_accesses or Accesses())
            read.append(accesses.files.keys())
            # If each dataset has files of its own, a refit says nothing about the others.
            if not _same_draws(refit, stored) or read[0] != read[-1]:
                self._fits.set_groups(groups[1:])
                self._fits.changes = ["something that they read, to judge by a refit"]
                return False
            if len(read) > 1 or not accesses.files:
                break
        if not read:
            return False
        groups[0]["inputs"] = inputs.encoded()
        self._fits.set_groups(groups)
        self._is_open = self._fits.open(groups)
        return True

    def _refit(self, sim_id: int, attempt: int) -> Record:
        changes: dict[str, Any] = {"dquants": None, "stop_early": False, "progress": False}
        settings = dataclasses.replace(
            self._run.settings, retries=attempt, keep_fits=True, **changes
        )
        loop = Loop(self._datasets[sim_id], Run(settings, FitStore(np.inf), 1, ""), self.texts)
        with suppress(FitError, InputError):
            loop.run()
        return loop.records[0]


def _same_draws(first: Record, second: Record) -> bool:
    own, other = (dict(record.draws or {}) for record in (first, second))
    return own.keys() == other.keys() and all(
        own[name].shape == other[name].shape and np.allclose(own[name], other[name], 1e-9, 0, True)
        for name in own
    )


def _edits(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [part for part in new | old if old.get(part) != new.get(part)]
