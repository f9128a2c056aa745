"""Right and wrong fits of small models, through the public API, for `benchmarks.calibration`.

Each scenario takes a generator and a number of simulations, and returns `Results`. Draws are made
for all simulations at once, which is what lets each be run thousands of times.
"""

from functools import partial

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr, ndtri

import sbcframe as sbc

DRAWS = 99


def ranked(truth, draws, y, **options):
    generated = [{"y": row} for row in y]
    return sbc.results_from_draws({"mu": truth}, {"mu": draws}, generated=generated, **options)


def slope(correlation):
    """Return the shift per sd of a datum that gives the ranks this correlation with it."""
    return correlation / np.sqrt(1 - correlation**2)


def normal(n_obs=3, first=0, prior_sd=1.0, shift=0.0, scale=1.0, correlation=0.0):
    """One mean with a standard normal prior. The fit sees the observations from `first` on."""

    def scenario(rng, n_sims):
        mu = rng.normal(size=n_sims)
        y = rng.normal(mu[:, None], 1, (n_sims, n_obs))
        precision = n_obs - first + prior_sd**-2
        offset = shift + slope(correlation) * y[:, :1] / np.sqrt(2)
        errors = rng.normal(offset, scale, (n_sims, DRAWS)) / np.sqrt(precision)
        draws = y[:, first:].sum(axis=1, keepdims=True) / precision + errors
        return ranked(mu, draws, y, iid_draws=True)

    return scenario


def means(size, fault=lambda mean, sd, y: (mean, sd), correlation=0.0):
    """Means with one observation each. `fault` changes the posterior's means and sds."""

    def scenario(rng, n_sims):
        def noise(*shape):
            shared = np.sqrt(correlation) * rng.normal(size=(*shape, 1))
            return shared + np.sqrt(1 - correlation) * rng.normal(size=(*shape, size))

        mu = noise(n_sims)
        y = mu + noise(n_sims)
        mean, sd = fault(y / 2, np.full(y.shape, 0.5**0.5), y)
        return ranked(mu, mean[:, None] + sd[:, None] * noise(n_sims, DRAWS), y, iid_draws=True)

    return scenario


def first_ignores_its_datum(mean, sd, y):
    mean[:, 0], sd[:, 0] = 0, 1
    return mean, sd


def first_is_off(by):
    def fault(mean, sd, y):
        mean[:, 0] += sd[:, 0] * by(y[:, 1] / np.sqrt(2))
        return mean, sd

    return fault


def chain(rng, shape, coefficient):
    """Return stationary AR(1) chains of standard normals along the last axis."""
    noise = rng.normal(size=shape)
    noise[..., 1:] *= np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], noise)


def mcmc(
    coefficient,
    size=1,
    noise_sd=1.0,
    scale=1.0,
    chains=1,
    draws=1000,
    slow=0.0,
    shift=0.0,
    correlation=0.0,
    **options,
):
    """Means with one observation each, sampled by AR(1) chains.

    A `slow` share of the variance is a drift that all elements share, with coefficient 0.98.
    """

    def scenario(rng, n_sims):
        def shared(*shape):
            return np.sqrt(slow) * rng.normal(size=(*shape, 1))

        sd = (1 + noise_sd**-2) ** -0.5
        y = rng.normal(0, np.sqrt(1 + noise_sd**2), (n_sims, size))
        mean = y * (sd / noise_sd) ** 2
        mu = mean + sd * (shared(n_sims) + np.sqrt(1 - slow) * rng.normal(size=y.shape))
        errors = np.sqrt(1 - slow) * chain(rng, (n_sims, size, chains, draws), coefficient)
        if slow:
            errors += np.sqrt(slow) * chain(rng, (n_sims, 1, chains, draws), 0.98)
        mean = mean + sd * (shift + slope(correlation) * y / np.sqrt(1 + noise_sd**2))
        values = np.moveaxis(mean[..., None, None] + scale * sd * errors, 1, -1)
        return ranked(mu, values, y, **options)

    return scenario


