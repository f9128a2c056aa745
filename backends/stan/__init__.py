"""Stan as a backend and as a generator, on CmdStan and CmdStanPy."""

from ..common import needs_extra

with needs_extra("stan"):
    from .backend import StanBackend, StanFit
    from .generator import StanGenerator

__all__ = ["StanBackend", "StanFit", "StanGenerator"]
