"""The one reader that turns whatever a backend returns into `Draws`."""

import contextlib
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sbcframe.arguments import describe, listing
from sbcframe.concepts.columns import gather_elements
from sbcframe.concepts.draws import LOG_WEIGHT, Draws
from sbcframe.concepts.schema import Shape, split_column
from sbcframe.concepts.values import as_numbers, stan_hint, viewed_as_numbers
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array

_MOST_EVIDENT_CHAINS = 16  # too few to be a fit's draws
# The bookkeeping columns of ArviZ, R's posterior and CmdStanPy.
_CHAIN_COLUMNS = ("chain", ".chain", "chain__")
_DRAW_COLUMNS = (".iteration", "iter__", "draw", ".draw", "draw__")
_DIVERGENCE_NAMES = ("diverging", "divergent__", "divergent")
_LOG_WEIGHT_NAMES = (LOG_WEIGHT, ".log_weight", "log_weights", "logweight", "logweights", "logwt")
_WEIGHT_NAMES = ("weight", "weights")
_STATISTIC_NAMES = frozenset(_DIVERGENCE_NAMES + _LOG_WEIGHT_NAMES + _WEIGHT_NAMES)

_Reader: TypeAlias = Callable[[Any, str], Array]  # `as_numbers`, or its form that makes no copy


def read_draws(fit: Any, shapes: Mapping[str, Shape] | None = None) -> Draws:
    """Read a fit's draws, matching them to the true variables by name.

    Parameters
    ----------
    fit : object
        A dict of arrays shaped ``(draws, *shape)`` or ``(chains, draws, *shape)``, ArviZ
        ``InferenceData``, an xarray ``DataTree`` or ``Dataset``, a DataFrame with columns such as
        ``mu[1]`` or ``mu.1``, or `Draws`. An entry ``log_weight`` weights the draws.
    shapes : dict of str to tuple, optional
        The shape of each true value. At least one of these names must be in the fit. Plain arrays
        need this unless it is clear which axes are chains and draws.

    Returns
    -------
    Draws
        All the fit's variables, also those with no true value.
    """
    return with_statistics(_read(fit, shapes or {}), shapes or {})


def view_draws(fit: Mapping[str, Any], shapes: Mapping[str, Shape]) -> Draws:
    """Read a dict of arrays as `read_draws` does, but share their memory where that is possible."""
    return with_statistics(_read_arrays(fit, shapes, viewed_as_numbers), shapes)


def with_statistics(draws: Draws, variables: Collection[str]) -> Draws:
    """Move divergences and weights to the sampler statistics, under one name each.

    A fit may have them anywhere, but not among these true `variables`.
    """
    if _STATISTIC_NAMES.isdisjoint(draws.arrays) and not draws.sample_stats:
        return draws
    layout = draws.n_chains, draws.n_draws
    scalars = {
        name: draws.arrays[name].reshape(layout)
        for name in _STATISTIC_NAMES.intersection(draws.arrays).difference(variables)
        if draws.arrays[name].size == math.prod(layout)
    }
    given, found = scalars | draws.sample_stats, {}
    if flags := [given[name] for name in _DIVERGENCE_NAMES if name in given]:
        found["diverging"] = draws.sample_stats.get("diverging", flags[0] > 0)
    if logs := [given[name] for name in _LOG_WEIGHT_NAMES if name in given]:
        if not np.isfinite(heaviest := logs[0].max()):
            raise InputError(
                f"The largest log weight is {heaviest}. Log weights must be numbers or -inf, and "
                "at least one must be finite."
            )
        found[LOG_WEIGHT] = logs[0]
    for name in given.keys() & {*_LOG_WEIGHT_NAMES, *(() if logs else _WEIGHT_NAMES)}:
        if given[name].size > 1 and given[name].min() >= 0 and abs(given[name].sum() - 1) < 1e-4:
            raise InputError(
                f"The fit's {name!r} sums to 1 over the draws, as plain weights do. To weight the "
                'draws, return their logarithms as "log_weight". Otherwise rename it.'
            )
    return Draws.from_checked(draws.arrays, draws.sample_stats | found)


