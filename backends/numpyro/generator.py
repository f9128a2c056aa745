"""A generator from a NumPyro model."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

import sbcframe as sbc

from ..common import LogLikelihood, compile_key, require_function
from ..jax_common.state import JaxState
from .density import NumPyroLikelihood
from .model import Model, listed
from .simulator import ModelSimulator, Simulated

# JAX draws Poisson counts in float32, which makes their spread wrong from about here.
_LARGEST_EXACT_COUNT = 1_000_000


class NumPyroGenerator(JaxState, sbc.Generator):
    """Simulates from a NumPyro model's prior and likelihood.

    The variables are the other sample sites, and the deterministic sites that depend on them.
    Each dataset is `data` with the observations simulated.

    Parameters
    ----------
    model : callable
    observed : list of str, or dict of str to str
        The entries of `data` to simulate. For observations that `data` lacks, the model gets None,
        and this names their sites. Where such a site and its argument have different names, as in
        ``sample("obs", ..., obs=y)``, map one to the other: ``{"obs": "y"}``.
    data : dict, optional
        The model's arguments by name, as for ``MCMC.run``. Real observations serve as a template
        for shapes and types.
    log_lik : bool, default True
        Whether to supply the quantity ``log_lik``, the log density of the simulated observations.
    var_attributes : dict, optional
        Attributes by variable, such as ``{"k": "binary"}``. Discrete sites are
        ``possibly_constant`` unless they are listed.
    """

    def __init__(
        self,
        model: Model,
        observed: Iterable[str] | Mapping[str, str],
        data: Mapping[str, Any] | None = None,
        *,
        log_lik: bool = True,
        var_attributes: Mapping[str, str | Iterable[str]] | None = None,
    ) -> None:
        self.model = require_function("model", model)
        names = [observed] if isinstance(observed, str) else observed
        self.observed = dict(names) if isinstance(names, Mapping) else {n: n for n in names}
        if not self.observed:
            raise sbc.InputError('observed is empty. Name the sites that are data, as in ["y"].')
        self.data = {
            name: value
            for name, value in ({} if data is None else data).items()
            if value is not None or name not in self.observed.values()
        }
        self.var_attributes = dict(var_attributes or {})
        likelihood = NumPyroLikelihood(model, self._blank(), with_factors=False)
        self.dquants = LogLikelihood(likelihood) if log_lik else None

    def simulate_batch(self, rngs: Sequence[np.random.Generator]) -> list[dict[str, Any]]:
        with self.jax_settings.applied():
            simulator = self._simulator()
            # One call each: under vmap, the rounding could depend on the size of the batch.
            made = [simulator.simulate(rng) for rng in rngs]
        not_finite = _where(made, lambda new: ~np.isfinite(new), "NaN or infinite values")
        if not_finite:
            warnings.warn(not_finite, sbc.SBCWarning, stacklevel=3)
        inexact = f"counts over {_LARGEST_EXACT_COUNT:,}, which JAX may draw inexactly"
        self._notes[:] = [
            _kept(made),
            simulator.prior.note() if simulator.prior else "",
            not_finite,
            _where(made, _is_large_count, inexact),
        ]
        structure = simulator.structure
        constant = dict.fromkeys([*structure.discrete, *structure.imputed], "possibly_constant")
        attributes = constant | self.var_attributes
        return [
            {"variables": each.variables, "generated": self.data | each.observations}
            | ({"var_attributes": attributes} if attributes else {})
            | ({"problem": each.problem} if each.problem else {})
            for each in made
        ]

    def note(self) -> str:
        return " ".join(filter(None, self._notes))

    def _blank(self) -> dict[str, str]:
        """Return the observations that have no template."""
        return {site: name for site, name in self.observed.items() if name not in self.data}

    def _simulator(self) -> ModelSimulator:
        """Compile and check the model, again after each edit to what it reads, such as a global."""
        inputs = [self.model, self.observed, list(self.data), *self.data.values()]
        version = (self.jax_settings, *map(compile_key, inputs))
        if version not in self._latest:
            templates = [name for name in self.data if name in self.observed.values()]
            self._latest.clear()
            self._latest[version] = ModelSimulator(self.model, self._blank(), templates, self.data)
        return self._latest[version]

    @cached_property
    def _latest(self) -> dict[Any, ModelSimulator]:
        return {}

    @cached_property
    def _notes(self) -> list[str]:
        return []


def _kept(made: list[Simulated]) -> str:
    """Say how many real observations the simulations hold, if any."""
    most: Counter[str] = Counter()
    for each in made:
        most |= each.kept
    if not most:
        return ""
    return (
        "Real values that the model masks or does not observe stay in the simulations, as "
        f"predictors do: {listed([f'{count:,} of {entry}' for entry, count in most.items()])}."
    )


def _where(made: list[Simulated], is_bad: Callable[[Any], Any], what: str) -> str:
    """Say which simulated data hold bad values, if any."""
    usable = [each for each in made if not each.problem]
    found = [{name for name, new in each.drawn if np.any(is_bad(new))} for each in usable]
    if not any(found):
        return ""
    return (
        f"In {sum(map(bool, found)):,} of {len(made):,} simulations, the data "
        f"{listed(sorted(set().union(*found)))} hold {what}. Narrow the priors, or leave such "
        "datasets out with RejectionGenerator."
    )


def _is_large_count(values: Any) -> Any:
    return values.dtype.kind == "i" and values > _LARGEST_EXACT_COUNT
