import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import sbcframe as sbc

pytestmark = pytest.mark.engine
cmdstanpy = pytest.importorskip("cmdstanpy")
if cmdstanpy.cmdstan_version() is None:
    pytest.skip("CmdStan was not found", allow_module_level=True)

from sbcframe_backends.stan import StanBackend  # noqa: E402
from sbcframe_backends.stan.priors import doubtful_priors  # noqa: E402

COUNTS = Path(__file__).parent / "stan" / "counts.stan"
FIXED = {"N": 4, "a": 3, "limit": np.inf, "jitters": 0}
DATA = {"y": np.array([0, 3, 1, 2]), "kinds": np.array([4, 0, 2]), "spare": 0}
ALPHA, WIDTHS = np.array([1, 2, 3]), np.array([[1], [2]])
SHORT = {"chains": 1, "iter_warmup": 100, "iter_sampling": 200}


def backend(method="sample", data=None, **options):
    return StanBackend(COUNTS, method, data=FIXED | (data or {}), cpp_options={"O": 0}, **options)


def estimate(stan, generated=DATA, fitted=DATA):
    rng = np.random.default_rng(1)
    return stan.log_marginal_likelihood(stan.fit(fitted, rng=rng, cores=1), generated, rng=rng)


def exact(data, a=3, limit=np.inf):
    y, kinds = data["y"], data["kinds"]
    shape, rate = a + y.sum(), 2 + len(y)
    poisson = special.gammaln(shape) - special.gammaln(a) - special.gammaln(y + 1).sum()
    poisson += a * np.log(2) - shape * np.log(rate) + stats.gamma.logcdf(limit * rate, shape)
    return poisson + stats.dirichlet_multinomial.logpmf(kinds, ALPHA, kinds.sum())


def simulate(rng, a=3):
    rate, shares = rng.gamma(a, 1 / 2), rng.dirichlet(ALPHA)
    scales = rng.exponential(WIDTHS, (2, 3))
    return {
        "variables": {"rate": rate, "shares": shares, "scales": scales},
        "generated": {"y": rng.poisson(rate, 4), "kinds": rng.multinomial(6, shares), "spare": 0},
    }


def prior_draws(n):
    made = sbc.generate_datasets(sbc.FunctionGenerator(simulate), n, seed=1)
    return {name: np.array(values) for name, values in made.variables.items()}


