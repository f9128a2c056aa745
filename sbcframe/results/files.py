"""The results file: sealed entries one after another, each after its length."""

import os
import secrets
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from sbcframe.arguments import listing
from sbcframe.concepts.datasets import Datasets
from sbcframe.errors import InputError, SBCWarning
from sbcframe.results import encoding
from sbcframe.results.refitting import kept_fit
from sbcframe.results.run import Run
from sbcframe.stages.record import Record
from sbcframe.stages.statistics import assemble
from sbcframe.storage.envelope import UnreadableError, seal, unseal
from sbcframe.storage.fit_cache import decode_fit, encode_fit
from sbcframe.storage.fits import FitStore

_TABLES = "results"
_LENGTH_BYTES = 8


def write_results(
    path: Path,
    datasets: Datasets,
    stats: pd.DataFrame,
    array_stats: pd.DataFrame,
    records: Sequence[Record],
    runs: Sequence[Run],
    backend_diagnostics: pd.DataFrame,
    draws: bool,
) -> None:
    """Write results, replacing any file at `path` only once the new one is whole."""
    left_out: set[str] = set()
    numbers = {run: number for number, run in enumerate(dict.fromkeys(runs))}
    kept = [
        sim_id
        for sim_id, (record, run) in enumerate(zip(records, runs, strict=True))
        if draws and run.settings.keep_fits and record.n_draws and run.store.has(record)
    ]
    tables = {
        "stats": stats,
        "array_stats": array_stats,
        "datasets": encoding.encode_datasets(datasets, left_out),
        "runs": [encoding.encode_run(run, datasets, backend_diagnostics) for run in numbers],
        "run_numbers": [numbers[run] for run in runs],
        "records": encoding.encode_records(records),
        "with_draws": kept,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("wb") as file:
            _write_entry(file, _TABLES, tables)
            for sim_id in kept:
                fit = kept_fit(datasets, sim_id, records[sim_id], runs[sim_id])
                _write_entry(file, f"fits/{sim_id}", encode_fit(fit))
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    if left_out:
        message = f"These entries of the data cannot be stored, and were left out of {path}"
        warnings.warn(f"{message}: {listing(sorted(left_out))}.", SBCWarning, stacklevel=3)


def read_results(
    path: Path,
) -> tuple[Datasets, pd.DataFrame, pd.DataFrame, list[Record], list[Run]]:
    """Read the whole of a results file."""
    try:
        with path.open("rb") as file:
            tables = _read_entry(file, _TABLES)
            datasets, store = encoding.decode_datasets(tables["datasets"]), FitStore()
            runs = [encoding.decode_run(run, store) for run in tables["runs"]]
            records = encoding.decode_records(tables["records"])
            for sim_id in tables["with_draws"]:
                record, status = records[sim_id], records[sim_id].status
                decode_fit(_read_entry(file, f"fits/{sim_id}"), record, datasets.schema.shapes)
                record.status = status
                store.keep(record)
            array_stats = tables.get("array_stats", assemble([])[1])  # format 1 has none
            return (
                datasets,
                tables["stats"],
                array_stats,
                records,
                [runs[n] for n in tables["run_numbers"]],
            )
    except UnreadableError as error:
        raise InputError(f"{path} is damaged, or not a results file: {error}.") from error


def _write_entry(file: BinaryIO, name: str, value: Any) -> None:
    sealed = seal(name, value)
    file.writelines([len(sealed).to_bytes(_LENGTH_BYTES, "little"), sealed])


def _read_entry(file: BinaryIO, name: str) -> Any:
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    return unseal(name, file.read(min(length, os.fstat(file.fileno()).st_size)))
