"""Carrying what a worker logs to the handlers that the calling process has set up."""

import copy
import logging
import sys
from typing import NamedTuple

from sbcframe.hashing import module_kind

LogEntry = tuple[str, logging.LogRecord]  # the logger whose handlers it reached, and the record


class _LoggerSetup(NamedTuple):
    level: int
    propagate: bool
    disabled: bool
    has_handlers: bool


class LogRelay:
    """Made in the calling process, and installed in a worker."""

    def __init__(self) -> None:
        named = logging.root.manager.loggerDict.items()
        loggers = {name: each for name, each in named if isinstance(each, logging.Logger)}
        self._disabled_up_to = logging.root.manager.disable
        self._setups = {
            name: _LoggerSetup(each.level, each.propagate, each.disabled, _is_users(each))
            for name, each in (loggers | {"": logging.root}).items()
            if each.level or each.disabled or _is_users(each)
        }
        self._entries: list[LogEntry] = []

    def install(self) -> None:
        """Give this process the same levels, and collect in place of the handlers."""
        logging.disable(self._disabled_up_to)
        for name, setup in self._setups.items():
            logger = logging.getLogger(name)
            logger.setLevel(setup.level)
            logger.propagate, logger.disabled = setup.propagate, setup.disabled
            if setup.has_handlers:
                logger.handlers = [_Collector(name, self._entries)]

    def take(self) -> tuple[LogEntry, ...]:
        """Return what was logged since the last call."""
        entries, self._entries[:] = tuple(self._entries), []
        return entries


def replay(entries: tuple[LogEntry, ...]) -> None:
    """Pass a worker's records to this process's handlers."""
    for name, record in entries:
        for handler in logging.getLogger(name).handlers:
            if record.levelno >= handler.level and logging.getLogger(record.name).filter(record):
                handler.handle(record)


def _is_users(logger: logging.Logger) -> bool:
    """Tell whether a logger has handlers other than those that libraries make on import."""
    consoles = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    package = logger.name.partition(".")[0]
    of_library = package in sys.modules and module_kind(package) == "library"
    return any(
        type(handler) is not logging.NullHandler
        and not (of_library and getattr(handler, "stream", 0) in consoles)
        for handler in logger.handlers
    )


class _Collector(logging.Handler):
    def __init__(self, name: str, entries: list[LogEntry]) -> None:
        super().__init__()
        self._logger_name, self._entries = name, entries

    def emit(self, record: logging.LogRecord) -> None:
        self.format(record)  # which sets its message and the text of any exception
        record = copy.copy(record)
        record.msg, record.args, record.exc_info = record.message, None, None
        for name, value in vars(record).items():  # extras that might not pickle
            if not isinstance(value, str | int | float | None):
                setattr(record, name, str(value))
        self._entries.append((self._logger_name, record))
