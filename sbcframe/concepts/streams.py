"""Random streams that derive from a simulation's key and nothing else."""

import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import numpy as np
from xxhash import xxh3_128_digest, xxh3_128_intdigest

from sbcframe.hashing import find_generators, module_kind

Key: TypeAlias = bytes
T = TypeVar("T")

# The global generators belong to the whole process, so only one thread may seed them at a time.
_lock = threading.RLock()


def derive(key: Key, purpose: str) -> Key:
    """Return the key of an independent stream. Stored fits depend on this never changing."""
    return xxh3_128_digest(key + purpose.encode())


def rng_for(key: Key, purpose: str) -> np.random.Generator:
    """Return a generator that is independent of those for other keys and purposes."""
    words = np.frombuffer(derive(key, purpose), "<u4")
    return np.random.Generator(np.random.PCG64(words))


class ImplicitGenerators:
    """The generators that users' code may draw from in place of ``rng``.

    These are the global ones of NumPy and `random`, and any that `code` holds itself. Left alone,
    each worker would start from a copy of the same state and repeat the same numbers.

    Attributes
    ----------
    used : set of str
        The names of those of the code's own generators that it has drawn from.
    """

    def __init__(self, code: object = None) -> None:
        self._code, self._modules = code, set(sys.modules if code else ())
        self._own: dict[str, Any] = find_generators(code) if code else {}
        self._saved: list[tuple[Any, Any]] = []
        self._seeded_states: dict[str, str] = {}
        self.used: set[str] = set()

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Put every generator back as it was when the block ends."""
        with _lock:
            self._saved = [(g, _get_state(g)) for g in (np.random, random, *self._own.values())]
            try:
                yield
            finally:
                self._note_use()
                for generator, state in self._saved:
                    _set_state(generator, state)

    def seeded_call(self, key: Key, purpose: str, function: Callable[[], T]) -> T:
        """Seed the generators and call a function.

        If the call imports a module with a generator of its own, it is repeated with that seeded.
        """
        while True:
            self.seed(key, purpose)
            result = function()
            if len(sys.modules) == len(self._modules) or not self._find_imported():
                return result

    def seed(self, key: Key, purpose: str) -> None:
        """Start every generator on a stream of its own."""
        number = xxh3_128_intdigest(key + purpose.encode(), seed=1)
        np.random.seed(number & 0xFFFFFFFF)
        random.seed(number >> 32)
        if self._own:
            self._note_use()
            for position, (name, generator) in enumerate(self._own.items()):
                _reseed(generator, derive(key, f"{purpose} own {position}"))
                self._seeded_states[name] = repr(_get_state(generator))

    def _find_imported(self) -> bool:
        """Add the generators of the user's newly imported modules, and tell whether any were."""
        before, self._modules = self._modules, set(sys.modules)
        imported = [
            module
            for name in self._modules - before
            if "__file__" in getattr(module := sys.modules[name], "__dict__", ())
            and module_kind(name) != "library"
        ]
        new = set(map(id, find_generators(imported).values())) - set(map(id, self._own.values()))
        found = find_generators(self._code) if new else {}
        found = {name: generator for name, generator in found.items() if id(generator) in new}
        self._own |= found
        self._saved += [(generator, _get_state(generator)) for generator in found.values()]
        return bool(found)

    def _note_use(self) -> None:
        while self._seeded_states:
            name, state = self._seeded_states.popitem()
            if repr(_get_state(self._own[name])) != state:
                self.used.add(name)


def _reseed(generator: Any, key: Key) -> None:
    if isinstance(generator, random.Random):
        generator.seed(key)
    else:
        fresh = type(_bits(generator))(int.from_bytes(key))
        is_legacy = isinstance(generator, np.random.RandomState)
        _set_state(generator, fresh.state if is_legacy else _get_state(fresh))


def _bits(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


def _get_state(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return generator.get_state(legacy=False)
    return _bits(generator).__getstate__()  # with the seed sequence, which `spawn` draws on


def _set_state(generator: Any, state: Any) -> None:
    if hasattr(generator, "setstate"):
        generator.setstate(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        _bits(generator).__setstate__(state)
