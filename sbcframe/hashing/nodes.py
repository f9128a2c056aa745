"""The description of one object in the object graph: its own content and what it refers to."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from sbcframe.hashing.bytecode import read_code
from sbcframe.hashing.origins import OURS, Library, library_of

# How a child is reached: text such as ".name", a position, or a dict's key in a tuple.
Step = str | int | tuple[object]

# Copied by `functools.update_wrapper`, or set by a subscripted generic class.
METADATA = frozenset(
    f"__{name}__"
    for name in ("doc", "module", "annotations", "signature", "type_params", "orig_class")
)


class Definition(NamedTuple):
    """A global or a class member. Each is a part of a fingerprint."""

    key: str  # is hashed
    name: str  # is only shown to the user, as is `module`
    value: object
    module: str | None = None


@dataclass(slots=True)
class Node:
    """An object's own content as a label, and the objects that it refers to."""

    label: str
    children: Iterable[tuple[Step, object]] = ()
    definitions: Sequence[Definition] = ()
    unordered: bool = False
    library: Library | None = None
    module: str | None = None  # the user's module that defines it
    modules_read: Iterable[str] = ()  # the user's modules that it reads from
    is_name: bool = False  # library code, which has no content but its name
    problem: str | None = None  # why it cannot be hashed
    is_understood: bool = True  # False if its bytecode may read more than its definitions
    code: CodeType | None = None
    suffix: str = ""

    def full_label(self) -> str:
        """Return the label with the digest of the code, which is only computed here."""
        return self.label + (read_code(self.code).digest if self.code else "") + self.suffix


class AccessPath(NamedTuple):
    """The path from the root to an object, formatted only when needed."""

    before: "AccessPath | None"
    step: Step
    is_definition: bool = False

    def names(self) -> list[str]:
        """Return the root and each definition on the way, with the steps taken inside them."""
        names, steps = [], []
        path: AccessPath | None = self
        while path is not None:
            steps.append(_step_text(path.step))
            if path.is_definition or path.before is None:
                names.append("".join(reversed(steps)))
                steps = []
            path = path.before
        return names[::-1]


def _step_text(step: Step) -> str:
    """Write a step as in Python source."""
    if isinstance(step, tuple):
        return f"[{step[0]!r}]" if isinstance(step[0], str | int | float) else "[...]"
    return step if isinstance(step, str) else f"[{step}]"


def qualified(definition: Definition, first_module: str | None) -> str:
    """Name a definition, leaving out the first module reached, which may run as `__main__`."""
    if definition.module in (None, first_module, "__main__"):
        return definition.name
    return f"{definition.module}.{definition.name}"


def entries(pairs: Iterable[tuple[object, object]]) -> Iterator[tuple[Step, object]]:
    """Yield a mapping's keys and values as children."""
    for key, value in list(pairs):
        yield ".keys()", key
        yield (key,), value


def added_attributes(function: object) -> dict[str, object] | None:
    """Return the attributes that were set on a function, if any."""
    return {name: value for name, value in vars(function).items() if name not in METADATA} or None


def attributes(obj: object, *names: str) -> list[tuple[Step, object]]:
    """Return the named attributes as children, with None for any that this version lacks."""
    return [(f".{name}", getattr(obj, name, None)) for name in names]


def library_name(library: Library, module: str, name: str) -> Node:
    """Describe library code by module and name; sbcframe's by name alone, so that it can move."""
    label = f"library {name}" if library is OURS else f"library {module}:{name}"
    return Node(label, library=library, is_name=True)


def importable(obj: Any) -> Node | None:
    """Describe an object by name if a library offers it under that name."""
    module = getattr(obj, "__module__", None)
    name = getattr(obj, "__qualname__", None) or getattr(obj, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and module in sys.modules):
        return None
    library = library_of(module)
    if library is None:
        return None
    found: object = sys.modules[module]
    for attribute in name.split("."):
        found = getattr(found, attribute, None)
    return library_name(library, module, name) if found is obj else None


def compiled_file(module: str) -> Path | None:
    """Return the binary file of an extension module."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file) if file and file.endswith((".so", ".pyd")) else None
