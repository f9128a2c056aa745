"""Private copies of a user's model, in which each observed value is a replaceable input."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV, _support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import _logcdf, _logprob
from pymc.model.fgraph import deepcopy_shared_variable
from pytensor.compile import SharedVariable
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Constant, Variable, clone_replace
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType
from pytensor.tensor.random.type import RandomType

import sbcframe as sbc

from .graphs import Arrays, graph_config, shared_in
from .hashing import model_content
from .observed import current_value, missing_masks, observed_data, observed_value
from .rebuilding import without_named_axes

_DISPATCHERS = (_logprob, _logcdf, _support_point)


class ModelSnapshot:
    """A model as it was when a generator or backend was made. It never changes."""

    def __init__(self, model: Any, deterministics: Collection[str] | None = None) -> None:
        if not isinstance(model, pm.Model):
            raise sbc.InputError(
                f"model must be a pymc.Model, not {type(model).__name__}. Only PyMCBackend also "
                "takes a function that builds one. For a Bambi model, use sbcframe_backends.bambi."
            )
        if not model.free_RVs:
            raise sbc.InputError("The model has no free variables, so there is nothing to rank.")
        self.model = copy_model(without_named_axes(model), deterministics)
        self.missing = missing_masks(model)
        # Data that each dataset must give, with the numbers that stand for their labels.
        self.codes: dict[str, Mapping[str, int]] = {}
        self.custom_code = CustomCode([*self.model.named_vars.values()])
        self.float_type = pytensor.config.floatX
        self.constants = {
            name: variable.data
            for name, variable in model.named_vars.items()
            if isinstance(variable, Constant) and variable not in model.values_to_rvs
        }

    def config(self) -> AbstractContextManager[None]:
        """Build, compile and run graphs as the process that made the model would."""
        return graph_config(self.float_type)

    def hash_for_cache(self) -> dict[str, Any]:
        with self.config():
            return model_content(self.model) | {"floatX": self.float_type}

    def __deepcopy__(self, memo: object) -> Self:
        return self


def copy_model(
    model: Any,
    deterministics: Collection[str] | None = None,
    rename: Mapping[str, str] = MappingProxyType({}),
) -> Any:
    """Copy a model, with zeros for its observed values and without its coordinates.

    In the copy, the observed values and other named data are the only shared tensors.
    """
    kept = _chosen(model.deterministics, deterministics)
    old = [*model.basic_RVs, *kept, *model.potentials, *initial_values(model)]
    if any(not isinstance(variable.type, TensorType) for variable in old):
        raise sbc.InputError("The model has variables that are not dense tensors. Convert them.")
    sources = {rv: observed_data(model, rv)[0] for rv in model.observed_RVs}
    values = {rv: observed_value(model, rv) for rv in sources}
    expressions = [value for rv, value in values.items() if value is not sources[rv]]
    inputs = _new_inputs(model, old + expressions, sources)
    copies = clone_replace(old + expressions, inputs, rebuild_strict=False)
    new = inputs | dict(zip(old + expressions, copies, strict=True))
    _make_portable(copies)
    for rv, source in sources.items():
        others = [variable for variable in old if variable is not rv]
        if isinstance(source, Constant) and rv not in ancestors(others):
            new[rv] = _sized_like(new[rv], inputs[source])

    copy = pm.Model(model=None, check_bounds=model.check_bounds)
    for rv in model.basic_RVs:
        start, transform = model.rvs_to_initial_values.get(rv), model.rvs_to_transforms[rv]
        copy.register_rv(
            new[rv],
            rename.get(rv.name, rv.name),
            observed=new[values[rv]] if rv in values else None,
            default_transform=None,
            transform=transform,
            initval=new[start] if isinstance(start, Variable) else start,
        )
    for group, variables in (copy.deterministics, kept), (copy.potentials, model.potentials):
        for variable in variables:
            new[variable].name = variable.name
            group.append(new[variable])
            copy.add_named_variable(new[variable])
    return copy


def data_of(model: Any) -> Arrays:
    """Return a model's observed values and other named data, as a dataset for its copy."""
    graph = [*model.basic_RVs, *model.deterministics, *model.potentials, *initial_values(model)]
    graph += [model.rvs_to_values[rv] for rv in model.observed_RVs]
    lengths = set(model.dim_lengths.values())
    named = [s for s in shared_in(graph) if s.name and not isinstance(s.type, RandomType)]
    data = {shared.name: current_value(shared) for shared in named if shared not in lengths}
    for rv in model.observed_RVs:
        source = observed_data(model, rv)[0]
        data[_input_name(rv, source)] = current_value(source)
    return data


def initial_values(model: Any) -> list[Any]:
    """Return the initial values that are graphs."""
    return [start for start in model.rvs_to_initial_values.values() if isinstance(start, Variable)]


