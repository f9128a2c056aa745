"""A fit is reused only while all that it has read is unchanged."""

import functools
import os
import runpy
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from os import environ
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import models
import sbcframe as sbc


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    return tmp_path / "project"


def fit(generated, rng, read, **keywords):
    return {"mu": np.full((4, 2), float(read(**keywords)))}


def run(read, n_sims=3, dquants=None, n_jobs=1, **keywords):
    backend = sbc.FunctionBackend(fit, True, read=read, **keywords)
    data = models.datasets(n_sims)
    return sbc.compute_sbc(data, backend, dquants=dquants, cache="cache", n_jobs=n_jobs)


def outcome(results):
    return set(results.stats["mean"]), results.n_reused


def text(results):
    return " ".join(str(results).split())


def name(*parts):
    """Hide a file's name from anything but the record of what is opened."""
    return ".".join(parts)


def by_open():
    with open(name("model", "txt")) as file:
        return file.read()


def by_program():
    command = [sys.executable, "-S", name("model", "py")]
    return subprocess.check_output(command, text=True)


def by_shell():
    os.system(f'"{sys.executable}" -S {name("model", "py")} > out.txt')
    return Path("out.txt").read_text()


def by_database():
    with closing(sqlite3.connect(name("model", "db"))) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def write(value):
    Path("model.txt").write_text(str(value))
    Path("model.py").write_text(f"VALUE = {value}\nprint(VALUE)")
    with closing(sqlite3.connect("model.db")) as database:
        database.execute(f"PRAGMA user_version = {value}")


@pytest.mark.parametrize(
    ("read", "file"),
    [
        (by_open, "model.txt"),
        (lambda: Path("model.txt").read_text(), "model.txt"),
        (lambda: np.loadtxt(name("model", "txt")), "model.txt"),
        (lambda: runpy.run_path(name("model", "py"))["VALUE"], "model.py"),
        (by_program, "model.py"),
        (by_shell, "model.py"),
        (by_database, "model.db"),
    ],
)
def test_an_edited_file_is_named_and_refitted(read, file):
    write(1)
    assert [outcome(run(read)), outcome(run(read)), outcome(run(read, 4))] == [
        ({1}, n) for n in (0, 3, 3)
    ]
    write(2)
    results = run(read)
    assert outcome(results) == ({2}, 0)
    assert f"Changed: {file}." in text(results)
    write(1)
    assert outcome(run(read)) == ({1}, 0 if read is by_database else 3)


def test_workers_report_what_they_read():
    write(1)
    assert outcome(run(by_open, 6, n_jobs=2)) == ({1}, 0)
    assert outcome(run(by_open, 7)) == ({1}, 6)
    write(2)
    assert outcome(run(by_open, 6)) == ({2}, 0)


@pytest.mark.engine
@pytest.mark.parametrize("given", ["table.parquet", Path("table.parquet"), ["table", ".parquet"]])
def test_a_reader_in_c_counts_by_the_files_name(given):
    parquet = pytest.importorskip("pyarrow.parquet")

    def read(file):
        return parquet.read_table("".join(file) if type(file) is list else file)["x"][0].as_py()

    found = []
    for value in (1, 1, 2):
        pd.DataFrame({"x": [value]}).to_parquet("table.parquet")
        found.append(outcome(run(read, file=given)))
    assert found == [({1}, 0), ({1}, 3), ({2}, 0)]


def test_a_loader_that_caches():
    @functools.cache
    def load():
        return Path("model.txt").read_text()

    write(1)
    load()  # before the run
    assert outcome(run(load)) == ({1}, 0)
    write(2)
    load.cache_clear()
    assert outcome(run(load)) == ({2}, 0)
    write(3)
    assert outcome(run(load, 4))[0] == {2}  # as without a cache, but it must not be kept as 3's
    load.cache_clear()
    assert outcome(run(load, 4)) == ({3}, 0)


@pytest.mark.parametrize(
    "read",
    [
        lambda: os.environ["S"],
        lambda: environ.get("S"),
        lambda: os.getenv("S"),
        lambda: os.environ.copy()["S"],
        lambda: os.path.expandvars("$S"),
    ],
)
def test_only_the_variables_that_are_read_count(read, monkeypatch):
    def with_a_copy():
        assert dict(os.environ, A="1").keys() >= os.environ.copy().keys()
        return read()

    found = []
    for job, value in enumerate(["314159", "314159", "2"]):
        monkeypatch.setenv("S", value)
        monkeypatch.setenv("SLURM_JOB_ID", str(job))
        found.append(outcome(results := run(with_a_copy)))
    assert found == [({314159}, 0), ({314159}, 3), ({2}, 0)]
    assert "Changed: $S." in text(results)
    assert type(os.environ).__module__ == "os"


