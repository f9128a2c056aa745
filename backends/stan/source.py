"""Reading a Stan program's text. Its canonical form is in stanc's layout, without comments."""

import re
from collections import Counter
from collections.abc import Iterable

_BLOCK = re.compile(r"^([a-z][a-z ]*) \{$(.*?)^\}", re.DOTALL | re.MULTILINE)
_STRING = re.compile(r'"[^"]*"')
_STRING_OR_COMMENT = re.compile(r'"[^"]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_DROPS_CONSTANTS = re.compile(r"~|_lup[dm]f\b")


def blocks(canonical: str) -> dict[str, str]:
    """Return the body of each block by its name, on one line and with its strings emptied."""
    found = _BLOCK.findall(_STRING.sub('""', canonical))
    return {name: " ".join(body.split()) for name, body in found}


def line_dropping_constants(source: str) -> int | None:
    """Return the number of the first line with ``~``, ``_lupdf`` or ``_lupmf``, if there is one."""
    code = _STRING_OR_COMMENT.sub(lambda match: " " + "\n" * match[0].count("\n"), source)
    found = _DROPS_CONSTANTS.search(code)
    return code.count("\n", 0, found.start()) + 1 if found else None


def unread_inputs(canonical: str, inputs: Iterable[str]) -> list[str]:
    """Return the data whose names occur only where they are declared."""
    # Functions cannot see the data, and their arguments may have the same names.
    text = " ".join(body for name, body in blocks(canonical).items() if name != "functions")
    uses = Counter(re.findall(r"\w+", text))
    return [name for name in inputs if uses[name] == 1]