def counts(rng, n_sims):
    """A rate with a gamma prior and five Poisson counts, and a discrete count to come."""
    rate = rng.gamma(0.5, 2, n_sims)
    y = rng.poisson(rate[:, None], (n_sims, 5))
    rates = rng.gamma(0.5 + y.sum(axis=1, keepdims=True), 1 / 5.5, (n_sims, DRAWS))
    return sbc.results_from_draws(
        {"rate": rate, "next": rng.poisson(rate)},
        {"rate": rates, "next": rng.poisson(rates)},
        generated=[{"y": row} for row in y],
        iid_draws=True,
    )


def particles(rng, n_sims):
    """1,000 draws resampled from 50 exact ones."""
    mu = rng.normal(size=n_sims)
    y = rng.normal(mu)[:, None]
    exact = rng.normal(y / 2, 0.5**0.5, (n_sims, 50))
    draws = np.take_along_axis(exact, rng.integers(50, size=(n_sims, 1000)), axis=1)
    return ranked(mu, draws, y, iid_draws=True)


def sparse_simplex(rng, n_sims):
    """Dirichlet(0.05), whose true values underflow, with ten multinomial counts."""
    truth = rng.dirichlet(np.full(4, 0.05), n_sims)
    y = rng.multinomial(10, truth)
    draws = np.array([rng.dirichlet(0.05 + row, DRAWS) for row in y])
    return ranked(truth, draws, y, iid_draws=True)


def simulate(rng, sd=1.0):
    mu = rng.normal(0, sd)
    return {"variables": {"mu": mu}, "generated": {"y": rng.normal(mu, 1, 3)}}


def fit(generated, rng, sd=1.0, first=0, coefficient=0.0, n_draws=DRAWS):
    y = generated["y"][first:]
    precision = len(y) + sd**-2
    return {"mu": y.sum() / precision + chain(rng, n_draws, coefficient) / np.sqrt(precision)}


def run(rng, n_sims, generator=None, backend=None, **options):
    generator, seed = generator or sbc.FunctionGenerator(simulate), int(rng.integers(2**62))
    datasets = sbc.generate_datasets(generator, n_sims, seed)
    return sbc.compute_sbc(datasets, backend or sbc.FunctionBackend(fit, True), n_jobs=1, **options)


def stopping(**fault):
    backend = sbc.FunctionBackend(fit, not fault.get("coefficient"), **fault)
    return lambda rng, n_sims: run(rng, n_sims, backend=backend, stop_early=True)


ROOT = np.linalg.cholesky([[1.0, 0.8], [0.8, 1.0]]).T


def simulate_pair(rng, n_obs):
    mu = rng.normal(size=2) @ ROOT
    return {"variables": {"mu": mu}, "generated": {"y": mu + rng.normal(size=(n_obs, 2)) @ ROOT}}


def fit_pair(generated, rng, fault):
    y, z = generated["y"], rng.normal(size=(DRAWS, 2))
    seen = {"prior only": y[:0], "one missing": y[1:]}.get(fault, y)
    z = z if fault == "uncorrelated" else z @ ROOT
    if fault == "non-monotone":
        u, knee = ndtr(z), np.where(y.mean(axis=0) > 0, 0.75, 0.25)
        z = ndtri(np.where(u < 0.5, 2 * u * knee, 1 - 2 * (1 - u) * (1 - knee)))
    bias = rng.normal(0, 0.3, 2) * (fault == "small bias")
    return {"mu": bias + seen.sum(axis=0) / (len(seen) + 1) + z / np.sqrt(len(seen) + 1)}


class StudyQuantities(sbc.DerivedQuantities):
    def __init__(self, fault):
        self.fault = fault

    def compute(self, variables, generated, *, rng):
        mu, y = variables["mu"], generated["y"]
        a, b = mu.T
        points = np.array([y.mean(axis=0), y[0], y[1]])[:, None]
        joint, first, second = -(((points - mu) @ np.linalg.inv(ROOT)) ** 2).sum(axis=-1)
        own = [a + b, a - b, first, second]
        if self.fault == "non-monotone":
            own = [a * y[:, 0].mean(), np.abs(a), np.where(a < 1, a, a - 5), np.sin(1 / a)]
        return {f"q{i}": values for i, values in enumerate([a * b, joint, *own])}


def study(fault, n_obs):
    """A scenario of `vignettes/mvn_test_quantities.py`, with its 8 quantities, stopping early."""
    generator = sbc.FunctionGenerator(simulate_pair, n_obs=n_obs)
    backend, dquants = sbc.FunctionBackend(fit_pair, True, fault=fault), StudyQuantities(fault)
    return lambda rng, n: run(rng, n, generator, backend, dquants=dquants, stop_early=True)


