"""Files as inputs of the user's code: which count, which a text names, and what is in them."""

import os
import re
import site
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import file_digest
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128, xxh3_128_hexdigest

ABSENT = "absent"

_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr", "/bin", "/sbin", "/lib", "/lib64")
_USER_CACHES = ("Library", "AppData")  # in the home folder, beside those that start with a dot
# If code reads such a file it does so through Python, which is seen. So a name alone is an output.
_OUTPUT_SUFFIXES = (".log", ".out", ".err", ".png", ".pdf", ".svg", ".html", ".sbc")
_DATASET_FOLDERS = (".parquet", ".zarr")
_ENDING = re.compile(r"(?:^|^[_-]\w*|[*}]\w*)(\.(?:parquet|feather|arrow|h5|hdf5?|nc|zarr|mat))$")
_FILE_NAME = re.compile(r"\w\.(?:json|ya?ml|toml|ini|cfg|txt|csv|tsv|np[yz]|pkl|parquet|h5|nc)$")
_LONGEST_NAME, _MOST_NAMES, _MOST_FOLDERS, _MOST_MISSING = 260, 5000, 20, 50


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


def short_texts(texts: Iterable[str]) -> list[str]:
    """Return the texts that could be names, the likeliest first."""
    names = {text for text in texts if 0 < len(text) <= _LONGEST_NAME and text.isprintable()}
    likely = sorted(names, key=lambda name: ("." not in name and os.sep not in name, name))
    return [os.path.expanduser(name) for name in likely[:_MOST_NAMES]]


def named_folders(names: list[str]) -> list[str]:
    """Return the project's folders, and those that the names point to."""
    folders = list(project_folders().values())
    inner = (os.path.normpath(os.path.join(folder, name)) for folder in folders for name in names)
    return list(dict.fromkeys([*folders, *islice(filter(os.path.isdir, inner), _MOST_FOLDERS)]))


def named_files(names: list[str], folders: list[str]) -> Iterator[str]:
    """Yield the files that the names may mean in any of the folders, also if they are missing."""
    # The end of a computed name, or a pattern, stands for each such file that C code may read.
    endings = tuple({found[1] for name in names if (found := _ENDING.search(name))})
    for folder in folders if endings else ():
        with suppress(OSError):
            names = names + [name for name in os.listdir(folder) if name.endswith(endings)]
    n_missing = 0
    for path in dict.fromkeys(os.path.normpath(os.path.join(f, n)) for f in folders for n in names):
        if os.path.isdir(path):
            is_dataset = path.endswith(_DATASET_FOLDERS) or (
                path not in project_folders().values() and next(Path(path).glob("*.parquet"), None)
            )
            for folder, _, files in os.walk(path) if is_dataset else ():
                yield from [folder, *(os.path.join(folder, file) for file in files)]
            continue
        if not os.path.isfile(path):
            if not _FILE_NAME.search(path) or n_missing == _MOST_MISSING:
                continue
            n_missing += 1
        if not (path.endswith(_OUTPUT_SUFFIXES) or is_installed(path)):
            yield path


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
