"""Checking that a backend keeps the promises that a run relies on."""

import difflib
import secrets
from collections.abc import Iterator

import numpy as np
import pandas as pd

from sbcframe.arguments import listing, whole_number
from sbcframe.concepts.backend import (
    Backend,
    backend_name,
    check_members,
    require_backend,
    subject_of,
)
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.generator import Generator, generate_datasets
from sbcframe.concepts.streams import Key, derive
from sbcframe.concepts.values import copied, data_entries
from sbcframe.errors import FitError, HashError, InputError
from sbcframe.executor.pickling import PackedStage, TransferError, unpack_stage
from sbcframe.hashing import data_digest, fingerprint
from sbcframe.run.compute import compute_sbc
from sbcframe.run.loop import cannot_send
from sbcframe.stages.capture import capturing
from sbcframe.stages.copies import private_copy
from sbcframe.stages.pipeline import Pipeline
from sbcframe.stages.record import Record
from sbcframe.stages.settings import Settings
from sbcframe.tables.verdict import bullet

_AUTOCORRELATION_Z = 6
_AMPLE_SECONDS = 1e6


def check_backend(backend: Backend, generator: Generator, n_sims: int = 3) -> None:
    """Raise `AssertionError` with all that is wrong with a backend.

    It checks that fits work and have the true values' shapes, are repeatable, use ``rng``, leave
    their input alone, run alike in a worker, are independent if they claim to be, and that the
    hash is stable. Whether the posterior is right is for `compute_sbc` to say.

    Parameters
    ----------
    backend : Backend
    generator : Generator
        Makes data that the backend can fit.
    n_sims : int, default 3
        How many datasets to try. Each is fitted up to three times.
    """
    __tracebackhide__ = True
    check_members(require_backend(backend))
    made = generate_datasets(generator, whole_number("n_sims", n_sims, 2), seed=0)
    datasets = Datasets(made.variables, made.generated, made.var_attributes)
    problems = list(_Inspection(backend, datasets).problems())
    if problems:
        lines = [problem if "\n" in problem else bullet(problem) for problem in problems]
        raise AssertionError("\n".join([f"{backend_name(backend)} has problems:", *lines]))


