"""NumPyro models as their authors write them."""

import importlib.util

import numpy as np
import pytest
from scipy import special, stats

import sbcframe as sbc

pytestmark = pytest.mark.engine
numpyro = pytest.importorskip("numpyro")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpyro.distributions as dist  # noqa: E402
from numpyro import factor, handlers, plate, sample  # noqa: E402
from numpyro.contrib.control_flow import cond, scan  # noqa: E402
from numpyro.distributions import constraints  # noqa: E402
from numpyro.infer import reparam  # noqa: E402

from sbcframe_backends.numpyro import NumPyroBackend, NumPyroGenerator  # noqa: E402
from sbcframe_backends.numpyro.discrete import draw_enumerated  # noqa: E402

needs_funsor = pytest.mark.skipif(not importlib.util.find_spec("funsor"), reason="needs funsor")
SHORT = {"num_warmup": 200, "num_samples": 500, "num_chains": 1, "target_accept_prob": 0.9}
REAL = np.array([3.0, -1.0, 4.0, 1.5, -5.0, 9.0])
LEVEL = 1e-4


def simulate(model, n_sims, observed=("y",), **data):
    return sbc.generate_datasets(NumPyroGenerator(model, observed, data), n_sims, seed=1)


def stacked(datasets, name="y"):
    return np.array([generated[name] for generated in datasets.generated])


def check(datasets, backend, **options):
    return sbc.compute_sbc(datasets, backend, n_jobs=1, **options).check(0.001)


def assert_distributed(values, cdf=special.ndtr):
    assert stats.kstest(np.ravel(values), cdf).pvalue > LEVEL


def evaluate(dquants, variables, generated):
    return dquants.compute(variables, generated, rng=None)["log_lik"]


def normal_posterior(select):
    """The exact backend for a standard normal mean, which uses the selected observations."""

    def fit(generated, rng):
        y = select(generated["y"])
        return {"mu": rng.normal(y.sum() / (1 + y.size), (1 + y.size) ** -0.5, 99)}

    return sbc.FunctionBackend(fit, iid_draws=True)


def mean_of(y):
    sample("obs", dist.Normal(sample("mu", dist.Normal())), obs=y)


def sized_by_data(y):
    mu = sample("mu", dist.Normal())
    with plate("rows", len(y)):
        sample("obs", dist.Normal(mu), obs=y)


def subsampled(y):
    mu = sample("mu", dist.Normal())
    with plate("rows", y.shape[0], subsample_size=2):
        sample("obs", dist.Normal(mu), obs=numpyro.subsample(y, 0))


def lags_by_slices(y):
    sample("obs", dist.Normal(sample("rho", dist.Uniform(-1, 1)) * y[:-1]), obs=y[1:])


def lags_by_scan(y):
    rho = sample("rho", dist.Uniform(-1, 1))
    scan(lambda last, now: (sample("obs", dist.Normal(rho * last), obs=now), None), y[0], y[1:])


def lags_by_condition(y):
    rho = sample("rho", dist.Uniform(-1, 1))
    with handlers.condition(data={"obs": y[1:]}):
        scan(lambda _, t: (None, sample("obs", dist.Normal(rho * y[t]))), None, jnp.arange(5))


