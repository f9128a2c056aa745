import copy
import functools
import pickle
import subprocess
import sys
import types

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import sbcframe as sbc
from sbcframe.testing import check_backend

pytestmark = pytest.mark.engine
numpyro = pytest.importorskip("numpyro")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpyro.distributions as dist  # noqa: E402
from numpyro import handlers, infer  # noqa: E402
from numpyro.contrib.control_flow import scan  # noqa: E402
from numpyro.infer import autoguide, reparam  # noqa: E402

from sbcframe_backends.jax_common.compiled import Compiled  # noqa: E402
from sbcframe_backends.jax_common.data import cast, check_cast  # noqa: E402
from sbcframe_backends.numpyro import NumPyroBackend, NumPyroGenerator  # noqa: E402

DATA = {"J": 4, "sigma": np.array([1.0, 2.0, 1.5, 3.0])}
HMC = {"kernel": infer.HMC, "trajectory_length": 1.5}  # compiles sooner than NUTS
SHORT = {"num_warmup": 150, "num_samples": 300, "num_chains": 1}


def schools(J, sigma, y=None, mu_scale=5.0):
    mu = numpyro.sample("mu", dist.Normal(0, mu_scale))
    tau = numpyro.sample("tau", dist.HalfNormal(1))
    numpyro.deterministic("mean_sigma", jnp.mean(sigma / 3))
    with numpyro.plate("school", J):
        z = numpyro.sample("z", dist.Normal())
        theta = numpyro.deterministic("theta", mu + tau * z)
        numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


def location(y=None):
    mu = numpyro.sample("mu", dist.Normal())
    numpyro.sample("y", dist.Normal(mu).expand([3]), obs=y)


def counts(exposure, y=None):
    rate = numpyro.sample("rate", dist.Gamma(3.0, 2.0))
    numpyro.sample("obs", dist.Poisson(rate * exposure), obs=y)


def observing(transform):
    return lambda y: location(None if y is None else transform(y))


def with_prior(prior):
    return lambda y: numpyro.sample("y", dist.Normal(numpyro.sample("mu", prior)), obs=y)


def prior_from_data(y):
    with_prior(dist.Normal(0 if y is None else y))(y)


def fit(backend, generated, seed=0):
    return backend.fit(generated, rng=np.random.default_rng(seed), cores=1)


def diagnose(backend, fitted):
    return backend.diagnostics(fitted, output="", warnings="")


def log_lik(generator, variables, generated):
    return generator.dquants.compute(variables, generated, rng=None)["log_lik"]


@pytest.fixture(scope="module")
def generator():
    return NumPyroGenerator(schools, observed=["y"], data=DATA)


@pytest.fixture(scope="module")
def datasets(generator):
    return sbc.generate_datasets(generator, 150, seed=1)


@pytest.fixture(scope="module")
def results(datasets):
    return sbc.compute_sbc(datasets, NumPyroBackend(schools, **SHORT), n_jobs=1)


@pytest.fixture(scope="module")
def poisson():
    """A backend that compiles quickly, a dataset, and its fit."""
    backend = NumPyroBackend(counts, **HMC, num_samples=4000)
    data = {"exposure": np.array([1.0, 2.0, 0.5]), "y": np.array([4, 9, 1]), "note": "spare"}
    return backend, data, fit(backend, data)


