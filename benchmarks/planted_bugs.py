"""Models with one bug each, and the simulators that they should have matched."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import special, stats

import sbcframe as sbc

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(30, 2)), np.arange(30) % 6
BIG_X, BIG_GROUP = RNG.normal(size=(8000, 5)), np.arange(8000) % 50
SLIPPED = (BIG_GROUP + 1) % 50


@dataclass(frozen=True)
class Bug:
    """`n_sims` are enough for several disjoint runs at 80% power. `log_lik` is vectorised."""

    name: str
    engine: str
    simulate: Callable
    log_lik: Callable
    model: object
    n_sims: int

    def datasets(self, n_sims):
        def simulate(rng):
            return dict(zip(["variables", "generated"], self.simulate(rng), strict=True))

        return sbc.generate_datasets(sbc.FunctionGenerator(simulate), n_sims, seed=1)

    def dquants(self):
        return sbc.derived_quantities({"log_lik": self.log_lik}, vectorized=True)

    def backend(self, folder):
        """Return the engine's backend, with its default settings."""
        if self.engine == "Stan":
            from sbcframe_backends.stan import StanBackend

            Path(folder, "model.stan").write_text(self.model)
            return StanBackend(Path(folder, "model.stan"))
        if self.engine == "PyMC":
            import pymc as pm

            from sbcframe_backends.pymc import PyMCBackend

            with pm.Model() as model:
                self.model(pm)
            return PyMCBackend(model)
        from sbcframe_backends.numpyro import NumPyroBackend

        return NumPyroBackend(self.model)


def sample(name, distribution, *arguments, shape=(), **options):
    import numpyro

    made = getattr(numpyro.distributions, distribution)(*arguments)
    return numpyro.sample(name, made.expand(shape) if shape else made, **options)


def ordered_simplex(rng):
    x = np.sort(rng.dirichlet([2] * 4))
    return {"v": np.log(x[1:] / x[0]), "x": x}, {"y": rng.multinomial(10, x)}


SIMPLEX = """
data { array[4] int y; }
parameters { positive_ordered[3] v; }
transformed parameters { vector[4] x = softmax(append_row(0, v)); }
model {
  target += sum(v) - 3 * log1p(sum(exp(v)));  // 4 is right
  x ~ dirichlet(rep_vector(2, 4));
  y ~ multinomial(x);
}
"""


def counts_mixture(rng):
    mu, theta = rng.normal(3, 1, 2), rng.random()
    return {"mu": mu, "theta": theta}, {"y": rng.poisson(np.exp(mu[1 * (rng.random(50) > theta)]))}


def counts_mixture_log_lik(y, mu, theta):
    parts = stats.poisson.logpmf(y, np.exp(mu[..., None]))
    return np.logaddexp(
        np.log(theta[:, None]) + parts[:, 0], np.log1p(-theta[:, None]) + parts[:, 1]
    ).sum(1)


MIXTURE = """
data { array[50] int y; }
parameters { vector[2] mu; real<lower=0, upper=1> theta; }
model {
  mu ~ normal(3, 1);
  // All observations come from one component, where each should choose its own.
  target += log_mix(theta, poisson_log_lpmf(y | mu[1]), poisson_log_lpmf(y | mu[2]));
}
"""


def regression(rng):
    beta, sigma = rng.normal(size=2), rng.lognormal(0.5, 0.5)
    return {"beta": beta, "sigma": sigma}, {"X": X, "y": rng.normal(X @ beta, sigma)}


def regression_log_lik(y, beta, sigma):
    return stats.norm.logpdf(y, beta @ X.T, sigma[:, None]).sum(1)


SKIPS_ROWS = """
data { matrix[30, 2] X; vector[30] y; }
parameters { vector[2] beta; real<lower=0> sigma; }
model {
  beta ~ std_normal();
  sigma ~ lognormal(0.5, 0.5);
  for (n in 1:30) y[n] ~ normal(X[max(n, 3)] * beta, sigma);  // X[n] is right
}
"""


def rates(rng):
    rate = rng.gamma(3, 2, 3)
    return {"rate": rate}, {"y": rng.poisson(4 * rate)}


def rates_log_lik(y, rate):
    return stats.poisson.logpmf(y, 4 * rate).sum(1)


def rate_for_scale(pm):
    pm.Poisson("y", 4 * pm.Gamma("rate", 3, 2, shape=3), observed=np.zeros(3, int))


def groups(rng):
    mu, tau, z = rng.normal(), abs(rng.normal()), rng.normal(size=6)
    return {"mu": mu, "tau": tau, "z": z}, {"y": rng.normal(mu + tau * z[GROUP], 2)}


def groups_log_lik(y, mu, tau, z):
    return stats.norm.logpdf(y, mu[:, None] + tau[:, None] * z[:, GROUP], 2).sum(1)


def wrong_hyperprior(pm):
    effects = pm.HalfNormal("tau", 2) * pm.Normal("z", shape=6)  # 1 is right
    pm.Normal("y", pm.Normal("mu") + effects[GROUP], 2, observed=np.zeros(30))


