"""Running a compiled Stan program: its scratch folder, its messages and its CSV files.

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
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow.compute
import stanio

from .model import StanProgram

_ROUND_TRIP_DIGITS = 17
_CHARACTERS_PER_BATCH = 2**24
_SCRATCH_PREFIX = f"sbcframe-stan-{platform.node()}-"
_ECHOED_ARGUMENTS = re.compile(r"\Amethod = .*?^num_threads = [^\n]*", re.DOTALL | re.MULTILINE)
_ROUTINE_LINE = re.compile(
    r"\s*$|Gradient evaluation took|1000 transitions using|Adjust your expectations"
    r"|.* seconds \((Warm-up|Sampling|Total)\)"
)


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
    program: StanProgram, folder: Path, seed: int, output: str, arguments: Sequence[str]
) -> tuple[bool, str]:
    """Run Stan in a scratch folder. Return whether it succeeded, and its messages.

    `arguments` may start with further settings of CmdStan's ``output``.
    """
    command = [
        *(str(program.executable()), "data", "file=data.json", "random", f"seed={seed}"),
        *("output", f"file={output}", "refresh=0", f"sig_figs={_ROUND_TRIP_DIGITS}", *arguments),
    ]
    done = subprocess.run(
        command,
        cwd=folder,
        env=program.environment(),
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


def failure(messages: str) -> RuntimeError:
    """Return the error for a run that did not succeed."""
    return RuntimeError(f"Stan failed:\n{messages.rstrip()}")


def read_outputs(program: StanProgram, files: Sequence[Path]) -> dict[str, Any]:
    """Read one CSV file per chain into arrays shaped (chains, draws, *shape).

    Stan's own columns, such as ``lp__``, are included. Tuples and complex numbers are left out.
    """
    headers, chains = zip(*map(read_csv, files), strict=True)
    arrays = {}
    for name, values in split_columns(headers[0], np.stack(chains)).items():
        is_int = name in program.outputs and program.outputs[name]["type"] == "int"
        # After an exception in generated quantities, Stan writes NaN also for integers.
        arrays[name] = values.astype(int) if is_int and np.isfinite(values).all() else values
    return arrays


def split_columns(header: str, table: Any) -> dict[str, Any]:
    """Return the real and integer variables in a table shaped (chains, draws, columns)."""
    return {
        name: columns.extract_reshape(table)
        for name, columns in _columns(header).items()
        if columns.type.name == "SCALAR"
    }


def read_unconstrained(files: Sequence[Path]) -> dict[str, Any]:
    """Read one diagnostic file per chain. After (chains, draws), each array is flat."""
    headers, chains = zip(*map(read_csv, files), strict=True)
    columns, table = headers[0].split(","), np.stack(chains)
    # The sampler's statistics are followed by positions, momenta and gradients.
    start = sum(column.endswith("__") for column in columns)
    positions = columns[start : start + (len(columns) - start) // 3]
    arrays = {}
    for name, size in Counter(re.split("[.:]", column)[0] for column in positions).items():
        values = table[..., start] if columns[start] == name else table[..., start : start + size]
        arrays[name], start = values.copy(), start + size
    return arrays


def read_csv(file: Path) -> tuple[str, Any]:
    """Return the header and the numbers, read in batches: Arrow's strings hold at most 2 GiB."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        header = next(filter(_is_row, stream), "").strip()
        width = header.count(",") + 1
        batches = [np.empty((0, width))]
        while lines := stream.readlines(_CHARACTERS_PER_BATCH):
            rows = pyarrow.array(filter(_is_row, lines), pyarrow.large_string())
            # NumPy's parser takes four times as long, and pandas' is not exact, which breaks ties.
            cells = pyarrow.compute.split_pattern(rows, ",")
            if (cells.value_lengths().to_numpy() != width).any():
                raise ValueError(f"a row does not have the header's {width} columns")
            numbers = pyarrow.compute.ascii_trim_whitespace(cells.flatten()).cast("float64")
            batches.append(numbers.to_numpy().reshape(len(rows), width))
    return header, np.concatenate(batches)


def _is_row(line: str) -> bool:
    return line[0] not in "#\n"


_columns = functools.lru_cache(maxsize=8)(stanio.parse_header)