class TestRuns:
    def test_a_right_model_passes(self, results):
        results.assert_calibrated(0.001)
        assert {"mu", "tau", "z[3]", "theta[0]", "log_lik"} <= set(results.stats.variable)

    def test_diagnostics_have_the_shared_names(self, results):
        table = results.backend_diagnostics
        assert {"n_divergent", "n_max_treedepth", "min_bfmi", "seconds"} <= set(table)
        assert table.min_bfmi.between(0.3, 2).mean() > 0.9
        assert (table.unused_data == "").all()

    def test_a_planted_bug_fails(self, datasets):
        backend = NumPyroBackend(functools.partial(schools, mu_scale=1 / 5), **SHORT)
        verdict = sbc.compute_sbc(datasets[:50], backend, n_jobs=1).check(0.001)
        assert verdict.status == "fail"
        assert not verdict.table.set_index("variable").ok["mu"]

    def test_log_lik_catches_a_fit_that_ignores_its_data(self):
        datasets = sbc.generate_datasets(NumPyroGenerator(location, ["y"]), 100, seed=2)
        prior = sbc.FunctionBackend(lambda _, rng: {"mu": rng.normal(size=99)}, iid_draws=True)
        table = sbc.compute_sbc(datasets, prior, n_jobs=1).check(0.001).table
        assert list(table.variable[~table.ok]) == ["log_lik"]

    @pytest.mark.slow
    def test_two_workers_agree_with_one_in_any_order(self, datasets, results):
        other = sbc.compute_sbc(datasets[5::-1], NumPyroBackend(schools, **SHORT), n_jobs=2).stats
        other = other.assign(sim_id=5 - other.sim_id).sort_values("sim_id", kind="stable")
        pd.testing.assert_frame_equal(other.reset_index(drop=True), results[:6].stats)

    @pytest.mark.slow
    def test_float64_and_its_arrays_reach_workers(self):
        with jax.enable_x64(True):
            offset = jnp.asarray(1 + 2.0**-40)

            def model(y=None):
                mu = numpyro.sample("mu", dist.Normal())
                numpyro.deterministic("last_bits", (offset - 1) * 2.0**40 * mu)
                numpyro.sample("y", dist.Normal(mu), obs=y)

            datasets = sbc.generate_datasets(NumPyroGenerator(model, ["y"]), 1, seed=0)
            backend = NumPyroBackend(model, kernel=infer.BarkerMH, **SHORT)
            draws = sbc.compute_sbc(datasets, backend, timeout=100).draws(0)
        assert draws["mu"].dtype == np.float64
        np.testing.assert_allclose(draws["last_bits"], draws["mu"])
        assert not jax.config.jax_enable_x64

    @pytest.mark.slow
    def test_check_backend(self):
        backend = NumPyroBackend(location, **HMC, **SHORT)
        check_backend(backend, NumPyroGenerator(location, ["y"]))

    @pytest.mark.slow
    def test_arviz_shows_the_divergences(self):
        import arviz
        import matplotlib.pyplot as plt

        def funnel(y=None):
            scale = numpyro.sample("scale", dist.Normal(0, 3))
            x = numpyro.sample("x", dist.Normal(0, jnp.exp(scale)))
            numpyro.sample("y", dist.Normal(x, 100), obs=y)

        datasets = sbc.generate_datasets(NumPyroGenerator(funnel, ["y"]), 8, seed=0)
        backend = NumPyroBackend(funnel, target_accept_prob=0.6, max_tree_depth=3, **SHORT)
        results = sbc.compute_sbc(datasets, backend, n_jobs=1)
        table = results.backend_diagnostics.set_index("sim_id")
        assert table.n_max_treedepth.sum() > 0
        assert "divergent transitions" in str(results)
        worst = table.n_divergent.idxmax()
        old = arviz.__version__.startswith("0.")
        shown = {"divergences": True} if old else {"visuals": {"divergence": True}}
        arviz.plot_pair(results.to_arviz(worst), **shown)
        axes = plt.gcf().axes
        sizes = [len(marks.get_offsets()) for ax in axes for marks in ax.collections]
        sizes += [len(line.get_xdata()) for ax in axes for line in ax.lines]
        plt.close("all")
        assert 0 < table.n_divergent[worst] < SHORT["num_samples"]
        assert table.n_divergent[worst] in sizes