class TestTemplates:
    @pytest.mark.parametrize("model", [mean_of, sized_by_data, subsampled])
    def test_every_observation_is_simulated(self, model):
        datasets = simulate(model, 100, y=REAL)
        assert stacked(datasets).shape == (100, 6)
        assert not datasets.notes
        assert check(datasets, normal_posterior(np.ravel)).status == "pass"
        assert check(datasets, normal_posterior(lambda y: y[:1])).status == "fail"

    def test_real_values_and_their_type_do_not_matter(self):
        real, whole = (simulate(mean_of, 3, y=y) for y in (REAL, [7] * 6))
        np.testing.assert_array_equal(stacked(real), stacked(whole))

    @pytest.mark.slow
    def test_flags_stay_flags_and_small_integers_do_not_wrap(self):
        def model(y):
            mu = sample("mu", dist.Normal())
            sample("flags", dist.Bernoulli(logits=mu), obs=y["flag"])
            sample("counts", dist.Poisson(1000), obs=y["count"])

        y = {"flag": REAL > 0, "count": np.ones(6, np.int8), "id": np.arange(6)}
        datasets = simulate(model, 1, y=y)
        made = datasets.generated[0]["y"]
        assert made["flag"].dtype == bool
        assert made["count"].min() > 500
        assert "6 of y" in datasets.notes[0]

    @pytest.mark.parametrize("model", [lags_by_slices, lags_by_scan, lags_by_condition])
    def test_a_series_follows_its_simulated_past(self, model):
        datasets = simulate(model, 100, y=REAL)
        y, rho = stacked(datasets), datasets.variables["rho"][:, None]
        assert_distributed(y[:, 1:] - rho * y[:, :-1])
        assert (y[:, 0] == REAL[0]).all()
        assert "stay in the simulations, as predictors do: 1 of y" in datasets.notes[0]

    @pytest.mark.slow
    def test_the_sites_of_a_scan_are_drawn_by_turns(self):
        def model(x, y):
            def step(last, now):
                level = sample("level", dist.Normal(last))
                first = sample("first", dist.Normal(level), obs=now[0])
                return sample("second", dist.Normal(first), obs=now[1]), None

            scan(step, 0.0, (x, y))

        datasets = simulate(model, 60, ["x", "y"], x=REAL, y=REAL)
        x, y, level = stacked(datasets, "x"), stacked(datasets), datasets.variables["level"]
        assert_distributed([x - level, y - x, level - np.pad(y, [(0, 0), (1, 0)])[:, :-1]])

    def test_a_site_may_be_inside_a_cond(self):
        def model(y):
            def branch(mean):
                return lambda _: sample("obs", dist.Normal(mean), obs=y)

            cond(sample("x", dist.Normal()) > 0, branch(50.0), branch(-50.0), None)

        datasets = simulate(model, 20, y=1.0)
        np.testing.assert_array_equal(stacked(datasets) > 0, datasets.variables["x"] > 0)

    @pytest.mark.slow
    def test_a_size_from_the_values_is_watched(self):
        def model(y):
            logits = sample("logits", dist.Normal().expand([int(np.max(y)) + 1]))
            sample("obs", dist.Categorical(logits=logits), obs=y)

        generator = NumPyroGenerator(model, ["y"], {"y": np.array([0, 1])})
        with pytest.raises(sbc.InputError, match="sizes of the model's sites depend on"):
            sbc.generate_datasets(generator, 40, seed=1)
        sbc.generate_datasets(
            sbc.RejectionGenerator(generator, lambda d: d["y"].max() == 1), 10, seed=1
        )

    @pytest.mark.parametrize(
        ("model", "message"),
        [
            (lambda y: mean_of(jnp.exp(y)), "sites obs changes"),
            (lambda y: mean_of(y - y.mean()), "sites obs "),
            (lambda y: sample("a", dist.Normal(sample("b", dist.Normal(y.mean()))), obs=y), "a ch"),
            (
                lambda y: sample("a", dist.Normal(sample("b", dist.Normal()) * y[::-1]), obs=y),
                "a c",
            ),
            (lambda y: (mean_of(y), sample("again", dist.Normal(), obs=y[0])), "more than once"),
            (lambda y: (mean_of(y), sample("real", dist.Normal(), obs=REAL)), "real have fixed"),
            (
                lambda y: factor("f", -jnp.sum((y - sample("mu", dist.Normal(y))) ** 2) / 9),
                "No site",
            ),
            (lambda y: sample("a", dist.Normal(jnp.zeros((6, 1))), obs=y), "several times"),
        ],
    )
    def test_real_values_that_would_reach_a_simulation_are_refused(self, model, message):
        with pytest.raises(sbc.InputError, match=f"{message}.*short simulator"):
            simulate(model, 2, y=REAL)

    @pytest.mark.parametrize("y", [None, REAL])
    def test_a_likelihood_that_is_partly_a_factor_is_refused(self, y):
        def model(y):
            mu = sample("mu", dist.Normal())
            sample("y", dist.Normal(mu).expand([6]), obs=y)
            if y is not None:
                factor("tail", jax.nn.log_sigmoid(mu - y[0]))

        with pytest.raises(sbc.InputError, match=r"sites tail changes.*short simulator"):
            simulate(model, 2, y=y)

    def test_censored_distributions_are_refused(self):
        def model(y):
            times = dist.Exponential(sample("rate", dist.LogNormal()))
            sample("y", dist.RightCensoredDistribution(times, REAL > 2), obs=y)

        with pytest.raises(sbc.InputError, match=r"RightCensoredDistribution.*short simulator"):
            simulate(model, 1, y=abs(REAL))

    @pytest.mark.slow
    def test_a_series_passes_with_nuts(self):
        datasets = simulate(lags_by_scan, 60, y=REAL)
        assert check(datasets, NumPyroBackend(lags_by_scan, **SHORT)).status == "pass"


