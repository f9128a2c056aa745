"""Going back to single fits: their draws, the engine's own object, and new statistics."""

import dataclasses
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sbcframe.arguments import listing
from sbcframe.concepts.backend import Backend, require_backend
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.derived import DerivedQuantities, parts_of
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.schema import element_names, split_name
from sbcframe.concepts.streams import rng_for
from sbcframe.errors import FitError, InputError, SBCWarning
from sbcframe.executor.executor import Executor
from sbcframe.hashing import fingerprint
from sbcframe.maths.convergence import convergence
from sbcframe.maths.weights import Weights
from sbcframe.results.own_density import density_task, rank_densities, with_density_rows
from sbcframe.results.run import Run
from sbcframe.stages.capture import SILENT
from sbcframe.stages.copies import private_copy
from sbcframe.stages.fit import draws_of
from sbcframe.stages.pipeline import Pipeline
from sbcframe.stages.record import Record, Status, Task
from sbcframe.stages.settings import Settings
from sbcframe.stages.statistics import assemble
from sbcframe.tables.convergence import BAD_RHAT

OUTSIDE = "another program"  # in place of a backend's name


def refit(
    datasets: Datasets,
    sim_id: int,
    record: Record,
    run: Run,
    rows: pd.DataFrame,
    backend: Backend | None,
) -> Any:
    """Repeat a fit in the foreground, on its original stream. `rows` are its statistics."""
    settings = run.settings
    if backend is not None:
        settings = dataclasses.replace(settings, backend=require_backend(backend))
    elif run.backend_name == OUTSIDE:
        raise InputError("These draws were made by another program: pass backend= to fit again.")
    elif settings.backend is None:
        raise InputError("These results were loaded, and hold no code: pass backend= again.")
    pipeline, simulation = Pipeline(settings, datasets), datasets.simulation(sim_id)
    result = pipeline.fit_in_foreground((simulation, record))
    rng = rng_for(record.stream, f"draws {record.attempt}")
    if (
        backend is None
        and len(rows)
        and _differs(draws_of(pipeline.backend, result, datasets.shapes, rng), rows, settings)
    ):
        warnings.warn(
            f"This is not the fit that simulation {sim_id} had in the run. Something that it reads "
            "has changed since, such as a global or a file, or it ignores rng.",
            SBCWarning,
            stacklevel=3,
        )
    return result


def _differs(draws: Draws, rows: pd.DataFrame, settings: Settings) -> bool:
    """Tell whether draws have other medians than their rows of the stats table."""
    names = [
        e for n, a in draws.items() for e in element_names(n, a.shape[2:], settings.index_base)
    ]
    values = draws.by_element().reshape(1, len(names), -1)
    with warnings.catch_warnings(action="ignore"):
        if (logs := draws.log_weights) is None:
            medians = pd.Series(np.median(values[0], axis=1), names)
        else:
            medians = pd.Series(Weights.of(logs[None]).summarise(values)["median"][0], names)
    rows = rows[rows["variable"].isin(names) & (rows["sd"] > 0)]
    return bool(
        (abs(medians[rows["variable"]].to_numpy() - rows["median"]) > 1e-3 * rows["sd"]).any()
    )


def kept_fit(datasets: Datasets, sim_id: int, record: Record, run: Run) -> Record:
    """Return a record with a simulation's draws, fitting it again if the disk has lost them."""
    if record.fit_log.error:
        raise InputError(f"Simulation {sim_id} has no draws: it failed with\n{record.error}")
    if not run.store.has(record):
        raise InputError(
            f"The draws of simulation {sim_id} were not kept. Run with keep_fits=True or a cache, "
            "and save with draws=True; or repeat one fit with refit(sim_id)."
        )
    if record.draws is not None:
        return record
    simulation = datasets.simulation(sim_id)
    if found := run.store.load((simulation, record)):
        return found
    lost = "Stored draws are missing or damaged"
    if (cache := run.store.cache) and (
        fingerprint(run.settings.backend).digest != run.backend_digest or cache.changed_inputs()
    ):
        raise InputError(f"{lost}, and the backend has changed since: run compute_sbc again.")
    warnings.warn(f"{lost}, so they are being refitted.", SBCWarning, stacklevel=3)
    task = simulation, Record(record.stream, attempt=record.attempt)
    if error := Pipeline(run.settings, datasets).fit_only(task).error:
        raise FitError(f"Refitting simulation {sim_id} failed:\n{error}")
    run.store.replace(task)
    return task[1]