def _read(fit: Any, shapes: Mapping[str, Shape]) -> Draws:
    if type(fit) is dict:
        return _read_arrays(fit, shapes)
    if isinstance(fit, Draws):
        return _conform(fit, shapes)
    if isinstance(fit, pd.DataFrame):
        return _conform(_read_table(fit, shapes), shapes)
    if type(fit).__module__.partition(".")[0] in ("arviz", "xarray"):
        return _conform(_read_labelled(fit), shapes)
    if isinstance(fit, Mapping):
        return _read_arrays(fit, shapes)
    raise InputError(
        f"Cannot read draws from {describe(fit)}. Return a dict of arrays by variable name "
        f"({listing(shapes)}), a DataFrame, ArviZ or xarray data, or Draws; "
        f"or convert the fit in the backend's to_draws.{stan_hint(fit)}"
    )


def _read_arrays(
    fit: Mapping[str, Any], shapes: Mapping[str, Shape], read: _Reader = as_numbers
) -> Draws:
    shapes = shapes or _evident_shapes(fit)
    if labels := _element_labels(fit, shapes):
        columns = {label: _by_chain(label, fit[label], (), read) for label in labels}
        _require_one_layout(columns)
        whole = {name: value for name, value in fit.items() if name not in columns}
        fit = whole | gather_elements(columns, shapes, shapes)
    shared = {n: _by_chain(n, fit[n], shapes[n], read) for n in _shared_names(fit, shapes)}
    _require_one_layout(shared)
    if len(shared) == len(fit):
        return Draws.from_checked(shared, {})
    layout = next(iter(shared.values())).shape[:2]
    others = _per_draw({name: fit[name] for name in fit if name not in shared}, layout, read)
    return Draws.from_checked(shared | others, {})


def _element_labels(fit: Mapping[str, Any], shapes: Mapping[str, Shape]) -> list[str]:
    """Return the entries that are elements of a true variable which the fit lacks as a whole."""
    lacking = shapes.keys() - fit.keys()
    others = (label for label in fit if isinstance(label, str) and label not in shapes)
    return [label for label in others if split_column(label)[0] in lacking] if lacking else []


def _require_one_layout(arrays: Mapping[str, Array]) -> None:
    if len({array.shape[:2] for array in arrays.values()}) > 1:
        Draws(arrays)  # raises the error that names the two variables


def _evident_shapes(fit: Mapping[str, Any]) -> dict[str, Shape]:
    shapes = {name: np.shape(value) for name, value in fit.items() if np.ndim(value)}
    layouts = {shape[:2] for shape in shapes.values()}
    layout: Shape = layouts.pop() if len(layouts) == 1 else ()
    has_chains = len(layout) == 2 and layout[0] <= layout[1]
    if not shapes or (has_chains and layout[0] > _MOST_EVIDENT_CHAINS):
        raise InputError(
            f"Cannot tell chains from draws in arrays shaped {shapes}. Give each variable's "
            "shape in shapes=, or return Draws."
        )
    return {name: shape[2 if has_chains else 1 :] for name, shape in shapes.items()}


def _shared_names(fit: Mapping[str, Any], shapes: Mapping[str, Shape]) -> list[str]:
    names = [name for name in shapes if name in fit]
    if shapes and not names:
        raise InputError(
            f"The fit shares no variable with the truth. The fit has: {listing(fit)}. "
            f"The datasets have: {listing(shapes)}. Variables match by name."
        )
    return names


def _by_chain(name: str, value: Any, shape: Shape, read: _Reader) -> Array:
    """Give a plain array the layout (chains, draws, *shape)."""
    array = read(value, f"The draws of {name!r}")
    if math.prod(shape) == 1:
        leading = array.shape
        while len(leading) > 1 and leading[-1] == 1:
            leading = leading[:-1]
    else:
        leading = array.shape[: -len(shape)] if array.shape[-len(shape) :] == shape else ()
    if len(leading) == 1:
        leading = (1, *leading)
    if len(leading) == 2 and 0 < leading[0] <= leading[1]:
        return array.reshape(leading + shape)
    if len(leading) == 2 and 0 not in leading:
        hint = "That would be more chains than draws: is the array transposed?"
    elif array.ndim > len(shape) > 0 and sorted(array.shape[: len(shape)]) == sorted(shape):
        hint = "The array looks transposed: put the draws first."
    else:
        hint = "Check that the backend returns all its draws, and that no axes are transposed."
    axes = "".join(f", {size}" for size in shape)
    raise InputError(
        f"The draws of {name!r} have shape {array.shape}, but its true value has shape {shape}, "
        f"so they must be (draws{axes or ','}) or (chains, draws{axes}). {hint}"
    )


