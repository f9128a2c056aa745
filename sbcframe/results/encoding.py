"""Records, runs and datasets as plain data."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sbcframe.concepts import diagnostics
from sbcframe.concepts.datasets import Datasets, Origin
from sbcframe.concepts.schema import Schema
from sbcframe.concepts.values import frozen
from sbcframe.results.run import Run
from sbcframe.stages.capture import SILENT, Log
from sbcframe.stages.record import Record, Status
from sbcframe.stages.settings import RANK_SETTINGS, Settings
from sbcframe.storage.codec import pack
from sbcframe.storage.fits import FitStore
from sbcframe.tables.diagnostics import Message, SavedDiagnostic

_DIAGNOSTIC_KINDS: dict[str, type[diagnostics.Diagnostic]] = {
    "count": diagnostics.CountDiagnostic,
    "numeric": diagnostics.NumericDiagnostic,
    "logical": diagnostics.LogicalDiagnostic,
    "text": diagnostics.TextDiagnostic,
    "saved": SavedDiagnostic,
}
_PLAIN_RUN_FIELDS = ("identity", "n_sims", "backend_name", "backend_digest", "stopped", "versions")
_PLAIN_SETTINGS = ("seed", "keep_fits", "stop_early")


def encode_records(records: Sequence[Record]) -> list[list[Any]]:
    """Return finished records without their draws."""
    return [
        [r.stream, r.attempt, r.n_draws, r.diagnostics, _texts(r.fit_log), _texts(r.rank_log)]
        for r in records
    ]


def decode_records(stored: list[list[Any]], reused: bool = False) -> list[Record]:
    """Undo `encode_records`."""
    records = []
    for stream, attempt, n_draws, values, fit_log, rank_log in stored:
        record = Record(stream, Status.RANKED, attempt, None, n_draws, None, values, reused=reused)
        if fit_log or rank_log:
            record.fit_log = Log(*fit_log) if fit_log else SILENT
            record.rank_log = Log(*rank_log) if rank_log else SILENT
            if record.error:
                record.status = Status.FIT_FAILED if record.fit_log.error else Status.RANK_FAILED
        records.append(record)
    return records


def _texts(log: Log) -> list[str] | None:
    return list(log) if any(log) else None


def encode_run(run: Run, datasets: Datasets, backend_diagnostics: pd.DataFrame) -> dict[str, Any]:
    """Return a run without its code. Checks of the user's own classes become their findings."""
    settings, names = run.settings, {kind: name for name, kind in _DIAGNOSTIC_KINDS.items()}
    types = {
        key: check if type(check) in names else SavedDiagnostic.of(check, backend_diagnostics, key)
        for key, check in run.diagnostic_types.items()
    }
    return {
        **{name: getattr(run, name) for name in _PLAIN_RUN_FIELDS},
        **{name: getattr(settings, name) for name in _PLAIN_SETTINGS},
        "rule": {name: getattr(settings, name) for name in RANK_SETTINGS},
        "notes": [dataclasses.asdict(note) for note in run.notes],
        "place": run.place,
        "cores": settings.cores_per_fit,
        "had_dquants": bool(run.lost_dquants or settings.dquants or datasets.dquants),
        "had_defaults": bool(run.lost_defaults or datasets.dquants),
        "diagnostic_types": {
            key: [names[type(check)], dataclasses.asdict(check)] for key, check in types.items()
        },
    }


def decode_run(stored: dict[str, Any], store: FitStore) -> Run:
    """Undo `encode_run`."""
    plain = {name: stored[name] for name in _PLAIN_SETTINGS}
    return Run(
        Settings(cores_per_fit=stored["cores"], **stored["rule"], **plain),
        store,
        place=stored.get("place", ""),
        lost_dquants=stored["had_dquants"],
        lost_defaults=stored["had_defaults"],
        notes=[Message(**note) for note in stored["notes"]],
        diagnostic_types={
            key: _DIAGNOSTIC_KINDS[kind](**fields)
            for key, (kind, fields) in stored["diagnostic_types"].items()
        },
        **{name: stored[name] for name in _PLAIN_RUN_FIELDS},
    )


def encode_datasets(datasets: Datasets, left_out: set[str]) -> dict[str, Any]:
    """Return datasets without their code, adding the names of unstorable data to `left_out`."""
    origins, schema = datasets.origins, datasets.schema
    return {
        "variables": datasets.variables,
        "var_attributes": schema.attributes,
        "dims": schema.dims,
        "coords": schema.coords,
        "keys": [origin.key for origin in origins],
        "origins": [None if o.seed is None else [o.seed, o.number] for o in origins],
        "notes": [origin.note for origin in origins],
        "generated": [
            _storable(data, left_out, previous=previous)
            for previous, data in itertools.pairwise([None, *datasets.frozen_data])
        ],
    }


def decode_datasets(stored: dict[str, Any]) -> Datasets:
    """Undo `encode_datasets`. Format 1 has no dimensions or coordinates."""
    data: list[Any] = []
    for given in stored["generated"]:
        data.append(_restored(given, data[-1] if data else None))
    origins = [
        Origin(key, numbers[0], numbers[1], note) if numbers else Origin(key, note=note)
        for key, numbers, note in zip(
            stored["keys"], stored["origins"], stored["notes"], strict=True
        )
    ]
    shapes = {name: array.shape[1:] for name, array in stored["variables"].items()}
    schema = Schema(
        shapes, stored["var_attributes"], stored.get("dims", {}), stored.get("coords", {})
    )
    return Datasets.from_checked(stored["variables"], data, origins, schema, None)


def _restored(stored: Any, previous: Any) -> Any:
    """Freeze one simulation's data, sharing what was stored only for an earlier one."""
    if not isinstance(stored, dict):
        return previous if stored is ... else frozen(stored, previous)
    before = previous if isinstance(previous, dict) else {}
    return {name: _restored(value, before.get(name)) for name, value in stored.items()}


def _storable(data: Any, left_out: set[str], prefix: str = "", previous: Any = None) -> Any:
    """Drop the entries of a dict, or the columns of a DataFrame, that cannot be stored.

    An array that the simulation before has too becomes ``...``.
    """
    kept: dict[Any, Any] = {}
    before = previous if isinstance(previous, dict) else {}
    for name, value in data.items():
        if type(value) is np.ndarray and value is before.get(name) and _can_store(value):
            kept[name] = ...
            continue
        if isinstance(value, dict | pd.DataFrame):
            kept[name] = _storable(value, left_out, f"{prefix}{name}.", before.get(name))
            continue
        if isinstance(value, pd.Series) and isinstance(data, pd.DataFrame):
            value = value.reset_index(drop=True)
        if value is not ... and _can_store(value):
            kept[name] = value
        else:
            left_out.add(f"{prefix}{name}")
    if isinstance(data, dict):
        return kept
    if _can_store(data.index):
        return data[list(kept)]
    left_out.add(f"{prefix}<index>")
    return data[list(kept)].reset_index(drop=True)


def _can_store(value: Any) -> bool:
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return True
    try:
        pack(value)
    except TypeError:
        return False
    return True
