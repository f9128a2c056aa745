"""NumPyro: a generator and a backend from the model function that you already have."""

from ..common import needs_extra

with needs_extra("numpyro"):
    from ..jax_common.backend import JaxFit
    from .backend import NumPyroBackend
    from .generator import NumPyroGenerator

__all__ = ["JaxFit", "NumPyroBackend", "NumPyroGenerator"]
