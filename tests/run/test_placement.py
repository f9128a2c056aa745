"""A default run gives what `n_jobs=1` gives, wherever its fits run."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import models
import sbcframe as sbc
from sbcframe.executor import executor

pytestmark = pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")


@pytest.fixture(autouse=True)
def eager_to_spread(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(executor, "_WORKER_START_SECONDS", 0.1)


def text(results):
    return " ".join(str(results).split())


def backend(step):
    def fit(generated, rng):
        time.sleep(0.05)
        return models.Conjugate().fit(step(generated), rng=rng, cores=1)

    return sbc.FunctionBackend(fit, iid_draws=True)


def assert_right(results):
    assert not results.errors
    assert_frame_equal(results.stats, sbc.compute_sbc(results.datasets, models.Conjugate()).stats)


def through_a_file(generated, folder="."):
    np.save(Path(folder, "data.npy"), generated["y"])
    time.sleep(0.05)
    return {"y": np.load(Path(folder, "data.npy"))}


def test_fits_that_share_a_scratch_file_stay_on_one_core():
    results = sbc.compute_sbc(models.datasets(30), backend(through_a_file), cache="cache")
    assert_right(results)
    assert "Ran on one core. Each fit writes" in text(results)
    assert_right(
        sbc.compute_sbc(models.datasets(31), backend(through_a_file), cache="cache", n_jobs=1)
    )


def test_the_file_is_blamed_also_if_the_first_answer_is_spoilt():
    def spoilt_in_workers(generated, here=os.getpid()):  # noqa: B008
        read = through_a_file(generated)
        return read if os.getpid() == here else {"y": read["y"] + 1}

    results = sbc.compute_sbc(models.datasets(30), backend(spoilt_in_workers))
    assert_right(results)
    assert "Ran on one core. Each fit writes" in text(results)


def test_with_workers_demanded_that_is_an_error_and_nothing_is_cached():
    with pytest.raises(sbc.InputError, match=r"data\.npy.*overwrite each other"):
        sbc.compute_sbc(models.datasets(100), backend(through_a_file), cache="cache", n_jobs=2)
    assert sbc.Cache("cache").backends()["n_fits"].sum() == 0


def through_a_program(generated):
    Path("data.txt").write_text(repr(generated["y"].tolist()))
    command = [sys.executable, "-S", "-c", "print(open('data' + '.txt').read())"]
    return {"y": np.array(json.loads(subprocess.check_output(command)))}


def test_a_program_that_finds_the_scratch_file_for_itself():
    assert_right(sbc.compute_sbc(models.datasets(20), backend(through_a_program)))
    with pytest.raises(sbc.InputError, match="overwrite each other"):
        sbc.compute_sbc(models.datasets(100), backend(through_a_program), n_jobs=2)


def test_fits_that_never_repeat_still_spread():
    unseeded = backend(lambda generated: {"y": np.random.default_rng().normal(size=(3, 2))})
    assert "workers after" in text(sbc.compute_sbc(models.datasets(20), unseeded))


def test_fits_with_a_folder_each_spread():
    def in_a_folder(generated):
        with open("progress.txt", "a") as file:
            print("fit", file=file)
        with tempfile.TemporaryDirectory() as folder:
            return through_a_file(generated, folder)

    results = sbc.compute_sbc(models.datasets(30), backend(in_a_folder))
    assert_right(results)
    assert "workers after" in text(results)


def test_a_setting_that_workers_lack_keeps_the_run_here():
    def depends_on_a_setting(generated):
        return {"y": generated["y"] * (np.get_printoptions()["precision"] == 3)}

    with np.printoptions(precision=3):
        results = sbc.compute_sbc(models.datasets(12), backend(depends_on_a_setting))
    assert_right(results)
    assert "gave other numbers in a worker" in text(results)


def test_a_fit_that_fails_only_in_workers_and_only_later():
    here = os.getpid()

    def homesick(generated):
        assert generated["i"] < 8 or os.getpid() == here, "no script here"
        return generated

    results = sbc.compute_sbc(models.numbered(12), backend(homesick))
    assert_right(results)
    assert "in a worker it ends in AssertionError: no script here" in text(results)


SCRIPT = """
import inspect, pickle, time
import models, sbcframe as sbc