def rejection(rng, n_sims):
    return run(rng, n_sims, sbc.RejectionGenerator(sbc.FunctionGenerator(simulate), is_positive))


def is_positive(generated):
    return generated["y"][0] > 0


def log_marginal(sd):
    return lambda data: (data["y"].sum() ** 2 / (3 + sd**-2) - np.log(1 + 3 * sd**2)) / 2


def bayes_factor(rng, n_sims):
    mixture = sbc.MixtureGenerator([sbc.FunctionGenerator(simulate, sd=sd) for sd in (1, 3)])
    backends = [sbc.FunctionBackend(fit, True, sd=sd) for sd in (1, 3)]
    marginals = [log_marginal(1), log_marginal(3)]
    return run(
        rng, n_sims, mixture, sbc.BayesFactorBackend(backends, mixture, log_marginals=marginals)
    )


def one_model_of_two(rng, n_sims):
    return sbc.split_by_model(bayes_factor(rng, n_sims))[1]


def posterior(rng, n_sims):
    """Posterior SBC with one new point on 50, from a chain whose ESS is just over `n_sims`."""
    real, seed = {"y": rng.normal(size=50)}, int(rng.integers(2**62))
    sampler = sbc.FunctionBackend(fit, coefficient=0.8, n_draws=11 * n_sims)
    try:
        datasets = sbc.posterior_datasets(
            *(sampler, real, lambda truth, rng: rng.normal(truth["mu"], 1, 1)),
            *(lambda real, new: {"y": np.r_[real["y"], new]}, n_sims),
            seed=seed,
        )
    except sbc.InputError:  # this chain's ESS fell short
        return posterior(rng, n_sims)
    return sbc.compute_sbc(datasets, sbc.FunctionBackend(fit, True), n_jobs=1)


def weighted(n_draws, width=1.0, offset=0.0, scale=1.0):
    """Importance sampling from a normal proposal, in units of the posterior, or from the prior."""

    def scenario(rng, n_sims):
        mu, noise = rng.normal(size=n_sims), rng.normal(size=(n_sims, n_draws))
        y = rng.normal(mu[:, None], 1, (n_sims, 3))
        mean = y.sum(axis=1, keepdims=True) / 4
        draws = mean + (offset + width * noise) / 2 if width else noise
        fits = {"mu": draws, "log_weight": noise**2 / 2 - 2 * ((draws - mean) / scale) ** 2}
        return sbc.results_from_draws({"mu": mu}, fits, generated=y, iid_draws=True)

    return scenario


class Declared(sbc.Backend):
    """A density of the vector ``x``. `function(x, y)` returns its value and gradient."""

    def __init__(self, function, size):
        self.function, self.size = function, size

    def fit(self, generated, *, rng, cores):
        raise NotImplementedError

    def chain_target(self, generated):
        density = sbc.LogDensity(None, {"x": (self.size,)})
        return sbc.DensityTarget(
            density, value_and_gradient=lambda x: self.function(x, generated["y"])
        )


def chains(simulate, backend):
    def scenario(rng, n_sims):
        x, y = zip(*(simulate(rng) for _ in range(n_sims)), strict=True)
        return sbc.compute_sbc(
            sbc.Datasets({"x": x}, np.array(y)), backend, n_jobs=1, progress=False
        )

    return scenario


def simulate_funnel(rng):
    x = rng.normal(0, np.exp(log_sd := rng.normal(0, 1.5)))
    return [log_sd, x], rng.normal(x)


def funnel(x, y):
    pull = x[1] * np.exp(-2 * x[0])
    value = -(x[0] ** 2) / 4.5 - x[0] - pull * x[1] / 2 - (y - x[1]) ** 2 / 2
    return value, np.array([pull * x[1] - x[0] / 2.25 - 1, y - x[1] - pull])


def simulate_square(rng):
    return (x := rng.normal(0.5, 1, 1)), rng.normal(x[0] ** 2, 0.1)


def square(x, y):
    return -((x[0] - 0.5) ** 2) / 2 - 50 * (y - x[0] ** 2) ** 2, 0.5 - x + 200 * x * (y - x**2)


