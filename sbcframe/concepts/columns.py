"""Joining a table's columns, such as ``x[1]`` or ``x.1``, into the arrays that they belong to."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from sbcframe.arguments import listing
from sbcframe.concepts.schema import Shape, element_names, split_column, split_name
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array


def gather_elements(
    columns: Mapping[str, Array], shapes: Mapping[str, Shape], dotted: Collection[str]
) -> dict[str, Array]:
    """Build arrays from columns with labels numbered from 0 or from 1, in any order.

    The arrays in `shapes` must have those shapes. A name may hold dots, so ``x.1`` is an element
    only if ``x`` is in `dotted`.
    """
    groups: dict[str, dict[Shape, str]] = defaultdict(dict)
    for label in columns:
        name, index = (label, ()) if label in shapes else split_column(label)
        if name != label and (name not in dotted or name in columns):
            name, index = split_name(label)
        if groups[name].setdefault(index, label) != label:
            raise InputError(f"The columns {groups[name][index]!r} and {label!r} name one element.")
    arrays = {}
    for name, labels in groups.items():
        indices = sorted(labels)
        shape = _filled_shape(indices)
        wanted = shapes.get(name, shape)
        if shape is not None and (shape == wanted or len(indices) == math.prod(wanted or ()) == 1):
            stacked = np.stack([columns[labels[index]] for index in indices], axis=-1)
            arrays[name] = stacked.reshape(stacked.shape[:-1] + shape)
        elif name in shapes:
            raise InputError(
                f"The fit's columns {listing(labels.values())} do not fill {name!r}, whose true "
                f"value has shape {shapes[name]}, so their places are ambiguous. Return every "
                f"element ({listing(element_names(name, shapes[name]), 4)}), numbered "
                "from 0 or from 1."
            )
        else:
            arrays.update({label: columns[label] for label in labels.values()})
    return arrays


def _filled_shape(indices: list[Shape]) -> Shape | None:
    """Return the shape of the array that sorted, distinct indices fill completely, if any."""
    for base in (0, 1):
        shape = tuple(i + 1 - base for i in indices[-1])
        if math.prod(shape) == len(indices) and indices == [
            tuple(i + base for i in index) for index in np.ndindex(shape)
        ]:
            return shape
    return None
