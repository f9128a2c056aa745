"""Stan's inference methods: their options, how each is run, and whether it converged."""

import inspect
import math
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import sbcframe as sbc

from ..common import with_whole_numbers
from .cmdstan import failure, read_outputs, read_unconstrained, run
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
_OUTPUTS = "Stan's messages go to results.outputs, and results.refit(sim_id) prints them."
_FILES = "Stan's files are temporary. The draws are in results.draws(sim_id)."
# CmdStanPy's arguments that are set in another way here.
_INSTEAD = {
    **dict.fromkeys(["seed", "chain_ids"], "Pass seed= to compute_sbc, which seeds every chain."),
    **dict.fromkeys(
        ["parallel_chains", "force_one_process_per_chain"],
        "Pass cores_per_fit= to compute_sbc to run chains side by side, or n_jobs= for fits.",
    ),
    **dict.fromkeys(
        ["threads_per_chain", "num_threads", "multithreading"],
        "Each chain has one thread. Pass n_jobs= or cores_per_fit= to compute_sbc.",
    ),
    **dict.fromkeys(["show_console", "refresh"], _OUTPUTS),
    **dict.fromkeys(["output_dir", "time_fmt", "save_profile", "save_diagnostics"], _FILES),
    **dict.fromkeys(["exe_file", "force_compile"], "stan_file is compiled whenever it is new."),
    "show_progress": "Pass progress= to compute_sbc.",
    "timeout": "Pass timeout= to compute_sbc.",
    "sig_figs": "Stan always writes all 17 digits.",
    "require_converged": "Every fit is ranked, and the diagnostic 'converged' counts failures.",
    "stanc_optimizations": 'Pass stanc_options={"O1": True}.',
    "opt_args": "With method='laplace', pass the optimiser's options directly, such as iter=.",
    "output_samples": "Pass draws=.",
}
# The options that are counts, with their least values.
_COUNTS = {
    **dict.fromkeys(["iter_warmup", "iter_sampling"], 0),
    **dict.fromkeys(["adapt_init_phase", "adapt_metric_window", "adapt_step_size"], 0),
    **dict.fromkeys(["chains", "thin", "max_treedepth", "draws", "iter", "history_size"], 1),
    **dict.fromkeys(["grad_samples", "elbo_samples", "adapt_iter", "eval_elbo"], 1),
    **dict.fromkeys(["num_paths", "max_lbfgs_iters", "num_single_draws", "num_elbo_draws"], 1),
}
_DEFAULT_PATHS, _DEFAULT_DRAWS = 4, 1000  # Pathfinder's; the draws are per path, and in all
_NEWTON_STEP = re.compile(r"^Iteration +\d+\. Log joint .* Improved by (\S+)\.\n", re.MULTILINE)
_NEWTON_TOLERANCE = 1e-8  # fixed in Stan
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
            if option in _INSTEAD:
                raise sbc.InputError(f"StanBackend takes no {option}=. {_INSTEAD[option]}")
            if option not in known or not np.isscalar(value):
                raise sbc.InputError(
                    f"method={name!r} cannot take {option}={value!r}. Its options, each a single "
                    f"value, are: {', '.join(known)}."
                )
        options = with_whole_numbers(options, _COUNTS)
        if name == "pathfinder":
            options = _with_enough_draws(options)
        counts = {key: options.get(key, default) for key, default in ours.items()}
        passed = {renamed.get(key, key): options[key] for key in options.keys() - ours}
        # The approximation is centred at the mode on the unconstrained scale.
        arguments = kind(**passed, **({"jacobian": True} if name == "laplace" else {}))
        try:
            arguments.validate(1)
        except (TypeError, ValueError) as error:
            raise sbc.InputError(f"method={name!r} cannot take {options}: {error}") from None
        paths = options.get("num_paths", _DEFAULT_PATHS)
        return cls(
            name,
            tuple(word for word in arguments.compose(0, []) if word != "save_metric=1"),
            paths if name == "pathfinder" else counts.get("chains", 1),
            options.get("max_treedepth", 10),
            counts.get("draws"),
        )

    @property
    def pathfinder_draws(self) -> int | None:
        """The option ``draws``, if Pathfinder was given it."""
        given = re.search(r"num_psis_draws=(\d+)", " ".join(self.arguments))
        return int(given[1]) if given else None


