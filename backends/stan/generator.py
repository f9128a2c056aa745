"""Simulating from a Stan program."""

import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import sbcframe as sbc

from .cmdstan import read_outputs, run, scratch_folder
from .data import data_json, read_data, with_arrays
from .model import StanProgram, StrPath

_ONE_DRAW = ("method=sample", "num_samples=1", "num_warmup=0", "algorithm=fixed_param")


class StanGenerator(sbc.Generator):
    """Simulate with a Stan program that draws everything with ``_rng`` functions.

    Parameters
    ----------
    stan_file : str or Path
        A program with no ``parameters``, whose ``generated quantities`` are the simulation.
    observed : list of str
        The outputs that are data.
    variables : list of str, optional
        The outputs that are true values. By default all others.
    data : dict, str or Path, optional
        The program's data, or a JSON file of them. Every dataset holds these entries too, with
        lists of numbers as arrays.
    include_paths, stanc_options, cpp_options : optional
        As for `StanBackend`.
    """

    def __init__(
        self,
        stan_file: StrPath,
        observed: Sequence[str],
        *,
        variables: Sequence[str] | None = None,
        data: Mapping[str, Any] | StrPath | None = None,
        include_paths: Sequence[StrPath] = (),
        stanc_options: Mapping[str, Any] | None = None,
        cpp_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.program = program = StanProgram(stan_file, include_paths, stanc_options, cpp_options)
        if program.parameters:
            raise sbc.InputError(
                f"{program.name} has parameters ({', '.join(program.parameters)}), which would "
                "not come from their prior. Draw them with _rng functions in generated quantities."
            )
        self.data = with_arrays(read_data(data))
        numeric = [name for name, d in program.outputs.items() if d["type"] in ("int", "real")]
        self.observed = _chosen("observed", observed, [n for n in numeric if n not in self.data])
        others = [name for name in numeric if name not in self.observed]
        self.variables = _chosen("variables", others if variables is None else variables, others)

    def simulate(self, rng: np.random.Generator) -> Mapping[str, Any]:
        return self.simulate_batch([rng])[0]

    def simulate_batch(self, rngs: Sequence[np.random.Generator]) -> list[Mapping[str, Any]]:
        import joblib

        data = data_json(self.program, self.data)
        self.program.executable()
        # Stan takes one seed per process, so each simulation needs a process of its own. A random
        # chain number widens the 32-bit seed.
        streams = [rng.integers(1, 2**31 - 1, 2).tolist() for rng in rngs]
        with scratch_folder(data) as folder, ThreadPoolExecutor(joblib.cpu_count()) as pool:

            def simulate(index: int) -> Mapping[str, Any]:
                (seed, chain), file = streams[index], folder / f"{index}.csv"
                done = run(self.program, folder, seed, file.name, (f"id={chain}", *_ONE_DRAW))
                succeeded, messages = done
                # After an exception in generated quantities, Stan writes NaN and carries on.
                if not succeeded or "Exception: " in messages:
                    raise sbc.InputError(
                        f"{self.program.name} failed in simulation {index}:\n{messages.rstrip()}"
                    )
                print(messages, end="")
                outputs = read_outputs(self.program, [file])
                file.unlink()
                value = functools.partial(self._value, outputs)
                return {
                    "variables": {name: value(name) for name in self.variables},
                    "generated": self.data | {name: value(name) for name in self.observed},
                }

            return list(pool.map(simulate, range(len(rngs))))

    def _value(self, outputs: Mapping[str, Any], name: str) -> Any:
        if name in outputs:
            return outputs[name][0, 0]
        declared = self.program.outputs[name]  # an empty array has no columns
        return np.empty((0,) * declared["dimensions"], int if declared["type"] == "int" else float)


def _chosen(argument: str, names: Sequence[str], offered: Sequence[str]) -> list[str]:
    if isinstance(names, str) or not names or not set(names) <= set(offered):
        raise sbc.InputError(
            f"{argument} must be a list of one or more of the program's remaining outputs "
            f"({', '.join(offered) or 'there are none'}), not {names!r}."
        )
    return list(names)
