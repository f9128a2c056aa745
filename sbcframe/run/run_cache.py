"""One run's use of the cache, apart from its fits: its finished tables, and why it missed."""

from typing import Any

from sbcframe.arguments import listing
from sbcframe.concepts.datasets import Datasets
from sbcframe.errors import HashError
from sbcframe.hashing import data_digest, fingerprint
from sbcframe.results.encoding import decode_records, encode_records
from sbcframe.results.results import Results
from sbcframe.results.run import Run
from sbcframe.run.cache import BACKENDS_KEY
from sbcframe.stages.record import Record
from sbcframe.stages.settings import RANK_SETTINGS
from sbcframe.storage.entries import Entries
from sbcframe.storage.fits import FitCache
from sbcframe.tables.diagnostics import Message
from sbcframe.version import __version__

_DECIDING_SETTINGS = (*RANK_SETTINGS, "seed", "cores_per_fit", "stop_early", "retries")


class RunCache:
    """The entries that belong to one backend and one set of datasets. It gives `run` its cache."""

    def __init__(self, entries: Entries, run: Run, backend: object, datasets: Datasets) -> None:
        self._entries, self._run, self._datasets = entries, run, datasets
        self._backend, settings = fingerprint(backend), run.settings
        run.backend_digest = self._backend.digest
        run.store.cache = self._fits = FitCache(entries, run.backend_digest, settings.cores_per_fit)
        try:
            content = data_digest((datasets.variables, datasets.frozen_data))
        except HashError as error:
            raise HashError(f"The datasets cannot be cached. {error}") from error
        everything = (
            __version__,  # a release may compute the tables differently from the same fits
            content,
            b"".join([origin.key for origin in datasets.origins]),
            datasets.schema.attributes,
            [fingerprint(dquants).digest for dquants in (settings.dquants, datasets.dquants)],
            [getattr(settings, name) for name in _DECIDING_SETTINGS],
        )
        self._key = f"run:{run.backend_digest}:{data_digest(everything).hex()}"

    def load_results(self) -> Results | None:
        """Return the results of an identical earlier run, whose draws load when needed."""
        stored = self._entries.get(self._key)
        if stored is None:
            return None
        run, records = self._run, decode_records(stored["records"], reused=True)
        run.stopped, run.n_sims = stored["stopped"], len(records)
        datasets = self._datasets[: run.n_sims] if run.stopped else self._datasets
        return Results(
            datasets, stored["stats"], stored["array_stats"], records, [run] * run.n_sims
        )

    def store_results(self, results: Results) -> None:
        """Store finished tables, unless a rerun has failed simulations to try again."""
        if not results.errors:
            stats = results.stats.drop(columns="label", errors="ignore")
            tables: dict[str, Any] = {"stats": stats, "array_stats": results.array_stats}
            tables["records"] = encode_records(results.records)
            self._entries.put(self._key, tables | {"stopped": self._run.stopped})

    def register_backend(self) -> None:
        """List the backend in the cache, and note why earlier fits do not serve, if so."""
        run, digest, parts = self._run, self._backend.digest, self._backend.parts
        name, known = run.backend_name, self._entries.get(BACKENDS_KEY) or {}
        if digest in known:
            stream = run.settings.stream(self._datasets.origins[0].key)
            if (self._datasets.simulation(0), Record(stream)) not in self._fits:
                text = (
                    "The cache knows this backend, but not with these datasets, seeds and "
                    "cores_per_fit. Without seed=, generate_datasets makes new datasets each time."
                )
                run.notes.append(Message(text))
            return
        about = {digest: {"name": name, "parts": parts}}
        self._entries.update(BACKENDS_KEY, lambda latest: (latest or {}) | about)
        if edits := [_edits(old["parts"], parts) for old in known.values() if old["name"] == name]:
            fewest = min(reversed(edits), key=len)
            nearest = listing(fewest or ["its hash"], 6)
            run.notes.append(
                Message(f"The cached fits of {name} do not apply. Changed: {nearest}.")
            )


def _edits(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [part for part in new | old if old.get(part) != new.get(part)]
