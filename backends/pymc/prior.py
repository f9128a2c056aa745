"""Priors that cannot be drawn forward: transforms that restrict a variable, and Potentials."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import reseed_rngs

import sbcframe as sbc

from .forward import RandomGraph, new_seed
from .graphs import NUMPY, Arrays, values_read
from .hashing import hashable
from .samplers import Sampler, SamplerOptions, Trace, compile_sampler

# Rejection is used if a trial run accepts this many draws, within these numbers of tries.
_TRIAL_ACCEPTED, _TRIAL_MIN, _TRIAL_MAX = 10, 200, 5000
_CHAINS = 4
_MCMC_RUNS = (500, 0.9), (2000, 0.99), (8000, 0.999)  # iterations, and target acceptance rate
_MAX_RHAT, _MIN_ESS, _MAX_DIVERGENT = 1.02, 200, 0.002


def flat_variables(model: Any) -> list[Any]:
    """Return the free variables with an improper flat prior."""
    flat = pm.Flat.rv_type | pm.HalfFlat.rv_type
    return [rv for rv in model.free_RVs if isinstance(rv.owner.op, flat)]


def restricted_variables(model: Any) -> list[Any]:
    """Return the free variables whose transform may cut their prior down to a region."""
    chosen = model.rvs_to_transforms
    return [rv for rv in model.free_RVs if chosen[rv] and not _keeps_support(chosen[rv], rv)]


def reweighted_variables(model: Any) -> list[Any]:
    """Return what a restriction or a Potential reads, and all hyperparameters of that."""
    read = values_read([*restricted_variables(model), *model.potentials])
    return [rv for rv in model.basic_RVs if rv in read]


class RestrictedPrior:
    """Draws the `reweighted_variables` together, from the density that the model gives them.

    A restriction changes the distribution of hyperparameters too, so all are rejected at once.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self.variables = reweighted_variables(model)
        self._restricted = restricted_variables(model)
        inside = [_in_range(model.rvs_to_transforms[rv], rv) for rv in self._restricted]
        weight = sum((each.sum() for each in model.potentials), pt.zeros(()))
        self._graph = RandomGraph([], [pt.all([np.array(True), *inside]), weight, *self.variables])
        self._level, self._has_walls = self._trial()

    @property
    def method(self) -> str:
        """How the draws are made."""
        return "MCMC" if self._level is None else "rejection"

    def __call__(self, rng: np.random.Generator) -> Arrays:
        return self._by_mcmc(rng) if self._level is None else self._by_rejection(rng, self._level)

    def _proposals(self, seed: Any) -> Iterator[tuple[bool, float, list[Any]]]:
        reseed_rngs(self._graph.rngs, seed)
        while True:
            with np.errstate(all="ignore"):
                inside, weight, *values = self._graph()
            yield bool(inside), float(weight), values

    def _trial(self) -> tuple[float | None, bool]:
        """Return the log weight of allowed draws if rejection suits, and whether some have none.

        Rejection needs a bound on the Potentials, which only a hard constraint shows. The seed is
        fixed, so that the method is the same for all simulations.
        """
        levels, accepted, has_walls = set(), 0, False
        for tries, (inside, weight, _) in enumerate(self._proposals(0), 1):
            if inside and weight > -np.inf:
                levels.add(weight)
                accepted += 1
            has_walls |= inside and weight == -np.inf
            decided = accepted >= _TRIAL_ACCEPTED or len(levels) > 1
            if tries >= (_TRIAL_MIN if decided else _TRIAL_MAX):
                break
        suits = accepted >= _TRIAL_ACCEPTED and len(levels) == 1
        return levels.pop() if suits else None, has_walls

    def _by_rejection(self, rng: np.random.Generator, level: float) -> Arrays:
        proposals = self._proposals(new_seed(rng))
        while True:
            inside, weight, values = next(proposals)
            if inside and weight > level:
                raise self._error("its Potentials reward a rare region, which may be missed")
            if inside and weight - level > -rng.exponential():
                return {rv.name: value for rv, value in zip(self.variables, values, strict=True)}

    def _by_mcmc(self, rng: np.random.Generator) -> Arrays:
        """Run new chains for each simulation, so that the true values are independent."""
        sampler, options, names = self._sampler
        for length, options.target_accept in _MCMC_RUNS:
            options.tune = options.draws = length
            trace = sampler.run(rng, 1)
            if not (problem := self._convergence_problem(trace, names)):
                return {
                    rv.name: trace.values[rv.name][0, -1].astype(rv.dtype) for rv in self.variables
                }
        raise self._error(
            f"MCMC on it did not converge in {_CHAINS} chains of {length:,} draws ({problem}), so "
            "it may be improper or have several modes"
        )

    def _convergence_problem(self, trace: Trace, names: list[str]) -> str:
        for name in names:
            draws = trace.values[name]
            elements = np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)
            if draws.dtype.kind != "f":  # a discrete variable may have only one likely value
                elements = elements[np.ptp(elements, axis=(1, 2)) > 0]
            if elements.size:
                rhat, ess = np.max(sbc.rhat(elements)), np.min(sbc.ess_bulk(elements))
                if not (rhat <= _MAX_RHAT and ess >= _MIN_ESS):
                    return f"{name!r} has R-hat {rhat:.2f} and ESS {ess:.0f}"
        divergent = np.mean(trace.statistics.get("diverging", 0))
        # A trajectory that meets a hard constraint counts as divergent, and does no harm.
        if divergent > _MAX_DIVERGENT and not self._has_walls:
            return f"{divergent:.1%} of transitions diverged"
        return ""

    @cached_property
    def _sampler(self) -> tuple[Sampler, SamplerOptions, list[str]]:
        model, prior = self._model, pm.Model(model=None)
        for rv in self.variables:
            # Starts drawn forward are spread widely, so that R-hat can see separate modes.
            keeps_start = rv in self._restricted or self._has_walls
            prior.register_rv(
                rv,
                rv.name,
                default_transform=None,
                transform=model.rvs_to_transforms[rv],
                initval=model.rvs_to_initial_values.get(rv) if keeps_start else "prior",
            )
        prior.potentials.extend(model.potentials)
        density = compile_graph(
            prior.value_vars, prior.logp(), mode=NUMPY, on_unused_input="ignore"
        )
        options = SamplerOptions(1, 1, _CHAINS, None, 0.9, 10, None, 1, None)
        sampler = compile_sampler(prior, options, lambda point: float(density(*point.values())))
        return sampler, options, [value.name for value in prior.value_vars]

    def _error(self, reason: str) -> sbc.InputError:
        return sbc.InputError(
            f"PyMCGenerator cannot draw the prior of {[rv.name for rv in self.variables]}: "
            f"{reason}. Write it as plain distributions, or write a short simulator."
        )


def _in_range(transform: Any, rv: Any) -> Any:
    """Tell whether a transform can give this value: if so, it survives the way there and back."""
    back = transform.backward(transform.forward(rv, *rv.owner.inputs), *rv.owner.inputs)
    tolerance = np.sqrt(np.finfo(rv.dtype).eps) * (1 + pt.abs(rv).max())
    return pt.all(pt.abs(back - rv) <= tolerance)


def _keeps_support(transform: Any, rv: Any) -> bool:
    with warnings.catch_warnings(action="ignore"):  # a mixture has warned once already
        default = transforms._default_transform(rv.owner.op, rv)
    if isinstance(default, transforms.LogTransform) and isinstance(transform, transforms.LogExpM1):
        return True
    if type(transform) is not type(default) or vars(transform).keys() != vars(default).keys():
        return False
    return all(_same(value, vars(default)[name]) for name, value in vars(transform).items())


def _same(one: Any, other: Any) -> bool:
    """Compare attributes of transforms. Equal bounds are different closures, so try the hash."""
    try:
        return sbc.hash_content(hashable(one)) == sbc.hash_content(hashable(other))
    except sbc.HashError:
        return np.array_equal(one, other)