def _with_enough_draws(options: dict[str, Any]) -> dict[str, Any]:
    """Make Pathfinder's paths yield at least the number of draws that it is to return."""
    paths = options.get("num_paths", _DEFAULT_PATHS)
    resamples = paths > 1 and all(
        options.get(key, True) for key in ("psis_resample", "calculate_lp")
    )
    if not resamples and "draws" not in options:
        return options
    draws = options.get("draws", _DEFAULT_DRAWS)
    each, needed = options.get("num_single_draws", _DEFAULT_DRAWS), math.ceil(draws / paths)
    if each < needed and (resamples or "num_single_draws" in options):
        raise sbc.InputError(
            f"Pathfinder cannot give {draws} independent draws from {paths} x {each} = "
            f"{paths * each}. Lower draws=, or raise num_single_draws= to at least {needed}."
        )
    if resamples or paths * each == draws:
        return options
    return options | {"num_single_draws": needed}  # without resampling, Stan ignores `draws`


@dataclass(frozen=True)
class FitCommand:
    """One fit, with its data in `folder`. `inits` has a radius or a file's name for each chain.

    With `keeps_unconstrained`, the sampler also writes its draws on the unconstrained scale.
    """

    program: StanProgram
    method: Method
    folder: Path
    seed: int
    inits: Sequence[str]
    keeps_unconstrained: bool = False

    def sample(self, cores: int) -> dict[str, Any]:
        """Run the chains in at most `cores` processes. A chain's number picks its stream."""
        chains = np.arange(self.method.chains)
        groups = np.array_split(chains, min(cores, len(chains)))
        with ThreadPoolExecutor(len(groups)) as pool:
            runs = list((pool.map if len(groups) > 1 else map)(self._run_chains, groups))
        for done in runs:
            _report(*done)
        return read_outputs(self.program, [self.folder / f"{chain}.csv" for chain in chains])

    def unconstrained(self) -> dict[str, Any] | None:
        """Return the unconstrained draws that `sample` wrote, if it was to keep them."""
        files = [self.folder / f"diagnostic{chain}.csv" for chain in range(self.method.chains)]
        return read_unconstrained(files) if self.keeps_unconstrained else None

    def approximate(self, rng: np.random.Generator) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the draws of an approximation, and its diagnostics."""
        arguments = [_init_argument(self.inits), *self.method.arguments]
        if self.method.name == "laplace":
            found, messages = self._run("mode.csv", arguments)
            # Where the search stalls, Stan still writes its last point.
            _report(found or "Line search failed" in messages, _NEWTON_STEP.sub("", messages))
            draws = f"draws={self.method.laplace_draws}"
            outputs, _ = self._draw(["method=laplace", "mode=mode.csv", draws, "calculate_lp=0"])
            return outputs, {"converged": _found_mode(messages)}
        outputs, messages = self._draw(arguments)
        if self.method.name == "variational":  # the first row is the mean
            outputs = {name: values[:, 1:] for name, values in outputs.items()}
            return outputs, {"converged": "ELBO CONVERGED" in messages}
        # Pathfinder sorts its draws by path, with repeats side by side.
        order = rng.permutation(outputs["lp__"].shape[1])[: self.method.pathfinder_draws]
        shuffled = {name: values[:, order] for name, values in outputs.items()}
        return shuffled, {
            "converged": not _PATHFINDER_TROUBLE.search(messages),
            "distinct_share": len(np.unique(shuffled["lp_approx__"])) / len(order),
        }

    def _draw(self, arguments: Sequence[str]) -> tuple[dict[str, Any], str]:
        succeeded, messages = self._run("draws.csv", arguments)
        _report(succeeded, messages)
        return read_outputs(self.program, [self.folder / "draws.csv"]), messages

    def _run_chains(self, chains: Any) -> tuple[bool, str]:
        inits = _init_argument([self.inits[chain] for chain in chains])
        own = [f"id={chains[0] + 1}", inits]
        if self.keeps_unconstrained:
            own.insert(0, "diagnostic_file=" + ",".join(f"diagnostic{c}.csv" for c in chains))
        files = ",".join(f"{chain}.csv" for chain in chains)
        return self._run(files, [*own, *self.method.arguments, f"num_chains={len(chains)}"])

    def _run(self, output: str, arguments: Sequence[str]) -> tuple[bool, str]:
        return run(self.program, self.folder, self.seed, output, arguments)


def _found_mode(messages: str) -> bool:
    """Tell whether the optimiser met a tolerance. Newton's method reports only its steps."""
    if gains := _NEWTON_STEP.findall(messages):
        return abs(float(gains[-1])) <= _NEWTON_TOLERANCE
    return "Convergence detected" in messages


def _init_argument(inits: Sequence[str]) -> str:
    """CmdStan takes one radius, or a file for each chain."""
    return f"init={','.join(dict.fromkeys(inits))}"


def _report(succeeded: bool, messages: str) -> None:
    """Print Stan's messages, for the run to capture, or raise them."""
    if not succeeded:
        raise failure(messages)
    print(messages, end="")
