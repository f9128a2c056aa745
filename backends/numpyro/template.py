"""Real observations as a template: finding which element each site observes, and replacing it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import jax
import numpy as np

import sbcframe as sbc

from ..jax_common.data import as_numbers, as_tree, cast
from .forward import ForwardRun, ObservingSite
from .model import BY_HAND, listed
from .structure import ModelStructure, fixed_observations


class Template:
    """The observations that the user gave, as a list of arrays: the leaves of their entries."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        pairs, self._tree = jax.tree.flatten_with_path(as_tree(entries))
        self.names: list[str] = [path[0].key for path, _ in pairs]
        self.leaves = [np.asarray(leaf) if _is_numeric(leaf) else leaf for _, leaf in pairs]

    def entries(self, leaves: list[Any]) -> dict[str, Any]:
        """Put leaves like these back into entries by name."""
        return dict(jax.tree.unflatten(self._tree, leaves))

    def sizes(self) -> Counter[str]:
        """Count the numbers in each entry, without NaN."""
        sizes: Counter[str] = Counter()
        for name, leaf in zip(self.names, self.leaves, strict=True):
            sizes[name] += int(np.sum(~np.isnan(leaf))) if _is_numeric(leaf) else 0
        return sizes

    def markers(self, leaf: int) -> Iterator[list[Any]]:
        """Yield the leaves with one of them made low, then high, then each bit of its positions.

        Its extremes and its NaN stay, since models take sizes and masks from those.
        """
        array, (low, high) = self.leaves[leaf], self.extremes(leaf)
        positions = np.arange(array.size).reshape(array.shape)
        bits = [positions >> bit & 1 for bit in range((array.size - 1).bit_length())]
        for pattern in np.zeros_like(positions), np.ones_like(positions), *bits:
            marked = np.where(np.isnan(array), array, np.where(pattern, high, low))
            yield [marked if i == leaf else other for i, other in enumerate(self.leaves)]

    def extremes(self, leaf: int) -> Any:
        """Return a low and a high value for a leaf."""
        array = self.leaves[leaf]
        finite = cast(array[np.isfinite(array)])
        if finite.size and finite.min() < finite.max():
            return np.array([finite.min(), finite.max()], array.dtype)
        return np.array([0, 1], array.dtype)


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, bool) or as_numbers(leaf) is not None


@dataclass(frozen=True)
class Placement:
    """Where a site's elements lie in the template, and the step at which each is drawn.

    Each array is shaped like the site's value. `leaf` is -1 for an element that is no datum.
    """

    leaf: Any
    position: Any
    step: Any

    def leaves(self) -> list[int]:
        """Return the leaves that the site observes."""
        return [int(leaf) for leaf in np.unique(self.leaf) if leaf >= 0]

    def write(self, name: str, values: Any, chosen: Any, leaves: list[Any]) -> None:
        """Copy the chosen elements of the site's `values` into the leaves."""
        if (self.leaf[chosen] < 0).any():
            raise sbc.InputError(
                f"The site {name!r} observes NaN, or other values that are not elements of the "
                f"data to simulate. Mask them, as obs_mask= does, or {BY_HAND}"
            )
        for leaf in np.unique(self.leaf[chosen]):
            own = chosen & (self.leaf == leaf)
            leaves[leaf].flat[self.position[own]] = values[own]


def locate(
    template: Template, structure: ModelStructure, run: Callable[[list[Any]], ForwardRun]
) -> dict[str, Placement]:
    """Find the elements that each site observes, by running the model on marked leaves."""
    plain = run(template.leaves).observing
    leaves = {name: np.full(site.value.shape, -1) for name, site in plain.items()}
    positions = {name: np.zeros_like(leaves[name]) for name in plain}
    reads: dict[str, set[int]] = {name: set() for name in plain}
    for leaf in (i for i, value in enumerate(template.leaves) if _is_numeric(value)):
        low, high = cast(template.extremes(leaf))
        marked = [run(marker).observing for marker in template.markers(leaf)]
        for name, site in plain.items():
            lows, highs, *bits = values = [each[name].value for each in marked]
            if any(value.shape != site.value.shape for value in values):
                raise transformed([name])
            found = (lows == low) & (highs == high)
            position = sum((value == high).astype(int) << bit for bit, value in enumerate(bits))
            if not (found | _same(lows, highs)).all():
                raise transformed([name])
            leaves[name] = np.where(found, leaf, leaves[name])
            positions[name] = np.where(found, position, positions[name])
            if not all(_same(each[name].log_probs, site.log_probs).all() for each in marked):
                reads[name].add(leaf)
    _require_each_once(template, leaves, positions)
    steps = _steps(plain, leaves, reads, structure.scanned)
    return {name: Placement(leaves[name], positions[name], steps[name]) for name in plain}


def transformed(names: list[str]) -> sbc.InputError:
    """Return the error for sites whose density differs between the simulation and the fit."""
    return sbc.InputError(
        f"The value or density of the sites {listed(names)} changes when the model is given the "
        "data that it simulated, so the fit would be of another model. Pass the argument to obs= "
        "as it is (not log(y)), and build no prior, factor or mean from observations that come "
        f"later. Otherwise {BY_HAND}"
    )


def _same(one: Any, other: Any) -> Any:
    return (one == other) | (np.isnan(one) & np.isnan(other))


def _require_each_once(
    template: Template, leaves: Mapping[str, Any], positions: Mapping[str, Any]
) -> None:
    if fixed := [name for name in leaves if (leaves[name] < 0).all()]:
        raise fixed_observations(fixed)
    for entry in dict.fromkeys(template.names):
        own = [leaf for leaf, name in enumerate(template.names) if name == entry]
        if not any(np.isin(found, own).any() for found in leaves.values()):
            raise sbc.InputError(
                f"No site observes the values of {entry!r} as they are, so they cannot be "
                "simulated. Pass them to obs=, with obs_mask= if some are missing. If they enter "
                f"through a factor or mixed with parameters, {BY_HAND}"
            )
    for leaf, entry in enumerate(template.names):
        seen = np.concatenate([positions[name][leaves[name] == leaf] for name in leaves])
        if len(np.unique(seen)) < len(seen):
            raise sbc.InputError(
                f"The model observes some elements of {entry!r} more than once, so no simulation "
                f"has its density. Observe each once, or {BY_HAND}"
            )


def _steps(
    sites: Mapping[str, ObservingSite],
    leaves: Mapping[str, Any],
    reads: Mapping[str, set[int]],
    scanned: list[str],
) -> dict[str, Any]:
    """Draw a site in one step, unless it reads data that are not yet drawn, as a series does.

    Then go element by element, or through the sites of a scan by turns.
    """
    names, steps, count = list(sites), {}, 0
    for _, members in groupby(names, lambda n: len(leaves[n]) if n in scanned else n):
        group = list(members)
        undrawn = [leaves[name] for name in names[names.index(group[0]) :]]
        in_turn = any(np.isin(found, list(reads[n])).any() for n in group for found in undrawn)
        for turn, name in enumerate(group):
            shape, batch_shape = leaves[name].shape, sites[name].log_probs.shape
            if not in_turn:
                order = np.zeros(shape, int)
            elif name in scanned:
                order = np.indices(shape)[0]
            else:
                order = np.arange(leaves[name].size) // (leaves[name].size // np.prod(batch_shape))
            steps[name] = count + turn + len(group) * order.reshape(shape).astype(int)
        count = max(steps[name].max() for name in group) + 1
    return steps
