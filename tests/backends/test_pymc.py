import copy
import os
import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import sbcframe as sbc
from sbcframe.testing import check_backend

pytestmark = pytest.mark.engine
pm = pytest.importorskip("pymc")

import pytensor  # noqa: E402
import pytensor.tensor as pt  # noqa: E402

from sbcframe_backends.pymc import PyMCBackend, PyMCGenerator  # noqa: E402

X = np.linspace(-1, 1, 6)


def regression(slope_sd=1.0, x=X, observed=100.0, **tau_options):
    """A normal-gamma regression, whose marginal likelihood has a closed form."""
    with pm.Model(coords={"row": range(len(x)), "term": ["level", "slope"]}) as model:
        x = pm.Data("x", x, dims="row")
        tau = pm.Gamma("tau", 3, 2, **tau_options)
        sigma = pm.Deterministic("sigma", tau**-0.5)
        b = pm.Normal("b", 0, sigma * np.array([1, slope_sd]), dims="term")
        y_data = pm.Data("y_data", np.full(len(X), observed), dims="row")
        pm.Normal("y", b[0] + b[1] * x, sigma, observed=y_data, dims="row")
    return model


def simulate_regression(rng, rate=2):
    x = rng.normal(size=rng.integers(1, 12))
    tau = rng.gamma(3, 1 / rate)
    b = rng.normal(0, tau**-0.5, 2)
    y = rng.normal(b[0] + b[1] * x, tau**-0.5)
    return {"variables": {"tau": tau, "b": b}, "generated": {"x": x, "y_data": y, "note": 1}}


def model_of(build):
    with pm.Model() as model:
        build()
    return model


def fit(backend, generated, seed=0, cores=1):
    return backend.fit(generated, rng=np.random.default_rng(seed), cores=cores)


def run_compiled(datasets, backend, **options):
    """Run on the backend itself, since a run's private copy would compile again."""
    wrapper = sbc.FunctionBackend(
        lambda generated, rng: backend.fit(generated, rng=rng, cores=1).draws, backend.iid_draws
    )
    return sbc.compute_sbc(datasets, wrapper, n_jobs=1, **options)


def log_lik(generator, variables, generated):
    return generator.dquants.compute(variables, generated, rng=None)["log_lik"]


@pytest.fixture(scope="module")
def model():
    return regression()


@pytest.fixture(scope="module")
def backend(model):
    return PyMCBackend(model, draws=250, tune=200)


@pytest.fixture(scope="module")
def datasets(model):
    return sbc.generate_datasets(PyMCGenerator(model), 100, seed=1)


# The generator


def test_simulations_follow_the_model():
    made = sbc.generate_datasets(PyMCGenerator(regression(slope_sd=3)), 1000, seed=1)
    tau, b, sigma = (made.variables[name] for name in ("tau", "b", "sigma"))
    y = np.array([generated["y"] for generated in made.generated])
    noise = (y - b[:, :1] - b[:, 1:] * X) / sigma[:, None]
    np.testing.assert_allclose(sigma, tau**-0.5)
    assert stats.kstest(tau, stats.gamma(3, scale=1 / 2).cdf).pvalue > 1e-4
    scores = np.column_stack([b / sigma[:, None] / [1, 3], noise])
    assert stats.kstest(scores.ravel(), "norm").pvalue > 1e-4
    np.testing.assert_allclose(np.corrcoef(scores.T), np.eye(8), atol=0.15)


def test_a_simulation_depends_only_on_its_stream(datasets):
    generator = cloudpickle.loads(cloudpickle.dumps(PyMCGenerator(regression())))
    later = sbc.generate_datasets(generator, 2, seed=1, start=98)
    np.testing.assert_array_equal(later.variables["b"], datasets.variables["b"][98:])
    np.testing.assert_array_equal(later.generated[1]["y"], datasets.generated[99]["y"])


