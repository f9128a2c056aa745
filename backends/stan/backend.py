"""Fitting a Stan program."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import stanio

import sbcframe as sbc

from ..common import (
    chain_inits,
    nuts_diagnostics,
    unused_entries,
    with_fixed_data,
)
from .cmdstan import scratch_folder
from .data import data_json, read_data
from .density import StanLogLikelihood, joint_density, log_marginal, missing_constants
from .diagnostics import diagnostic_types, nuts_statistics
from .evaluator import Evaluator
from .model import StanProgram, StrPath
from .samplers import FitCommand, Method
from .target import StanTarget

_REVISION = 1

Inits = Mapping[str, Any]


@dataclass(frozen=True)
class StanFit:
    """One fit. Stan's files are gone by the time it is returned.

    Attributes
    ----------
    draws : Draws
        Parameters, transformed parameters and generated quantities, with NUTS's statistics.
    diagnostics : dict
        This fit's row of ``Results.backend_diagnostics``, to which a run adds ``n_divergent``.
    unconstrained : dict or None
        NUTS's draws on the scale of ``model_density``, if the program has a marginal likelihood.
    """

    draws: sbc.Draws
    diagnostics: dict[str, Any]
    unconstrained: dict[str, Any] | None = None


class StanBackend(sbc.Backend):
    """Fit a Stan program.

    The program is read and checked now. It is compiled when a machine first needs it, into the
    user's cache folder.

    Parameters
    ----------
    stan_file : str or Path
    method : {"sample", "variational", "pathfinder", "laplace"}, default "sample"
        The last three give independent draws.
    data : dict, str or Path, optional
        Data that is the same for all simulations, or a JSON file of them, which is read now.
    inits : float, dict or callable, default 2
        The radius of random starts on the unconstrained scale; starting values by name; or
        ``f(generated, rng)``, which returns such values and is called for each chain.
    include_paths : list of str or Path, optional
        Where ``#include`` looks after the program's own folder.
    stanc_options, cpp_options : dict, optional
        As for ``cmdstanpy.CmdStanModel``.
    has_constants : bool, default False
        Whether you vouch that the priors integrate to one within the declared bounds. A marginal
        likelihood needs this only where it cannot be read from the program.
    **options
        The method's settings under CmdStanPy's names and with its defaults, such as ``chains``,
        ``iter_warmup``, ``iter_sampling`` and ``adapt_delta``, or ``draws`` for an approximation.
    """

    slow_fits = True
    has_constants = False

    def __init__(
        self,
        stan_file: StrPath,
        method: str = "sample",
        *,
        data: Mapping[str, Any] | StrPath | None = None,
        inits: float | Inits | Callable[[Any, np.random.Generator], Inits] = 2,
        include_paths: Sequence[StrPath] = (),
        stanc_options: Mapping[str, Any] | None = None,
        cpp_options: Mapping[str, Any] | None = None,
        has_constants: bool = False,
        **options: Any,
    ) -> None:
        self.program = StanProgram(stan_file, include_paths, stanc_options, cpp_options)
        self.method = Method.of(method, options)
        self.data = read_data(data)
        if isinstance(inits, Real) and not float(inits) >= 0:
            raise sbc.InputError(f"A number for inits is a radius, at least 0, not {inits!r}.")
        self.inits = inits
        self.iid_draws = method != "sample"
        self.diagnostic_types = diagnostic_types(method)
        if not isinstance(has_constants, bool):
            raise sbc.InputError(f"has_constants must be True or False, not {has_constants!r}.")
        if has_constants:  # the default stays out of the hash
            self.has_constants = True

    def prepare(self, generated: Any) -> None:
        self.program.executable()

    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> StanFit:
        unused = self._unused_data(list(generated))
        data = data_json(self.program, with_fixed_data(generated, self.data))
        self.program.executable()
        started = time.perf_counter()
        with scratch_folder(data) as folder:
            seed = int(rng.integers(2**32 - 1))
            inits = self._inits(generated, rng, folder)
            can_bridge = not self._obstacle_to_bridging()
            command = FitCommand(self.program, self.method, folder, seed, inits, can_bridge)
            found: dict[str, Any]
            if self.method.name == "sample":
                outputs = command.sample(cores)
                statistics = nuts_statistics(outputs, self.method.max_treedepth)
                found = nuts_diagnostics(statistics)
            else:
                outputs, found = command.approximate(rng)
                statistics = {}
            unconstrained = command.unconstrained()
        variables = {name: outputs[name] for name in self.program.outputs if name in outputs}
        variables = variables or {"lp__": outputs["lp__"]}  # a point null, for a Bayes factor
        found |= {"seconds": time.perf_counter() - started, "unused_data": unused}
        return StanFit(sbc.Draws(variables, statistics), found, unconstrained)

    def to_draws(self, fit: StanFit, *, rng: np.random.Generator) -> sbc.Draws:
        return fit.draws

    def diagnostics(self, fit: StanFit, *, output: str, warnings: str) -> dict[str, Any]:
        return fit.diagnostics

    def model_density(self, generated: Any) -> sbc.LogDensity:
        """Return the joint log density of a dataset and the unconstrained parameters.

        Each array of parameters is flat, in Stan's order. ``has_constants`` is False if a
        statement drops constants, or a prior may not integrate to one.
        """
        evaluator = self._evaluator(generated)
        with scratch_folder(evaluator.data) as folder:
            # CmdStan names the unconstrained parameters only once it has found a valid point.
            inits = self._inits(generated, np.random.default_rng(0), folder)
            draw = evaluator.unconstrained_draw(folder, inits[0])
        has_constants = not missing_constants(self.program, self.has_constants)
        return joint_density(evaluator, draw, has_constants)

    def chain_target(self, generated: Any) -> sbc.ChainTarget:
        def inits(rng: np.random.Generator) -> Inits | float:
            if isinstance(self.inits, Real):
                return float(self.inits)
            return chain_inits(self.inits, generated, rng, self.program.parameters)

        unused = self._unused_data(list(generated))
        return StanTarget(self.program, self._evaluator(generated).data, inits, unused)

    def log_marginal_likelihood(
        self, fit: StanFit, generated: Any, *, rng: np.random.Generator
    ) -> float:
        """Estimate the log marginal likelihood of `generated` from its fit, by bridge sampling.

        A program with ``~``, ``_lupdf`` or ``_lupmf`` is refused, since these drop constants. So
        is a prior that may not integrate to one, unless ``has_constants=True``.
        """
        if obstacle := self._obstacle_to_bridging():
            raise sbc.InputError(obstacle)
        evaluator = self._evaluator(generated)
        if fit.unconstrained is None:
            raise sbc.InputError("This fit has no unconstrained draws. Make it with this backend.")
        return log_marginal(evaluator, fit.unconstrained, fit.draws.sample_stats["lp"], rng)

    def log_lik(self) -> sbc.DerivedQuantities:
        """Return a quantity that tests the fit against the data, for ``dquants``.

        If ``log_lik`` is a generated quantity, the quantity ``log_lik`` is its sum. Otherwise it
        is ``log_density``: ``target`` up to a constant, priors included, without the Jacobian.
        The simulator must give every parameter.
        """
        return StanLogLikelihood(self.program, self.data)

    def hash_for_cache(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in ("program", "diagnostic_types")}
        if unread := [name for name in self.program.unread if name not in self.data]:
            state["unread data"] = unread
        # Under the first revision, Newton's method was never reported as converged.
        revision = _REVISION + ("algorithm=newton" in self.method.arguments)
        return {"class": type(self), "revision": revision} | state | self.program.fingerprint()

    def _unused_data(self, given: Sequence[str]) -> str:
        """Name the entries that are not declared, or only declared."""
        unused_entries(given, list(self.program.inputs))  # an error if none is declared
        read = self.program.inputs.keys() - self.program.unread
        return ", ".join(str(name) for name in given if name not in read)

    def _evaluator(self, generated: Any) -> Evaluator:
        return Evaluator(self.program, with_fixed_data(generated, self.data))

    def _obstacle_to_bridging(self) -> str | None:
        if self.method.name != "sample":
            return (
                f"Bridge sampling needs posterior draws, not those of method={self.method.name!r}. "
                "Use method='sample'."
            )
        return missing_constants(self.program, self.has_constants)

    def _inits(self, generated: Any, rng: np.random.Generator, folder: Path) -> list[str]:
        """Return CmdStan's ``init`` argument for each chain."""
        if isinstance(self.inits, Real):
            return [str(float(self.inits))] * self.method.chains
        files = [f"init{chain}.json" for chain in range(self.method.chains)]
        for file in files:
            values = chain_inits(self.inits, generated, rng, self.program.parameters)
            (folder / file).write_text(stanio.dump_stan_json(values))
        return files
