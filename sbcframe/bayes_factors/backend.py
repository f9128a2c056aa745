"""A backend that weighs several models' fits by their marginal likelihoods."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sbcframe.arguments import describe, whole_number
from sbcframe.bayes_factors.draws import OwnDraws, average_draws
from sbcframe.bayes_factors.generator import MixtureGenerator, one_per_model
from sbcframe.bayes_factors.variables import (
    IS_MODEL,
    MODEL,
    count_models,
    owned_by,
    prefixed,
    read_prior,
)
from sbcframe.concepts.backend import Backend, backend_name, implements, require_backend
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.diagnostics import Diagnostic, NumericDiagnostic
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.generator import generate_datasets
from sbcframe.concepts.values import as_numbers, copied
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.stages.capture import Log
from sbcframe.stages.fit import diagnostics_of
from sbcframe.stages.record import with_divergences
from sbcframe.tables.convergence import BAD_RHAT
from sbcframe.tables.diagnostics import DIVERGENCES

_RHAT = NumericDiagnostic("R-hat", upper=BAD_RHAT, hint="Its chains disagree.")


@dataclass(frozen=True)
class BayesFactorFit:
    """What `BayesFactorBackend.fit` returns. Each attribute has one entry per model.

    Attributes
    ----------
    fits : list
        What the models' backends returned.
    log_marginals, probs : ndarray
        The log marginal likelihoods, and the posterior probabilities of the models.
    own : list
        Each has ``draws``, all of that model's. None for a model without parameters.
    """

    fits: list[Any]
    log_marginals: Array
    probs: Array
    own: list[OwnDraws | None]


class BayesFactorBackend(Backend):
    """Fit every model to each dataset, and average the fits by posterior model probability.

    ``model`` gets exact ranks. The diagnostics are each model's own, under names such as
    ``m1.n_divergent``, with its ``m1.log_marginal`` and ``m1.prob``.

    Parameters
    ----------
    backends : list of Backend
        One for each model, in the mixture's order. None for a model that has no parameters and
        an entry in `log_marginals`.
    mixture : MixtureGenerator or Datasets
        Only the names and shapes of each model's variables are read, and a generator's prior.
    log_marginals : list of callable or None, optional
        For each model, ``f(generated)`` gives its log marginal likelihood, with all constants.
        Where there is none, the backend's method
        ``log_marginal_likelihood(fit, generated, *, rng)`` does.
    prior_probs : array_like, optional
        The models' prior probabilities. By default the generator's; required with datasets.
    """

    def __init__(
        self,
        backends: Sequence[Backend | None],
        mixture: MixtureGenerator | Datasets,
        *,
        log_marginals: Sequence[Callable[[Any], float] | None] | None = None,
        prior_probs: ArrayLike | None = None,
    ) -> None:
        if isinstance(mixture, MixtureGenerator):
            prior_probs = mixture.prior_probs if prior_probs is None else prior_probs
            mixture = generate_datasets(mixture, 1, seed=0)
        if not isinstance(mixture, Datasets) or prior_probs is None:
            raise InputError(
                "mixture must be a MixtureGenerator, or mixed Datasets together with the "
                f"prior_probs that made them. Got {describe(mixture)} and {prior_probs=}."
            )
        n_models = count_models(mixture.shapes)
        self.prior_probs = read_prior(prior_probs, n_models)
        self.shapes = [owned_by(k, mixture.shapes) for k in range(n_models)]
        self.backends = one_per_model("backends", backends)
        given = [None] * n_models if log_marginals is None else log_marginals
        self.log_marginals = one_per_model("log_marginals", given)
        self._check_models()
        drawing = [b for b, shapes in zip(self.backends, self.shapes, strict=True) if shapes]
        self.iid_draws = all(backend.iid_draws for backend in drawing)
        self.default_thin_ranks = min(
            (whole_number("default_thin_ranks", b.default_thin_ranks, 1) for b in drawing),
            default=1,
        )
        self.slow_fits = any(backend.slow_fits for backend in self.backends if backend)
        types: dict[str, Diagnostic] = {}
        for k, backend in enumerate(self.backends):
            if backend is None:
                continue
            own = {"max_rhat": _RHAT, **backend.diagnostic_types}
            if not backend.iid_draws:
                own.setdefault("n_divergent", DIVERGENCES)
            for key, kind in prefixed(k, own).items():
                types[key] = dataclasses.replace(kind, label=f"{kind.label} in model {k}")
        self.diagnostic_types = types

    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> BayesFactorFit:
        fits, log_marginals, own = [], [], []
        for k, stream in enumerate(rng.spawn(len(self.backends))):
            backend, shapes = self.backends[k], self.shapes[k]
            fit = backend.fit(copied(generated), rng=stream, cores=cores) if backend else None
            fits.append(fit)
            own.append(OwnDraws.of(backend, fit, shapes, stream) if shapes else None)
            log_marginals.append(self._log_marginal(k, fit, copied(generated), stream))
        if max(log_marginals) == -np.inf:
            raise InputError("Every log marginal likelihood is -inf, yet one model made the data.")
        weights = self.prior_probs * np.exp(np.array(log_marginals) - max(log_marginals))
        return BayesFactorFit(fits, np.array(log_marginals), weights / weights.sum(), own)

    def to_draws(self, fit: BayesFactorFit, *, rng: np.random.Generator) -> Draws:
        return average_draws(fit.own, self.shapes, fit.probs, self.default_thin_ranks, rng)

    def posterior_cdf(
        self, fit: BayesFactorFit, variables: Mapping[str, Array]
    ) -> dict[str, tuple[Any, Any]]:
        k, probs = int(variables[MODEL]), fit.probs
        cdf: dict[str, tuple[Any, Any]] = {MODEL: (probs[:k].sum(), probs[: k + 1].sum())}
        if IS_MODEL in variables:
            true = variables[IS_MODEL] == 1
            cdf[IS_MODEL] = np.where(true, 1 - probs, 0), np.where(true, 1, 1 - probs)
        if self.shapes[k]:
            own = self.backends[k].posterior_cdf(fit.fits[k], owned_by(k, variables))
            cdf |= prefixed(k, own or {})
        return cdf

    def diagnostics(self, fit: BayesFactorFit, *, output: str, warnings: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for k, (backend, own) in enumerate(zip(self.backends, fit.own, strict=True)):
            values = {"log_marginal": fit.log_marginals[k], "prob": fit.probs[k]}
            if own and not backend.iid_draws:
                values |= {"max_rhat": own.max_rhat, "min_ess_bulk": own.min_ess_bulk}
            given = diagnostics_of(backend, fit.fits[k], Log(output, warnings)) if backend else None
            found |= prefixed(
                k, values | ((with_divergences(own.draws, given) if own else given) or {})
            )
        return found

    def prepare(self, generated: Any) -> None:
        for backend in filter(None, self.backends):
            backend.prepare(copied(generated))

    def _log_marginal(self, k: int, fit: Any, generated: Any, rng: np.random.Generator) -> float:
        if self.log_marginals[k] is None:
            value = self.backends[k].log_marginal_likelihood(fit, generated, rng=rng)
        else:
            value = self.log_marginals[k](generated)
        what = f"The log marginal likelihood of model {k}"
        number = as_numbers(value, what)
        if number.shape or not number < np.inf:
            raise InputError(f"{what} must be one number, finite or -inf, not {describe(value)}.")
        return float(number)

    def _check_models(self) -> None:
        for name, given in ("backends", self.backends), ("log_marginals", self.log_marginals):
            if len(given) != len(self.shapes):
                raise InputError(
                    f"{name} needs {len(self.shapes)} entries, one per model, not {len(given)}."
                )
        for k, (backend, function) in enumerate(
            zip(self.backends, self.log_marginals, strict=True)
        ):
            if backend is not None or self.shapes[k] or function is None:
                require_backend(backend)
            if function is None and not implements(backend, "log_marginal_likelihood"):
                raise InputError(
                    f"Model {k} has no marginal likelihood. Pass a function of the data in "
                    f"log_marginals, or give {backend_name(backend)} a method "
                    "log_marginal_likelihood(fit, generated, *, rng)."
                )
            if function is not None and not callable(function):
                raise InputError(f"log_marginals must hold functions, not {describe(function)}.")