def test_log_lik_matches_scipy_in_blocks_and_for_invalid_draws(model):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 3000))
    tau, b = np.r_[rng.gamma(3, size=49), -1], rng.normal(size=(50, 2))
    found = log_lik(PyMCGenerator(model), {"tau": tau, "b": b}, {"x": x, "y": y})
    expected = stats.norm.logpdf(y, b[:-1, :1] + b[:-1, 1:] * x, tau[:-1, None] ** -0.5)
    np.testing.assert_allclose(found[:-1], expected.sum(axis=1))
    assert found[-1] == -np.inf


def test_log_lik_reads_a_deterministic_if_the_fit_lacks_its_parents(model):
    generator, b, data = PyMCGenerator(model), np.zeros((2, 2)), {"y": X}
    found = log_lik(generator, {"sigma": np.array([1.0, 2]), "b": b}, data)
    np.testing.assert_allclose(found, stats.norm.logpdf(X, 0, [[1], [2]]).sum(axis=1))
    with pytest.raises(sbc.InputError, match=r"needs \['tau'\].*log_lik=False"):
        log_lik(generator, {"b": b}, data)


def test_an_observed_array_may_change_size_and_may_be_a_parent():
    resizable = model_of(lambda: pm.Poisson("y", pm.Exponential("m", 1), observed=[1, 2]))
    found = log_lik(PyMCGenerator(resizable), {"m": np.array([2.0])}, {"y": [0, 1, 5]})
    np.testing.assert_allclose(found, stats.poisson.logpmf([0, 1, 5], 2).sum())
    chained = model_of(
        lambda: pm.Normal("z", pm.Normal("y", pm.Normal("m"), observed=50.0), observed=50.0)
    )
    made = PyMCGenerator(chained).simulate(np.random.default_rng(0))
    assert abs(made["generated"]["z"]) < 10
    found = log_lik(PyMCGenerator(chained), {"m": np.array([1.0])}, {"y": 2, "z": 4})
    np.testing.assert_allclose(found, stats.norm.logpdf([1, 2]).sum())


def test_generator_options(model):
    generator = PyMCGenerator(
        model, deterministics=[], log_lik=False, var_attributes={"tau": "hidden"}
    )
    made = sbc.generate_datasets(generator, 1, seed=0)
    assert list(made.variables) == ["tau", "b"]
    assert made.var_attributes == {"tau": ("hidden",)}
    assert generator.dquants is None


def test_coords_label_the_results():
    with pm.Model(coords={"county": ["Anoka", "Winona"], "unused": [1, 2]}) as model:
        pm.Normal("y", pm.Normal("z", dims="county"), observed=[0, 0], dims="county")
    made = sbc.generate_datasets(PyMCGenerator(model), 3, seed=1)
    assert made.dims == {"z": ("county",), "y": ("county",)}
    assert made.coords == {"county": ("Anoka", "Winona")}
    results = sbc.compute_sbc(made, PyMCBackend(model, draws=250, tune=200), n_jobs=1)
    assert list(results.stats["variable"].unique()) == ["z[0]", "z[1]", "log_lik"]
    assert list(results.stats["label"].unique()) == ["z[Anoka]", "z[Winona]", "log_lik"]
    assert list(results.to_arviz(0)["posterior"]["county"].values) == ["Anoka", "Winona"]


def test_simulations_share_only_the_dims_and_coords_that_fit_them():
    with pm.Model(coords={"pair": ["a", "b"], "row": range(6), "trio": list("uvw")}) as model:
        model.add_coord("bare", length=4)
        z = pm.Deterministic("z", pm.Normal("raw", shape=(2, 3)), dims=("pair", None))
        w = pm.Normal("w", dims="bare")
        pm.Deterministic("too_short", z[:, :2], dims=("pair", "trio"))
        pm.Deterministic("part", w[:3], dims="bare")
        pm.Deterministic("left_out", z[0], dims="trio")
        total = pm.Deterministic("total", z.sum())
        model.named_vars_to_dims["total"] = ("pair",)
        observe(total + pm.Data("x", X, dims="row").sum())
    generator = PyMCGenerator(model, deterministics=["z", "too_short", "part", "total"])
    first, second = (generator.simulate(np.random.default_rng(seed)) for seed in (0, 1))
    assert first["dims"] == {"z": ("pair", None), "w": ("bare",), "too_short": ("pair", None)}
    assert first["coords"] == {"pair": ("a", "b")}
    assert first["dims"] is second["dims"]
    assert first["coords"] is second["coords"]
    assert sbc.generate_datasets(generator, 2, seed=1).dims == first["dims"]


