"""Evaluating a Stan program at given points, by CmdStan's log_prob and generate_quantities."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import stanio

import sbcframe as sbc

from .cmdstan import failure, read_csv, read_unconstrained, run, scratch_folder
from .data import data_json
from .model import StanProgram

_OUTPUT = "values.csv"
_ONE_DRAW = ("method=sample", "num_samples=1", "num_warmup=0", "adapt", "engaged=0")
# The program threw an exception, or a value is outside its declared bounds.
_REJECTED = re.compile(r"Error during log_prob calculation|_free: ")
_OTHER_PARAMETERS = "Mismatch between model and fitted_parameters"


class Evaluator:
    """A program with its data. Points are rows, and `seed` serves its ``_rng`` functions."""

    def __init__(self, program: StanProgram, entries: Mapping[str, Any], seed: int = 0) -> None:
        self.program, self.data, self.seed = program, data_json(program, entries), seed

    def unconstrained_draw(self, folder: Path, init: str = "2") -> dict[str, Any]:
        """Take one step of the sampler in a scratch folder, and return where it ends."""
        arguments = ["diagnostic_file=diagnostic.csv", f"init={init}", *_ONE_DRAW]
        succeeded, messages = run(self.program, folder, self.seed, _OUTPUT, arguments)
        if not succeeded:
            raise failure(messages)
        return read_unconstrained([folder / "diagnostic.csv"])

    def at_unconstrained(self, points: Any) -> Any:
        """Return ``target`` with the Jacobian, or -inf where Stan rejects a point."""
        if not points.shape[1]:
            return np.full(len(points), self._without_parameters("lp__"))
        with scratch_folder(self.data) as folder:

            def evaluate(batch: Any) -> Any:
                (folder / "points.json").write_text(stanio.dump_stan_json({"params_r": batch}))
                arguments = ["method=log_prob", "unconstrained_params=points.json", "jacobian=1"]
                return self._run(folder, arguments, "lp__")

            values = _around_rejections(evaluate, points)
        return np.where(np.isnan(values), -np.inf, values)

    def at_constrained(self, variables: Mapping[str, Any], output: str) -> Any:
        """Return the sum of a generated quantity, or for ``lp__``, ``target`` with no Jacobian.

        `variables` are shaped ``(points, *shape)``. A point outside the bounds gets -inf.
        """
        columns, points = self._table(variables)
        if not columns:
            return np.full(len(points), self._without_parameters(output))
        arguments = ["method=generate_quantities", "fitted_params=points.csv"]
        if output == "lp__":
            arguments = ["method=log_prob", "constrained_params=points.csv", "jacobian=0"]
        with scratch_folder(self.data) as folder:

            def evaluate(batch: Any) -> Any:
                header = ",".join(columns)
                np.savetxt(folder / "points.csv", batch, "%.17g", ",", header=header, comments="")
                return self._run(folder, arguments, output, columns)

            finite = np.isfinite(points).all(axis=1)  # CmdStan would read the others as zeros
            values = np.full(len(points), -np.inf)
            values[finite] = _around_rejections(evaluate, points[finite])
        return values

    def _table(self, variables: Mapping[str, Any]) -> tuple[list[str], Any]:
        """Lay the parameters out as in Stan's CSV files, where the first index runs fastest."""
        n_points = len(next(iter(variables.values())))
        columns, parts = [], [np.empty((n_points, 0))]
        for name, declared in self.program.parameters.items():
            if declared["type"] != "real":
                raise sbc.InputError(
                    f"{self.program.name} cannot be evaluated at its draws, which leave out "
                    f"{name!r}: it is a tuple or complex. Declare its parts as real."
                )
            if name in variables:  # an empty one need not be, and CmdStan misses any other
                shape = variables[name].shape[1:]
                indices = [index[::-1] for index in np.ndindex(shape[::-1])]
                columns += [name + "".join(f".{i + 1}" for i in index) for index in indices]
                parts.append(variables[name].reshape(n_points, len(indices), order="F"))
        return columns, np.hstack(parts)

    def _without_parameters(self, output: str) -> float:
        """Evaluate a program that has no parameters, which only the sampler accepts."""
        with scratch_folder(self.data) as folder:
            if self.unconstrained_draw(folder):
                raise self._other_parameters([])
            return float(_sum_of(output, folder)[0])

    def _run(
        self, folder: Path, arguments: Sequence[str], output: str, columns: Sequence[str] = ()
    ) -> Any:
        """Return the sum of `output` for each point, or None if Stan stopped at one of them."""
        succeeded, messages = run(self.program, folder, self.seed, _OUTPUT, arguments)
        if succeeded:
            return _sum_of(output, folder)
        if _OTHER_PARAMETERS in messages:
            raise self._other_parameters(columns)
        if _REJECTED.search(messages):
            return None
        raise failure(messages)

    def _other_parameters(self, columns: Sequence[str]) -> sbc.InputError:
        given = dict.fromkeys(column.split(".")[0] for column in columns)
        return sbc.InputError(
            f"Evaluating {self.program.name} takes all of its parameters in their declared shapes "
            f"({', '.join(self.program.parameters)}), but got {', '.join(given) or 'none'}. "
            "Return them all from the simulator."
        )


def _sum_of(output: str, folder: Path) -> Any:
    header, table = read_csv(folder / _OUTPUT)
    return table[:, [column.split(".")[0] == output for column in header.split(",")]].sum(axis=1)


def _around_rejections(evaluate: Callable[[Any], Any], points: Any) -> Any:
    """Give -inf to the points at which CmdStan stops. It does not say which, so bisect."""
    if not len(points):
        return np.empty(0)
    if (values := evaluate(points)) is not None:
        return values
    if len(points) == 1:
        return np.array([-np.inf])
    halves = np.array_split(points, 2)
    return np.concatenate([_around_rejections(evaluate, half) for half in halves])