class TestOtherMethods:
    def test_another_kernel_finds_the_posterior(self, poisson):
        backend, _, fitted = poisson
        assert fitted.samples["rate"].shape == (2, 4000)
        assert fitted.samples["rate"].mean() == pytest.approx(17 / 5.5, rel=0.04)
        assert not np.array_equal(*fitted.samples["rate"])
        assert diagnose(backend, fitted)["unused_data"] == "note"

    @pytest.mark.slow
    def test_a_gibbs_kernel_samples_discrete_sites(self):
        def switch(y=None):
            on = numpyro.sample("on", dist.Bernoulli(0.5))
            mu = numpyro.sample("mu", dist.Normal())
            numpyro.sample("y", dist.Normal(mu + 2 * on), obs=y)

        backend = NumPyroBackend(
            switch, kernel=lambda model: infer.DiscreteHMCGibbs(infer.NUTS(model)), num_samples=4000
        )
        fitted = fit(backend, {"y": 2.0})
        assert fitted.samples["on"].mean() == pytest.approx(special.expit(1), abs=0.04)
        assert {"n_max_treedepth", "min_bfmi"} <= set(diagnose(backend, fitted))
        assert "diverging" in backend.to_draws(fitted, rng=None).sample_stats
        assert backend.model_density({"y": 2.0}) is None
        with pytest.raises(sbc.InputError, match="Gibbs"):
            backend.log_marginal_likelihood(fitted, {"y": 2.0}, rng=np.random.default_rng(0))

    def test_svi_is_iid_and_reports_convergence(self):
        backend = NumPyroBackend(location, guide=autoguide.AutoNormal, num_samples=4000)
        assert (backend.iid_draws, backend.default_thin_ranks) == (True, 1)
        near, far = (fit(backend, {"y": np.full(3, y)}) for y in (4.0, 4000.0))
        assert near.samples["mu"].mean() == pytest.approx(3, abs=0.08)
        assert near.samples["mu"].std() == pytest.approx(0.5, abs=0.06)
        assert diagnose(backend, near)["converged"]
        assert not diagnose(backend, far)["converged"]
        with pytest.raises(RuntimeError, match="never finite"):
            fit(backend, {"y": np.full(3, np.nan)})

    @pytest.mark.slow
    def test_svi_with_a_guide_function(self):
        def guide(y=None):
            scale = numpyro.param("scale", 1.0, constraint=dist.constraints.positive)
            numpyro.sample("mu", dist.Normal(numpyro.param("loc", 0.0), scale))

        backend = NumPyroBackend(location, guide=guide, loss=infer.TraceMeanField_ELBO())
        assert fit(backend, {"y": np.full(3, 4.0)}).samples["mu"].mean() == pytest.approx(3, 0.04)

    def test_the_marginal_likelihood_matches_the_closed_form(self, poisson):
        backend, data, _ = poisson
        for y in (data["y"], data["y"] + 5):
            total, exposure = 3 + y.sum(), data["exposure"]
            exact = np.sum(y * np.log(exposure) - special.gammaln(y + 1))
            exact += 3 * np.log(2) - special.gammaln(3)
            exact += special.gammaln(total) - total * np.log(2 + exposure.sum())
            generated, rng = data | {"y": y}, np.random.default_rng(1)
            estimate = backend.log_marginal_likelihood(fit(backend, generated), generated, rng=rng)
            assert estimate == pytest.approx(exact, abs=0.02)
        assert len(backend._density._programs) == 1

    @pytest.mark.slow
    def test_the_marginal_likelihood_of_sites_whose_size_changes_when_unconstrained(self):
        def model(y, x):
            share = numpyro.sample("share", dist.Dirichlet(jnp.array([1.0, 2.0, 3.0])))
            numpyro.sample("y", dist.Multinomial(10, share), obs=y)
            mu = numpyro.sample("mu", dist.Normal().expand([2]))
            numpyro.sample("x", dist.Normal(mu), obs=x)

        data = {"y": np.array([6, 1, 3]), "x": np.array([3.0, -1.0])}
        exact = stats.dirichlet_multinomial([1, 2, 3], 10).logpmf(data["y"])
        exact += stats.norm(0, 2**0.5).logpdf(data["x"]).sum()
        backend, rng = NumPyroBackend(model, num_samples=2000), np.random.default_rng(1)
        estimate = backend.log_marginal_likelihood(fit(backend, data), data, rng=rng)
        assert estimate == pytest.approx(exact, abs=0.04)


