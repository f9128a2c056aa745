"""Files as inputs of the user's code: which count, which a text names, and what is in them."""

import os
import site
import stat
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import file_digest
from itertools import islice
from typing import NamedTuple

from xxhash import xxh3_128, xxh3_128_hexdigest

ABSENT = "absent"

_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr", "/bin", "/sbin", "/lib", "/lib64")
_USER_CACHES = ("Library", "AppData")  # in the home folder, beside those that start with a dot
# If code reads such a file it does so through Python, which is seen. So a name alone is an output.
_OUTPUT_SUFFIXES = (".log", ".out", ".err", ".png", ".pdf", ".svg", ".html", ".sbc")
_DATASET_FOLDERS = (".parquet", ".zarr")
_LONGEST_NAME, _MOST_NAMES, _MOST_FOLDERS = 260, 5000, 20


class Stamp(NamedTuple):
    """What changes when a file does, unless that happens within one tick of the disk's clock."""

    size: int
    modified: int  # in nanoseconds
    changed: int
    inode: int


def stamp_of(path: str) -> Stamp | None:
    """Return the stamp of a file or a folder, or None if there is no such thing."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    if not (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)):
        return None  # reading a pipe or a device would use it up
    return Stamp(found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


def content_digest(path: str) -> str:
    """Return the digest of a file's bytes or of a folder's names, or `ABSENT`."""
    try:
        if os.path.isdir(path):
            names = sorted(set(os.listdir(path)) - {"__pycache__"})
            return xxh3_128_hexdigest(os.fsencode("/".join(names)))
        if not os.path.isfile(path):
            return ABSENT
        with open(path, "rb") as file:
            return str(file_digest(file, xxh3_128).hexdigest())
    except OSError:
        return ABSENT


def project_folders() -> dict[str, str]:
    """Return the folders that move when a project does: the working one, and the script's."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    folders = {"script": os.path.dirname(os.path.abspath(script))} if script else {}
    return {name: f for name, f in folders.items() if not is_installed(f)} | {"cwd": os.getcwd()}


def portable_name(path: os.PathLike[str]) -> str:
    """Return a name for a path that stays the same if its project is moved."""
    name = os.fspath(path)
    for kind, folder in project_folders().items() if os.path.isabs(name) else ():
        if _is_inside(name, (os.path.dirname(folder) if kind == "script" else folder,)):
            return f"<{kind}>/{os.path.relpath(name, folder)}".replace(os.sep, "/")
    return name.replace(os.sep, "/")


def is_installed(path: str) -> bool:
    """Tell whether an absolute path belongs to Python, a library, its cache or the system."""
    if _is_inside(path, _python_folders()):
        return True
    home, is_cache = os.path.expanduser("~"), False
    if _is_inside(path, (home,)):
        top = os.path.relpath(path, home).partition(os.sep)[0]
        is_cache = top.startswith(".") or top in _USER_CACHES
    # A project may live in such a place too, as /usr/src/app and a temporary folder on Windows do.
    own = [f for f in (os.getcwd(), _temporary_folder()) if f not in (home, os.sep)]
    return (is_cache or _is_inside(path, _SYSTEM_FOLDERS)) and not _is_inside(path, own)


def named_files(texts: Iterable[str]) -> Iterator[str]:
    """Yield the files that texts name: by themselves, or inside a folder that another names."""
    names = {text for text in texts if 0 < len(text) <= _LONGEST_NAME and text.isprintable()}
    likely = sorted(names, key=lambda name: ("." not in name and os.sep not in name, name))
    likely = [os.path.expanduser(name) for name in likely[:_MOST_NAMES]]
    folders = list(project_folders().values())
    inner = (os.path.join(folder, name) for folder in folders for name in likely)
    folders += islice(filter(os.path.isdir, inner), _MOST_FOLDERS)
    for path in {os.path.normpath(os.path.join(f, name)) for f in set(folders) for name in likely}:
        if os.path.exists(path) and not path.endswith(_OUTPUT_SUFFIXES) and not is_installed(path):
            if os.path.isfile(path):
                yield path
            elif path.endswith(_DATASET_FOLDERS):
                for folder, _, files in os.walk(path):
                    yield from [folder, *(os.path.join(folder, file) for file in files)]


def _is_inside(path: str, folders: Iterable[str]) -> bool:
    return (path + os.sep).startswith(tuple(folder.rstrip(os.sep) + os.sep for folder in folders))


@cache
def _python_folders() -> tuple[str, ...]:
    package = os.path.dirname(os.path.dirname(__file__))
    libraries = os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages()
    parts = ("bin", "Scripts", "lib", "Lib", "Library", "share", "include", "etc", "DLLs")
    prefixes = {sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"}
    return package, *libraries, *(os.path.join(prefix, p) for prefix in prefixes for p in parts)


@cache
def _temporary_folder() -> str:
    import tempfile

    return tempfile.gettempdir()
