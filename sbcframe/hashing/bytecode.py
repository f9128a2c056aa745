"""What a code object does and which names it reads, whatever the layout of its source."""

import dis
import inspect
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

Chain = tuple[str, ...]

# Raise this only once the tests of this package pass on the new version.
NEWEST_PYTHON = (3, 15)

_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_VARIABLE_LOADS = frozenset(
    {"LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
)
_MEANINGFUL_FLAGS = (
    inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
)
_CONSTANT, _JUMP = frozenset(dis.hasconst), frozenset(dis.hasjrel)
_VARIABLE = frozenset(dis.haslocal + dis.hasfree)
_RESOLVED = _VARIABLE | _JUMP | frozenset(dis.hasname)
# The compiler picks among these by line breaks, or by whether a name was imported in the same file.
_SKIPPED = frozenset({"NOP", "NOT_TAKEN", "PUSH_NULL", "RESUME", "PRECALL", "EXTENDED_ARG"})
_RENAMED = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_FAST_BORROW": "LOAD_FAST"}
_FUSED = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_COMMON_CONSTANTS = {repr(value): value for value in (None, "", True, False, -1)}
# A class statement inside a function stores these.
_CLASS_METADATA = ("__doc__", "__firstlineno__", "__qualname__", "__static_attributes__")
_ANNOTATIONS_FLAG, _ANNOTATE_FLAG = 4, 16


class _Instruction(NamedTuple):
    """One instruction. Its value is its constant, its name, or the offset that it jumps to."""

    name: str
    value: Any
    offset: int
    opcode: int


class Import(NamedTuple):
    """One name bound by an import statement inside a function."""

    module: str
    level: int
    member: str | None  # None for `import module`
    binds_top: bool  # `import a.b` binds `a`
    variable: str | None  # None unless it is a function's local variable


class CodeInfo:
    """What a code object and those nested in it read, and their digest.

    A read is a chain of names: `helpers.f(x)` reads `("helpers", "f")`.
    """

    def __init__(self, code: CodeType) -> None:
        self._code, self._instructions = code, _read_instructions(code)
        self.globals: set[Chain] = set()
        self.variables: defaultdict[str, set[Chain]] = defaultdict(set)
        self.imports: list[Import] = []
        self.texts: set[str] = set()
        self.is_understood = True  # whether every import statement had the expected form
        for index, (name, value, _, opcode) in enumerate(self._instructions):
            if isinstance(value, CodeType):
                self._include(read_code(value))
            elif opcode in _CONSTANT:
                items = value if isinstance(value, tuple | frozenset) else [value]
                self.texts.update(item for item in items if type(item) is str)
            elif name in _GLOBAL_LOADS:
                self.globals.add((value, *_attributes_after(self._instructions, index)))
            elif name in _VARIABLE_LOADS:
                self.variables[value].add(_attributes_after(self._instructions, index))
            elif name == "IMPORT_NAME":
                imports = _imports(self._instructions, index)
                self.imports += imports
                self.is_understood &= bool(imports)

    def _include(self, nested: "CodeInfo") -> None:
        self.globals |= nested.globals
        self.imports += nested.imports
        self.texts |= nested.texts
        self.is_understood &= nested.is_understood
        for variable, chains in nested.variables.items():
            self.variables[variable] |= chains

    @cached_property
    def digest(self) -> str:
        """The digest of the signature, the instructions and the exception handlers."""
        code, instructions = self._code, self._instructions
        offsets = [instruction.offset for instruction in instructions]
        flags = code.co_flags & _MEANINGFUL_FLAGS
        n_starred = bool(flags & inspect.CO_VARARGS) + bool(flags & inspect.CO_VARKEYWORDS)
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + n_starred]
        text: list[object] = [code.co_argcount, code.co_posonlyargcount, flags, arguments]
        for name, value, _, opcode in instructions:
            if opcode in _JUMP:
                name = name.replace("_FORWARD", "").replace("_BACKWARD", "")
                value = _destination(instructions, offsets, value)
            text += name, _constant(value)
        for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
            start, end, target = (bisect_left(offsets, offset) for offset in entry[:3])
            if start < end:
                text.append((start, end, target, entry.depth, entry.lasti))
        return xxh3_128_hexdigest(ascii(text).encode())


@lru_cache(maxsize=4096)
def read_code(code: CodeType) -> CodeInfo:
    """Analyse a code object, once."""
    return CodeInfo(code)


def _destination(instructions: list[_Instruction], offsets: list[int], offset: int) -> int:
    """Return where a jump ends. Python 3.11 shortens a jump to a jump only within one line."""
    index = bisect_left(offsets, offset)
    passed = set()
    while instructions[index].name in ("JUMP_FORWARD", "JUMP_BACKWARD") and index not in passed:
        passed.add(index)
        index = bisect_left(offsets, instructions[index].value)
    return index