SEEN = np.array([True, True, False, True, False, True])


def with_missing(y):
    mu = sample("mu", dist.Normal())
    with plate("rows", 6):
        sample("y", dist.Normal(mu), obs=y, obs_mask=SEEN)


class TestMissingAndRecordedValues:
    @pytest.mark.parametrize("y", [None, np.where(SEEN, REAL, np.nan)])
    def test_masked_values_tell_nothing_of_the_parameters(self, y):
        datasets = simulate(with_missing, 100, y=y)
        made, truth = stacked(datasets), datasets.variables
        assert list(truth) == ["mu", "y_unobserved"]
        np.testing.assert_array_equal(made[:, ~SEEN], 0 if y is None else np.nan)
        assert_distributed(np.where(SEEN, made, truth["y_unobserved"]) - truth["mu"][:, None])
        expected = stats.norm(0.3).logpdf(made[0, SEEN].astype(float)).sum()
        values = evaluate(datasets.dquants, {"mu": np.array([0.3])}, datasets.generated[0])
        np.testing.assert_allclose(values, expected)

    @pytest.mark.slow
    def test_obs_mask_passes_with_nuts(self):
        datasets = simulate(with_missing, 40, y=np.where(SEEN, REAL, np.nan))
        backend = NumPyroBackend(with_missing, **SHORT, max_tree_depth=6)
        assert check(datasets, backend).status == "pass"

    def test_unmasked_nan_is_refused(self):
        with pytest.raises(sbc.InputError, match=r"observes NaN.*obs_mask"):
            simulate(mean_of, 1, y=np.where(SEEN, REAL, np.nan))

    @pytest.mark.parametrize("y", [None, REAL])
    def test_a_delta_site_only_records(self, y):
        def model(y):
            mu = sample("mu", dist.Normal())
            with plate("rows", 6):
                sample("y", dist.Normal(mu), obs=y)
                doubled = 2 * mu * jnp.ones(6)
                sample("doubled", dist.Delta(doubled), obs=doubled)

        datasets = simulate(model, 50, y=y)
        assert not datasets.notes
        assert check(datasets, normal_posterior(np.ravel)).status == "pass"


def mixture(y):
    mu = sample("mu", dist.Normal())
    with plate("rows", len(y)):
        z = sample("z", dist.Bernoulli(0.4), infer={"enumerate": "parallel"})
        sample("obs", dist.Normal(numpyro.deterministic("mean", mu + 1.5 * z)), obs=y)


def hidden_chain(y):
    def step(last, now):
        z = sample(
            "z",
            dist.Categorical(jnp.array([[0.9, 0.1], [0.2, 0.8]])[last]),
            infer={"enumerate": "parallel"},
        )
        sample("obs", dist.Normal(z), obs=now)
        return z, None

    scan(step, 0, y)


def explaining_away(y):
    shift = sample("shift", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})
    with plate("rows", len(y)):
        a = sample("a", dist.Bernoulli(0.4), infer={"enumerate": "parallel"})
        with handlers.mask(mask=jnp.array([True, False])):
            b = sample("b", dist.Bernoulli(0.3), infer={"enumerate": "parallel"})
        sample("obs", dist.Normal(a + b - shift, 0.5), obs=y)


