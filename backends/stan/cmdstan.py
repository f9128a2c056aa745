"""Running a compiled Stan program: its data, its scratch folder, its messages and its CSV files.

CmdStanPy's own methods start an extra process for each fit, poll, and read each file several
times, which for a small model costs as much as sampling.
"""

import functools
import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow.compute
import stanio

import sbcframe as sbc

from .model import StanProgram

_ROUND_TRIP_DIGITS = 17
_SCRATCH_PREFIX = f"sbcframe-stan-{platform.node()}-"
_ECHOED_ARGUMENTS = re.compile(r"\Amethod = .*?^num_threads = [^\n]*", re.DOTALL | re.MULTILINE)
_ROUTINE_LINE = re.compile(
    r"\s*$|Gradient evaluation took|1000 transitions using|Adjust your expectations"
    r"|.* seconds \((Warm-up|Sampling|Total)\)"
)


def data_json(program: StanProgram, entries: Mapping[str, Any]) -> str:
    """Return the entries that the program declares, in Stan's JSON format."""
    if missing := [name for name in program.inputs if name not in entries]:
        raise sbc.InputError(
            f"{program.name} declares the data {', '.join(missing)}, but was given only: "
            f"{', '.join(map(str, entries)) or 'nothing'}. Pass constants with data=."
        )
    data = {name: _typed(name, entries[name], d["type"]) for name, d in program.inputs.items()}
    return str(stanio.dump_stan_json(data))


def _typed(name: str, value: Any, kind: Any) -> Any:
    if kind not in ("int", "real"):  # a complex number or a tuple
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or np.ma.is_masked(value):
        raise sbc.InputError(f"Stan needs unmasked numbers for {name!r}, not {value!r}.")
    if kind == "int" and array.dtype.kind == "f":
        if not (np.isfinite(array) & (array == np.trunc(array))).all():
            raise sbc.InputError(
                f"{name!r} is declared int, but is {value!r}. Round it, or declare it real."
            )
        return array.astype(int)
    return array


@contextmanager
def scratch_folder(data: str) -> Iterator[Path]:
    """Make a temporary folder that holds the data."""
    _remove_abandoned_folders()
    with tempfile.TemporaryDirectory(prefix=f"{_SCRATCH_PREFIX}{os.getpid()}-") as folder:
        Path(folder, "data.json").write_text(data)
        yield Path(folder)


@functools.cache
def _remove_abandoned_folders() -> None:
    """Clean up after workers that a timeout or Ctrl-C killed during a fit."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        owner = re.fullmatch(r"(\d+)-\w+", folder.name.removeprefix(_SCRATCH_PREFIX))
        if owner and not psutil.pid_exists(int(owner[1])):
            shutil.rmtree(folder, ignore_errors=True)  # it may be another user's


def run(
    executable: Path, folder: Path, seed: int, output: str, arguments: Sequence[str]
) -> tuple[bool, str]:
    """Run Stan in a scratch folder. Return whether it succeeded, and its messages."""
    command = [
        *(str(executable), "data", "file=data.json", "random", f"seed={seed}"),
        *("output", f"file={output}", "refresh=0", f"sig_figs={_ROUND_TRIP_DIGITS}", *arguments),
    ]
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"STAN_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    lines = _ECHOED_ARGUMENTS.sub("", done.stdout).splitlines(keepends=True)
    messages = "".join(line for line in lines if not _ROUTINE_LINE.match(line))
    if done.returncode:
        messages += f"Stan ended with exit code {done.returncode}.\n"
    return not done.returncode, messages


def read_outputs(program: StanProgram, files: Sequence[Path]) -> dict[str, Any]:
    """Read one CSV file per chain into arrays shaped (chains, draws, *shape).

    Stan's own columns, such as ``lp__``, are included. Tuples and complex numbers are left out.
    """
    chains = []
    for file in files:
        header, *rows = [line for line in file.read_text().splitlines() if line and line[0] != "#"]
        # NumPy's parser takes four times as long, and pandas' is not exact, which would break ties.
        cells = pyarrow.compute.ascii_trim_whitespace(
            pyarrow.compute.split_pattern(rows, ",").flatten()
        )
        chains.append(cells.cast("float64").to_numpy().reshape(len(rows), -1))
    table = np.stack(chains)
    arrays = {}
    for name, columns in _columns(header).items():
        kind = program.outputs[name]["type"] if name in program.outputs else "real"
        if kind in ("int", "real"):
            values = columns.extract_reshape(table)
            # After an exception in generated quantities, Stan writes NaN also for integers.
            whole = kind == "int" and np.isfinite(values).all()
            arrays[name] = values.astype(int) if whole else values
    return arrays


_columns = functools.lru_cache(maxsize=8)(stanio.parse_header)
