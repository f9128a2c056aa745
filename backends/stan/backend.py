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
    APPROXIMATION_TYPES,
    NUTS_TYPES,
    chain_inits,
    nuts_diagnostics,
    unused_entries,
    with_fixed_data,
)
from .cmdstan import data_json, scratch_folder
from .model import StanProgram, StrPath
from .samplers import FitCommand, Method

_REVISION = 1
_ARVIZ_NAMES = {
    "lp__": "lp",
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "energy__": "energy",
}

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
    """

    draws: sbc.Draws
    diagnostics: dict[str, Any]


class StanBackend(sbc.Backend):
    """Fit a Stan program.

    The program is read and checked now. It is compiled when a machine first needs it, into the
    user's cache folder.

    Parameters
    ----------
    stan_file : str or Path
    method : {"sample", "variational", "pathfinder", "laplace"}, default "sample"
        The last three give independent draws.
    data : dict, optional
        Data that is the same for all simulations.
    inits : float, dict or callable, default 2
        The radius of random starts on the unconstrained scale; starting values by name; or
        ``f(generated, rng)``, which returns such values and is called for each chain.
    include_paths : list of str or Path, optional
        Where ``#include`` looks after the program's own folder.
    stanc_options, cpp_options : dict, optional
        As for ``cmdstanpy.CmdStanModel``.
    **options
        The method's settings under CmdStanPy's names and with its defaults, such as ``chains``,
        ``iter_warmup``, ``iter_sampling`` and ``adapt_delta``, or ``draws`` for an approximation.
    """

    slow_fits = True

    def __init__(
        self,
        stan_file: StrPath,
        method: str = "sample",
        *,
        data: Mapping[str, Any] | None = None,
        inits: float | Inits | Callable[[Any, np.random.Generator], Inits] = 2,
        include_paths: Sequence[StrPath] = (),
        stanc_options: Mapping[str, Any] | None = None,
        cpp_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.program = StanProgram(stan_file, include_paths, stanc_options, cpp_options)
        self.method = Method.of(method, options)
        self.data = {} if data is None else dict(data)
        if isinstance(inits, Real) and not float(inits) >= 0:
            raise sbc.InputError(f"A number for inits is a radius, at least 0, not {inits!r}.")
        self.inits = inits
        self.iid_draws = method != "sample"
        self.diagnostic_types = APPROXIMATION_TYPES if self.iid_draws else NUTS_TYPES

    def prepare(self, generated: Any) -> None:
        self.program.executable()

    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> StanFit:
        unused = unused_entries(list(generated), list(self.program.inputs))
        data = data_json(self.program, with_fixed_data(generated, self.data))
        executable = self.program.executable()
        started = time.perf_counter()
        with scratch_folder(data) as folder:
            seed = int(rng.integers(2**32 - 1))
            inits = self._inits(generated, rng, folder)
            command = FitCommand(self.program, executable, self.method, folder, seed, inits)
            found: dict[str, Any]
            if self.method.name == "sample":
                outputs = command.sample(cores)
                statistics = self._nuts_statistics(outputs)
                found = nuts_diagnostics(statistics)
            else:
                outputs, converged = command.approximate(rng)
                statistics, found = {}, {"converged": converged}
        variables = {name: outputs[name] for name in self.program.outputs if name in outputs}
        found |= {"seconds": time.perf_counter() - started, "unused_data": unused}
        return StanFit(sbc.Draws(variables, statistics), found)

    def to_draws(self, fit: StanFit, *, rng: np.random.Generator) -> sbc.Draws:
        return fit.draws

    def diagnostics(self, fit: StanFit, *, output: str, warnings: str) -> dict[str, Any]:
        return fit.diagnostics

    def hash_for_cache(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in ("program", "diagnostic_types")}
        return {"class": type(self), "revision": _REVISION} | state | self.program.fingerprint()

    def _inits(self, generated: Any, rng: np.random.Generator, folder: Path) -> list[str]:
        """Return CmdStan's ``init`` argument for each chain."""
        if isinstance(self.inits, Real):
            return [str(float(self.inits))] * self.method.chains
        files = [f"init{chain}.json" for chain in range(self.method.chains)]
        for file in files:
            values = chain_inits(self.inits, generated, rng, self.program.parameters)
            (folder / file).write_text(stanio.dump_stan_json(values))
        return files

    def _nuts_statistics(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        statistics = {ours: outputs[stans] for stans, ours in _ARVIZ_NAMES.items()}
        statistics["diverging"] = outputs["divergent__"] > 0
        statistics["reached_max_treedepth"] = outputs["treedepth__"] >= self.method.max_treedepth
        return statistics
