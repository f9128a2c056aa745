"""Models that plain forward sampling misreads. Few of these tests compile a sampler."""

import numpy as np
import pytest
from scipy import stats

import sbcframe as sbc

pytestmark = [pytest.mark.engine, pytest.mark.filterwarnings("ignore:Data in . contains missing")]
pm = pytest.importorskip("pymc")

import pymc.dims as pmd  # noqa: E402
import pytensor.tensor as pt  # noqa: E402

from sbcframe_backends.pymc import PyMCBackend, PyMCGenerator  # noqa: E402

X = np.linspace(-1, 1, 6)
GAPS = np.array([0, np.nan, 0, 0, np.nan, 0])
ORDERED = pm.distributions.transforms.ordered


def model_of(build):
    with pm.Model(coords={"row": range(6), "pair": ["a", "b"]}) as model:
        build()
    return model


def simulate(build, n_sims, **options):
    return sbc.generate_datasets(PyMCGenerator(model_of(build), **options), n_sims, seed=1)


def observe(mean):
    pm.Normal("y", mean, observed=np.zeros(mean.shape.eval(mode="FAST_COMPILE")))


def log_lik(model, variables, generated):
    draws = {name: np.array([value], float) for name, value in variables.items()}
    return PyMCBackend(model).log_lik().compute(draws, generated, rng=None)["log_lik"][0]


def follows(values, reference):
    return stats.kstest(values, reference).pvalue > 1e-4


# Priors that cannot be drawn forward


def test_ordered_elements_with_a_hyperprior_are_rejected_together_and_not_sorted():
    def build():
        gap = pm.Normal("gap")
        observe(pm.Normal("m", gap * np.array([0, 2]), [0.2, 1], transform=ORDERED, initval=[0, 1]))

    made = simulate(build, 400)
    rng = np.random.default_rng(0)
    gap = rng.normal(size=20_000)
    m = rng.normal(gap[:, None] * [0, 2], [0.2, 1])
    kept = m[:, 0] < m[:, 1]
    assert follows(made.variables["gap"], gap[kept])
    assert follows(made.variables["m"][:, 0], m[kept, 0])
    y = np.array([data["y"] for data in made.generated])
    assert follows((y - made.variables["m"]).ravel(), "norm")
    later = sbc.generate_datasets(PyMCGenerator(model_of(build)), 1, seed=1, start=399)
    np.testing.assert_array_equal(later.generated[0]["y"], y[-1])


def test_a_hard_constraint_and_a_narrow_transform_are_met_by_rejection():
    def build():
        narrow = pm.distributions.transforms.Interval(0, 1)
        m = pm.Normal("m", default_transform=narrow)
        pm.Potential("floor", pt.where(m > pm.Data("least", 0.5), 2, -np.inf))
        observe(m)

    generator = PyMCGenerator(model_of(build))
    made = sbc.generate_datasets(generator, 200, seed=1)
    assert follows(made.variables["m"], stats.truncnorm(0.5, 1).cdf)
    assert made.generated[0]["least"] == 0.5
    assert "drawn by rejection. It includes the Potentials (floor)" in generator.note()


@pytest.mark.slow
def test_a_smooth_potential_and_a_rare_order_are_drawn_by_mcmc():
    def build():
        m = pm.Normal("m")
        pm.Potential("tilt", 3 * m)
        observe(m + pm.Normal("cuts", shape=8, transform=ORDERED, initval=np.arange(8) / 4))

    generator = PyMCGenerator(model_of(build))
    made = sbc.generate_datasets(generator, 60, seed=1)
    assert follows(made.variables["m"], stats.norm(3).cdf)
    assert follows(made.variables["cuts"][:, -1], lambda top: stats.norm.cdf(top) ** 8)
    assert "drawn by MCMC" in generator.note()
    again = sbc.generate_datasets(generator, 1, seed=1, start=30)
    np.testing.assert_array_equal(again.variables["cuts"][0], made.variables["cuts"][30])


@pytest.mark.slow
def test_a_prior_on_which_mcmc_does_not_converge_is_refused():
    def build():
        m = pm.Normal("m", shape=4)
        pm.Potential("wells", -50 * (m**2 - 1) ** 2)
        observe(m)

    with pytest.raises(sbc.InputError, match=r"did not converge.*'m' has R-hat.*short simulator"):
        simulate(build, 3)


# Data