class TestDensity:
    def test_it_matches_the_closed_form_and_keeps_its_dataset(self, poisson):
        backend, data, _ = poisson
        own = copy.deepcopy(data)
        density, log_rate = backend.model_density(own), np.array([[-1.0], [0.2], [1.5]])
        own["y"] += 5
        assert backend.model_density(own)(log_rate).shape == (3,)
        rate = np.exp(log_rate)
        exact = stats.gamma(3, scale=1 / 2).logpdf(rate) + log_rate
        exact = exact[:, 0] + stats.poisson(rate * data["exposure"]).logpmf(data["y"]).sum(axis=1)
        assert (density.shapes, density.has_constants) == ({"rate": ()}, True)
        np.testing.assert_allclose(density(log_rate), exact, rtol=1e-5)

    @pytest.mark.parametrize(
        "model",
        [
            lambda y: (location(y), numpyro.factor("soft", 1.0)),
            handlers.scale(location, 0.5),
            with_prior(dist.Normal().mask(False)),
            with_prior(dist.ImproperUniform(dist.constraints.real, (), ())),
        ],
    )
    def test_constants_are_not_promised_where_they_may_be_missing(self, model):
        assert not NumPyroBackend(model).model_density({"y": np.zeros(3)}).has_constants

    def test_data_that_would_not_be_observed_are_refused(self):
        with pytest.raises(sbc.InputError, match="argument 'y' at the site 'y'"):
            NumPyroBackend(location).model_density({"Y": np.zeros(3)})


def reading(folder, y=None):
    with_prior(dist.Normal(0, float((folder / "scale").read_text())))(y)


