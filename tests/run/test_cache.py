import os
import pickle
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import models
import sbcframe as sbc

CALLS = []


class Counted(models.Conjugate):
    def fit(self, generated, *, rng, cores):
        CALLS.append("fit")
        if generated.get("i") in getattr(self, "failing", ()):
            raise RuntimeError("not today")
        return super().fit(generated, rng=rng, cores=cores)

    def hash_for_cache(self):
        return {"scale": self.scale, "n_draws": self.n_draws}


class CountedQuantity(sbc.DerivedQuantities):
    def compute(self, variables, generated, *, rng):
        CALLS.append("quantity")
        return {"sum": variables["mu"].sum(axis=1)}

    def hash_for_cache(self):
        return "sum"


@pytest.fixture
def run(tmp_path):
    def run(data=None, backend=None, **options):
        CALLS.clear()
        data = models.datasets(6) if data is None else data
        return sbc.compute_sbc(
            data, backend or Counted(), **{"cache": tmp_path, "n_jobs": 1} | options
        )

    return run


def sql(folder, statement, *values):
    with closing(sqlite3.connect(folder / "cache.db")) as database, database:
        return database.execute(statement, values).fetchall()


def test_an_unchanged_rerun_evaluates_nothing(run):
    cold = run(dquants=CountedQuantity())
    warm = run(dquants=CountedQuantity())
    assert warm.draws(4) == cold.draws(4)
    assert CALLS == []
    assert_frame_equal(warm.stats, cold.stats)
    assert "6 reused from the cache" in str(warm)


@pytest.mark.parametrize(
    ("change", "n_fits"),
    [
        ({"data": models.datasets(9)}, 3),
        ({"data": models.datasets(6)[[4, 1]]}, 0),
        ({"dquants": CountedQuantity()}, 0),
        ({"thin_ranks": 3}, 0),
        ({"index_base": 1}, 0),
        ({"seed": 1}, 6),
        ({"cores_per_fit": 2}, 6),
        ({"backend": Counted(scale=2)}, 6),
        ({"data": sbc.generate_datasets(sbc.FunctionGenerator(models.simulate, n=4), 6, 1)}, 6),
    ],
)
def test_only_what_is_missing_is_fitted(run, change, n_fits):
    run()
    results = run(**change)
    assert CALLS.count("fit") == len(results) - results.n_reused == n_fits
    assert_frame_equal(results.stats, run(**change, cache=None).stats)


def test_an_edited_quantity_is_evaluated_anew(run):
    for factor in (1, 2):
        results = run(dquants=sbc.derived_quantities({"q": lambda factor=factor: factor}))
        assert results.stats["mean"].iloc[-1] == factor


def test_a_file_in_the_data_counts_by_its_content(run, tmp_path):
    (file := tmp_path / "input").write_text("1")
    data = sbc.Datasets({"mu": np.zeros((1, 2))}, [{"y": np.zeros((1, 2)), "file": file}])
    reused = [run(data).n_reused, run(data).n_reused]
    file.write_text("2")
    assert [*reused, run(data).n_reused] == [0, 1, 0]


def test_a_refit_says_what_changed(run):
    run(backend=models.Conjugate())
    assert "Changed: self.shift." in str(run(backend=models.Conjugate(shift=1)))


def test_identical_data_get_independent_fits_from_the_cache(run):
    data = sbc.Datasets({"mu": np.zeros((5, 2))}, [{"y": np.zeros((1, 2))}] * 5)
    run(data)
    results = run(data, thin_ranks=2)
    assert (results.n_reused, results.stats["mean"].nunique()) == (5, 10)


def test_a_failed_fit_is_tried_again(run):
    backend = Counted()
    backend.failing = [2]
    assert list(run(models.numbered(6), backend).errors) == [2]
    assert not run(models.numbered(6)).errors
    assert CALLS == ["fit"]


def test_a_fit_that_swallows_ctrl_c_is_not_kept(run):
    class Swallows(Counted):
        def fit(self, generated, *, rng, cores):
            if generated["i"] == 2:
                with suppress(KeyboardInterrupt):
                    signal.raise_signal(signal.SIGINT)
            return super().fit(generated, rng=rng, cores=cores)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        run(models.numbered(6), Swallows())
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert run(models.numbered(6)[[0, 1, 3]], Swallows()).n_reused == 2


def test_state_built_while_fitting_does_not_change_the_hash(run):
    class Compiles(models.Conjugate):
        def fit(self, generated, *, rng, cores):
            self.compiled = (step for step in range(3))
            return super().fit(generated, rng=rng, cores=cores)

    backend = Compiles()
    run(backend=backend).refit(0)
    assert run(backend=backend).n_reused == 6
    backend.compiled = (step for step in range(3))
    with pytest.raises(sbc.HashError, match="hash_for_cache"):
        run(backend=backend)