@needs_funsor
class TestEnumeration:
    def test_log_lik_is_marginal(self):
        datasets, mu = simulate(mixture, 1, y=REAL), np.array([-0.5, 1.0])
        y = datasets.generated[0]["y"].astype(float)
        densities = [w * stats.norm(mu[:, None] + d).pdf(y) for w, d in [(0.6, 0), (0.4, 1.5)]]
        values = evaluate(datasets.dquants, {"mu": mu, "z": np.zeros((2, 6), int)}, {"y": y})
        np.testing.assert_allclose(values, np.log(sum(densities)).sum(axis=1))
        assert datasets.var_attributes == {"z": ("possibly_constant",)}

    @pytest.mark.parametrize(
        ("model", "y"),
        [
            (explaining_away, [1.0, 0.3]),
            pytest.param(hidden_chain, [1.0, 0.8, 0.2, 1.0], marks=pytest.mark.slow),
        ],
    )
    def test_discrete_sites_are_drawn_from_their_joint_posterior(self, model, y):
        data, n = {"y": jnp.array(y)}, 4000
        draw = jax.vmap(lambda key: draw_enumerated(model, key, data, {}))
        draws, valid = jax.jit(draw)(jax.random.split(jax.random.key(0), n))
        density = jax.vmap(lambda at: numpyro.infer.util.log_density(model, (), data, at)[0])
        flat = np.hstack([np.reshape(values, (n, -1)) for values in draws.values()])
        _, first, counts = np.unique(flat, axis=0, return_index=True, return_counts=True)
        exact = special.softmax(jax.jit(density)({name: a[first] for name, a in draws.items()}))
        assert valid.all()
        assert np.abs(counts / n - exact).sum() / 2 < 0.05

    def test_a_continuous_site_in_an_enumerated_scan_keeps_every_step(self):
        def model(y):
            def step(last, now):
                shift = numpyro.deterministic("twice", 2 * sample("shift", dist.Normal()))
                z = sample("z", dist.Bernoulli(0.2 + 0.6 * last), infer={"enumerate": "parallel"})
                sample("obs", dist.Normal(z + shift), obs=now)
                return z, None

            scan(step, 0, y)

        traced_fit = NumPyroBackend(model, **SHORT).traced_fit
        samples = jax.eval_shape(traced_fit, (np.zeros(2, np.uint32), {}), {"y": REAL})["samples"]
        assert {draws.shape for draws in samples.values()} == {(1, 500, 6)}

    @pytest.mark.slow
    def test_a_mixture_passes_and_another_weight_fails(self):
        def other_weight(site):
            if site["name"] == "z":
                site["fn"] = dist.Bernoulli(0.9).expand(site["fn"].batch_shape)

        datasets = simulate(mixture, 60, y=REAL)
        verdict = check(datasets, NumPyroBackend(mixture, **SHORT))
        assert verdict.status == "pass"
        assert {"z[5]", "mean[0]", "log_lik"} <= set(verdict.table.variable)
        wrong = NumPyroBackend(handlers.substitute(mixture, None, other_weight), **SHORT)
        assert check(datasets, wrong).status == "fail"


def ordered_by_factor(y):
    shift = sample("shift", dist.Normal())
    x = sample("x", dist.Normal(jnp.array([shift, 0.0]), jnp.array([1.0, 2.0])))
    factor("ordered", jnp.where(x[0] < x[1], 0, -jnp.inf))
    sample("y", dist.Normal(x), obs=y)


def ordered_by_constraint(y):
    x = sample("x", dist.ImproperUniform(constraints.ordered_vector, (), (2,)))
    sample("prior", dist.Normal(), obs=x)
    sample("y", dist.Normal(x), obs=y)