class TestGenerator:
    @pytest.mark.parametrize("in_data", [False, True])
    def test_a_model_may_read_a_folder_and_is_never_stale(self, tmp_path, in_data):
        model = reading if in_data else lambda y=None: reading(tmp_path, y)
        generator = NumPyroGenerator(model, ["y"], {"folder": tmp_path} if in_data else {})
        (tmp_path / "scale").write_text("1")
        before = sbc.generate_datasets(generator, 2, seed=1)
        (tmp_path / "scale").write_text("8.0")
        after = sbc.generate_datasets(generator, 2, seed=1)
        np.testing.assert_allclose(after.variables["mu"], 8 * before.variables["mu"], rtol=1e-6)
        results = sbc.compute_sbc(after, NumPyroBackend(model, **HMC, **SHORT), n_jobs=1)
        assert list(results.stats.variable) == ["mu", "log_lik"] * 2

    def test_variables_keep_their_order_and_leave_out_functions_of_the_data(self, datasets):
        truth = datasets.variables
        assert list(truth) == ["mu", "tau", "z", "theta"]
        theta = truth["mu"][:, None] + truth["tau"][:, None] * truth["z"]
        np.testing.assert_allclose(truth["theta"], theta, atol=1e-5)
        assert list(datasets.generated[0]) == ["J", "sigma", "y"]

    def test_a_simulation_depends_only_on_its_own_stream(self, generator, datasets):
        alone = sbc.generate_datasets(generator, 1, seed=1, start=77)
        np.testing.assert_array_equal(alone.generated[0]["y"], datasets.generated[77]["y"])
        assert len(set(datasets.variables["mu"])) == len(datasets)

    def test_log_lik_respects_plates_masks_and_scales(self):
        def model(keep, y=None, k=None):
            mu = numpyro.sample("mu", dist.Normal())
            with numpyro.plate("rows", 3), handlers.mask(mask=keep), handlers.scale(scale=0.5):
                numpyro.sample("obs", dist.Normal(mu), obs=y)
            numpyro.sample("k", dist.Poisson(jnp.exp(mu)), obs=k)

        generator = NumPyroGenerator(model, {"obs": "y", "k": "k"}, {"keep": [True, False, True]})
        data, mu = generator.simulate(np.random.default_rng(0))["generated"], np.array([-1.0, 0.3])
        expected = 0.5 * stats.norm(mu[:, None]).logpdf(data["y"][[0, 2]].astype(float)).sum(axis=1)
        expected += stats.poisson(np.exp(mu)).logpmf(data["k"])
        np.testing.assert_allclose(log_lik(generator, {"mu": mu}, data), expected, rtol=1e-12)

    def test_log_lik_neither_makes_nor_breaks_ties(self):
        generator = NumPyroGenerator(location, ["y"])
        mu = np.tile(np.float32(1e-6) * np.arange(37, dtype=np.float32), 3)
        values = log_lik(generator, {"mu": mu}, {"y": np.float32([1e3, 2e3, 3e3])}).reshape(3, -1)
        assert (np.diff(values) > 0).all()
        assert (values == values[0]).all()
        assert not jax.config.jax_enable_x64

    def test_log_lik_takes_a_model_with_a_fixed_float32(self):
        def model(y=None):
            mu = numpyro.sample("mu", dist.Normal())
            mean = jax.lax.fori_loop(0, 2, lambda _, total: total + mu, jnp.float32(0))
            numpyro.sample("y", dist.Normal(mean), obs=y)

        values = log_lik(NumPyroGenerator(model, ["y"]), {"mu": np.array([0.0, 1.0])}, {"y": 0.0})
        np.testing.assert_allclose(values, stats.norm([0, 2]).logpdf(0), rtol=1e-6)

    def test_log_lik_of_a_fit_in_another_parameterisation(self):
        def centred(y=None):
            theta = numpyro.sample("theta", dist.Normal(1, 2))
            numpyro.sample("y", dist.Normal(theta), obs=y)

        model = handlers.reparam(centred, {"theta": reparam.LocScaleReparam(0)})
        generator, theta = NumPyroGenerator(model, ["y"]), np.array([0.0, 2.0])
        values = log_lik(generator, {"theta": theta}, {"y": 0.5})
        np.testing.assert_allclose(values, stats.norm(theta).logpdf(0.5))
        with pytest.raises(sbc.InputError, match=r"theta_decentered, which.*log_lik=False"):
            log_lik(generator, {"other": theta}, {"y": 0.5})
        assert NumPyroGenerator(model, ["y"], log_lik=False).dquants is None

    @pytest.mark.parametrize(
        ("model", "observed", "data", "message"),
        [
            (location, [], {}, "observed is empty"),
            (counts, ["y"], {"exposure": 1.0}, 'are: rate, obs.*{"site": "y"}'),
            (counts, {"obs": "y"}, {}, "missing a required argument: 'exposure'"),
            (observing(jnp.log), ["y"], {}, "sites y changes.*obs= as it is"),
            (observing(lambda y: y[1:]), ["y"], {}, "sites y changes"),
            (observing(np.exp), ["y"], {}, "sites y changes"),
            (prior_from_data, ["y"], {}, "sites mu changes"),
            (with_prior(dist.Normal().mask(False).expand([2])), ["y"], {}, "'mu' has a flat"),
            (with_prior(dist.ImproperUniform(dist.constraints.real, (), ())), ["y"], {}, "a flat"),
        ],
    )
    def test_guards(self, model, observed, data, message):
        with pytest.raises(sbc.InputError, match=message):
            sbc.generate_datasets(NumPyroGenerator(model, observed, data), 4, seed=1)

    def test_densities_that_agree_by_chance_do_not_end_the_check(self):
        def model(y):
            mu = numpyro.sample("mu", dist.Normal(0 if y is None else y))
            numpyro.sample("y", dist.Bernoulli(0.85 + 0 * mu), obs=y)

        for seed in range(12):  # the two priors are equal where y is 0
            with pytest.raises(sbc.InputError, match="sites mu changes"):
                sbc.generate_datasets(NumPyroGenerator(model, ["y"]), 4, seed=seed)

    def test_the_error_of_a_model_that_measures_its_observations_says_why(self):
        generator = NumPyroGenerator(lambda y: location(np.zeros(len(y))), ["y"])
        with pytest.raises(TypeError, match="called with None for its observations"):
            generator.simulate(np.random.default_rng(0))

    def test_a_series_that_is_conditioned_in_a_scan_is_accepted(self):
        def model(y=None):
            rho = numpyro.sample("rho", dist.Uniform(-1, 1))
            with handlers.condition(data={"y": y}):
                scan(
                    lambda last, _: (numpyro.sample("y", dist.Normal(rho * last)), 0), 0.0, None, 5
                )

        made = NumPyroGenerator(model, ["y"]).simulate(np.random.default_rng(0))
        assert made["generated"]["y"].shape == (5,)

    def test_a_model_may_read_its_observations_with_numpy(self):
        generator = NumPyroGenerator(observing(np.asarray), ["y"])
        assert generator.simulate(np.random.default_rng(0))["generated"]["y"].shape == (3,)

    def test_an_edit_to_what_the_model_reads_reaches_the_next_simulation(self):
        prior = {"scale": 1.0}
        generator = NumPyroGenerator(lambda y: with_prior(dist.Normal(0, prior["scale"]))(y), ["y"])
        before = sbc.generate_datasets(generator, 2, seed=1).variables["mu"]
        compiled = dict(generator._latest)
        generator.simulate(np.random.default_rng(0))
        assert generator._latest == compiled
        prior["scale"] = 8.0
        after = sbc.generate_datasets(generator, 2, seed=1).variables["mu"]
        np.testing.assert_allclose(after, 8 * before, rtol=1e-6)


