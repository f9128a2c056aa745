"""Sending the user's code and data to workers, exactly as they are in this process."""

import enum
import functools
import importlib
import io
import os
import pickle
import random
import secrets
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import cloudpickle
import numpy as np

from sbcframe.arguments import listing
from sbcframe.hashing import Survey, jax_uses_float64, module_kind, survey

Task_contra = TypeVar("Task_contra", contravariant=True)

# Frozen SciPy distributions and `from numpy.random import normal` hold these. A copy of one
# would not follow `np.random.seed` or `random.seed`.
GLOBAL_GENERATORS: tuple[Any, ...] = (vars(np.random.mtrand)["_rand"], vars(random)["_inst"])

_THREAD_LIMITS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS", "RAYON_NUM_THREADS"),
    *("PJRT_NPROC", "NPROC"),  # XLA's
)
_CachedFunction = type(functools.cache(len))


class Stage(Protocol[Task_contra]):
    """The work that an executor maps over tasks."""

    def run(self, tasks: Sequence[Task_contra]) -> list[Any]:
        """Return the results of the first tasks, at least one. The rest are queued again."""

    def prepare(self, task: Task_contra) -> bool:
        """Do one-off work that must not count toward a timeout, and tell whether that is done."""

    def for_workers(self) -> "Stage[Task_contra]":
        """Return the stage to pickle, without whatever this one has built up by running."""


class TransferError(Exception):
    """A stage or a task cannot be sent to workers."""


@dataclass(frozen=True)
class PackedStage:
    """A pickled stage, with the environment variables that its workers need."""

    token: str
    pickled: bytes
    by_value: tuple[str, ...]
    environment: dict[str, str]

    @classmethod
    def of(cls, stage: Stage[Any], cores: int) -> Self:
        """Pack a stage.

        Modules of the user's that are in no package go by value. A worker that imported them would
        miss changes made since, would see edits not yet reloaded, and might not find them.
        """
        found = survey(stage)
        modules = found.modules - {"__main__"}
        by_value = tuple(sorted(name for name in modules if module_kind(name) == "loose"))
        try:
            pickled = _dumps((stage, _ModuleState(found, by_value)), by_value)
        except TransferError:  # a module holds something that only an import can make
            pickled, by_value = _dumps((stage, _ModuleState(found, ())), ()), ()
        # By default, the first JAX worker would take most of a GPU's memory for itself.
        defaults = dict.fromkeys(_THREAD_LIMITS, str(cores)) | {
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false"
        }
        environment = {name: os.environ.get(name, value) for name, value in defaults.items()}
        environment["JAX_ENABLE_X64"] = str(int(jax_uses_float64()))  # often set in code
        return cls(secrets.token_hex(8), pickled, by_value, environment)

    def pack(self, tasks: Sequence[Any]) -> bytes:
        """Pickle tasks, which may hold instances of the user's classes."""
        return _dumps(tasks, self.by_value)


def unpack_stage(pickled: bytes) -> Any:
    """Rebuild a stage in a worker."""
    try:
        stage, state = pickle.loads(pickled)
        state.restore(stage)
    except Exception as error:
        raise TransferError(f"{type(error).__name__}: {error}") from error
    return stage


class _ModuleState:
    """The globals and class attributes that the user's code reads, and digests of that code.

    A script may have changed the settings of a module that workers import, or its file may have
    been edited since. Either way a worker would run other code than this process does.
    """

    def __init__(self, found: Survey, by_value: Collection[str]) -> None:
        def can_send(value: object) -> bool:  # not so a lock, which the import makes anew
            try:
                return type(value) is np.ndarray or bool(_dumps(value, by_value))
            except TransferError:
                return False

        self._imports, self._functions = sorted(found.imports), found.functions
        self._globals = {
            (module, name): value
            for (module, name), value in found.globals.items()
            if module != "__main__" and can_send(value)
        }
        self._class_attributes = [
            (kind, name, value)
            for kind in found.classes
            if kind.__module__ != "__main__" and not issubclass(kind, enum.Enum)
            for name, value in vars(kind).items()
            if not name.startswith(("__", "_abc_"))
            and not hasattr(type(value), "__get__")
            and can_send((kind, value))
        ]

    def restore(self, stage: object) -> None:
        """Apply the state in a worker, and raise ImportError if the code there is not the same."""
        for module in self._imports:
            importlib.import_module(module)
        for (module, name), value in self._globals.items():
            if module in sys.modules:
                setattr(sys.modules[module], name, value)
        for kind, name, value in self._class_attributes:
            setattr(kind, name, value)
        here = survey(stage).functions
        edited = [name for name in here if here[name] != self._functions.get(name, here[name])]
        if edited:
            raise ImportError(
                f"{listing(edited, 5)} in this process differs from its file, which workers "
                "import; reload the module, or restart"
            )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, by_value: Collection[str]) -> None:
        super().__init__(file)
        self._by_value = {"__main__", *by_value}

    def reducer_override(self, value: Any) -> Any:
        for position, generator in enumerate(GLOBAL_GENERATORS):
            if value is generator:
                return _global_generator, (position,)
        if value is os.environ:
            return _environ, ()
        if type(value) is _CachedFunction and value.__module__ in self._by_value:
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _global_generator(position: int) -> Any:
    return GLOBAL_GENERATORS[position]


def _environ() -> Any:
    return os.environ


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _dumps(value: object, by_value: Collection[str]) -> bytes:
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in by_value if name not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file := io.BytesIO(), by_value).dump(value)
    except Exception as error:
        raise TransferError(f"{type(error).__name__}: {error}") from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()