def imputed():
    x = pm.Normal("x", pm.Normal("centre"), observed=GAPS)
    pm.Normal("y", pm.Normal("b") * x, observed=np.zeros(6))


def test_imputed_data_keep_their_gaps():
    made = simulate(imputed, 1)
    truth, (data,) = {name: value[0] for name, value in made.variables.items()}, made.generated
    assert set(truth) == {"centre", "b", "x_unobserved"}
    np.testing.assert_array_equal(np.isnan(data["x"]), np.isnan(GAPS))
    x = data["x"].copy()
    x[np.isnan(GAPS)] = truth["x_unobserved"]
    expected = np.nansum(stats.norm.logpdf(data["x"], truth["centre"]))
    expected += stats.norm.logpdf(data["y"], truth["b"] * x).sum()
    assert log_lik(model_of(imputed), truth, data) == pytest.approx(expected)
    with pytest.raises(sbc.InputError, match=r"NaN just where.*pass a function"):
        log_lik(model_of(imputed), truth, data | {"x": np.roll(GAPS, 1)})


@pytest.mark.parametrize(
    ("expression", "inverse"),
    [
        (lambda y: y / 4, lambda value: 4 * value),
        (lambda y: (pt.log(y) - 1) / pm.Data("scale", 2.0), lambda value: np.exp(2 * value + 1)),
        (lambda y: 3 - X * y, lambda value: (3 - value) / X),
    ],
)
def test_an_observed_expression_is_inverted(expression, inverse):
    def build(observed=lambda: expression(pm.Data("raw", np.arange(1, 7)))):
        pm.Normal("y", pm.Normal("m"), observed=observed())

    plain = simulate(lambda: build(lambda: X), 1).generated[0]["y"]
    (data,) = simulate(build, 1).generated
    assert list(data) == ["raw"]
    np.testing.assert_allclose(data["raw"], inverse(plain))
    expected = stats.norm.logpdf(plain, 1).sum()
    assert log_lik(model_of(build), {"m": 1}, data) == pytest.approx(expected)


@pytest.mark.parametrize("expression", [lambda y: y - y.mean(), lambda y: y[1:], pt.sqrt])
def test_an_expression_with_no_inverse_is_refused(expression):
    def build():
        pm.Normal("y", pm.Normal("m", -9), observed=expression(pm.Data("raw", X + 2)))

    with pytest.raises(sbc.InputError, match=r"'raw'.*short simulator"):
        simulate(build, 1)


def test_each_array_in_an_observed_expression_must_come_from_the_dataset():
    model = model_of(
        lambda: pm.Normal("y", pm.Normal("m"), observed=pm.Data("w", X) * pm.Data("raw", X))
    )
    with pytest.raises(sbc.InputError, match="needs an entry named 'raw'"):
        log_lik(model, {"m": 0}, {"w": X})


def with_named_axes():
    x = pmd.Data("x", X, dims="row")
    b = pmd.Normal("b", pmd.as_xtensor(np.array([0.0, 5]), dims=("pair",)))
    mean = pmd.Deterministic("mean", b * x, dims=("row", "pair"))
    y = pmd.Data("y_data", np.zeros((6, 2)), dims=("row", "pair"))
    pmd.Normal("y", mean, pmd.HalfNormal("sd"), observed=y, dims=("pair", "row"))


def test_variables_of_pymc_dims_keep_their_axes_and_density():
    model, made = model_of(with_named_axes), simulate(with_named_axes, 100)
    b, sd = made.variables["b"], made.variables["sd"]
    y = np.array([data["y_data"].T for data in made.generated])
    assert made.dims == {"b": ("pair",), "mean": ("row", "pair"), "y_data": ("row", "pair")}
    assert follows(((y - b[..., None] * X) / sd[:, None, None]).ravel(), "norm")
    expected = stats.norm.logpdf(y[0], b[0, :, None] * X, sd[0]).sum()
    assert log_lik(model, {"b": b[0], "sd": sd[0]}, made.generated[0]) == pytest.approx(expected)


def test_predictors_are_offered_to_quantities_on_request():
    def build():
        observe(pm.Normal("b") * pm.Data("x", X))

    assert list(simulate(build, 1).generated[0]) == ["y"]
    made = simulate(build, 1, predictors=True)
    fitted = sbc.derived_quantities({"fitted": lambda b, x: b * x})
    found = fitted.compute(dict(made.variables), made.generated[0], rng=None)["fitted"]
    np.testing.assert_allclose(found[0], made.variables["b"][0] * X)


