"""Stan as a backend and as a generator, on CmdStan and CmdStanPy, and a reader of its files."""

from ..common import needs_extra

with needs_extra("stan"):
    from .backend import StanBackend, StanFit
    from .generator import StanGenerator
    from .saved_fits import read_fit
    from .saved_results import results_from_stan

__all__ = ["StanBackend", "StanFit", "StanGenerator", "read_fit", "results_from_stan"]