def test_listing_and_clearing(run, tmp_path):
    for backend in (Counted(), Counted(scale=2), models.Conjugate()):
        run(backend=backend)
    cache = sbc.Cache(tmp_path)
    assert cache.size > 18 * 1600
    assert cache.backends()["n_fits"].tolist() == [6, 6, 6]
    assert cache.clear(Counted()) == 6
    assert (run(backend=Counted(scale=2), cache=cache).n_reused, run().n_reused) == (6, 0)
    assert (cache.clear("Counted"), cache.clear(), len(cache.backends())) == (12, 6, 0)


class Trap:
    def __reduce__(self):
        return CALLS.append, ("sprung",)


DAMAGE = {
    "truncated": ("value = substr(value, 1, 500)",),
    "altered": ("value = CAST(substr(value, 1, 499) || '?!' || substr(value, 502) AS BLOB)",),
    "swapped": ("value = (SELECT value FROM Cache WHERE key LIKE 'fit%' ORDER BY rowid DESC)",),
    "pickled": ("mode = 4, value = ?", pickle.dumps(Trap())),
    "another file": ("mode = 2, filename = '../../cache.db'",),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_entry_is_refitted_once_needed(run, tmp_path, kind):
    expected = run(thin_ranks=2, cache=None)
    run()
    change, *values = DAMAGE[kind]
    first = "(SELECT min(rowid) FROM Cache WHERE key LIKE 'fit%')"
    sql(tmp_path, f"UPDATE Cache SET {change} WHERE rowid = {first}", *values)
    with pytest.warns(sbc.SBCWarning, match="damaged"):
        results = run(thin_ranks=2)
    assert CALLS == ["fit"]
    assert_frame_equal(results.stats, expected.stats)
    assert run(thin_ranks=3).n_reused == 6


def test_deleted_files_are_refitted_when_the_draws_are_needed(run, tmp_path):
    backend = Counted(n_draws=5000)
    cold = run(backend=backend)
    for file in tmp_path.rglob("*.val"):
        file.unlink()
    warm = run(backend=backend)
    with pytest.warns(sbc.SBCWarning, match="refitted"):
        assert warm.draws(1) == cold.draws(1)
    assert warm.draws(1) == cold.draws(1)
    assert CALLS == ["fit"]


@pytest.mark.parametrize("start", [0, 4096 * 2])
def test_a_damaged_database_is_set_aside(run, tmp_path, start):
    cold = run()
    content = (tmp_path / "cache.db").read_bytes()
    (tmp_path / "cache.db").write_bytes(content[:start] + b"?" * (len(content) - start))
    with pytest.warns(sbc.SBCWarning, match="database was damaged"):
        assert_frame_equal(run().stats, cold.stats)
    assert run().n_reused == 6


FULL_DISK = """
import resource, signal, sys
import models, sbcframe as sbc
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
data, backend = models.datasets(200), models.Conjugate()
results = sbc.compute_sbc(data, backend, cache=sys.argv[1], memory_budget=1e5)
expected = sbc.compute_sbc(data, backend)
assert results.stats.equals(expected.stats) and results.draws(199) == expected.draws(199)
"""


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on the size of files")
@pytest.mark.parametrize("room", [1000, 200_000])
def test_a_full_disk_loses_no_results(tmp_path, data_dir, room):
    command = [sys.executable, "-c", FULL_DISK, tmp_path, str(room)]
    done = subprocess.run(command, cwd=data_dir.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "could not be used" in done.stderr


def test_two_runs_share_a_cache(tmp_path, data_dir):
    script = f"""
import models, sbcframe as sbc
data, backend = models.datasets(1500), models.Conjugate()
results = sbc.compute_sbc(data, backend, cache={str(tmp_path)!r}, n_jobs=1)
assert results.stats.equals(sbc.compute_sbc(data, backend, n_jobs=1).stats)
"""
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    runs = [subprocess.Popen(command, cwd=data_dir.parent) for _ in range(2)]
    assert [process.wait() for process in runs] == [0, 0]
    assert (
        sbc.compute_sbc(models.datasets(1400), models.Conjugate(), cache=tmp_path).n_reused == 1400
    )


@pytest.mark.slow
def test_nothing_is_evicted_past_a_gigabyte(tmp_path):
    def fit(generated, rng):
        return {"mu": np.ones((2, 2)), "bulk": np.zeros((2, 2**21))}

    options = {"cache": tmp_path, "keep_fits": False, "n_jobs": 1}
    sbc.compute_sbc(models.datasets(36), sbc.FunctionBackend(fit), **options)
    assert sbc.Cache(tmp_path).size > 1.1 * 2**30
    assert sbc.compute_sbc(models.datasets(37), sbc.FunctionBackend(fit), **options).n_reused == 36
    shutil.rmtree(tmp_path)