def two_sites(a=None, b=None):
    mu = numpyro.sample("mu", dist.Normal())
    numpyro.sample("first", dist.Normal(mu), obs=a)
    numpyro.sample("second", dist.Normal(mu), obs=b)


class TestGuards:
    @pytest.mark.parametrize(
        ("model", "data", "message"),
        [
            (lambda y: location(), {"y": np.zeros(3)}, "samples the site 'y' instead"),
            (counts, {"exposure": 1.0, "obs": 2}, "samples the site 'obs' instead"),
            (location, {"Y": np.zeros(3)}, "argument 'y' at the site 'y'.* only: Y"),
            (two_sites, {"a": 1.0}, "argument 'b' at the site 'second'"),
            (lambda x: location(), {"x": 1.0}, "observes no site"),
            (counts, {"y": 1}, "missing a required argument: 'exposure'"),
            (location, {"y": np.ma.masked_equal([1, 2, 3], 2)}, "masked array"),
        ],
    )
    def test_data_that_would_not_be_observed(self, model, data, message):
        with pytest.raises(sbc.InputError, match=message):
            fit(NumPyroBackend(model), data)

    @pytest.mark.parametrize(
        "change",
        [
            {"y": np.array([1, 2, 2**32])},
            {"exposure": 1e9 + np.arange(3)},
            {"exposure": [1e39] * 3},
        ],
    )
    def test_data_that_a_cast_would_damage(self, poisson, change):
        backend, data, _ = poisson
        with pytest.raises(sbc.InputError, match=f"{next(iter(change))!r} from.*jax_enable_x64"):
            fit(backend, data | change)

    def test_a_chain_that_cannot_start_raises(self, poisson):
        backend, data, _ = poisson
        with pytest.raises(RuntimeError, match="never finite"):
            fit(backend, data | {"y": np.array([1, -2, 3])})

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"num_samples": 0}, "num_samples must be"),
            ({"target_accept": 0.9}, "target_accept"),
            ({"kernel": infer.NUTS(location)}, "kernel=NUTS"),
            ({"kernel": infer.AIES}, "independent chains"),
            ({"guide": autoguide.AutoNormal(location)}, "guide=AutoNormal"),
            ({"guide": autoguide.AutoNormal, "kernel": infer.NUTS}, "not both"),
            ({"guide": autoguide.AutoNormal, "steps": 3}, "steps"),
        ],
    )
    def test_options(self, options, message):
        with pytest.raises(sbc.InputError, match=message):
            NumPyroBackend(location, **options)

    def test_counts_may_be_whole_floats(self):
        for options in {"max_tree_depth": 5}, {"guide": autoguide.AutoNormal, "num_steps": 1000}:
            ints = options | SHORT
            floats = {name: float(n) if isinstance(n, int) else n for name, n in ints.items()}
            assert sbc.hash_content(NumPyroBackend(location, **floats)) == sbc.hash_content(
                NumPyroBackend(location, **ints)
            )


