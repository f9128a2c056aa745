"""Reading the argument ``log_density`` of `results_from_draws`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from sbcframe.arguments import check_signature, describe
from sbcframe.concepts.datasets import Simulation
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.values import as_numbers, copied, viewed_as_numbers
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.results.own_density import with_density
from sbcframe.stages.quantities import with_truth

LogDensityFunction: TypeAlias = Callable[[dict[str, Array], Any], Any]


class GivenDensity:
    """A function of the variables and the data, or the values for the truths and for the draws."""

    def __init__(self, given: Any, n_sims: int) -> None:
        self._function: LogDensityFunction | None = None
        if callable(given):
            check_signature(given, "log_density(variables, generated)", ("variables", "generated"))
            self._function = given
            return
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise InputError(
                "log_density must be a function of (variables, generated), or a pair of arrays: "
                f"the truths' (simulations,) and the draws' (simulations, draws). It is "
                f"{describe(given)}."
            )
        self._of_truths = as_numbers(given[0], "The truths' log_density")
        self._of_draws = given[1]  # a list may have fits of several lengths
        if not isinstance(given[1], list | tuple):
            self._of_draws = np.atleast_1d(viewed_as_numbers(given[1], "The draws' log_density"))
        if self._of_truths.shape not in ((n_sims,), (n_sims, 1)) or len(self._of_draws) != n_sims:
            raise InputError(
                f"log_density needs the truths' values, shaped ({n_sims},), and then the draws', "
                f"shaped ({n_sims}, draws). The first has shape {self._of_truths.shape}, and the "
                f"second has length {len(self._of_draws):,}."
            )

    def added_to(self, draws: Draws, simulation: Simulation) -> Draws:
        """Return a fit's draws with their log density and that of the truth."""
        layout, n_draws = (draws.n_chains, draws.n_draws), draws.n_chains * draws.n_draws
        if self._function:
            values = self._evaluate(self._function, draws, simulation)
            of_truth, of_draws = values[-1], values[:-1]
        else:
            of_truth = self._of_truths.flat[simulation.sim_id]
            of_draws = as_numbers(self._of_draws[simulation.sim_id], "The draws' log_density")
            if of_draws.shape not in (layout, (n_draws,), (n_draws, 1)):
                raise InputError(
                    f"The draws' log_density has shape {of_draws.shape}, but there are "
                    f"{layout} (chains, draws)."
                )
        of_draws = of_draws.reshape(layout).astype(np.result_type(of_draws, np.float32))
        of_truth = np.asarray(of_truth, np.result_type(of_truth, np.float32))
        # A draw that equals the truth must tie with it, however each density was rounded.
        same = np.ones(layout, bool)
        for name in draws.arrays.keys() & simulation.truth.keys():
            same &= (draws.arrays[name] == simulation.truth[name]).reshape(*layout, -1).all(axis=2)
        of_draws[same] = of_truth
        return with_density(draws, of_truth, of_draws)

    @staticmethod
    def _evaluate(function: LogDensityFunction, draws: Draws, simulation: Simulation) -> Array:
        """Evaluate the draws and the truth in one call, with the truth last."""
        variables, _ = with_truth(draws, simulation.truth)
        n_rows = draws.n_chains * draws.n_draws + 1
        values = as_numbers(function(copied(variables), copied(simulation.data)), "log_density")
        if values.shape not in ((n_rows,), (n_rows, 1)):
            raise InputError(
                f"log_density returned shape {values.shape}, but must return one number for each "
                f"of its {n_rows:,} rows (the draws and the truth). Sum over the other axes."
            )
        return values.ravel()
