"""Posterior SBC: checking a sampler near the data that you really have."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sbcframe.arguments import counted, whole_number
from sbcframe.concepts.backend import Backend, require_backend
from sbcframe.concepts.datasets import Datasets, read_data
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.generator import Generator, generate_datasets
from sbcframe.concepts.schema import GivenAttributes, GivenCoords, GivenDims, Shape
from sbcframe.concepts.streams import ImplicitGenerators, Key, derive, rng_for
from sbcframe.concepts.values import copied
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.maths.convergence import convergence
from sbcframe.stages.copies import private_copy
from sbcframe.stages.fit import draws_of, unweighted
from sbcframe.stages.record import with_divergences

# Draws that are only one autocorrelation time apart still depend on each other.
_ESS_PER_TRUTH = 3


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
        Fits the real data. It may take more draws than the backend that you then check.
    real : dict or DataFrame
    simulate : callable
        ``simulate(variables, rng)`` returns new data, given one draw of the variables.
    combine : callable
        ``combine(real, new)`` returns the data that a fit sees.
    n_sims : int
        At most the smallest ESS of that fit. Truths are thinned draws. A Markov chain gives a
        third of its ESS, so up to four fits are made.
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

    def fit_real(fit_key: Key) -> Draws:
        fit = backend.fit(copied(real), rng=rng_for(fit_key, "fit"), cores=1)
        return unweighted(
            draws_of(backend, fit, shapes, rng_for(fit_key, "draws")), "posterior_datasets"
        )

    generators, truths, n_divergent = ImplicitGenerators(backend), list[dict[str, Array]](), 0
    while len(truths) < n_sims:
        with generators.restored():
            draws = generators.seeded_call(key, "fit", partial(fit_real, key))
        n_divergent += (with_divergences(draws, None) or {}).get("n_divergent", 0)
        if shapes is not None:
            draws = Draws({name: draws[name] for name in shapes if name in draws})
        n_total = draws.n_chains * draws.n_draws
        ess = n_total if backend.iid_draws else min(n_total, _smallest_ess(draws))
        if n_sims > ess and not truths:
            raise InputError(
                f"The fit to the real data has an ESS of {ess:,}, too small for "
                f"{counted(n_sims, 'independent true value')}. Take more draws, or lower n_sims."
            )
        n_taken = ess if backend.iid_draws else max(ess // _ESS_PER_TRUTH, 1)
        order = rng_for(key, "order").permutation(np.arange(n_taken) * n_total // n_taken)
        positions = zip(*np.divmod(order[:n_sims], draws.n_draws), strict=True)
        truths += ({name: a[i, j] for name, a in draws.items()} for i, j in positions)
        key = derive(key, "next fit")
    note = "The true values are posterior draws, so this tests the sampler and not the prior."
    if n_divergent:
        note += f" Drawing them took {counted(n_divergent, 'divergent transition')}."

    def data(truth: dict[str, Array], rng: np.random.Generator) -> Any:
        return combine(copied(real), simulate(copied(truth), rng))

    description = {"var_attributes": var_attributes, "dims": dims, "coords": coords}
    return generate_datasets(_FromTruths(iter(truths), data, description, note), n_sims, seed)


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