def forgotten_prior(pm):
    sigma = pm.LogNormal("sigma", 0.5, 0.5)
    pm.Normal("y", X @ pm.Flat("beta", shape=2), sigma, observed=np.zeros(30))


def index_slip(y):
    effects = sample("tau", "HalfNormal", 1) * sample("z", "Normal", shape=(6,))
    # With the groups counted from 1, JAX clips the last index without a word.
    sample("y", "Normal", sample("mu", "Normal") + effects[(GROUP + 1).clip(0, 5)], 2, obs=y)


def log_scale(rng):
    variables, generated = regression(rng)
    return variables | {"u": np.log(variables["sigma"])}, generated


def missing_jacobian(y):
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions

    u = numpyro.sample("u", distributions.Normal().mask(False))
    sigma = numpyro.deterministic("sigma", jnp.exp(u))
    numpyro.factor("prior", distributions.LogNormal(0.5, 0.5).log_prob(sigma))  # + u is right
    sample("y", "Normal", X @ sample("beta", "Normal", shape=(2,)), sigma, obs=y)


def two_normals(rng):
    mu, weight = rng.normal([-2, 2]), rng.beta(2, 4)
    return {"mu": mu, "weight": weight}, {"y": rng.normal(mu[1 * (rng.random(30) > weight)])}


def two_normals_log_lik(y, mu, weight):
    weights = np.stack([weight, 1 - weight], axis=1)[..., None]
    return special.logsumexp(stats.norm.logpdf(y, mu[..., None]), 1, weights).sum(1)


def swapped_weights(y):
    import jax.numpy as jnp
    from numpyro import distributions

    mu, weight = sample("mu", "Normal", np.array([-2.0, 2])), sample("weight", "Beta", 2, 4)
    which = distributions.Categorical(jnp.array([1 - weight, weight]))  # the other way is right
    sample("y", "MixtureSameFamily", which, distributions.Normal(mu), obs=y)


BUGS = [
    Bug("wrong Jacobian", "Stan", ordered_simplex, lambda y, x: np.log(x) @ y, SIMPLEX, 600),
    Bug("mixture of whole datasets", "Stan", counts_mixture, counts_mixture_log_lik, MIXTURE, 100),
    Bug("index slip in 2 of 30 rows", "Stan", regression, regression_log_lik, SKIPS_ROWS, 1000),
    Bug("rate for scale", "PyMC", rates, rates_log_lik, rate_for_scale, 100),
    Bug("wrong hyperprior", "PyMC", groups, groups_log_lik, wrong_hyperprior, 1200),
    Bug("forgotten prior", "PyMC", regression, regression_log_lik, forgotten_prior, 1200),
    Bug("index slip in the groups", "NumPyro", groups, groups_log_lik, index_slip, 200),
    Bug("missing Jacobian", "NumPyro", log_scale, regression_log_lik, missing_jacobian, 2000),
    Bug(
        "swapped mixture weights", "NumPyro", two_normals, two_normals_log_lik, swapped_weights, 100
    ),
]


def big_logistic(rng, rows):
    tau, z, beta = rng.gamma(4, 1 / 8), rng.normal(size=50), rng.normal(0, 0.5, 5)
    y = rng.binomial(1, special.expit(BIG_X @ beta + tau * z[BIG_GROUP]))[:rows]
    return {"tau": tau, "z": z, "beta": beta}, {
        "X": BIG_X[:rows],
        "group": SLIPPED[:rows] + 1,
        "y": y,
    }


def big_log_lik(y, tau, z, beta):
    logits = beta @ BIG_X[: len(y)].T + tau[:, None] * z[:, BIG_GROUP[: len(y)]]
    return logits @ y - np.logaddexp(0, logits).sum(1)


# In each, the groups are counted from the wrong number, so each gets the next one's effect.
BIG_STAN = """
data { matrix[2000, 5] X; array[2000] int group; array[2000] int y; }
parameters { real<lower=0> tau; vector[50] z; vector[5] beta; }
model {
  tau ~ gamma(4, 8);
  z ~ std_normal();
  beta ~ normal(0, 0.5);
  y ~ bernoulli_logit_glm(X, tau * z[group], beta);
}
"""


def big_pymc(pm):
    effects = pm.Gamma("tau", 4, 8) * pm.Normal("z", shape=50)
    logits = BIG_X @ pm.Normal("beta", 0, 0.5, shape=5) + effects[SLIPPED]
    pm.Bernoulli("y", logit_p=logits, observed=np.zeros(8000, int))


def big_numpyro(y):
    effects = sample("tau", "Gamma", 4, 8) * sample("z", "Normal", shape=(50,))
    logits = BIG_X @ sample("beta", "Normal", 0, 0.5, shape=(5,)) + effects[SLIPPED]
    sample("y", "BernoulliLogits", logits, obs=y)


def big(engine, model, rows):
    simulate = partial(big_logistic, rows=rows)
    return Bug(f"index slip, {rows:,} rows", engine, simulate, big_log_lik, model, 16)


# Each is large enough for a fit to take over 2 s.
BIG_BUGS = [
    big("Stan", BIG_STAN, 2000),
    big("PyMC", big_pymc, 8000),
    big("NumPyro", big_numpyro, 8000),
]
