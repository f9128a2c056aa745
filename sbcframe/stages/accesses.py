"""Recording what the user's code reads and writes while it runs, as a build system does.

Python's audit events show the files that are opened and the programs that are started. Readers in C
raise none, so a file also counts if some text in the user's code or data names it.
"""

import importlib.util
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from sbcframe.hashing.files import (
    Stamp,
    content_digest,
    is_installed,
    named_files,
    named_folders,
    short_texts,
    stamp_of,
)
from sbcframe.hashing.origins import library_of

_CLOCK_TICK = 0.02  # the most by which a file's time lags behind the clock, in seconds
_PLUMBING = ("os", "collections", "_collections_abc", "glob", "pathlib", "posixpath", "ntpath")
_MOST_LISTED = 20  # of the items of a list in the data
_EVENTS = frozenset(
    {"open", "os.listdir", "os.scandir", "os.rename", "sqlite3.connect", "ctypes.dlopen"}
    | {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn"}
)

_active: "Recorder | None" = None
_has_hook = False
# What each file held when this process last read it. A cached loader may still hold that.
_last_read: dict[str, str] = {}


@dataclass
class Accesses:
    """What some of the user's code touched that its process had not yet reported."""

    files: dict[str, tuple[str, Stamp | None]] = field(default_factory=dict)  # with their digests
    variables: set[str] = field(default_factory=set)  # of the environment
    outputs: set[str] = field(default_factory=set)
    # The files that this very fit replaced, and whether it is known to have used them afterwards.
    replaced: dict[str, bool] = field(default_factory=dict)
    process: int = field(default_factory=os.getpid)


class Recorder:
    """Follows one kind of the user's code, in one process, for the length of a run.

    `texts` are those that the code holds, and `started` is when the run began. Unless it
    `wants_inputs`, it reads nothing, and reports only what is written.
    """

    def __init__(self, texts: Iterable[str], started: float, wants_inputs: bool) -> None:
        self._wants_inputs, self._started, names = wants_inputs, started, short_texts(texts)
        self._folders = named_folders(names)
        self._named = {path: stamp_of(path) for path in named_files(names, self._folders)}
        self._opened: dict[str, Stamp | None] = {}  # in this fit, as they were at the time
        self._arguments: dict[str, Stamp | None] = {}
        self._written: set[str] = set()  # in this fit
        self._outputs: dict[str, Stamp | None] = {}  # in any, as they were when last written
        self._reported: dict[str, Stamp | None] = {}
        self._variables = {name for name in names if name.isupper() and name in os.environ}
        self._found = Accesses(variables=set(self._variables)) if self._variables else None
        self._fit_started = started
        self.being_copied: list[str] = []  # the variables that a copy of them all will read next

    def start(self, data: Any = None) -> None:
        """Attribute events to this recorder, for a simulation with these data."""
        global _active
        if self._wants_inputs and type(data) is dict:
            for value in data.values():
                if type(value) in (str, list, tuple):
                    self._note_names([value] if type(value) is str else value[:_MOST_LISTED])
        _active, self._fit_started, self.being_copied = self, time.time(), []

    def stop(self) -> Accesses | None:
        """Return what is new since the last call, if anything is."""
        global _active
        _active = None
        if self._named or self._opened or self._arguments or self._written:
            for path, before in (self._named | self._arguments | self._opened).items():
                if path not in self._written:
                    self._report(path, before, stamp_of(path))
            self._outputs |= {path: stamp_of(path) for path in self._written}
            self._opened, self._arguments, self._written = {}, {}, set()
        found, self._found = self._found, None
        return found

    def _report(self, path: str, before: Stamp | None, now: Stamp | None) -> None:
        was_read = path in self._opened
        if path in self._named:
            self._named[path] = now
        if now != before:
            if not now or os.path.isdir(path):
                return
            if was_read and before:  # it was edited meanwhile
                self._accesses.files[path] = f"changed at {time.time()}", None
            elif not (before and now.inode == before.inode and now.size > before.size):
                self._accesses.replaced.setdefault(path, False)  # by a program, or by C code
            return
        is_input = self._wants_inputs and (was_read or path not in self._outputs)
        if is_input and self._reported.get(path, ()) != now:
            digest = content_digest(path)
            if was_read:
                _last_read[path] = digest
            is_stale = _last_read.get(path, digest) != digest
            self._accesses.files[path] = (_last_read[path], None) if is_stale else (digest, now)
            self._reported[path] = None if is_stale else now

    def _note_names(self, values: Iterable[object]) -> None:
        for name in (value for value in values if type(value) is str):
            for path in (os.path.join(folder, name) for folder in self._folders):
                if os.path.isfile(path) and not is_installed(path := os.path.normpath(path)):
                    self._arguments.setdefault(path, stamp_of(path))

    @property
    def _accesses(self) -> Accesses:
        self._found = self._found or Accesses()
        return self._found

    def note_event(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        """Take in an audit event."""
        if event == "open":
            flags = arguments[2]
            is_write = flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            if path := _users_file(arguments[0], caller, is_read=not is_write):
                if is_write:
                    self._note_write(path, is_whole=bool(flags & (os.O_TRUNC | os.O_EXCL)))
                else:
                    self._note_use(path, self._opened)
        elif event == "os.rename":
            if path := _users_file(arguments[1], caller):
                self._note_write(path, is_whole=True)
        elif event in ("os.listdir", "os.scandir"):
            if _is_users(caller) and (path := _users_file(arguments[0] or ".", caller)):
                self._opened.setdefault(path, stamp_of(path))
        else:
            self._let_clock_tick()
            if event != "sqlite3.connect" and _is_for_user(caller):
                # A program may read whatever the fit has written, under a name of its own.
                self._accesses.replaced.update(dict.fromkeys(self._accesses.replaced, True))
                for name in re.findall(r"[$%]\{?([A-Za-z_]\w*)", str(arguments[:2])):
                    self._note_read_variable(name)
            for name in _named_in_call(event, arguments):
                if os.path.isfile(name) and (path := _users_file(name, caller)):
                    self._note_use(path, self._arguments)

    def _note_write(self, path: str, is_whole: bool) -> None:
        if path not in self._outputs or self._reported.pop(path, None):
            self._accesses.outputs.add(path)
        self._written.add(path)
        if is_whole:
            self._accesses.replaced.setdefault(path, False)

    def _note_use(self, path: str, uses: dict[str, Stamp | None]) -> None:
        uses.setdefault(path, stamp := stamp_of(path))
        # What has changed since this fit began, and was no input before, a program has written.
        began = max(self._started, self._fit_started - _CLOCK_TICK)
        is_new = stamp and began < stamp.modified / 1e9 < time.time() + 1
        is_known = self._reported.get(path) or self._outputs.get(path) == stamp
        if is_new and uses is self._opened and not (is_known or path in self._written):
            self._note_write(path, is_whole=True)
        if self._found and path in self._found.replaced:
            self._found.replaced[path] = True

    def _let_clock_tick(self) -> None:
        """Make sure that what a program writes is seen to be younger than the run."""
        time.sleep(max(0.0, min(self._started + _CLOCK_TICK - time.time(), _CLOCK_TICK)))

    def note_variable(self, name: str, caller: FrameType, is_write: bool) -> None:
        """Take in a use of an environment variable."""
        if self.being_copied and self.being_copied.pop() == name:
            return
        self.being_copied = []
        if name not in self._variables and _is_users(caller):
            if is_write:
                self._variables.add(name)
            else:
                self._note_read_variable(name)

    def _note_read_variable(self, name: str) -> None:
        if self._wants_inputs and name not in self._variables:
            self._variables.add(name)
            self._accesses.variables.add(name)
            self._note_names([os.environ.get(name)])


class _WatchedEnviron(type(os.environ)):  # type: ignore[misc]
    """`os.environ` while a recorder may be active, since reading it raises no audit event."""

    def __getitem__(self, name: str) -> Any:
        if _active:
            _active.note_variable(name, sys._getframe(1), is_write=False)
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: str) -> None:
        if _active:
            _active.note_variable(name, sys._getframe(1), is_write=True)
        super().__setitem__(name, value)

    def __iter__(self) -> Iterator[str]:
        names = list(super().__iter__())
        # A copy of all of them, as for a child process, would make the job's number an input.
        if _active and sys._getframe(1).f_code.co_qualname.startswith(("KeysView", "ItemsView")):
            _active.being_copied = names[::-1]
        return iter(names)


@contextmanager
def recording() -> Iterator[None]:
    """Let recorders work inside the block."""
    global _active, _has_hook
    if not _has_hook:
        sys.addaudithook(_audit)  # for good: Python cannot remove one
        _has_hook = True
    outer, kind = _active, type(os.environ)
    os.environ.__class__ = _WatchedEnviron
    try:
        yield
    finally:
        os.environ.__class__, _active = kind, outer


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _active and event in _EVENTS:
        with suppress(TypeError, ValueError, OSError):  # the call itself will report a bad argument
            _active.note_event(event, arguments, sys._getframe(1))


def _users_file(name: Any, caller: FrameType, is_read: bool = False) -> str | None:
    """Return a file's absolute path, unless it is a library's own affair."""
    if isinstance(name, int):
        return None
    path = os.path.abspath(os.fsdecode(name))
    if "__pycache__" in path:
        is_code = is_read and path.endswith(".pyc")
        path = importlib.util.source_from_cache(path) if is_code else ""
    if not path or (is_installed(path) and not _is_users(caller)):
        return None
    return path if _is_for_user(caller) else None


def _is_for_user(caller: FrameType) -> bool:
    """Tell whether a call serves the user's code, and not a traceback or an engine's backend.

    Those backends declare their inputs in their hash.
    """
    frame: FrameType | None = caller
    while frame and _is_library(frame):
        if _package(frame) in ("linecache", "sbcframe_backends"):
            return False
        frame = frame.f_back
    return True


def _is_users(caller: FrameType) -> bool:
    """Tell whether the user's own code made a call, perhaps through `os` or `pathlib`."""
    while caller.f_back and _package(caller) in _PLUMBING:
        caller = caller.f_back
    return not _is_library(caller)


def _is_library(frame: FrameType) -> bool:
    return bool(library_of(frame.f_globals.get("__name__"), frame.f_globals.get("__file__")))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _named_in_call(event: str, arguments: tuple[Any, ...]) -> Iterator[str]:
    """Yield whatever might be a file in a call that starts a program or opens a database."""
    folder = arguments[2] if event == "subprocess.Popen" and arguments[2] else "."
    given = [a for a in arguments[: 3 if event == "os.spawn" else 2] if not isinstance(a, Mapping)]
    for argument in (each for a in given for each in (a if isinstance(a, list | tuple) else [a])):
        if isinstance(argument, str | bytes | os.PathLike):
            words = [text := os.fsdecode(argument), text.removeprefix("file:").partition("?")[0]]
            with suppress(ValueError):  # not a shell's command after all
                lexer = shlex.shlex(text, posix=os.name != "nt", punctuation_chars=True)
                lexer.whitespace_split = True
                words += [word.strip('"') for word in lexer]
            for word in {*words, *(option.rpartition("=")[2] for option in words)}:
                yield os.path.join(folder, word)
                yield (word in words[:3] and shutil.which(word)) or ""
