"""Reading a fit that CmdStan has written, with no need of the program or of CmdStan."""

import functools
import itertools
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import stanio

import sbcframe as sbc

from ..common import nuts_diagnostics
from .backend import StanFit
from .cmdstan import read_csv, split_columns
from .diagnostics import NUTS_COLUMNS, nuts_statistics

_METHODS = ("sample", "variational", "pathfinder", "laplace")
_SETTING = re.compile(r"#\s*(\w+) = (.*?)\s*(?:\(Default\))?\s*")
_COLUMN = re.compile(r"[A-Za-z]\w*([.:]\w+)*")
_CUT_SHORT = "Was its job killed? Run it again: leaving out unfinished fits would bias the check."


class Output(NamedTuple):
    """One CSV file: the settings that its comments record, its header, and its draws."""

    file: Path
    settings: dict[str, str]
    header: str
    table: Any


def read_fit(fit: Any) -> StanFit:
    """Read one fit from CmdStan's CSV files. This needs no CmdStan.

    Saved warm-up is left out, and so are tuples and complex numbers. A file that is cut short is an
    error. For many fits, see `results_from_stan`.

    Parameters
    ----------
    fit : str, Path, list of them, or a fit of CmdStanPy
        One file for each chain, or the one file of a variational, Pathfinder or Laplace fit.

    Returns
    -------
    StanFit
        The files do not record whether an approximation converged, so its diagnostics do not say.
    """
    return joined([read_output(file) for file in files_of(fit)])


def files_of(fit: Any) -> list[Path]:
    """Return the CSV files of whatever `read_fit` takes."""
    files = getattr(fit, "csv_files", None) or getattr(fit, "csv_file", fit)
    files = files if isinstance(files, list | tuple) else [files]
    if not files or not all(isinstance(file, str | os.PathLike) for file in files):
        raise sbc.InputError(
            "A fit must be the path of a CSV file, a list of them with one for each chain, or a "
            f"fit of CmdStanPy, not {fit!r:.200}."
        )
    return [Path(file).expanduser() for file in files]


def read_output(file: Path) -> Output:
    """Read one file, and check that it has all the draws that its settings promise."""
    try:
        settings = _settings(file)
        if _ends_within_a_row(file):
            raise ValueError(f"it ends within a row. {_CUT_SHORT}")
        if settings.get("method") not in _METHODS:
            raise ValueError(_wrong_method(settings.get("method")))
        header, table = read_csv(file)
        n_skipped, n_draws = _promised_rows(settings)
        if len(table) != n_skipped + n_draws:
            advice = _CUT_SHORT if len(table) < n_skipped + n_draws else "Were files joined?"
            raise ValueError(
                f"it has {len(table):,} rows, but its settings call for "
                f"{n_skipped + n_draws:,}. {advice}"
            )
        if not n_draws:
            raise ValueError("it has no draws after the warm-up.")
        _check_header(header)
        if missing := _needed_columns(settings) - set(header.split(",")):
            raise ValueError(f"it lacks Stan's columns {', '.join(sorted(missing))}.")
    except KeyError as error:
        raise sbc.InputError(f"Cannot read {file}: its comments lack {error}.") from None
    except (OSError, ValueError) as error:
        raise sbc.InputError(f"Cannot read {file}: {error}") from None
    return Output(file, settings, header, table[n_skipped:])


def joined(chains: Sequence[Output]) -> StanFit:
    """Join the files of one fit."""
    first, method = chains[0], chains[0].settings["method"]
    for other in chains[1:]:
        if problem := _mismatch(first, other):
            raise sbc.InputError(
                f"{first.file} and {other.file} are not two chains of one fit: {problem}."
            )
    table = np.stack([chain.table for chain in chains])
    if method == "pathfinder":  # it sorts its draws by path, with repeats side by side
        table = np.random.default_rng(0).permutation(table, axis=1)
    outputs = split_columns(first.header, table)
    statistics, found = {}, {}
    if first.settings.get("engine") == "nuts":
        limits: Any = np.array([[int(chain.settings["max_depth"])] for chain in chains])
        statistics = nuts_statistics(outputs, limits)
        found = nuts_diagnostics(statistics)
    elif method == "pathfinder":
        found = {"distinct_share": len(np.unique(outputs["lp_approx__"])) / table.shape[1]}
    variables = {name: values for name, values in outputs.items() if not name.endswith("__")}
    return StanFit(sbc.Draws(variables, statistics), found)