class TestCompiling:
    @staticmethod
    def counted(function):
        compiled = Compiled(lambda _, data: function(**data))
        return (lambda **data: compiled.bind((), data).run(())), compiled._programs

    def test_sizes_are_compiled_in_and_other_integers_are_not(self):
        run, programs = self.counted(lambda n, k: jnp.full(n, k))
        for n, k in [(2, 5), (2, 6), (3, 6), (2, 7)]:
            assert run(n=n, k=k).tolist() == [k] * n
        assert len(programs) == 2

    def test_arrays_and_text_used_in_python_are_never_stale(self):
        run, programs = self.counted(lambda g, how, y: y * len(np.unique(g)) * len(how))
        assert [run(g=np.array([0, 1]), how="a", y=y) for y in (1.0, 2.0)] == [2, 4]
        assert len(programs) == 1
        assert run(g=np.array([1, 1]), how="a", y=1.0) == 1
        assert run(g=np.array([1, 1]), how="abc", y=1.0) == 3

    def test_data_that_cannot_be_hashed_are_never_stale(self):
        prior = types.SimpleNamespace(scale=1.0, stream=(n for n in range(3)))
        with pytest.raises(sbc.HashError):
            sbc.hash_content(prior)
        run, _ = self.counted(lambda prior, y: prior.scale * y)
        assert run(prior=prior, y=2.0) == 2
        prior.scale = 3.0
        assert run(prior=prior, y=2.0) == 6

    def test_switches_stay_python_values(self):
        run, _ = self.counted(lambda on, y: y if on is True else -y)
        assert [run(on=on, y=1.0) for on in (True, False)] == [1, -1]

    def test_compiling_for_each_dataset_warns(self):
        run, _ = self.counted(lambda y: jnp.asarray(np.log2(y)))
        with pytest.warns(sbc.SBCWarning, match="anew for each value of y"):
            assert [run(y=2.0**power) for power in range(5)] == list(range(5))

    def test_tables_keep_their_column_order(self):
        run, _ = self.counted(lambda table: jnp.concatenate(list(table.values())))
        assert run(table=pd.DataFrame({"b": [1], "a": [2]})).tolist() == [1, 2]

    def test_a_table_used_as_a_data_frame_is_explained(self):
        run, _ = self.counted(lambda table: table.x)
        with pytest.raises(AttributeError, match="dict of arrays"):
            run(table=pd.DataFrame({"x": [1]}))

    def test_an_error_of_the_model_is_its_own(self):
        run, _ = self.counted(lambda n: 1 / n if n > 0 else [][n])
        with pytest.raises(IndexError):
            run(n=0)

    @given(st.integers(0, 2**32), st.integers(-30, 30), st.sampled_from([(), (9,), (9, 3)]))
    def test_ordinary_floats_may_be_cast(self, seed, power, shape):
        values = np.asarray(np.random.default_rng(seed).normal(50, 1, shape) * 10.0**power)
        check_cast("x", values, cast(values))
        assert cast(values).dtype == np.float32

    def test_damage_is_judged_by_column(self):
        harmless = np.column_stack([np.full(6, 0.1), [1, 1e-60, np.nan, np.inf, 0, 2]])
        check_cast("x", harmless, cast(harmless))
        for column in (1.7e9 + np.arange(6), 1e-60 * np.arange(6)):
            damaged = np.column_stack([harmless, column])
            with pytest.raises(sbc.InputError, match="float64 to float32"):
                check_cast("x", damaged, cast(damaged))

    def test_compiled_code_stays_out_of_copies_and_the_hash(self, poisson):
        backend, _, _ = poisson
        fresh = NumPyroBackend(counts, **HMC, num_samples=4000)
        assert "_sampler" in vars(backend)
        for clone in (copy.deepcopy(backend), pickle.loads(cloudpickle.dumps(backend))):
            assert "_sampler" not in vars(clone)
        assert sbc.hash_content(backend) == sbc.hash_content(copy.deepcopy(backend))
        assert sbc.hash_content(backend) == sbc.hash_content(fresh)

    def test_a_changed_setting_is_not_ignored(self):
        generator = NumPyroGenerator(location, ["y"])
        generator.simulate(np.random.default_rng(0))
        generator.model = lambda y: numpyro.sample("y", dist.Delta(7.0), obs=y)
        assert generator.simulate(np.random.default_rng(0))["generated"]["y"] == 7


