"""Simulating from a NumPyro model, and checking that it draws from the density that is fitted."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro

import sbcframe as sbc

from ..jax_common.compiled import BoundFunction, Compiled, draw_seed, inspected
from ..jax_common.data import as_tree
from .agreement import agreement
from .forward import ForwardInputs, ForwardRun, run_forward
from .model import BY_HAND, Model, listed, unobserved_arguments, without_subsampling
from .prior import JointPrior
from .sites import Sites
from .structure import ModelStructure, read_structure
from .template import Placement, Template, locate, transformed

# In any one simulation, two different densities may agree by chance.
_N_CHECKED = 4


class Simulated(NamedTuple):
    """One simulation."""

    variables: dict[str, Any]
    observations: dict[str, Any]  # by entry of the dataset
    drawn: list[tuple[str, Any]]  # the values that were simulated, each array with its entry
    kept: Counter[str]  # how many of the template's values remain in each entry
    problem: str


class _Filled(NamedTuple):
    """The template with new observations in it."""

    leaves: list[Any]
    drawn: dict[str, Any]  # which elements of each site are new
    last_run: ForwardRun
    changed: list[str]  # the sites that were drawn from another density than they have now
    resized: bool = False  # whether the new observations give the sites other shapes


class ModelSimulator:
    """Simulates from one version of a model and its data.

    `blank` maps the sites whose argument is None to their entries, and `templates` names the
    entries of `data` that are simulated.
    """

    def __init__(
        self, model: Model, blank: Mapping[str, str], templates: list[str], data: Sites
    ) -> None:
        self._model = model = without_subsampling(model)
        self._arguments = arguments = unobserved_arguments(model, blank, data)
        self._template = Template({name: data[name] for name in templates})

        def read(given: Sites) -> tuple[ModelStructure, bool]:
            leaves = jax.tree.leaves([given.get(name) for name in templates])
            traced = all(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
            return read_structure(model, blank, [*data, *blank.values()], given), traced

        try:
            structure, self._compiles = inspected(read, arguments)
        except (TypeError, AttributeError) as error:
            if blank and "None" in str(error):
                error.add_note(
                    "To simulate, the model is called with None for its observations. If it reads "
                    "them, put real ones in data, as a template."
                )
            raise
        self.structure = structure
        self._forward = Compiled(partial(run_forward, model, structure))
        self.prior = JointPrior(model, structure, arguments) if structure.joint else None
        self._probes = {n: np.zeros(a.shape, a.dtype) for n, a in structure.observing.items()}
        self._placements: dict[str, Placement] = {}
        self._leaves = self._template.leaves
        self._agreement = Compiled(partial(agreement, model, structure, arguments))
        self._n_to_check = _N_CHECKED if blank else 0
        if templates or structure.observing:
            self._place_sites()

    def _place_sites(self) -> None:
        inputs = self._inputs(np.random.default_rng(0))
        sites = self._run(inputs, self._leaves).observing
        self._probes = {name: site.proposal for name, site in sites.items()}
        run = partial(self._run, inputs._replace(probes=self._probes))
        self._placements = locate(self._template, self.structure, run)
        self._leaves = list(self._leaves)
        for name, placement in self._placements.items():
            for leaf in placement.leaves():  # real data may happen to be whole numbers, or small
                wide = np.result_type(self._leaves[leaf], sites[name].proposal)
                self._leaves[leaf] = self._leaves[leaf].astype(wide)

    def _inputs(self, rng: np.random.Generator) -> ForwardInputs:
        seed = draw_seed(rng)
        joint = self.prior.draw(rng) if self.prior else {}
        return ForwardInputs(seed, np.int32(0), joint, self._probes)

    def _run(self, inputs: ForwardInputs, leaves: list[Any]) -> ForwardRun:
        data = self._arguments | self._template.entries(leaves) if leaves else {}
        run: ForwardRun
        if not leaves:
            run = self._without_template.run(inputs)
        elif self._compiles:
            run = self._forward.bind(inputs, data).run(inputs)
        else:  # the model reads its observations in Python, so each run would compile anew
            with numpyro.validation_enabled(False):
                run = run_forward(self._model, self.structure, inputs, as_tree(data))
            run = jax.tree.map(np.array, run)
        return run

    @cached_property
    def _without_template(self) -> BoundFunction:
        return self._forward.bind(self._inputs(np.random.default_rng(0)), self._arguments)

    def simulate(self, rng: np.random.Generator) -> Simulated:
        """Make one simulation."""
        structure = self.structure
        filled = self._fill(self._inputs(rng))
        values = filled.last_run.values
        if improper := [name for name, masked in filled.last_run.improper.items() if masked]:
            raise sbc.InputError(
                f"A mask leaves elements of {listed(improper)} with a flat density, which cannot "
                f"be simulated. Mask only observations, or {BY_HAND}"
            )
        drawn, overflowed = self._mark_overflow(filled)
        named = {site: _with_inf(values[site], overflowed[site]) for site in structure.named}
        drawn += [(structure.named[site], value) for site, value in named.items()]
        observations = self._template.entries(filled.leaves)
        observations |= {entry: named[site] for site, entry in structure.named.items()}
        problem = _overflow_problem([name for name in overflowed if overflowed[name].any()])
        if not problem and all(np.isfinite(array).all() for _, array in drawn):
            problem = self._check(filled, observations)
        variables = {name: values[name] for name in structure.variables}
        return Simulated(variables, observations, drawn, self._kept(drawn), problem)

    def _fill(self, inputs: ForwardInputs) -> _Filled:
        """Replace the template's values step by step, each given those drawn before it."""
        leaves = [leaf.copy() if isinstance(leaf, np.ndarray) else leaf for leaf in self._leaves]
        probes = {name: probe.copy() for name, probe in self._probes.items()}
        inputs = inputs._replace(probes=probes)
        first = self._run(inputs, leaves)
        if not probes:
            return _Filled(leaves, {}, first, [])
        drawn = {name: np.zeros(probe.shape, bool) for name, probe in probes.items()}
        densities = {name: site.log_probs.flatten() for name, site in first.observing.items()}
        for step in sorted({int(n) for each in self._placements.values() for n in each.step.flat}):
            due = {name: placement.step == step for name, placement in self._placements.items()}
            run = self._run(inputs._replace(step=np.int32(step)), leaves) if step else first
            for name, site in run.observing.items():
                np.copyto(probes[name], site.proposal, where=due[name])
                drawn[name] |= due[name] & site.counted
            for name, site in self._run(inputs, leaves).observing.items():
                rows = due[name].reshape(site.log_probs.size, -1).any(axis=1)
                densities[name][rows] = site.log_probs.ravel()[rows]
                self._placements[name].write(name, probes[name], due[name] & drawn[name], leaves)
        last = self._run(inputs, leaves)
        if jax.tree.map(np.shape, last.values) != jax.tree.map(np.shape, first.values):
            return _Filled(leaves, drawn, first, [], resized=True)
        changed = [name for name in first.prior if not _close(first.prior[name], last.prior[name])]
        changed += [
            name
            for name, site in last.observing.items()
            if not _close(site.log_probs.ravel(), densities[name])
            or not _close(site.value[drawn[name]], probes[name][drawn[name]])
        ]
        observing = {n: site._replace(proposal=probes[n]) for n, site in last.observing.items()}
        return _Filled(leaves, drawn, last._replace(observing=observing), changed)

    def _mark_overflow(self, filled: _Filled) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
        """Put inf for the counts that overflowed. Return the new values, and those by site."""
        run, counts = filled.last_run, self.structure.counts
        sampled = {*self.structure.named, *self.structure.discrete}
        overflowed = {n: _overflowed(v, n in counts) for n, v in run.values.items() if n in sampled}
        drawn = []
        for name, placement in self._placements.items():
            proposal = run.observing[name].proposal
            overflowed[name] = filled.drawn[name] & _overflowed(proposal, name in counts)
            for leaf in placement.leaves():
                own = filled.drawn[name] & (placement.leaf == leaf)
                if overflowed[name][own].any():
                    filled.leaves[leaf] = filled.leaves[leaf].astype(float)
                    filled.leaves[leaf].flat[placement.position[own & overflowed[name]]] = np.inf
                new = filled.leaves[leaf].flat[placement.position[own]]
                drawn.append((self._template.names[leaf], new))
        return drawn, overflowed

    def _check(self, filled: _Filled, observations: Sites) -> str:
        """Refuse a model that differs given its simulation, or return a lesser problem."""
        if filled.resized:
            return (
                f"The sizes of the model's sites depend on the values of {listed(observations)}, "
                "and this simulation gives other sizes than the real data. Pass the sizes as "
                "arguments, or reject such datasets with RejectionGenerator."
            )
        changed = filled.changed
        if not changed and self._n_to_check:
            given = {name: observations.get(name, value) for name, value in self._arguments.items()}
            values = filled.last_run.values
            agrees = self._agreement.bind(values, given).run(values)
            changed = [name for name in agrees if not agrees[name]]
            self._n_to_check -= not changed
        if changed:
            raise transformed(changed)
        return ""

    def _kept(self, drawn: list[tuple[str, Any]]) -> Counter[str]:
        kept = self._template.sizes()
        for entry, values in drawn:
            kept[entry] -= values.size
        return +kept


def _close(one: Any, other: Any) -> bool:
    return np.allclose(one, other, rtol=1e-6, atol=1e-6, equal_nan=True)


def _overflowed(values: Any, is_count: bool) -> Any:
    """Mark what JAX clipped to the largest integer, or made -1 since the rate was not finite."""
    clipped = values == np.iinfo(values.dtype).max if values.dtype.kind == "i" else False
    return clipped | (is_count & ((values < 0) | np.isinf(values)))


def _with_inf(values: Any, overflowed: Any) -> Any:
    return np.where(overflowed, np.inf, values.astype(float)) if overflowed.any() else values


def _overflow_problem(sites: list[str]) -> str:
    if not sites:
        return ""
    return (
        f"A count simulated for {listed(sites)} is too large for an integer, or its rate is not "
        "finite. Narrow the priors, or wrap the generator in RejectionGenerator with a rule that "
        "rejects large data."
    )