def test_a_model_without_dims_gives_neither_dims_nor_coords():
    generator = PyMCGenerator(model_of(lambda: observe(pm.Normal("m", shape=2))))
    assert {"dims", "coords"}.isdisjoint(generator.simulate(np.random.default_rng(0)))


def observe(mean, observed=(0.0, 1.0)):
    return pm.Normal("y", mean, observed=observed)


def reads_its_own_data():
    data = pm.Data("data", X)
    observe(pm.Normal("m", data.mean()), data)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Potential("p", -observe(pm.Normal("m")).sum()), "depends on the observed"),
        (lambda: observe(pm.Flat("m")), "'m' has a flat prior"),
        (lambda: observe(pm.HalfFlat("m")), "'m' has a flat prior"),
        (lambda: pm.Normal("m"), "observes nothing"),
        (reads_its_own_data, "reads the observed 'data' elsewhere"),
        (lambda: observe(pm.CustomDist("m", logp=lambda value: -(value**2))), "no way to be drawn"),
        (lambda: observe(pm.Normal("m"), pm.Minibatch(X, batch_size=2)), "minibatch"),
        (lambda: pm.Normal("y", pm.Normal("m"), observed=X, total_size=60), "no total_size"),
    ],
)
def test_a_model_that_forward_sampling_misreads_is_refused(build, message):
    with pytest.raises(sbc.InputError, match=message):
        sbc.generate_datasets(PyMCGenerator(model_of(build)), 1, seed=1)


def test_transforms_that_keep_the_prior_are_accepted():
    with pm.Model() as model:
        pm.Uniform("u", -1, pm.HalfNormal("top", default_transform=None))
        pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1), compute_corr=False)
        observe(pm.Dirichlet("w", [1, 1]) + pm.ZeroSumNormal("z", shape=2))
    truth = PyMCGenerator(model).simulate(np.random.default_rng(0))["variables"]
    assert -1 < truth["u"] < truth["top"]
    np.testing.assert_allclose([truth["w"].sum(), truth["z"].sum()], [1, 0], atol=1e-12)


def test_a_transform_that_cannot_be_hashed_is_judged_like_any_other(tmp_path):
    interval = pm.distributions.transforms.Interval(bounds_fn=lambda *_: (0, 1 + tmp_path.is_dir()))
    model = model_of(lambda: observe(pm.Uniform("m", 0, 3, default_transform=interval)))
    assert sbc.generate_datasets(PyMCGenerator(model), 30, seed=1).variables["m"].max() < 2


# Data and settings


@pytest.mark.parametrize(
    ("generated", "message"),
    [
        ({"x": X, "Y": X}, "needs an entry named 'y_data' or 'y'"),
        ({"y": X, "y_data": X + 1}, "differ"),
        ({"y": X[:, None]}, r"shape \(6, 1\)"),
        ({"y": X[:4]}, "do not fit the model"),
        ({"y": X[:1]}, "do not fit the model"),
        ({"y": X, "x": X[:1]}, "do not fit the model"),
        ({"y": X * np.nan}, "missing values"),
        ({"y": np.ma.masked_less(X, 0)}, "missing values"),
        ({"y": ["a"] * 6}, "must hold numbers"),
    ],
)
def test_data_that_do_not_fit_are_refused(backend, generated, message):
    with pytest.raises(sbc.InputError, match=message):
        fit(backend, generated)


def constant_predictor():
    pm.modelcontext(None).add_named_variable(x := pt.constant(X, name="x"))
    observe(pm.Normal("m") * x, X)


def density_with_closure():
    x = pm.Data("x", X)
    pm.CustomDist("y", pm.Normal("m"), logp=lambda y, m: -((y - m * x) ** 2), observed=X)


