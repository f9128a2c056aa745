"""The second stage: from fits to their rows of the stats table."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import TypeAlias

import numpy as np

from sbcframe.concepts.schema import Attributes
from sbcframe.concepts.streams import ImplicitGenerators
from sbcframe.concepts.values import read_only
from sbcframe.maths.arrays import Array
from sbcframe.maths.rounding import tie_rounding
from sbcframe.maths.weights import Weights
from sbcframe.stages.capture import Capture
from sbcframe.stages.quantities import Quantities, with_truth
from sbcframe.stages.record import Record, Status, Task
from sbcframe.stages.settings import Settings
from sbcframe.stages.statistics import Signature, elements_of, fit_statistics

_BLOCK_BYTES = 16 * 2**20

# A fit's variables and quantities, each (draws + 1, *shape) with the truth last, and the variables'
# tolerances for rounding.
_Evaluated: TypeAlias = tuple[Record, list[Array], list[float]]


def rank(
    tasks: Iterable[Task],
    settings: Settings,
    quantities: Quantities,
    attributes: Attributes,
    generators: ImplicitGenerators,
    capture: Capture,
) -> None:
    """Evaluate the derived quantities of each fit as it comes, and rank many fits at once.

    An exception in a quantity becomes the error of that task's record. After Ctrl-C, the fits that
    had been evaluated are still ranked.
    """
    alike: dict[tuple[Signature, int, int, int, bool], list[_Evaluated]] = defaultdict(list)
    nbytes = 0

    def rank_waiting() -> None:
        while alike:
            kind, fits = alike.popitem()
            with np.errstate(all="ignore"):
                _rank_alike(fits, *kind, settings)

    try:
        for simulation, record in tasks:
            if record.status is not Status.FITTED:
                continue
            assert record.draws is not None
            try:
                values, tolerances = with_truth(record.draws, simulation.truth)
                if (logs := record.draws.log_weights) is not None:
                    values = _without_weightless(values, logs)
                tags = attributes
                if quantities:
                    evaluate = partial(quantities.evaluate, values, simulation.data, record.stream)
                    derived, own_tags = generators.seeded_call(record.stream, "derived", evaluate)
                    values, tags = values | derived, tags | own_tags
                signature = tuple([(n, a.shape[1:], tags.get(n, ())) for n, a in values.items()])
                n_elements = len(elements_of(signature, settings.index_base).names)
            except (Exception, SystemExit) as error:
                record.set_failed(error, capture.take())
                continue
            record.rank_log = capture.take()
            kind = (
                signature,
                len(tolerances),
                record.draws.n_chains,
                record.n_draws,
                logs is not None,
            )
            alike[kind].append((record, [*values.values()], tolerances))
            if (nbytes := nbytes + 8 * record.n_draws * n_elements) > _BLOCK_BYTES:
                rank_waiting()
                nbytes = 0
    finally:
        rank_waiting()


def _without_weightless(values: dict[str, Array], log_weights: Array) -> dict[str, Array]:
    """Put the heaviest draw in place of those with no weight, which may be outside the support."""
    rows = np.arange(len(log_weights) + 1)
    rows[:-1][np.exp(log_weights - log_weights.max()) == 0] = log_weights.argmax()
    return {name: read_only(array[rows]) for name, array in values.items()}


def _rank_alike(
    fits: list[_Evaluated],
    signature: Signature,
    n_variables: int,
    n_chains: int,
    n_draws: int,
    is_weighted: bool,
    settings: Settings,
) -> None:
    """Rank fits whose arrays have equal shapes."""
    records = [record for record, _, _ in fits]
    elements = elements_of(signature, settings.index_base)
    truth = np.empty((len(fits), len(elements.names)))
    draws = np.empty((*truth.shape, n_draws))
    cdf = np.full((*truth.shape, 2), np.nan) if any(record.cdf for record in records) else None
    start = 0
    for position, (name, _, _) in enumerate(signature):
        values = np.array([arrays[position] for _, arrays, _ in fits])
        values = values.reshape(len(fits), n_draws + 1, -1)
        own = slice(start, start := start + values.shape[2])
        truth[:, own], draws[:, own] = values[:, -1], values[:, :-1].swapaxes(1, 2)
        if cdf is not None:
            for row, record in enumerate(records):
                if record.cdf and name in record.cdf:
                    cdf[row, own] = record.cdf[name].reshape(-1, 2)
    sizes = [math.prod(shape) for _, shape, _ in signature]
    tie_rounding(truth, draws, sizes, n_variables, np.array([fit[2] for fit in fits]))
    keys = np.frombuffer(b"".join([record.stream[:8] for record in records]), "<u8")
    by_chain = draws.reshape(*truth.shape, n_chains, -1)
    places = np.array([record.n_before_truth for record in records if settings.from_truth])
    weights = None
    if is_weighted:
        weights = Weights.of(np.array([r.draws.log_weights for r in records if r.draws]))
    blocks = fit_statistics(truth, by_chain, cdf, places, weights, keys, elements, settings)
    for row, record in enumerate(records):
        record.status, record.rows = Status.RANKED, (blocks, row)
