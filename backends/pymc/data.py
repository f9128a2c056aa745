"""Putting a dataset into a private copy of a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.distributions.distribution import PartialObservedRV
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import compile as compile_graph
from pytensor.compile import SharedVariable
from pytensor.tensor.random.type import RandomType

import sbcframe as sbc

from ..common import unused_entries
from .graphs import NUMPY, Arrays, shared_in, values_read
from .model import ModelSnapshot, copy_model, initial_values
from .observed import observed_data, observed_value

Shapes = tuple[tuple[int, ...], ...]


class ModelData:
    """A working copy of a model, whose data are those of the latest `load`."""

    def __init__(self, snapshot: ModelSnapshot) -> None:
        self.model = model = copy_model(snapshot.model)
        self._constants, self._missing = snapshot.constants, snapshot.missing
        self._codes = snapshot.codes
        observed = {rv.name: observed_value(model, rv) for rv in model.observed_RVs}
        graph = [*model.basic_RVs, *model.deterministics, *model.potentials, *observed.values()]
        graph += initial_values(model)
        data = [shared for shared in shared_in(graph) if not isinstance(shared.type, RandomType)]
        self._inputs = {shared.name: shared for shared in data}
        if len(self._inputs) < len(data):
            names = sorted(shared.name for shared in data)
            raise sbc.InputError(f"The model's data need distinct names, but have {names}.")
        self._inputs |= {name: value for name, value in observed.items() if value in data}
        self._inputs |= {name: observed[f"{name}_observed"] for name in self._missing}
        required = required_data(model) | {self._inputs[name] for name in self._codes}
        self._defaults = {s: None if s in required else s.get_value() for s in data}

    def load(self, generated: Any) -> None:
        """Set all the data: from the dataset, or else, unless they are observed, from the model."""
        given: dict[Any, NDArray[Any]] = {}
        for name in generated:
            if name in self._constants:
                fix = "Use pm.Data, or pass a function that builds the model from each dataset."
                require_unchanged(name, generated[name], self._constants[name], fix)
            if (shared := self._inputs.get(name)) is not None:
                value = _converted(name, self._numbers(name, generated[name], shared), shared)
                if not np.array_equal(given.setdefault(shared, value), value):
                    raise sbc.InputError(
                        f"The dataset's entries {self._names(shared)} differ, but both are the "
                        "value of one observed variable. Rename or drop one."
                    )
        for shared, default in self._defaults.items():
            if shared not in given and default is None:
                raise sbc.InputError(
                    f"The dataset needs an entry named {self._names(shared)}, since the model "
                    f"observes it or a Potential reads it, but has only {list(generated)}."
                )
            shared.set_value(given.get(shared, default))

    def values(self) -> dict[Any, NDArray[Any]]:
        """Return a copy of the loaded data, by shared variable."""
        return {shared: shared.get_value() for shared in self._defaults}

    def unused(self, generated: Any) -> str:
        """Name the entries that do not reach the model."""
        return unused_entries(list(generated), self._inputs)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the loaded data."""
        return {shared.name: shared.get_value(borrow=True).shape for shared in self._defaults}

    def require_no_other_inputs(self, outputs: list[Any]) -> None:
        """Refuse a graph that reads data which `load` does not set, or that is random."""
        for variable in values_read(outputs):
            if isinstance(variable, SharedVariable) and variable not in self._defaults:
                raise sbc.InputError(
                    f"The model's density or a deterministic reads {variable}, which is random or "
                    "is not an input of any distribution. Pass variables and data to a CustomDist "
                    "or transform as arguments, and give each random variable a name."
                )

    def _numbers(self, name: str, entry: Any, shared: Any) -> Any:
        """Replace an entry's labels by their codes, or take out the values that are imputed."""
        if name in self._codes:
            codes, labels = self._codes[name], np.asarray(entry).tolist()
            if np.ndim(labels) != 1 or not set(labels) <= codes.keys():
                raise sbc.InputError(f"The dataset's {name!r} must list labels from {list(codes)}.")
            return [codes[label] for label in labels]
        if name in self._missing:
            values: Any = np.ma.filled(np.ma.asarray(entry, float), np.nan)
            if not np.array_equal(np.isnan(values), self._missing[name]):
                raise sbc.InputError(
                    f"The dataset's {name!r} must have NaN just where the model's data had. To "
                    "vary what is missing, pass a function that builds the model from each dataset."
                )
            return values[~self._missing[name]].reshape(shared.get_value(borrow=True).shape)
        return entry

    def _names(self, shared: Any) -> str:
        return " or ".join(repr(name) for name, each in self._inputs.items() if each is shared)


