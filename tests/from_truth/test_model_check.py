from functools import partial

import numpy as np
import pandas as pd
import pytest
from from_truth.densities import NORMAL, Density, normal, run, simulate_normal, simulated
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import models
import sbcframe as sbc
from sbcframe.from_truth import model_check
from sbcframe.testing import check_backend

STRICT = 1e-4


def flat(text):
    return " ".join(str(text).split())


@pytest.fixture(scope="module")
def results():
    return run(simulate_normal, NORMAL, 150)


def test_a_right_model_passes_and_the_verdict_says_what_it_checked(results):
    assert results.check(STRICT).status == "pass"
    text = flat(results.summary(STRICT))
    assert "checked the model against the simulator" in text
    assert "do not check the sampler's convergence" in text
    assert "150 fits by FromTruth(Density)" in text
    assert "R-hat" not in text
    assert (results.stats["max_rank"] == 15).all()
    assert results.stats[["rhat", "ess_bulk"]].isna().all(axis=None)
    assert results.backend_diagnostics["n_gradients"].mean() < 120


def test_the_truth_takes_each_place_in_the_chain_equally_often(results):
    offsets = np.array([results.draws(i).sample_stats["offset"][0] for i in range(len(results))])
    assert (np.diff(offsets) >= 1).all()
    assert stats.chisquare(np.bincount((offsets < 0).sum(axis=1), minlength=16)).pvalue > STRICT


@pytest.mark.parametrize(
    ("fault", "n_sims", "words"),
    [({"sd": 0.5}, 100, "too narrow"), ({"prior_sd": 1e3}, 300, "missing prior")],
)
def test_a_wrong_model_fails(fault, n_sims, words):
    verdict = run(simulate_normal, Density(partial(normal, **fault), {"mu": ()}), n_sims).check()
    assert verdict.status == "fail"
    assert words in flat(verdict)


def simulate_funnel(rng):
    log_tau = rng.normal(0, 1.5)
    theta = rng.normal(0, np.exp(log_tau), 3)
    return {"log_tau": log_tau, "theta": theta}, {"y": rng.normal(theta)}


def funnel(data, log_tau, theta):
    squares = (theta**2).sum(axis=1) * np.exp(-2 * log_tau) + ((data["y"] - theta) ** 2).sum(axis=1)
    return -(log_tau**2) / 4.5 - 3 * log_tau - squares / 2


def simulate_two_modes(rng):
    mu = rng.normal(0.5)
    return {"mu": mu}, {"y": rng.normal(mu**2, 0.1)}


def two_modes(data, mu):
    return -0.5 * (mu - 0.5) ** 2 - 50 * (data["y"] - mu**2) ** 2


@pytest.mark.parametrize(
    ("simulate", "backend"),
    [
        (simulate_funnel, Density(funnel, {"log_tau": (), "theta": (3,)})),
        (simulate_two_modes, Density(two_modes, {"mu": ()})),
    ],
)
def test_hard_posteriors_do_not_fail(simulate, backend):
    results = run(simulate, backend, 150)
    assert results.check(STRICT).status != "fail"
    assert (results.stats["sd"] > 0).mean() > 0.8


@pytest.mark.parametrize("step", [1e-4, 1e4])
def test_chains_that_hardly_move_are_inconclusive_even_for_a_wrong_model(monkeypatch, step):
    monkeypatch.setattr(model_check, "tune", lambda *_: (np.full(1, step), 0))
    monkeypatch.setattr(model_check, "_MAX_DEPTH", 2)
    backend = Density(
        lambda data, u: normal(data, np.log(u), sd=0.7) - np.log(u),
        {"u": ()},
        to_position=lambda variables: {"u": np.exp(variables["mu"])},
        to_variables=lambda points: {"mu": np.log(points["u"]) + 1e-9},  # it comes back rounded
        initial=lambda rng: {"u": 1.0},
    )
    assert run(simulate_normal, backend, 300).check(STRICT).status == "inconclusive"


def test_steps_follow_scales_that_differ_between_datasets_and_parameters():
    def simulate(rng):
        mu, sd = rng.normal(size=2) * [1, 1e4], 10 ** rng.uniform(-3, 0) * np.array([1, 1e4])
        return {"mu": mu}, {"y": rng.normal(mu, sd), "sd": sd}

    def density(data, mu):
        return -0.5 * ((mu / [1, 1e4]) ** 2 + ((data["y"] - mu) / data["sd"]) ** 2).sum(axis=1)

    results = run(simulate, Density(density, {"mu": (2,)}), 100)
    assert results.check(STRICT).status == "pass"
    assert (results.stats.groupby("variable")["movement"].mean() > 0.6).all()
    assert results.backend_diagnostics["n_gradients"].mean() < 400


