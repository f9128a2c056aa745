import faulthandler
import functools
import importlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest
from pandas.testing import assert_frame_equal

import models
import sbcframe as sbc


class Located(models.Conjugate):
    """Reports its process, after running `trouble` in simulation 3."""

    def __init__(self, trouble=None, seconds=0):
        super().__init__()
        self.trouble, self.seconds = trouble, seconds

    def fit(self, generated, *, rng, cores):
        time.sleep(self.seconds)
        if self.trouble and generated["i"] == 3:
            self.trouble()
        return super().fit(generated, rng=rng, cores=cores)

    def diagnostics(self, fit, *, output, warnings):
        return {"pid": os.getpid(), "threads": os.environ.get("OPENBLAS_NUM_THREADS")}


def pids(results):
    return set(results.backend_diagnostics["pid"].dropna().astype(int))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_only_3_failed(results, cause):
    assert list(results.errors) == [3]
    assert cause in results.errors[3]
    expected = sbc.compute_sbc(results.datasets, models.Conjugate()).stats
    assert_frame_equal(results.stats, expected[expected["sim_id"] != 3].reset_index(drop=True))


def test_workers_follow_joblibs_configuration_and_end_with_the_run():
    data = models.numbered(30)
    here = sbc.compute_sbc(data, Located(), dquants=models.LOG_LIK)
    with joblib.parallel_config(n_jobs=2):
        there = sbc.compute_sbc(data, Located(), dquants=models.LOG_LIK)
    assert_frame_equal(there.stats, here.stats, check_exact=True)
    assert pids(here) == {os.getpid()}
    assert all(map(gone, pids(there)))
    assert set(there.backend_diagnostics["threads"]) == {os.getenv("OPENBLAS_NUM_THREADS", "1")}


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
def test_a_long_run_spreads_by_default_if_it_can_be_sent():
    backend = Located(seconds=0.1)
    assert len(pids(sbc.compute_sbc(models.numbered(50), backend))) > 1
    backend = Located()
    backend.slow_fits, backend.lock = True, threading.Lock()
    assert "Ran on one core" in str(sbc.compute_sbc(models.numbered(5), backend))
    with pytest.raises(sbc.InputError, match=r"cannot be sent to workers.*lock"):
        sbc.compute_sbc(models.numbered(5), backend, n_jobs=2)


def test_a_segfault_costs_only_its_simulation():
    def crash():
        faulthandler._sigsegv()

    results = sbc.compute_sbc(models.numbered(12), Located(crash), n_jobs=2, chunk_size=4)
    assert_only_3_failed(results, "The worker died" if os.name == "nt" else "SIGSEGV")


def test_a_worker_killed_from_outside_costs_nothing(tmp_path):
    def killed_once():
        if not (tmp_path / "done").exists():
            (tmp_path / "done").touch()
            psutil.Process().kill()

    assert not sbc.compute_sbc(models.numbered(6), Located(killed_once), n_jobs=2).errors
    assert (tmp_path / "done").exists()


def test_a_timeout_ends_a_fit_that_hangs_in_c_with_its_children(tmp_path):
    def hang():
        child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
        (tmp_path / "child").write_text(str(child.pid))
        models.hang_in_c()

    class SlowToCompile(Located):
        def prepare(self, generated):
            time.sleep(2.5 if generated["i"] == 0 else 0)

    results = sbc.compute_sbc(models.numbered(8), SlowToCompile(hang, 0.3), n_jobs=1, timeout=2)
    assert_only_3_failed(results, "timeout of 2 s")
    assert eventually(lambda: gone(int((tmp_path / "child").read_text())))


def test_a_timeout_error_of_the_fits_own_is_an_ordinary_error():
    def give_up():
        raise TimeoutError("the server is slow")

    results = sbc.compute_sbc(models.numbered(5), Located(give_up), timeout=60)
    assert_only_3_failed(results, "the server is slow")


@functools.cache
def compiled():
    return np.ones((5, 2))


