"""Results from draws that were made elsewhere."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Literal

import pandas as pd
from numpy.typing import ArrayLike

from sbcframe.arguments import describe, listing
from sbcframe.concepts.backend import default_thinning
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.derived import DerivedQuantities
from sbcframe.concepts.diagnostics import Diagnostic
from sbcframe.concepts.read_draws import read_draws, view_draws
from sbcframe.concepts.read_simulations import count_simulations, index_base_of, read_truths
from sbcframe.concepts.schema import GivenAttributes, GivenCoords, GivenDims, split_name
from sbcframe.concepts.values import as_numbers, is_bare_array, stan_hint, viewed_as_numbers
from sbcframe.errors import InputError
from sbcframe.results.refitting import OUTSIDE, recompute
from sbcframe.results.results import Results
from sbcframe.results.run import Run
from sbcframe.stages.record import Record
from sbcframe.stages.settings import Settings, thinning
from sbcframe.storage.fits import FitStore
from sbcframe.workflows.given_density import GivenDensity, LogDensityFunction


def results_from_draws(
    variables: Mapping[str, ArrayLike] | pd.DataFrame | ArrayLike | Datasets,
    draws: Mapping[str, Any] | Iterable[Any] | ArrayLike,
    *,
    generated: Sequence[Any] | Mapping[str, Any] | ArrayLike | None = None,
    iid_draws: bool = False,
    dquants: DerivedQuantities | None = None,
    log_density: tuple[ArrayLike, ArrayLike] | LogDensityFunction | None = None,
    diagnostics: Iterable[Mapping[str, Any] | None] | None = None,
    diagnostic_types: Mapping[str, Diagnostic] | None = None,
    thin_ranks: int | Literal["auto"] | None = None,
    ensure_num_ranks_divisor: int = 2,
    var_attributes: GivenAttributes | None = None,
    dims: GivenDims | None = None,
    coords: GivenCoords | None = None,
    index_base: int | None = None,
    seed: int = 0,
) -> Results:
    """Rank true values among draws from an amortised network, a cluster job or any other source.

    Parameters
    ----------
    variables : dict of str to array_like, DataFrame, array or Datasets
        The true values, shaped ``(simulations, *shape)``. A bare array is called ``theta``. A
        table has a row per simulation, and columns such as ``mu``, ``x[1]`` or ``x.1``.
    draws : dict of str to array_like, array or list
        Arrays shaped ``(simulations, draws, *shape)`` or ``(simulations, chains, draws, *shape)``,
        or one fit per simulation in any form that `read_draws` takes. A bare array is the draws
        of the only variable. Arrays may come from NumPy, JAX or torch. They are copied, unless they
        are memory-mapped. A generator expression may yield the fits one by one.
    generated : list, dict of str to array_like, or array, optional
        The data, as in `Datasets`. The verdict looks for errors that depend on them.
    iid_draws : bool, default False
        Whether the draws are independent, as a network's are. If not, they are thinned.
    log_density : pair of array_like, or callable, optional
        The log density of the approximation that made the draws: of the truths, shaped
        ``(simulations,)``, and of the draws, ``(simulations, draws)``. Or a function
        ``f(variables, generated)`` of one simulation, whose variables have a leading draw axis.
        It adds the quantity ``neg_log_density``, whose leftmost intervals are the regions of
        highest density, so their `empirical_coverage` is the expected coverage.
    diagnostics : list of dict, optional
        Each fit's row of ``Results.backend_diagnostics``: numbers, flags and text.
    diagnostic_types : dict of str to Diagnostic, optional
        How those are judged, as in `Backend`.
    index_base : {0, 1}, optional
        The number of an array's first element in labels. By default it is 0, unless the true
        values are a table whose columns count from 1.
    dquants, thin_ranks, ensure_num_ranks_divisor, seed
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
        index_base=index_base_of(variables) if index_base is None else index_base,
        seed=seed,
    )
    n_sims, shapes = len(datasets), datasets.shapes
    run = Run(settings, FitStore(), n_sims, OUTSIDE, _checked_types(diagnostic_types))
    density = None if log_density is None else GivenDensity(log_density, n_sims)
    names = _names_by_label(datasets, settings.index_base)
    records = [Record(settings.stream(origin.key)) for origin in datasets.origins]
    fits, found = _by_simulation(draws, datasets), _one_each(diagnostics, n_sims, "diagnostics")
    for sim_id, (fit, own) in enumerate(zip(fits, found, strict=True)):
        try:
            fit = _renamed(fit, names)
            is_view = type(fit) is dict
            read = view_draws(fit, shapes) if is_view else read_draws(fit, shapes)
            if density:
                read = density.added_to(read, datasets.simulation(sim_id))
            records[sim_id].set_fit(read, _checked_diagnostics(own))
        except InputError as error:
            raise InputError(f"In simulation {sim_id}: {error}") from error
        (run.store.keep_views if is_view else run.store.keep)(records[sim_id])
    return Results(datasets, *recompute(datasets, records, [run] * n_sims, dquants, {}))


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


