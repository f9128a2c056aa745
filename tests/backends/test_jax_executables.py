import sys

import numpy as np
import pytest

pytestmark = [
    pytest.mark.engine,
    pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME"),
]
jax = pytest.importorskip("jax")

from sbcframe_backends.jax_common import executables  # noqa: E402
from sbcframe_backends.jax_common.compiled import Compiled  # noqa: E402

DATA = {"a": np.arange(3.0), "b": 10 + np.arange(3.0)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "sbcframe" / "jax"


def value(function):
    return Compiled(lambda _, data: function(data)).bind((), DATA).run(()).tolist()


def solved(data):
    return jax.numpy.linalg.solve(jax.numpy.diag(data["b"]), data["a"])


def test_stored_code_is_loaded_and_not_compiled(monkeypatch):
    first = value(solved)
    monkeypatch.setattr(jax.stages.Lowered, "compile", None)
    assert value(solved) == first


def test_programs_that_look_alike_are_kept_apart():
    assert [value(lambda data, name=name: data[name] + 1) for name in "ab"] == [
        [1, 2, 3],
        [11, 12, 13],
    ]
    for middle in 1, 2:
        constant = np.where(np.arange(100_000) == 50_000, middle, 0)
        assert value(lambda data, constant=constant: (constant * data["a"][1]).sum()) == middle
    for factor in 1, 2:
        shape = jax.ShapeDtypeStruct((3,), np.float32)

        def called_back(data, factor=factor, shape=shape):
            return jax.pure_callback(lambda a: a * factor, shape, data["a"])

        assert value(called_back) == [0, factor, 2 * factor]


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:999] + b[999:][::-1]]
)
def test_a_damaged_file_is_replaced(folder, damage):
    first = value(solved)
    (file,) = folder.iterdir()
    file.write_bytes(damaged := damage(file.read_bytes()))
    assert value(solved) == first
    assert file.read_bytes() != damaged


def test_a_folder_that_cannot_be_written_costs_only_time(folder):
    folder.parent.write_text("a file in its way")
    assert value(lambda data: data["a"] + 1) == [1, 2, 3]


def test_the_folder_keeps_to_its_limit(folder, monkeypatch):
    value(lambda data: data["a"] + 1)
    (first,) = folder.iterdir()
    monkeypatch.setattr(executables, "_LARGEST_FOLDER_BYTES", 1.5 * first.stat().st_size)
    value(lambda data: data["a"] + 2)
    assert len(list(folder.iterdir())) == 1