class TestPriorsThatAreNotDrawnForward:
    def test_rejection_tilts_the_hyperprior_too(self):
        datasets = simulate(ordered_by_factor, 1000)
        x = datasets.variables["x"]
        assert "shift, x was drawn by rejection, counting ordered" in datasets.notes[0]
        assert (x[:, 0] < x[:, 1]).all()
        assert_distributed(datasets.variables["shift"], stats.skewnorm(-(5**-0.5)).cdf)
        expected = stats.norm(x[0].astype(float)).logpdf(datasets.generated[0]["y"]).sum()
        truth = {name: values[:1] for name, values in datasets.variables.items()}
        assert evaluate(datasets.dquants, truth, datasets.generated[0]) == pytest.approx(expected)

    @pytest.mark.slow
    def test_mcmc_gives_independent_truths_that_pass(self):
        generator = NumPyroGenerator(ordered_by_constraint, ["y"])
        datasets = sbc.generate_datasets(generator, 100, seed=1)
        x = datasets.variables["x"]
        assert "drawn by MCMC" in datasets.notes[0]
        assert_distributed(x[:, 1], lambda value: special.ndtr(value) ** 2)
        alone = sbc.generate_datasets(generator, 1, seed=1, start=77)
        np.testing.assert_array_equal(alone.variables["x"][0], x[77])
        assert check(datasets, NumPyroBackend(ordered_by_constraint, **SHORT)).status == "pass"

    @pytest.mark.slow
    def test_weights_over_one_are_not_cut_off(self):
        def model(y):
            mu = sample("mu", dist.Normal())
            factor("tilt", 2 * mu)
            sample("y", dist.Normal(mu), obs=y)

        assert_distributed(simulate(model, 100).variables["mu"] - 2)

    @pytest.mark.slow
    def test_a_factor_that_leaves_the_prior_improper_is_refused(self):
        def model(y):
            x = sample("x", dist.ImproperUniform(constraints.real, (), (2,)))
            factor("close", -((x[0] - x[1]) ** 2))
            sample("y", dist.Normal(x), obs=y)

        with pytest.raises(sbc.InputError, match=r"did not converge.*improper.*short simulator"):
            simulate(model, 1)

    def test_a_partly_masked_prior_is_refused(self):
        def model(y):
            sample("y", dist.Normal(sample("x", dist.Normal().mask(SEEN))), obs=y)

        with pytest.raises(sbc.InputError, match="elements of x with a flat density"):
            simulate(model, 1)

    @pytest.mark.slow
    def test_reparameterised_sites_pass(self):
        config = {"angle": reparam.CircularReparam(), "mu": reparam.LocScaleReparam(0)}

        @handlers.reparam(config=config)
        def model(y):
            angle = sample("angle", dist.VonMises(3.0, 2.0))
            sample("obs", dist.Normal(sample("mu", dist.Normal(jnp.sin(angle), 0.5))), obs=y)

        datasets = simulate(model, 50, y=REAL)
        assert list(datasets.variables) == ["angle", "mu_decentered", "mu"]
        assert check(datasets, NumPyroBackend(model, **SHORT)).status == "pass"


def vague_counts(y):
    sample("y", dist.Poisson(jnp.exp(sample("log_rate", dist.Normal(0, 60)))).expand([2]), obs=y)


class TestVaguePriors:
    @pytest.mark.parametrize("y", [None, np.array([1, 2])])
    def test_a_count_that_overflows_is_too_large_for_a_rule(self, y):
        generator, rng = NumPyroGenerator(vague_counts, ["y"], {"y": y}), np.random.default_rng(0)
        for made in generator.simulate_batch(rng.spawn(200)):
            overflows = made["variables"]["log_rate"] > np.log(2**31)
            assert ("problem" in made) == np.isposinf(made["generated"]["y"]).all() == overflows
        with pytest.raises(sbc.InputError, match=r"for y is too large.*RejectionGenerator"):
            sbc.generate_datasets(generator, 50, seed=1)
        rejecting = sbc.RejectionGenerator(generator, lambda data: data["y"].max() < 1000)
        assert stacked(sbc.generate_datasets(rejecting, 20, seed=1)).dtype.kind == "i"

    def test_counts_that_jax_draws_inexactly_are_noted(self):
        def model(y):
            sample("y", dist.Poisson(sample("rate", dist.Uniform(1e8, 2e8))), obs=y)

        assert "hold counts over 1,000,000" in simulate(model, 1).notes[0]

    def test_nan_is_said_when_generating(self):
        def model(y):
            sample("y", dist.Normal(jnp.sqrt(sample("x", dist.Normal()))), obs=y)

        with pytest.warns(sbc.SBCWarning, match="of 40 simulations, the data y hold NaN"):
            datasets = simulate(model, 40, y=REAL)
        assert f"In {np.sum(datasets.variables['x'] < 0)} of 40" in datasets.notes[0]


