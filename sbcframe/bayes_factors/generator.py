"""Datasets in which the model itself is drawn from a prior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sbcframe.arguments import describe, whole_number
from sbcframe.bayes_factors.quantities import Example, mixture_quantities
from sbcframe.bayes_factors.variables import (
    averaged,
    mixed_schema,
    model_variables,
    prefixed,
    read_prior,
)
from sbcframe.concepts.datasets import (
    Datasets,
    read_data,
    require_datasets,
    with_distinct_keys,
)
from sbcframe.concepts.generator import Generator, require_generator
from sbcframe.concepts.read_simulations import read_variables
from sbcframe.concepts.schema import Schema
from sbcframe.concepts.streams import ImplicitGenerators, rng_for
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array


class MixtureGenerator(Generator):
    """A generator that draws one of several models, then simulates from it.

    Its variables are ``model``, the position of the true model; the indicators ``is_model[k]``,
    if there are more than two models; and the models' own variables, which are NaN, with the
    attribute ``na_valid``, where the true model lacks them. Default derived quantities mix in the
    same way. Hidden copies such as ``m1.mu`` serve `split_by_model`.

    Parameters
    ----------
    generators : list of Generator
        One for each model. Each is run once here, to learn its variables. A model without
        parameters returns ``"variables": {}``.
    prior_probs : array_like, optional
        The models' prior probabilities. By default they are equal.

    See Also
    --------
    BayesFactorBackend, mix_datasets
    """

    def __init__(
        self, generators: Sequence[Generator], prior_probs: ArrayLike | None = None
    ) -> None:
        self.generators = [require_generator(g) for g in one_per_model("generators", generators)]
        self.prior_probs = read_prior(prior_probs, len(self.generators))
        implicit = ImplicitGenerators()
        with implicit.restored():
            implicit.seed(b"", "example")
            self._examples = [
                self._simulate(k, rng_for(b"", "example")) for k in range(len(self.generators))
            ]
        self._schema = mixed_schema([example.schema for example in self._examples])
        self.dquants = mixture_quantities(self._examples)

    def simulate(self, rng: np.random.Generator) -> dict[str, Any]:
        k = int(rng.choice(len(self.generators), p=self.prior_probs))
        made, first = self._simulate(k, rng), self._examples[k]
        if made.schema.shapes != first.schema.shapes:
            raise InputError(
                f"The variables and shapes of model {k} changed from {first.schema.shapes} to "
                f'{made.schema.shapes}. Pad with NaN and the attribute "na_valid" if a size varies.'
            )
        examples = [made if example is first else example for example in self._examples]
        rows = [{name: value[None] for name, value in e.truth.items()} for e in examples]
        usual = made.schema == first.schema
        schema = self._schema if usual else mixed_schema([example.schema for example in examples])
        return {
            "variables": {name: row[0] for name, row in _truths(np.array([k]), rows).items()},
            "generated": made.data,
            "var_attributes": schema.attributes,
            "dims": schema.dims,
            "coords": schema.coords,
            "problem": made.problem,
        }

    def note(self) -> str:
        notes = (generator.note() for generator in self.generators)
        return " ".join(f"Model {k}: {note}" for k, note in enumerate(notes) if note)

    def _simulate(self, k: int, rng: np.random.Generator) -> Example:
        made = self.generators[k].simulate(rng)
        if not isinstance(made, Mapping) or not {"variables", "generated"} <= made.keys():
            raise InputError(
                f'The generator of model {k} must return {{"variables": ..., "generated": ...}}, '
                f"not {describe(made)}."
            )
        given = made["variables"]
        empty = isinstance(given, Mapping) and not given
        truth = {} if empty else read_variables(given, f'"variables" of model {k}')
        data = read_data(made["generated"], f'The "generated" of model {k}', None)
        shapes = {name: value.shape for name, value in truth.items()}
        description = map(made.get, ("var_attributes", "dims", "coords"))
        schema = Schema.read(shapes, data, *description)
        return Example(truth, data, schema, self.generators[k].dquants, made.get("problem"))


def mix_datasets(
    datasets: Sequence[Datasets], prior_probs: ArrayLike | None = None, seed: int = 0
) -> Datasets:
    """Mix existing datasets as `MixtureGenerator` would: simulation ``i`` is one model's ``i``-th.

    Parameters
    ----------
    datasets : list of Datasets
        One for each model, all of one length.
    prior_probs : array_like, optional
        The models' prior probabilities. By default they are equal.
    seed : int, default 0
        With each simulation's own key, it decides the true model.

    Returns
    -------
    Datasets
    """
    parts = [require_datasets(part) for part in one_per_model("datasets", datasets)]
    probs, purpose = read_prior(prior_probs, len(parts)), f"model {whole_number('seed', seed)}"
    lengths = [len(part) for part in parts]
    if len(set(lengths)) > 1 or not lengths[0]:
        raise InputError(f"The datasets must have one length, of at least 1, not {lengths}.")
    rngs = (rng_for(origin.key, purpose) for origin in parts[0].origins)
    model = np.array([rng.choice(len(parts), p=probs) for rng in rngs])
    examples = [Example(p.simulation(0).truth, p.generated[0], p.schema, p.dquants) for p in parts]
    schema = mixed_schema([part.schema for part in parts])
    return Datasets.from_checked(
        _truths(model, [part.variables for part in parts]),
        [parts[k].frozen_data[i] for i, k in enumerate(model)],
        with_distinct_keys(parts[k].origins[i] for i, k in enumerate(model)),
        schema,
        mixture_quantities(examples),
    )


def one_per_model(name: str, value: object) -> list[Any]:
    """Return an argument that has an entry for each model as a list."""
    if not isinstance(value, list | tuple):
        raise InputError(f"{name} must be a list with one entry per model, not {describe(value)}.")
    return list(value)


def _truths(model: Array, parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    truths = model_variables(model, len(parts)) | averaged(model, parts)
    for k, part in enumerate(parts):
        own = {name: np.where(model == k, value.T, np.nan).T for name, value in part.items()}
        truths |= prefixed(k, own)
    return truths