class Setting:
    pass

def fit(generated, rng):
    time.sleep(0.1)
    inspect.getsource(Setting), pickle.dumps(Setting())
    return models.Conjugate().fit(generated, rng=rng, cores=1)

results = sbc.compute_sbc(models.datasets(40), sbc.FunctionBackend(fit, True))
print(results.stats.equals(sbc.compute_sbc(results.datasets, models.Conjugate()).stats))
"""


@pytest.mark.slow
def test_a_fit_that_needs_its_script(data_dir):
    Path("script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(data_dir.parent)}
    assert (
        subprocess.check_output([sys.executable, "script.py"], env=environment, text=True)
        == "True\n"
    )


def test_logs_reach_the_handlers_of_the_calling_process():
    logger, handler = logging.getLogger("study"), logging.FileHandler("fits.log")

    def logs(generated):
        logging.getLogger("study.fit").info("simulation %d", generated["i"], extra={"f": lambda: 1})
        logging.getLogger("study.fit").debug("hidden")
        return generated

    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        assert "workers" in text(sbc.compute_sbc(models.numbered(20), backend(logs)))
    finally:
        logger.removeHandler(handler)
        handler.close()
    assert sorted(Path("fits.log").read_text().splitlines()) == sorted(
        f"simulation {i}" for i in range(20)
    )


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_users_warning_filters_and_variables_are_kept(n_jobs, monkeypatch):
    def warns(generated):
        assert os.environ["NPROC"] == "7"
        warnings.warn(["harmless", "fatal", "usual"][generated["i"]], stacklevel=1)
        return generated

    monkeypatch.setenv("NPROC", "7")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "harmless")
        warnings.filterwarnings("error", "fatal")
        results = sbc.compute_sbc(models.numbered(3), backend(warns), n_jobs=n_jobs)
    assert (list(results.errors), list(results.warnings)) == ([1], [2])


ABORT = """
import os, models, sbcframe as sbc

def fit(generated, rng):
    os.write(2, b"checking %d\\n" % generated["i"])
    if generated["i"] == 3:
        os.abort()
    return models.Conjugate().fit(generated, rng=rng, cores=1)

sbc.compute_sbc(models.numbered(9), sbc.FunctionBackend(fit), n_jobs=1)
"""


def test_a_fit_that_aborts_the_calling_process_leaves_its_message(data_dir):
    done = subprocess.run(
        [sys.executable, "-c", ABORT], cwd=data_dir.parent, capture_output=True, text=True
    )
    assert done.returncode != 0
    assert "during simulation 3, which had printed:\nchecking 3" in done.stderr


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such limit")
def test_a_low_limit_on_open_files(data_dir):
    script = """
import resource, models, sbcframe as sbc
resource.setrlimit(resource.RLIMIT_NOFILE, (24, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
assert not sbc.compute_sbc(models.datasets(4), models.Conjugate(), n_jobs=2).errors
"""
    subprocess.run([sys.executable, "-c", script], cwd=data_dir.parent, check=True)


class Compiling(models.Conjugate):
    def __init__(self, compile_seconds):
        super().__init__()
        self.compile_seconds = compile_seconds

    def prepare(self, generated):
        time.sleep(self.compile_seconds)

    def fit(self, generated, *, rng, cores):
        time.sleep(0.05)
        return super().fit(generated, rng=rng, cores=cores)


@pytest.mark.parametrize(("compile_seconds", "spreads"), [(0, True), (2, False)])
def test_workers_start_only_if_they_save_more_than_they_must_compile(compile_seconds, spreads):
    results = sbc.compute_sbc(models.datasets(20), Compiling(compile_seconds))
    assert_right(results)
    assert ("workers" in text(results)) == spreads
