"""Describe functions, modules and classes: the user's by their code, a library's by name."""

import dataclasses
import enum
import importlib
import importlib.util
import inspect
import sys
import types
from collections.abc import Iterable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from sbcframe.hashing.bytecode import Chain, CodeInfo, Import, read_code
from sbcframe.hashing.nodes import (
    Definition,
    Node,
    Step,
    added_attributes,
    compiled_file,
    importable,
    library_name,
)
from sbcframe.hashing.origins import OURS, STANDARD, Library, library_of

IMPORT_KEY = "import "  # starts the key of a definition that a function imports in its body

_PYTHON = Library("Python", "{}.{}".format(*sys.version_info))
# Names that say where a module is, not what it does.
_MODULE_METADATA = frozenset(
    f"__{name}__"
    for name in (
        *("name", "doc", "file", "cached", "path", "package", "spec", "loader", "builtins"),
        *("annotations", "annotate", "conditional_annotations", "warningregistry"),
    )
)
# These reach code by a name that is known only when they run.
_DYNAMIC_BUILTINS = frozenset({"eval", "exec", "globals", "__import__"})
_DYNAMIC_MEMBERS = frozenset({"importlib.import_module", "sys.modules"})
_LazyImport = getattr(types, "LazyImportType", None)  # since Python 3.15
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9

# Docstrings, locations, annotations, and caches that Python fills in.
_CLASS_METADATA = frozenset(
    {
        *("__module__", "__qualname__", "__doc__", "__firstlineno__", "__static_attributes__"),
        *("__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__"),
        *("__orig_bases__", "__parameters__", "__type_params__", "__protocol_attrs__"),
        *("__slots__", "__slotnames__", "__abstractmethods__", "_abc_impl", "__classdictcell__"),
        *("__dataclass_fields__", "__dataclass_params__", "__match_args__", "__replace__"),
        # Pydantic builds these from the fields and validators, and puts addresses in them.
        *("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"),
        *("__pydantic_parent_namespace__", "__pydantic_setattr_handlers__", "__signature__"),
    }
)


def describe_module(module: ModuleType, may_import: bool) -> Node:
    """Describe a module that is used as a value, so that any of its names may be read."""
    name, names = module.__name__, vars(module)
    if library := library_of(name, names.get("__file__")):
        return library_name(library, "", "" if library is OURS else name)
    if (binary := compiled_file(name)) is not None:
        return Node("extension", [(".__file__", binary)], module=name)
    members = sorted(names.keys() - _MODULE_METADATA)
    definitions = [Definition(x, x, _resolved(names[x], may_import), name) for x in members]
    return Node("module", (), definitions, module=name)


def _resolved(value: Any, may_import: bool) -> object:
    """Return what a global holds, running its import if that was declared lazy."""
    return value.resolve() if may_import and type(value) is _LazyImport else value


def describe_function(function: FunctionType, may_import: bool) -> Node:
    """Describe a Python function: a user's by its code, a library's by its name."""
    code, namespace = function.__code__, function.__globals__
    # `functools.wraps` copies `__module__`, so only the globals tell whose code this is.
    module = namespace.get("__name__")
    library = library_of(module, namespace.get("__file__"))
    if library and (node := importable(function)):
        return node
    if library and _is_executed_text(code):
        library = module = None  # perhaps the user's text, run among a library's globals
    if library and code.co_qualname == "singledispatch.<locals>.wrapper":
        return Node("singledispatch", [(".registry", vars(function)["registry"])])

    children: list[tuple[Step, object]] = [
        (".__defaults__", function.__defaults__),
        (".__kwdefaults__", function.__kwdefaults__ or None),
        (".__dict__", added_attributes(function)),
    ]
    cells = dict(_assigned_cells(code.co_freevars, function.__closure__ or ()))
    if library:
        label = library_name(library, str(module), code.co_qualname).label
        # One function may make several lambdas, which only their code tells apart.
        counted = code if library is not OURS or code.co_name == "<lambda>" else None
        children += [(f".<closure>.{name}", value) for name, value in cells.items()]
        return Node(label, children, library=library, code=counted, suffix=f" {list(cells)}")

    info = read_code(code)
    references = _References(namespace, info, may_import)
    for name, value in cells.items():
        if isinstance(value, ModuleType):
            references.follow(f"closure {name}", name, value, info.variables.get(name, [()]))
        else:
            children.append((f".<closure>.{name}", value))
    definitions = [references.found[key] for key in sorted(references.found)]
    return Node(
        f"function {function.__name__} ",
        children,
        definitions,
        library=_PYTHON,
        module=module,
        modules_read=references.modules,
        problem=references.problem,
        code=code,
        suffix=f" {[step for step, _ in children]}",
        is_understood=info.is_understood,
    )


def _is_executed_text(code: CodeType) -> bool:
    # A library's closure has no file name either once cloudpickle has copied it.
    file = code.co_filename
    return file[:1] == "<" and not file.startswith("<frozen") and "<locals>" not in code.co_qualname


