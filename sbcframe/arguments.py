"""Checks of arguments, with messages that name the argument, the rule and the value."""

import difflib
import inspect
import reprlib
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

from sbcframe.errors import InputError


def whole_number(name: str, value: object, minimum: int = 0) -> int:
    """Check an argument that counts something, as sbcframe checks its own.

    Parameters
    ----------
    name : str
        The argument's name, for the message of the `InputError`.
    value : object
        Floats such as ``1e3`` pass if they are whole.
    minimum : int, default 0

    Returns
    -------
    int
    """
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if (isinstance(value, Integral) or number.is_integer()) and number >= minimum:
            return int(value) if isinstance(value, Integral) else int(number)
    raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def probability(name: str, value: object) -> float:
    """Return `value` as a float strictly between 0 and 1."""
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise InputError(f"{name} must lie strictly between 0 and 1, not {value!r}.")


def describe(value: object) -> str:
    """Return a short phrase for a value of the wrong kind."""
    if isinstance(value, type):
        return f"the class {value.__name__} itself (add parentheses to make an instance)"
    if value is None:
        return "None"
    text, kind = reprlib.repr(value), type(value).__name__
    return f"an object of type {kind}" if text.startswith("<") else f"the {kind} {text}"


def check_signature(function: Any, usage: str, positional: Sequence[str], *keywords: str) -> None:
    """Refuse a function of the user's that cannot take the arguments that it will be given."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # compiled code need not tell
        return
    try:
        bound = signature.bind(*positional, **dict.fromkeys(keywords))
    except TypeError as error:
        problem = str(error)
    else:
        if all(given == name for name, given in bound.arguments.items() if name in positional):
            return
        problem = "the arguments are in another order"
    name = getattr(function, "__qualname__", "The function").rpartition("<locals>.")[2]
    raise InputError(f"{name}{signature} must be callable as {usage}: {problem}.")


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Join names with commas, cutting a long list."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return (", ".join(texts[:limit]) or "none") + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence naming the likely spelling of `name`, if there is one."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def counted(number: int, noun: str) -> str:
    """Return "1 fit" or "2,000 fits"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
