"""Describe containers, compiled functions, wrappers of functions, and instances."""

import copyreg
import enum
import functools
import io
import logging
import pickle
import sys
import types
import weakref
from collections.abc import Callable
from hashlib import file_digest
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128

from sbcframe.hashing.definitions import describe_class, describe_function, describe_module
from sbcframe.hashing.nodes import (
    METADATA,
    Node,
    Step,
    added_attributes,
    attributes,
    compiled_file,
    entries,
    importable,
    library_name,
)
from sbcframe.hashing.origins import STANDARD, Library, library_of
from sbcframe.hashing.values import loaded_class

# Wrappers count by their function and options, not by what they have cached.
_WRAPPERS = {
    "builtins.staticmethod": ("__func__",),
    "builtins.classmethod": ("__func__",),
    "builtins.property": ("fget", "fset", "fdel"),
    "builtins.method-wrapper": ("__self__", "__name__"),
    "builtins.method_descriptor": ("__objclass__", "__name__"),
    "builtins.classmethod_descriptor": ("__objclass__", "__name__"),
    "builtins.wrapper_descriptor": ("__objclass__", "__name__"),
    "builtins.getset_descriptor": ("__objclass__", "__name__"),
    "builtins.member_descriptor": ("__objclass__", "__name__"),
    "enum.property": ("fget", "fset", "fdel"),
    "functools.partial": ("func", "args", "keywords"),
    "functools.cached_property": ("func",),
    "functools._lru_cache_wrapper": ("__wrapped__",),
    "functools.singledispatchmethod": ("dispatcher",),
    "numpy.vectorize": ("pyfunc", "otypes", "excluded", "signature"),
    # A lock cannot change a result.
    "_thread.lock": (),
    "_thread.RLock": (),
}
# These parts of a Numba function's state vary with the process or with earlier calls.
_NUMBA_CACHES = ("uuid", "cache", "sigs", "siglist", "typesigs")


