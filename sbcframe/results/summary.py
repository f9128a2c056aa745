"""The verdict and the diagnostics, in words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbcframe.arguments import counted, listing
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.schema import HIDDEN, element_names
from sbcframe.maths.arrays import Array
from sbcframe.results.run import Run
from sbcframe.stages.record import Record
from sbcframe.tables.convergence import (
    BAD_RHAT,
    GOOD_RHAT,
    WorstRhat,
    look_independent,
    mixing_advice,
)
from sbcframe.tables.diagnostics import Message, gist
from sbcframe.tables.source import HasStats, choose_rows, context_of, has_attribute
from sbcframe.tables.verdict import Verdict, bullet, preformatted

_QUOTE_LENGTH = 200


@dataclass(frozen=True, repr=False)
class Summary:
    """What `Results.summary` returns. Print it.

    Attributes
    ----------
    verdict : Verdict
    messages : tuple of Message
        Findings about the run and its diagnostics, each with ``text``, ``ok`` and ``hint``.
    """

    verdict: Verdict
    messages: tuple[Message, ...]

    def __repr__(self) -> str:
        lines = [
            bullet(message.text) if message.ok else bullet(f"{message.text} {message.hint}", "!")
            for message in self.messages
        ]
        return "\n".join([repr(self.verdict), "Diagnostics:", *lines])

    def _repr_html_(self) -> str:
        return preformatted(repr(self))


def run_messages(records: Sequence[Record], runs: Sequence[Run]) -> Iterator[Message]:
    """Say what was fitted, what the cache gave, and what went wrong outside the fits."""
    backends = listing(dict.fromkeys(run.backend_name for run in runs))
    reused = sum(record.reused for record in records)
    cached = any(run.backend_digest for run in runs)
    places = "; ".join(dict.fromkeys(run.place for run in runs if run.place))
    reuse = f"; {reused:,} reused from the cache" if cached else ""
    yield Message(f"{counted(len(records), 'fit')} by {backends}{places and ', '}{places}{reuse}.")
    yield from dict.fromkeys(note for run in runs for note in run.notes)
    sizes = Counter(record.n_draws for record in records if record.n_draws)
    if len(sizes) > 1:
        tally = listing((f"{size:,} in {counted(n, 'fit')}" for size, n in sizes.most_common()), 4)
        hint = "Their ranks are mapped to the commonest max_rank, which keeps the check valid."
        yield Message(f"Fits returned different numbers of draws: {tally}.", False, hint)


def log_messages(errors: Mapping[int, str], warnings: Mapping[int, str]) -> Iterator[Message]:
    """Say how many simulations failed or warned, quoting the commonest text."""
    if errors:
        yield Message(
            f"{counted(len(errors), 'simulation')} failed (sim_id {listing(errors, 5)}), "
            f"most often with: {_commonest(Counter(map(gist, errors.values())))}",
            False,
            f"See results.errors, and debug with results.refit({next(iter(errors))}).",
        )
    if warnings:
        lines = Counter(line for text in warnings.values() for line in text.splitlines() if line)
        yield Message(
            f"{counted(len(warnings), 'simulation')} had warnings, most often: {_commonest(lines)}",
            False,
            "See results.warnings.",
        )


def convergence_messages(x: HasStats, n_draws: Array, runs: Sequence[Run]) -> Iterator[Message]:
    """Grade R-hat, and say how much was thinned for a low ESS."""
    if not any(run.settings.must_converge for run in runs) or has_attribute(x.stats, HIDDEN).all():
        return
    rows = choose_rows(x, ())
    sim_ids, rhat = rows.stats["sim_id"].to_numpy(), rows.numbers("rhat")
    n_high, n_bad = (len(np.unique(sim_ids[rhat > limit])) for limit in (GOOD_RHAT, BAD_RHAT))
    if not n_high and not np.isnan(rhat).all():
        yield Message(f"R-hat is at most {GOOD_RHAT} in every fit.")
    elif n_high:
        worst, hint = WorstRhat.of(rows), "If they are independent, set iid_draws=True."
        text = f"{n_high:,} of {counted(len(n_draws), 'fit')} had R-hat above {GOOD_RHAT}"
        text += f", and {n_bad:,} above" if n_bad else ", but none above"
        text += f" {BAD_RHAT}: {worst}."
        if look_independent(rows, n_draws):
            yield Message(f"{text} The draws look independent. {hint}")
        else:
            advice = mixing_advice(rows, worst, context_of(x)) if n_bad else ""
            yield Message(text, not n_bad, advice)
    if all(run.settings.thin_by_ess for run in runs):
        usual = n_draws[sim_ids] // max(run.settings.thin_ranks for run in runs)
        max_rank = rows.numbers("max_rank")
        if (thinned := max_rank < 0.75 * usual - runs[0].settings.ensure_num_ranks_divisor).any():
            n_thinned = counted(len(np.unique(sim_ids[thinned])), "fit")
            yield Message(
                f"A low ESS called for more thinning in {n_thinned}, down to max_rank "
                f"{max_rank.min():.0f}. Longer chains give a sharper check."
            )


def absent_variables(datasets: Datasets, stats: pd.DataFrame, index_base: int) -> tuple[str, ...]:
    """Return the names of the true variables that no fit has, unless they are hidden."""
    present = set(stats["variable"].unique().tolist())
    return tuple(
        name
        for name, shape in datasets.shapes.items()
        if present
        and not present.issuperset(element_names(name, shape, index_base))
        and HIDDEN not in datasets.var_attributes.get(name, ())
    )


def _commonest(texts: Counter[str]) -> str:
    text = texts.most_common(1)[0][0]
    return text[:_QUOTE_LENGTH].rstrip(".") + ("..." if len(text) > _QUOTE_LENGTH else ".")