@pytest.mark.parametrize(
    ("build", "generated", "message"),
    [
        (lambda: pm.Poisson("y", pm.HalfNormal("m"), observed=[1]), {"y": [0.5]}, "cast"),
        (
            lambda: pm.Poisson("y", pm.HalfNormal("m"), observed=pm.Data("counts", [1.0])),
            {"counts": [0.5]},
            "cast",
        ),
        (
            lambda: observe(pm.Normal("m") * pm.Data("x", [1, 2])),
            {"x": [0.5, 1], "y": [0, 0]},
            "cast",
        ),
        (lambda: observe(pm.Normal("m", shape=2)), {"y": [0]}, "do not fit"),
        (
            lambda: observe(pm.Normal("m", shape=2)[pm.Data("group", [0, 1])]),
            {"group": [1, 2], "y": [0, 0]},
            "out of bounds",
        ),
        (constant_predictor, {"x": -X, "y": X}, "compiled in as a constant"),
        (density_with_closure, {"x": -X, "y": X}, "not an input of any distribution"),
        (
            lambda: pm.Potential(
                "p", -((pm.Normal("m", pm.Data("x", 0.0)) - pm.Data("y", 9)) ** 2)
            ),
            {"x": 1},
            "needs an entry named 'y'",
        ),
        (lambda: pm.Normal("m"), {"y": X}, "No entry of the dataset"),
    ],
)
def test_data_that_would_be_cast_or_ignored_are_refused(build, generated, message):
    with pytest.raises(sbc.InputError, match=message):
        fit(PyMCBackend(model_of(build)), generated)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws must be a whole number of at least 1, not 0"),
        ({"method": "nuts"}, "method must be one of"),
        ({"target_accept": 80}, "between 0 and 1"),
        ({"step": pm.Slice}, "a function of the model"),
        ({"optimizer": pm.adam}, "a kind of ADVI"),
        ({"deterministics": ["tau"]}, r"some of \['sigma'\]"),
        ({"model": "y ~ x"}, "must be a pymc.Model, not str"),
    ],
)
def test_bad_settings_are_refused(model, options, message):
    with pytest.raises(sbc.InputError, match=message):
        PyMCBackend(**{"model": model} | options)


def test_counts_may_be_whole_floats(model):
    floats = PyMCBackend(model, draws=1e3, tune=1e3, chains=2.0, max_treedepth=1e1, advi_steps=1e4)
    assert sbc.hash_content(floats) == sbc.hash_content(PyMCBackend(model))


# nutpie


def test_a_right_model_passes_and_is_left_as_it_was(model, backend, datasets):
    results = run_compiled(datasets, backend)
    results.assert_calibrated(0.001)
    assert list(results.stats.variable.unique()) == ["tau", "b[0]", "b[1]", "sigma", "log_lik"]
    assert set(model.named_vars) == {"x", "tau", "sigma", "b", "y_data", "y"}
    np.testing.assert_array_equal(model["y_data"].get_value(), np.full(6, 100))


@pytest.mark.parametrize(("rate", "status"), [(2, "pass"), (1 / 2, "fail")])
def test_datasets_of_many_sizes_show_rate_taken_for_scale(backend, rate, status):
    made = sbc.generate_datasets(sbc.FunctionGenerator(simulate_regression, rate=rate), 80, seed=1)
    assert run_compiled(made, backend).check(0.001).status == status
    assert len(backend._compiled.samplers) == 1
    assert fit(backend, made.generated[0]).unused_data == "note"


def test_a_fit_ignores_earlier_data_and_the_number_of_cores(backend):
    first = fit(backend, {"y": X})
    fit(backend, {"y": X[:3], "x": X[3:]})
    assert fit(backend, pd.DataFrame({"y_data": X}), cores=2).draws == first.draws
    assert fit(backend, {"y": X}, seed=1).draws != first.draws
    assert first.draws["b"].shape == (2, 250, 2)
    np.testing.assert_allclose(np.exp(first.unconstrained["tau_log__"]), first.draws["tau"])