def test_uniform_priors_with_hard_bounds_are_crossed():
    def simulate(rng):
        x = rng.uniform(100, 102, 2)
        return {"x": x}, {"y": rng.normal(x[0], 0.3)}

    def density(data, x):
        return np.where(
            (abs(x - 101) < 1).all(axis=1), -((data["y"] - x[:, 0]) ** 2) / 0.18, -np.inf
        )

    with pytest.raises(sbc.InputError, match=r"not finite at any of 100 .*initial="):
        run(simulate, Density(density, {"x": (2,)}), 3)
    backend = Density(density, {"x": (2,)}, initial=lambda rng: {"x": np.full(2, 101.0)})
    results = run(simulate, backend, 150)
    assert results.check(STRICT).status != "fail"
    assert (results.stats.groupby("variable")["movement"].mean() > 0.15).all()


@settings(max_examples=10)
@given(st.floats(-3, 3), st.floats(-3, 3), st.booleans())
def test_tuning_does_not_depend_on_the_truth(first, second, starts_at_truth):
    def steps(mu):
        initial = (lambda rng: {"mu": mu}) if starts_at_truth else None
        target = sbc.DensityTarget(NORMAL.model_density({"y": np.ones(3)}), initial=initial)
        target.locate({"mu": np.array(mu)}, None)
        return model_check.tune(target, 1, np.random.default_rng(1))

    with np.errstate(all="ignore"):
        assert steps(first) == steps(second)


def simulate_mixture(rng):
    mu, k = rng.normal(), rng.integers(2)
    return {"mu": mu, "k": k}, {"y": rng.normal(mu + 2 * k, 1, 3)}


def test_discrete_parameters_stay_at_the_truth_and_are_listed():
    backend = Density(
        lambda data, mu, k: normal({"y": data["y"] - 2 * k[:, None]}, mu), {"mu": (), "k": ()}
    )
    dquants = sbc.derived_quantities({"mean": lambda mu, k: mu + 2 * k})
    verdict = run(simulate_mixture, backend, 180, dquants=dquants).check(STRICT)
    assert verdict.outcomes == {"mu": "pass", "k": "untested", "mean": "pass"}
    assert "stayed at their true values, and are untested: k." in flat(verdict)


def positive(data, mu):
    return np.where(mu > -1, normal(data, mu), -np.inf)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_zero_density_ends_the_run_and_fails(n_jobs, tmp_path):
    datasets, backend = (
        simulated(simulate_normal, 100),
        sbc.FromTruth(Density(positive, {"mu": ()})),
    )
    first = int(np.argmax(datasets.variables["mu"] < -1))
    for _ in range(2):
        results = sbc.compute_sbc(datasets, backend, n_jobs=n_jobs, cache=tmp_path)
        assert (len(results), results.check().status) == (first + 1, "fail")
        assert f"In sim_id {first}, the model's density is zero at the true values" in flat(results)
    results.report(tmp_path / "report.html")


def test_a_truth_that_underflowed_is_no_contradiction():
    def simulate(rng):
        rate = rng.gamma(0.003)
        return {"rate": rate}, {"y": rng.poisson(rate)}

    def density(data, rate):
        return np.where(rate > 0, (data["y"] - 0.997) * np.log(rate) - 2 * rate, -np.inf)

    datasets = simulated(simulate, 40)
    assert (datasets.variables["rate"] == 0).any()
    results = sbc.compute_sbc(datasets, sbc.FromTruth(Density(density, {"rate": ()})), n_jobs=1)
    assert (len(results), results.check(STRICT).status) == (40, "inconclusive")


def test_a_simulator_that_clips_where_the_model_truncates_is_no_pass():
    def simulate(rng):
        mu = max(rng.normal(), 0.0)
        return {"mu": mu}, {"y": rng.normal(mu, 1, 3)}

    backend = Density(
        lambda data, u: normal(data, np.exp(u)) + u,
        {"u": ()},
        to_position=lambda variables: {"u": np.log(variables["mu"])},
        to_variables=lambda points: {"mu": np.exp(points["u"])},
    )
    verdict = run(simulate, backend, 200).check()
    assert verdict.status == "inconclusive"
    assert "could start, most often because the true value of u is on a bound" in flat(verdict)