def test_workers_see_the_users_module_as_it_is_in_memory(tmp_path, monkeypatch):
    (tmp_path / "my_settings.py").write_text("LEVEL = 1\ndef level():\n    return LEVEL\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("my_settings")
    module.LEVEL = 2
    (tmp_path / "my_settings.py").write_text("LEVEL = 3\ndef level():\n    return -LEVEL\n")
    backend = sbc.FunctionBackend(lambda g, rng: {"mu": compiled() * module.level()})
    assert set(sbc.compute_sbc(models.datasets(3), backend, n_jobs=2).stats["mean"]) == {2}


@pytest.mark.engine
def test_workers_keep_jaxs_precision_and_numpys_error_state():
    jax = pytest.importorskip("jax")

    def fit(generated, rng):
        bits = 8 * jax.numpy.ones(1).dtype.itemsize
        return {"mu": np.full((5, 2), bits) / generated["i"]}

    with jax.enable_x64(True), np.errstate(divide="raise"):
        results = sbc.compute_sbc(models.numbered(2), sbc.FunctionBackend(fit), n_jobs=2)
    assert "FloatingPointError" in results.errors[0]
    assert set(results.stats["mean"]) == {64}


USERS_MODULE = """
import threading, types, numpy as np, sbcframe as sbc
LOCK, CONFIG = threading.Lock(), types.SimpleNamespace(level=1)

class Mine(sbc.Backend):
    factor = 1

    def fit(self, generated, *, rng, cores):
        import my_options
        with LOCK:
            return {"mu": np.full((5, 2), CONFIG.level * self.factor * my_options.SIGN)}
"""


def test_modules_that_workers_import_get_this_processs_settings_or_are_refused(
    tmp_path, monkeypatch
):
    (tmp_path / "my_model.py").write_text(USERS_MODULE)
    (tmp_path / "my_options.py").write_text("SIGN = 1")
    monkeypatch.syspath_prepend(tmp_path)
    module, options = map(importlib.import_module, ["my_model", "my_options"])
    module.CONFIG.level, module.Mine.factor, options.SIGN = 2, 3, -1
    assert set(sbc.compute_sbc(models.datasets(1), module.Mine(), n_jobs=2).stats["mean"]) == {-6}
    (tmp_path / "my_model.py").write_text(USERS_MODULE.replace("* self", "+ 1 + self"))
    with pytest.raises(sbc.InputError, match=r"Mine\.fit in this process differs from its file"):
        sbc.compute_sbc(models.datasets(1), module.Mine(), n_jobs=2)


SCRIPT = """
import signal, sys, threading, time
from pathlib import Path
import models, sbcframe as sbc

class Hangs(models.Conjugate):
    def fit(self, generated, *, rng, cores):
        if generated["i"] >= 10 and not Path(sys.argv[1], "go").exists():
            Path(sys.argv[1], f"hanging {generated['i']}").touch()
            models.hang_in_c()
        return super().fit(generated, rng=rng, cores=cores)

    def hash_for_cache(self):
        return 1

def interrupt_on_request():
    while not Path(sys.argv[1], "interrupt").exists():
        time.sleep(0.05)
    Path(sys.argv[1], "interrupt").unlink()
    signal.raise_signal(signal.SIGINT)

threading.Thread(target=interrupt_on_request, daemon=True).start()
signal.signal(signal.SIGINT, signal.default_int_handler)
data, n_jobs = models.numbered(20), int(sys.argv[2])
try:
    results = sbc.compute_sbc(data, Hangs(), cache=sys.argv[1], n_jobs=n_jobs, chunk_size=1)
except KeyboardInterrupt:
    print(len(sbc.partial_results()))
else:
    print(results.n_reused, results.stats.equals(sbc.compute_sbc(data, models.Conjugate()).stats))
"""


# Windows does not interrupt C code in the calling process.
STOPS = [("Ctrl-C", 1)] * (os.name != "nt") + [("Ctrl-C", 2), ("kill", 1), ("kill", 2)]


@pytest.mark.parametrize(("stop", "n_jobs"), STOPS)
def test_an_interrupted_run_leaves_its_fits_and_no_process(tmp_path, data_dir, stop, n_jobs):
    command = [sys.executable, "-c", SCRIPT, tmp_path, str(n_jobs)]
    options = {"cwd": data_dir.parent, "text": True, "start_new_session": True}
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **options)
    assert eventually(lambda: len(list(tmp_path.glob("hanging*"))) == n_jobs)
    assert eventually(lambda: sbc.Cache(tmp_path).backends()["n_fits"].sum() == 10)
    time.sleep(0.2)  # the last fit is cached just before it is recorded
    family = [process.pid for process in psutil.Process(run.pid).children(recursive=True)]
    if stop == "kill":
        run.kill()
    elif os.name == "nt":  # where a real Ctrl-C would reach the tests too
        (tmp_path / "interrupt").touch()
    else:
        os.killpg(run.pid, signal.SIGINT)
    assert run.communicate(timeout=30)[0] == ("" if stop == "kill" else "10\n")
    assert eventually(lambda: all(map(gone, family)))
    (tmp_path / "go").touch()
    assert subprocess.check_output(command, **options) == "10 True\n"


@pytest.mark.engine
@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_table_though_a_worker_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")

    killed = str(tmp_path / "killed")

    def kill_the_dask_worker_once():
        if not os.path.exists(killed):
            Path(killed).write_text(str(os.getpid()))
            psutil.Process().parent().kill()
            time.sleep(600)

    data = models.numbered(40)
    settings = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(dashboard_address="127.0.0.1:0", **settings) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        backend = Located(kill_the_dask_worker_once)
        results = sbc.compute_sbc(data, backend, dquants=models.LOG_LIK, cache=tmp_path / "cache")
        hung = sbc.compute_sbc(data[:6], Located(lambda: time.sleep(600)), timeout=2)
    expected = sbc.compute_sbc(data, models.Conjugate(), dquants=models.LOG_LIK)
    assert_frame_equal(results.stats, expected.stats, check_exact=True)
    assert_only_3_failed(hung, "timeout")
    assert sbc.Cache(tmp_path / "cache").backends()["n_fits"].tolist() == [40]
    assert eventually(lambda: all(map(gone, {int(Path(killed).read_text()), *pids(results)})))