def test_a_file_that_appears_and_a_folder_that_grows():
    def optional():
        try:
            return by_open()
        except FileNotFoundError:
            return len(list(Path("parts").glob("*")))

    Path("parts").mkdir()
    assert outcome(run(optional)) == ({0}, 0)
    Path("parts/a").touch()
    assert [outcome(run(optional)), outcome(run(optional))] == [({1}, 0), ({1}, 3)]
    write(5)
    assert outcome(run(optional)) == ({5}, 0)


def test_a_file_that_is_only_looked_for():
    def optional():
        return Path("override.json").exists()

    assert outcome(run(optional)) == ({0}, 0)
    Path("override.json").touch()
    assert outcome(run(optional)) == ({1}, 0)


def test_a_default_that_a_fit_writes_once_and_the_user_then_edits():
    def with_default():
        if not os.path.exists(name("model", "txt")):
            Path(name("model", "txt")).write_text("1")
        return by_open()

    assert [outcome(run(with_default)) for _ in range(2)] == [({1}, 0), ({1}, 3)]
    write(2)
    assert outcome(run(with_default)) == ({2}, 0)


def test_a_quantitys_input_costs_no_fit():
    dquants = sbc.derived_quantities({"q": lambda: float(by_open())})
    for value, n_reused in (1, 0), (2, 3):
        write(value)
        assert outcome(run(lambda: 0, dquants=dquants)) == ({0, value}, n_reused)


def test_what_a_fit_writes_is_not_input(project):
    def noisy(here, log, archive, stream):
        (here / "output" / "last.txt").write_text(str(np.random.random()))
        with log.open("a") as file:
            print(np.random.random(), file=file)
        print("fit", file=stream, flush=True)
        return len((here / "output" / "last.txt").read_text()) * 0 + archive["x"]

    (project / "output").mkdir()
    np.savez("a.npz", x=1)
    with np.load("a.npz") as archive, open("stream.txt", "w") as stream:
        state = {"here": project, "log": Path("fits.txt"), "archive": archive, "stream": stream}
        assert [run(noisy, n, **state).n_reused for n in (3, 4, 4)] == [0, 3, 4]


@pytest.mark.engine
def test_a_rich_console_is_an_output():
    console = pytest.importorskip("rich.console").Console()
    assert [run(lambda: console.print("fit") or 1).n_reused for _ in range(2)] == [0, 3]


def test_a_file_that_is_edited_during_a_run_leaves_no_stale_fit():
    def backend(generated, rng):
        if generated["i"] == 2 and Path("edit").exists():
            subprocess.run(
                [sys.executable, "-S", "-c", "open('model' + '.txt', 'w').write('22')"], check=True
            )
        return fit(generated, rng, by_open)

    def again():
        return sbc.compute_sbc(
            models.numbered(4), sbc.FunctionBackend(backend), cache="cache", n_jobs=1
        )

    write(1)
    Path("edit").touch()
    with pytest.warns(sbc.SBCWarning, match=r"model\.txt changed during the run"):
        again()
    Path("edit").unlink()
    for value in (22, 1):
        write(value)
        assert outcome(again())[0] == {value}


SCRIPT = """
import sys
from pathlib import Path
import numpy as np, sbcframe as sbc

HERE = Path(__file__).parent

def fit(generated, rng):
    sys.path.insert(0, str(HERE / "lib"))
    import helper
    return {"x": np.full(4, helper.VALUE + float((HERE / "model.txt").read_text()))}

data = sbc.Datasets({"x": [0.0, 1.0]}, [{}, {}])
results = sbc.compute_sbc(data, sbc.FunctionBackend(fit), cache=sys.argv[1], n_jobs=1)
print(results.stats["mean"][0], results.n_reused)
"""


def test_a_project_keeps_its_hits_when_moved_and_its_edits_when_copied(project):
    def script(folder):
        command = [sys.executable, "-B", "-W", "error", folder / "run.py", project.parent / "cache"]
        return subprocess.check_output(command, text=True, stderr=subprocess.STDOUT).strip()

    os.chdir(project.parent)
    (project / "lib").mkdir()
    for file, content in {
        "run.py": SCRIPT,
        "lib/helper.py": "VALUE = 10",
        "model.txt": "1",
    }.items():
        (project / file).write_text(content)
    assert script(project) == "11.0 0"
    moved = project.rename(project.parent / "moved")
    assert script(moved) == "11.0 2"
    copy = shutil.copytree(moved, project.parent / "copy")
    (copy / "lib" / "helper.py").write_text("VALUE = 20")
    assert [script(copy), script(moved)] == ["21.0 0", "11.0 2"]


def test_a_large_input_is_read_once(monkeypatch):
    from sbcframe.stages import accesses

    digests, digest = [], accesses.content_digest
    monkeypatch.setattr(
        accesses, "content_digest", lambda path: digests.append(path) or digest(path)
    )
    write(1)
    run(by_open, 20)
    assert len(digests) == 1
