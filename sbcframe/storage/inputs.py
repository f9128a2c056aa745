"""The files and environment variables that stored work has read, and whether they still hold."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_128_hexdigest

from sbcframe.hashing.files import ABSENT, content_digest, project_folders, stamp_of
from sbcframe.stages.accesses import Accesses

_SETTLED_NANOSECONDS = 3 * 10**9  # a younger file could change again and keep its stamp


@dataclass
class Inputs:
    """Digests by variable, and by file with a stamp, if there is one, that spares reading it."""

    files: dict[str, list[Any]] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    folders: dict[str, str] = field(default_factory=project_folders)

    def changed(self) -> list[str]:
        """Name the inputs that differ now."""
        names = [f"${name}" for name, digest in self.variables.items() if _variable(name) != digest]
        for path, (digest, stamp) in self.files.items():
            for place in self._places(path):
                is_untouched = stamp and stamp == list(stamp_of(place) or ())
                if not is_untouched and content_digest(place) != digest:
                    names.append(_shown(place))
        return list(dict.fromkeys(names))

    def add(self, accesses: Accesses) -> list[str]:
        """Take in what a fit has read, and name the files that differ from before."""
        self.variables = {name: _variable(name) for name in accesses.variables} | self.variables
        conflicts = []
        for path, (digest, stamp) in accesses.files.items():
            is_settled = stamp and time.time_ns() - stamp.changed > _SETTLED_NANOSECONDS
            found = [digest, list(stamp) if stamp and is_settled else None]
            if self.files.setdefault(path, found)[0] != digest:
                conflicts.append(_shown(path))
        for path in accesses.outputs:
            self.files.pop(path, None)
        return conflicts

    def joined(self, latest: "Inputs", outputs: set[str]) -> "Inputs | None":
        """Add the inputs of a run in the current folders, or return None if they disagree."""
        files = self.files
        if self.folders != latest.folders:
            files = {place: found for path, found in files.items() for place in self._places(path)}
        own = {path: found[0] for path, found in files.items()}, self.variables
        new = {path: found[0] for path, found in latest.files.items()}, latest.variables
        if any(
            a.get(name, b[name]) != b[name] for a, b in zip(own, new, strict=True) for name in b
        ):
            return None
        files = {p: found for p, found in (files | latest.files).items() if p not in outputs}
        return Inputs(files, self.variables | latest.variables, latest.folders)

    def encoded(self) -> dict[str, Any]:
        """Return the arguments that make an equal object."""
        return dict(vars(self))

    def _places(self, path: str) -> list[str]:
        """Return where a file is: where it was, or where it has moved with the project, or both."""
        now, places, expected = project_folders(), [path], []
        for kind, folder in self.folders.items():
            if now.get(kind, folder) != folder:
                with suppress(ValueError):  # it is on another drive
                    inner = os.path.relpath(path, folder)
                    places.append(os.path.normpath(os.path.join(now[kind], inner)))
                    # A script that stays where it is may just be run from another folder.
                    if not inner.startswith(os.pardir) and (
                        kind == "script" or "script" not in now
                    ):
                        expected.append(places[-1])
        return [p for p in places if p in expected or os.path.exists(p)] or places[-1:]


def _variable(name: str) -> str:
    """Return a digest, since the value may be a secret."""
    return xxh3_128_hexdigest(os.fsencode(os.environ[name])) if name in os.environ else ABSENT


def _shown(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))