def metropolis(state, generated, rng, step):
    old, new = state["x"], state["x"] + step * rng.normal()
    change = square(new, generated["y"])[0] - square(old, generated["y"])[0]
    return {"x": new if np.log(rng.random()) < change else old}


def random_walk(step):
    kernel = partial(metropolis, step=step)
    return chains(simulate_square, sbc.KernelCheck(kernel, reverse=kernel, thin=2))


# Each with the number of simulations to try it at.
FROM_TRUTH = {
    "a funnel": (chains(simulate_funnel, sbc.FromTruth(Declared(funnel, 2))), 100),
    "two separate modes": (chains(simulate_square, sbc.FromTruth(Declared(square, 1))), 100),
    "Metropolis on those, with steps 100 times too small": (random_walk(0.001), 100),
    "Metropolis on those, with steps 30 times too large": (random_walk(3), 100),
}
WEIGHTED = {
    "300 draws from the prior": (weighted(300, width=0), 200),
    "300 from a proposal 2 times as wide": (weighted(300, width=2), 200),
    "300 from one 0.8 times as wide": (weighted(300, width=0.8), 200),
    "300 from one 0.5 times as wide": (weighted(300, width=0.5), 200),
    "300 from one off by 1 sd": (weighted(300, offset=1), 200),
    "20 from the prior": (weighted(20, width=0), 200),
    "wrong weights, for an sd 0.8 times the right one": (weighted(300, 2, scale=0.8), 200),
}
RIGHT = {
    "the normal model": (normal(), 100),
    "the normal model, few simulations": (normal(), 20),
    "10 means": (means(10), 200),
    "50 means with correlation 0.8": (means(50, correlation=0.8), 20),
    "counts, with a discrete variable": (counts, 200),
    "Dirichlet(0.05), which underflows": (sparse_simplex, 200),
    "1,000 draws resampled from 50": (particles, 200),
    "MCMC, ESS 33%, data barely inform": (mcmc(0.5, noise_sd=100), 400),
    "MCMC, ESS 5%, data barely inform": (mcmc(0.9, noise_sd=100), 400),
    "MCMC, ESS 1%, data barely inform": (mcmc(0.98, noise_sd=100), 400),
    "MCMC, ESS 5%, `thin_ranks=1`": (mcmc(0.9, noise_sd=100, thin_ranks=1), 200),
    "MCMC, antithetic": (mcmc(-0.95), 400),
    "MCMC, 30 means, ESS 11%": (mcmc(0.8, 30, draws=500), 30),
    "MCMC, 30 means that share a slow drift": (mcmc(0, 30, draws=500, slow=0.1), 30),
    "`stop_early`": (stopping(), 200),
    "`RejectionGenerator`": (rejection, 100),
    "a Bayes factor": (bayes_factor, 100),
    "`split_by_model`": (one_model_of_two, 100),
    "posterior SBC, `n_sims` near the ESS": (posterior, 100),
}
WRONG = {
    "a flat prior": (normal(prior_sd=np.inf), 90),
    "prior sd 3 for 1": (normal(prior_sd=3), 100),
    "returns the prior": (normal(first=3), 35),
    "one of ten variables ignores its datum": (means(10, first_ignores_its_datum), 80),
    "the first of 3 observations is ignored": (normal(first=1), 130),
    "27 of 30 observations are ignored": (normal(30, first=27), 140),
    "one of ten off by ±0.25 sd, by the sign of another's datum": (
        means(10, first_is_off(lambda z: 0.25 * np.sign(z))),
        800,
    ),
    "one of ten off by 1 sd where another's datum is in its top 5%": (
        means(10, first_is_off(lambda z: z > 1.645)),
        1000,
    ),
    "200 elements share a bias of 0.1 sd": (means(200, lambda m, sd, y: (m + 0.1 * sd, sd)), 20),
    "200 elements share an sd 0.9 times the right one": (
        means(200, lambda m, sd, y: (m, 0.9 * sd)),
        20,
    ),
    "MCMC, ESS 5%, sd 0.5 times the right one": (mcmc(0.9, scale=0.5), 100),
    "MCMC, ESS 2%, sd 0.5 times the right one": (mcmc(0.96, scale=0.5), 100),
    "MCMC, ESS 2%, sd 2 times the right one": (mcmc(0.96, scale=2), 100),
}