def describe(obj: Any, *, may_import: bool) -> Node | None:
    """Describe containers, code and wrappers of code. Return None for other instances."""
    cls = type(obj)
    if exact := _BY_EXACT_TYPE.get(cls):
        return exact(obj)
    if cls is types.FunctionType:
        return describe_function(obj, may_import)
    if issubclass(cls, type):
        return describe_class(obj)
    if issubclass(cls, types.ModuleType):
        return describe_module(obj, may_import)
    if issubclass(cls, logging.Logger):
        return Node("logger")  # it cannot change a result, and its name is usually its module's
    if any(obj is stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        return Node("output")
    if issubclass(cls, io.IOBase) and not obj.closed and not obj.readable():
        return Node("output")
    if issubclass(cls, (logging.Handler, loaded_class("rich.console", "Console"))):
        return Node("output")
    if issubclass(cls, enum.Enum):
        state = {k: v for k, v in vars(obj).items() if not k[0] == k[-1] == "_"}
        return Node("enum", [*attributes(obj, "__class__", "_name_", "_value_"), ("", state)])
    if issubclass(cls, np.dtype):
        return Node(f"dtype {obj}")
    library = library_of(cls.__module__)
    if library and (node := _describe_wrapper(obj, library) or (callable(obj) and importable(obj))):
        return node
    if cls.__name__ in ("cython_function_or_method", "fused_cython_function"):
        return _describe_compiled(obj, obj.__module__)
    return None


def _describe_builtin(function: Any) -> Node:
    owner = function.__self__
    if owner is None or isinstance(owner, types.ModuleType):
        return _describe_compiled(function, function.__module__ or "builtins")
    return Node("builtin method", attributes(function, "__self__", "__name__"))


def _describe_compiled(function: Any, module: str) -> Node:
    name = getattr(function, "__qualname__", function.__name__)
    if library := library_of(module):
        return library_name(library, module, name)
    if binary := compiled_file(module):
        return Node(f"compiled {name}", [(".__file__", binary)], module=module)
    return Node("compiled", problem="its compiled code cannot be found")


def _describe_ufunc(ufunc: np.ufunc) -> Node:
    # Many ufuncs do not record their module, and pickle's search through all modules is slow.
    name = ufunc.__name__
    for module in ("numpy", "scipy.special", "scipy.special._ufuncs"):
        if vars(sys.modules.get(module, np)).get(name) is ufunc:
            return _describe_compiled(ufunc, module)
    module = pickle.whichmodule(ufunc, name)  # type: ignore[attr-defined]
    if getattr(sys.modules[module], name, None) is ufunc:
        return _describe_compiled(ufunc, module)
    return Node("ufunc", problem="it hides the function that it calls (np.vectorize does not)")


_BY_EXACT_TYPE: dict[type, Callable[[Any], Node]] = {
    Node: lambda node: node,
    list: lambda items: Node("list", enumerate(items)),
    tuple: lambda items: Node("tuple", enumerate(items)),
    dict: lambda mapping: Node("dict", entries(mapping.items())),
    set: lambda items: Node("set", [("{...}", item) for item in items], unordered=True),
    frozenset: lambda items: Node("frozenset", [("{...}", item) for item in items], unordered=True),
    range: lambda span: Node("range", attributes(span, "start", "stop", "step")),
    slice: lambda span: Node("slice", attributes(span, "start", "stop", "step")),
    type({}.keys()): lambda view: Node("keys", enumerate(view)),
    type({}.values()): lambda view: Node("values", enumerate(view)),
    type({}.items()): lambda view: Node("items", enumerate(view)),
    types.EllipsisType: lambda _: Node("..."),
    types.NotImplementedType: lambda _: Node("NotImplemented"),
    types.MappingProxyType: lambda mapping: Node("mappingproxy", entries(mapping.items())),
    types.MethodType: lambda method: Node("method", attributes(method, "__func__", "__self__")),
    types.BuiltinFunctionType: _describe_builtin,
    types.CodeType: lambda code: Node("code ", code=code),
    weakref.ref: lambda reference: Node("weakref", [("()", reference())]),
    np.ufunc: _describe_ufunc,
}


def _describe_wrapper(obj: Any, library: Library) -> Node | None:
    """Describe an instance of a library's class, if that is a known wrapper."""
    name = type(obj).__name__
    package = type(obj).__module__.partition(".")[0]
    if (names := _WRAPPERS.get(f"{package}.{name}")) is not None:
        children = attributes(obj, *names)
        if name == "partial":
            children.append((".__dict__", added_attributes(obj)))
    elif name == "PjitFunction":
        state = obj.__getstate__()  # a copy has none of the original's attributes
        children = [(f".{key}", state[key]) for key in ("fun", "static_argnums", "static_argnames")]
    elif package == "numba" and hasattr(obj, "_reduce_states"):
        children = _numba(obj._reduce_states())
    elif package == "numba" and name == "CFunc":
        children = [(".__wrapped__", obj.__wrapped__), ("", str(obj._sig))]
    else:
        return None
    return Node(name, children, library=library)


def _numba(state: dict[str, Any]) -> list[tuple[Step, object]]:
    is_open = state.get("can_compile", not state.get("frozen", False))
    signatures = state.get("sigs") or state.get("siglist") or state.get("typesigs")
    kept = {key: value for key, value in state.items() if key not in _NUMBA_CACHES}
    # Numba numbers its types in the order of their first use, so they count by their names.
    kept["locals"] = str(state.get("locals"))
    kept["signatures"] = None if is_open else str(signatures)
    return [(f".{key}", kept[key]) for key in sorted(kept)]


def describe_state(obj: Any) -> Node:
    """Describe an instance by its class and the state that pickle would keep."""
    cls = type(obj)
    graphs = loaded_class("pytensor.graph.basic", "Variable"), loaded_class("pymc", "Model")
    if isinstance(obj, graphs):
        return Node("graph", problem="two builds of one model differ in their inner state")
    children: list[tuple[Step, object]] = [(".__class__", cls)]
    own = getattr(obj, "__dict__", None)
    if isinstance(obj, set | frozenset):  # pickle would list the items in the order of their hashes
        return Node("set subclass", [*children, ("", set(obj)), *_state(cls, obj.__getstate__())])
    if isinstance(obj, np.ndarray):  # pickle would drop the attributes
        return Node("array subclass", [*children, ("", np.asarray(obj)), *_state(cls, own)])
    reducer = copyreg.dispatch_table.get(cls)
    reduced: Any = reducer(obj) if reducer else obj.__reduce_ex__(4)
    if isinstance(reduced, str):
        return Node(f"singleton {reduced}", children + _state(cls, own))
    build, arguments, *optional = reduced
    state, items, pairs, setter = optional + [None] * (4 - len(optional))
    if getattr(build, "__name__", None) == "__newobj__" and arguments[0] is cls:
        build, arguments = None, arguments[1:]
    if build or arguments or setter:
        children.append((".__reduce__()", (build, arguments, setter)))
    if items is not None:
        children.append(("", list(items)))
    if pairs is not None:
        children.append(("", Node("entries", entries(pairs))))
    return Node("instance", children + _state(cls, state))


def _state(cls: Any, state: Any) -> list[tuple[Step, object]]:
    """List state as attributes where it has that form, leaving out cached properties."""
    if type(state) is tuple and len(state) == 2 and cls.__getstate__ is object.__getstate__:
        state = (state[0] or {}) | state[1]  # the instance's dict, and its slots
    if state is None:
        state = {}
    if type(state) is not dict or not all(type(key) is str for key in state):
        return [(".__getstate__()", Node("state", [("", state)]))]
    names = [name for name in state if name not in METADATA and not _is_cached_property(cls, name)]
    # The order shows in `vars(obj)`, which the user may rely on only in a class or namespace of
    # their own. A library's `__setstate__` may change it.
    if library_of(cls.__module__) not in (None, STANDARD):
        names.sort()
    return [(".keys()", Node(f"attributes {names}")), *((f".{x}", state[x]) for x in names)]


def _is_cached_property(cls: type, name: str) -> bool:
    for base in cls.__mro__:
        if name in vars(base):
            return isinstance(vars(base)[name], functools.cached_property)
    return False


def describe_file(path: Path) -> Node:
    """Describe a file by its content and its suffix, which may choose how it is read."""
    if not path.is_file():
        problem = f"here a Path counts by its file's content, and {str(path)!r} is not a file"
        return Node("path", problem=problem)
    with path.open("rb") as file:
        digest = file_digest(file, xxh3_128).hexdigest()
    return Node(f"file {path.suffix} {digest}")
