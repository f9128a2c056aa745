"""The first stage: from a backend and a simulation to a fit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sbcframe.arguments import describe, listing
from sbcframe.concepts.backend import Backend, TruthBackend, implements, require_backend
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.read_draws import read_draws
from sbcframe.concepts.schema import Shape
from sbcframe.concepts.streams import ImplicitGenerators, rng_for
from sbcframe.concepts.values import as_numbers, copied
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.stages.capture import SILENT, Capture, Log
from sbcframe.stages.record import Status, Task
from sbcframe.stages.settings import Settings

_CDF_ROUNDING = 1e-6


def fit(
    tasks: Sequence[Task], settings: Settings, generators: ImplicitGenerators, capture: Capture
) -> Iterator[Task]:
    """Yield each task once it is fitted, or at once if it already was.

    An exception in the backend becomes the error of that task's record.
    """
    pending = [task for task in tasks if task[1].status is Status.PENDING]
    if not pending:
        yield from tasks
        return
    backend, batch, batch_log = require_backend(settings.backend), None, SILENT
    has_hooks = any(implements(backend, h) for h in ("to_draws", "diagnostics", "posterior_cdf"))
    if len(pending) > 1 and implements(backend, "fit_batch"):
        try:
            batch, batch_log = iter(call_backend(pending, settings, generators)), capture.take()
        except (Exception, SystemExit):
            capture.take()  # fitting them one by one shows which dataset is to blame
    for task in tasks:
        record, log = task[1], batch_log
        if record.status is Status.PENDING:
            try:
                if batch:
                    generators.seed(record.stream, f"fit {record.attempt}")
                result = next(batch) if batch else call_backend([task], settings, generators)[0]
                log = log.then(capture.take())
                contents = _read(backend, result, task, log)
                record.fit_log = log.then(capture.take()) if has_hooks else log
                record.set_fit(*contents)
            except (Exception, SystemExit) as error:
                record.set_failed(error, log.then(capture.take()))
        yield task


def call_backend(
    tasks: Sequence[Task], settings: Settings, generators: ImplicitGenerators
) -> Sequence[Any]:
    """Return the engine's own objects: for one task, or for several of a batch backend."""
    backend, cores = require_backend(settings.backend), settings.cores_per_fit

    def call() -> Sequence[Any]:
        data = [copied(simulation.data) for simulation, _ in tasks]
        rngs = [rng_for(record.stream, f"fit {record.attempt}") for _, record in tasks]
        if isinstance(backend, TruthBackend):
            return [backend.fit_from_truth(copied(tasks[0][0].truth), data[0], rng=rngs[0])]
        if implements(backend, "fit_batch"):
            return backend.fit_batch(data, rngs=rngs, cores=cores)
        return [backend.fit(data[0], rng=rngs[0], cores=cores)]

    first = tasks[0][1]
    results = generators.seeded_call(first.stream, f"fit {first.attempt}", call)
    if not (type(results) is list or isinstance(results, Sequence)) or len(results) != len(tasks):
        raise InputError(
            f"fit_batch must return a list with one fit for each of its {len(tasks)} "
            f"datasets, not {describe(results)}."
        )
    return results


def draws_of(backend: Backend, result: Any, shapes: Mapping[str, Shape] | None, rng: Any) -> Draws:
    """Read the draws from what `Backend.fit` returned."""
    return read_draws(backend.to_draws(result, rng=rng), shapes)


def unweighted(draws: Draws, user: str) -> Draws:
    """Return draws for a use that cannot take weights."""
    if draws.log_weights is not None:
        raise InputError(
            f"{user} cannot use draws that are weighted by log_weight. Resample them in the "
            "backend, to no more draws than their effective number."
        )
    return draws


def diagnostics_of(backend: Backend, result: Any, log: Log) -> dict[str, Any] | None:
    """Return the backend's diagnostics, as values that can be stored and sent."""
    diagnostics = backend.diagnostics(result, output=log.output, warnings=log.warnings)
    if diagnostics is None:
        return None
    if not isinstance(diagnostics, Mapping) or "sim_id" in diagnostics:
        raise InputError(
            f'diagnostics must return a dict with no key "sim_id", not {describe(diagnostics)}.'
        )
    return {str(key): _plain(value) for key, value in diagnostics.items()}


def _read(
    backend: Backend, result: Any, task: Task, log: Log
) -> tuple[Draws, dict[str, Any] | None, dict[str, Array] | None]:
    (_, truth, _), record = task
    needs_rng = implements(backend, "to_draws")  # making one takes as long as a quick fit
    rng = rng_for(record.stream, f"draws {record.attempt}") if needs_rng else None
    draws = draws_of(backend, result, {name: value.shape for name, value in truth.items()}, rng)
    diagnostics = diagnostics_of(backend, result, log)
    cdf = backend.posterior_cdf(result, dict(truth))
    return draws, diagnostics, None if cdf is None else _read_cdf(cdf, truth)


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if type(value) in (bool, int, float, str, type(None)) else str(value)


def _read_cdf(cdf: object, truth: Mapping[str, Array]) -> dict[str, Array]:
    if not isinstance(cdf, Mapping) or not cdf.keys() <= truth.keys():
        raise InputError(
            f"posterior_cdf must return a dict whose keys are among {listing(truth)}, "
            f"not {describe(cdf)}."
        )
    pairs = {}
    for name, given in cdf.items():
        pair = as_numbers(given, f"The posterior_cdf of {name!r}").astype(float)
        steps = np.diff(pair, axis=0, prepend=0, append=1) if pair.ndim else pair
        if pair.shape != (2, *truth[name].shape) or not (steps >= -_CDF_ROUNDING).all():
            raise InputError(
                f"The posterior_cdf of {name!r} must be a pair (P(X < truth), P(X <= truth)), in "
                f"order, from 0 to 1 and each of shape {truth[name].shape}, not {given!r}."
            )
        pairs[name] = np.moveaxis(pair.clip(0, 1), 0, -1)
    return pairs
