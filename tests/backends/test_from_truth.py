"""One non-centred model, checked from the truth in each engine."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sbcframe as sbc

pytestmark = pytest.mark.engine
STRICT = 1e-4
LOG_LIK = sbc.derived_quantities(
    {"log_lik": lambda y, tau, z: -0.5 * ((y - tau[:, None] * z) ** 2).sum(axis=1)}, vectorized=True
)


def simulate(rng, without=()):
    tau, z, shares = abs(rng.normal()), rng.normal(size=3), rng.dirichlet([2, 3])
    variables = {"tau": tau, "z": z, "shares": shares, "theta": tau * z}
    variables = {name: value for name, value in variables.items() if name not in without}
    return {"variables": variables, "generated": {"y": rng.normal(tau * z)}}


def datasets(n_sims, without=(), **data):
    made = sbc.generate_datasets(sbc.FunctionGenerator(simulate, without=without), n_sims, seed=1)
    data = {"sd": 1.0, "slip": 0.0, "largest_tau": 100.0} | data
    return sbc.Datasets(made.variables, [each | data for each in made.generated])


def run(backend, datasets, **options):
    return sbc.compute_sbc(datasets, sbc.FromTruth(backend), **{"n_jobs": 1} | options)


def flat(text):
    return " ".join(str(text).split())


def stan_backend():
    cmdstanpy = pytest.importorskip("cmdstanpy")
    if cmdstanpy.cmdstan_version() is None:
        pytest.skip("CmdStan was not found")
    from sbcframe_backends.stan import StanBackend

    return StanBackend(Path(__file__).parent / "stan" / "groups.stan")


def numpyro_backend():
    numpyro = pytest.importorskip("numpyro")
    from sbcframe_backends.numpyro import NumPyroBackend

    dist = numpyro.distributions

    def model(y, sd, slip, largest_tau):
        tau = numpyro.sample("tau", dist.TruncatedNormal(0, 1, low=0, high=largest_tau))
        z = numpyro.sample("z", dist.Normal().expand([3]))
        numpyro.sample("shares", dist.Dirichlet(np.array([2.0, 3])))
        theta = numpyro.deterministic("theta", (tau + slip) * z)
        numpyro.sample("y", dist.Normal(theta, sd), obs=y)

    return NumPyroBackend(model)


def pymc_backend():
    pm = pytest.importorskip("pymc")
    from sbcframe_backends.pymc import PyMCBackend

    with pm.Model() as model:
        tau = pm.TruncatedNormal("tau", 0, 1, lower=0, upper=pm.Data("largest_tau", 100.0))
        z = pm.Normal("z", shape=3)
        pm.Dirichlet("shares", [2, 3])
        theta = pm.Deterministic("theta", (tau + pm.Data("slip", 0.0)) * z)
        pm.Normal("y", theta, pm.Data("sd", 1.0), observed=np.zeros(3))
    return PyMCBackend(model)


def blackjax_backend(inverse=True):
    pytest.importorskip("blackjax")
    import jax
    import jax.numpy as jnp

    from sbcframe_backends.blackjax import BlackJAXBackend

    def to_variables(position, data):
        tau = data["largest_tau"] * jax.nn.sigmoid(position["u"]["tau"])
        share, z = jax.nn.sigmoid(position["u"]["share"]), position["z"]
        theta = (tau + data["slip"]) * z
        return {"tau": tau, "z": z, "shares": jnp.array([share, 1 - share]), "theta": theta}

    def to_position(variables, data):
        u = {"tau": variables["tau"] / data["largest_tau"], "share": variables["shares"][0]}
        return {"u": jax.tree.map(jax.scipy.special.logit, u), "z": variables["z"]}

    def logdensity(position, data):
        v, u = to_variables(position, data), position["u"]["tau"]
        squares = v["tau"] ** 2 + (v["z"] ** 2 + ((data["y"] - v["theta"]) / data["sd"]) ** 2).sum()
        jacobian = jax.nn.log_sigmoid(u) + jax.nn.log_sigmoid(-u)
        return jacobian - squares / 2 + jnp.log(v["shares"]) @ jnp.array([2, 3])

    start = {"u": {"tau": -4.0, "share": 0.0}, "z": np.zeros(3)}
    return BlackJAXBackend(
        logdensity, start, to_variables=to_variables, to_position=to_position if inverse else None
    )


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(make, marks=pytest.mark.xdist_group(make.__name__))
        for make in (stan_backend, numpyro_backend, pymc_backend, blackjax_backend)
    ],
)
def backend(request):
    return request.param()


def test_the_right_model_passes_and_a_wrong_likelihood_fails(backend):
    results = run(backend, sbc.bind_datasets(datasets(180), datasets(50, sd=0.4)), dquants=LOG_LIK)
    assert not results.errors
    assert results[:180].check(STRICT).status == "pass"
    assert results[180:].check().status == "fail"
    assert results[:180].backend_diagnostics["n_gradients"].mean() < 400


def test_what_needs_no_statistics_is_named_at_once(backend):
    slipped = run(backend, datasets(20, slip=1.0))
    assert (len(slipped), slipped.check().status) == (1, "fail")
    assert "an element of theta is" in flat(slipped)
    bounded = run(backend, datasets(20, largest_tau=0.3))
    assert bounded.check().status == "fail"
    assert "density is zero at the true values" in flat(bounded)
    assert "tau" in flat(bounded)
    with pytest.raises(sbc.InputError, match="Add z to the simulator's"):
        run(backend, datasets(20, without=["z"]))


@pytest.mark.slow
def test_workers_and_the_cache_give_the_same_chains(backend, tmp_path):
    here, there = run(backend, datasets(6)), run(backend, datasets(6), n_jobs=2, cache=tmp_path)
    pd.testing.assert_frame_equal(here.stats, there.stats)
    assert run(backend, datasets(7), cache=tmp_path).n_reused == 6


@pytest.mark.xdist_group("stan_backend")
def test_stan_ranks_random_generated_quantities_and_names_a_wrong_shape():
    made, rng = datasets(130), np.random.default_rng(1)
    coins = rng.binomial(1, made.variables["shares"][:, 0])
    results = run(stan_backend(), sbc.Datasets(made.variables | {"coin": coins}, made.generated))
    assert results.check(STRICT).outcomes["coin"] == "pass"
    with pytest.raises(sbc.InputError, match=r"do not fit groups\.stan.*variable name=z"):
        run(stan_backend(), sbc.Datasets(made.variables | {"z": coins}, made.generated))


@pytest.mark.xdist_group("stan_backend")
def test_stan_takes_a_simplex_that_was_rounded_but_no_other():
    made = datasets(5)
    shares = made.variables["shares"]
    for given, n_run in (shares.astype("f") + 1e-6, 5), (shares + 0.01, 1):
        truths = made.variables | {"shares": given}
        assert len(run(stan_backend(), sbc.Datasets(truths, made.generated))) == n_run


def test_numpyro_does_not_fail_truths_that_single_precision_puts_on_a_bound():
    numpyro = pytest.importorskip("numpyro")
    from sbcframe_backends.numpyro import NumPyroBackend, NumPyroGenerator

    def model(y=None):
        p = numpyro.sample("p", numpyro.distributions.Dirichlet(np.full(4, 0.1)))
        numpyro.sample("y", numpyro.distributions.Multinomial(10, p), obs=y)

    made = sbc.generate_datasets(NumPyroGenerator(model, ["y"]), 60, seed=1)
    verdict = run(NumPyroBackend(model), made).check()
    assert verdict.status == "inconclusive"
    assert "the true value of p is on a bound, up to rounding" in flat(verdict)


def test_blackjax_asks_for_the_inverse_of_its_transform():
    with pytest.raises(sbc.InputError, match="to_position="):
        run(blackjax_backend(inverse=False), datasets(2))


def test_emcee():
    pytest.importorskip("emcee")
    from sbcframe_backends.emcee import EmceeBackend

    def log_prob(position, generated, sd):
        tau, z = position["tau"], position["z"]
        squares = tau**2 + z @ z + (((generated["y"] - tau * z) / sd) ** 2).sum()
        return -squares / 2 if tau > 0 else -np.inf

    right, wrong = (
        EmceeBackend(partial(log_prob, sd=sd), {"tau": 1.0, "z": np.zeros(3)}) for sd in (1, 0.4)
    )
    made = datasets(200, without=["theta", "shares"])
    assert run(right, made, dquants=LOG_LIK).check(0.001).status == "pass"
    assert run(wrong, made[:80], dquants=LOG_LIK).check().status == "fail"


def test_numpyro_holds_discrete_sites_and_imputes():
    numpyro = pytest.importorskip("numpyro")
    from sbcframe_backends.numpyro import NumPyroBackend, NumPyroGenerator

    dist = numpyro.distributions

    def model(y, seen):
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("rows", 3):
            k = numpyro.sample("k", dist.Bernoulli(0.3), infer={"enumerate": "parallel"})
            numpyro.sample("y", dist.Normal(mu + 2 * k), obs=y, obs_mask=seen)

    data = {"y": np.zeros(3), "seen": np.array([True, False, True])}
    made = sbc.generate_datasets(NumPyroGenerator(model, ["y"], data), 150, seed=1)
    verdict = run(NumPyroBackend(model), made).check(STRICT)
    assert verdict.status == "pass"
    assert (verdict.outcomes["k[0]"], verdict.outcomes["y_unobserved[1]"]) == ("untested", "pass")
    assert "are untested: k." in flat(verdict)


def test_pymc_holds_discrete_variables_and_names_impossible_data():
    pm = pytest.importorskip("pymc")
    from sbcframe_backends.pymc import PyMCBackend, PyMCGenerator

    with pm.Model() as model:
        rate, k = pm.Gamma("rate", 2, 1), pm.Poisson("k", 2)
        pm.Poisson("y", rate + k, observed=np.zeros(3, int))
    made = sbc.generate_datasets(PyMCGenerator(model), 150, seed=1)
    made = sbc.bind_datasets(
        made,
        sbc.Datasets(
            made[0].variables, [{"y": np.array([1, -1, 0])}], made.var_attributes, made.dquants
        ),
    )
    results = run(PyMCBackend(model), made)
    assert results[:150].check().outcomes["k"] == "untested"
    assert results[:150].check(STRICT).outcomes["rate"] == "pass"
    assert "the log density of y is -inf" in flat(results)


@pytest.mark.slow
def test_bambi():
    bambi = pytest.importorskip("bambi")
    from sbcframe_backends.bambi import BambiBackend, BambiGenerator

    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"x": rng.normal(2, 1, 24), "g": list("abcd") * 6, "y": rng.normal(size=24)}
    )
    model = bambi.Model("y ~ x + (1|g)", table)
    made = sbc.generate_datasets(BambiGenerator(model), 220, seed=1)
    verdict = run(BambiBackend(model), made).check(STRICT, variables=["x", "sigma", "log_lik"])
    assert verdict.status == "pass"
