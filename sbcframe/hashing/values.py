"""Stable encodings of scalars, arrays and tables, free of memory layout and library version.

These bytes key stored fits and seed random streams, so they must never change. Each encoding
starts with its own tag and tells where it ends, so that joining them is unambiguous.
"""

import struct
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

_pack_float = struct.Struct("<cd").pack
_pack_complex = struct.Struct("<cdd").pack
_PANDAS_SCALARS = ("Timestamp", "Timedelta", "Period", "Interval", "NAType", "NaTType")


def encode_text(text: str) -> bytes:
    """Encode any string, even one with lone surrogates."""
    data = text.encode("utf-8", "surrogatepass")
    return b"s%d:%b" % (len(data), data)


def encode_array(array: Any) -> bytes | None:
    """Encode an array whatever its memory layout, or return None if its bytes do not define it."""
    header, swapped = _array_header(array.dtype, array.shape)
    if header is None:
        return None
    if swapped:
        array = array.astype(array.dtype.newbyteorder("<"))
    if array.nbytes < 65536:
        return header + xxh3_128_digest(array.tobytes())
    return header + xxh3_128_digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


@lru_cache(maxsize=1024)
def _array_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[bytes | None, bool]:
    # Records and long doubles have padding; objects and variable-width strings are pointers.
    is_long = dtype.char in "gG" and np.finfo(dtype).bits > 64  # on Windows they are doubles
    if dtype.names is not None or dtype.hasobject or dtype.char == "T" or is_long:
        return None, False
    name = dtype.name if dtype.isbuiltin == 2 else dtype.str[1:]  # 2: such as bfloat16
    return f"a{name}({','.join(map(str, shape))})".encode(), dtype.str[0] == ">"


def _encode_scalar(value: np.generic) -> bytes | None:
    encoded = encode_array(np.asarray(value))
    return encoded and b"g" + encoded


ENCODERS: dict[type, Callable[[Any], bytes | None]] = {
    type(None): lambda value: b"N",
    bool: lambda value: b"T" if value else b"F",
    int: lambda value: b"i%x;" % value,
    float: lambda value: _pack_float(b"f", value),
    complex: lambda value: _pack_complex(b"c", value.real, value.imag),
    str: encode_text,
    bytes: lambda value: b"b" + xxh3_128_digest(value),
    np.ndarray: encode_array,
    np.memmap: lambda value: encode_array(np.asarray(value)),  # as big arrays reach workers
    **{np.dtype(code).type: _encode_scalar for code in "?bhilqBHILQefdFDSUMm"},
}


def loaded_class(module: str, name: str) -> Any:
    """Return a class for `isinstance`, or `()` if its module has not been imported."""
    return getattr(sys.modules.get(module), name, ())


def is_array_like(cls: type) -> bool:
    """Tell whether `plain_form` can read instances of this class."""
    package = str(cls.__module__).partition(".")[0]
    if package == "pandas":
        pandas = sys.modules["pandas"]
        tables = pandas.DataFrame, pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray
        return issubclass(cls, tables) or cls.__name__ in _PANDAS_SCALARS
    if package == "xarray":
        return cls.__name__ in ("DataArray", "Dataset")
    if package in ("jax", "jaxlib"):
        return cls.__name__ in ("ArrayImpl", "PRNGKeyArray")
    if package == "torch":
        return issubclass(cls, loaded_class("torch", "Tensor"))
    if package == "scipy":
        return cls.__module__.startswith("scipy.sparse._") and hasattr(cls, "tocoo")
    if package == "numpy":
        return issubclass(cls, np.ndarray | np.generic)
    return False


def plain_form(value: Any) -> tuple[object, ...]:
    """Return a tuple that starts with the kind of `value` and holds all its content."""
    package = type(value).__module__.partition(".")[0]
    if package == "numpy":
        return _numpy(value)
    if package == "pandas":
        return _pandas(value)
    if package == "xarray":
        return _xarray(value)
    if package == "torch":
        tensor = value.detach().cpu().to_dense().resolve_conj().resolve_neg()
        numbers = tensor.double() if tensor.is_floating_point() else tensor
        return "torch", str(value.dtype), str(value.layout), value.requires_grad, numbers.numpy()
    if package == "scipy":
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()
        places = np.array(entries.coords, dtype=np.int64)
        return "sparse", type(value).__name__, tuple(map(int, value.shape)), places, entries.data
    if type(value).__name__ == "PRNGKeyArray":
        return "jax key", str(value.dtype), np.asarray(sys.modules["jax"].random.key_data(value))
    return "jax", bool(value.weak_type), np.asarray(value)