def test_fast_math_is_off_only_for_our_own_code():
    seen = []

    def step(own):
        seen.append(pytensor.config.numba__fastmath)
        raise LookupError

    with pytensor.config.change_flags(numba__fastmath=True):
        with pytest.raises(LookupError):
            fit(PyMCBackend(regression(), step=step), {"y": X})
        assert [*seen, pytensor.config.numba__fastmath] == [False, True]


def test_compiled_state_stays_out_of_copies_and_the_hash(backend):
    fit(backend, {"y": X})
    fresh = PyMCBackend(regression(), draws=250, tune=200)
    for each in copy.deepcopy(backend), cloudpickle.loads(cloudpickle.dumps(backend)):
        assert vars(each).keys() == vars(fresh).keys()
        assert sbc.hash_content(each) == sbc.hash_content(backend) == sbc.hash_content(fresh)


@pytest.mark.slow
def test_the_contract_holds_and_workers_agree(model, backend, datasets):
    check_backend(backend, PyMCGenerator(model))
    in_workers = sbc.compute_sbc(datasets[:6], backend, n_jobs=2)
    pd.testing.assert_frame_equal(in_workers.stats, run_compiled(datasets[:6], backend).stats)
    assert {"n_divergent", "n_max_treedepth", "min_bfmi", "seconds"} <= set(
        in_workers.backend_diagnostics
    )


@pytest.mark.slow
def test_arviz_shows_the_divergences_of_a_funnel():
    import arviz

    funnel = model_of(
        lambda: pm.Normal("y", pm.Normal("z", 0, pm.LogNormal("s", 0, 4), shape=2), observed=[0, 0])
    )
    made = sbc.Datasets({"s": np.ones(1), "z": np.zeros((1, 2))}, [{"y": np.zeros(2)}])
    backend = PyMCBackend(funnel, tune=200, chains=1, target_accept=0.5, max_treedepth=3)
    results = sbc.compute_sbc(made, backend, n_jobs=1)
    (found,) = results.backend_diagnostics.itertuples()
    assert found.n_divergent > 0
    assert found.n_max_treedepth > 0
    if arviz.__version__.startswith("0."):
        axes = arviz.plot_pair(results.to_arviz(0), var_names=["z"], divergences=True)
        sizes = [len(line.get_xdata()) for line in axes.lines]
    else:
        plot = arviz.plot_pair(results.to_arviz(0), var_names=["z"], visuals={"divergence": True})
        axes = plot.viz["figure"].item().axes
        sizes = [len(points.get_offsets()) for each in axes for points in each.collections]
    assert found.n_divergent in sizes


# Densities and marginal likelihoods


def test_the_model_density_matches_its_closed_form_and_keeps_its_dataset(backend):
    x, y = X[:4].copy(), X[2:] ** 2
    density = backend.model_density({"x": x, "y": y})
    points = np.random.default_rng(0).normal(size=(5, 3))
    log_tau, level, slope = points.T[..., None]
    sd = np.exp(-log_tau / 2)
    exact = stats.gamma(3, scale=1 / 2).logpdf(np.exp(log_tau)) + log_tau
    exact += stats.norm(0, sd).logpdf(level) + stats.norm(0, sd).logpdf(slope)
    exact = exact[:, 0] + stats.norm(level + slope * x, sd).logpdf(y).sum(axis=1)
    assert (density.shapes, density.has_constants) == ({"tau_log__": (), "b": (2,)}, True)
    x += 1
    first = fit(backend, {"y": X})
    np.testing.assert_allclose(density(points), exact)
    assert fit(backend, {"y": X}).draws == first.draws


@pytest.mark.parametrize(
    "build",
    [
        lambda: observe(pm.Flat("m")),
        lambda: observe(pm.Poisson("m", 1)),
        lambda: pm.Potential("p", -observe(pm.Normal("m")).sum()),
    ],
)
def test_constants_are_not_promised_where_they_may_be_missing(build):
    assert not PyMCBackend(model_of(build)).model_density({"y": [0, 0]}).has_constants


