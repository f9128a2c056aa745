"""Calling a backend and reading what it returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sbcframe.arguments import describe, listing
from sbcframe.concepts.backend import Backend
from sbcframe.concepts.read_draws import read_draws
from sbcframe.concepts.streams import AmbientGenerators, rng_for
from sbcframe.concepts.values import as_numbers, copied
from sbcframe.errors import InputError
from sbcframe.fitting.capture import Capture, error_text
from sbcframe.fitting.records import SILENT, Fit, Log, Outcome, Task
from sbcframe.maths.arrays import Array

_CDF_ROUNDING = 1e-6


def fits_in_batches(backend: Backend) -> bool:
    """Tell whether a backend fits several datasets in one call."""
    return type(backend).fit_batch is not Backend.fit_batch


class Fitter:
    """Fits tasks with one backend, each on its own random stream."""

    def __init__(self, backend: Backend, cores: int, ambient: AmbientGenerators) -> None:
        self._backend, self._cores, self._ambient = backend, cores, ambient
        self._converts = type(backend).to_draws is not Backend.to_draws
        self._in_batches = fits_in_batches(backend)
        self._has_hooks = self._converts or any(
            getattr(type(backend), hook) is not getattr(Backend, hook)
            for hook in ("diagnostics", "posterior_cdf")
        )

    def call(self, tasks: Sequence[Task]) -> Sequence[Any]:
        """Return the engine's own objects: for one task, or for several of a batch backend."""
        self._ambient.seed(tasks[0].stream, f"fit {tasks[0].attempt}")
        data = [copied(task.data) for task in tasks]
        rngs = [rng_for(task.stream, f"fit {task.attempt}") for task in tasks]
        if not self._in_batches:
            return [self._backend.fit(data[0], rng=rngs[0], cores=self._cores)]
        fits = self._backend.fit_batch(data, rngs=rngs, cores=self._cores)
        if not isinstance(fits, Sequence) or len(fits) != len(tasks):
            raise InputError(
                f"fit_batch must return a list with one fit for each of its {len(tasks)} "
                f"datasets, not {describe(fits)}."
            )
        return fits

    def outcomes(self, tasks: Sequence[Task], capture: Capture) -> Iterator[Outcome]:
        """Yield each task's fit as it finishes. An exception becomes that fit's error."""
        if len(tasks) > 1 and self._in_batches:
            try:
                raws = self.call(tasks)
            except (Exception, SystemExit):
                capture.take()  # fitting them one by one shows which dataset is to blame
            else:
                log = capture.take()
                for task, raw in zip(tasks, raws, strict=True):
                    self._ambient.seed(task.stream, f"fit {task.attempt}")
                    yield self._outcome(task, capture, [raw], log)
                return
        for task in tasks:
            yield self._outcome(task, capture)

    def _outcome(
        self, task: Task, capture: Capture, raws: Sequence[Any] = (), log: Log = SILENT
    ) -> Outcome:
        try:
            (raw,) = raws or self.call([task])
            log = _joined(log, capture.take())
            fit = self._read(task, raw, log)
        except (Exception, SystemExit) as error:
            log = _joined(log, capture.take())._replace(error=error_text(error))
            return Outcome(Fit(None, log, task.attempt), raised=True, misuse=misuse_text(error))
        fit.log = _joined(log, capture.take()) if self._has_hooks else log
        return Outcome(fit)

    def _read(self, task: Task, raw: Any, log: Log) -> Fit:
        backend, converted = self._backend, raw
        if self._converts:
            converted = backend.to_draws(raw, rng=rng_for(task.stream, f"draws {task.attempt}"))
        draws = read_draws(converted, {name: value.shape for name, value in task.truth.items()})
        diagnostics = backend.diagnostics(raw, output=log.output, warnings=log.warnings)
        if "diverging" in draws.sample_stats and isinstance(diagnostics, Mapping | None):
            n_divergent = np.count_nonzero(draws.sample_stats["diverging"])
            diagnostics = {"n_divergent": n_divergent, **(diagnostics or {})}
        cdf = backend.posterior_cdf(raw, dict(task.truth))
        return Fit(
            draws,
            attempt=task.attempt,
            diagnostics=None if diagnostics is None else _plain_diagnostics(diagnostics),
            cdf=None if cdf is None else _read_cdf(cdf, task.truth),
        )


def misuse_text(error: BaseException) -> str:
    """Return the message of an error about how sbcframe was used, or nothing for other errors."""
    return str(error) if isinstance(error, InputError) else ""


def _joined(first: Log, second: Log) -> Log:
    if first is SILENT or second is SILENT:
        return second if first is SILENT else first
    return Log(first.output + second.output, f"{first.warnings}\n{second.warnings}".strip())


def _plain_diagnostics(diagnostics: object) -> dict[str, Any]:
    """Reduce diagnostics to values that can be stored and sent between processes."""
    if not isinstance(diagnostics, Mapping) or "sim_id" in diagnostics:
        raise InputError(
            f'diagnostics must return a dict with no key "sim_id", not {describe(diagnostics)}.'
        )
    return {str(key): _plain(value) for key, value in diagnostics.items()}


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