def quantity(stan, variables):
    dquants = pickle.loads(pickle.dumps(stan.log_lik()))
    return dquants.compute(variables, DATA, rng=np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.parametrize("limit", [np.inf, 2])
def test_bridge_sampling_is_right_and_survives_rejections(limit):
    stan = backend(data={"limit": limit}, inits={"rate": 1}, iter_warmup=200)
    assert estimate(stan) == pytest.approx(exact(DATA, limit=limit), abs=0.1)


@pytest.mark.slow
def test_the_density_is_exact_on_the_unconstrained_scale():
    density = backend().model_density(DATA)
    assert density.has_constants
    assert density.shapes == {"rate": (), "shares": (2,), "scales": (6,)}
    points = np.zeros((3, 9))
    points[:, 0] = [-1, 0, 2]
    rate = np.exp(points[:, 0])
    expected = stats.gamma.logpdf(rate, 3, scale=1 / 2) + np.log(rate)
    expected += stats.poisson.logpmf(DATA["y"], rate[:, None]).sum(axis=1)
    expected += stats.dirichlet.logpdf(np.full(3, 1 / 3), ALPHA) + np.log(3**0.5 / 27)
    expected += stats.multinomial.logpmf(DATA["kinds"], 6, np.full(3, 1 / 3))
    expected += 3 * stats.expon.logpdf(1, scale=WIDTHS).sum()
    np.testing.assert_allclose(density(points), expected, rtol=1e-12)


@pytest.mark.slow
def test_only_the_rejected_points_have_no_density():
    points = np.random.default_rng(1).normal(size=(20, 9))
    expected = np.where(points[:, 0] > np.log(2), -np.inf, backend().model_density(DATA)(points))
    assert np.isinf(expected).any()
    density = pickle.loads(pickle.dumps(backend(data={"limit": 2}).model_density(DATA)))
    np.testing.assert_array_equal(density(points), expected)


@pytest.mark.slow
@pytest.mark.parametrize("cores", [1, 2])
def test_keeping_unconstrained_draws_changes_no_draw(cores, monkeypatch):
    stan = backend(**SHORT | {"chains": 3, "thin": 2})
    kept = stan.fit(DATA, rng=np.random.default_rng(1), cores=cores)
    np.testing.assert_allclose(np.exp(kept.unconstrained["rate"]), kept.draws["rate"], rtol=1e-12)
    monkeypatch.setattr(StanBackend, "_obstacle_to_bridging", lambda _: "an obstacle")
    plain = stan.fit(DATA, rng=np.random.default_rng(1), cores=cores)
    assert plain.unconstrained is None
    assert plain.draws == kept.draws


@pytest.mark.slow
def test_a_program_without_parameters_is_evaluated_exactly():
    stan = StanBackend(COUNTS.with_name("regression.stan"), cpp_options={"O": 0}, **SHORT)
    data, rng = {"K": 0, "y": [0.5, -1]}, np.random.default_rng(1)
    expected = pytest.approx(stats.norm.logpdf(data["y"]).sum(), rel=1e-12)
    assert estimate(stan, data, data) == expected
    assert stan.model_density(data)(np.empty((1, 0)))[0] == expected
    compute, variables = stan.log_lik().compute, {"model": np.zeros(2)}
    assert list(compute(variables, data, rng=rng)["log_density"]) == [expected] * 2
    with pytest.raises(sbc.InputError, match=r"\(beta\), but got none"):
        compute(variables, data | {"K": 1}, rng=rng)


@pytest.mark.slow
def test_bayes_factors_of_stan_programs_are_right():
    mixture = sbc.MixtureGenerator([sbc.FunctionGenerator(simulate, a=a) for a in (2, 6)])
    both = sbc.BayesFactorBackend([backend(data={"a": a}, **SHORT) for a in (2, 6)], mixture)
    datasets = sbc.generate_datasets(mixture, 6, seed=1)
    found = sbc.compute_sbc(datasets, both, n_jobs=1).backend_diagnostics
    expected = [special.expit(exact(data, 6) - exact(data, 2)) for data in datasets.generated]
    np.testing.assert_allclose(found["m1.prob"], expected, atol=0.15)


@pytest.mark.slow
def test_a_density_that_was_not_sampled_is_refused():
    with pytest.raises(sbc.InputError, match="transformed data are random"):
        estimate(backend(data={"jitters": 1}, **SHORT))
    with pytest.raises(sbc.InputError, match="other data"):
        estimate(backend(**SHORT), DATA | {"y": DATA["y"] + 1})


def test_approximations_and_doubtful_priors_are_refused(tmp_path):
    rng = np.random.default_rng(0)
    with pytest.raises(sbc.InputError, match="needs posterior draws"):
        backend("laplace").log_marginal_likelihood(None, DATA, rng=rng)
    file = tmp_path / "half.stan"
    file.write_text(
        COUNTS.read_text().replace("exponential_lpdf(scales[k] |", "normal_lpdf(scales[k] | 0,")
    )
    with pytest.raises(sbc.InputError, match=r"for scales\..*has_constants=True"):
        StanBackend(file).log_marginal_likelihood(None, DATA, rng=rng)
    vouched = StanBackend(file, has_constants=True)
    with pytest.raises(sbc.InputError, match="declares the data N"):
        vouched.log_marginal_likelihood(None, DATA, rng=rng)
    assert sbc.hash_content(vouched) != sbc.hash_content(StanBackend(file))


@pytest.mark.parametrize("has_constants", [False, True])
@pytest.mark.parametrize(
    "line",
    ["x ~ normal(0, 1);", "target += normal_lupdf(x | 0, 1);", "target += poisson_lupmf(1 | x);"],
)
def test_a_line_that_drops_constants_is_named(tmp_path, line, has_constants):
    file = tmp_path / "m.stan"
    harmless = '/* x ~ a\n */ print("~ /*"); // normal_lupdf "\nprint("//");'
    file.write_text(f"parameters {{ real x; }} model {{ {harmless}\n  {line}\n/* */ }}")
    stan = StanBackend(file, has_constants=has_constants)
    with pytest.raises(sbc.InputError, match=rf"(?s)line 4 .* {re.escape(line)}\n.*target \+="):
        stan.log_marginal_likelihood(None, {}, rng=np.random.default_rng(0))


def test_constants_dropped_in_an_included_function_are_found(tmp_path):
    (tmp_path / "f.stan").write_text("void f_lp(real x) { x ~ std_normal(); }")
    file = tmp_path / "m.stan"
    file.write_text("functions {\n#include f.stan\n} parameters { real x; } model { f_lp(x); }")
    with pytest.raises(sbc.InputError, match="x ~ std_normal"):
        StanBackend(file).log_marginal_likelihood(None, {}, rng=np.random.default_rng(0))


def test_a_unit_vector_is_refused_whatever_is_vouched(tmp_path):
    file = tmp_path / "m.stan"
    file.write_text("parameters { unit_vector[2] x; } model { target += -log(2 * pi()); }")
    stan = StanBackend(file, has_constants=True)
    with pytest.raises(sbc.InputError, match="unit_vector"):
        stan.log_marginal_likelihood(None, {}, rng=np.random.default_rng(0))


NORMAL = "target += normal_lpdf(x | 0, 1);"
HALF_NORMAL = "target += normal_lpdf(x | 0, fmax(1, 2)) - normal_lccdf(0 | 0, fmax(1, 2));"


@pytest.mark.parametrize(
    ("declaration", "model", "normalised"),
    [
        ("real x", NORMAL, True),
        ("real x", "target += std_normal_lpdf(x);", True),
        ("real<offset=1, multiplier=2> x", "target += cauchy_lpdf(x | 0, 1);", True),
        (
            "real<lower=0.0> x, z",
            "target += gamma_lpdf(x | 1, 1); target += exponential_lpdf(z | x);",
            True,
        ),
        ("real<lower=0> x", HALF_NORMAL, True),
        ("real<lower=-1, upper=K> x", "target += uniform_lpdf(x | -1, K);", True),
        ("real<lower=0, upper=1> x", "target += beta_lpdf(x | 1, 1);", True),
        ("matrix[K, 2] x", "target += std_normal_lpdf(to_vector(x));", True),
        (
            "array[K] simplex[2] x",
            "for (k in 1:K) { target += dirichlet_lpdf(x[k] | [1, 2]'); }",
            True,
        ),
        ("real x", f"target += poisson_log_lpmf(K | x); // {NORMAL}", False),
        ("real x", f'print("; {NORMAL}");', False),
        ("real x", "target += normal_lpdf(1 + x | 0, 1);", False),
        ("real x", NORMAL * 2, False),
        ("real x", "target += von_mises_lpdf(x | 0, 1);", False),
        ("real x", f"if (K) {NORMAL}", False),
        ("real<lower=0, upper=9> x", "if (K) { target += uniform_lpdf(x | 0, 9); }", False),
        ("real x", f"for (k in 1:K) {{ {NORMAL} }}", False),
        ("real x", "target += normal_lpdf(x | 0, 1) * inv(2);", False),
        ("real<lower=0> x", NORMAL, False),
        ("real x", HALF_NORMAL, False),
        ("real<upper=0> x", HALF_NORMAL, False),
        ("real<lower=1> x", HALF_NORMAL, False),
        ("real<lower=0, upper=1> x", HALF_NORMAL, False),
        ("real<upper=1, lower=0> x", HALF_NORMAL, False),
        ("vector<lower=0>[K] x", HALF_NORMAL, False),
        ("array[K] real<lower=0> x", HALF_NORMAL, False),
        ("real<lower=0> x", "target += normal_lpdf(x | 1, 1) - normal_lccdf(0 | 0, 1);", False),
        (f"array[{'K + ' * 17}K] real<lower=0> x", NORMAL, False),
        ("real<lower=1> x", "target += gamma_lpdf(x | 2, 1);", False),
        ("real<lower=0, upper=5> x", "target += exponential_lpdf(x | 1);", False),
        ("real<lower=0, upper=5> x", "target += poisson_lpmf(K | x);", False),
        ("real<lower=0, upper=1> x", "target += normal_lpdf(logit(x) | 0, 1);", False),
        ("real<lower=0, upper=1> x", "real z = logit(x); target += std_normal_lpdf(z);", False),
        ("vector[K] x", "target += normal_lpdf(x[1] | 0, 1);", False),
        ("vector[K] x", "for (k in 2:K) target += normal_lpdf(x[k] | x[k - 1], 1);", False),
        ("ordered[K] x", NORMAL, False),
        ("sum_to_zero_vector[K] x", NORMAL, False),
        ("simplex[K] x", "", False),
        ("tuple(real, real<lower=0>) x", "target += normal_lpdf(x.1 | 0, 1);", False),
    ],
)
def test_only_priors_that_integrate_to_one_are_accepted(tmp_path, declaration, model, normalised):
    file = tmp_path / "m.stan"
    file.write_text(f"data {{ int K; }} parameters {{ {declaration}; }} model {{ {model}\n}}")
    program = StanBackend(file).program
    assert doubtful_priors(program.canonical, program.parameters) == ([] if normalised else ["x"])


@pytest.mark.slow
def test_log_lik_sums_the_programs_own():
    variables = prior_draws(5)
    expected = stats.poisson.logpmf(DATA["y"], variables["rate"][:, None]).sum(axis=1)
    variables["scales"][0, 1, 2], expected[0] = -1, -np.inf
    found = quantity(backend(), variables)
    assert list(found) == ["log_lik"]
    np.testing.assert_allclose(found["log_lik"], expected, rtol=1e-12)
    del variables["shares"]
    with pytest.raises(sbc.InputError, match=r"\(rate, shares, .*but got rate, scales\."):
        quantity(backend(), variables)


@pytest.mark.slow
def test_without_that_output_the_quantity_is_the_joint_density():
    stan, variables = backend(), prior_draws(5)
    del stan.program.generated_quantities["log_lik"]  # saves compiling another program
    rate, shares, scales = variables.values()
    expected = stats.gamma.logpdf(rate, 3, scale=1 / 2) + stats.dirichlet.logpdf(shares.T, ALPHA)
    expected += stats.expon.logpdf(scales, scale=WIDTHS).sum(axis=(1, 2))
    expected += stats.poisson.logpmf(DATA["y"], rate[:, None]).sum(axis=1)
    expected += stats.multinomial.logpmf(DATA["kinds"], 6, shares)
    shares[1], scales[3, 0, 1], rate[4], expected[[1, 3, 4]] = 0.5, -1, np.inf, -np.inf
    np.testing.assert_allclose(quantity(stan, variables)["log_density"], expected, rtol=1e-10)


@pytest.mark.slow
def test_a_run_ranks_log_lik_and_names_data_that_are_only_declared():
    stan = backend(**SHORT)
    datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulate), 30, seed=1)
    results = sbc.compute_sbc(datasets, stan, dquants=stan.log_lik(), n_jobs=1)
    assert results.check(0.001).status != "fail"
    assert results.stats.query("variable == 'log_lik'")["rank"].nunique() > 8
    assert set(results.backend_diagnostics["unused_data"]) == {"spare"}
    assert sbc.hash_content(stan.log_lik()) != sbc.hash_content(backend(data={"a": 1}).log_lik())