def has_modes(
    datasets: Datasets, records: Sequence[Record], runs: Sequence[Run], sim_id: int, name: str
) -> bool | None:
    """Tell whether an element's chains each mix but disagree, or None without its draws."""
    fit = runs[sim_id].store.load((datasets.simulation(sim_id), records[sim_id]))
    array, index = split_name(name)
    if fit is None or fit.draws is None or array not in fit.draws:
        return None
    base = runs[sim_id].settings.index_base
    element: Any = (..., *(i - base for i in index))
    chains = fit.draws[array][element]
    if chains.ndim != 2:
        return None
    apart, (together, _, _) = convergence(chains[:, None])[0], convergence(chains[None])
    return bool(np.median(apart) < BAD_RHAT < together[0])


def recompute(
    datasets: Datasets,
    records: Sequence[Record],
    runs: Sequence[Run],
    dquants: DerivedQuantities | None,
    changes: dict[str, Any],
) -> tuple[pd.DataFrame, pd.DataFrame, list[Record], list[Run]]:
    """Rank the kept draws again, with other quantities or settings."""
    changed = {run: _changed(run, dquants, changes) for run in dict.fromkeys(runs)}
    renewed, any_ranked = list(records), False
    densities: dict[int, Task] = {}

    def task(sim_id: int) -> Task:
        kept = kept_fit(datasets, sim_id, records[sim_id], runs[sim_id])
        renewed[sim_id] = dataclasses.replace(
            records[sim_id], status=Status.FITTED, draws=kept.draws, cdf=kept.cdf, rank_log=SILENT
        )
        if density := density_task(sim_id, renewed[sim_id]):
            densities[sim_id] = density
        return datasets.simulation(sim_id), renewed[sim_id]

    fitted = [sim_id for sim_id, record in enumerate(records) if not record.fit_log.error]
    for run, group in itertools.groupby(fitted, runs.__getitem__):
        sim_ids, settings = list(group), dataclasses.replace(changed[run].settings, backend=None)
        for part in (*parts_of(settings.dquants), *parts_of(datasets.dquants)):
            part.check_run(datasets[sim_ids], settings.iid_draws)
        executor = Executor(map(task, sim_ids), len(sim_ids), lambda task: task[1].nbytes)
        for chunk in executor.map_here(Pipeline(settings, datasets)):
            any_ranked = any_ranked or any(record.rows for _, record in chunk)
            for (simulation, _), record in chunk:
                if record.input_error and not any_ranked:
                    raise InputError(record.input_error)
                record.draws = records[simulation.sim_id].draws
        rank_densities(
            [densities[i] for i in sim_ids if i in densities and renewed[i].rows], settings
        )
    if fitted and not any_ranked:
        raise FitError(f"The derived quantities failed on every fit:\n{renewed[fitted[0]].error}")
    stats, array_stats = take_tables(renewed)
    return with_density_rows(stats, densities), array_stats, renewed, [changed[run] for run in runs]


def take_tables(records: Sequence[Record]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Move the records' statistics into the stats table and that of the arrays."""
    rows = [record.rows for record in records]
    for record in records:
        record.rows = None
    return assemble(rows)


def warn_of_dropped(old: pd.DataFrame, new: pd.DataFrame) -> None:
    """Say that loaded results have lost quantities which would otherwise have stayed."""
    if dropped := sorted(set(old["variable"].unique()) - set(new["variable"].unique())):
        warnings.warn(
            f"These quantities are no longer checked: {listing(dropped)}. Loaded results lack the "
            "generator's default quantities: to keep them, add generator.dquants to dquants.",
            SBCWarning,
            stacklevel=3,
        )


def _changed(run: Run, dquants: DerivedQuantities | None, changes: dict[str, Any]) -> Run:
    if dquants is None and run.lost_dquants:
        raise InputError(
            "Loaded results hold no code: pass dquants= again, or dquants=derived_quantities({}) "
            "to drop the derived quantities."
        )
    dquants = run.settings.dquants if dquants is None else private_copy(dquants)
    settings = dataclasses.replace(run.settings, dquants=dquants, **changes)
    return dataclasses.replace(run, settings=settings, lost_dquants=False, lost_defaults=False)
