"""Drawing counts whose rate is too large for NumPy, so that they can be reported as infinite."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import node_rewriter, rewrite_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.random.basic import NegBinomialRV, PoissonRV
from pytensor.tensor.rewriting.ofg import inline_ofg_node

_LARGEST = 9.2e18  # just under NumPy's largest rate, and the largest int64
_OVERFLOW = np.int64(9.21e18)


def overflows(value: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the counts that stand for a number too large to hold."""
    if value.dtype.kind != "i":
        return np.zeros(value.shape, bool)
    return np.asarray(np.abs(value.astype(float)) > _LARGEST)


def marking_overflow(outputs: Sequence[Any]) -> list[Any]:
    """Return the graph with counts that `overflows` marks, where NumPy would raise an error."""
    rewrite = in2out(_inline, _widen)
    return list(rewrite_graph(outputs, include=[], custom_rewrite=rewrite, clone=True))


def _poisson(rng: np.random.Generator, rate: Any, size: Any) -> NDArray[Any]:
    too_large = rate > _LARGEST
    return np.where(too_large, _OVERFLOW, rng.poisson(np.where(too_large, 0, rate), size))


class _WidePoisson(PoissonRV):  # type: ignore[misc]
    @classmethod
    def rng_fn(cls, rng: np.random.Generator, rate: Any, size: Any) -> Any:
        return _poisson(rng, rate, size)


class _WideNegativeBinomial(NegBinomialRV):  # type: ignore[misc]
    @classmethod
    def rng_fn(cls, rng: np.random.Generator, n: Any, p: Any, size: Any) -> Any:
        # NumPy draws it as this mixture too, but refuses by the mean and not by the draw.
        with np.errstate(all="ignore"):
            rate = rng.gamma(n, np.minimum((1 - p) / p, np.finfo(float).max), size)
        return _poisson(rng, rate, size)


_WIDE: dict[type, Any] = {PoissonRV: _WidePoisson, NegBinomialRV: _WideNegativeBinomial}


@node_rewriter([OpFromGraph])  # type: ignore[untyped-decorator]
def _inline(fgraph: Any, node: Any) -> Any:
    """Open up mixtures and other compound distributions, to reach the counts inside."""
    if isinstance(node.op, TruncatedRV) and type(node.op.base_rv_op) in _WIDE:
        return _inline_truncated(node)
    return inline_ofg_node(node)


def _inline_truncated(node: Any) -> list[Any]:
    """Give a truncated count, which PyMC draws in a loop, a small rate wherever it overflows."""
    *first, last, lower, upper = node.inputs
    if isinstance(node.op.base_rv_op, PoissonRV):
        rate, harmless = last, lower + 1
    else:  # the bound above which NumPy refuses a negative binomial
        n = first[-1]
        rate, harmless = (1 - last) / last * (n + 10 * pt.sqrt(n)), n / (n + lower + 1)
    too_large = (rate > _LARGEST) & pt.isinf(upper)
    safe = pt.where(too_large, harmless, last).astype(last.dtype)
    drawn, *streams = inline_ofg_node(node.op.make_node(*first, safe, lower, upper))
    return [pt.where(too_large, _OVERFLOW, drawn).astype(drawn.dtype), *streams]


@node_rewriter(list(_WIDE))  # type: ignore[untyped-decorator]
def _widen(fgraph: Any, node: Any) -> Any:
    wide = _WIDE.get(type(node.op))
    return wide and wide(dtype=node.op.dtype).make_node(*node.inputs).outputs
