import pkgutil
import subprocess
import sys

import pytest

import sbcframe_backends

MODULES = [
    m.name for m in pkgutil.iter_modules(sbcframe_backends.__path__) if "common" not in m.name
]
NAMES = [*MODULES, "common"]
IMPORT_WITHOUT_ENGINES = """
import importlib, sys
absent = (
    "bambi blackjax cmdstanpy emcee formulae jax numpyro nutpie pyarrow pyjags pymc pytensor stanio"
)
sys.modules.update(dict.fromkeys(absent.split()))
for name in sys.argv[1:]:
    try:
        importlib.import_module("sbcframe_backends." + name)
        print("imported")
    except ModuleNotFoundError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def messages():
    command = [sys.executable, "-c", IMPORT_WITHOUT_ENGINES, *NAMES]
    return dict(zip(NAMES, subprocess.check_output(command, text=True).splitlines(), strict=True))


@pytest.mark.parametrize("name", MODULES)
def test_importing_without_the_engine_gives_the_install_line(messages, name):
    assert messages[name].startswith(f"sbcframe_backends.{name} needs ")
    assert messages[name].endswith(f'pip install ".[{name}]"')


def test_jags_names_the_python_for_which_its_extra_installs_something(messages):
    assert "Python 3.12" in messages["jags"]


def test_the_shared_helpers_need_no_engine(messages):
    assert messages["common"] == "imported"
