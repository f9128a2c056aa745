"""Results from Stan fits that were made elsewhere, such as on a cluster."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.csv

import sbcframe as sbc

from .backend import StanFit
from .data import read_data, with_arrays
from .diagnostics import diagnostic_types
from .matching import by_simulation, require_distinct
from .model import StrPath
from .saved_fits import files_of, joined, read_output

# R SBC's column, and R's row names as Arrow, pandas and readr call them.
_ID_COLUMNS = ("sim_id", "", "Unnamed: 0", "...1")


def results_from_stan(
    variables: StrPath | pd.DataFrame | Mapping[str, Any] | sbc.Datasets,
    fits: StrPath | Mapping[Any, Any] | Sequence[Any],
    *,
    data: StrPath | Mapping[Any, Any] | Sequence[Any] | None = None,
    ids: str | Iterable[Any] | None = None,
    **options: Any,
) -> sbc.Results:
    """Rank true values among the draws in CmdStan's files, with Stan's diagnostics.

    This needs no CmdStan. Variational, Pathfinder and Laplace fits give independent draws.

    Parameters
    ----------
    variables : str, Path, DataFrame, dict or Datasets
        The true values as in `results_from_draws`, or a CSV file of such a table.
    fits : str, Path, dict or list
        A pattern such as ``"out/fit_{id}_*.csv"``, where ``{id}`` or ``{id:03d}`` stands for a
        simulation's id, and ``*`` finds its chains. Or a dict by id, or a list in the order of the
        simulations, of whatever `read_fit` takes. A list of paths must be in numerical order.
    data : str, Path, dict or list, optional
        Each simulation's JSON file or dict of data, given in the same ways. The verdict looks for
        errors that depend on them.
    ids : str or list, optional
        Each simulation's id, or the table's column that has it. By default that is ``sim_id``, or
        else the row names that R writes.
    **options
        For `results_from_draws`, such as ``dquants`` and ``var_attributes``.

    Returns
    -------
    Results
    """
    truths, names = _split_ids(_read_truths(variables), ids)
    n_sims = len(truths if isinstance(truths, sbc.Datasets) else sbc.Datasets(truths, {}))
    if not n_sims:
        raise sbc.InputError("The true values must have at least one simulation.")
    if names is not None and len(names) != n_sims:
        raise sbc.InputError(f"There are {n_sims:,} simulations, but {len(names):,} ids.")
    files = [files_of(fit) for fit in by_simulation("fits", fits, names, n_sims)]
    require_distinct([file for chains in files for file in chains])
    counts = list(map(len, files))
    if min(counts) < max(counts):
        fewest = files[counts.index(min(counts))]
        raise sbc.InputError(
            f"The fit of {fewest[0]} has {len(fewest)} of the {max(counts)} files that others "
            "have. Run its missing chains again: leaving them out could bias the check."
        )
    sources = []
    if data is not None:
        sources = [_one_source(each) for each in by_simulation("data", data, names, n_sims)]
        options["generated"] = [_read_numbers(source) for source in sources]
    method = read_output(files[0][0]).settings["method"]
    options.setdefault("iid_draws", method != "sample")
    options.setdefault("diagnostic_types", diagnostic_types(method))
    # The fits are read one by one, so that they need not all be in memory.
    first, second = itertools.tee(_read_fits(files, method, sources))
    return sbc.results_from_draws(
        truths,
        (fit.draws for fit in first),
        diagnostics=(fit.diagnostics for fit in second),
        **options,
    )


def _read_truths(variables: Any) -> Any:
    if not isinstance(variables, str | os.PathLike):
        return variables
    try:  # pandas would shift the columns of a row that has too many, and round inexactly
        table = pyarrow.csv.read_csv(Path(variables).expanduser()).to_pandas()
    except (OSError, ValueError) as error:
        raise sbc.InputError(
            f"Cannot read {variables} as a table of true values with commas between them: {error}"
        ) from None
    return table.rename(columns=str.strip)


def _split_ids(truths: Any, ids: str | Iterable[Any] | None) -> tuple[Any, list[Any] | None]:
    """Return the true values without their columns of ids, and the ids if there are any."""
    columns = list(truths.columns) if isinstance(truths, pd.DataFrame) else []
    if isinstance(ids, str) and ids not in columns:
        raise sbc.InputError(f"ids={ids!r} must name a column of the true values: {columns}.")
    wanted = (ids, *_ID_COLUMNS) if isinstance(ids, str) else _ID_COLUMNS
    if found := [name for name in wanted if name in columns]:
        if ids is None or isinstance(ids, str):
            ids = truths.iloc[:, columns.index(found[0])].tolist()
        truths = truths.drop(columns=found)
    if ids is None:
        return truths, None
    return truths, [int(i) if isinstance(i, float) and i.is_integer() else i for i in ids]


def _one_source(given: Any) -> Any:
    """Return a simulation's dict of data or its file, which a pattern gives in a list."""
    if isinstance(given, list) and len(given) != 1:
        raise sbc.InputError(f"A simulation's data must be one dict or file, not {given!r:.200}.")
    return given[0] if isinstance(given, list) else given


def _read_numbers(source: Any) -> dict[str, Any]:
    """Read one simulation's data. The verdict would pass over a file's numbers that are text."""
    entries = with_arrays(read_data(source))
    for name, value in entries.items():
        if isinstance(source, str | os.PathLike) and _holds_text_or_null(value):
            raise sbc.InputError(
                f"{name!r} in {source} holds text or null, which Stan would not have read. Pass "
                "the file that was fitted."
            )
    return entries


def _holds_text_or_null(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_holds_text_or_null, value))
    return isinstance(value, str | None)


def _read_fits(files: list[list[Path]], method: str, sources: list[Any]) -> Iterator[StanFit]:
    data_names = {
        i: Path(s).name for i, s in enumerate(sources) if isinstance(s, str | os.PathLike)
    }
    known = set(data_names.values())
    for sim_id, own in enumerate(files):
        chains = [read_output(file) for file in own]
        for file, settings, _, _ in chains:
            if settings["method"] != method:
                raise sbc.InputError(
                    f"{file} is from method={settings['method']}, but {files[0][0]} is from "
                    f"method={method}. Check each method by itself."
                )
            fitted_to = re.split(r"[/\\]", settings.get("file", ""))[-1]
            if fitted_to in known and fitted_to != data_names.get(sim_id, fitted_to):
                raise sbc.InputError(
                    f"{file} was fitted to {fitted_to}, but is paired with {sources[sim_id]}."
                )
        yield joined(chains)