@pytest.mark.slow
def test_the_marginal_likelihood_matches_its_closed_form(backend):
    made = [simulate_regression(np.random.default_rng(seed))["generated"] for seed in range(3)]
    for generated, fitted in [(generated, fit(backend, generated)) for generated in made]:
        x, y = generated["x"], generated["y_data"]
        shape = 2 / 3 * (np.eye(len(x)) + 1 + np.outer(x, x))
        found = backend.log_marginal_likelihood(fitted, generated, rng=np.random.default_rng(0))
        assert found == pytest.approx(stats.multivariate_t(shape=shape, df=6).logpdf(y), abs=0.2)


def test_the_marginal_likelihood_needs_posterior_draws_and_a_normalised_prior(model):
    for backend, message in [
        (PyMCBackend(model, method="advi"), "not ADVI's"),
        (PyMCBackend(model_of(lambda: observe(pm.Flat("m")))), "flat prior"),
        (PyMCBackend(model_of(lambda: observe(pm.Poisson("m", 1)))), "discrete"),
        (PyMCBackend(model_of(lambda: observe(pm.VonMises("m", 0, 1)))), "wraps around"),
    ]:
        with pytest.raises(sbc.InputError, match=message):
            backend.log_marginal_likelihood(None, {"y": [0, 0]}, rng=None)


# PyMC's step methods and ADVI


def discrete(on=0.3):
    with pm.Model() as model:
        mean = pm.Bernoulli("on", on, shape=2) + pm.Poisson("k", 2, shape=2)
        observe(mean + pm.Categorical("c", [0.2, 0.3, 0.5], shape=2) + pm.Normal("m"))
    return model


@pytest.mark.slow
def test_step_methods_sample_discrete_variables_and_keep_no_state():
    backend = PyMCBackend(discrete(), draws=1200, tune=120, chains=1)
    first = fit(backend, {"y": [3, 4]})
    assert first.draws["k"].dtype.kind == "i"
    assert first.draws.sample_stats["diverging"].dtype == bool
    made = sbc.generate_datasets(PyMCGenerator(discrete()), 30, seed=1)
    run_compiled(made, backend, thin_ranks=40).assert_calibrated(0.001)
    assert fit(backend, {"y": [3, 4]}).draws == first.draws
    made = sbc.generate_datasets(PyMCGenerator(discrete(on=0.99)), 20, seed=1)
    assert run_compiled(made, backend, thin_ranks=40).check(0.001).status == "fail"


@pytest.mark.slow
def test_a_chosen_step_a_custom_density_and_a_python_op_reach_a_worker():
    def build():
        pm.CustomDist(
            "y",
            wrapped(lambda m: np.asarray(-m))(pm.Normal("m")),
            logp=lambda y, m: -((y + m) ** 2) / 2,
            random=lambda m, rng, size: rng.normal(-m, 1, size),
            observed=np.zeros(3),
        )

    model = model_of(build)
    backend = PyMCBackend(model, draws=2000, tune=50, step=lambda own: pm.Slice([own["m"]]))
    made = sbc.generate_datasets(PyMCGenerator(model), 1, seed=1)
    draws = sbc.compute_sbc(made, backend, n_jobs=1, timeout=60).draws(0)
    assert not draws.sample_stats
    assert draws["m"].mean() == pytest.approx(made.generated[0]["y"].sum() / 4, abs=0.05)
    assert draws["m"].std() == pytest.approx(0.5, abs=0.05)


def test_gradient_methods_refuse_discrete_variables():
    with pytest.raises(sbc.InputError, match="needs gradients"):
        fit(PyMCBackend(discrete(), method="advi"), {"y": [3, 4]})


def correlated():
    return model_of(lambda: observe(pm.Normal("b", shape=2).sum(), np.zeros(10)))


@pytest.mark.slow
def test_mean_field_advi_converges_and_is_too_narrow():
    adam = pm.adam(learning_rate=0.02)
    backend = PyMCBackend(correlated(), method="advi", draws=99, advi_steps=1500, optimizer=adam)
    made = sbc.generate_datasets(PyMCGenerator(correlated()), 50, seed=1)
    first = fit(backend, made.generated[0])
    table = run_compiled(made, backend).check(0.001).table
    assert backend.iid_draws
    assert "too narrow" in set(table.diagnosis)
    assert fit(backend, made.generated[0]).draws == first.draws
    assert backend.diagnostics(first, output="", warnings="")["converged"]
    far = fit(backend, {"y": np.full(10, 1000)})
    assert not backend.diagnostics(far, output="", warnings="")["converged"]


