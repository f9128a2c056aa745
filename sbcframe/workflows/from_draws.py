"""Results from draws that were made elsewhere."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pandas as pd
from numpy.typing import ArrayLike

from sbcframe.arguments import describe, listing
from sbcframe.concepts.backend import default_thinning
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.derived import DerivedQuantities
from sbcframe.concepts.read_draws import read_draws
from sbcframe.concepts.read_simulations import count_simulations, read_truths
from sbcframe.concepts.schema import GivenAttributes, GivenCoords, GivenDims
from sbcframe.concepts.values import is_bare_array, viewed_as_numbers
from sbcframe.errors import InputError
from sbcframe.results.refitting import recompute
from sbcframe.results.results import Results
from sbcframe.results.run import Run
from sbcframe.stages.record import Record
from sbcframe.stages.settings import Settings, thinning
from sbcframe.storage.fits import FitStore


def results_from_draws(
    variables: Mapping[str, ArrayLike] | pd.DataFrame | ArrayLike | Datasets,
    draws: Mapping[str, Any] | Sequence[Any] | ArrayLike,
    *,
    generated: Sequence[Any] | Mapping[str, Any] | ArrayLike | None = None,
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
    variables : dict of str to array_like, DataFrame, array or Datasets
        The true values, shaped ``(simulations, *shape)``. A bare array is called ``theta``.
    draws : dict of str to array_like, array or list
        Arrays shaped ``(simulations, draws, *shape)`` or ``(simulations, chains, draws, *shape)``,
        or one fit per simulation in any form that `read_draws` takes. A bare array is the draws
        of the only variable. Arrays may come from NumPy, JAX or torch.
    generated : list, dict of str to array_like, or array, optional
        The data, as in `Datasets`. The verdict looks for errors that depend on them.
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
    for sim_id, fit in enumerate(_by_simulation(draws, datasets)):
        try:
            records[sim_id].set_fit(read_draws(fit, shapes))
        except InputError as error:
            raise InputError(f"In simulation {sim_id}: {error}") from error
        run.store.keep(records[sim_id])
    return Results(datasets, *recompute(datasets, records, [run] * len(records), dquants, {}))


def _datasets(variables: Any, generated: Any, **description: Any) -> Datasets:
    if isinstance(variables, Datasets):
        arguments = {"generated": generated, **description}
        if given := [name for name, value in arguments.items() if value is not None]:
            raise InputError(f"Datasets carry their own {listing(given)}: omit those.")
        return variables
    truths = read_truths(variables)
    if generated is None:
        generated = [{}] * count_simulations(truths)
    return Datasets(truths, generated, **description)


def _by_simulation(draws: Any, datasets: Datasets) -> Sequence[Any]:
    n_sims = len(datasets)
    if isinstance(draws, Sequence):
        if len(draws) != n_sims:
            raise InputError(f"There are {n_sims:,} simulations, but {len(draws):,} fits.")
        return [_named(fit, datasets) for fit in draws]
    draws = _named(draws, datasets)
    if not isinstance(draws, Mapping):
        raise InputError(
            f"draws must be an array, a dict of arrays by variable name, or a list with one fit "
            f"per simulation, not {describe(draws)}."
        )
    arrays = {
        name: value
        if isinstance(value, list | tuple)  # its fits may differ in length
        else viewed_as_numbers(value, f"The draws of {name!r}")
        for name, value in draws.items()
    }
    for name, array in arrays.items():
        shape = (len(array),) if isinstance(array, list | tuple) else array.shape
        if shape[:1] != (n_sims,):
            raise InputError(
                f"The draws of {name!r} have shape {shape}, but their first axis must "
                f"be the {n_sims:,} simulations. Are simulations and draws transposed?"
            )
    return [{name: array[sim_id] for name, array in arrays.items()} for sim_id in range(n_sims)]


def _named(draws: Any, datasets: Datasets) -> Any:
    """Give a bare array of draws the name of the only variable."""
    if not is_bare_array(draws) or hasattr(draws, "dims"):  # xarray names its own axes
        return draws
    if len(datasets.shapes) > 1:
        raise InputError(
            f"A bare array of draws could belong to any of {listing(datasets.shapes)}. "
            "Give a dict of arrays by variable name."
        )
    return dict.fromkeys(datasets.shapes, draws)
