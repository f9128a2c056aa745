"""emcee's ensemble sampler as a backend."""

import copy
import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

import sbcframe as sbc

from .common import COMMON_TYPES, needs_extra, require_function

with needs_extra("emcee"):
    import emcee

__all__ = ["EmceeBackend", "EmceeFit"]

_REVISION = 1
_KEPT_PER_WALKER = 200
_CHAINS = 4
_START_RADIUS = 1e-3

Position = Mapping[str, Any]


class EmceeFit(emcee.EnsembleSampler):  # type: ignore[misc]
    """The ``EnsembleSampler`` after its run. Its chain is thinned, and holds no burn-in.

    Attributes
    ----------
    density : LogDensity
        What was sampled.
    shapes : dict of str to tuple
        The variables, in the order in which they fill emcee's parameter vector.
    seconds : float
    """

    density: sbc.LogDensity
    shapes: dict[str, tuple[int, ...]]
    seconds: float


class EmceeBackend(sbc.Backend):
    """Sample a log density with emcee.

    The default lengths grow with ``d``, the number of parameters, since emcee's default move needs
    about ``10 * (d + 1)`` steps for an independent draw even from a normal density.

    Parameters
    ----------
    log_prob : callable
        ``log_prob(position, generated)`` returns the log posterior density up to a constant, and
        ``-inf`` outside its support. ``position`` maps names to values.
    initial_position : dict or callable
        A value for each variable, which also gives its shape; or ``f(generated, rng)``, which
        returns such a dict and is called for each walker. Walkers start very near these values.
    nwalkers : int, optional
        By default 32, or ``4 * d`` if that is more.
    burn : int, optional
        The steps to discard, by default ``200 * (d + 1)``.
    steps : int, optional
        The steps after those, by default ``400 * (d + 1)``. About 200 of them, evenly spaced, are
        kept for each walker.
    moves : optional
        As for ``emcee.EnsembleSampler``.
    vectorized : bool, default False
        Whether `log_prob` takes values with a leading axis of walkers, and returns one number each.
    """

    slow_fits = True
    default_thin_ranks = 20  # ten draws of each walker, so a longer run spaces them further
    diagnostic_types: Mapping[str, sbc.Diagnostic] = {
        "min_acceptance": sbc.NumericDiagnostic(
            "Acceptance fraction of the slowest walker",
            lower=0.05,
            hint="A walker is stuck. Start nearer the bulk of the posterior, or change the moves.",
        ),
        "seconds": COMMON_TYPES["seconds"],
    }

    def __init__(
        self,
        log_prob: Callable[[Position, Any], Any],
        initial_position: Position | Callable[[Any, np.random.Generator], Position],
        *,
        nwalkers: int | None = None,
        burn: int | None = None,
        steps: int | None = None,
        moves: Any = None,
        vectorized: bool = False,
    ) -> None:
        self.log_prob = require_function("log_prob", log_prob)
        self.initial_position = initial_position
        self.nwalkers = None if nwalkers is None else sbc.whole_number("nwalkers", nwalkers, 2)
        self.burn = None if burn is None else sbc.whole_number("burn", burn, 0)
        self.steps = None if steps is None else sbc.whole_number("steps", steps, 2)
        self.moves = moves
        self.vectorized = vectorized

    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> EmceeFit:
        started = time.perf_counter()
        shapes, start = self._start(generated, rng)
        nwalkers, d = start.shape
        density = self._density(generated, shapes)
        if not np.isfinite(first := density(start)).all():
            walker = np.isfinite(first).argmin()
            raise sbc.InputError(
                f"log_prob is {first[walker]} at the start {density.unravel(start[walker])}. "
                "Move initial_position well inside the support."
            )
        # Moves may hold state, which must not pass from one fit to the next.
        fit = EmceeFit(nwalkers, d, density, moves=copy.deepcopy(self.moves), vectorize=True)
        stream = np.random.RandomState(rng.integers(2**32, size=4)).get_state()
        state = emcee.State(start, log_prob=first, random_state=stream)
        if burn := 200 * (d + 1) if self.burn is None else self.burn:
            state = fit.run_mcmc(state, burn, store=False)
        steps = self.steps or 400 * (d + 1)
        thin_by = max(1, steps // _KEPT_PER_WALKER)
        fit.run_mcmc(state, steps // thin_by, thin_by=thin_by, skip_initial_state_check=True)
        fit.density, fit.shapes, fit.seconds = density, shapes, time.perf_counter() - started
        return fit

    def to_draws(self, fit: EmceeFit, *, rng: np.random.Generator) -> sbc.Draws:
        variables = fit.density.unravel(_as_chains(fit.get_chain()))
        return sbc.Draws(variables, {"lp": _as_chains(fit.get_log_prob())})

    def diagnostics(self, fit: EmceeFit, *, output: str, warnings: str) -> dict[str, Any]:
        return {"min_acceptance": fit.acceptance_fraction.min(), "seconds": fit.seconds}

    def model_density(self, generated: Any) -> sbc.LogDensity:
        """Return `log_prob` for a dataset, with the variables of `initial_position`."""
        shapes, _ = self._start(generated, np.random.default_rng(0))
        return self._density(copy.deepcopy(generated), shapes)

    def chain_target(self, generated: Any) -> sbc.ChainTarget:
        def initial(rng: np.random.Generator) -> Position:
            given = self.initial_position
            return given(generated, rng) if callable(given) else given

        return sbc.DensityTarget(self.model_density(generated), initial=initial)

    def hash_for_cache(self) -> dict[str, Any]:
        return {"class": type(self), "revision": _REVISION, "emcee": emcee.__version__} | vars(self)

    def _start(self, generated: Any, rng: np.random.Generator) -> tuple[dict[str, Any], Any]:
        """Return the variables' shapes, and one starting vector per walker."""
        given = self.initial_position
        first = given(generated, rng) if callable(given) else given
        if not isinstance(first, Mapping) or not sum(map(np.size, first.values())):
            raise sbc.InputError(
                f'initial_position must be or return a dict such as {{"mu": 0.0}}, not {first!r}.'
            )
        shapes = {name: np.shape(value) for name, value in first.items()}
        d = sum(map(math.prod, shapes.values()))
        nwalkers = self.nwalkers or max(32, 4 * d)
        if nwalkers < 2 * d:
            raise sbc.InputError(
                f"nwalkers must be at least {2 * d}, twice the number of parameters, "
                f"not {nwalkers}."
            )
        others = [given(generated, rng) if callable(given) else given for _ in range(nwalkers - 1)]
        centres = np.array(
            [np.concatenate([np.ravel(p[name]) for name in shapes]) for p in [first, *others]],
            float,
        )
        radius = _START_RADIUS * np.where(centres == 0, 1, np.abs(centres))
        return shapes, centres + radius * rng.uniform(-1, 1, centres.shape)

    def _density(self, generated: Any, shapes: dict[str, Any]) -> sbc.LogDensity:
        return sbc.LogDensity(partial(self._log_probs, generated), shapes)

    def _log_probs(self, generated: Any, position: Position) -> Any:
        n = len(next(iter(position.values())))
        if self.vectorized:
            found = self.log_prob(position, generated)
        else:
            walkers = zip(*position.values(), strict=True)
            found = [self.log_prob(dict(zip(position, w, strict=True)), generated) for w in walkers]
        values = np.array(found, float)
        if values.shape != (n,):
            raise sbc.InputError(
                f"log_prob must return one number per walker, but for {n} walkers it gave the "
                f"shape {values.shape}. Sum over the observations, and return no blobs."
            )
        return values


def _as_chains(values: Any) -> Any:
    """Pool (steps, walkers, ...) into a few chains: the walkers' first halves, then their second.

    With one chain per walker, R-hat passes 1.01 in any run of ordinary length, converged or not.
    Pooled in this order, ESS still sees each walker's autocorrelation, and split R-hat still
    compares early steps with late ones.
    """
    half, walkers, rest = len(values) // 2, values.shape[1], values.shape[2:]
    chains = math.gcd(walkers, _CHAINS)
    parts = values[-2 * half :].reshape(2, half, chains, walkers // chains, *rest)
    return np.moveaxis(parts, (2, 3), (0, 2)).reshape(chains, -1, *rest)
