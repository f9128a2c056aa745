"""Hashes of code and state that are stable between processes."""

from sbcframe.hashing.fingerprints import (
    Fingerprint,
    data_digest,
    default_digest,
    default_hook,
    fingerprint,
    hash_content,
)
from sbcframe.hashing.origins import jax_uses_float64, module_kind
from sbcframe.hashing.surveys import Survey, find_generators, survey

__all__ = [
    "Fingerprint",
    "Survey",
    "data_digest",
    "default_digest",
    "default_hook",
    "find_generators",
    "fingerprint",
    "hash_content",
    "jax_uses_float64",
    "module_kind",
    "survey",
]
