import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import sbcframe as sbc
from sbcframe.testing import check_backend

pytestmark = pytest.mark.engine
bmb = pytest.importorskip("bambi")

from sbcframe_backends.bambi import BambiBackend, BambiGenerator  # noqa: E402

DATA = pd.DataFrame(
    {
        "x": np.linspace(4, 6, 24),  # far from 0, so that the two scales of the intercept differ
        "g": np.tile(list("abcd"), 6),
        "y": np.arange(24) % 5,
        "n": 6,
        "kind": np.tile(["u", "v", "w"], 8),
    }
)


def counts(slope_mean=0):
    priors = {
        "Intercept": bmb.Prior("Normal", mu=0.5, sigma=0.5),
        "x": bmb.Prior("Normal", mu=slope_mean, sigma=0.3),
        "1|g": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=0.4)),
    }
    return bmb.Model("y ~ x + (1|g)", DATA, family="poisson", priors=priors)


def first_log_lik(generator):
    made = sbc.generate_datasets(generator, 1, seed=1)
    found = generator.dquants.compute(dict(made.variables), made.generated[0], rng=None)
    return {k: v[0] for k, v in made.variables.items()}, made.generated[0], found["log_lik"][0]


@pytest.fixture(scope="module")
def backend():
    return BambiBackend(counts(), draws=250, tune=200)


@pytest.mark.parametrize(("slope_mean", "status"), [(0, "pass"), (1, "fail")])
def test_group_effects_in_a_poisson_model(backend, slope_mean, status):
    datasets = sbc.generate_datasets(BambiGenerator(counts(slope_mean)), 60, seed=1)
    # A run's private copy of the backend would compile again.
    compiled = sbc.FunctionBackend(lambda data, rng: backend.fit(data, rng=rng, cores=1).draws)
    results = sbc.compute_sbc(datasets, compiled, n_jobs=1)
    assert results.check(0.001).status == status
    assert {"Intercept", "x", "1|g[3]", "1|g_sigma", "log_lik"} <= set(results.stats.variable)
    assert "mu[0]" not in set(results.stats.variable)
    fit = backend.fit(DATA, rng=np.random.default_rng(0), cores=1)
    assert fit.unused_data == "n, kind"


@pytest.mark.slow
def test_the_contract_holds():
    model = bmb.Model("p(y, n) ~ x", DATA, family="binomial")
    check_backend(BambiBackend(model, draws=50, tune=100), BambiGenerator(model))


def test_the_intercept_is_on_the_scale_that_bambi_reports():
    truth, generated, found = first_log_lik(BambiGenerator(counts()))
    mean = np.exp(truth["Intercept"] + truth["x"] * DATA.x + np.tile(truth["1|g"], 6))
    assert found == pytest.approx(stats.poisson.logpmf(generated["y"], mean).sum())
    assert truth["Intercept_centered"] == pytest.approx(truth["Intercept"] + 5 * truth["x"])


def test_intercepts_with_aliases_factors_and_a_second_formula():
    model = bmb.Model(bmb.Formula("y ~ g + x", "sigma ~ x"), DATA)
    model.set_alias({"mu": {"Intercept": "a", "x": "b"}})
    truth, generated, found = first_log_lik(BambiGenerator(model))
    mean = truth["a"] + truth["b"] * DATA.x + np.tile([0, *truth["g"]], 6)
    sd = np.exp(truth["sigma_Intercept"] + truth["sigma_x"] * DATA.x)
    assert found == pytest.approx(stats.norm.logpdf(generated["y"], mean, sd).sum())


def test_intercepts_of_a_categorical_response():
    priors = {"common": bmb.Prior("Normal", mu=0, sigma=1)}
    model = bmb.Model("kind ~ x + g", DATA, family="categorical", priors=priors)
    made = sbc.generate_datasets(BambiGenerator(model), 300, seed=1)
    truth, chosen = made.variables, np.array([data["kind"] for data in made.generated])
    groups = np.pad(truth["g"], [(0, 0), (1, 0), (0, 0)])[:, np.arange(24) % 4]
    logits = truth["Intercept"][:, None] + truth["x"][:, None] * DATA.x.to_numpy()[:, None] + groups
    p = special.softmax(np.pad(logits, [(0, 0), (0, 0), (1, 0)]), axis=-1)
    hits = np.take_along_axis(p, chosen[..., None], axis=-1)
    assert hits.mean() == pytest.approx((p**2).sum(axis=-1).mean(), abs=0.02)


