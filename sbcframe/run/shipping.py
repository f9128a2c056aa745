"""Sending the user's code and data to workers, exactly as they are in this process."""

import functools
import io
import pickle
import secrets
import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from sbcframe.concepts.datasets import Datasets
from sbcframe.errors import InputError
from sbcframe.fitting.copies import GLOBAL_GENERATORS
from sbcframe.fitting.processor import Job
from sbcframe.fitting.records import Setup, Task
from sbcframe.hashing import Survey, jax_uses_float64, module_kind, survey
from sbcframe.run.module_state import ModuleState

_THREAD_LIMITS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS", "RAYON_NUM_THREADS"),
    *("PJRT_NPROC", "NPROC"),  # XLA's
)
_CachedFunction = type(functools.cache(len))


class ShippingError(InputError):
    """The backend, the derived quantities or the data cannot be sent to workers."""


@dataclass(frozen=True)
class Parcel:
    """A job in bytes, with the rules for running its chunks."""

    token: str
    job: bytes
    by_value: tuple[str, ...]
    environment: dict[str, str]
    wants_draws: bool
    timeout: float | None

    @classmethod
    def of(
        cls, setup: Setup, datasets: Datasets, wants_draws: bool, timeout: float | None
    ) -> "Parcel":
        """Pack a job.

        The user's loose modules go by value. A worker that imported them would miss changes made
        since, would see edits not yet reloaded, and on a cluster might not find them.
        """
        job = Job.of(setup, datasets)
        found = survey(job.code)
        modules = found.modules - {"__main__"}
        by_value = tuple(sorted(name for name in modules if module_kind(name) == "loose"))
        try:
            packed = _pack_job(job, found, by_value)
        except ShippingError:  # a module holds something that only an import can make
            packed, by_value = _pack_job(job, found, ()), ()
        environment = dict.fromkeys(_THREAD_LIMITS, str(setup.cores))
        environment["JAX_ENABLE_X64"] = str(int(jax_uses_float64()))  # often set in code
        return cls(secrets.token_hex(8), packed, by_value, environment, wants_draws, timeout)

    def wrap(self, tasks: list[Task]) -> bytes:
        """Pack tasks, whose data may hold instances of the user's classes."""
        return _dumps(tasks, self.by_value)


def _pack_job(job: Job, found: Survey, by_value: Collection[str]) -> bytes:
    def can_send(value: object) -> bool:
        try:
            return type(value) is np.ndarray or bool(_dumps(value, by_value))
        except ShippingError:
            return False

    return _dumps((job, ModuleState.of(found, can_send)), by_value)


def unpack_job(packed: bytes) -> Job:
    """Rebuild a job in a worker."""
    try:
        job, state = pickle.loads(packed)
        state.restore(job.code)
    except Exception as error:
        raise _cannot_ship(error) from error
    assert isinstance(job, Job)
    return job


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, by_value: Collection[str]) -> None:
        super().__init__(file)
        self._by_value = {"__main__", *by_value}

    def reducer_override(self, value: Any) -> Any:
        for position, generator in enumerate(GLOBAL_GENERATORS):
            if value is generator:
                return _global_generator, (position,)
        if type(value) is _CachedFunction and value.__module__ in self._by_value:
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _global_generator(position: int) -> Any:
    return GLOBAL_GENERATORS[position]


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
        raise _cannot_ship(error) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def _cannot_ship(error: Exception) -> ShippingError:
    return ShippingError(
        f"The backend, the derived quantities or the data cannot be sent to workers "
        f"({type(error).__name__}: {error}). Objects that cannot be pickled can be made inside "
        "fit. n_jobs=1 with no timeout needs no workers."
    )
