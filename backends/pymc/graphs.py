"""Reading PyTensor graphs, and evaluating them on many draws at once."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor
from numpy.typing import NDArray
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import compile as compile_graph
from pytensor.compile import SharedVariable
from pytensor.graph import rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor import TensorType
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i

Arrays = dict[str, NDArray[Any]]

NUMPY = "FAST_COMPILE"  # ready at once: for what is called a few times per fit
NUMBA = "NUMBA"  # seconds to compile: for what is called thousands of times
_ELEMENTS_PER_CALL = 2**16
_INVALID_IS_IMPOSSIBLE = in2out(local_check_parameter_to_ninf_switch)


@contextmanager
def graph_config(float_type: str) -> Iterator[None]:
    """Build, compile and run graphs so that every process gets the same numbers.

    With fast math, new Numba code rounds otherwise than the same code from PyTensor's cache.
    """
    with pytensor.config.change_flags(floatX=float_type, numba__fastmath=False):
        yield


def shared_in(outputs: Sequence[Any]) -> list[Any]:
    """Return the shared variables of a graph, in an order that depends only on the graph."""
    return [variable for variable in ancestors(outputs) if isinstance(variable, SharedVariable)]


def values_read(outputs: Sequence[Any], blockers: Collection[Any] = ()) -> set[Any]:
    """Return the variables whose values, and not only whose shapes, reach `outputs`."""

    def inputs(variable: Any) -> Any:
        node = variable.owner
        stops = node is None or variable in blockers or isinstance(node.op, Shape | Shape_i)
        return () if stops else node.inputs

    return set(walk(outputs, inputs))


class VectorizedGraph:
    """A graph of one draw, compiled for arrays with a leading draw axis.

    It runs on NumPy, unless that would loop in Python, which can take 100 times as long.
    """

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any], mode: str = NUMPY) -> None:
        self._dtypes = {variable.name: variable.dtype for variable in inputs}
        self._data = shared_in(outputs)
        self._ndims = [output.ndim for output in outputs]
        # One draw with an invalid parameter gets -inf, and must not pass that on to the others.
        outputs = rewrite_graph(outputs, include=[], custom_rewrite=_INVALID_IS_IMPOSSIBLE)
        many = {one: TensorType(one.dtype, (None, *one.type.shape))() for one in inputs}
        graph = list(many.values()), vectorize_graph(outputs, many)
        self._function = compile_graph(*graph, mode=mode, on_unused_input="ignore")
        if mode == NUMPY and _loops_over_draws(self._function.maker.fgraph, len(many)):
            self._function = compile_graph(*graph, mode=NUMBA, on_unused_input="ignore")

    def __call__(self, draws: Mapping[str, Any]) -> list[NDArray[Any]]:
        inputs = [np.asarray(draws[name], dtype) for name, dtype in self._dtypes.items()]
        sizes = [np.size(data.get_value(borrow=True)) for data in self._data]
        # Blocks keep the (draws, observations) temporaries small.
        step = max(1, _ELEMENTS_PER_CALL // max(1, *sizes, *(array[0].size for array in inputs)))
        with np.errstate(all="ignore"):
            blocks = [
                self._block([array[start : start + step] for array in inputs])
                for start in range(0, len(inputs[0]), step)
            ]
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    def _block(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        # An output that reads no draw comes back without the draw axis.
        return [
            np.broadcast_to(value, (len(inputs[0]), *value.shape[value.ndim - ndim :]))
            for value, ndim in zip(self._function(*inputs), self._ndims, strict=True)
        ]


def _loops_over_draws(fgraph: Any, n_inputs: int) -> bool:
    """Tell whether the draws, which are the first inputs, reach an array op that NumPy lacks."""
    varying = set(fgraph.inputs[:n_inputs])
    for node in fgraph.toposort():
        op = node.op
        if varying.isdisjoint(node.inputs) or isinstance(op, Shape | Shape_i):
            continue
        varying.update(node.outputs)
        if isinstance(op, Blockwise) and not (op.gufunc_spec or hasattr(op.core_op, "gufunc_spec")):
            return True
        if isinstance(op, Elemwise) and not all(node.outputs[0].broadcastable[1:]):
            _, n_arguments, _ = getattr(op.scalar_op, "nfunc_spec", None) or (None, None, None)
            if n_arguments != len(node.inputs):
                return True
    return False