def _numpy(value: Any) -> tuple[object, ...]:
    kind, array = type(value).__name__, np.asarray(value)
    if isinstance(value, loaded_class("numpy.ma", "MaskedArray")):
        fill = None if value is np.ma.masked else np.asarray(value.view().fill_value)
        return "masked", array, np.ma.getmaskarray(value), fill
    if type(value) not in (np.ndarray, np.memmap):
        return kind, array
    if array.dtype.names is not None:
        return "records", array.shape, {name: array[name] for name in array.dtype.names}
    if array.dtype.char == "G":
        return "long complex", np.asarray(array.real), np.asarray(array.imag)
    if array.dtype.char == "g":
        return "long double", array.shape, [np.format_float_scientific(x) for x in array.flat]
    return "objects" if array.dtype.kind == "O" else "strings", array.shape, array.ravel().tolist()


def _xarray(value: Any) -> tuple[object, ...]:
    def read(variable: Any) -> object:
        return variable.dims, variable.values, dict(variable.attrs)

    coordinates = {name: read(each) for name, each in value.coords.items()}
    if type(value).__name__ == "DataArray":
        return "DataArray", value.name, read(value), coordinates
    variables = {name: read(each) for name, each in value.data_vars.items()}
    return "Dataset", variables, coordinates, dict(value.attrs)


def _pandas(value: Any) -> tuple[object, ...]:
    pandas = sys.modules["pandas"]
    if isinstance(value, pandas.DataFrame):
        columns = [_column(column) for _, column in value.items()]
        return "DataFrame", _index(value.columns), _index(value.index), columns, dict(value.attrs)
    if isinstance(value, pandas.Series):
        return "Series", value.name, _index(value.index), _column(value), dict(value.attrs)
    if isinstance(value, pandas.Index):
        return "Index", _index(value)
    if isinstance(value, pandas.Interval):
        return (
            "Interval",
            *(x.item() if isinstance(x, np.generic) else x for x in (value.left, value.right)),
            value.closed,
        )
    if value is pandas.NA or value is pandas.NaT:
        return (type(value).__name__,)
    if type(value).__name__ in _PANDAS_SCALARS:
        return type(value).__name__, _column(pandas.Series([value]))
    return "pandas array", _column(pandas.Series(value))


def _index(index: Any) -> object:
    levels = [_column(index.get_level_values(level)) for level in range(index.nlevels)]
    return list(index.names), levels


def _column(column: Any) -> object:
    """Read a Series or Index, hiding the default text and time types of each pandas version."""
    pandas, dtype = sys.modules["pandas"], column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind not in "OMm":
        return column.to_numpy()
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = column.array.codes.astype(np.int64)
        return "category", _column(dtype.categories), bool(dtype.ordered), codes
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return "zoned", str(dtype.tz), _column(pandas.DatetimeIndex(column).tz_convert(None))
    if isinstance(dtype, pandas.PeriodDtype):
        return str(dtype), column.array.asi8
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        times = column.to_numpy()
        finest = times.astype(f"{dtype.kind}8[ns]")
        return finest if np.array_equal(finest.astype(dtype), times, equal_nan=True) else times
    values = column.tolist()
    present = [None if gap else x for x, gap in zip(values, column.isna().tolist(), strict=True)]
    if isinstance(dtype, pandas.StringDtype):
        return "text", present
    if isinstance(dtype, np.dtype):
        is_text = all(x is None or type(x) is str for x in present)
        return ("text", present) if is_text else ("objects", values)
    return str(dtype), present


def plain_digest(value: object) -> bytes | None:
    """Digest dicts, lists and tuples of scalars, arrays and tables. Return None for other data."""
    pieces: list[bytes] = []
    try:
        _write(value, pieces)
    except (_NotPlainError, RecursionError):  # plain data that holds itself recurses for ever
        return None
    return xxh3_128_digest(b"".join(pieces))


class _NotPlainError(Exception):
    """The data holds an object that needs the general hasher."""


def _write(value: Any, pieces: list[bytes]) -> None:
    cls = type(value)
    if cls is dict:
        pieces.append(b"d%d:" % len(value))
        for key, item in value.items():
            _write(key, pieces)
            _write(item, pieces)
    elif (encode := ENCODERS.get(cls)) and (encoded := encode(value)):
        pieces.append(encoded)
    elif cls is list or cls is tuple:
        pieces.append((b"l%d:" if cls is list else b"t%d:") % len(value))
        for item in value:
            _write(item, pieces)
    elif is_array_like(cls):
        pieces.append(b"x")
        _write(plain_form(value), pieces)
    else:
        raise _NotPlainError
