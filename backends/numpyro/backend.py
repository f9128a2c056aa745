"""Fitting a NumPyro model."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.infer import NUTS
from numpyro.infer.mcmc import MCMCKernel

import sbcframe as sbc

from ..common import APPROXIMATION_TYPES, LogLikelihood, require_function, with_whole_numbers
from ..jax_common.backend import JaxBackend, JaxFit
from ..jax_common.compiled import BoundFunction, Compiled, as_key
from .density import NumPyroLikelihood, describe_joint, log_joint
from .model import Model, arguments, check_observed
from .samplers import UNCONSTRAINED_KERNELS, Variational, completed, run_chain
from .target import NumPyroTargets

_COUNTS = {"num_steps": 1, "max_tree_depth": 1, "adapt_state_size": 1}


class NumPyroBackend(JaxBackend):
    """Fits ``model(**generated)`` with NumPyro, compiled once for each shape of the data.

    Parameters
    ----------
    model : callable
        It gets those entries of the dataset that it has arguments for.
    num_warmup : int, default 500
    num_samples : int, default 1000
        The draws per chain, or from the approximation.
    num_chains : int, default 2
        Chains run one after another.
    kernel : callable, optional
        Makes the kernel as ``kernel(model, **options)``. The default is ``numpyro.infer.NUTS``.
    guide : callable, optional
        Fit by SVI instead, with an autoguide class such as ``AutoNormal``, a `functools.partial`
        of one, or a guide function. `num_warmup` and `num_chains` then do not apply.
    **options
        For the kernel, such as ``target_accept_prob=0.95``. For SVI: ``num_steps`` (5,000),
        ``optim`` (Adam, with a step that falls from 0.1 to 0.001) and ``loss`` (``Trace_ELBO()``).

    Examples
    --------
    >>> backend = NumPyroBackend(model, num_samples=500, dense_mass=True)  # doctest: +SKIP
    """

    def __init__(
        self,
        model: Model,
        *,
        num_warmup: int = 500,
        num_samples: int = 1000,
        num_chains: int = 2,
        kernel: Callable[..., Any] | None = None,
        guide: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        self.model = require_function("model", model)
        self.num_warmup = sbc.whole_number("num_warmup", num_warmup, 0)
        self.num_samples = sbc.whole_number("num_samples", num_samples, 1)
        self.num_chains = sbc.whole_number("num_chains", num_chains, 1)
        self.kernel, self.guide = kernel, guide
        self.options = with_whole_numbers(options, _COUNTS)
        if guide is not None:
            if kernel is not None:
                raise sbc.InputError("Pass kernel for MCMC or guide for SVI, not both.")
            self.iid_draws, self.diagnostic_types = True, dict(APPROXIMATION_TYPES)
        self._new_method()  # so that bad options raise here, not in a worker

    def log_lik(self) -> sbc.DerivedQuantities:
        """Return the quantity ``log_lik``, for datasets from a simulator of your own.

        It is the log density of the model's observed sites and factors, with enumerated sites
        summed out. The true values must hold the other sites that it depends on.

        Returns
        -------
        DerivedQuantities
        """
        return LogLikelihood(NumPyroLikelihood(self.model, {}, with_factors=True))

    def model_density(self, generated: Any) -> sbc.LogDensity | None:
        """Return the joint log density of a dataset and the unconstrained sites.

        ``has_constants`` is False if the model has a factor, a scale, or a flat or masked prior.
        There is no density where a Gibbs kernel or SVI fits discrete sites.
        """
        data, others = self._split(generated)
        with self.jax_settings.applied():
            description = self._density_description.bind(others, data).run(others)
        if description is None:
            return None
        point, normalised = description
        shapes = {name: value.shape for name, value in point.items()}
        return self._density.log_density(data, shapes, self.jax_settings, bool(normalised))

    def chain_target(self, generated: Any) -> sbc.ChainTarget:
        return self._targets.of(*self._split(generated))

    def log_marginal_likelihood(
        self, fit: JaxFit, generated: Any, *, rng: np.random.Generator
    ) -> float:
        """Estimate the log marginal likelihood of a dataset by bridge sampling.

        Factors and flat priors count as they are written, so the model must supply any constants.

        Parameters
        ----------
        fit : JaxFit
            This backend's fit of `generated`, by NUTS, HMC, BarkerMH or SA.
        generated : dict or DataFrame
        rng : numpy.random.Generator

        Returns
        -------
        float
        """
        if fit.positions is None:
            raise sbc.InputError(
                "Bridge sampling needs posterior draws of continuous sites, which this fit lacks. "
                "Fit with NUTS, HMC, BarkerMH or SA, not with SVI or a Gibbs kernel."
            )
        shapes = {name: fit.positions[name].shape[2:] for name in sorted(fit.positions)}
        data = arguments(self.model, generated)
        density = self._density.log_density(data, shapes, self.jax_settings, has_constants=True)
        return density.log_marginal(fit.positions, rng)

    def hash_for_cache(self) -> Any:
        return super().hash_for_cache() | {"NumPyro": numpyro.__version__}

    def _new_method(self) -> Any:
        """Make the kernel or SVI's settings. A kernel keeps its data, so none is used twice."""
        if isinstance(self.kernel, MCMCKernel):
            raise sbc.InputError(
                f"kernel must make a kernel from the model, not be one. Pass kernel="
                f"{type(self.kernel).__name__}, with its options as keyword arguments."
            )
        try:
            if self.guide is not None:
                return Variational(require_function("guide", self.guide), **self.options)
            kernel = (self.kernel or NUTS)(self.model, **self.options)
        except TypeError as error:
            raise sbc.InputError(f"NumPyroBackend cannot use its options: {error}.") from error
        if not isinstance(kernel, MCMCKernel) or kernel.is_ensemble_kernel:
            raise sbc.InputError(
                f"kernel must make an MCMC kernel with independent chains, such as NUTS, not "
                f"{type(kernel).__name__}."
            )
        return kernel

    def _split(self, generated: Any) -> tuple[dict[str, Any], dict[str, None]]:
        """Return the entries that the model takes, and the names of the others, for the checks."""
        taken = arguments(self.model, generated)
        return taken, dict.fromkeys(name for name in generated if name not in taken)

    def compiled_fit(self, inputs: Any, generated: Any) -> BoundFunction:
        taken, others = self._split(generated)
        run, ignored = super().compiled_fit((inputs, others), taken)

        def checked(seed: Any) -> Any:
            arrays = run((seed, others))
            if not arrays.pop("valid"):
                raise RuntimeError(
                    "The probabilities of the enumerated sites are not finite for some draws. "
                    "Look for impossible data, or first call numpyro.enable_x64()."
                )
            return arrays

        return BoundFunction(checked, ignored.union(others))

    def traced_fit(self, inputs: Any, data: Any) -> dict[str, Any]:
        seed, others = inputs
        sites = check_observed(self.model, data, others)
        method, key = self._new_method(), as_key(seed)
        if isinstance(method, Variational):
            arrays = method.run(self.model, key, data, self.num_samples)
        else:
            arrays = jax.lax.map(
                lambda key: run_chain(method, key, data, self.num_warmup, self.num_samples),
                jax.random.split(key, self.num_chains),
            )
        unused_key = jax.random.fold_in(key, 2**31 - 1)
        model = handlers.substitute(self.model, arrays.pop("params", {}))
        return arrays | completed(model, unused_key, data, sites, arrays)

    @cached_property
    def _targets(self) -> NumPyroTargets:
        return NumPyroTargets(self.model, self.jax_settings)

    @cached_property
    def _density(self) -> Compiled:
        return Compiled(partial(log_joint, self.model))

    @cached_property
    def _density_description(self) -> Compiled:
        enumerates = isinstance(self._new_method(), UNCONSTRAINED_KERNELS)
        return Compiled(partial(describe_joint, self.model, enumerates))
