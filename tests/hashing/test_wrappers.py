import cloudpickle
import numpy as np
import pytest

from sbcframe.errors import HashError
from sbcframe.hashing import data_digest, find_generators, fingerprint

pytestmark = pytest.mark.engine

JAX = [
    "jax.jit(f)",
    "jax.vmap(f)",
    "jax.jit(jax.vmap(jax.grad(f)))",
    "jax.checkpoint(f)",
    "jax.custom_jvp(f)",
    "jax.tree_util.Partial(f)",
]
NUMBA = ["numba.njit(f)"]


def source(wrapper, k, doc=""):
    library = wrapper.partition(".")[0]
    pytest.importorskip(library)
    return f"import {library}\nK = {k}\ndef f(x):\n    {doc}\n    return x * K\nobj = {wrapper}"


@pytest.mark.parametrize("wrapper", JAX + NUMBA)
def test_a_wrapper_counts_by_its_function(load, wrapper):
    first = fingerprint(load(source(wrapper, 1)))
    assert fingerprint(load(source(wrapper, 1, "'Text.'"))) == first
    assert fingerprint(load(source(wrapper, 2))).digest != first.digest


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("jax.jit(f)", "jax.jit(f, static_argnums=0)"),
        ("jax.vmap(f)", "jax.vmap(f, in_axes=1)"),
        ("jax.grad(f)", "jax.value_and_grad(f)"),
        ("numba.njit(f)", "numba.njit(f, fastmath=True)"),
    ],
)
def test_options_count(load, one, other):
    assert fingerprint(load(source(one, 1))).digest != fingerprint(load(source(other, 1))).digest


def test_compiling_and_pickling_leave_the_hash(load):
    obj = load("__name__ = '__main__'\n" + source("jax.jit(jax.vmap(f))", 2))
    before = fingerprint(obj)
    assert obj(np.ones(2))[0] == 2
    assert fingerprint(obj) == before
    assert fingerprint(cloudpickle.loads(cloudpickle.dumps(obj))) == before


def test_jax_arrays_keys_and_precision_count():
    jax = pytest.importorskip("jax")

    def values():
        arrays = [jax.numpy.full(2, k, t) for k in (0, 1) for t in ("float32", "bfloat16", "int32")]
        return [*arrays, jax.random.key(0), jax.random.key(1)]

    assert len(set(map(data_digest, values()))) == 8
    assert list(map(data_digest, values())) == list(map(data_digest, values()))
    with jax.enable_x64(True):
        double = fingerprint(jax.numpy.exp)
    with jax.enable_x64(False):
        single = fingerprint(jax.numpy.exp)
    assert {name for name, _ in double.parts.items() ^ single.parts.items()} == {"jax_enable_x64"}


@pytest.mark.slow
def test_a_pymc_model_is_refused_and_keeps_its_generators():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        mu = pm.Normal("mu")
    held = {"model": model, "mu": mu, "rng": np.random.default_rng()}
    assert list(find_generators(held)) == ["self['rng']"]
    with pytest.raises(HashError, match=r"self\['model'\].*Model.*hash_for_cache"):
        fingerprint(held)