def test_the_users_model_is_left_as_it_was():
    model = bmb.Model("kind ~ x + g", DATA, family="categorical")
    shown = str(model)
    BambiBackend(model)
    assert not model.built
    assert str(model) == shown


def test_default_priors_stay_those_of_the_models_own_data():
    model = bmb.Model("y ~ x", DATA)
    slopes = sbc.generate_datasets(BambiGenerator(model), 500, seed=1).variables["x"]
    prior = stats.norm(0, 2.5 * np.std(DATA.y) / np.std(DATA.x))
    assert stats.kstest(slopes, prior.cdf).pvalue > 1e-4
    digest = sbc.hash_content(BambiBackend(model))
    assert digest == sbc.hash_content(BambiBackend(bmb.Model("y ~ x", DATA)))
    assert digest != sbc.hash_content(BambiBackend(bmb.Model("y ~ x", DATA.assign(y=DATA.y * 2))))


@pytest.mark.parametrize(
    ("generated", "message"),
    [
        (DATA.assign(x=0.0), "'x' differs"),
        ({"y": DATA.y, "g": DATA.kind}, "'g' differs"),
        ({"y": DATA.y[:5]}, "do not fit the model"),
        (DATA.drop(columns="y"), "needs an entry named 'y'"),
    ],
)
def test_only_the_response_may_change(backend, generated, message):
    with pytest.raises(sbc.InputError, match=message):
        backend.prepare(generated)


def test_models_that_cannot_be_checked_are_refused():
    with pytest.raises(sbc.InputError, match="weighted response"):
        BambiGenerator(bmb.Model("weighted(y, x) ~ x", DATA))
    with pytest.raises(sbc.InputError, match=r"must be a bambi\.Model, not str"):
        BambiGenerator("y ~ x")


def test_the_model_density_matches_its_closed_form(backend):
    density = backend.model_density(DATA)
    points = np.random.default_rng(0).normal(0, 0.3, (1, density.size))
    at = {name: value[0] for name, value in density.unravel(points).items()}
    sigma = np.exp(at["1|g_sigma_log__"])
    mean = at["Intercept_centered"] + at["x"] * (DATA.x - 5) + np.tile(sigma * at["1|g_offset"], 6)
    exact = (
        stats.poisson.logpmf(DATA.y, np.exp(mean)).sum() + stats.norm.logpdf(at["1|g_offset"]).sum()
    )
    exact += stats.norm.logpdf([at["Intercept_centered"], at["x"]], [0.5, 0], [0.5, 0.3]).sum()
    exact += stats.halfnorm.logpdf(sigma, scale=0.4) + np.log(sigma)
    assert density.has_constants
    np.testing.assert_allclose(density(points), [exact])
    with pytest.raises(sbc.InputError, match="Only the response may differ"):
        backend.model_density(DATA.assign(x=0.0))


def test_group_effects_are_labelled_by_level(backend):
    made = sbc.generate_datasets(BambiGenerator(counts()), 2, seed=1)
    labels = sbc.compute_sbc(made, backend, n_jobs=1).stats.set_index("variable")["label"]
    assert set(labels["1|g[2]"]) == {"1|g[c]"}
    assert set(labels["1|g_offset[0]"]) == {"1|g_offset[a]"}


def test_both_intercepts_of_a_categorical_response_have_its_levels():
    generator = BambiGenerator(bmb.Model("kind ~ x", DATA, family="categorical"))
    made = sbc.generate_datasets(generator, 1, seed=1)
    (levels,) = made.dims["Intercept"]
    assert made.dims["Intercept_centered"] == made.dims["x"] == (levels,)
    assert made.coords[levels] == ("v", "w")


def run(generator, backend, n_sims):
    compiled = sbc.FunctionBackend(lambda data, rng: backend.fit(data, rng=rng, cores=1).draws)
    return sbc.compute_sbc(sbc.generate_datasets(generator, n_sims, seed=1), compiled, n_jobs=1)


