"""Bambi models: a generator and a backend that share the priors of one ``bambi.Model``."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

import sbcframe as sbc

from .common import LogLikelihood, needs_extra

with needs_extra("bambi"):
    import bambi
    import formulae
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

    from .pymc import PyMCBackend, PyMCGenerator
    from .pymc.data import require_unchanged
    from .pymc.density import PyMCLikelihood
    from .pymc.model import ModelSnapshot, copy_model, data_of
    from .pymc.observed import observed_value

__all__ = ["BambiBackend", "BambiGenerator"]

_CENSORING = {"left": -1, "none": 0, "right": 1}
_PREDICTOR_SUFFIX = "_data"  # a predictor's own name is that of its slope


class BambiGenerator(PyMCGenerator):
    """Simulates new responses for the predictors of a Bambi model.

    Bambi scaled the priors to the model's own data when it was made, and they stay so. Give the
    same model to `BambiBackend`.

    Parameters
    ----------
    model : bambi.Model
        It is copied now, and never changed.
    predictors : bool, default False
        Add each predictor ``x`` to the datasets as ``x_data``, for derived quantities to take.
    **options
        As for `PyMCGenerator`.
    """

    def __init__(self, model: Any, *, predictors: bool = False, **options: Any) -> None:
        if _response(model).is_weighted:
            raise sbc.InputError(
                "BambiGenerator cannot simulate a weighted response, since forward sampling "
                "ignores the weights. Repeat the rows instead, or write a short simulator."
            )
        super().__init__(_as_pymc(model, fixed_limits=True), **options)
        columns = _predictor_columns(model) if predictors else {}
        self._columns = {
            name + _PREDICTOR_SUFFIX: column.astype(str) if column.dtype.hasobject else column
            for name, column in columns.items()
        }
        self._censoring = Censoring(model) if _response(model).is_censored else None
        if self._censoring and self.dquants:
            snapshot = ModelSnapshot(_as_pymc(model), options.get("deterministics"))
            snapshot.codes = self._censoring.codes
            self.dquants = LogLikelihood(PyMCLikelihood(snapshot, potentials=False))

    def simulate(self, rng: np.random.Generator) -> dict[str, Any]:
        simulation = super().simulate(rng)
        generated = simulation["generated"]
        if self._censoring:
            (response,) = generated.values()
            generated[self._censoring.status_name] = self._censoring.status_of(response)
        generated |= self._columns
        return simulation


class BambiBackend(PyMCBackend):
    """Fits a Bambi model to new responses, with its priors and predictors fixed.

    Parameters
    ----------
    model : bambi.Model or callable
        A model is copied now, and never changed. A function ``build_model(generated)`` makes a
        ``bambi.Model`` from each dataset, so predictors may vary; it should set every prior.
    **options
        As for `PyMCBackend`: ``draws``, ``tune``, ``chains``, ``method`` and so on.
    """

    def __init__(self, model: Any, **options: Any) -> None:
        if callable(model):
            super().__init__(BambiFunction(model), **options)
            return
        super().__init__(_as_pymc(model), **options)
        self._predictors = _predictor_columns(model)
        if _response(model).is_censored and isinstance(self.source, ModelSnapshot):
            self.source.codes = Censoring(model).codes

    def entries_for_model(self, generated: Any) -> list[str]:
        fix = (
            "Only the response may differ between the datasets of a Bambi model, unless you pass "
            "a function that builds the model from each."
        )
        others = []
        for name in generated:
            column = name if name in self._predictors else name.removesuffix(_PREDICTOR_SUFFIX)
            if column in self._predictors:
                require_unchanged(name, generated[name], self._predictors[column], fix)
            else:
                others.append(name)
        return others


class BambiFunction:
    """Turns a function that builds Bambi models into one that builds PyMC models."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, generated: Any) -> Any:
        return _as_pymc(self.function(generated), fixed_limits=True)

    def hash_for_cache(self) -> Any:
        return self.function, bambi.__version__, formulae.__version__


class Censoring:
    """The response ``censored(y, status)``, whose limits are its values in the censored rows."""

    def __init__(self, model: Any) -> None:
        self._values, self._status = np.asarray(_response(model).data, float).T[:2]
        call = formulae.model_description(model.formula.main).response.term.components[0].call
        value, status = (
            getattr(argument, "name", None) for argument in (call.args[0], call.args[-1])
        )
        self.value_name, self.status_name = value, status or "status"
        # A side that is never censored stays out of the density, as in Bambi.
        sides = {side: code for side, code in _CENSORING.items() if code in {0, *self._status}}
        self.codes: dict[str, Any] = {self.status_name: sides if len(sides) > 1 else _CENSORING}

    def status_of(self, response: Any) -> Any:
        """Label a response that was simulated with the model's own limits."""
        codes = np.where(response == self._values.astype(response.dtype), self._status, 0)
        return np.array(list(_CENSORING))[codes.astype(int) + 1]

    def take_limits_from_data(self, model: Any) -> None:
        """Swap a PyMC model's response for one with the limits that each dataset implies."""
        old = model.observed_RVs.pop()
        del model.named_vars[old.name]
        values = pytensor.shared(self._values.astype(old.dtype), self.value_name or old.name)
        status = pytensor.shared(self._status.astype(int), self.status_name)
        lower, upper = (
            pt.where(pt.eq(status, _CENSORING[side]), values, _CENSORING[side] * np.inf)
            if side in self.codes[self.status_name]
            else None
            for side in ("left", "right")
        )
        with model:
            pm.Censored(old.name, old.owner.inputs[0], lower, upper, observed=values)


def _predictor_columns(model: Any) -> dict[str, Any]:
    """Return the columns that the formulas read, but for those that vary between datasets."""
    formulas = [model.formula.main, *model.formula.additionals]
    read = {name for text in formulas for name in formulae.model_description(text).var_names}
    read.discard(_label(_response(model)))
    if _response(model).is_censored:
        censoring = Censoring(model)
        read -= {censoring.value_name, censoring.status_name}
    return {name: np.array(model.data[name]) for name in model.data if name in read}


def _as_pymc(model: Any, fixed_limits: bool = False) -> Any:
    """Build the PyMC model, with the variables, dims and coords that ``model.fit()`` reports."""
    is_censored = _response(model).is_censored
    built = _built(model)
    if is_censored and not fixed_limits:
        Censoring(model).take_limits_from_data(built.model)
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
    data = data_of(built.model)
    for rv in result.observed_RVs:  # the copy observes zeros, but a function's model needs its data
        shared = observed_value(result, rv)
        shared.set_value(data[shared.name].astype(shared.dtype))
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
