"""Find the random generators and the user's code that an object can reach."""

import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any, Literal

import numpy as np

from sbcframe.hashing.bytecode import read_code
from sbcframe.hashing.definitions import IMPORT_KEY
from sbcframe.hashing.nodes import AccessPath, Node, Step, qualified
from sbcframe.hashing.objects import describe
from sbcframe.hashing.origins import OURS, library_of
from sbcframe.hashing.values import ENCODERS, is_array_like

# Engines seed the generators in their own graphs.
_ENGINES = frozenset({"aesara", "bambi", "formulae", "nutpie", "pymc", "pytensor"})
# How many objects to look at inside each library object that the user holds.
_LIBRARY_BUDGET = 500
_LEAVES = frozenset(ENCODERS) - {np.ndarray}


@dataclass(frozen=True)
class Survey:
    """The user's code that an object can reach, which workers need.

    Attributes
    ----------
    modules : set of str
        The names of the user's own modules.
    imports : set of str
        Those of them that a function imports in its body.
    globals : dict
        What is read from those modules, by module and name.
    texts : set of str
        The strings and paths in the code and in its state.
    classes : list of type
        The user's classes.
    functions : dict
        The digests of the code and plain defaults of the user's functions, by qualified name.
    """

    modules: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    globals: dict[tuple[str, str], object] = field(default_factory=dict)
    texts: set[str] = field(default_factory=set)
    classes: list[type] = field(default_factory=list)
    functions: dict[str, set[str]] = field(default_factory=dict)


def survey(obj: object) -> Survey:
    """List the user's code that an object can reach, without importing any of it.

    Unlike `fingerprint`, this ignores ``hash_for_cache``, passes over what cannot be hashed, and
    follows an import inside a function only if the module is already loaded.

    Parameters
    ----------
    obj : object
        A backend, derived quantities or anything else.

    Returns
    -------
    Survey
    """
    found = Survey()
    for value, _, node in _traverse(obj, "loaded"):
        if node is not None:
            state = (
                value
                if type(value) is dict
                else getattr(value, "__dict__", {})
                if node.label == "instance"
                else {}
            )
            items = value, *state.values()
            found.texts.update(
                str(item) for item in items if issubclass(type(item), str | PurePath)
            )
            if node.code and node.module:
                found.texts.update(read_code(node.code).texts)
            found.modules.update(x for x in (node.module, *node.modules_read) if x in sys.modules)
            if node.module is not None:
                _note_code(found, value, node)
    return found


def find_generators(obj: object) -> dict[str, object]:
    """Find the random generators that an object can reach, searching as `survey` does.

    Parameters
    ----------
    obj : object
        A backend, derived quantities or anything else.

    Returns
    -------
    dict
        Each distinct generator by a readable path, in an order that survives copying. Those that
        only an import inside a function reaches come last, so loading a module moves none of the
        others. The global ones of NumPy and `random`, and those in engines' graphs, are left out.
    """
    visits = list(_traverse(obj, "loaded"))
    if any(x.key.startswith(IMPORT_KEY) for *_, node in visits if node for x in node.definitions):
        visits[:0] = _traverse(obj, "none")
    found: dict[str, object] = {}
    seen = set()
    for value, path, node in visits:
        if node is None and id(value) not in seen and not is_global(value):
            seen.add(id(value))
            name = path.names()[-1]
            found[f"{name} ({len(found)})" if name in found else name] = value
    return found


def generator_ids(obj: object) -> set[int]:
    """Return the ids of the generators that an object can reach once its imports have run."""
    return {id(value) for value, _, node in _traverse(obj, "all") if node is None}


def _traverse(
    root: object, imports: Literal["none", "loaded", "all"]
) -> Iterator[tuple[object, AccessPath, Node | None]]:
    """Yield each reachable object once, with its path and its node, or None for a generator.

    `imports` says which imports inside functions are followed. Only "all" runs them.
    """
    seen: dict[int, object] = {}  # keeps objects alive, so ids are unique
    first_module: str | None = None
    # Breadth first, so that paths are short and a budget is spent on the nearest objects.
    queue: deque[tuple[Any, AccessPath, list[int] | None]] = deque()
    queue.append((root, AccessPath(None, "self"), None))
    while queue:
        value, path, budget = queue.popleft()
        if id(value) in seen:
            continue
        if is_generator(type(value)):
            seen[id(value)] = value
            yield value, path, None
            continue
        if budget is not None:
            if budget[0] <= 0:
                continue
            budget[0] -= 1
        seen[id(value)] = value
        node = _describe(value, may_import=imports == "all")
        yield value, path, node
        if node.module is not None:
            first_module, budget = first_module or node.module, None
        elif node.label == "library object" and budget is None:
            budget = [_LIBRARY_BUDGET]
        children = [child for child in node.children if type(child[1]) not in _LEAVES]
        if node.unordered:
            children.sort(key=lambda child: _sort_key(child[1]))
        queue.extend((child, AccessPath(path, step), budget) for step, child in children)
        for definition in node.definitions:
            if imports != "none" or not definition.key.startswith(IMPORT_KEY):
                name = qualified(definition, first_module)
                queue.append((definition.value, AccessPath(path, name, True), budget))


