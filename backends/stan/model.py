"""A Stan program that carries its own source, and is compiled once per machine.

CmdStanPy is imported where it is used: it is slow to load, and a worker needs it only to compile.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sysconfig
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

import sbcframe as sbc

from ..common import cache_folder, compile_key, needs_extra
from .source import unread_inputs

StrPath = str | os.PathLike[str]
_OLDEST_CMDSTAN = (2, 37)
_OUTPUT_BLOCKS = ("parameters", "transformed parameters", "generated quantities")


class StanProgram:
    """The source as it was when read, what it declares, and how to build it.

    `inputs`, `parameters`, `generated_quantities` and `outputs` map names to stanc's
    ``{"type":, "dimensions":}``. `canonical` is the source in stanc's layout, without comments.
    `unread` lists the inputs that the program declares and never mentions again.
    """

    def __init__(
        self,
        stan_file: StrPath,
        include_paths: Sequence[StrPath] = (),
        stanc_options: Mapping[str, Any] | None = None,
        cpp_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(stan_file, str | os.PathLike) or not os.path.isfile(stan_file):
            raise sbc.InputError(f"stan_file must be the path of a file, not {stan_file!r}.")
        if isinstance(include_paths, str | os.PathLike):
            raise sbc.InputError(f"include_paths must be a list of folders, not {include_paths!r}.")
        path = Path(stan_file)
        self.name = path.name
        self.stanc_options, self.cpp_options = dict(stanc_options or {}), dict(cpp_options or {})
        if "include-paths" in self.stanc_options:
            given = self.stanc_options["include-paths"]
            raise sbc.InputError(f"Pass {given!r} as include_paths=[...], not in stanc_options.")
        self.cmdstan, self.cmdstan_version = _installed_cmdstan()

        self.source = path.read_text(encoding="utf-8")
        folders = ",".join(str(Path(folder)) for folder in [path.parent, *include_paths])
        checked = self._stanc("--info", f"--include-paths={folders}")
        if checked.stderr:
            warnings.warn(checked.stderr.strip(), sbc.SBCWarning, stacklevel=3)
        info = json.loads(checked.stdout)
        if info["included_files"]:  # otherwise keep the layout, for the lines that Stan cites
            inline = ("--auto-format", "--canonicalize=includes", f"--include-paths={folders}")
            self.source = self._stanc(*inline).stdout
        self.canonical = self._stanc("--auto-format", "--canonicalize=strip-comments").stdout

        self.inputs: dict[str, Any] = info["inputs"]
        self.parameters: dict[str, Any] = info["parameters"]
        self.generated_quantities: dict[str, Any] = info["generated quantities"]
        self.outputs: dict[str, Any] = {k: v for b in _OUTPUT_BLOCKS for k, v in info[b].items()}
        self.unread = unread_inputs(self.canonical, self.inputs)
        local = Path(self.cmdstan, "make", "local")
        self._toolchain: dict[str, Any] = {
            "CmdStan": (self.cmdstan, self.cmdstan_version),
            "make/local": local.read_text() if local.exists() else "",
            "stanc_options": self.stanc_options,
            "cpp_options": self.cpp_options,
        }
        options = {
            name: {key: _build_input(value) for key, value in self._toolchain[name].items()}
            for name in ("stanc_options", "cpp_options")
        }
        self._build_key = sbc.hash_content(self.source, self._toolchain | options)

    def fingerprint(self) -> dict[str, Any]:
        """Return what determines the program's results."""
        return {"Stan program": self.canonical, **self._toolchain}

    def executable(self) -> Path:
        """Return the executable, which the first process to need it on this machine builds."""
        # The machines of a cluster may share a home folder but not a processor.
        name = f"{self._build_key}-{platform.system()}-{platform.machine()}"
        folder = cache_folder("stan") / name
        executable = folder / f"model{sysconfig.get_config_var('EXE')}"
        if not executable.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(folder / "lock"):
                if not executable.exists():
                    self._build(executable)
        return executable

    def environment(self) -> dict[str, str]:
        """Return the environment in which to run the executable."""
        variables = os.environ | {"STAN_NUM_THREADS": "1"}
        if platform.system() == "Windows":  # where an executable cannot say where its DLLs are
            cmdstan = self.cmdstan if os.path.isdir(self.cmdstan) else _installed_cmdstan()[0]
            own = os.path.join(cmdstan, "stan", "lib", "stan_math", "lib", "tbb")
            variables["PATH"] = f"{variables.get('STAN_TBB', own)};{variables.get('PATH', '')}"
        return variables

    def _build(self, executable: Path) -> None:
        """Compile aside and rename, so that an executable that exists is whole."""
        import cmdstanpy

        scratch = executable.with_name("build")
        shutil.rmtree(scratch, ignore_errors=True)  # left by a process that was killed
        scratch.mkdir()
        source = scratch / "model.stan"
        source.write_text(self.source, encoding="utf-8")
        previous = os.environ.get("CMDSTAN", "")
        try:
            if os.path.isdir(self.cmdstan):  # a cluster's machine may keep its own elsewhere
                cmdstanpy.set_cmdstan_path(self.cmdstan)
            folder, version = _installed_cmdstan()
            if version != self.cmdstan_version:
                raise ValueError(
                    f"It was read with {self.cmdstan_version}, but {folder} has {version}. "
                    "Install one version of CmdStan on all machines."
                )
            with cmdstanpy.disable_logging():
                options = dict(self.stanc_options), dict(self.cpp_options)
                built = cmdstanpy.compile_stan_file(source, True, *options)
        except ValueError as error:
            raise sbc.InputError(f"Cannot compile {self.name}. {error}") from None
        finally:
            os.environ["CMDSTAN"] = previous
        source.replace(executable.with_name(source.name))
        os.replace(built, executable)
        shutil.rmtree(scratch)

    def _stanc(self, *flags: str) -> "subprocess.CompletedProcess[str]":
        stanc = Path(self.cmdstan, "bin", "stanc")
        command = [str(stanc), "-", f"--filename-in-msg={self.name}", *flags]
        done = subprocess.run(command, input=self.source, capture_output=True, encoding="utf-8")
        if done.returncode:
            raise sbc.InputError(f"Stan cannot compile {self.name}:\n{done.stderr.strip()}")
        return done


def _build_input(option: object) -> object:
    """Return a compiler's option in a form that can be hashed, which a folder's Path cannot."""
    try:
        sbc.hash_content(option)
    except sbc.HashError:
        return compile_key(option)
    return option


def _installed_cmdstan() -> tuple[str, str]:
    """Return the folder of the CmdStan that CmdStanPy would use now, and its version."""
    with needs_extra("stan"):
        import cmdstanpy
    try:
        folder = os.path.abspath(cmdstanpy.cmdstan_path())
    except ValueError as error:
        raise sbc.InputError(
            f"CmdStan was not found. Run cmdstanpy.install_cmdstan(), or set the environment "
            f"variable CMDSTAN to its folder. ({error})"
        ) from None
    command = [os.path.join(folder, "bin", "stanc"), "--version"]
    version = subprocess.check_output(command, text=True).strip()
    number = re.search(r"(\d+)\.(\d+)\.\d", version)  # a development build may have none
    if number and (int(number[1]), int(number[2])) < _OLDEST_CMDSTAN:
        raise sbc.InputError(
            f"CmdStan must be {'.'.join(map(str, _OLDEST_CMDSTAN))} or newer, but {folder} has "
            f"{version}. Run cmdstanpy.install_cmdstan()."
        )
    return folder, version
