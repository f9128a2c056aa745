"""Where a module comes from: a library, an editable install, or the user's loose files.

A package's distribution is looked up in the folder that holds the package, because
`importlib.metadata.packages_distributions` reads the file list of everything that is installed.
"""

import importlib.util
import json
import os
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from xxhash import xxh3_128_hexdigest

if TYPE_CHECKING:
    from importlib.metadata import Distribution


class Library(NamedTuple):
    """A top-level package whose code counts by name, and by version if it has one."""

    name: str
    version: str = ""


OURS = Library("sbcframe")
STANDARD = Library("python")
JAX_LIBRARIES = frozenset({"blackjax", "jax", "jaxlib", "numpyro"})

_SITE_FOLDERS = ("site-packages", "dist-packages")
_STANDARD_FOLDERS = (os.path.dirname(os.__file__), os.path.join(sys.base_exec_prefix, "DLLs"))


def module_kind(name: str) -> Literal["library", "editable", "loose"]:
    """Tell whose code a module is, without importing it.

    Parameters
    ----------
    name : str
        The module's full name.

    Returns
    -------
    {"library", "editable", "loose"}
        The standard library, an installed distribution or sbcframe; an editable install; or a
        script, notebook or module that belongs to no distribution.
    """
    if library_of(name):
        return "library"
    file = _location(name)
    if name != "__main__" and file and _is_editable(name.partition(".")[0], Path(file).resolve()):
        return "editable"
    return "loose"


def library_of(name: object, file: str | None = None) -> Library | None:
    """Return the library that holds the module called `name`, or None for the user's code."""
    if not isinstance(name, str) or name in ("", "__main__", "__mp_main__"):
        return None
    top = name.partition(".")[0]
    if top in ("sbcframe", "sbcframe_backends"):
        return OURS
    if top in sys.builtin_module_names:
        return STANDARD
    file = file or _location(name)
    return _library_at(file) if file else None


def _location(name: str) -> str | None:
    """Return the file or folder of a module, or else of its top-level package."""
    top = name.partition(".")[0]
    for each in (name, top):
        names = getattr(sys.modules.get(each), "__dict__", {})
        if place := names.get("__file__") or next(iter(names.get("__path__") or ()), None):
            return str(place)
    if top in sys.modules:
        return None
    spec = importlib.util.find_spec(top) if top else None
    if spec is None:
        return None
    if spec.origin == "frozen":
        return os.__file__
    return spec.origin or next(iter(spec.submodule_search_locations or ()), None)


@cache
def _library_at(file: str) -> Library | None:
    folder, entry = os.path.split(file)
    while entry:
        base = os.path.basename(folder)
        if folder in _STANDARD_FOLDERS or base == "lib-dynload":
            return STANDARD
        if base in _SITE_FOLDERS:
            return _installed(folder, entry.partition(".")[0])
        if folder in sys.path and (library := _installed(folder, entry.partition(".")[0])):
            return library  # as by `pip install --target`
        folder, entry = os.path.split(folder)
    return None


def _metadata_folders(folder: str) -> list[str]:
    entries = os.listdir(folder) if os.path.isdir(folder) else []
    infos = [os.path.join(folder, x) for x in entries if x.endswith((".dist-info", ".egg-info"))]
    if os.path.basename(folder) in _SITE_FOLDERS:
        return infos
    # Building the user's own project leaves metadata too, but no record of installed files.
    return [info for info in infos if os.path.isfile(os.path.join(info, "RECORD"))]


@cache
def _installed(folder: str, top: str) -> Library | None:
    """Find the distributions in `folder` that installed the package `top`."""
    infos = _metadata_folders(folder)
    prefix = top.lower() + "-"
    owners = [info for info in infos if os.path.basename(info).lower().startswith(prefix)] or [
        info for info in infos if _provides(_distribution(info), top)
    ]
    versions = [_version(info, top) for info in sorted(owners)]
    return Library(top, " ".join(versions)) if versions and all(versions) else None


def _distribution(info: str) -> "Distribution":
    from importlib.metadata import Distribution

    return Distribution.at(info)


def _provides(distribution: "Distribution", top: str) -> bool:
    if tops := distribution.read_text("top_level.txt"):
        return top in tops.split()
    record = "\n" + (distribution.read_text("RECORD") or "")
    return f"\n{top}/" in record or f"\n{top}." in record


def _version(info: str, top: str) -> str:
    """Return a distribution's name and version, or nothing if it is editable."""
    version = os.path.basename(info).rpartition(".")[0]
    if not os.path.isfile(os.path.join(info, "direct_url.json")):  # installed from an index
        return version
    distribution = _distribution(info)
    source = _source(distribution)
    if source.get("dir_info", {}).get("editable"):
        return ""
    installer = distribution.read_text("INSTALLER") or ""
    if not source or "archive_info" in source or "conda" in installer:
        return version
    # Installed from a folder or a repository, where the code changes and the version does not.
    lines = (distribution.read_text("RECORD") or "").splitlines()
    files = sorted(x for x in lines if x.startswith((f"{top}/", f"{top}.")) and ".pyc," not in x)
    return f"{version}+{xxh3_128_hexdigest(''.join(files).encode())}"


def _source(distribution: "Distribution") -> Any:
    return json.loads(distribution.read_text("direct_url.json") or "{}")


def _is_editable(top: str, file: Path) -> bool:
    return any(
        file.is_relative_to(package)
        for folder in sys.path
        if os.path.basename(folder) in _SITE_FOLDERS
        for project, tops, roots in _editable_installs(folder)
        for package in (
            [project]
            if top in tops
            else [root / entry for root in roots for entry in (top, f"{top}.py")]
        )
    )


@cache
def _editable_installs(folder: str) -> list[tuple[Path, list[str], list[Path]]]:
    """List each editable project, with its packages or else the folders it puts on the path."""
    from urllib.parse import unquote, urlsplit

    installs = []
    for distribution in map(_distribution, _metadata_folders(folder)):
        source = _source(distribution)
        if source.get("dir_info", {}).get("editable"):
            path = unquote(urlsplit(source["url"]).path)
            project = Path(path.removeprefix("/" if os.name == "nt" else "")).resolve()
            tops = (distribution.read_text("top_level.txt") or "").split()
            files = [Path(folder, x) for x in distribution.files or () if x.suffix == ".pth"]
            lines = [x for f in files if f.is_file() for x in f.read_text("utf-8").splitlines()]
            roots = [] if tops else [Path(x).resolve() for x in lines if os.path.isabs(x)]
            installs.append((project, tops, roots))
    return installs


def jax_uses_float64() -> bool:
    """Tell whether JAX computes in double precision, or will once it is imported.

    Returns
    -------
    bool
    """
    if jax := sys.modules.get("jax"):
        return bool(jax.config.jax_enable_x64)
    return os.environ.get("JAX_ENABLE_X64", "").lower() in ("1", "y", "yes", "t", "true", "on")
