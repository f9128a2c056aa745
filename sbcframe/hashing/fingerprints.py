"""The hash of an object's state and of the user's code that it can reach."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, TypeVar

import numpy as np
from xxhash import xxh3_128_hexdigest

from sbcframe.errors import HashError
from sbcframe.hashing.bytecode import NEWEST_PYTHON, read_code
from sbcframe.hashing.files import portable_name
from sbcframe.hashing.graphs import Link, Vertex, full_digest, shallow_digest
from sbcframe.hashing.nodes import AccessPath, Node, Step, qualified
from sbcframe.hashing.objects import describe, describe_file, describe_state
from sbcframe.hashing.origins import JAX_LIBRARIES, jax_uses_float64
from sbcframe.hashing.surveys import generator_ids, generator_state, is_generator, is_global
from sbcframe.hashing.values import ENCODERS, encode_text, is_array_like, plain_digest, plain_form

_Hook = TypeVar("_Hook", bound=Callable[..., object])
_MAX_DEPTH = 100_000
# Added to a hash that may have missed some code, so that no other process gets the same one.
_PROCESS_SALT = os.urandom(16).hex()
_SPLIT_INTO_PARTS = (encode_text("instance"), encode_text("dict"))
# By id, the objects whose hook is running, each with the parts that `default_digest` found for it.
_inside_hooks: ContextVar[dict[int, dict[str, str]]] = ContextVar("inside_hooks")
# What the outermost `fingerprint` has found so far, and how it reads paths.
_texts: ContextVar[set[str]] = ContextVar("texts")
_reads_paths: ContextVar[bool] = ContextVar("reads_paths")


@dataclass(frozen=True)
class Fingerprint:
    """An object's hash, and what it is made of.

    Attributes
    ----------
    digest : str
        32 hexadecimal digits.
    parts : dict
        A digest for each readable name, such as ``"self.n_draws"`` or ``"numpy version"``.
        Comparing the parts of two fingerprints tells what changed.
    texts : frozenset of str
        The strings and paths in the state and in the code, which may name files that are read.
    """

    digest: str
    parts: dict[str, str]
    texts: frozenset[str] = frozenset()


def fingerprint(obj: object, reads_paths: bool = False) -> Fingerprint:
    """Hash an object's state and the user's code that it can reach.

    Parameters
    ----------
    obj : object
        Any object in it whose class has a method ``hash_for_cache`` counts as the name of its
        class and what that method returns.
    reads_paths : bool, default False
        Count a ``Path`` by its file's content, as in what such a method returns. By default it
        counts by its name, and is among `Fingerprint.texts`.

    Returns
    -------
    Fingerprint

    Raises
    ------
    HashError
        If some part cannot be hashed.
    """
    texts, reading = _texts.get(set()), _reads_paths.set(reads_paths or _reads_paths.get(False))
    token = _texts.set(texts)
    try:
        found = _Hasher(obj, "self", reads_paths=_reads_paths.get()).run()
    finally:
        _texts.reset(token)
        _reads_paths.reset(reading)
    return Fingerprint(found.digest, found.parts, frozenset(texts))


def hash_content(*objects: object) -> str:
    """Hash data and code as the cache does, for use in a ``hash_for_cache`` method.

    Parameters
    ----------
    *objects : object
        Values, arrays, functions, classes, modules, or paths of files to read.

    Returns
    -------
    str
        32 hexadecimal digits, the same in every process.

    Raises
    ------
    HashError
        If some part cannot be hashed.
    """
    return _Hasher(objects, "objects").run().digest


def data_digest(value: object) -> bytes:
    """Digest one simulation's data.

    Parameters
    ----------
    value : object
        Dicts (the order of keys counts), lists, tuples, arrays, scalars, strings, None and
        DataFrames, whose digest is the same in every process, version and memory layout. Other
        objects are hashed as by `fingerprint`, but random generators count with their state and
        libraries without their version.

    Returns
    -------
    bytes
        16 bytes.

    Raises
    ------
    HashError
        If some part cannot be hashed.
    """
    return plain_digest(value) or bytes.fromhex(
        _Hasher(value, "generated", is_data=True).run().digest
    )


def default_digest(obj: object) -> str:
    """Hash an object's code and state, ignoring its own ``hash_for_cache`` method."""
    with _ignoring_hook(obj) as parts:
        found = fingerprint(obj)
    parts.update(found.parts)
    return found.digest


