"""Finding each simulation's files, so that none is paired with another's true values."""

import glob
import itertools
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sbcframe as sbc

_PATTERN = 'a pattern such as "fit_{id}.csv", or a dict by id'


def by_simulation(argument: str, given: Any, ids: list[Any] | None, n_sims: int) -> list[Any]:
    """Return one item for each simulation, from a pattern, a dict by id or a list in order."""
    if isinstance(given, str | os.PathLike):
        return _matches(argument, os.fspath(given), _required(ids, argument, n_sims))
    if isinstance(given, Mapping):
        ids = _required(ids, argument, n_sims)
        if missing := [repr(each) for each in ids if each not in given]:
            raise sbc.InputError(f"{argument} has no entry for the id {_some(missing)}.")
        return [given[each] for each in ids]
    if not isinstance(given, Sequence):
        raise sbc.InputError(f"{argument} must be a list, {_PATTERN}, not {given!r:.200}.")
    if len(given) != n_sims:
        raise sbc.InputError(
            f"There are {n_sims:,} simulations, but {argument} has {len(given):,} entries. The "
            "files of one fit's chains go in a list of their own."
        )
    _require_order(argument, given, ids)
    return list(given)


def require_distinct(files: Sequence[Path]) -> None:
    """Refuse a file that is given twice."""
    for file, uses in Counter(map(os.path.realpath, files)).items():
        if uses > 1:
            raise sbc.InputError(f"{file} is given {uses} times, but belongs to one simulation.")


def _required(ids: list[Any] | None, argument: str, n_sims: int) -> list[Any]:
    if ids is None:
        raise sbc.InputError(
            f"To find the {argument} by id, each simulation needs one. The true values have no row "
            f"names or column sim_id, so pass ids=, such as ids=range(1, {n_sims + 1})."
        )
    if repeated := [str(each) for each, uses in Counter(ids).items() if uses > 1]:
        raise sbc.InputError(f"These ids belong to several simulations: {_some(repeated)}.")
    return ids


def _matches(argument: str, pattern: str, ids: list[Any]) -> list[list[str]]:
    if not re.search(r"\{id\b", pattern) or re.search(r"\*\{|\}\*", pattern):
        raise sbc.InputError(
            f"The pattern {argument}={pattern!r} needs {{id}} where the simulation's id goes, as "
            'in "fit_{id}_*.csv". No * may touch it, since the id 1 would then match 10 too.'
        )
    try:
        names = [os.path.expanduser(pattern.format(id=each)) for each in ids]
    except (LookupError, ValueError) as error:
        raise sbc.InputError(f"Cannot put the ids into {pattern!r}: {error!r}") from None
    found = [glob.glob("*".join(map(glob.escape, name.split("*")))) for name in names]
    if missing := [name for name, files in zip(names, found, strict=True) if not files]:
        raise sbc.InputError(
            f"No file matches {_some(missing)}. The ids are {_some(list(map(str, ids)))}: if the "
            "files are numbered otherwise, pass ids=. If a job failed, run it again, since leaving "
            "out failed fits would bias the check."
        )
    return [sorted(files, key=_by_number) for files in found]


def _require_order(argument: str, given: Sequence[Any], ids: list[Any] | None) -> None:
    """A folder's listing is in no order, or in that of text: 1, 10, 2."""
    firsts = [item[0] if isinstance(item, list | tuple) and item else item for item in given]
    paths = [os.fspath(item) for item in firsts if isinstance(item, str | os.PathLike)]
    for kind, texts in (f"files in {argument}", paths), ("ids", list(map(str, ids or ()))):
        for before, after in itertools.pairwise(texts):
            if paths and _by_number(before) > _by_number(after):
                raise sbc.InputError(
                    f"The {kind} are out of order ({before} comes before {after}), so files may "
                    f"be paired with the wrong true values. For {argument}, pass {_PATTERN}."
                )


def _by_number(text: str) -> list[Any]:
    """Return a key that sorts the numbers in a text by their values."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))]


def _some(texts: list[str]) -> str:
    return ", ".join(texts[:3]) + (f" and {len(texts) - 3:,} more" if len(texts) > 3 else "")
