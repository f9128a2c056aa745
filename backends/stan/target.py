"""Chains from the truth, by Stan's own NUTS with adaptation off."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import stanio

import sbcframe as sbc

from .cmdstan import failure, read_csv, read_outputs, run, scratch_folder
from .model import StanProgram
from .source import blocks

_AT_REST = ["max_depth=1", "stepsize=1e-100"]  # which leaves the position as it is
_CONSTRAINED = re.compile(r"\b(simplex|sum_to_zero_vector|cholesky_factor_corr)\[[^;]*\] (\w+);")
_ROUNDING = 1e-4
# Why Stan cannot start at a point. It explains itself between the first line and its advice.
_REJECTION = re.compile(
    r"(?:Rejecting initial value:|Unrecoverable error evaluating[^\n]*)\s*(.*?)\s*"
    r"(?:Stan can't start|Rejecting|Initialization|User-specified|Stan ended|\Z)",
    re.DOTALL,
)
_PREAMBLE = re.compile(r"Error evaluating the log probability at the initial value\. |Exception: ")
_PLACE = re.compile(r"\(in '[^']*', line (\d+),[^)]*\)")
_NEAR_ZERO = 0.5
_WRONG_SHAPE = re.compile(r"mismatch in .*parameter initialization.*")


class StanTarget(sbc.ChainTarget):
    """A program with its data, as JSON. `inits` returns starting values, or a radius."""

    def __init__(
        self,
        program: StanProgram,
        data: str,
        inits: Callable[[np.random.Generator], Mapping[str, Any] | float],
        unused_data: str,
    ) -> None:
        self._program, self._inits = program, inits
        self.unused_data, self._n_runs = unused_data, 0
        code = blocks(program.canonical)
        is_plain = all(declared["type"] == "real" for declared in program.parameters.values())
        if not is_plain or re.search(r"\bunit_vector\b", code.get("parameters", "")):
            raise sbc.InputError(
                f"FromTruth cannot start {program.name} at the true values, since a parameter is a "
                "unit_vector, a tuple or complex. Declare its parts as real: for a unit_vector, a "
                "vector with a standard normal prior, which you divide by its norm."
            )
        declared = _CONSTRAINED.findall(code.get("parameters", ""))
        self._constraints = {name: kind for kind, name in declared}
        is_random = re.search(r"_rng\b", code.get("generated quantities", ""))
        self._random = program.generated_quantities if is_random else {}
        self._files = ExitStack()
        self._folder = self._files.enter_context(scratch_folder(data))

    def close(self) -> None:
        self._files.close()

    def locate(self, variables: Mapping[str, Any], rng: np.random.Generator) -> sbc.ChainState:
        # One seed for all runs, so that random transformed data stay the same.
        self._seed = int(rng.integers(2**32 - 1))
        self._truth = {
            name: _on_constraint(variables[name], self._constraints.get(name))
            for name in self._program.parameters
            if name in variables
        }
        states, messages = self._sample(self._truth, 1, _AT_REST)
        if wrong := _WRONG_SHAPE.search(messages):
            raise sbc.InputError(f"The true values do not fit {self._program.name}: {wrong[0]}")
        if lacking := self._program.parameters.keys() - variables.keys():
            # An empty parameter is not among the outputs, and needs no true value.
            any_state = states or self._sample(2, 1, _AT_REST)[0]
            needed = lacking & (any_state[0].variables or {}).keys() if any_state else lacking
            self.require(variables, dict.fromkeys(sorted(needed)))
        if not states:
            reason = self._rejection(messages)
            problem = "" if reason.startswith("Gradient") else reason
            return sbc.ChainState(np.empty(0), -np.inf, np.empty(0), problem=problem)
        outputs = states[0].variables or {}
        determined = {name: outputs[name] for name in outputs if name not in self._random}
        self._at_truth = states[0]._replace(variables=determined)
        return self._at_truth

    def run(
        self,
        start: sbc.ChainState | None,
        n_iterations: int,
        steps: Any,
        jitter: float,
        max_depth: int,
        rng: np.random.Generator,
    ) -> tuple[list[sbc.ChainState], int, float]:
        if start is None:
            inits = self._starts(rng)
        else:  # the truth as it was given, since each pass through the transforms may round it
            inits = [self._truth if start is self._at_truth else start.variables or {}]
        options = [f"max_depth={max_depth}", "stepsize=1", f"stepsize_jitter={jitter}"]
        for init in inits:
            states, messages = self._sample(init, n_iterations, options, steps)
            if states:
                return states, self._n_gradients, self._acceptance
        raise RuntimeError(f"Stan cannot start a chain: {self._rejection(messages)}.")

    def variables(self, states: Sequence[sbc.ChainState]) -> Mapping[str, Any]:
        outputs = [state.variables or {} for state in states]
        return {name: np.array([each[name] for each in outputs]) for name in outputs[0]}

    def _starts(self, rng: np.random.Generator) -> list[Mapping[str, Any] | float]:
        """Return the starts to try in turn. The warm-up is shortest from near zero."""
        given = self._inits(rng)
        if not isinstance(given, Mapping):
            return [min(given, _NEAR_ZERO), given]
        # The user's function may read the true values from the data.
        return [
            {n: v for n, v in given.items() if not np.array_equal(v, self._truth.get(n, np.nan))}
        ]

    def _sample(
        self,
        init: Mapping[str, Any] | float,
        n_iterations: int,
        options: list[str],
        steps: Any = None,
    ) -> tuple[list[sbc.ChainState], str]:
        """Return the states of a chain, or none if it cannot start, and Stan's messages."""
        self._n_runs += 1
        folder = self._folder
        if isinstance(init, Mapping):
            given = {name: init[name] for name in self._program.parameters if name in init}
            (folder / "init.json").write_text(stanio.dump_stan_json(given))
        arguments = [
            *("diagnostic_file=states.csv", f"id={self._n_runs}"),
            f"init={'init.json' if isinstance(init, Mapping) else init}",
            *("method=sample", f"num_samples={n_iterations}", "num_warmup=0", "adapt"),
            *("engaged=0", "algorithm=hmc", "engine=nuts", *options),
        ]
        if steps is not None:
            (folder / "metric.json").write_text(stanio.dump_stan_json({"inv_metric": steps**2}))
            arguments.append("metric_file=metric.json")
        succeeded, messages = run(self._program, folder, self._seed, "draws.csv", arguments)
        if not succeeded:
            return [], messages
        outputs = read_outputs(self._program, [folder / "draws.csv"])
        table = read_csv(folder / "states.csv")[1]
        # Stan also evaluates the start of the chain, and that of each trajectory again.
        self._n_gradients = int(outputs["n_leapfrog__"].sum()) + n_iterations + 1
        self._acceptance = float(outputs["accept_stat__"].mean())
        n_statistics = sum(name.endswith("__") for name in outputs)
        positions, _, gradients = np.split(table[:, n_statistics:], 3, axis=1)
        names = [name for name in self._program.outputs if name in outputs]
        return [
            sbc.ChainState(positions[i], lp, -gradients[i], {n: outputs[n][0, i] for n in names})
            for i, lp in enumerate(outputs["lp__"][0].tolist())
        ], messages

    def _rejection(self, messages: str) -> str:
        """Return why Stan could not start, with the line of the program that it cites."""
        if not (found := _REJECTION.search(messages)):
            raise failure(messages)
        lines, reason = self._program.source.split("\n"), " ".join(found[1].split()).rstrip(".")
        return _PLACE.sub(
            lambda place: f"(line {place[1]}: {lines[int(place[1]) - 1].strip()})",
            _PREAMBLE.sub("", reason),
        )


def _on_constraint(values: Any, kind: str | None) -> Any:
    """Undo the rounding of single precision or of a text file, since Stan allows only 1e-8."""
    if kind is None or not values.ndim or not values.size:
        return values
    rows = values.astype(float)
    if kind == "sum_to_zero_vector":
        exact = rows - rows.mean(axis=-1, keepdims=True)
    else:
        exact = rows / np.linalg.norm(rows, 1 if kind == "simplex" else 2, -1, keepdims=True)
    return exact if np.abs(exact - rows).max() <= _ROUNDING * np.abs(rows).max() else values
