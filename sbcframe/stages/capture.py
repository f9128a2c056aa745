"""Capturing what each fit prints, also from C and from child processes, and what it warns."""

import ctypes
import functools
import os
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import IO, Any, NamedTuple, TextIO, cast

TEXT_LIMIT = 20_000
_WARNINGS_LIMIT = 50
_FOR_DEVELOPERS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)
_PACKAGE = str(Path(__file__).parents[1]) + os.sep


class Log(NamedTuple):
    """What the user's code printed, warned and raised."""

    output: str = ""
    warnings: str = ""
    error: str = ""

    def then(self, later: "Log") -> "Log":
        """Join this log and the one that follows it."""
        if self is SILENT or later is SILENT:
            return later if self is SILENT else self
        return Log(self.output + later.output, f"{self.warnings}\n{later.warnings}".strip())


SILENT = Log()


class Capture:
    """Collects output and warnings until they are taken."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._warnings: dict[str, None] = {}
        self._interrupted = False

    def take(self) -> Log:
        """Return what has come since the last call, or raise a Ctrl-C that was swallowed.

        Samplers such as ``pymc.sample`` catch it and return a short chain, which must not be kept.
        """
        if self._interrupted:
            raise KeyboardInterrupt
        _flush()
        size = os.lseek(self._descriptor, 0, os.SEEK_END)
        if not size and not self._warnings:
            return SILENT
        half = TEXT_LIMIT // 2
        if size <= TEXT_LIMIT:
            output = self._read(0, size)
        else:
            output = self._read(0, half) + _cut(size) + self._read(size - half, half)
        os.ftruncate(self._descriptor, 0)
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        warned, self._warnings = self._warnings, {}
        return Log(output, capped("\n".join(warned)))

    def _read(self, start: int, size: int) -> str:
        os.lseek(self._descriptor, start, os.SEEK_SET)
        return os.read(self._descriptor, size).decode(errors="replace").replace(os.linesep, "\n")

    def _note_interrupt(self, handler: Callable[..., Any], *arguments: Any) -> None:
        try:
            handler(*arguments)
        except KeyboardInterrupt:
            self._interrupted = True
            raise

    def _note_warning(self, message: Any, category: type, *_: Any, **__: Any) -> None:
        if len(self._warnings) < _WARNINGS_LIMIT:
            self._warnings[f"{category.__name__}: {message}"] = None


@contextmanager
def capturing(filters: Iterable[Any] = (), file: IO[bytes] | None = None) -> Iterator[Capture]:
    """Divert this process's output, to `file` if given, and its warnings, inside the block.

    Of the warning `filters`, those that ignore or raise still do. Other warnings are all kept.
    """
    with ExitStack() as stack:
        if file is None or os.path.sameopenfile(1, file.fileno()):  # or a fit runs a check itself
            file = stack.enter_context(tempfile.TemporaryFile("a+b", buffering=0))
        capture = Capture(file.fileno())
        stack.callback(os.ftruncate, file.fileno(), 0)
        _flush()
        for descriptor in (1, 2):
            original = os.dup(descriptor)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, descriptor)
            os.dup2(file.fileno(), descriptor)
        stack.callback(_flush)
        stack.enter_context(redirect_stdout(_writer()))
        stack.enter_context(redirect_stderr(_writer()))
        stack.enter_context(warnings.catch_warnings())
        warnings.resetwarnings()
        cast(list[Any], warnings.filters).extend(
            (action if action in ("error", "ignore") else "always", *rule)
            for action, *rule in filters
            if action in ("error", "ignore") or rule[1] not in (Warning, *_FOR_DEVELOPERS)
        )
        for category in _FOR_DEVELOPERS:
            warnings.simplefilter("ignore", category, append=True)
        warnings.simplefilter("always", append=True)
        warnings.showwarning = capture._note_warning
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, handler)
            signal.signal(signal.SIGINT, functools.partial(capture._note_interrupt, handler))
        yield capture


def portable_filters(filters: list[Any]) -> list[Any]:
    """Leave out the filters that libraries add on import, which a worker might have to import.

    All are needed if any raises, since the others may be exceptions to it.
    """
    if any(action == "error" and category is Warning for action, _, category, *_ in filters):
        return list(filters)
    return [
        f
        for f in filters
        if f[0] == "error" or f[2].__module__.partition(".")[0] in ("builtins", "numpy", "__main__")
    ]


def error_text(error: BaseException) -> str:
    """Return a traceback that starts in the user's code."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    return capped("".join(traceback.format_exception(type(error), error, frames)).rstrip())


def capped(text: str) -> str:
    """Cut the middle out of a long text, and make it safe to encode."""
    if len(text) > TEXT_LIMIT:
        text = text[: TEXT_LIMIT // 2] + _cut(len(text)) + text[-TEXT_LIMIT // 2 :]
    return text.encode(errors="replace").decode()


def _cut(size: int) -> str:
    return f"\n[... {size - TEXT_LIMIT:,} characters cut ...]\n"


@functools.cache
def _writer() -> TextIO:
    # Never closed, because a logging handler made during a fit may hold on to it.
    return open(1, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if os.name == "nt" else None)


def _flush() -> None:
    for stream in (_writer(), sys.__stdout__, sys.__stderr__):
        if stream is not None and not stream.closed:
            stream.flush()
    _c_library().fflush(None)