def default_hook(method: _Hook) -> _Hook:
    """Mark a ``hash_for_cache`` method that only calls `default_digest`, so the hash skips it."""
    method.default_hook = method  # type: ignore[attr-defined]
    return method


@contextmanager
def _ignoring_hook(obj: object) -> Iterator[dict[str, str]]:
    """Ignore an object's ``hash_for_cache`` in this block, so that it cannot call itself."""
    inside: dict[int, dict[str, str]] = {id(obj): {}} | _inside_hooks.get({})
    token = _inside_hooks.set(inside)
    try:
        yield inside[id(obj)]
    finally:
        _inside_hooks.reset(token)


class _Hasher:
    """Hash the graph under `root`, called `name` in messages, without recursion."""

    def __init__(
        self, root: object, name: str, *, is_data: bool = False, reads_paths: bool = True
    ) -> None:
        self.root, self.name, self.is_data, self.reads_paths = root, name, is_data, reads_paths
        self.texts = _texts.get(set())
        self.seen: dict[int, tuple[Link, object]] = {}  # keeps objects alive, so ids are unique
        self.stack: list[Iterator[None]] = []
        self.versions: dict[str, str] = {}
        self.parts: defaultdict[str, list[Link]] = defaultdict(list)
        self.first_module: str | None = None
        # Data digests seed random streams, so a new Python salts only the backend's side of a key.
        self.is_understood = is_data or sys.version_info[:2] <= NEWEST_PYTHON

    def run(self) -> Fingerprint:
        """Return the fingerprint of the root."""
        if _has_hook(self.root):
            return self._call_hook(self.root, self.name)
        root = self._link(self.root, None, self.name)
        if not (isinstance(root, Vertex) and root.label in _SPLIT_INTO_PARTS):
            self.parts[self.name].append(root)
        while self.stack:
            if next(self.stack[-1], True):
                self.stack.pop()
        settings = {} if self.is_data else self._settings()
        if not self.is_understood:
            settings["process (unsupported bytecode)"] = encode_text(_PROCESS_SALT)
        vertices = [link for link, _ in self.seen.values() if isinstance(link, Vertex)]
        content = full_digest(root, vertices) + b"".join(settings.values())
        parts = {name: set(map(shallow_digest, links)) for name, links in self.parts.items()}
        parts |= {name: {encoded} for name, encoded in settings.items()}
        return Fingerprint(
            xxh3_128_hexdigest(content),
            {name: xxh3_128_hexdigest(b"".join(sorted(each))) for name, each in parts.items()},
        )

    def _settings(self) -> dict[str, bytes]:
        settings = {f"{name} version": version for name, version in sorted(self.versions.items())}
        if not JAX_LIBRARIES.isdisjoint(self.versions):
            settings["jax_enable_x64"] = str(jax_uses_float64())
        return {name: encode_text(f"{name} {value}") for name, value in settings.items()}

    def _link(self, obj: Any, before: AccessPath | None, step: Step, defined: bool = False) -> Link:
        """Return a plain value's encoding, or else a vertex, which goes on the stack if new."""
        if known := self.seen.get(id(obj)):
            return known[0]
        if (encode := ENCODERS.get(type(obj))) and (encoded := encode(obj)):
            if isinstance(obj, np.ndarray):
                self.seen[id(obj)] = encoded, obj
            elif type(obj) is str:
                self.texts.add(obj)
            return encoded
        if len(self.stack) > _MAX_DEPTH:
            raise _error(obj, AccessPath(None, self.name), "it is nested without end")
        path = AccessPath(before, step, defined)
        node = self._describe(obj, path)
        if node.problem:
            raise _error(obj, path, node.problem)
        self.is_understood &= node.is_understood
        if node.code and node.module:
            self.texts |= read_code(node.code).texts
        if node.library and node.library.version:
            self.versions[node.library.name] = node.library.version
        self.first_module = self.first_module or node.module
        vertex = Vertex(encode_text(node.full_label()), node.unordered, is_name=node.is_name)
        self.seen[id(obj)] = vertex, obj
        self.stack.append(self._fill(vertex, node, path))
        return vertex

    def _fill(self, vertex: Vertex, node: Node, path: AccessPath) -> Iterator[None]:
        """Link a vertex to its children, pausing while each new one is filled."""
        depth = len(self.stack)
        splits = path.before is None and vertex.label in _SPLIT_INTO_PARTS
        for step, child in node.children:
            link = self._link(child, path, step)
            vertex.links.append(link)
            if splits and step != ".keys()":
                self.parts[self._part_name(step)].append(link)
            if len(self.stack) > depth:
                yield
        vertex.own += vertex.links
        for definition in node.definitions:
            name = qualified(definition, self.first_module)
            link = self._link(definition.value, path, name, defined=True)
            vertex.links += b"=" + encode_text(definition.key), link
            is_name = isinstance(link, Vertex) and link.is_name
            (vertex.own if is_name else self.parts[name]).append(link)
            if len(self.stack) > depth:
                yield
        vertex.close()

    def _part_name(self, step: Step) -> str:
        if isinstance(step, tuple):
            return step[0] if isinstance(step[0], str) else self.name
        return self.name if step == ".__reduce__()" else f"{self.name}{step}"

    def _describe(self, obj: Any, path: AccessPath) -> Node:
        cls = type(obj)
        if _has_hook(obj):
            return Node(f"hook {self._call_hook(obj, ' -> '.join(path.names())).digest}")
        try:
            if is_array_like(cls):
                return Node("array", [("", plain_form(obj))])
            if is_generator(cls):
                counts = not is_global(obj) and id(obj) not in self._reseeded
                algorithm = type(getattr(obj, "_bit_generator", obj))  # reseeding keeps it
                content = algorithm, counts and generator_state(obj)
                return Node("generator", [(".__class__", cls), ("", content)])
            # A run records the variables and the files that are read.
            if obj is os.environ and not self.reads_paths:
                return Node("environ")
            if cls is np.lib.npyio.NpzFile and obj.zip and obj.zip.filename:
                return Node("archive", [("", Path(obj.zip.filename))])
            if issubclass(cls, Path):
                if self.reads_paths and (obj.is_file() or not self.is_data):
                    return describe_file(obj)
                self.texts.add(os.fspath(obj))
                return Node(f"path {portable_name(obj)}")
            if issubclass(cls, PurePath):
                return Node(f"pure path {obj.as_posix()}")
            return describe(obj, may_import=True) or describe_state(obj)
        except Exception as error:
            raise _error(obj, path, f"reading it raised {error!r}") from error

    @cached_property
    def _reseeded(self) -> set[int]:
        """The generators whose state cannot matter, since each fit starts by reseeding them."""
        return set() if self.is_data else generator_ids(self.root)

    def _call_hook(self, obj: Any, where: str) -> Fingerprint:
        # A class that is sent to another process loses the names of the functions around it.
        name = encode_text(type(obj).__qualname__.rpartition("<locals>.")[2])
        with _ignoring_hook(obj) as default_parts:
            content = obj.hash_for_cache()
            if content is None:
                raise _error(obj, AccessPath(None, where), "its hash_for_cache() returned None")
            found = _Hasher(content, f"{where}.hash_for_cache()", is_data=self.is_data).run()
        return Fingerprint(
            xxh3_128_hexdigest(b"hook" + name + found.digest.encode()),
            {"self.__class__": xxh3_128_hexdigest(name)} | default_parts | found.parts,
        )


def _has_hook(obj: object) -> bool:
    hook = getattr(type(obj), "hash_for_cache", None)
    return (
        callable(hook)
        and getattr(hook, "default_hook", None) is not hook
        and id(obj) not in _inside_hooks.get({})
    )


def _error(obj: object, path: AccessPath, problem: str) -> HashError:
    cls = type(obj)
    kind = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
    return HashError(
        f"Cannot hash {' -> '.join(path.names())} (of type {kind}) for the cache: {problem}. "
        "Give the class that holds or uses it a method hash_for_cache() that returns what "
        "determines its results, or run without a cache."
    )
