"""A folder of sealed entries on diskcache, whose faults never stop a run."""

import re
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import diskcache
from diskcache.core import DBNAME, MODE_BINARY, MODE_RAW

from sbcframe.errors import InputError
from sbcframe.storage.envelope import UnreadableError, seal, unseal

T = TypeVar("T")

_VALUE_FILE = re.compile(r"[0-9a-f]{2}[/\\][0-9a-f]{2}[/\\][0-9a-f]+\.val")


class _BytesOnly(diskcache.Disk):  # type: ignore[misc]
    """diskcache would unpickle any row marked as a pickle, and follow any file name."""

    def get(self, key: Any, raw: bool) -> Any:
        return key

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        if mode == MODE_RAW or (mode == MODE_BINARY and _VALUE_FILE.fullmatch(str(filename))):
            try:
                return super().fetch(mode, filename, value, read)
            except OSError as error:
                raise UnreadableError("its file is gone") from error
        raise UnreadableError("it was not written by sbcframe")

    def remove(self, file_path: str) -> None:
        if _VALUE_FILE.fullmatch(str(file_path)):
            super().remove(file_path)


class Entries:
    """Values by text key. What cannot be read counts as absent, and is noted in `problems`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.problems: dict[str, None] = {}
        self._database: Any = None
        self._lock = threading.RLock()
        self._holder: int | None = None  # the thread whose connection stays open between calls
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(
                f"The cache must be a folder that you can write to: {error}"
            ) from error
        except OSError as error:
            self._note_failure(error)

    def __reduce__(self) -> tuple[Any, ...]:
        return Entries, (self.folder,)

    def __enter__(self) -> Self:
        self._holder = threading.get_ident()
        return self

    def __exit__(self, *_: object) -> None:
        self._holder = None
        self.close()

    def __contains__(self, key: str) -> bool:
        return self._attempt(lambda database: key in database, False)

    def get(self, key: str) -> Any:
        """Return the value under a key, or None."""
        try:
            data = self._attempt(lambda database: database.get(key, retry=True), None)
            return None if data is None else unseal(key, data)
        except UnreadableError as error:
            note = f"Cache entries were damaged ({error}), so their work was done again."
            self.problems[note] = None
            return None

    def put(self, key: str, value: Any) -> bool:
        """Store a value, and tell whether that worked."""
        try:
            data = seal(key, value)
        except ValueError as error:  # MessagePack holds no value of over 4 GiB
            self._note_failure(error)
            return False
        return self._attempt(lambda database: database.set(key, data, retry=True), False)

    def update(self, key: str, change: Callable[[Any], Any]) -> None:
        """Replace a value by a function of it, with no other process in between."""

        def in_transaction(database: Any) -> None:
            with database.transact(retry=True):
                self.put(key, change(self.get(key)))

        self._attempt(in_transaction, None)

    def delete(self, key: str) -> None:
        """Remove an entry, if it is there."""
        self._attempt(lambda database: database.delete(key, retry=True), None)

    def keys(self, prefix: str | tuple[str, ...]) -> list[str]:
        """Return the keys that start with a prefix."""
        everything: list[Any] = self._attempt(list, [])
        return [key for key in everything if isinstance(key, str) and key.startswith(prefix)]

    def close(self) -> None:
        """Release the database until it is next needed."""
        with self._lock:
            database, self._database = self._database, None
            if database is not None:
                database.close()

    def _attempt(self, action: Callable[[Any], T], otherwise: T, may_renew: bool = True) -> T:
        with self._lock:
            try:
                if self._database is None:
                    self._open()
                return action(self._database)
            except (sqlite3.Error, OSError, diskcache.Timeout) as error:
                # SQLite reports damage with this very class, and all else with subclasses.
                if type(error) is sqlite3.DatabaseError and may_renew and self._set_aside(error):
                    return self._attempt(action, otherwise, may_renew=False)
                self._note_failure(error)
                return otherwise
            finally:  # each thread has a connection of its own, which no other can close
                if self._database is not None and self._holder != threading.get_ident():
                    self._database.close()

    def _open(self) -> None:
        # In two steps, so that a failure leaves no connection open: Windows cannot rename its file.
        database = diskcache.Cache.__new__(diskcache.Cache)
        try:
            database.__init__(
                str(self.folder), disk=_BytesOnly, eviction_policy="none", cull_limit=0
            )
        except BaseException:
            with suppress(AttributeError):  # it had not got that far
                database.close()
            raise
        self._database = database

    def _set_aside(self, damage: Exception) -> bool:
        self.close()
        try:
            for path in (self.folder / f"{DBNAME}{suffix}" for suffix in ("", "-wal", "-shm")):
                if path.exists():
                    path.replace(path.with_name(f"damaged-{path.name}"))
        except OSError as error:
            self._note_failure(error)
            return False
        self.problems[
            f"The cache's database was damaged ({damage}). It was renamed to damaged-{DBNAME}, "
            "a new one was begun, and its fits were made again."
        ] = None
        return True

    def _note_failure(self, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or error
        self.problems[
            f"The cache in {self.folder} could not be used ({reason}). The results are complete, "
            "but a rerun will have to refit some of them."
        ] = None
