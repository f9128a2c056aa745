"""Keeping what XLA compiles in the user's cache folder, for later processes.

An executable is filed under the very program that was handed to XLA, so none can be stale.
"""

import functools
import hashlib
import os
import platform
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable
from jax.interpreters import partial_eval

from ..common import cache_folder

_LARGEST_FOLDER_BYTES = 2**30
_CHECKSUM_BYTES = 32
# What a program refers to without holding it: Python functions, and constants passed beside it.
_OUTSIDE_THE_PROGRAM = ("callback", "jax.const", "dense_resource")


def compile_or_load(traced: Any) -> Any:
    """Return the executable of a traced function."""
    lowered = traced.lower()
    program = lowered.as_text()
    if any(mark in program for mark in _OUTSIDE_THE_PROGRAM):
        return lowered.compile()
    settings = os.environ.get("XLA_FLAGS"), sorted(jax.config.values.items())
    # The program has only the arguments that it uses, and does not say which those are.
    jaxpr = traced.jaxpr.jaxpr
    arguments = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1], jaxpr.in_avals
    key = hashlib.sha256(f"{_machine()}{settings}{arguments}{program}".encode())
    file = cache_folder("jax") / key.hexdigest()
    with suppress(OSError):
        stored = file.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == _checksum(file, content):
            trees = lowered.in_tree, lowered.out_tree
            return serialize_executable.deserialize_and_load(
                content, *trees, execution_devices=[_device()]
            )
    compiled = lowered.compile()
    # A folder that is read-only or full, or a device that cannot export its code, only costs time.
    with suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        _store(file, serialize_executable.serialize(compiled)[0])
    return compiled


def _store(file: Path, content: bytes) -> None:
    """Write a file whole or not at all, and delete the oldest ones past the folder's limit."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_suffix(f".{secrets.token_hex(8)}")
    partial.write_bytes(_checksum(file, content) + content)
    partial.replace(file)
    found, total = [(entry.stat(), entry.path) for entry in os.scandir(file.parent)], 0
    for stat, path in sorted(found, key=lambda pair: -pair[0].st_mtime):
        if (total := total + stat.st_size) > _LARGEST_FOLDER_BYTES:
            os.remove(path)


def _checksum(file: Path, content: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + content).digest()


def _device() -> Any:
    """Return the device on which JAX puts what has no place yet."""
    return jax.device_put(np.zeros(())).device


def _machine() -> str:
    """Describe what compiles and runs the code. Machines may share a home but not a processor."""
    device = _device()
    return f"{_software()} {device} {device.device_kind} {device.client.platform_version}"


@functools.cache
def _software() -> str:
    system = platform.node(), platform.machine(), np.show_config("dicts").get("SIMD Extensions")
    return f"{jax.__version__} {jaxlib.__version__} {platform.python_version()} {system}"
