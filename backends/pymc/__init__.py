"""PyMC models: a generator, and a backend for nutpie, PyMC's step methods and ADVI."""

from ..common import needs_extra

with needs_extra("pymc"):
    from .backend import PyMCBackend, PyMCFit
    from .generator import PyMCGenerator

__all__ = ["PyMCBackend", "PyMCFit", "PyMCGenerator"]
