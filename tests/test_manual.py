"""Everything that the manual and the vignettes show must run."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The study runs in full in test_study.py.
VIGNETTES = sorted(
    set((ROOT / "vignettes").glob("*.py")) - {ROOT / "vignettes/mvn_test_quantities.py"}
)


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


def run(code, folder):
    for engine in re.findall(r"^from (sbcframe_backends\.\w+)", code, re.MULTILINE):
        pytest.importorskip(engine)
        if engine.endswith(".stan"):
            try:
                pytest.importorskip("cmdstanpy").cmdstan_path()
            except ValueError as error:
                pytest.skip(str(error))
    (folder / "example.py").write_text(code, "utf-8")
    environment = os.environ | {"SBC_QUICK": "1"}
    command = [sys.executable, "example.py"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(examples, PAGES[1:])], ids=lambda page: page.stem)
def test_the_manuals_examples_run(page, tmp_path):
    run(examples(page), tmp_path)


def test_the_readme_shows_what_its_example_prints(tmp_path):
    def without_numbers(text):  # NumPy's streams may change between its releases
        return re.sub(r"[<=] \d[\d.e-]*\d|\d[\d.,]*", "#", text)

    printed = run(examples(PAGES[0]), tmp_path)
    assert printed.startswith("FAIL")
    assert without_numbers(printed) in without_numbers(PAGES[0].read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize("vignette", VIGNETTES, ids=lambda path: path.stem)
def test_the_vignettes_run(vignette, tmp_path):
    run(vignette.read_text("utf-8"), tmp_path)
    assert list((tmp_path / "output" / vignette.stem).glob("*.png"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_api_reference_is_current():
    builder = runpy.run_path(str(ROOT / "docs" / "build_api.py"))
    assert builder["PAGE"].read_text("utf-8") == builder["page"](), "run `make api`"