class _Inspection:
    def __init__(self, backend: Backend, datasets: Datasets) -> None:
        self.backend, self.datasets = backend, datasets
        thin_ranks = backend.default_thin_ranks
        self.settings = Settings(
            backend, None, backend.iid_draws, thin_ranks, from_truth=subject_of(backend)
        )
        self.pipeline = Pipeline(self.settings, datasets)
        self.streams = [self.settings.stream(origin.key) for origin in datasets.origins]

    def problems(self) -> Iterator[str]:
        try:
            parts = fingerprint(self.backend).parts
        except HashError as error:
            parts = None
            yield f"It cannot be cached. {error}"
        draws = []
        for sim_id, stream in enumerate(self.streams):
            (record,) = self.pipeline.run([(self.datasets.simulation(sim_id), Record(stream))])
            if record.draws is None:
                yield record.input_error or f"A fit raised an error:\n{record.error}"
                return
            draws.append(record.draws)
        if own := record.own_generators:
            yield f"It draws from a generator of its own ({listing(sorted(own))}). Use rng."
        shapes = self.datasets.shapes
        for name in (name for name in shapes if name not in draws[0]):
            if close := difflib.get_close_matches(name, draws[0].keys() - shapes, 1, 0.8):
                yield f"Its draws lack {name!r}. Is {close[0]!r} a misspelling?"
        stream_problems = list(self._stream_problems(draws))
        yield from stream_problems
        if not self.settings.from_truth:
            yield from self._input_problems()
        if self.backend.iid_draws and draws[0].log_weights is None:  # those may be sorted
            yield from _dependence_problems(draws, list(self.datasets.shapes))
        try:
            yield from self._worker_problems(None if stream_problems else draws[-1])
            if parts is not None:
                yield from self._hash_problems(parts)
        except TransferError as error:
            yield cannot_send(error)

    def _draws(self, stream: Key) -> Draws | None:
        return self.pipeline.fit_only((self.datasets.simulation(0), Record(stream))).draws

    def _stream_problems(self, draws: list[Draws]) -> Iterator[str]:
        if not _alike(self._draws(self.streams[0]), draws[0]):
            yield (
                "It is not repeatable: the same data and rng gave other draws the second time. "
                "Take all randomness from rng (seed an engine with rng.integers(2**31)), and "
                "carry no tuning over from one fit to the next."
            )
        other = self._draws(derive(self.streams[0], "another"))
        varies = any(len(np.unique(array)) > 10 for array in draws[0].values())
        if varies and other == draws[0]:
            yield "It ignores rng: two streams gave the same draws. Seed the sampler from rng."

    def _input_problems(self) -> Iterator[str]:
        data = copied(self.datasets.frozen_data[0])
        before = _digests(data)
        with capturing():
            self.pipeline.backend.fit(data, rng=np.random.default_rng(0), cores=1)
        after = _digests(data)
        if changed := [name for name in before | after if before.get(name) != after.get(name)]:
            yield f"It writes to its input ({listing(changed)}). Work on a copy."

    def _worker_problems(self, expected: Draws | None) -> Iterator[str]:
        try:  # a timeout always uses a worker
            there = compute_sbc(
                self.datasets[-1], self.backend, n_jobs=1, cores_per_fit=1, timeout=_AMPLE_SECONDS
            )
        except (FitError, InputError) as error:
            if isinstance(error.__cause__, TransferError):
                raise error.__cause__ from None
            yield f"It works in this process, but not in a worker:\n{error}"
            return
        if expected is not None and not _alike(there.draws(0), expected):
            yield (
                "It is not repeatable in a fresh worker: the draws depend on earlier fits, or on "
                "a setting of this process that the backend does not carry."
            )

    def _hash_problems(self, parts: dict[str, str]) -> Iterator[str]:
        advice = "Let hash_for_cache return only what determines the fits."
        try:
            stable = fingerprint(self.backend).parts == parts
        except HashError:
            stable = False
        if not stable:
            yield f"Its hash is unstable: it changed with time, or by fitting. {advice}"
            return
        stage = PackedStage.of(self.pipeline.for_workers(), 1).pickled
        elsewhere = _digest_in_new_process(stage)
        # Pickling changes the hash of some library objects, so compare two new processes too.
        here = fingerprint(private_copy(self.backend)).digest
        if elsewhere != here and elsewhere != _digest_in_new_process(stage):
            yield f"Its hash is unstable: it differs between processes. {advice}"


def _alike(first: Draws | None, second: Draws) -> bool:
    return (
        first is not None
        and [(n, a.shape) for n, a in first.items()] == [(n, a.shape) for n, a in second.items()]
        and all(np.allclose(first[name], second[name], 1e-6, 0, equal_nan=True) for name in first)
    )


def _digests(data: object) -> dict[str, bytes | int]:
    digests: dict[str, bytes | int] = {}
    for name, value in data_entries(data).items():
        try:
            digests[name] = data_digest(value)
        except HashError:  # all that can be seen of such an entry is its replacement
            digests[name] = id(value)
    return digests


def _dependence_problems(fits: list[Draws], names: list[str]) -> Iterator[str]:
    """Test the correlation of successive draws' ranks, pooled over the fits."""
    dependent = []
    for name in names:
        scores = []
        for array in (fit[name] for fit in fits if name in fit):
            n_draws = array.shape[0] * array.shape[1]
            ranks = pd.DataFrame(array.reshape(n_draws, -1).astype(float)).rank().to_numpy()
            centred = ranks - (n_draws + 1) / 2
            products = centred[1:] * centred[:-1]
            scores.append(products + np.mean(centred**2, axis=0) / max(n_draws - 1, 1))
        if scores:
            pooled = np.concatenate(scores)
            spread = np.sqrt((pooled**2).sum(axis=0))
            if (np.abs(pooled.sum(axis=0)) > _AUTOCORRELATION_Z * spread).any():
                dependent.append(name)
    if dependent:
        yield (
            f"It claims iid_draws, but successive draws of {listing(dependent)} are correlated. "
            "Set iid_draws = False, so that they are thinned and diagnosed."
        )


def _digest_in_new_process(stage: bytes) -> str:
    from joblib.externals.loky import ProcessPoolExecutor

    with ProcessPoolExecutor(1, env={"PYTHONHASHSEED": str(secrets.randbits(31))}) as executor:
        return str(executor.submit(_digest, stage).result())


def _digest(stage: bytes) -> str:
    return fingerprint(unpack_stage(stage).backend).digest
