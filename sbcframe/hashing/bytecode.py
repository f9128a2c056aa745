"""What a code object does and which names it reads, whatever the layout of its source."""

import dis
import inspect
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

Chain = tuple[str, ...]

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
# A class statement inside a function stores these.
_CLASS_METADATA = ("__doc__", "__firstlineno__", "__qualname__", "__static_attributes__")
_ANNOTATIONS_FLAG = 4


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


@dataclass
class CodeInfo:
    """A code object and those nested in it. `helpers.f(x)` reads the chain `("helpers", "f")`."""

    digest: str = ""
    globals: set[Chain] = field(default_factory=set)
    variables: defaultdict[str, set[Chain]] = field(default_factory=lambda: defaultdict(set))
    imports: list[Import] = field(default_factory=list)


@lru_cache(maxsize=4096)
def read_code(code: CodeType) -> CodeInfo:
    """Digest a code object, and list what it reads from outside."""
    instructions = _read_instructions(code)
    info = CodeInfo()
    offsets = [instruction.offset for instruction in instructions]
    flags = code.co_flags & _MEANINGFUL_FLAGS
    n_starred = bool(flags & inspect.CO_VARARGS) + bool(flags & inspect.CO_VARKEYWORDS)
    n_arguments = code.co_argcount + code.co_kwonlyargcount + n_starred
    text: list[object] = [code.co_argcount, code.co_posonlyargcount, flags]
    text.append(code.co_varnames[:n_arguments])
    for index, (name, value, _, opcode) in enumerate(instructions):
        if opcode in _JUMP:
            name = name.replace("_FORWARD", "").replace("_BACKWARD", "")
            value = _destination(instructions, offsets, value)
        elif opcode in _CONSTANT:
            value = _constant(value, info)
        elif name in _GLOBAL_LOADS:
            info.globals.add((value, *_attributes_after(instructions, index)))
        elif name in _VARIABLE_LOADS:
            info.variables[value].add(_attributes_after(instructions, index))
        elif name == "IMPORT_NAME":
            info.imports += _imports(instructions, index)
        text += name, value
    if code.co_exceptiontable:
        for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
            start, end, target = (bisect_left(offsets, offset) for offset in entry[:3])
            if start < end:
                text.append((start, end, target, entry.depth, entry.lasti))
    info.digest = xxh3_128_hexdigest(ascii(text).encode())
    return info


def _destination(instructions: list[_Instruction], offsets: list[int], offset: int) -> int:
    """Return where a jump ends. Python 3.11 shortens a jump to a jump only within one line."""
    index = bisect_left(offsets, offset)
    passed = set()
    while instructions[index].name in ("JUMP_FORWARD", "JUMP_BACKWARD") and index not in passed:
        passed.add(index)
        index = bisect_left(offsets, instructions[index].value)
    return index


def _constant(value: object, info: CodeInfo) -> object:
    """Return a form of a constant with a stable repr, adding what nested code reads."""
    if isinstance(value, CodeType):
        nested = read_code(value)
        info.globals |= nested.globals
        info.imports += nested.imports
        for variable, chains in nested.variables.items():
            info.variables[variable] |= chains
        return ["code", nested.digest]
    if isinstance(value, frozenset):
        return ["set", sorted(ascii(_constant(item, info)) for item in value)]
    if isinstance(value, tuple):
        return tuple(_constant(item, info) for item in value)
    return value


def _attributes_after(instructions: list[_Instruction], index: int) -> Chain:
    end = index + 1
    while instructions[end].name == "LOAD_ATTR":
        end += 1
    return tuple([instruction.value for instruction in instructions[index + 1 : end]])


def _imports(instructions: list[_Instruction], index: int) -> list[Import]:
    """Read the import statement whose IMPORT_NAME is at `index`."""
    level, members, module = (each.value for each in instructions[index - 2 : index + 1])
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
        if name == "STORE_NAME" and value in _CLASS_METADATA and _is_constant(kept[-1]):
            kept.pop()
        elif name == "SET_FUNCTION_ATTRIBUTE" and value == _ANNOTATIONS_FLAG:
            if not _drop_annotations(kept):
                kept.append(instruction)
        elif name == "MAKE_FUNCTION" and value and value & _ANNOTATIONS_FLAG:  # before Python 3.13
            flags = value ^ _ANNOTATIONS_FLAG if _drop_annotations(kept) else value
            kept.append(instruction._replace(value=flags))
        else:
            kept.append(instruction)
    return kept


def _is_constant(instruction: _Instruction) -> bool:
    return instruction.name in ("LOAD_CONST", "LOAD_SMALL_INT")


def _drop_annotations(kept: list[_Instruction]) -> bool:
    """Remove the tuple of annotations of the nested function that is being made, if it is simple.

    It lies on the stack below the function's code and closure.
    """
    end = len(kept) - 1
    while not isinstance(kept[end].value, CodeType):
        end -= 1
    if kept[end].value.co_freevars:
        end -= len(kept[end].value.co_freevars) + 1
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
        if name in _SKIPPED:
            continue
        if name in _FUSED:
            for part, variable in zip(_FUSED[name], each.argval, strict=True):
                yield _Instruction(part, variable, each.offset, dis.opmap[part])
            continue
        if opcode in _CONSTANT:
            value = code.co_consts[each.arg or 0]  # `dis` does not resolve KW_NAMES on Python 3.11
        elif opcode in _RESOLVED:
            value = each.argval
        else:
            value = (each.arg or 0) if opcode >= dis.HAVE_ARGUMENT else None
        yield _Instruction(_RENAMED.get(name, name), value, each.offset, opcode)
