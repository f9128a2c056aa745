"""The abstract backend, and its function form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from sbcframe.arguments import check_signature, describe
from sbcframe.concepts.density import LogDensity
from sbcframe.concepts.diagnostics import Diagnostic
from sbcframe.concepts.target import ChainTarget
from sbcframe.errors import InputError
from sbcframe.hashing import default_digest, default_hook
from sbcframe.maths.arrays import Array

# A `TruthBackend` reports each draw's place after the truth, and pairs of a variable and a text.
OFFSET, CONTRADICTIONS = "offset", "contradictions"

_CALLS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "fit": (("generated",), ("rng", "cores")),
    "fit_batch": (("generated",), ("rngs", "cores")),
    "to_draws": (("fit",), ("rng",)),
    "diagnostics": (("fit",), ("output", "warnings")),
    "posterior_cdf": (("fit", "variables"), ()),
}


def default_thinning(iid_draws: bool) -> int:
    """Return the thinning for ranks that suits most samplers."""
    return 1 if iid_draws else 10


class _DefaultThinning:
    """Unlike a property, this lets a subclass or an instance assign a plain number."""

    def __get__(self, backend: "Backend | None", kind: type["Backend"]) -> int:
        return default_thinning((kind if backend is None else backend).iid_draws)


class Backend(ABC):
    """The computation under test. Implement `fit`; everything else is optional.

    A subclass needs no ``super().__init__()`` and may be a dataclass. Each process fits with a
    copy of the backend, so it may keep a compiled model in an attribute.

    Attributes
    ----------
    iid_draws : bool, default False
        Whether the draws are independent. If so, R-hat and ESS are not computed.
    default_thin_ranks : int
        The thinning used for ranks: 1 for independent draws, otherwise 10.
    diagnostic_types : dict of str to Diagnostic
        How to judge the keys that `diagnostics` returns.
    slow_fits : bool, default False
        Whether to start workers at once, without first timing a fit in the calling process.
        Set it if a fit takes minutes, or if the first one compiles a model.
    """

    iid_draws: bool = False
    default_thin_ranks: Any = _DefaultThinning()
    diagnostic_types: Mapping[str, Diagnostic] = MappingProxyType({})
    slow_fits: bool = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.fit is Backend.fit and cls.fit_batch is not Backend.fit_batch:
            cls.fit = _fit_as_batch  # type: ignore[method-assign]

    @abstractmethod
    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> Any:
        """Fit one dataset.

        Parameters
        ----------
        generated : dict or DataFrame
            A copy of the simulated data.
        rng : numpy.random.Generator
            The source of all the fit's randomness.
        cores : int
            How many cores the fit may use.

        Returns
        -------
        object
            Draws in any form that `read_draws` takes, or an object that `to_draws` converts.
        """

    def fit_batch(
        self, generated: Sequence[Any], *, rngs: Sequence[np.random.Generator], cores: int
    ) -> Sequence[Any]:
        """Fit several datasets at once, each with its own generator, and return a list of fits.

        Override this, in place of `fit` or beside it, for amortised and GPU samplers.
        """
        return [
            self.fit(data, rng=rng, cores=cores) for data, rng in zip(generated, rngs, strict=True)
        ]

    def to_draws(self, fit: Any, *, rng: np.random.Generator) -> Any:
        """Convert what `fit` returned to a form that `read_draws` takes."""
        return fit

    def diagnostics(self, fit: Any, *, output: str, warnings: str) -> Mapping[str, Any] | None:
        """Return numbers, flags or text about a fit, given what it printed and warned."""
        return None

    def posterior_cdf(
        self, fit: Any, variables: Mapping[str, Array]
    ) -> Mapping[str, tuple[Any, Any]] | None:
        """Return ``(P(X < truth), P(X <= truth))`` by name, where the posterior CDF is known.

        Those variables get exact ranks from 0 to 999, free of the noise in the draws.
        """
        return None

    def model_density(self, generated: Any) -> LogDensity | None:
        """Return the log density that `fit` samples for a dataset, if the backend can tell."""
        return None

    def chain_target(self, generated: Any) -> ChainTarget | None:
        """Return a dataset's posterior for `FromTruth`, which otherwise uses `model_density`.

        A `DensityTarget` adds a gradient, transforms or a start to a density.
        """
        return None

    def log_marginal_likelihood(
        self, fit: Any, generated: Any, *, rng: np.random.Generator
    ) -> float:
        """Return the log marginal likelihood of a dataset, for `BayesFactorBackend`.

        `LogDensity.log_marginal` estimates it from posterior draws.
        """
        raise NotImplementedError(f"{type(self).__name__} has no marginal likelihood.")

    def prepare(self, generated: Any) -> None:  # noqa: B027
        """Do slow one-off work, such as compiling, so that it does not count toward ``timeout``.

        In a run with a timeout, each worker calls this with the data of its first fit.
        `fit` must also work without it.
        """

    @default_hook
    def hash_for_cache(self) -> Any:
        """Return a value that changes whenever the fits would.

        The default covers the backend's state and the user's code that it can reach. An override
        may return a string, or a tuple or dict of anything that `hash_content` takes.
        """
        return default_digest(self)


def _fit_as_batch(self: Backend, generated: Any, *, rng: np.random.Generator, cores: int) -> Any:
    return self.fit_batch([generated], rngs=[rng], cores=cores)[0]


class FunctionBackend(Backend):
    """A backend that calls ``f(generated, rng, **kwargs)``.

    Parameters
    ----------
    f : callable
        Returns draws in any form that `read_draws` takes.
    iid_draws : bool, default False
        Whether those draws are independent.
    **kwargs
        Passed on to `f`.
    """

    def __init__(self, f: Callable[..., Any], /, iid_draws: bool = False, **kwargs: Any) -> None:
        if not callable(f):
            raise InputError(f"FunctionBackend needs a function, not {describe(f)}.")
        usage = f"f({', '.join(['generated', 'rng', *(f'{name}=...' for name in kwargs)])})"
        check_signature(f, usage, ("generated", "rng"), *kwargs)
        self.f = f
        self.iid_draws = iid_draws
        self.kwargs = kwargs

    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> Any:
        return self.f(generated, rng, **self.kwargs)


class TruthBackend(Backend):
    """A backend whose draws are a chain through the true values, so their ranks are exact."""

    subject: str  # what it checks against the simulator: "model" or "kernel"
    default_thin_ranks = 1

    @property
    @abstractmethod
    def name(self) -> str:
        """The name under which summaries and the cache list it."""

    @abstractmethod
    def fit_from_truth(
        self, variables: dict[str, Array], generated: Any, *, rng: np.random.Generator
    ) -> Any:
        """Do as `fit` does, given copies of the true values."""

    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> Any:
        raise InputError(
            f"{self.name} starts from the true values, so it cannot fit data alone. Pass it "
            "straight to compute_sbc."
        )


def implements(backend: Backend, method: str) -> bool:
    """Tell whether a backend has its own version of an optional method."""
    return getattr(type(backend), method) is not getattr(Backend, method) or method in getattr(
        backend, "__dict__", ()
    )


def backend_name(backend: Backend) -> str:
    """Return the name under which summaries and the cache list a backend."""
    if isinstance(backend, FunctionBackend):
        return f"{type(backend).__name__}({getattr(backend.f, '__name__', 'f')})"
    return backend.name if isinstance(backend, TruthBackend) else type(backend).__name__


def subject_of(backend: Backend) -> str:
    """Return what a backend checks by chains from the truth, or nothing if it fits the data."""
    return backend.subject if isinstance(backend, TruthBackend) else ""


def require_backend(value: object) -> Backend:
    """Return `value` if it is a backend, and otherwise say how to make one."""
    if isinstance(value, Backend):
        return value
    raise InputError(
        f"backend must be an instance of a Backend subclass, not {describe(value)}. "
        "Wrap a plain function in FunctionBackend, and an engine's model in its class from "
        "sbcframe_backends, such as PyMCBackend. Check the order of the arguments too."
    )


def check_members(backend: Backend) -> None:
    """Refuse methods with the wrong parameters, and settings that would be silently ignored."""
    for method, (positional, keywords) in _CALLS.items():
        if getattr(type(backend), method) is not getattr(Backend, method):
            listed = ", ".join([*positional, *(["*"] if keywords else []), *keywords])
            check_signature(
                getattr(backend, method), f"{method}(self, {listed})", positional, *keywords
            )
    types = backend.diagnostic_types
    if not isinstance(types, Mapping) or not all(isinstance(t, Diagnostic) for t in types.values()):
        raise InputError(
            'diagnostic_types must be a dict such as {"n_bad": CountDiagnostic("bad steps")}, '
            f"not {describe(types)}."
        )
    for slip in ("iid", "iid_draw", "iid_samples", "is_iid"):
        if getattr(backend, slip, None) is True and not backend.iid_draws:
            raise InputError(f"The backend sets {slip}, but the attribute is called iid_draws.")
