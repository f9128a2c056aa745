"""Bambi models: a generator and a backend that share the priors of one ``bambi.Model``."""

import copy
from typing import Any

import numpy as np

import sbcframe as sbc

from .common import needs_extra

with needs_extra("bambi"):
    import bambi
    import formulae
    import pymc as pm
    import pytensor.tensor as pt

    from .pymc import PyMCBackend, PyMCGenerator
    from .pymc.data import require_unchanged
    from .pymc.model import copy_model

__all__ = ["BambiBackend", "BambiGenerator"]


class BambiGenerator(PyMCGenerator):
    """Simulates new responses for the predictors of a Bambi model.

    The priors are those that ``print(model)`` shows. Bambi scaled them to the model's own data
    when it was made, and they stay so. Give the same model to `BambiBackend`.

    Parameters
    ----------
    model : bambi.Model
        It is copied now, and never changed.
    **options
        As for `PyMCGenerator`.
    """

    def __init__(self, model: Any, **options: Any) -> None:
        if _response(model).is_weighted:
            raise sbc.InputError(
                "BambiGenerator cannot simulate a weighted response, since forward sampling "
                "ignores the weights. Repeat the rows instead, or write a generator by hand."
            )
        super().__init__(_as_pymc(model), **options)


class BambiBackend(PyMCBackend):
    """Fits a Bambi model to new responses, with its priors and predictors fixed.

    Parameters
    ----------
    model : bambi.Model
        It is copied now, and never changed.
    **options
        As for `PyMCBackend`: ``draws``, ``tune``, ``chains``, ``method`` and so on.
    """

    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__(_as_pymc(model), **options)
        formulas = [model.formula.main, *model.formula.additionals]
        read = {name for text in formulas for name in formulae.model_description(text).var_names}
        responses = {rv.name for rv in self.snapshot.model.observed_RVs}
        self._predictors = {
            name: np.array(model.data[name]) for name in model.data if name in read - responses
        }

    def unused_entries(self, generated: Any) -> str:
        for name in generated:
            if name in self._predictors:
                fix = "Only the response may differ between the datasets of a Bambi model."
                require_unchanged(name, generated[name], self._predictors[name], fix)
        return super().unused_entries([name for name in generated if name not in self._predictors])


def _as_pymc(model: Any) -> Any:
    """Build the PyMC model, with the variables, dims and coords that ``model.fit()`` reports."""
    if _response(model).is_censored:
        raise sbc.InputError(
            "Bambi takes the limits of a censored response from its observed values, which a "
            "dataset replaces. Write the model in PyMC, with pm.Censored and fixed limits."
        )
    built = _built(model)
    parts = built.distributional_components.values()
    per_row = {part.component.alias or part.component.name for part in parts}
    centered = {
        _label(part.component.intercept_term): part
        for part in parts
        if part.design_matrix_without_intercept is not None
    }
    result = copy_model(
        built.model,
        deterministics=[
            each.name for each in built.model.deterministics if each.name not in per_row
        ],
        rename={name: f"{name}_centered" for name in centered},
    )
    # The prior is on the intercept at the predictors' means, but Bambi reports it at their zero.
    for name, part in centered.items():
        intercept = result[f"{name}_centered"]
        slopes = [
            result[_label(term)].reshape((-1, *intercept.shape))
            for term in part.component.common_terms.values()
        ]
        means = part.design_matrix_without_intercept.mean(axis=0)
        pm.Deterministic(name, intercept - pt.dot(means, pt.concatenate(slopes)), model=result)
    dims = dict(built.model.named_vars_to_dims)
    dims |= {f"{name}_centered": dims[name] for name in centered if name in dims}
    result.add_coords({dim: v for dim, v in built.model.coords.items() if v is not None})
    result.named_vars_to_dims.update(
        {name: dims[name] for name in dims if name in result.named_vars}
    )
    return result


def _response(model: Any) -> Any:
    if not isinstance(model, bambi.Model):
        raise sbc.InputError(f"model must be a bambi.Model, not {type(model).__name__}.")
    return getattr(model, "response_term", None) or model.response_component.term  # Bambi 0.17


def _built(model: Any) -> Any:
    """Build a shallow copy, since a deep one would take in the caller's whole namespace."""
    parts = getattr(model, "conditional_parameters", None) or model.distributional_components
    priors = [term.prior for part in parts.values() for term in part.common_terms.values()]
    arguments = [dict(prior.args) for prior in priors]
    twin = copy.copy(model)
    try:
        twin.build()
    finally:  # for a categorical response, building reshapes the priors' arguments in place
        for prior, original in zip(priors, arguments, strict=True):
            prior.args.update(original)
    return twin.backend


def _label(term: Any) -> str:
    return str(term.alias or term.name)
