"""The format version and checksum around everything that sbcframe stores."""

import struct
from typing import Any

from xxhash import xxh3_128

from sbcframe.storage.codec import pack, unpack

FORMAT_VERSION = 2  # each version only adds to the one before

_MAGIC = b"SBCF"
_HEADER = struct.Struct("<4sH16s")


class UnreadableError(ValueError):
    """Stored bytes are damaged, foreign, or from a later release."""


def seal(name: str, value: Any) -> bytes:
    """Return the bytes to store under `name`."""
    payload = pack(value)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, _checksum(name, payload)) + payload


def unseal(name: str, data: object) -> Any:
    """Return the value that was sealed under this very name, or raise `UnreadableError`."""
    if not isinstance(data, bytes) or len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise UnreadableError("it was not written by sbcframe")
    _, version, checksum = _HEADER.unpack_from(data)
    if not 1 <= version <= FORMAT_VERSION:
        raise UnreadableError(
            f"it has format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}: upgrade sbcframe"
        )
    payload = memoryview(data)[_HEADER.size :]
    if checksum != _checksum(name, payload):
        raise UnreadableError("its checksum does not match")
    try:
        return unpack(payload)
    except (ValueError, TypeError, LookupError) as error:
        raise UnreadableError(f"its content is malformed: {error}") from error


def _checksum(name: str, payload: bytes | memoryview) -> bytes:
    # With the name in it, an entry that ends up under another key is caught too.
    digest = xxh3_128(name.encode())
    digest.update(payload)
    return digest.digest()
