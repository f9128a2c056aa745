"""BlackJAX: a backend from a log density written in JAX."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

import sbcframe as sbc

from .common import LogLikelihood, needs_extra, require_function, with_whole_numbers

with needs_extra("blackjax"):
    import blackjax
    import jax
    import jax.numpy as jnp
    from blackjax.adaptation.base import get_filter_adapt_info_fn
    from jax.flatten_util import ravel_pytree

from .jax_common.backend import JaxBackend, JaxFit
from .jax_common.compiled import Compiled, as_key, draw_seed
from .jax_common.data import as_tree, cast
from .jax_common.density import DrawwiseDensity
from .jax_common.target import CompiledTarget

__all__ = ["BlackJAXBackend", "JaxFit"]

_ADAPTED = ("step_size", "inverse_mass_matrix")
_WARMUP_OPTIONS = inspect.signature(blackjax.window_adaptation).parameters.keys() - {"integrator"}
_ARVIZ_NAMES = {
    "is_divergent": "diverging",
    "energy": "energy",
    "num_integration_steps": "n_steps",
    "acceptance_rate": "acceptance_rate",
}
_VARIATIONAL = (type(blackjax.pathfinder), type(blackjax.meanfield_vi))
_COUNTS = {"num_integration_steps": 1, "max_num_doublings": 1}
_DEFAULT_MAX_DOUBLINGS = 10


class BlackJAXBackend(JaxBackend):
    """Samples a log density with BlackJAX, compiled once for each shape of the data.

    Parameters
    ----------
    logdensity : callable
        ``logdensity(position, generated)``, up to a constant, with any Jacobian included.
    initial_position : dict, list of dict, or callable
        The start of every chain, as unconstrained arrays by name; a list with one start per
        chain; or ``initial_position(generated, rng)``, which is called for each chain.
    to_variables : callable, optional
        ``to_variables(position, generated)`` returns one draw's variables by name, in JAX. By
        default the position holds the variables.
    to_position : callable, optional
        ``to_position(variables, generated)`` undoes `to_variables`, in JAX. `FromTruth` and
        `log_lik` need it if there is `to_variables`.
    algorithm : optional
        ``blackjax.nuts`` by default, or another MCMC algorithm such as ``blackjax.hmc``.
    adapt : bool, default True
        Whether warm-up tunes the step size and the mass matrix. If not, give them as options.
    num_warmup : int, default 500
        The steps dropped from the start of each chain.
    num_samples : int, default 1000
        The draws per chain.
    num_chains : int, optional
        By default the length of a list of starts, or else 2. Chains run one after another.
    **options
        For the algorithm, such as ``num_integration_steps``, and for
        ``blackjax.window_adaptation``, such as ``target_acceptance_rate``. A number as
        ``inverse_mass_matrix`` applies to every dimension.
    """

    to_position: Callable[[Any, Any], Any] | None = None

    def __init__(
        self,
        logdensity: Callable[[Any, Any], Any],
        initial_position: Any,
        *,
        to_variables: Callable[[Any, Any], Mapping[str, Any]] | None = None,
        to_position: Callable[[Any, Any], Any] | None = None,
        algorithm: Any = blackjax.nuts,
        adapt: bool = True,
        num_warmup: int = 500,
        num_samples: int = 1000,
        num_chains: int | None = None,
        **options: Any,
    ) -> None:
        self.logdensity = require_function("logdensity", logdensity)
        self.initial_position = initial_position
        self.to_variables = to_variables and require_function("to_variables", to_variables)
        if to_position is not None:  # the default stays out of the hash
            self.to_position = require_function("to_position", to_position)
        self.algorithm = require_function("algorithm", algorithm)
        self.adapt, self.options = adapt, with_whole_numbers(options, _COUNTS)
        self.num_warmup = sbc.whole_number("num_warmup", num_warmup, 1 if adapt else 0)
        self.num_samples = sbc.whole_number("num_samples", num_samples, 1)
        n_starts = len(initial_position) if isinstance(initial_position, list) else None
        default_chains = 2 if n_starts is None else n_starts
        self.num_chains = sbc.whole_number(
            "num_chains", default_chains if num_chains is None else num_chains, 1
        )
        if n_starts not in (None, self.num_chains):
            raise sbc.InputError(
                f"initial_position lists {n_starts} starts, but num_chains is {num_chains}. Give "
                "one start per chain, or leave num_chains out."
            )
        if adapt and (fixed := [name for name in _ADAPTED if name in options]):
            raise sbc.InputError(
                f"Warm-up would replace {' and '.join(fixed)}. Pass adapt=False to fix the "
                "sampler's settings."
            )
        self._check_options()

    def model_density(self, generated: Any) -> sbc.LogDensity:
        """Return `logdensity` for a dataset. Nested parts of a position get names like ``a.b``."""
        start = self._start(generated, np.random.default_rng(0))
        shapes = {name: array.shape for name, array in _by_path(start).items()}
        density, _ = self._compiled_for(start)
        return density.log_density(generated, shapes, self.jax_settings)

    def chain_target(self, generated: Any) -> sbc.ChainTarget:
        inverse, density = self._inverse(None), self.model_density(generated)

        def to_position(variables: Mapping[str, Any]) -> Mapping[str, Any]:
            if inverse is None:
                return variables
            try:
                with self.jax_settings.applied():
                    return _by_path(inverse(dict(variables), as_tree(generated)))
            except KeyError as error:
                sbc.ChainTarget.require(variables, {error.args[0]: None})
                raise

        _, target = self._compiled_for(self._start(generated, np.random.default_rng(0)))
        return target.bind(
            density,
            generated,
            to_position=to_position,
            initial=lambda rng: _by_path(self._start(generated, rng)),
        )

    def log_lik(
        self, to_position: Callable[[Any, Any], Any] | None = None
    ) -> sbc.DerivedQuantities:
        """Return the quantity ``log_lik``, for datasets from a simulator of your own.

        It is `logdensity`, so it includes the prior, which the backend cannot tell apart.

        Parameters
        ----------
        to_position : callable, optional
            ``to_position(variables, generated)`` undoes `to_variables` for one draw, in JAX. By
            default it is the backend's.

        Returns
        -------
        DerivedQuantities
        """
        return LogLikelihood(_DensityOfDraws(self.logdensity, self._inverse(to_position)))

    def diagnostics(self, fit: JaxFit, *, output: str, warnings: str) -> dict[str, Any]:
        rate = {
            name: fit.sample_stats[name] for name in fit.sample_stats if name == "acceptance_rate"
        }
        means = {f"mean_{name}": float(a.mean()) for name, a in (rate | fit.kernel_info).items()}
        return super().diagnostics(fit, output=output, warnings=warnings) | means

    def hash_for_cache(self) -> Any:
        return super().hash_for_cache() | {"BlackJAX": blackjax.__version__}

    @cached_property
    def _by_structure(self) -> dict[Any, tuple[Compiled, CompiledTarget]]:
        return {}

    def _compiled_for(self, position: Any) -> tuple[Compiled, CompiledTarget]:
        """Return the density and the target for positions of this structure."""
        if (structure := jax.tree.structure(position)) not in self._by_structure:
            names = list(_by_path(position))
            density, variables = (
                partial(_at_point, f, structure, names) for f in (self.logdensity, self._variables)
            )
            self._by_structure[structure] = (
                Compiled(lambda points, data: jax.lax.map(lambda p: density(p, data), points)),
                CompiledTarget(density, variables, self.jax_settings),
            )
        return self._by_structure[structure]

    def _start(self, generated: Any, rng: np.random.Generator) -> Any:
        return jax.tree.map(lambda starts: starts[0], self.fit_inputs(generated, rng)[1])

    def _inverse(self, to_position: Any) -> Any:
        if to_position is not None:
            return require_function("to_position", to_position)
        if self.to_variables and not self.to_position:
            raise sbc.InputError(
                "logdensity takes a position, but the true values are variables. Pass the inverse "
                "of to_variables to the backend: to_position=lambda variables, generated: {...}."
            )
        return self.to_position

    def _check_options(self) -> None:
        is_pathfinder = self.algorithm is getattr(blackjax, "multipathfinder", _VARIATIONAL)
        if is_pathfinder or isinstance(self.algorithm, _VARIATIONAL):
            raise sbc.InputError(
                "algorithm must be an MCMC algorithm, such as blackjax.nuts, not Pathfinder or "
                "another approximation. Run that in a function of your own that returns its "
                "draws, with FunctionBackend(function, iid_draws=True)."
            )
        tuned = {"step_size": 1.0, "inverse_mass_matrix": 1.0} if self.adapt else {}
        try:
            jax.eval_shape(lambda: self._new_sampler(jnp.sum, tuned, np.zeros(1)) and None)
        except TypeError as error:
            raise sbc.InputError(f"BlackJAXBackend cannot use its options: {error}.") from error

    def fit_inputs(self, generated: Any, rng: np.random.Generator) -> Any:
        given = self.initial_position
        if callable(given):
            given = [given(generated, rng) for _ in range(self.num_chains)]
        starts = given if isinstance(given, list) else [given] * self.num_chains
        stacked = jax.tree.map(
            lambda *values: cast(np.array(values, float)),
            *starts,
            is_leaf=lambda value: isinstance(value, list),
        )
        return draw_seed(rng), stacked

    def traced_fit(self, inputs: Any, data: Any) -> dict[str, Any]:
        seed, starts = inputs
        keys = jax.random.split(as_key(seed), self.num_chains)
        chains: dict[str, Any] = jax.lax.map(
            lambda chain: self._run_chain(chain[0], chain[1], data), (keys, starts)
        )
        return chains

    def _run_chain(self, key: Any, start: Any, data: Any) -> dict[str, Any]:
        def logdensity(position: Any) -> Any:
            return self.logdensity(position, data)

        warmup_key, key = jax.random.split(key)
        tuned, n_dropped = {}, self.num_warmup
        if self.adapt:
            warmup = blackjax.window_adaptation(
                self.algorithm,
                logdensity,
                adaptation_info_fn=get_filter_adapt_info_fn(),
                **self.options,
            )
            (state, parameters), _ = warmup.run(warmup_key, start, self.num_warmup)
            start, tuned, n_dropped = state.position, {n: parameters[n] for n in _ADAPTED}, 0
        sampler = self._new_sampler(logdensity, tuned, start)

        def step(state: Any, key: Any) -> tuple[Any, Any]:
            state, info = sampler.step(key, state)
            statistics = {"lp": state.logdensity, **self._statistics(info)}
            return state, (state.position, statistics, _other_scalars(info))

        keys = jax.random.split(key, n_dropped + self.num_samples)
        _, history = jax.lax.scan(step, sampler.init(start), keys)
        positions, statistics, info = jax.tree.map(lambda array: array[n_dropped:], history)
        samples = jax.vmap(lambda position: self._variables(position, data))(positions)
        return {
            "samples": samples,
            "sample_stats": statistics,
            "positions": positions,
            "kernel_info": info,
        }

    def _new_sampler(self, logdensity: Any, tuned: dict[str, Any], position: Any) -> Any:
        options = self.options | tuned
        if self.adapt:
            options = {name: options[name] for name in options if name not in _WARMUP_OPTIONS}
        if isinstance(mass := options.get("inverse_mass_matrix"), int | float | list):
            shape = np.shape(mass) or ravel_pytree(position)[0].shape
            options["inverse_mass_matrix"] = jnp.broadcast_to(jnp.asarray(mass, float), shape)
        return self.algorithm(logdensity, **options)

    def _statistics(self, info: Any) -> dict[str, Any]:
        found = {new: getattr(info, old) for old, new in _ARVIZ_NAMES.items() if hasattr(info, old)}
        if hasattr(info, "num_trajectory_expansions"):
            depth = self.options.get("max_num_doublings", _DEFAULT_MAX_DOUBLINGS)
            found["reached_max_treedepth"] = info.num_integration_steps >= 2**depth - 1
        return found

    def _variables(self, position: Any, data: Any) -> dict[str, Any]:
        variables = self.to_variables(position, data) if self.to_variables else position
        if not isinstance(variables, Mapping):
            raise sbc.InputError(
                f"The variables must be a dict of arrays by name, not {type(variables).__name__}. "
                "Make the position a dict, or return one from to_variables."
            )
        return {name: jnp.asarray(value) for name, value in variables.items()}


class _DensityOfDraws(DrawwiseDensity):
    """The user's log density, at the position of each draw."""

    def __init__(self, logdensity: Any, to_position: Any) -> None:
        self.logdensity, self.to_position = logdensity, to_position

    def traced(self, variables: dict[str, Any], data: Any) -> Any:
        def of_draw(draw: dict[str, Any]) -> Any:
            return self.logdensity(self.to_position(draw, data) if self.to_position else draw, data)

        try:
            return jax.lax.map(of_draw, variables)
        except KeyError as error:
            error.add_note(f"log_lik has the variables in both truth and fit: {list(variables)}.")
            raise


def _other_scalars(info: Any) -> dict[str, Any]:
    """Return the numbers and flags in a kernel's info that have no name in ArviZ."""
    fields = info._asdict() if hasattr(info, "_asdict") else getattr(info, "__dict__", info)
    return {
        name: value
        for name, value in (fields.items() if isinstance(fields, Mapping) else ())
        if name not in _ARVIZ_NAMES and isinstance(value, jax.Array | Real) and not jnp.ndim(value)
    }


def _by_path(position: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator=".") or "position": np.asarray(leaf)
        for path, leaf in jax.tree.flatten_with_path(position)[0]
    }


def _at_point(function: Any, structure: Any, names: list[str], point: Any, data: Any) -> Any:
    return function(jax.tree.unflatten(structure, [point[name] for name in names]), data)