def waiting_times(data):
    priors = {name: bmb.Prior("Normal", mu=0, sigma=0.5) for name in ("Intercept", "x")}
    return bmb.Model("censored(t, s) ~ x", data, family="exponential", link="log", priors=priors)


CENSORED = DATA.assign(t=1.0, s=np.tile(["right", "right", "left", "none"], 6))


def test_censored_rows_follow_each_dataset():
    generator = BambiGenerator(waiting_times(CENSORED))
    truth, generated, found = first_log_lik(generator)
    t, s = generated["censored(t, s)"], generated["s"]
    np.testing.assert_array_equal(s, np.where(t == 1, CENSORED.s, "none"))
    assert t[CENSORED.s == "right"].max() <= 1 <= t[CENSORED.s == "left"].min()
    times = stats.expon(scale=np.exp(truth["Intercept"] + truth["x"] * DATA.x))

    def exact(t, s):
        sides = [times.logsf(t), times.logcdf(t)]
        return np.select([s == "right", s == "left"], sides, times.logpdf(t)).sum()

    assert found == pytest.approx(exact(t, s))
    own = CENSORED.assign(t=DATA.x / 3, s=s[::-1])
    reported = {name: truth[name][None] for name in ("Intercept", "x")}
    for model in waiting_times(CENSORED), waiting_times:
        found = BambiBackend(model).log_lik().compute(reported, own, rng=None)["log_lik"]
        assert found[0] == pytest.approx(exact(own.t, own.s))
    with pytest.raises(sbc.InputError, match="needs an entry named 's'"):
        BambiBackend(waiting_times(CENSORED)).prepare({"t": t})


@pytest.mark.slow
def test_a_censored_response_passes_and_fails_if_its_status_is_lost():
    def without_status(rng):
        simulation = generator.simulate(rng)
        simulation["generated"]["s"][:] = "none"
        return simulation

    model = waiting_times(CENSORED.assign(t=0.5, s="right"))
    generator, backend = BambiGenerator(model), BambiBackend(model, draws=250, tune=200)
    run(generator, backend, 40).assert_calibrated(0.001)
    assert run(sbc.FunctionGenerator(without_status), backend, 20).check(0.001).status == "fail"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The intercept is omitted")
def test_the_cumulative_family_passes():
    priors = {"scale(x)": bmb.Prior("Normal", mu=0, sigma=1)}
    model = bmb.Model("kind ~ scale(x)", DATA, family="cumulative", priors=priors)
    backend = BambiBackend(model, draws=250, tune=200, target_accept=0.9)
    run(BambiGenerator(model), backend, 40).assert_calibrated(0.001)


def test_default_priors_that_overflow_need_a_rule():
    generator = BambiGenerator(bmb.Model("y ~ x + (1|g)", DATA, family="poisson"))
    with pytest.raises(sbc.InputError, match=r"count of 'y' is too large.*RejectionGenerator"):
        sbc.generate_datasets(generator, 500, seed=1)
    largest = []
    rule = sbc.RejectionGenerator(
        generator, lambda data: largest.append(data["y"].max()) or largest[-1] < 1e4
    )
    sbc.generate_datasets(rule, 500, seed=1)
    assert np.inf in largest


def test_a_noncentred_group_prior_loses_its_mean_as_in_bambi():
    prior = bmb.Prior("Normal", mu=2, sigma=bmb.Prior("HalfNormal", sigma=0.1))
    for noncentered, mean in (True, 0), (False, 2):
        model = bmb.Model("y ~ (1|g)", DATA, priors={"1|g": prior}, noncentered=noncentered)
        effects = sbc.generate_datasets(BambiGenerator(model), 20, seed=1).variables["1|g"]
        assert effects.mean() == pytest.approx(mean, abs=0.1)


def test_predictors_are_offered_beside_their_slopes(backend):
    made = sbc.generate_datasets(BambiGenerator(counts(), predictors=True), 1, seed=1)
    (generated,) = made.generated
    assert list(generated) == ["y", "x_data", "g_data"]
    effect = sbc.derived_quantities({"effect": lambda x, x_data: x * x_data})
    found = effect.compute(dict(made.variables), generated, rng=None)["effect"]
    np.testing.assert_allclose(found[0], made.variables["x"][0] * DATA.x)
    assert backend.fit(generated, rng=np.random.default_rng(0), cores=1).unused_data == ""