def test_log_lik_alone_has_the_potentials_and_needs_no_proper_prior():
    def build():
        rate = pm.HalfFlat("rate")
        pm.Deterministic("mean", 1 / rate)
        pm.Exponential("y", rate, observed=[1.0])
        pm.Potential("survived", -rate * pm.Data("limits", [1.0]))

    data = {"y": [1.0, 2], "limits": [3.0, 4]}
    for truth in {"rate": 2}, {"mean": 0.5}:
        assert log_lik(model_of(build), truth, data) == pytest.approx(2 * np.log(2) - 2 * 10)


@pytest.mark.slow
def test_a_model_with_all_of_these_passes_and_sorted_cutpoints_do_not():
    def build():
        b = pm.Normal("b")
        cuts = pm.Normal("cuts", [0.5, 0], [1.5, 0.3], transform=ORDERED, initval=[-1, 1])
        x = pm.Normal("x", observed=GAPS)
        pm.OrderedLogistic("y", b * x, cuts, observed=np.zeros(6), compute_p=False)
        pm.Normal("z", b, observed=pm.Data("raw", X[:2]) / 10)
        pmd.Normal("w", b, pmd.HalfNormal("sd"), observed=pmd.as_xtensor(X, dims=("row",)))

    def with_sorted_cutpoints(rng):
        simulation = generator.simulate(rng)
        truth, data = simulation["variables"], simulation["generated"]
        truth["cuts"] = np.sort(rng.normal([0.5, 0], [1.5, 0.3]))
        x = data["x"].copy()
        x[np.isnan(GAPS)] = truth["x_unobserved"]
        data["y"] = np.searchsorted(truth["cuts"], rng.logistic(truth["b"] * x))
        return simulation

    generator = PyMCGenerator(model := model_of(build))
    backend = PyMCBackend(model, draws=300, tune=300, target_accept=0.95)
    compiled = sbc.FunctionBackend(lambda data, rng: backend.fit(data, rng=rng, cores=1).draws)
    right, wrong = (
        sbc.compute_sbc(sbc.generate_datasets(each, 60, seed=1), compiled, n_jobs=1)
        for each in (generator, sbc.FunctionGenerator(with_sorted_cutpoints))
    )
    right.assert_calibrated(0.001)
    assert wrong.check(0.001).status == "fail"


# Counts that overflow


@pytest.mark.parametrize(
    "counts",
    [
        lambda rate: pm.Poisson("k", rate, observed=[0, 0]),
        lambda rate: pm.NegativeBinomial("k", mu=rate, alpha=9, observed=[0, 0]),
        lambda rate: pm.Geometric("k", 1 / (1 + rate), observed=[1, 1]),
        lambda rate: pm.ZeroInflatedPoisson("k", 1 - 1e-9, rate, observed=[0, 0]),
        lambda rate: pm.HurdlePoisson("k", 1 - 1e-9, 1 + rate, observed=[0, 0]),
        lambda rate: pm.CustomDist(
            "k", rate, dist=lambda mu, size: pm.Poisson.dist(mu, size=size) + 1, observed=[1, 1]
        ),
    ],
)
def test_a_count_that_overflows_is_infinite_and_named(counts):
    generator = PyMCGenerator(model_of(lambda: counts(pt.exp(pm.Normal("b", 0, 60) * [0, 1]))))
    made = [generator.simulate(np.random.default_rng(seed)) for seed in range(60)]
    for simulation in made:
        b, (small, large) = simulation["variables"]["b"], simulation["generated"]["k"]
        assert small < 100
        assert ("problem" in simulation) == (large == np.inf)
        assert large == np.inf if b > 55 else large >= 0
        assert large < np.inf or b > 35
    assert follows([simulation["variables"]["b"] for simulation in made], stats.norm(0, 60).cdf)
    again = [generator.simulate(np.random.default_rng(seed))["variables"] for seed in range(60)]
    assert again == [simulation["variables"] for simulation in made]
    assert any("'k'" in simulation.get("problem", "") for simulation in made)


def test_data_drawn_from_a_count_that_overflows_are_infinite_too():
    model = model_of(lambda: pm.Binomial("k", pm.Poisson("n", 1e30), 1e-18, observed=0))
    simulation = PyMCGenerator(model).simulate(np.random.default_rng(0))
    assert simulation["generated"]["k"] == np.inf
    assert "'n'" in simulation["problem"]
