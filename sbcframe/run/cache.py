"""The cache as users see it: its size, its backends, and clearing it."""

import os
from collections import Counter
from pathlib import Path

import pandas as pd

from sbcframe.arguments import describe, listing
from sbcframe.concepts.backend import Backend, require_backend
from sbcframe.errors import InputError
from sbcframe.hashing import fingerprint
from sbcframe.storage.entries import Entries

# Other keys start with "fit:", "run:" or "inputs:", and then a backend's hash.
BACKENDS_KEY = "backends"


class Cache:
    """A folder of fits, as `compute_sbc` fills it.

    Parameters
    ----------
    folder : str or path
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike) or os.fspath(folder) in ("", "none"):
            raise InputError(
                f'cache must be a folder such as "sbc_cache", or None, not {describe(folder)}.'
            )
        self.folder = Path(folder).expanduser().absolute()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<Cache in {self.folder}: {self.size / 1e6:,.1f} MB>"

    @property
    def size(self) -> int:
        """The bytes that the folder takes."""
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    def backends(self) -> pd.DataFrame:
        """List the cached backends, oldest first: ``name``, ``hash`` and ``n_fits``."""
        with Entries(self.folder) as entries:
            known = entries.get(BACKENDS_KEY) or {}
            n_fits = Counter(key.split(":")[1] for key in entries.keys("fit:"))
        rows = [
            (known[digest]["name"] if digest in known else "", digest, n_fits[digest])
            for digest in {**known, **n_fits}
        ]
        return pd.DataFrame(rows, columns=["name", "hash", "n_fits"])

    def clear(self, backend: Backend | str | None = None) -> int:
        """Remove fits, and return how many.

        Parameters
        ----------
        backend : Backend or str, optional
            A backend, or a name or hash from `backends`. By default all are cleared.
        """
        table = self.backends()
        if isinstance(backend, str):
            if backend not in {*table["name"], *table["hash"]}:
                names = listing(table["name"].unique())
                raise InputError(f"The cache has no backend {backend!r}. It has: {names}.")
            table = table[(table["name"] == backend) | (table["hash"] == backend)]
        elif backend is not None:
            table = table[table["hash"] == fingerprint(require_backend(backend)).digest]
        digests = set(table["hash"])
        prefixes = tuple(f"{kind}:{d}" for d in digests for kind in ("run", "fit", "inputs"))
        with Entries(self.folder) as entries:
            for key in entries.keys(prefixes):
                entries.delete(key)
            entries.update(
                BACKENDS_KEY,
                lambda known: {d: about for d, about in (known or {}).items() if d not in digests},
            )
        return int(table["n_fits"].sum())
