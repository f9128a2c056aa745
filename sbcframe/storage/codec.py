"""Plain values, arrays and DataFrames as MessagePack. Reading them runs no code."""

import datetime
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np
import pandas as pd


def pack(value: Any) -> bytes:
    """Return the bytes of a value, or raise TypeError if it is of a kind that cannot be stored."""
    packed: bytes = msgpack.packb(value, default=_encode, strict_types=True)
    return packed


def unpack(data: bytes | memoryview) -> Any:
    """Return the value that `pack` stored. Its arrays are read-only."""
    return msgpack.unpackb(data, ext_hook=_decode, strict_map_key=False)


def _encode(value: Any) -> Any:
    for code, (kind, encode, _) in _EXTENSIONS.items():
        if isinstance(value, kind):
            return msgpack.ExtType(code, pack(encode(value)))
    if hasattr(value, "__dlpack__"):  # JAX and torch arrays come back as NumPy's
        return _encode(np.asarray(value))
    raise TypeError(f"cannot store a {type(value).__name__}")


def _decode(code: int, data: bytes) -> Any:
    return _EXTENSIONS[code][2](unpack(data))


def _encode_array(array: Any) -> list[Any]:
    if array.dtype.kind == "V":
        raise TypeError("cannot store a structured array")
    content = array.ravel().tolist() if array.dtype.hasobject else array.tobytes()
    return ["O" if array.dtype.hasobject else array.dtype.str, list(array.shape), content]


def _decode_array(parts: list[Any]) -> Any:
    dtype, shape, content = parts
    flat = np.fromiter(content, object) if dtype == "O" else np.frombuffer(content, dtype)
    return flat.reshape(shape)


def _encode_column(column: Any) -> list[Any]:
    if isinstance(column.dtype, np.dtype):
        return ["numpy", column.to_numpy()]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return ["category", column.array.codes, column.dtype.categories, column.dtype.ordered]
    codes, distinct = pd.factorize(column)
    small = codes.astype(np.min_scalar_type(-len(distinct) - 1))
    return [str(column.dtype), small, distinct.tolist()]


def _decode_column(parts: list[Any]) -> Any:
    kind, values, *rest = parts
    if kind == "numpy":
        return values
    if kind == "category":
        return pd.Categorical.from_codes(values, *rest)
    return pd.Series(rest[0], dtype=kind).array.take(values, allow_fill=True)


def _encode_index(index: pd.Index) -> list[Any]:
    if isinstance(index, pd.RangeIndex):
        return [[index.name], {"range": [index.start, index.stop, index.step]}]
    levels = [_encode_column(index.get_level_values(level)) for level in range(index.nlevels)]
    return [list(index.names), levels]


def _decode_index(parts: list[Any]) -> pd.Index:
    names, levels = parts
    if isinstance(levels, dict):
        return pd.RangeIndex(*levels["range"], name=names[0])
    arrays = [_decode_column(level) for level in levels]
    if len(arrays) == 1:
        return pd.Index(arrays[0], name=names[0])
    return pd.MultiIndex.from_arrays(arrays, names=names)


def _decode_frame(parts: list[Any]) -> pd.DataFrame:
    index, names, columns = parts
    frame = pd.DataFrame(dict(enumerate(map(_decode_column, columns))), index=index)
    frame.columns = names
    return frame


# The numbers are part of the stored format. A subclass stands before its base.
_EXTENSIONS: dict[int, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    2: (np.ma.MaskedArray, lambda a: [a.data, a.mask], lambda parts: np.ma.MaskedArray(*parts)),
    1: (np.ndarray, _encode_array, _decode_array),
    3: (np.generic, np.asarray, lambda array: array[()]),
    4: (tuple, list, tuple),
    5: (int, lambda number: f"{number:d}", int),  # beyond 64 bits
    6: (
        pd.DataFrame,
        lambda frame: [frame.index, frame.columns, [_encode_column(c) for _, c in frame.items()]],
        _decode_frame,
    ),
    7: (
        pd.Series,
        lambda series: [_encode_column(series), series.index, series.name],
        lambda parts: pd.Series(_decode_column(parts[0]), parts[1], name=parts[2], copy=True),
    ),
    8: (pd.Index, _encode_index, _decode_index),
    9: (datetime.datetime, lambda moment: moment.isoformat(), pd.Timestamp),
    10: (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    11: (type(...), lambda _: None, lambda _: ...),
}
