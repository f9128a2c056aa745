"""Ranking an approximation's own log density of the truth among that of its draws.

The values are kept with each fit, among its sampler statistics. They are thus saved with the draws,
and are ranked again with no need of the code that computed them.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sbcframe.concepts.datasets import Datasets, Simulation
from sbcframe.concepts.derived import name_clash
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.schema import INF_VALID, NEG_LOG_DENSITY, Schema
from sbcframe.executor.executor import Executor
from sbcframe.maths.arrays import Array
from sbcframe.stages.pipeline import Pipeline
from sbcframe.stages.record import Record, Task
from sbcframe.stages.settings import Settings
from sbcframe.stages.statistics import assemble

_OF_DRAWS, _OF_TRUTH = "own_log_density", "own_log_density_of_truth"


def with_density(draws: Draws, of_truth: Array, of_draws: Array) -> Draws:
    """Add the log density of the truth, a scalar, and of the draws, shaped (chains, draws)."""
    added = {_OF_DRAWS: of_draws, _OF_TRUTH: np.full(of_draws.shape, of_truth)}
    return Draws.from_checked(draws.arrays, draws.sample_stats | added)


def density_task(sim_id: int, record: Record) -> Task | None:
    """Return a task whose only variable is minus the log density, if the record's fit has it."""
    assert record.draws is not None
    statistics = dict(record.draws.sample_stats)
    if _OF_TRUTH not in statistics:
        return None
    truth = {NEG_LOG_DENSITY: np.asarray(-statistics.pop(_OF_TRUTH)[0, 0])}
    draws = Draws.from_checked({NEG_LOG_DENSITY: -statistics.pop(_OF_DRAWS)}, statistics)
    return Simulation(sim_id, truth, {}), dataclasses.replace(record, draws=draws, cdf=None)


def rank_densities(tasks: Sequence[Task], settings: Settings) -> None:
    """Rank such tasks. The derived quantities never see their variable."""
    if not tasks:
        return
    # A truth outside the approximation's support has no density, and ranks beyond all draws.
    schema = Schema({NEG_LOG_DENSITY: ()}, {NEG_LOG_DENSITY: (INF_VALID,)})
    datasets = Datasets.from_checked({}, [], [], schema, None)
    pipeline = Pipeline(dataclasses.replace(settings, dquants=None), datasets)
    for chunk in Executor(iter(tasks), len(tasks), lambda task: task[1].nbytes).map_here(pipeline):
        for _, record in chunk:
            record.draws = None


def with_density_rows(stats: pd.DataFrame, tasks: Mapping[int, Task]) -> pd.DataFrame:
    """Add the statistics of the ranked tasks, by ``sim_id``, to those of their simulations."""
    if not tasks:
        return stats
    if (stats["variable"] == NEG_LOG_DENSITY).any():
        raise name_clash(NEG_LOG_DENSITY, "log_density= and a variable or derived quantity")
    rows, _ = assemble([tasks[i][1].rows if i in tasks else None for i in range(max(tasks) + 1)])
    return pd.concat([stats, rows]).sort_values("sim_id", kind="stable", ignore_index=True)