def _assigned_cells(
    names: Iterable[str], cells: Iterable[CellType]
) -> Iterable[tuple[str, object]]:
    for name, cell in zip(names, cells, strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet, which the missing name records
            continue


class _References:
    """The values of a function's globals and imports. `may_import` allows running the imports."""

    def __init__(self, namespace: dict[str, Any], info: CodeInfo, may_import: bool) -> None:
        self.namespace, self.may_import = namespace, may_import
        self.found: dict[str, Definition] = {}
        self.modules: set[str] = set()
        self.problem: str | None = None
        for name, *chain in sorted(info.globals):
            if name in namespace and name not in _MODULE_METADATA:
                self.follow(name, name, namespace[name], [tuple(chain)])
            elif name in _DYNAMIC_BUILTINS:
                self._refuse(name)
        for index, statement in enumerate(info.imports):
            chains = info.variables.get(statement.variable or "") or {()}
            if statement.member:
                chains = {(statement.member, *chain) for chain in chains}
            self._import(f"{IMPORT_KEY}{index}", statement, chains)

    def follow(self, key: str, name: str, value: object, chains: Iterable[Chain]) -> None:
        """Record what each chain of attributes reaches, going only through the user's modules."""
        value = _resolved(value, self.may_import)
        for chain in chains:
            self._follow(Definition(key, name, value, self.namespace.get("__name__")), chain)

    def _follow(self, found: Definition, chain: Chain) -> None:
        for attribute in chain:
            if not issubclass(type(found.value), ModuleType):
                break
            names = vars(found.value)
            module = names["__name__"]
            if library_of(module, names.get("__file__")):
                self._check_member(module, attribute)
                break
            self.modules.add(module)
            if attribute in _MODULE_METADATA:
                return
            if _LazyImport and self.may_import and attribute not in names:
                getattr(found.value, attribute, None)  # loads a lazily imported submodule
            if attribute not in names:
                break
            value = _resolved(names[attribute], self.may_import)
            found = Definition(f"{found.key}.{attribute}", attribute, value, module)
        if found.value is importlib.import_module:
            self._refuse("importlib.import_module")
        self.found[found.key] = found

    def _import(self, key: str, statement: Import, chains: set[Chain]) -> None:
        name = "." * statement.level + statement.module
        try:
            name = importlib.util.resolve_name(name, self.namespace.get("__package__"))
            if not self.may_import and sys.modules.get(name) is None:
                return
            if library := library_of(name):  # left unimported, since that can take seconds
                self.found[key] = Definition(key, name, library_name(library, "", ""))
                for chain in filter(None, chains):
                    self._check_member(name, chain[0])
                return
            if self.may_import:
                __import__(name, fromlist=[statement.member] if statement.member else [])
        except ImportError:  # an optional import; the hash changes once it succeeds
            return
        except Exception as error:
            self.problem = f"it imports {name}, which raised {error!r}"
            return
        module = sys.modules[name.partition(".")[0] if statement.binds_top else name]
        if not self.may_import and _is_unloaded_submodule(module, statement.member):
            return
        self.follow(key, module.__name__, module, chains)

    def _check_member(self, module: str, member: str) -> None:
        if f"{module}.{member}" in _DYNAMIC_MEMBERS:
            self._refuse(f"{module}.{member}")

    def _refuse(self, name: str) -> None:
        self.problem = f"it uses `{name}`, so the code that it reaches cannot be known"


def _is_unloaded_submodule(package: ModuleType, member: str | None) -> bool:
    names = vars(package)
    return (
        member is not None
        and "__path__" in names
        and names.keys().isdisjoint((member, "__getattr__"))
    )


def describe_class(cls: type) -> Node:
    """Describe a class by its metaclass, its bases and its own members."""
    if node := importable(cls):
        return node
    module, name = cls.__module__, cls.__name__
    library = library_of(module)
    if not library and (binary := compiled_file(module)):
        return Node(f"compiled class {name}", [(".__file__", binary)], module=module)
    if cls.__flags__ & _IMMUTABLE_TYPE or not cls.__flags__ & _HEAP_TYPE:
        return library_name(library or STANDARD, module, name)

    members = {
        key: value
        for key, value in vars(cls).items()
        if key not in _CLASS_METADATA and not _is_generated(cls, key, value)
    }
    children: list[tuple[Step, object]] = [(".__class__", type(cls))]
    children += [(".__bases__", base) for base in cls.__bases__]
    if isinstance(cls, enum.EnumMeta):
        children.append((".__members__", dict(cls.__members__)))
    if "__dataclass_fields__" in vars(cls):
        members["<fields>"] = _fields(cls)
    definitions = [Definition(key, f"{name}.{key}", members[key]) for key in sorted(members)]
    return Node(f"class {name}", children, definitions, module=None if library else module)


def _is_generated(cls: type, key: str, value: object) -> bool:
    """Tell whether Python derived a member from something else that is hashed."""
    if isinstance(value, types.MemberDescriptorType | types.GetSetDescriptorType):
        return True
    if key == "__hash__" and (value is None or "__attrs_attrs__" in vars(cls)):
        return True  # attrs salts its method with the hash of a string
    if isinstance(cls, enum.EnumMeta):
        is_bookkeeping = key[0] == key[-1] == "_" and not isinstance(value, classmethod)
        is_member = key in cls.__members__
        return is_member or (is_bookkeeping and not isinstance(value, FunctionType))
    if issubclass(cls, tuple) and "_fields" in vars(cls):
        named_tuple = ("_make", "_replace", "_asdict", "__getnewargs__")
        return key in named_tuple or type(value).__name__ == "_tuplegetter"
    if isinstance(value, FunctionType):
        code = getattr(inspect.unwrap(value), "__code__", value.__code__)
        return code.co_qualname.startswith("__create_fn__.") and "__dataclass_fields__" in vars(cls)
    return False


def _fields(cls: Any) -> object:
    """Return all that a dataclass's generated methods depend on."""
    fields = [
        (
            *(field.name, field._field_type.name, field.init, field.repr, field.compare),
            *(field.hash, field.kw_only is True, dict(field.metadata)),
            *(
                () if isinstance(default, type(dataclasses.MISSING)) else (default,)
                for default in (field.default, field.default_factory)
            ),
        )
        for field in cls.__dataclass_fields__.values()
    ]
    return repr(cls.__dataclass_params__), fields
