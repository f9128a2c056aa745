"""Equivalent models with other graphs: without named axes, or with constants turned into data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.compile.ops import ViewOp
from pytensor.graph import Constant, Variable, clone_replace, node_rewriter, rewrite_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Pow
from pytensor.tensor import TensorConstant
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.xtensor.basic import xtensor_from_tensor
from pytensor.xtensor.type import XTensorType

import sbcframe as sbc

from .graphs import shared_in
from .observed import observed_value

_ELEMENTWISE = {"log": transforms.log, "logodds": transforms.logodds}
_MOST_AXES = 4  # a longer array of integers is data, and not a shape


def without_named_axes(model: Any) -> Any:
    """Turn the variables of ``pymc.dims`` into ordinary tensors. Other models stay as they are."""
    if not any(isinstance(each.type, XTensorType) for each in ancestors(_outputs(model))):
        return model
    return _rebuilt(model, _lowered, _plain_transform)


def with_constants_as_data(model: Any, *, any_size: bool) -> Any:
    """Replace the constants that may come from a dataset by named data with the same values.

    With `any_size`, that includes single numbers, and the arrays' lengths are left open.
    """
    observed = {observed_value(model, rv) for rv in model.observed_RVs}

    def convert(outputs: list[Any]) -> list[Any]:
        variables = list(ancestors(outputs))
        fixed = observed.union(*(_structural_inputs(v.owner) for v in variables if v.owner))
        data: dict[Any, Any] = {}
        for each in variables:
            if isinstance(each, TensorConstant) and each not in fixed:
                value = each.data
                is_array = value.size != 1
                if _may_vary(value) and (any_size or is_array):
                    shape = [None if any_size and n != 1 else n for n in value.shape]
                    data[each] = pytensor.shared(value, f"constant_{len(data)}__", shape=shape)
        return list(clone_replace(outputs, data, rebuild_strict=False))

    return _rebuilt(model, convert, lambda transform, old, new: transform)


def _may_vary(value: Any) -> bool:
    """Leave alone what PyMC simplifies: a lone 0 or 1, and the infinite bounds that mean none."""
    if value.size == 1 and value.item() in (0, 1):
        return False
    return not (np.isnan(value).any() or (value.size and np.isinf(value).all()))


def _structural_inputs(node: Any) -> list[Any]:
    """Return the inputs that say what an op does: exponents, sizes, axes and slices."""
    op, inputs = node.op, node.inputs
    if isinstance(op, Elemwise):
        if not isinstance(op.scalar_op, Pow):
            return []
        exponent = inputs[1]
        is_expanded = exponent.owner and isinstance(exponent.owner.op, DimShuffle)
        exponent = exponent.owner.inputs[0] if is_expanded else exponent
        return [exponent] if exponent.ndim == 0 else []
    if isinstance(op, RandomVariable):
        return [op.size_param(node)]
    if isinstance(op, DimShuffle) or type(op).__name__.startswith("Advanced"):
        return []
    arrays = [each for each in inputs if isinstance(each, TensorConstant)]
    return [
        each for each in arrays if each.data.dtype.kind in "iu" and each.data.size <= _MOST_AXES
    ]


def _lowered(outputs: list[Any]) -> list[Any]:
    data = {
        old: xtensor_from_tensor(_plain_data(old), dims=old.type.dims)
        for old in ancestors(outputs)
        if isinstance(old.type, XTensorType) and not old.owner
    }
    outputs = clone_replace(outputs, data, rebuild_strict=False)
    tensors = [each.values if isinstance(each.type, XTensorType) else each for each in outputs]
    tensors = rewrite_graph(tensors, include=[], custom_rewrite=in2out(_view_as_tensor))
    lowered: list[Any] = rewrite_graph(tensors, include=["lower_xtensor"])
    for each in ancestors(lowered):
        if isinstance(each.type, XTensorType):
            raise sbc.InputError(
                f"The model's {each} from pymc.dims has no form as an ordinary tensor. Write that "
                "part with the distributions of pymc itself, and dims=."
            )
    return lowered


@node_rewriter([ViewOp])  # type: ignore[untyped-decorator]
def _view_as_tensor(fgraph: Any, node: Any) -> Any:
    """Move the op that marks a deterministic onto a tensor, which PyTensor's lowering does not."""
    (value,) = node.inputs
    if not isinstance(value.type, XTensorType):
        return None
    return [xtensor_from_tensor(node.op(value.values), dims=value.type.dims)]


def _plain_data(data: Any) -> Any:
    if isinstance(data, Constant):
        return pt.constant(data.data)
    return pytensor.shared(np.asarray(data.get_value()), data.name, shape=data.type.shape)


def _plain_transform(transform: Any, old: Any, new: Any) -> Any:
    """Return the counterpart for tensors of a transform from ``pymc.dims``."""
    if transform is None or not isinstance(old.type, XTensorType):
        return transform
    if type(transform).__module__.startswith("pymc."):
        name, dims = transform.name, old.type.dims
        if name in _ELEMENTWISE:
            return _ELEMENTWISE[name]
        if name == "zerosum":
            return transforms.ZeroSumTransform([dims.index(d) - len(dims) for d in transform.dims])
        if name == "interval" and transform.lower.ndim == transform.upper.ndim == 0:
            bounds = float(transform.lower.data), float(transform.upper.data)
            return transforms.Interval(*(bound if np.isfinite(bound) else None for bound in bounds))
        default = transforms._default_transform(new.owner.op, new)
        if name != "interval" and name == getattr(default, "name", None):
            return default
    raise sbc.InputError(
        f"The transform {transform.name!r} of {old.name!r} from pymc.dims has no form for ordinary "
        "tensors. Write that variable with the distribution of pymc itself, and dims=."
    )


def _outputs(model: Any) -> list[Any]:
    values = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    return [*model.basic_RVs, *model.deterministics, *model.potentials, *values]


def _rebuilt(
    model: Any,
    convert: Callable[[list[Any]], list[Any]],
    convert_transform: Callable[[Any, Any, Any], Any],
) -> Any:
    """Make a model with the same names and dims from a converted copy of all its graphs."""
    starts = {
        rv: start if isinstance(start, Variable) else pt.as_tensor(np.asarray(start, rv.dtype))
        for rv, start in model.rvs_to_initial_values.items()
        if start is not None and not isinstance(start, str)
    }
    old = [*_outputs(model), *starts.values()]
    new = dict(zip(old, convert(old), strict=True))
    result = pm.Model(model=None, check_bounds=model.check_bounds)
    for rv in model.basic_RVs:
        result.register_rv(
            new[rv],
            rv.name,
            observed=new[model.rvs_to_values[rv]] if rv in model.observed_RVs else None,
            default_transform=None,
            transform=convert_transform(model.rvs_to_transforms[rv], rv, new[rv]),
            initval=new[starts[rv]] if rv in starts else model.rvs_to_initial_values.get(rv),
        )
    for group, variables in (
        (result.deterministics, model.deterministics),
        (result.potentials, model.potentials),
    ):
        for variable in variables:
            copy = (
                new[variable].copy() if new[variable].name in result.named_vars else new[variable]
            )
            copy.name = variable.name
            group.append(copy)
            result.add_named_variable(copy)
    for data in shared_in(list(new.values())):
        if data.name in model.named_vars and data.name not in result.named_vars:
            result.add_named_variable(data)
    result.dim_lengths.update(model.dim_lengths)
    result.named_vars_to_dims.update(
        {name: dims for name, dims in model.named_vars_to_dims.items() if name in result.named_vars}
    )
    return result