def _note_code(found: Survey, value: object, node: Node) -> None:
    for key, name, read, module in node.definitions:
        if key.startswith(IMPORT_KEY) and type(read) is ModuleType:
            found.imports.add(read.__name__)
        elif key.startswith(IMPORT_KEY) and "." in key and module:
            found.imports.add(module)
        if module in sys.modules and vars(sys.modules[module]).get(name, found) is read:
            found.globals[module, name] = read
    if isinstance(value, type):
        found.classes.append(value)
    elif isinstance(value, FunctionType):
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        digest = f"{node.full_label()} {[item for item in defaults if type(item) in _LEAVES]}"
        found.functions.setdefault(f"{node.module}.{value.__qualname__}", set()).add(digest)


def _sort_key(item: object) -> str:
    """Order the items of a set by their plain attributes, since their hashes vary."""
    node = _describe(item, may_import=False)
    plain = [child for _, child in node.children if type(child) in _LEAVES]
    return f"{type(item).__name__} {node.full_label()} {plain}"


def _describe(obj: object, may_import: bool) -> Node:
    try:
        return _look_inside(obj, may_import)
    except Exception:  # the hash reports such an object; a run without a cache must go on
        return Node("opaque")


def _look_inside(obj: Any, may_import: bool) -> Node:
    """Describe an object by what it holds now, without the copying that pickle may do."""
    cls = type(obj)
    if cls in (list, tuple) and len(obj) > 100 and _LEAVES.issuperset(map(type, obj)):
        return Node("data")
    if cls is dict and _LEAVES.issuperset(map(type, chain(obj, obj.values()))):
        return Node("data")
    if cls is np.ndarray and obj.dtype.kind == "O":
        return Node("objects", enumerate(obj.flat))
    if cls in _LEAVES or is_array_like(cls):
        return Node("data")
    if node := describe(obj, may_import=may_import):
        return node
    if any(str(base.__module__).partition(".")[0] in _ENGINES for base in cls.__mro__):
        return Node("engine", [(".__class__", cls)])
    children: list[tuple[Step, object]] = [(".__class__", cls)]
    children += [(f".{name}", value) for name, value in _attributes(obj)]
    if issubclass(cls, dict):
        children.append(("", dict(dict.items(obj))))
    elif issubclass(cls, set | frozenset):
        children.append(("", set(obj)))
    elif issubclass(cls, list | tuple | deque):
        children.append(("", list(obj)))
    library = library_of(cls.__module__)
    is_open = library in (None, OURS) or cls.__module__ in ("collections", "types")
    return Node("instance" if is_open else "library object", children)


def _attributes(obj: object) -> list[tuple[str, object]]:
    found = {}
    for base in type(obj).__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if isinstance(slot, MemberDescriptorType):
                    with suppress(AttributeError):  # an empty slot holds nothing to find
                        found[name] = slot.__get__(obj)
    if type(obj).__dictoffset__:
        found.update(object.__getattribute__(obj, "__dict__"))
    return sorted(found.items(), key=lambda item: str(item[0]))


def is_generator(cls: type) -> bool:
    """Tell whether a class is a random generator that can be reseeded."""
    if issubclass(cls, random.Random):
        return not issubclass(cls, random.SystemRandom)
    module = sys.modules.get("numpy.random")  # NumPy loads it on first use
    return module is not None and issubclass(
        cls, (module.Generator, module.RandomState, module.BitGenerator)
    )


def is_global(generator: object) -> bool:
    """Tell whether this is the generator behind `np.random.normal` or `random.random`."""
    if generator is random.random.__self__:  # type: ignore[attr-defined]
        return True
    module = sys.modules.get("numpy.random")
    return module is not None and (
        generator is module.normal.__self__ or generator is module.get_bit_generator()
    )


def generator_state(generator: Any) -> object:
    """Return the position of a generator in its stream."""
    if isinstance(generator, random.Random):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state
