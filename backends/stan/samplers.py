"""Stan's inference methods: their options, how each is run, and whether it converged."""

import inspect
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import sbcframe as sbc

from ..common import with_whole_numbers
from .cmdstan import read_outputs, run
from .model import StanProgram

# For each method: CmdStanPy's class of arguments, and that class's names for our options.
_METHODS = {
    "sample": ("SamplerArgs", {"metric": "metric_type"}),
    "variational": ("VariationalArgs", {"draws": "output_samples"}),
    "pathfinder": ("PathfinderArgs", {"draws": "num_psis_draws", "num_single_draws": "num_draws"}),
    "laplace": ("OptimizeArgs", {}),
}
# These would put rows that are not posterior draws into the output, or need files.
_UNSUPPORTED = {
    *("save_warmup", "fixed_param", "metric_file", "num_chains"),
    *("save_single_paths", "save_iterations", "jacobian"),
}
# The options that are counts, with their least values.
_COUNTS = {
    **dict.fromkeys(["iter_warmup", "iter_sampling"], 0),
    **dict.fromkeys(["adapt_init_phase", "adapt_metric_window", "adapt_step_size"], 0),
    **dict.fromkeys(["chains", "thin", "max_treedepth", "draws", "iter", "history_size"], 1),
    **dict.fromkeys(["grad_samples", "elbo_samples", "adapt_iter", "eval_elbo"], 1),
    **dict.fromkeys(["num_paths", "max_lbfgs_iters", "num_single_draws", "num_elbo_draws"], 1),
}
_PATHFINDER_TROUBLE = re.compile(r"Pareto k value|terminated with error|Only \d+ of the \d+ path")


@dataclass(frozen=True)
class Method:
    """A method with its options turned into CmdStan's arguments. Pathfinder's chains are paths."""

    name: str
    arguments: tuple[str, ...]
    chains: int
    max_treedepth: int
    laplace_draws: int | None

    @classmethod
    def of(cls, name: str, options: Mapping[str, Any]) -> "Method":
        """Check the options, which have the names of CmdStanPy's methods."""
        from cmdstanpy import cmdstan_args

        if name not in _METHODS:
            raise sbc.InputError(f"method must be one of {', '.join(_METHODS)}, not {name!r}.")
        class_name, renamed = _METHODS[name]
        kind = getattr(cmdstan_args, class_name)
        theirs = {*inspect.signature(kind).parameters} - _UNSUPPORTED - {*renamed.values()}
        ours = {"sample": {"chains": 4}, "laplace": {"draws": 1000}}.get(name, {})
        known = sorted({*theirs, *renamed, *ours})
        for option, value in options.items():
            if option not in known or not np.isscalar(value):
                raise sbc.InputError(
                    f"method={name!r} cannot take {option}={value!r}. Its options, each a single "
                    f"value, are: {', '.join(known)}."
                )
        options = with_whole_numbers(options, _COUNTS)
        counts = {key: options.get(key, default) for key, default in ours.items()}
        passed = {renamed.get(key, key): options[key] for key in options.keys() - ours}
        # The approximation is centred at the mode on the unconstrained scale.
        arguments = kind(**passed, **({"jacobian": True} if name == "laplace" else {}))
        try:
            arguments.validate(1)
        except (TypeError, ValueError) as error:
            raise sbc.InputError(f"method={name!r} cannot take {options}: {error}") from None
        return cls(
            name,
            tuple(word for word in arguments.compose(0, []) if word != "save_metric=1"),
            options.get("num_paths", 4) if name == "pathfinder" else counts.get("chains", 1),
            options.get("max_treedepth", 10),
            counts.get("draws"),
        )


@dataclass(frozen=True)
class FitCommand:
    """One fit, with its data in `folder`. `inits` has a radius or a file's name for each chain."""

    program: StanProgram
    executable: Path
    method: Method
    folder: Path
    seed: int
    inits: Sequence[str]

    def sample(self, cores: int) -> dict[str, Any]:
        """Run the chains in at most `cores` processes. A chain's number picks its stream."""
        chains = np.arange(self.method.chains)
        groups = np.array_split(chains, min(cores, len(chains)))
        with ThreadPoolExecutor(len(groups)) as pool:
            runs = list((pool.map if len(groups) > 1 else map)(self._run_chains, groups))
        for done in runs:
            _report(*done)
        return read_outputs(self.program, [self.folder / f"{chain}.csv" for chain in chains])

    def approximate(self, rng: np.random.Generator) -> tuple[dict[str, Any], bool]:
        """Return the draws of an approximation, and whether it converged."""
        arguments = [_init_argument(self.inits), *self.method.arguments]
        if self.method.name == "laplace":
            found, messages = self._run("mode.csv", arguments)
            # Where the search stalls, Stan still writes its last point.
            _report(found or "Line search failed" in messages, messages)
            draws = f"draws={self.method.laplace_draws}"
            outputs, _ = self._draw(["method=laplace", "mode=mode.csv", draws, "calculate_lp=0"])
            return outputs, "Convergence detected" in messages
        outputs, messages = self._draw(arguments)
        if self.method.name == "variational":  # the first row is the mean
            return {k: v[:, 1:] for k, v in outputs.items()}, "ELBO CONVERGED" in messages
        # Pathfinder sorts its draws by path, with repeats side by side.
        order = rng.permutation(outputs["lp__"].shape[1])
        shuffled = {name: values[:, order] for name, values in outputs.items()}
        return shuffled, not _PATHFINDER_TROUBLE.search(messages)

    def _draw(self, arguments: Sequence[str]) -> tuple[dict[str, Any], str]:
        succeeded, messages = self._run("draws.csv", arguments)
        _report(succeeded, messages)
        return read_outputs(self.program, [self.folder / "draws.csv"]), messages

    def _run_chains(self, chains: Any) -> tuple[bool, str]:
        inits = _init_argument([self.inits[chain] for chain in chains])
        own = f"id={chains[0] + 1}", inits
        files = ",".join(f"{chain}.csv" for chain in chains)
        return self._run(files, [*own, *self.method.arguments, f"num_chains={len(chains)}"])

    def _run(self, output: str, arguments: Sequence[str]) -> tuple[bool, str]:
        return run(self.executable, self.folder, self.seed, output, arguments)


def _init_argument(inits: Sequence[str]) -> str:
    """CmdStan takes one radius, or a file for each chain."""
    return f"init={','.join(dict.fromkeys(inits))}"


def _report(succeeded: bool, messages: str) -> None:
    """Print Stan's messages, for the run to capture, or raise them."""
    if not succeeded:
        raise RuntimeError(f"Stan failed:\n{messages.rstrip()}")
    print(messages, end="")