def test_a_gradient_that_is_often_nan_is_no_pass():
    class Undefined(Density):
        def chain_target(self, generated):
            def function(x):
                slope = generated["y"].sum() - 4 * x
                return normal(generated, x)[0], slope * (np.nan if generated["y"][0] > 2 else 1)

            return sbc.DensityTarget(self.model_density(generated), value_and_gradient=function)

    verdict = run(simulate_normal, Undefined(normal, {"mu": ()}), 200).check()
    assert verdict.status == "inconclusive"
    assert "gradient is not finite at the true values" in flat(verdict)


def test_a_deterministic_variable_that_differs_is_named_at_once():
    def simulate(rng):
        variables, generated = simulate_normal(rng)
        return variables | {"scaled": variables["mu"] * np.array([1, 2])}, generated

    def check(factors, **attributes):
        to_variables = lambda points: points | {"scaled": points["mu"][:, None] * factors}  # noqa: E731
        backend = sbc.FromTruth(Density(normal, {"mu": ()}, to_variables=to_variables))
        return sbc.compute_sbc(simulated(simulate, 170, **attributes), backend, n_jobs=1)

    wrong = check([1, 3])
    assert len(wrong) == 1
    mu = wrong.datasets.variables["mu"][0]
    assert f"scaled is {3 * mu:.6g} in the model, but {2 * mu:.6g} in the simulator" in flat(wrong)
    assert not wrong.check()
    assert check([1, 2 + 1e-6]).check(STRICT)
    assert check([1, 3], scaled="hidden").check(STRICT)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"mu": (), "z": (8,)}, "Add z to the simulator's"), ({"mu": (2,)}, r"has shape \(\), but")],
)
def test_a_truth_that_does_not_fit_the_model_is_refused(shapes, message):
    with pytest.raises(sbc.InputError, match=message):
        run(simulate_normal, Density(normal, shapes), 20)


def test_bad_arguments():
    with pytest.raises(sbc.InputError, match="log density, which Conjugate does not give"):
        sbc.FromTruth(models.Conjugate())
    with pytest.raises(sbc.InputError, match="draws must be a whole number of at least 15"):
        sbc.FromTruth(NORMAL, draws=3)
    with pytest.raises(sbc.InputError, match="pass thin= to FromTruth"):
        run(simulate_normal, NORMAL, 2, thin_ranks=2)
    with pytest.raises(sbc.InputError, match="cannot fit data alone"):
        sbc.FromTruth(NORMAL).fit({}, rng=None, cores=1)


def test_no_draw_is_dropped_for_the_divisor():
    backend = sbc.FromTruth(NORMAL, draws=20, thin=2)
    results = sbc.compute_sbc(simulated(simulate_normal, 3), backend, ensure_num_ranks_divisor=4)
    assert (results.stats["max_rank"] == 20).all()


def test_the_cache_covers_the_truth_the_model_and_the_settings(tmp_path):
    datasets = simulated(simulate_normal, 5)
    datasets = sbc.Datasets(datasets.variables, datasets.generated)
    moved = sbc.Datasets({"mu": datasets.variables["mu"] + 0.1}, datasets.generated)
    other = Density(partial(normal, sd=2), {"mu": ()})
    runs = [(datasets, NORMAL, 1), (moved, NORMAL, 1), (datasets, other, 1), (datasets, NORMAL, 2)]
    reused = [
        sbc.compute_sbc(data, sbc.FromTruth(backend, thin=thin), cache=tmp_path).n_reused
        for data, backend, thin in 2 * runs
    ]
    assert reused == [0] * 4 + [5] * 4


def test_it_is_a_backend_like_any_other(results, tmp_path):
    check_backend(
        sbc.FromTruth(NORMAL),
        sbc.FunctionGenerator(
            lambda rng: dict(zip(["variables", "generated"], simulate_normal(rng), strict=True))
        ),
    )
    there = sbc.compute_sbc(results.datasets[:20], sbc.FromTruth(NORMAL), n_jobs=2, timeout=60)
    pd.testing.assert_frame_equal(there.stats, results[:20].stats)
    assert results.refit(3).draws == results.draws(3)
    results.save(tmp_path / "results")
    loaded = sbc.Results.load(tmp_path / "results")
    assert str(loaded.check()) == str(results.check())
    squared = loaded.recompute(sbc.derived_quantities({"square": lambda mu: mu**2}))
    assert squared.check(STRICT).outcomes == {"mu": "pass", "square": "pass"}
    results.plot_trace(0)
    results.report(tmp_path / "report.html")


def test_a_run_stops_early():
    results = run(
        simulate_normal, Density(partial(normal, sd=0.3), {"mu": ()}), 200, stop_early=True
    )
    assert len(results) < 60
    assert results.check().status == "fail"