def _one_each(values: Any, n_sims: int, what: str) -> Iterator[Any]:
    """Yield one value per simulation, taking each only when it is needed. None stands for all."""
    if values is None:
        values = [None] * n_sims
    if isinstance(values, str | Mapping | pd.DataFrame) or not isinstance(values, Iterable):
        raise InputError(
            f"The {what} must be a list with one entry per simulation, not {describe(values)}."
        )
    count = len(values) if isinstance(values, Sized) else n_sims
    if count == n_sims:
        count = 0
        for count, value in enumerate(values, 1):
            if count <= n_sims:
                yield value
    if count != n_sims:
        raise InputError(f"There are {n_sims:,} simulations, but {count:,} {what}.")


def _by_simulation(draws: Any, datasets: Datasets) -> Iterable[Any]:
    n_sims, draws = len(datasets), _named(draws, datasets)
    if stan_hint(draws) or not isinstance(draws, Mapping | Sequence | Iterator):
        raise InputError(
            f"draws must be an array, a dict of arrays by variable name, or a list with one fit "
            f"per simulation, not {describe(draws)}.{stan_hint(draws)}"
        )
    if not isinstance(draws, Mapping):
        return (_named(fit, datasets) for fit in _one_each(draws, n_sims, "fits"))
    arrays = {name: _indexable(name, value) for name, value in draws.items()}
    for name, array in arrays.items():
        shape = (len(array),) if isinstance(array, list | tuple) else array.shape
        if shape[:1] != (n_sims,):
            raise InputError(
                f"The draws of {name!r} have shape {shape}, but their first axis must "
                f"be the {n_sims:,} simulations. Are simulations and draws transposed?"
            )
    return ({name: array[sim_id] for name, array in arrays.items()} for sim_id in range(n_sims))


def _indexable(name: str, value: Any) -> Any:
    """A list's fits may differ in length, and HDF5, Zarr and Dask load only what is indexed."""
    if isinstance(value, list | tuple) or hasattr(value, "chunks"):
        return value
    return viewed_as_numbers(value, f"The draws of {name!r}")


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


def _names_by_label(datasets: Datasets, index_base: int) -> dict[str, str]:
    """Return the positional name of each element that a fit may call by its coordinates."""
    labels = datasets.schema.labels(index_base)
    return {label: name for name, label in labels.items() if not split_name(label)[1]}


def _renamed(fit: Any, names: Mapping[str, str]) -> Any:
    if names and isinstance(fit, pd.DataFrame):
        return fit.rename(columns=names)
    if names and type(fit) is dict:
        return {names.get(name, name): value for name, value in fit.items()}
    return fit


def _checked_types(types: Mapping[str, Diagnostic] | None) -> dict[str, Diagnostic]:
    types = {} if types is None else types
    if not isinstance(types, Mapping) or not all(isinstance(t, Diagnostic) for t in types.values()):
        raise InputError(
            'diagnostic_types must be a dict such as {"n_stuck": CountDiagnostic("stuck steps")}, '
            f"not {describe(types)}."
        )
    return dict(types)


def _checked_diagnostics(given: object) -> dict[str, Any] | None:
    if given is None:
        return None
    if not isinstance(given, Mapping) or "sim_id" in given:
        raise InputError(f'diagnostics must be dicts with no key "sim_id", not {describe(given)}.')
    return {
        str(key): value if isinstance(value, str | None) else as_numbers(value, repr(key)).tolist()
        for key, value in given.items()
    }