def _input_name(rv: Any, source: Any) -> str:
    return str(source.name if isinstance(source, SharedVariable) and source.name else rv.name)


def _sized_like(rv: Any, data: Any) -> Any:
    """Free a variable from the size that it took from an observed array, where PyMC can."""
    op = rv.owner.op
    # The density of a resized CustomDist cannot be derived, and an imputed part has no size.
    if isinstance(op, CustomSymbolicDistRV | PartialObservedRV) or not hasattr(op, "ndim_supp"):
        return rv
    try:
        return change_dist_size(rv, tuple(data.shape)[: rv.ndim - op.ndim_supp])
    except NotImplementedError:  # data of another size then get an error when they are loaded
        return rv


def _chosen(deterministics: Sequence[Any], names: Collection[str] | None) -> list[Any]:
    offered = [variable.name for variable in deterministics]
    if names is not None and (isinstance(names, str) or not set(names) <= set(offered)):
        raise sbc.InputError(f"deterministics must be a list of some of {offered}, not {names!r}.")
    return [variable for variable in deterministics if names is None or variable.name in names]


def _new_inputs(model: Any, outputs: list[Any], sources: Mapping[Any, Any]) -> dict[Any, Any]:
    """Map the observed values and the shared variables to their replacements."""
    inputs = {}
    for rv, source in sources.items():
        is_whole = source is observed_value(model, rv)
        dtype = rv.dtype if is_whole or rv.dtype.startswith("float") else source.dtype
        zeros = np.zeros(current_value(source).shape, dtype)
        inputs[source] = pytensor.shared(zeros, _input_name(rv, source))
    lengths = set(model.dim_lengths.values())
    for old in shared_in(outputs):
        if old not in inputs:
            is_input = isinstance(old.type, RandomType) or (old.name and old not in lengths)
            inputs[old] = deepcopy_shared_variable(old) if is_input else _constant(old)
    # A named dimension takes its length from the data that have it, so that datasets may resize it.
    for name, dims in model.named_vars_to_dims.items():
        data: Any = inputs.get(sources.get(model[name], model[name]))
        for axis, dim in enumerate(dims if isinstance(data, SharedVariable) else ()):
            length: Any = inputs.get(model.dim_lengths.get(dim))
            if isinstance(length, Constant) and length.data == data.get_value().shape[axis]:
                inputs[model.dim_lengths[dim]] = data.shape[axis].astype(length.dtype)
    return inputs


def _constant(shared: Any) -> Any:
    return shared.type.make_constant(shared.get_value())


class CustomCode:
    """The user's code in a graph, held where a run looks for modules to send to its workers.

    The density of a custom distribution is in PyMC's registries, which pickle leaves behind, so
    unpickling this registers it again.
    """

    def __init__(self, outputs: Sequence[Any]) -> None:
        ops = list(_ops(outputs))
        kinds = dict.fromkeys(kind for op in ops for kind in type(op).__mro__[:-1])
        self.classes = [kind for kind in kinds if not _is_built_in(kind)]
        self.functions = [_arguments(op)[0] for op in ops if isinstance(op, FromFunctionOp)]
        self.registered = [
            (position, kind, dispatcher.registry[kind])
            for kind in self.classes
            for position, dispatcher in enumerate(_DISPATCHERS)
            if kind in dispatcher.registry
        ]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for position, kind, function in self.registered:
            _DISPATCHERS[position].register(kind, function)


class _PortableFunctionOp(FromFunctionOp):  # type: ignore[misc]
    """PyTensor pickles a wrapped function by name, and a worker lacks the names in a script."""

    def __reduce__(self) -> Any:
        return type(self), _arguments(self)

    def hash_for_cache(self) -> Any:
        return _arguments(self)[0]


def _make_portable(outputs: Sequence[Any]) -> None:
    """Swap, in place, the ops that ``pytensor.wrap_py`` made for ones that workers can load."""
    for variable in ancestors(outputs):
        if variable.owner and type(variable.owner.op) is FromFunctionOp:
            variable.owner.op = _PortableFunctionOp(*_arguments(variable.owner.op))


def _arguments(op: Any) -> tuple[Any, ...]:
    return op._FromFunctionOp__fn, op.itypes, op.otypes, op._FromFunctionOp__infer_shape


def _ops(outputs: Sequence[Any]) -> Iterator[Any]:
    for variable in ancestors(outputs):
        if variable.owner:
            yield variable.owner.op
            if isinstance(variable.owner.op, HasInnerGraph):
                yield from _ops(variable.owner.op.inner_outputs)


def _is_built_in(kind: type) -> bool:
    importable = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    return importable and kind.__module__.startswith(("pymc.", "pytensor."))
