"""A program's joint density, its marginal likelihood and its log-likelihood."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

import sbcframe as sbc

from ..common import with_fixed_data
from .evaluator import Evaluator
from .model import StanProgram
from .priors import doubtful_priors
from .source import blocks, line_dropping_constants

_N_CHECKED_DRAWS = 20
_LOG_DENSITY_TOLERANCE = 1e-6


def missing_constants(program: StanProgram, priors_are_normalised: bool) -> str | None:
    """Say why ``target`` may lack a constant that a marginal likelihood needs, if it may."""
    if number := line_dropping_constants(program.source):
        line = program.source.split("\n")[number - 1].strip()
        return (
            f"Bridge sampling needs every constant of the density, but line {number} of "
            f"{program.name} (with any includes merged) drops some:\n    {line}\n"
            "Replace each ~, _lupdf and _lupmf with the form "
            "'target += normal_lpdf(y | mu, sigma);', or _lpmf for counts."
        )
    if re.search(r"\bunit_vector\b", blocks(program.canonical).get("parameters", "")):
        return (
            f"Bridge sampling cannot be used with the unit_vector of {program.name}, whose length "
            "Stan gives a density that does not integrate to one. Declare a vector with a "
            "standard normal prior, and divide it by its norm."
        )
    names = [] if priors_are_normalised else doubtful_priors(program.canonical, program.parameters)
    if names:
        return (
            f"Bridge sampling needs priors that integrate to one, and {program.name} does not "
            f"show that for {', '.join(names)}. Give each one statement whose support is its "
            "declared range, such as 'target += normal_lpdf(s | 0, 1) - normal_lccdf(0 | 0, 1);' "
            "for real<lower=0> s. If target already has every such constant, pass "
            "has_constants=True."
        )
    return None


def joint_density(
    evaluator: Evaluator, unconstrained: Mapping[str, Any], has_constants: bool
) -> sbc.LogDensity:
    """Return the density of the parameters of which `unconstrained` holds draws."""
    shapes = {name: values.shape[2:] for name, values in unconstrained.items()}
    return sbc.LogDensity(partial(_at_parameters, evaluator, list(shapes)), shapes, has_constants)


def _at_parameters(evaluator: Evaluator, names: list[str], parameters: Mapping[str, Any]) -> Any:
    columns = [parameters[name] for name in names]
    return evaluator.at_unconstrained(np.column_stack(columns) if columns else np.empty((1, 0)))


def log_marginal(
    evaluator: Evaluator, unconstrained: Mapping[str, Any], lp: Any, rng: np.random.Generator
) -> float:
    """Bridge from NUTS's draws, after checking by their `lp` that they came from this density."""
    chains = np.dstack([np.empty((*lp.shape, 0)), *unconstrained.values()])
    checked = chains[0, :_N_CHECKED_DRAWS]
    found, sampled = evaluator.at_unconstrained(checked), lp[0, :_N_CHECKED_DRAWS]
    if not np.allclose(found, sampled, rtol=0, atol=_LOG_DENSITY_TOLERANCE):
        raise sbc.InputError(
            f"Bridge sampling cannot be used: the density of {evaluator.program.name} is not the "
            "one that was sampled. Its transformed data are random, or the fit is of other data."
        )

    def density(points: Any) -> Any:
        values = evaluator.at_unconstrained(points)
        if np.isposinf(values).any():  # another dataset may not do this, so only its fit fails
            raise RuntimeError(
                "Bridge sampling met an infinite density, as where a parameter is rounded onto its "
                "bound. Use a prior with less mass there, or declare it on the log or logit scale."
            )
        return values

    return sbc.bridge_sampling(chains, density, rng).log_marginal


class StanLogLikelihood(sbc.DerivedQuantities):
    """The sum of a program's generated ``log_lik``, or else its joint ``log_density``."""

    def __init__(self, program: StanProgram, data: Mapping[str, Any]) -> None:
        self.program, self.data = program, dict(data)
        program.executable()  # now, so that compiling does not count toward a timeout

    def compute(
        self, variables: dict[str, Any], generated: Any, *, rng: np.random.Generator
    ) -> dict[str, Any]:
        entries = with_fixed_data(generated, self.data)
        evaluator = Evaluator(self.program, entries, int(rng.integers(2**32 - 1)))
        if "log_lik" in self.program.generated_quantities:
            return {"log_lik": evaluator.at_constrained(variables, "log_lik")}
        return {"log_density": evaluator.at_constrained(variables, "lp__")}

    def hash_for_cache(self) -> Any:
        return type(self), self.program.fingerprint(), self.data
