"""Results from draws that were made elsewhere."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from sbcframe.arguments import describe, listing
from sbcframe.concepts.backend import default_thinning
from sbcframe.concepts.datasets import Datasets, read_variables
from sbcframe.concepts.derived import DerivedQuantities
from sbcframe.concepts.read_draws import read_draws
from sbcframe.concepts.schema import GivenAttributes, GivenCoords, GivenDims
from sbcframe.errors import InputError
from sbcframe.results.refitting import recompute
from sbcframe.results.results import Results
from sbcframe.results.run import Run
from sbcframe.stages.record import Record
from sbcframe.stages.settings import Settings, thinning
from sbcframe.storage.fits import FitStore


def results_from_draws(
    variables: Mapping[str, ArrayLike] | Datasets,
    draws: Mapping[str, Any] | Sequence[Any],
    *,
    generated: Sequence[Any] | None = None,
    iid_draws: bool = False,
    dquants: DerivedQuantities | None = None,
    thin_ranks: int | Literal["auto"] | None = None,
    ensure_num_ranks_divisor: int = 2,
    var_attributes: GivenAttributes | None = None,
    dims: GivenDims | None = None,
    coords: GivenCoords | None = None,
    index_base: int = 0,
    seed: int = 0,
) -> Results:
    """Rank true values among draws from an amortised network, a cluster job or any other source.

    Parameters
    ----------
    variables : dict of str to array_like, or Datasets
        The true values, shaped ``(simulations, *shape)``.
    draws : dict of str to array_like, or list
        Arrays shaped ``(simulations, draws, *shape)`` or ``(simulations, chains, draws, *shape)``,
        or one fit per simulation in any form that `read_draws` takes.
    generated : list of dict or DataFrame, optional
        Each simulation's data, if the derived quantities need them.
    iid_draws : bool, default False
        Whether the draws are independent, as a network's are. If not, they are thinned.
    dquants, thin_ranks, ensure_num_ranks_divisor, index_base, seed
        As in `compute_sbc`.
    var_attributes, dims, coords : dict, optional
        As in `Datasets`.

    Returns
    -------
    Results
    """
    datasets = _datasets(
        variables, generated, var_attributes=var_attributes, dims=dims, coords=coords
    )
    settings = Settings(
        iid_draws=iid_draws,
        **thinning(thin_ranks, default_thinning(iid_draws)),
        ensure_num_ranks_divisor=ensure_num_ranks_divisor,
        index_base=index_base,
        seed=seed,
    )
    run, shapes = Run(settings, FitStore(), len(datasets), "another program"), datasets.shapes
    records = [Record(settings.stream(origin.key)) for origin in datasets.origins]
    for sim_id, fit in enumerate(_by_simulation(draws, len(datasets))):
        try:
            records[sim_id].set_fit(read_draws(fit, shapes))
        except InputError as error:
            raise InputError(f"In simulation {sim_id}: {error}") from error
        run.store.keep(records[sim_id])
    return Results(datasets, *recompute(datasets, records, [run] * len(records), dquants, {}))


def _datasets(
    variables: Mapping[str, ArrayLike] | Datasets, generated: Any, **description: Any
) -> Datasets:
    if isinstance(variables, Datasets):
        arguments = {"generated": generated, **description}
        if given := [name for name, value in arguments.items() if value is not None]:
            raise InputError(f"Datasets carry their own {listing(given)}: omit those.")
        return variables
    truths = read_variables(variables, "variables")
    if generated is None:
        generated = [{}] * len(np.atleast_1d(next(iter(truths.values()))))
    return Datasets(truths, generated, **description)


def _by_simulation(draws: Mapping[str, Any] | Sequence[Any], n_sims: int) -> Sequence[Any]:
    if isinstance(draws, Sequence):
        if len(draws) != n_sims:
            raise InputError(f"There are {n_sims:,} simulations, but {len(draws):,} fits.")
        return draws
    if not isinstance(draws, Mapping):
        raise InputError(
            f"draws must be a dict of arrays by variable name, or a list with one fit per "
            f"simulation, not {describe(draws)}."
        )
    for name, array in draws.items():
        if not hasattr(array, "__len__") or len(array) != n_sims:
            raise InputError(
                f"The draws of {name!r} have shape {np.shape(array)}, but their first axis must "
                f"be the {n_sims:,} simulations. Are simulations and draws transposed?"
            )
    return [{name: array[sim_id] for name, array in draws.items()} for sim_id in range(n_sims)]