def _per_draw(
    values: Mapping[Any, Any], layout: Shape, read: _Reader = as_numbers
) -> dict[str, Array]:
    """Keep the entries with numbers for each draw; a fit may hold a run time or a message too."""
    kept = {}
    for name, value in values.items():
        with contextlib.suppress(InputError):
            array = read(value, name)
            if array.shape[:2] == layout:
                kept[str(name)] = array
            elif layout == (1, *array.shape[:1]):
                kept[str(name)] = array[None]
    return kept


def _conform(draws: Draws, shapes: Mapping[str, Shape]) -> Draws:
    """Check draws whose chains are known against the true shapes."""
    variables = dict(draws)
    labels = [label for label in _element_labels(draws, shapes) if draws[label].ndim == 2]
    variables |= gather_elements({label: variables.pop(label) for label in labels}, shapes, shapes)
    for name in _shared_names(variables, shapes):
        array, shape = variables[name], shapes[name]
        if array.shape[2:] != shape and not math.prod(array.shape[2:]) == math.prod(shape) == 1:
            raise InputError(
                f"The draws of {name!r} have shape {array.shape} as (chains, draws, ...), but its "
                f"true value has shape {shape}. Are axes missing or transposed?"
            )
        variables[name] = array.reshape(array.shape[:2] + shape)
    return Draws.from_checked(variables, draws.sample_stats)


def _read_labelled(fit: Any) -> Draws:
    if hasattr(fit, "to_dataset") and not hasattr(fit, "data_vars"):  # a DataArray
        fit = fit.to_dataset()
    posterior = fit.get("posterior", fit)
    variables = _by_named_axes(posterior)
    if not variables:
        raise InputError(
            "The fit needs a 'posterior' group, or numeric variables of its own, with a 'draw' "
            f"dimension. It holds: {listing(posterior)}."
        )
    statistics = _by_named_axes(fit["sample_stats"]) if "sample_stats" in fit else {}
    return Draws(variables, _per_draw(statistics, next(iter(variables.values())).shape[:2]))


def _by_named_axes(group: Any) -> dict[str, Array]:
    arrays = {}
    for name in getattr(group, "data_vars", ()):
        variable = group.variables[name]
        if "sample" in variable.dims and "draw" not in variable.dims:
            variable = _unstack(group[name])
        if "draw" in variable.dims and variable.dtype.kind in "biuf":
            axes = [axis for axis in ("chain", "draw") if axis in variable.dims]
            values = variable.transpose(*axes, ...).values
            arrays[name] = values if "chain" in axes else values[None]
    return arrays


def _unstack(array: Any) -> Any:
    """Recover the chains from what ``arviz.extract`` returns, unless it took a random subset."""
    index = array.indexes.get("sample")
    if isinstance(index, pd.MultiIndex) and len(index) == math.prod(index.levshape):
        return array.unstack("sample").variable
    variable = array.variable
    return type(variable)(["draw" if d == "sample" else d for d in variable.dims], variable.values)


def _read_table(table: pd.DataFrame, shapes: Mapping[str, Shape]) -> Draws:
    """Read a DataFrame with one row per draw."""
    levels = [name for name in table.index.names if name in _CHAIN_COLUMNS + _DRAW_COLUMNS]
    table = table.reset_index([name for name in levels if name not in table]) if levels else table
    if table.columns.has_duplicates or table.empty:
        repeated = listing(table.columns[table.columns.duplicated()])
        raise InputError(
            f"The fit's DataFrame must have rows and distinct columns, but it has shape "
            f"{table.shape} and these repeated columns: {repeated}."
        )
    chain = [name for name in _CHAIN_COLUMNS if name in table and name not in shapes]
    draw = [name for name in _DRAW_COLUMNS if name in table and name not in shapes]
    lengths = table[chain[0]].value_counts(dropna=False).tolist() if chain else [len(table)]
    if len(set(lengths)) > 1:
        raise InputError(f"The fit's chains must be equally long, not {listing(lengths)} draws.")
    if chain:  # without a chain column, draw numbers may restart and say nothing about order
        table = table.sort_values(chain[:1] + draw[:1], kind="stable")
    columns = {
        str(label): as_numbers(column.to_numpy(), f"Column {label!r}").reshape(len(lengths), -1)
        for label, column in table.items()
        if label not in chain + draw
        and (pd.api.types.is_numeric_dtype(column) or split_column(str(label))[0] in shapes)
    }
    statistics = [label for label in columns if label.endswith("__") and label not in shapes]
    sample_stats = {label.removesuffix("__"): columns.pop(label) for label in statistics}
    return Draws(gather_elements(columns, shapes, shapes), sample_stats)