def _constant(value: object) -> object:
    """Return a form of a constant with a stable repr."""
    if isinstance(value, CodeType):
        return ["code", read_code(value).digest]
    if isinstance(value, frozenset):
        return ["set", sorted(ascii(_constant(item)) for item in value)]
    if isinstance(value, tuple):
        return tuple(_constant(item) for item in value)
    return value


def _attributes_after(instructions: list[_Instruction], index: int) -> Chain:
    end = index + 1
    while instructions[end].name == "LOAD_ATTR":
        end += 1
    return tuple([instruction.value for instruction in instructions[index + 1 : end]])


def _imports(instructions: list[_Instruction], index: int) -> list[Import]:
    """Read the import statement whose IMPORT_NAME is at `index`; none if its form is unknown."""
    if index < 2 or any(each.name != "LOAD_CONST" for each in instructions[index - 2 : index]):
        return []
    level, members, module = (each.value for each in instructions[index - 2 : index + 1])
    if not (type(level) is int and isinstance(members, tuple | None) and type(module) is str):
        return []
    stores = (each for each in instructions[index + 1 :] if each.name.startswith("STORE_"))
    binds_top = not members and instructions[index + 1].name != "IMPORT_FROM"
    return [
        Import(module, level, member, binds_top, store.value if store.opcode in _VARIABLE else None)
        for member, store in zip(members or [None], stores, strict=False)
    ]


def _read_instructions(code: CodeType) -> list[_Instruction]:
    """List instructions, without those caused only by layout, docstrings or annotations."""
    kept: list[_Instruction] = []
    for instruction in _decode(code):
        name, value = instruction[:2]
        if name == "STORE_NAME" and value in _CLASS_METADATA and kept[-1].name == "LOAD_CONST":
            kept.pop()
        elif name == "SET_FUNCTION_ATTRIBUTE" and value == _ANNOTATIONS_FLAG:
            if not _drop_annotations(kept):
                kept.append(instruction)
        elif name == "SET_FUNCTION_ATTRIBUTE" and value == _ANNOTATE_FLAG:  # since Python 3.14
            end = _function_start(kept, len(kept))
            del kept[_function_start(kept, end) : end]  # the function that computes annotations
        elif name == "MAKE_FUNCTION" and value and value & _ANNOTATIONS_FLAG:  # before Python 3.13
            flags = value ^ _ANNOTATIONS_FLAG if _drop_annotations(kept) else value
            kept.append(instruction._replace(value=flags))
        else:
            kept.append(instruction)
    return kept


def _function_start(kept: list[_Instruction], end: int) -> int:
    """Return where the last function before `end` starts to load its closure and code."""
    index = end - 1
    while not isinstance(kept[index].value, CodeType):
        index -= 1
    n_cells = len(kept[index].value.co_freevars)
    return index - n_cells - 1 if n_cells else index


def _drop_annotations(kept: list[_Instruction]) -> bool:
    """Remove the tuple of annotations of the nested function that is being made, if it is simple.

    It lies on the stack below the function's code and closure.
    """
    end = _function_start(kept, len(kept))
    n_values = 0
    for start in range(end - 1, -1, -1):
        name, value = kept[start][:2]
        if name in ("LOAD_CONST", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF", "LOAD_NAME"):
            n_values += 1
        elif name in ("BUILD_TUPLE", "BUILD_LIST"):
            n_values += 1 - value
        elif name in ("BINARY_SUBSCR", "BINARY_OP"):
            n_values -= 1
        elif name != "LOAD_ATTR":
            return False
        if n_values == 1:
            del kept[start:end]
            return True
    return False


def _decode(code: CodeType) -> Iterator[_Instruction]:
    """Yield instructions without padding, splitting fused ones and merging equivalent ones."""
    for each in dis.get_instructions(code):
        name, opcode = each.opname, each.opcode
        value: Any
        if name in _SKIPPED:
            continue
        if name in _FUSED:
            for part, variable in zip(_FUSED[name], each.argval, strict=True):
                yield _Instruction(part, variable, each.offset, dis.opmap[part])
            continue
        if name == "LOAD_SMALL_INT":
            name, value = "LOAD_CONST", each.arg
        elif name == "LOAD_COMMON_CONSTANT" and each.argrepr in _COMMON_CONSTANTS:
            name, value = "LOAD_CONST", _COMMON_CONSTANTS[each.argrepr]
        elif opcode in _CONSTANT:
            value = code.co_consts[each.arg or 0]  # `dis` does not resolve KW_NAMES on Python 3.11
        elif opcode in _RESOLVED:
            value = each.argval
        else:
            value = (each.arg or 0) if opcode >= dis.HAVE_ARGUMENT else None
        yield _Instruction(_RENAMED.get(name, name), value, each.offset, opcode)
