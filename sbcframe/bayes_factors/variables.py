"""The variables of a mixture of models. Truths, draws and quantities are all laid out here.

``model`` is the index of the model, and ``is_model[k]`` its indicators if there are over two.
``mu`` is the value under that model, or NaN if it has none. The hidden ``m1.mu`` is model 1's own.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sbcframe.concepts.schema import (
    BINARY,
    HIDDEN,
    NA_VALID,
    POSSIBLY_CONSTANT,
    Attributes,
    Schema,
    Shape,
    merge_attributes,
)
from sbcframe.concepts.values import as_numbers
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array

MODEL, IS_MODEL = "model", "is_model"
OWN_FIT = "own_fit"  # marks what is hidden only because it belongs to one model's fit
_OWN_NAME = re.compile(r"m\d+\.")

T = TypeVar("T")


def prefix(model: int) -> str:
    """Return the start of the names that belong to one model."""
    return f"m{model}."


def prefixed(model: int, values: Mapping[str, T]) -> dict[str, T]:
    """Name values as one model's own."""
    return {prefix(model) + name: value for name, value in values.items()}


def owned_by(model: int, values: Mapping[str, T]) -> dict[str, T]:
    """Undo `prefixed`, leaving out everything else."""
    start = prefix(model)
    return {name[len(start) :]: value for name, value in values.items() if name.startswith(start)}


def count_models(shapes: Mapping[str, Shape]) -> int:
    """Return the number of models in mixed datasets, given their shapes."""
    if MODEL not in shapes:
        raise InputError(
            f"The datasets have no variable {MODEL!r}. Make them with MixtureGenerator or "
            "mix_datasets."
        )
    return shapes.get(IS_MODEL, (2,))[0]


def read_prior(prior_probs: ArrayLike | None, n_models: int) -> Array:
    """Check the models' prior probabilities, which are equal by default."""
    if n_models < 2:
        raise InputError(f"A Bayes factor needs at least two models, not {n_models}.")
    if prior_probs is None:
        return np.full(n_models, 1 / n_models)
    probs = as_numbers(prior_probs, "prior_probs").astype(float)
    if probs.shape != (n_models,) or not (probs > 0).all() or abs(probs.sum() - 1) > 1e-6:
        raise InputError(
            f"prior_probs must be {n_models} positive numbers that add up to 1, one for each "
            f"model, not {prior_probs!r}."
        )
    normalised: Array = probs / probs.sum()
    return normalised


def model_variables(model: Array, n_models: int) -> dict[str, Array]:
    """Return the index of each row's model, and its indicators where they say more."""
    if n_models == 2:
        return {MODEL: model}
    return {MODEL: model, IS_MODEL: (model[:, None] == np.arange(n_models)).astype(np.int64)}


def mixed_schema(schemas: Sequence[Schema]) -> Schema:
    """Describe the variables of a mixture, given those of its models.

    A dimension whose coordinates differ between models gets each model's prefix, and a variable
    has dimensions only if all models that have it agree on them.
    """
    n_models, own_shapes = len(schemas), [schema.shapes for schema in schemas]
    attributes: Attributes = {MODEL: (BINARY, POSSIBLY_CONSTANT)}
    shapes: dict[str, Shape] = {MODEL: ()}
    if n_models > 2:
        attributes = {MODEL: (POSSIBLY_CONSTANT,), IS_MODEL: (BINARY, POSSIBLY_CONSTANT)}
        shapes[IS_MODEL] = (n_models,)
    attributes |= mixed_attributes(own_shapes, [schema.attributes for schema in schemas])
    dims: dict[str, tuple[str | None, ...]] = {}
    coords = {}
    for k, schema in enumerate(schemas):
        shapes |= prefixed(k, schema.shapes)
        for name in filter(schema.dims.get, schema.shapes):
            axes = [dim if dim in schema.coords else None for dim in schema.dims[name]]
            for axis, dim in enumerate(axes):
                if dim is not None:
                    values = schema.coords[dim]
                    shared = all(other.coords.get(dim, values) == values for other in schemas)
                    own = axes[axis] = dim if shared else prefix(k) + dim
                    coords[own] = values
            dims[prefix(k) + name] = tuple(axes)
    for name in dict.fromkeys(name for part in own_shapes for name in part):
        owners = [prefix(k) + name for k, part in enumerate(own_shapes) if name in part]
        shapes[name] = tuple(map(max, zip(*map(shapes.__getitem__, owners), strict=True)))
        if len({dims.get(owner) for owner in owners}) == 1 and owners[0] in dims:
            dims[name] = dims[owners[0]]
    order = sorted(shapes, key=lambda name: bool(_OWN_NAME.match(name)))
    return Schema({name: shapes[name] for name in order}, attributes, dims, coords)


def averaged(
    model: Array, parts: Sequence[Mapping[str, Array]], leave_out: Iterable[str] = ()
) -> dict[str, Array]:
    """Take each row from the part that `model` names, with NaN for what that part lacks."""
    mixed, left_out = {}, set(leave_out)
    for name in dict.fromkeys(name for part in parts for name in part if name not in left_out):
        arrays = {k: part[name] for k, part in enumerate(parts) if name in part}
        shapes = [array.shape for array in arrays.values()]
        padded = len(arrays) < len(parts) or len(set(shapes)) > 1
        dtype = _common_dtype([array.dtype for array in arrays.values()], padded)
        shape = tuple(map(max, zip(*shapes, strict=True)))
        mixed[name] = np.full(shape, np.nan if padded else 0, dtype)
        for k, array in arrays.items():
            rows = model == k
            index: Any = (rows, *map(slice, array.shape[1:]))
            mixed[name][index] = array[rows]
    return mixed


def _common_dtype(dtypes: list[np.dtype], padded: bool) -> np.dtype:
    # The coarsest float, since a float32 constant that was widened would not tie with its truth.
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    if floats or padded:
        return min(floats, key=lambda dtype: dtype.itemsize, default=np.dtype(float))
    return np.result_type(*dtypes)


def mixed_attributes(
    shapes: Sequence[Mapping[str, Shape]], attributes: Sequence[Attributes]
) -> Attributes:
    """Check that the models' names can be mixed, and give the attributes of the result."""
    mixed = merge_attributes(attributes)
    for name in dict.fromkeys(name for part in shapes for name in part):
        if name in (MODEL, IS_MODEL) or _OWN_NAME.match(name):
            raise InputError(f"A mixture of models needs the name {name!r} itself. Rename yours.")
        found = [part[name] for part in shapes if name in part]
        if len(set(map(len, found))) > 1:
            raise InputError(
                f"{name!r} has the shapes {found} in different models. Give it the same number of "
                "axes in each, or different names."
            )
        tags = mixed.get(name, ())
        padded = len(found) < len(shapes) or len(set(found)) > 1
        if padded or not all(BINARY in given.get(name, ()) for given in attributes):
            tags = tuple(tag for tag in tags if tag != BINARY)
        mixed[name] = tuple(dict.fromkeys(tags + (NA_VALID, POSSIBLY_CONSTANT) * padded))
    for k, (part, given) in enumerate(zip(shapes, attributes, strict=True)):
        for name in part:
            tags = given.get(name, ())
            mixed[prefix(k) + name] = tags if HIDDEN in tags else (*tags, OWN_FIT, HIDDEN)
    return {name: tags for name, tags in mixed.items() if tags}