@pytest.mark.slow
def test_full_rank_advi_matches_a_normal_posterior():
    adam = pm.adam(learning_rate=0.001)
    backend = PyMCBackend(correlated(), method="fullrank_advi", draws=5000, optimizer=adam)
    (b,) = fit(backend, {"y": np.full(10, 2)}).draws["b"]
    covariance = np.linalg.inv(np.eye(2) + 10)
    np.testing.assert_allclose(b.mean(axis=0), covariance @ [20, 20], atol=0.15)
    np.testing.assert_allclose(np.cov(b.T), covariance, atol=0.15)


# The hash


class Scale(pytensor.graph.Op):
    __props__ = ()
    itypes = otypes = (pt.dscalar,)

    def __init__(self, factor):
        self.factor = factor

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(inputs[0] * self.factor)


def with_op(op):
    return model_of(lambda: observe(op(pm.Normal("m"))))


def wrapped(function):
    return pytensor.compile.ops.FromFunctionOp(function, [pt.dscalar], [pt.dscalar], None)


def scanned(factor):
    def op(m):
        return pytensor.scan(lambda a: a * factor, outputs_info=m, n_steps=2, return_updates=False)

    return with_op(op)


def inner_graph(factor):
    a = pt.dscalar()
    return with_op(pytensor.compile.builders.OpFromGraph([a], [a * factor]))


def custom_density(power):
    def logp(y, m):
        return -(abs(y - m) ** power)

    return model_of(lambda: pm.CustomDist("y", pm.Normal("m"), logp=logp, observed=X))


def variants():
    class Subclass(PyMCBackend):
        def to_draws(self, fit, *, rng):
            return fit.unconstrained

    with pytensor.config.change_flags(floatX="float32"):
        single = PyMCBackend(regression())
    models = [
        *(regression(), regression(slope_sd=2), regression(x=-X), regression(initval=1)),
        *(regression(default_transform=None), discrete(), discrete(on=0.4)),
        *(with_op(Scale(2)), with_op(Scale(3)), with_op(pt.exp), with_op(pt.sin)),
        *(with_op(wrapped(lambda a: a + 1)), with_op(wrapped(lambda a: a + 2))),
        with_op(wrapped(lambda a: special.expit(a))),
        *(make(n) for make in (scanned, inner_graph, custom_density) for n in (2, 3)),
        *(model_of(lambda name=name: observe(pm.Normal(name))) for name in "ab"),
    ]
    settings = [
        *({"draws": 5}, {"tune": 5}, {"chains": 3}, {"target_accept": 0.9}, {"deterministics": []}),
        *({"step": lambda own: pm.Slice()}, {"step": lambda own: pm.Metropolis()}),
        *({"method": "advi", "optimizer": pm.adam(learning_rate=rate)} for rate in (0.1, 0.2)),
    ]
    return [
        *map(PyMCBackend, models),
        *(PyMCBackend(models[0], **options) for options in settings),
        *(single, Subclass(models[0]), *(PyMCGenerator(each).dquants for each in models[:2])),
    ]


@pytest.fixture(scope="module")
def hashes():
    return [sbc.hash_content(each) for each in variants()]


def test_the_hash_sees_every_edit_but_not_the_observed_values(hashes):
    assert len(set(hashes)) == len(hashes)
    assert sbc.hash_content(PyMCBackend(regression(observed=5.0))) == hashes[0]


def test_later_changes_to_the_model_reach_nothing(hashes):
    backend = PyMCBackend(model := regression())
    model.set_data("x", -X)
    assert sbc.hash_content(backend) == hashes[0]


@pytest.mark.slow
def test_the_hash_is_the_same_in_another_process(hashes):
    script = (
        "import runpy, sys, sbcframe\n"
        "print(*map(sbcframe.hash_content, runpy.run_path(sys.argv[1])['variants']()))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, __file__],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.split() == hashes
