"""Posterior SBC: checking a sampler near the data that you really have."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbcframe.arguments import counted, whole_number
from sbcframe.concepts.backend import Backend, require_backend
from sbcframe.concepts.datasets import Datasets, read_data
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.generator import Generator, generate_datasets
from sbcframe.concepts.schema import GivenAttributes, GivenCoords, GivenDims, Shape
from sbcframe.concepts.streams import ImplicitGenerators, derive, rng_for
from sbcframe.concepts.values import copied
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.maths.convergence import convergence
from sbcframe.stages.copies import private_copy
from sbcframe.stages.fit import draws_of
from sbcframe.stages.record import with_divergences


def posterior_datasets(
    backend: Backend,
    real: Any,
    simulate: Callable[[dict[str, Any], np.random.Generator], Any],
    combine: Callable[[Any, Any], Any],
    n_sims: int,
    *,
    seed: int = 0,
    shapes: Mapping[str, Shape] | None = None,
    var_attributes: GivenAttributes | None = None,
    dims: GivenDims | None = None,
    coords: GivenCoords | None = None,
) -> Datasets:
    """Make datasets whose true values come from the posterior given real data.

    Each holds the real data together with new data, so `compute_sbc` on them checks the sampler
    where it matters (Säilynoja et al., arXiv 2502.03279). It does not test the prior: the truths
    come from the same model.

    Parameters
    ----------
    backend : Backend
        Fits the real data once. It may take more draws than the backend that you then check.
    real : dict or DataFrame
    simulate : callable
        ``simulate(variables, rng)`` returns new data, given one draw of the variables.
    combine : callable
        ``combine(real, new)`` returns the data that a fit sees.
    n_sims : int
        At most the smallest ESS of the fit. Truths are thinned draws, taken without replacement.
    seed : int, default 0
    shapes : dict of str to tuple, optional
        The variables to use, and the shape of each. By default all the fit's variables.
    var_attributes, dims, coords : dict, optional
        As in `Datasets`.

    Returns
    -------
    Datasets
    """
    n_sims, seed = whole_number("n_sims", n_sims, 1), whole_number("seed", seed)
    real, key = read_data(real, "real", None), derive(b"", f"posterior {seed}")
    backend = private_copy(require_backend(backend))

    def fit_real() -> Draws:
        fit = backend.fit(copied(real), rng=rng_for(key, "fit"), cores=1)
        return draws_of(backend, fit, shapes, rng_for(key, "draws"))

    generators = ImplicitGenerators(backend)
    with generators.restored():
        draws = generators.seeded_call(key, "fit", fit_real)
    note = "The true values are posterior draws, so this tests the sampler and not the prior."
    if n_divergent := (with_divergences(draws, None) or {}).get("n_divergent"):
        note += f" The fit that drew them had {counted(n_divergent, 'divergent transition')}."
    if shapes is not None:
        draws = Draws({name: draws[name] for name in shapes if name in draws})
    n_total = draws.n_chains * draws.n_draws
    n_effective = n_total if backend.iid_draws else min(n_total, _smallest_ess(draws))
    if n_sims > n_effective:
        raise InputError(
            f"The fit to the real data has an ESS of {n_effective:,}, too small for "
            f"{counted(n_sims, 'independent true value')}. Take more draws, or lower n_sims."
        )
    thinned = np.arange(n_effective) * n_total // n_effective
    positions = np.divmod(rng_for(key, "order").permutation(thinned), draws.n_draws)
    truths = ({name: a[i, j] for name, a in draws.items()} for i, j in zip(*positions, strict=True))

    def data(truth: dict[str, Array], rng: np.random.Generator) -> Any:
        return combine(copied(real), simulate(copied(truth), rng))

    description = {"var_attributes": var_attributes, "dims": dims, "coords": coords}
    return generate_datasets(_FromTruths(truths, data, description, note), n_sims, seed)


def _smallest_ess(draws: Draws) -> int:
    ess = np.fmin(*convergence(draws.by_element())[1:])
    return int(np.nanmin(ess)) if not np.isnan(ess).all() else 0


@dataclass
class _FromTruths(Generator):
    truths: Iterator[dict[str, Array]]
    data: Callable[[dict[str, Array], np.random.Generator], Any]
    description: dict[str, Any]
    remark: str

    def simulate(self, rng: np.random.Generator) -> dict[str, Any]:
        truth = next(self.truths)
        return {"variables": truth, "generated": self.data(truth, rng), **self.description}

    def note(self) -> str:
        return self.remark