def required_data(model: Any) -> set[Any]:
    """Return the data that must come from each dataset, since they may be observations."""
    observed = {data for rv in model.observed_RVs for data in observed_data(model, rv)}
    # A Potential may be a likelihood, and nothing tells its observations from its other data.
    return observed | values_read(model.potentials, set(model.basic_RVs))


class ModelEvaluator:
    """Evaluates the model once on each dataset, since compiled code may not check its indices."""

    def __init__(self, data: ModelData) -> None:
        self._data, model = data, data.model
        outputs = [*model.logp(model.observed_RVs + model.potentials + model.free_RVs, sum=False)]
        self._n_terms = len(outputs)
        outputs += [model.rvs_to_values[rv].shape for rv in model.observed_RVs]
        outputs += (unobserved := model.unobserved_value_vars)
        self.names = [variable.name for variable in unobserved]  # of the first `sampler_shapes`
        data.require_no_other_inputs(outputs)
        # Step methods fix the number of categories when they are made.
        categorical = [
            rv for rv in model.free_RVs if isinstance(rv.owner.op, pm.Categorical.rv_type)
        ]
        outputs += model.replace_rvs_by_values([rv.owner.inputs[-1] for rv in categorical])
        self._start = make_initial_point_fn(model=model, return_transformed=True)
        self._evaluate = compile_graph(
            model.value_vars, outputs, mode=NUMPY, on_unused_input="ignore"
        )

    def sampler_shapes(self) -> Shapes:
        """Return the shapes that a sampler is compiled for, given the loaded data."""
        try:
            return self._measure()
        except (ValueError, IndexError, AssertionError, TypeError) as error:
            raise sbc.InputError(
                f"Data shaped {self._data.shapes()} do not fit the model: "
                f"{str(error).splitlines()[0].rstrip('. ')}. Indices count from 0, and whatever "
                "changes with the dataset, such as a predictor's length, must be a pm.Data with an "
                "entry of its name. Or pass a function that builds the model from each dataset."
            ) from error

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the unconstrained variables, given the loaded data."""
        return {name: value.shape for name, value in self._start(0).items()}

    def log_density(self, point: Arrays) -> float:
        """Return the joint log density at one unconstrained point."""
        return float(sum(map(np.sum, self._at(point)[: self._n_terms])))

    def _at(self, point: Arrays) -> Any:
        with np.errstate(all="ignore"):
            return self._evaluate(*point.values())

    def _measure(self) -> Shapes:
        model, values = self._data.model, self._at(self._start(0))
        rest = values[self._n_terms :]
        for rv, term, shape in zip(model.observed_RVs, values, rest, strict=False):
            # The density of a vector with imputed elements is one term for the whole.
            is_partial = isinstance(rv.owner.op, PartialObservedRV)
            if tuple(shape[: term.ndim]) != term.shape and not is_partial:
                raise ValueError(f"the parameters of {rv.name!r} have shape {term.shape}.")
        return tuple(value.shape for value in rest[len(model.observed_RVs) :])


def require_unchanged(name: str, value: Any, fixed: Any, fix: str) -> None:
    """Refuse an entry that differs from the constant of that name in the model."""
    if not np.array_equal(value, fixed):
        raise sbc.InputError(
            f"The dataset's {name!r} differs from the model's, which is compiled in as a constant, "
            f"so the fit would ignore it. {fix}"
        )


def _converted(name: str, given: Any, shared: Any) -> NDArray[Any]:
    """Return an entry in the type of its input, if that loses nothing."""
    value = np.asarray(given) if not isinstance(given, Mapping) else np.asarray(None)
    what = f"The dataset's {name!r}"
    if value.dtype.kind not in "biuf":
        raise sbc.InputError(f"{what} must hold numbers, not {value.dtype}. Code labels from 0.")
    if np.ma.is_masked(given) or np.isnan(value).any():
        raise sbc.InputError(
            f"{what} has missing values, but the model's data had none. Leave them out, or pass a "
            "function that builds the model from each dataset."
        )
    fixed = shared.type.shape
    if value.ndim != len(fixed) or any(
        size not in (None, n) for size, n in zip(fixed, value.shape, strict=True)
    ):
        raise sbc.InputError(
            f"{what} has shape {value.shape}, but the model needs {fixed}, where None is any size."
        )
    with np.errstate(all="ignore"):
        cast = value.astype(shared.dtype, order="C")
    if not np.array_equal(cast, value):
        raise sbc.InputError(
            f"{what} holds {value.dtype} values that would change when cast to the model's "
            f"{shared.dtype}. Build the model on data of the right type, or cast the entry."
        )
    return cast