def _mismatch(first: Output, other: Output) -> str:
    if {first.settings["method"], other.settings["method"]} != {"sample"}:
        return "only method=sample has chains"
    if first.header != other.header:
        return "their columns differ"
    if len(first.table) != len(other.table):
        return f"they have {len(first.table):,} and {len(other.table):,} draws"
    if np.array_equal(first.table, other.table, equal_nan=True):
        return "their draws are the same, as when chains share their seed and their id"
    return ""


def _settings(file: Path) -> dict[str, str]:
    """Return the first value of each name in the opening comments. ``file`` is thus the data's."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        comments = itertools.takewhile(lambda line: line[0] in "#\n", stream)
        pairs = [(found[1], found[2]) for found in map(_SETTING.fullmatch, comments) if found]
    return dict(reversed(pairs))


def _ends_within_a_row(file: Path) -> bool:
    """A row that is cut within its last number would otherwise be read, with a wrong value."""
    with file.open("rb") as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - 1024, 0))
        last_line = re.split(rb"[\r\n]", stream.read())[-1]
    return not size or last_line[:1] not in (b"", b"#")


def _wrong_method(method: str | None) -> str:
    if method:
        return f"it is from method={method}. Draws are read from: {', '.join(_METHODS)}."
    return (
        "it lacks CmdStan's opening comments, which say which rows are draws. Pass the file as "
        "CmdStan wrote it, or give a DataFrame of draws to sbcframe.results_from_draws."
    )


def _needed_columns(settings: dict[str, str]) -> set[str]:
    if settings.get("engine") == "nuts":
        return NUTS_COLUMNS
    return {"lp_approx__"} if settings["method"] == "pathfinder" else set()


def _promised_rows(settings: dict[str, str]) -> tuple[int, int]:
    """Return how many rows come before the draws, and how many draws there are."""

    def is_on(name: str) -> bool:
        return settings.get(name, "1") in ("1", "true")

    if settings["method"] == "sample":
        warmup, draws = (
            math.ceil(int(settings[name]) / int(settings["thin"]))
            for name in ("num_warmup", "num_samples")
        )
        has_warmup = is_on("save_warmup") and settings["algorithm"] != "fixed_param"
        return warmup if has_warmup else 0, draws
    if settings["method"] == "variational":  # the first row is the mean
        return 1, int(settings["output_samples"])
    if settings["method"] == "laplace":
        return 0, int(settings["draws"])
    paths = int(settings["num_paths"])
    if paths > 1 and is_on("psis_resample") and is_on("calculate_lp"):
        return 0, int(settings["num_psis_draws"])
    return 0, paths * int(settings["num_draws"])


@functools.lru_cache(maxsize=8)
def _check_header(header: str) -> None:
    """Columns are read by their position, so they must be in the order that CmdStan writes."""
    columns = header.split(",")
    if odd := [column for column in columns if not _COLUMN.fullmatch(column)]:
        raise ValueError(f"CmdStan would not call a column {odd[0]!r}.")
    expected = []
    for name, found in stanio.parse_header(header).items():
        indices = itertools.product(*(range(1, size + 1) for size in found.dimensions[::-1]))
        names = [".".join([name, *map(str, index[::-1])]) for index in indices]
        is_plain = found.type.name == "SCALAR"
        expected += names if is_plain else columns[found.start_idx : found.end_idx]
    if expected != columns:
        raise ValueError("columns are missing, repeated or not in CmdStan's order.")
    first = next((column for column in columns if not column.endswith("__")), "")
    if {f"p_{first}", f"g_{first}"} <= set(columns):
        raise ValueError("it is a diagnostic_file, whose draws are on the unconstrained scale.")