def test_var_attributes_reach_the_datasets():
    generator = NumPyroGenerator(mean_of, {"obs": "y"}, var_attributes={"mu": "hidden"})
    assert sbc.generate_datasets(generator, 1, seed=1).var_attributes == {"mu": ("hidden",)}


def survival(y, censored):
    times = dist.Exponential(sample("rate", dist.Gamma(3.0, 3.0)))
    sample("obs", dist.RightCensoredDistribution(times, censored), obs=y)


def simulate_survival(rng):
    rate = rng.gamma(3, 1 / 3)
    times = rng.exponential(1 / rate, 8)
    generated = {"y": np.minimum(times, 1), "censored": times > 1}
    return {"variables": {"rate": rate}, "generated": generated}


class TestASimulatorOfOnesOwn:
    def test_log_lik_passes_the_posterior_and_fails_the_prior(self):
        def fit(data, rng, weight):
            events, time = weight * np.sum(~data["censored"]), weight * data["y"].sum()
            return {"rate": rng.gamma(3 + events, 1 / (3 + time), 99)}

        datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulate_survival), 200, seed=1)
        log_lik = NumPyroBackend(survival).log_lik()
        right, prior = (
            check(datasets, sbc.FunctionBackend(fit, iid_draws=True, weight=w), dquants=log_lik)
            for w in (1, 0)
        )
        assert right.status == "pass"
        assert not prior.table.set_index("variable").ok["log_lik"]

    def test_log_lik_counts_factors_and_takes_flat_priors(self):
        def model(y):
            mu = sample("mu", dist.ImproperUniform(constraints.real, (), ()))
            factor("rows", -((y - mu) ** 2))

        log_lik = NumPyroBackend(model).log_lik()
        values = evaluate(log_lik, {"mu": np.array([0.0, 2.0])}, {"y": REAL, "spare": "text"})
        np.testing.assert_allclose(values, [-np.sum(REAL**2), -np.sum((REAL - 2) ** 2)])
        with pytest.raises(sbc.InputError, match="needs the sites mu"):
            evaluate(log_lik, {"other": np.zeros(2)}, {"y": REAL})

    @pytest.mark.slow
    def test_data_that_give_only_a_size_are_unused(self):
        def model(x, y):
            sample("obs", dist.Normal(sample("mu", dist.Normal())).expand(x.shape), obs=y)

        datasets = sbc.Datasets({"mu": [0.0]}, [{"x": REAL, "y": REAL, "z": 1}])
        results = sbc.compute_sbc(datasets, NumPyroBackend(model, **SHORT), n_jobs=1)
        assert list(results.backend_diagnostics.unused_data) == ["x, z"]


def test_an_enumerated_scan_has_a_log_lik_without_a_template():
    def model(y=None):
        mu = numpyro.sample("mu", dist.Normal(jnp.array([-2.0, 2.0])).to_event(1))

        def step(state, observed):
            moves = dist.Categorical(jnp.array([[0.9, 0.1], [0.2, 0.8]])[state])
            state = numpyro.sample("z", moves, infer={"enumerate": "parallel"})
            numpyro.sample("y", dist.Normal(mu[state]), obs=observed)
            return state, None

        scan(step, 0, y, length=4)

    variables, generated = {"mu": np.array([[-1.0, 1.0]])}, {"y": np.arange(4.0)}
    blank, templated = (
        NumPyroGenerator(model, ["y"], data).dquants.compute(variables, generated, rng=None)
        for data in (None, generated)
    )
    assert blank["log_lik"] == pytest.approx(templated["log_lik"])


def test_log_lik_is_in_float64_after_the_model_has_run_in_float32():
    x = np.arange(6.0) + 0.1

    def model(y):
        sample("y", dist.Normal(sample("slope", dist.Normal()) * x + x, x), obs=y)

    earlier = jax.jit(lambda: numpyro.infer.util.log_density(model, (x,), {}, {"slope": 1.0})[0])
    earlier()
    values = evaluate(NumPyroBackend(model).log_lik(), {"slope": np.zeros(1)}, {"y": x})
    assert values[0] == pytest.approx(stats.norm.logpdf(0, 0, x).sum(), rel=1e-12)
