import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import signal, special

import sbcframe as sbc

N = 4


def normal_log_density(x, sd=1.0):
    return -0.5 * (x / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


@dataclasses.dataclass
class Normal(sbc.Generator):
    """y ~ normal(mu, 1), with mu ~ normal(centre, 1)."""

    centre: float = 0.0
    name: str = "mu"

    def __post_init__(self):
        def log_lik(y, **values):
            return normal_log_density(y - values[self.name][:, None]).sum(axis=1)

        self.dquants = sbc.derived_quantities({"log_lik": log_lik}, vectorized=True)

    def simulate(self, rng):
        mu = rng.normal(self.centre)
        return {"variables": {self.name: mu}, "generated": {"y": rng.normal(mu, 1, N)}}


class Null(sbc.Generator):
    dquants = sbc.derived_quantities(
        {"log_lik": lambda y: null_marginal({"y": y})}, vectorized=True
    )

    def simulate(self, rng):
        return {"variables": {}, "generated": {"y": rng.normal(size=N)}}


def null_marginal(generated):
    return normal_log_density(generated["y"]).sum()


@dataclasses.dataclass
class Conjugate(sbc.Backend):
    centre: float = 0.0
    name: str = "mu"
    layout: tuple = (1, 99)
    rho: float | None = None
    width: float = 1.0
    log_error: float = 0.0

    diagnostic_types = {"n_bad": sbc.CountDiagnostic("bad steps")}  # noqa: RUF012

    def __post_init__(self):
        self.iid_draws = self.rho is None

    def moments(self, y):
        return (self.centre + y.sum()) / (N + 1), (N + 1) ** -0.5

    def fit(self, generated, *, rng, cores):
        mean, sd = self.moments(generated["y"])
        noise, rho = rng.normal(size=self.layout), self.rho or 0
        noise[:, 1:] *= np.sqrt(1 - rho**2)
        return {self.name: mean + self.width * sd * signal.lfilter([1], [1, -rho], noise)}

    def diagnostics(self, fit, *, output, warnings):
        return {"n_bad": int(self.width != 1)}

    def log_marginal_likelihood(self, fit, generated, *, rng):
        mean, sd = self.moments(generated["y"])
        joint = normal_log_density(generated["y"] - mean).sum()
        joint += normal_log_density(mean - self.centre)
        return joint - normal_log_density(0, sd) + self.log_error


class Bridged(Conjugate):
    def log_marginal_likelihood(self, fit, generated, *, rng):
        def log_density(mu):
            log_lik = normal_log_density(generated["y"] - mu).sum(axis=1)
            return log_lik + normal_log_density(mu[:, 0] - self.centre) + self.log_error

        return sbc.bridge_sampling(fit["mu"][..., None], log_density, rng).log_marginal


def run(generators, backends, n_sims=400, prior_probs=None, log_marginals=None, **options):
    mixture = sbc.MixtureGenerator(generators, prior_probs)
    backend = sbc.BayesFactorBackend(backends, mixture, log_marginals=log_marginals)
    datasets = sbc.generate_datasets(mixture, n_sims, seed=1)
    results = sbc.compute_sbc(datasets, backend, **{"n_jobs": 1} | options)
    assert not results.errors
    return results


def against_null(backend, **options):
    return run([Null(), Normal()], [None, backend], log_marginals=[null_marginal, None], **options)


@pytest.fixture(scope="module")
def right():
    return against_null(Conjugate(), prior_probs=[0.3, 0.7])


def test_a_right_bayes_factor_passes(right):
    right.assert_calibrated(0.001)
    assert list(right.check().table["variable"]) == ["model", "mu", "log_lik"]
    tests = sbc.binary_calibration_tests(right, prior_probs={"model": 0.7}, alpha=0.001)
    assert tests["ok"].all()
    assert tests["exact"].all()
    assert right.context.n_bad_fits == 0


def test_the_model_has_exact_probabilities(right):
    y = np.array([data["y"] for data in right.datasets.generated])
    log_factor = 0.5 * y.sum(axis=1) ** 2 / (N + 1) - 0.5 * np.log(N + 1)
    expected = special.expit(log_factor + special.logit(0.7))
    np.testing.assert_allclose(sbc.binary_probabilities(right)["prob"], expected)
    np.testing.assert_allclose(right.backend_diagnostics["m1.prob"], expected)
    np.testing.assert_allclose(right.refit(3).probs[1], expected[3])
    assert (right.stats.query("variable == 'model'")["max_rank"] == 999).all()


def test_variables_and_quantities_follow_the_model(right):
    truth = right.datasets.variables
    assert abs(truth["model"].mean() - 0.7) < 0.1
    np.testing.assert_array_equal(np.isnan(truth["mu"]), truth["model"] == 0)
    y = np.array([data["y"] for data in right.datasets.generated])
    log_lik = normal_log_density(y - np.nan_to_num(truth["mu"])[:, None]).sum(axis=1)
    np.testing.assert_allclose(
        right.stats.query("variable == 'log_lik'")["simulated_value"], log_lik
    )
    draws = right.draws(0)
    np.testing.assert_array_equal(draws["mu"], np.where(draws["model"], draws["m1.mu"], np.nan))


def test_a_dropped_constant_fails_but_not_the_models_own_fit():
    results = against_null(Conjugate(log_error=1.5))
    assert results.check(0.001).outcomes["model"] == "fail"
    assert not sbc.binary_calibration_tests(results)["ok"].any()
    (part,) = sbc.split_by_model(results).values()
    part.assert_calibrated(0.001)


def test_a_bayes_factor_that_is_always_1_does_not_pass():
    results = run([Null(), Normal(2)], [None, Conjugate(2)], log_marginals=[lambda _: 0.0] * 2)
    assert results.check(0.001).table.set_index("variable")["ok"]["model"]
    assert results.check(0.001).outcomes["model"] == "fail"
    assert results.check(0.001, exclude="y").outcomes["log_lik"] == "fail"
    blind = results.check(0.001, variables="model", exclude="y")
    assert blind.status == "inconclusive"
    assert "same for every dataset" in str(blind)


@pytest.mark.parametrize(("log_error", "status"), [(0, "pass"), (-1.5, "fail")])
def test_bridge_sampled_marginals(log_error, status):
    results = against_null(Bridged(layout=(2, 200), log_error=log_error), n_sims=250)
    assert results.check(0.001).status == status


def test_the_split_finds_the_model_whose_fit_is_wrong():
    results = run([Normal(), Normal(1)], [Conjugate(), Conjugate(1, width=0.5)])
    parts = sbc.split_by_model(results)
    assert [part.check(0.001).status for part in parts.values()] == ["pass", "fail"]
    assert list(parts[1].check().table["variable"]) == ["mu", "log_lik"]
    assert parts[1].check().table["diagnosis"][0] == "too narrow"
    assert sum(part.context.n_sims for part in parts.values()) == len(results)
    assert "leaves out" not in repr(parts[0])
    assert "bad steps in model 1" in " ".join(repr(results).split())
    assert len(sbc.plot_ecdf_diff(parts).axes) == 2


def test_three_models_that_differ_in_chains_draws_and_variables():
    backends = [Conjugate(-1), Conjugate(0, "nu", (4, 500), 0.6), Conjugate(1, "mu", (3, 401), 0)]
    results = run([Normal(-1), Normal(0, "nu"), Normal(1)], backends, 300, [0.2, 0.3, 0.5])
    results.assert_calibrated(0.001)
    tests = sbc.binary_calibration_tests(results, alpha=0.01)
    assert list(tests["variable"]) == ["is_model[0]", "is_model[1]", "is_model[2]"]
    assert tests["ok"].all()
    for part in sbc.split_by_model(results).values():
        part.assert_calibrated(0.001)


def test_the_split_keeps_each_models_autocorrelation():
    backends = [Conjugate(0, "mu", (4, 500), 0), Conjugate(1, "mu", (4, 500), 0.6)]
    parts = sbc.split_by_model(run([Normal(), Normal(1)], backends, 60))
    ess = [part.stats.query("variable == 'mu'")["ess_bulk"].median() for part in parts.values()]
    np.testing.assert_allclose(ess, [2000, 2000 * 0.4 / 1.6], rtol=0.15)


@pytest.mark.parametrize("layout", [(4, 250), (1, 1000)])
def test_a_sticky_model_that_is_seldom_true_does_not_fail(layout):
    backends = [Conjugate(), Conjugate(5, "mu", layout, 0.998)]
    results = run([Normal(), Normal(5)], backends, 600, [0.6, 0.4])
    assert results.check(0.001).status != "fail"
    assert sbc.split_by_model(results)[1].check(0.001).status != "fail"
    assert "R-hat in model 1" in " ".join(repr(results).split())


def test_extreme_probabilities_pass():
    backends = [Conjugate(log_error=-1e6), Conjugate(60, log_error=-1e6)]
    results = run([Normal(), Normal(60)], backends, 200)
    assert set(results.backend_diagnostics["m1.prob"]) == {0, 1}
    results.assert_calibrated(0.001)
    assert sbc.binary_calibration_tests(results)["ok"].all()


@pytest.mark.slow
def test_workers_and_the_cache_change_nothing(right, tmp_path):
    options = {"n_sims": 20, "prior_probs": [0.3, 0.7], "cache": tmp_path}
    first = against_null(Conjugate(), n_jobs=2, **options)
    pd.testing.assert_frame_equal(first.stats, right[:20].stats)
    assert against_null(Conjugate(), **options).n_reused == 20
    assert against_null(Conjugate(log_error=1), **options).n_reused == 0
    first.save(tmp_path / "saved")
    loaded = sbc.split_by_model(sbc.Results.load(tmp_path / "saved"))
    pd.testing.assert_frame_equal(loaded[1].stats, sbc.split_by_model(first)[1].stats)


def sized(rng, size):
    variables = {"beta": rng.normal(size=size), "k": rng.integers(size), "fixed": 0.1}
    if size == 3:
        variables["latent"] = rng.normal()
    return {"variables": variables, "generated": {"y": 0.0}, "var_attributes": {"fixed": "hidden"}}


class SizedPrior(sbc.Backend):
    iid_draws = True

    def __init__(self, size, dtype):
        self.size, self.dtype = size, dtype

    def fit(self, generated, *, rng, cores):
        return {
            "beta": rng.normal(size=(99, self.size)),
            "k": rng.integers(self.size, size=99),
            "fixed": np.full(99, 0.1, self.dtype),
        }

    def posterior_cdf(self, fit, variables):
        return {"k": (variables["k"] / self.size, (variables["k"] + 1) / self.size)}

    def log_marginal_likelihood(self, fit, generated, *, rng):
        return 0.0


def test_shapes_dtypes_indices_and_variables_that_a_fit_leaves_out():
    generators = [sbc.FunctionGenerator(sized, size=size) for size in (2, 3)]
    generators[1].dquants = sbc.derived_quantities({"picked": lambda beta, k: beta[k]})
    results = run(generators, [SizedPrior(2, np.float32), SizedPrior(3, float)], 200)
    table = results.check(0.001, variables=["beta", "k", "picked", "fixed"]).table
    assert table["ok"].all()
    assert list(table["n_sims"]) == [200] * 6
    assert table["p_value"].isna().tolist() == [False] * 5 + [True]  # the constant always ties
    assert "latent" not in set(results.stats["variable"])
    part = sbc.split_by_model(results)[0]
    assert list(part.check().table["variable"]) == ["beta[0]", "beta[1]", "k"]
    assert (part.stats.query("variable == 'k'")["max_rank"] == 999).all()


@pytest.mark.parametrize(("assumed", "status"), [([0.2, 0.8], "pass"), ([0.5, 0.5], "fail")])
def test_existing_datasets(assumed, status):
    parts = [sbc.generate_datasets(Normal(centre), 400, seed=2) for centre in (0, 1)]
    datasets = sbc.mix_datasets(parts, [0.2, 0.8])
    for i, k in enumerate(datasets.variables["model"][:20]):
        np.testing.assert_array_equal(datasets.generated[i]["y"], parts[k].generated[i]["y"])
        assert datasets.variables["mu"][i] == parts[k].variables["mu"][i]
    backend = sbc.BayesFactorBackend([Conjugate(), Conjugate(1)], datasets, prior_probs=assumed)
    assert sbc.compute_sbc(datasets, backend, n_jobs=1).check(0.001).status == status


def test_the_backend_keeps_the_contract():
    mixture = sbc.MixtureGenerator([Normal(), Normal(1)])
    backend = sbc.BayesFactorBackend([Conjugate(), Conjugate(1, "mu", (2, 500), 0.3)], mixture)
    sbc.testing.check_backend(backend, mixture)


PAIR = sbc.MixtureGenerator([Null(), Normal()])
PLAIN = sbc.FunctionBackend(lambda generated, rng: {"mu": rng.normal(size=9)})
UNMIXED = sbc.generate_datasets(Normal(), 3, seed=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sbc.MixtureGenerator(Normal()), "must be a list"),
        (lambda: sbc.MixtureGenerator([Normal()]), "at least two"),
        (lambda: sbc.MixtureGenerator([Null(), Normal()], [0.5, 0.6]), "add up to 1"),
        (lambda: sbc.MixtureGenerator([Null(), Normal(name="model")]), "Rename"),
        (lambda: sbc.mix_datasets([UNMIXED, UNMIXED[:2]]), "one length"),
        (lambda: sbc.BayesFactorBackend([PLAIN], PAIR), "needs 2 entries"),
        (lambda: sbc.BayesFactorBackend([PLAIN, PLAIN], PAIR), "no marginal likelihood"),
        (lambda: sbc.BayesFactorBackend([None, None], PAIR, log_marginals=[len] * 2), "Backend"),
        (lambda: sbc.BayesFactorBackend([PLAIN] * 2, UNMIXED), "prior_probs"),
        (lambda: sbc.BayesFactorBackend([PLAIN] * 2, UNMIXED, prior_probs=[0.5] * 2), "'model'"),
        (lambda: against_null(Conjugate(log_error=np.nan), n_sims=2), "finite or -inf"),
        (lambda: sbc.split_by_model(pd.DataFrame()), "needs Results"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(sbc.InputError, match=message):
        call()
