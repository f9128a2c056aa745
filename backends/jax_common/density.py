"""Evaluating a log density at the draws and the truth, for the quantity ``log_lik``."""

import gc
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax

from .compiled import Compiled
from .data import cast
from .state import JaxState

_CLASH = ValueError, jax.errors.JaxRuntimeError


class DrawwiseDensity(JaxState, ABC):
    """A function for `LogLikelihood`, compiled once and run in float64 where it can be."""

    @abstractmethod
    def traced(self, variables: dict[str, Any], data: Any) -> Any:
        """Return one value for each draw. This is traced, not run."""

    def __call__(self, variables: dict[str, Any], generated: Any) -> Any:
        """Return one value for each draw."""
        # In float32, unequal draws would tie. But code that fixes a type, as in the carry of a
        # scan, runs only in its own precision.
        if "own" not in self._compiled:
            with (
                replace(self.jax_settings, enable_x64=True).applied(),
                suppress(TypeError, *_CLASH),
            ):
                return self._in_float64(variables, generated)
        with self.jax_settings.applied():
            variables = {name: cast(array) for name, array in variables.items()}
            compiled = self._compiled.get("own") or Compiled(self.traced)
            values = compiled.bind(variables, generated).run(variables)
        self._compiled["own"] = compiled
        return values

    def _in_float64(self, variables: dict[str, Any], generated: Any) -> Any:
        with suppress(*_CLASH):
            return self._compiled["float64"].bind(variables, generated).run(variables)
        # JAX reuses its float32 copy of an array for as long as an earlier trace holds it.
        jax.clear_caches()
        gc.collect()
        return self._compiled["float64"].bind(variables, generated).run(variables)

    @cached_property
    def _compiled(self) -> dict[str, Compiled]:
        return {"float64": Compiled(self.traced)}