HASHED = """
import numpy as np, numpyro, numpyro.distributions as dist, sbcframe as sbc
from numpyro.infer.autoguide import AutoNormal
from sbcframe_backends.numpyro import NumPyroBackend, NumPyroGenerator
X = np.array([1.0, 2.0])
def model(y=None):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    numpyro.sample("y", dist.Normal(mu * X), obs=y)
class Mine(NumPyroBackend):
    def to_draws(self, fit, *, rng):
        return fit.samples
digests = [sbc.hash_content(thing) for thing in (
    Mine(model, num_warmup=100, target_accept_prob=0.9),
    NumPyroBackend(model, guide=AutoNormal, optim=numpyro.optim.Adam(0.01)),
    NumPyroGenerator(model, ["y"]).dquants,
)]
"""


def digests(source):
    exec(source, namespace := {"__name__": "__main__"})
    return namespace["digests"]


class TestHash:
    @pytest.mark.parametrize(
        ("old", "new", "changed"),
        [
            ("Normal(0, 5)", "Normal(0, 6)", [True, True, True]),
            ("1.0, 2.0", "1.0, 3.0", [True, True, True]),
            ("num_warmup=100", "num_warmup=101", [True, False, False]),
            ("prob=0.9", "prob=0.8", [True, False, False]),
            ("fit.samples", "fit.positions", [True, False, False]),
            ("Adam(0.01)", "Adam(0.02)", [False, True, False]),
            ("def model", "# a comment\ndef model", [False, False, False]),
        ],
    )
    def test_edits(self, old, new, changed):
        pairs = zip(digests(HASHED), digests(HASHED.replace(old, new)), strict=True)
        assert [before != after for before, after in pairs] == changed

    def test_precision_counts(self):
        with jax.enable_x64(True):
            wide = digests(HASHED)
        assert set(wide).isdisjoint(digests(HASHED))

    @pytest.mark.slow
    def test_stable_between_processes(self):
        command = [sys.executable, "-c", HASHED + "print(*digests)"]
        assert subprocess.check_output(command, text=True).split() == digests(HASHED)
