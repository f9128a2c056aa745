"""What an observed variable reads: an array, an expression of data, or data with missing values."""

from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.pytensorf import compile as compile_graph
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.type import RandomType

import sbcframe as sbc

from .graphs import NUMPY, shared_in, values_read

# Each takes an op's result, whether the unknown is its first input, and the other inputs.
_INVERSES: dict[type, Any] = {
    ps.Add: lambda result, first, *others: result - sum(others),
    ps.Mul: lambda result, first, *others: result / pt.mul(1, *others),
    ps.Sub: lambda result, first, other: result + other if first else other - result,
    ps.TrueDiv: lambda result, first, other: result * other if first else other / result,
    ps.Neg: lambda result, first: -result,
    ps.Log: lambda result, first: pt.exp(result),
    ps.Log1p: lambda result, first: pt.expm1(result),
    ps.Log2: lambda result, first: 2.0**result,
    ps.Log10: lambda result, first: 10.0**result,
    ps.Exp: lambda result, first: pt.log(result),
    ps.Sqrt: lambda result, first: result**2,
    ps.Cast: lambda result, first: result,
    ps.Identity: lambda result, first: result,
}


def observed_value(model: Any, rv: Any) -> Any:
    """Return what was given as a variable's ``observed=``, without PyMC's casts."""
    value = model.rvs_to_values[rv]
    while value.owner and isinstance(getattr(value.owner.op, "scalar_op", None), ps.Cast):
        value = value.owner.inputs[0]
    return value


def observed_data(model: Any, rv: Any) -> list[Any]:
    """Return what may hold a variable's observations, which a dataset must therefore replace.

    In an expression such as ``y / scale``, these are the named data with the most axes. The
    likeliest comes first: the leftmost of those that the model reads nowhere else.
    """
    value = observed_value(model, rv)
    shared = shared_in([value])
    if (
        isinstance(rv.owner.op, MinibatchRandomVariable)
        or not isinstance(value.type, TensorType)
        or any(isinstance(each.type, RandomType) for each in shared)
    ):
        raise sbc.InputError(
            f"{rv.name!r} observes a minibatch or a sparse matrix, which a dataset cannot replace. "
            "Give observed= an array or a pm.Data, with no total_size."
        )
    named = [each for each in _left_to_right(value) if each in shared and each.name]
    if not value.owner or not named:
        return [value]
    most_axes = max(each.ndim for each in named)
    read = values_read([*model.basic_RVs, *model.deterministics])
    return sorted((each for each in named if each.ndim == most_axes), key=read.__contains__)


def _left_to_right(variable: Any) -> list[Any]:
    if not variable.owner:
        return [variable]
    return list(dict.fromkeys(v for each in variable.owner.inputs for v in _left_to_right(each)))


def current_value(data: Any) -> NDArray[Any]:
    """Return the value of a shared variable, a constant or an expression of these."""
    if isinstance(data, SharedVariable):
        return np.asarray(data.get_value())
    return np.asarray(data.eval(mode=NUMPY) if data.owner else data.data)


def solve(expression: Any, unknown: Any, result: Any) -> Any:
    """Return the `unknown` at which `expression` equals `result`, or None if there is no rule."""
    while expression is not unknown:
        op, inputs = expression.owner.op, expression.owner.inputs
        paths = [i for i, each in enumerate(inputs) if unknown in values_read([each])]
        inverse = _INVERSES.get(type(op.scalar_op)) if isinstance(op, Elemwise) else None
        if isinstance(op, ViewOp):
            inverse = _INVERSES[ps.Identity]
        if isinstance(op, DimShuffle) and op.is_transpose:
            result = result.transpose(*np.argsort(op.shuffle))
        elif inverse and len(paths) == 1:
            others = [each for i, each in enumerate(inputs) if i not in paths]
            if unknown in ancestors(others):
                return None
            result = inverse(result, paths == [0], *others)
        else:
            return None
        expression = inputs[paths[0]]
    return result


class ObservedExpression:
    """Finds the data at which an expression such as ``y / scale`` has a simulated value."""

    def __init__(self, model: Any, rv: Any) -> None:
        data, drawn = observed_data(model, rv)[0], rv.type()
        solution = solve(observed_value(model, rv), data, drawn).astype(data.dtype)
        again = clone_replace(model.rvs_to_values[rv], {data: solution}, rebuild_strict=False)
        self._name, self.data_name = rv.name, data.name
        self._dtype = rv.dtype
        self._function = compile_graph([drawn], [solution, again], mode=NUMPY)

    def data_for(self, drawn: Any) -> Any:
        """Return the data that make the observed value equal `drawn`."""
        overflowed = np.isinf(drawn)
        finite = np.where(overflowed, 1, drawn).astype(self._dtype)
        with np.errstate(all="ignore"):
            data, again = self._function(finite)
        tolerance = np.sqrt(np.finfo(finite.dtype).eps) if finite.dtype.kind == "f" else 0
        if not np.allclose(again, finite, rtol=tolerance, atol=tolerance):
            raise sbc.InputError(
                f"No value of {self.data_name!r} makes the expression that {self._name!r} observes "
                "equal its simulated value. Observe the data themselves, or write a short "
                "simulator."
            )
        return np.where(overflowed, np.inf, data) if overflowed.any() else data


def missing_masks(model: Any) -> dict[str, NDArray[np.bool_]]:
    """Mark the missing values of each variable ``y`` that PyMC imputes.

    PyMC splits it into ``y_observed`` and ``y_unobserved``, which the deterministic ``y`` joins.
    """
    masks = {}
    observed, free = ({rv.name: rv for rv in rvs} for rvs in (model.observed_RVs, model.free_RVs))
    for joined in model.deterministics:
        seen = observed.get(f"{joined.name}_observed")
        unseen = free.get(f"{joined.name}_unobserved")
        if seen is not None and unseen is not None:
            masks[joined.name] = _mask_of(joined, seen)
    return masks


def _mask_of(joined: Any, seen: Any) -> NDArray[np.bool_]:
    """Read the mask from the join's last step, which writes the observed part."""
    write = next(v.owner for v in ancestors([joined]) if v.owner and seen in v.owner.inputs)
    blank, _, *indices = write.inputs
    shape, *positions = map(current_value, [blank.shape, *indices])
    mask = np.ones(shape, bool)
    mask[tuple(positions)] = False
    return mask
