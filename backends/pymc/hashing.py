"""What determines a model's fits, in a form that is the same for each build and process.

The log density is hashed, and not the model's own graph. It holds the transforms and the code of
custom distributions, and leaves out how data are simulated.
"""

from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

import pymc as pm
import pytensor
from pymc.initial_point import make_initial_point_expression
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Op, Type, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType
from pytensor.tensor.random.type import RandomType

from .graphs import shared_in

# What an op with an inner graph has besides it: a scan's layout, and hand-written gradients.
_INNER_SETTINGS = (
    *("info", "truncate_gradient", "is_while"),
    *("pullback_overrides", "lop_overrides", "grad_overrides"),
)
_LABELS_AND_CACHES = ("name", "__doc__", "ufunc", "nfunc", "gufunc")


def model_content(model: Any) -> dict[str, Any]:
    """Describe a model from `copy_model`, without the values or sizes of what it observes."""
    return _content(model, _graph)


def model_structure(model: Any) -> dict[str, Any]:
    """Describe what is compiled for a model, without any data, in a form that is quick to hash."""
    return _content(model, _packed_graph) | {"fixed data": None}


def _content(model: Any, describe: Callable[[Any, Any], Any]) -> dict[str, Any]:
    starts = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    graphs = {
        "log density": model.logp(sum=False),
        "deterministics": model.unobserved_value_vars,
        "initial values": starts,
    }
    observed = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    data = [
        (shared.name, shared.get_value())
        for shared in shared_in([output for graph in graphs.values() for output in graph])
        if not isinstance(shared.type, RandomType) and shared not in observed.values()
    ]
    return {
        **{name: describe(outputs, model.value_vars) for name, outputs in graphs.items()},
        "fixed data": data,
        "variable names": [variable.name for variable in model.unobserved_value_vars],
        "observed names": {name: value.name for name, value in observed.items()},
        # These choose PyMC's step methods.
        "distributions": [type(rv.owner.op).__name__ for rv in model.free_RVs],
        "check_bounds": model.check_bounds,
        "PyMC version": pm.__version__,
        "PyTensor version": pytensor.__version__,
    }


def _graph(outputs: Sequence[Any], inputs: Sequence[Any] = ()) -> Any:
    """List a graph's variables, which refer to each other by position."""
    positions = {variable: i for i, variable in enumerate(ancestors(outputs))}
    rows = []
    for variable in positions:
        source: Any = None
        if node := variable.owner:
            source = hashable(node.op), [positions[each] for each in node.inputs], variable.index
        elif isinstance(variable, Constant):
            source = hashable(variable.data)
        elif isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType):
            source = variable.name
        rows.append((hashable(variable.type), source))
    return rows, [positions.get(each) for each in inputs], [positions[each] for each in outputs]


def _packed_graph(outputs: Sequence[Any], inputs: Sequence[Any]) -> Any:
    """Say what `_graph` does as one string, with a table of the ops and other objects in it."""
    positions = {variable: i for i, variable in enumerate(ancestors(outputs))}
    table: dict[int, tuple[int, Any]] = {}

    def entry(value: Any) -> int:
        return table.setdefault(id(value), (len(table), value))[0]

    rows = []
    for variable in positions:
        kind = variable.type
        source: Any = None
        is_dense = type(kind) is TensorType
        if node := variable.owner:
            source = entry(node.op), [positions[each] for each in node.inputs], variable.index
        elif isinstance(variable, Constant):
            data = variable.data
            source = (data.shape, data.tobytes()) if is_dense else entry(data)
        elif isinstance(variable, SharedVariable) and not isinstance(kind, RandomType):
            source = variable.name
        rows.append(((kind.dtype, kind.shape) if is_dense else entry(kind), source))
    ends = [positions.get(each) for each in inputs], [positions[each] for each in outputs]
    return repr((rows, ends)), [hashable(value) for _, value in table.values()]


def hashable(value: Any) -> Any:
    """Replace PyTensor's objects by what the default hash takes, which reads users' code."""
    if isinstance(value, Variable):
        shared = [each for each in shared_in([value]) if not isinstance(each.type, RandomType)]
        return _graph([value]), [each.get_value() for each in shared]
    if isinstance(value, Op | Type) and not hasattr(value, "hash_for_cache"):
        return type(value), hashable(_properties(value)), _inner_graph(value)
    if isinstance(value, MethodType) and isinstance(value.__self__, Op):
        return value.__func__
    if isinstance(value, Mapping):
        return [(key, hashable(item)) for key, item in value.items()]
    if type(value) in (list, tuple):
        return [hashable(item) for item in value]
    return value


def _inner_graph(op: Any) -> Any:
    if not isinstance(op, HasInnerGraph):
        return None
    return _graph(op.inner_outputs, op.inner_inputs)


def _properties(op: Any) -> dict[str, Any]:
    declared = {name: getattr(op, name) for name in getattr(op, "__props__", ())}
    if isinstance(op, HasInnerGraph):
        return declared | {name: getattr(op, name, None) for name in _INNER_SETTINGS}
    # A user's op may read attributes that its __props__ omit, so all of them count.
    if declared and type(op).__module__.startswith(("pymc.", "pytensor.")):
        return declared
    ignored = _LABELS_AND_CACHES if type(op).__module__.startswith("pytensor.") else ()
    return declared | {name: item for name, item in sorted(vars(op).items()) if name not in ignored}
