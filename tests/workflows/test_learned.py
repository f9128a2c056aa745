import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sbcframe as sbc

ALPHA = 0.001
LEARNED = ["learned products", "learned network"]


def simulate(rng, dim=10):
    theta = rng.normal(size=dim)
    return {"variables": {"theta": theta}, "generated": {"y": rng.normal(theta)}}


def exact(generated, rng):
    return {"theta": rng.normal(generated["y"] / 2, 0.5**0.5, (49, len(generated["y"])))}


def bent(generated, rng):
    """Right marginals and correlations, but element 1 is high where element 0 is far out."""
    noise = rng.normal(size=(49, len(generated["y"])))
    noise[:, 1] = abs(noise[:, 1]) * np.sign(abs(noise[:, 0]) - 0.6744897501960817)
    return {"theta": generated["y"] / 2 + noise * 0.5**0.5}


def run(simulator, fit, n_sims, seed=1, iid_draws=True, **options):
    datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulator), n_sims, seed=seed)
    return sbc.compute_sbc(datasets, sbc.FunctionBackend(fit, iid_draws=iid_draws), **options)


def held_out(results, **options):
    half = len(results) // 2
    ranked = results[half:].recompute(sbc.learned_quantity(results[:half], **options))
    assert not ranked.errors
    return ranked


def scores(quantity, points, generated):
    return np.array([*quantity.compute({"theta": points}, generated, rng=None).values()])


@functools.cache
def trained(dim, iid_draws=True):
    results = run(functools.partial(simulate, dim=dim), exact, 80, iid_draws=iid_draws)
    return results, sbc.learned_quantity(results[:60])


def test_it_finds_a_nonlinear_dependence_that_the_other_quantities_miss():
    results = run(simulate, bent, 400)
    others = sbc.pair_products() + sbc.reference_distances(sbc.FunctionGenerator(simulate))
    assert results.recompute(others).check(ALPHA).status == "pass"
    assert held_out(results).check(ALPHA).outcomes["learned products"] == "fail"


def test_a_correct_fit_passes():
    verdict = held_out(run(simulate, exact, 1000)).check(ALPHA)
    assert verdict.status == "pass"
    assert [verdict.outcomes[name] for name in LEARNED] == ["pass", "pass"]


def test_the_network_finds_what_is_no_simple_product():
    def striped(generated, rng):
        noise = rng.normal(size=(49, 2))
        noise[:, 1] = abs(noise[:, 1]) * np.sign(np.sin(4 * noise[:, 0]))
        return {"theta": generated["y"] / 2 + noise * 0.5**0.5}

    results = run(functools.partial(simulate, dim=2), striped, 2000)
    assert held_out(results).check(ALPHA).outcomes["learned network"] == "fail"


@pytest.mark.parametrize(("fit", "status"), [(exact, "pass"), (bent, "fail")])
def test_markov_chains_are_judged_by_their_distribution_not_their_stickiness(fit, status):
    def sticky(generated, rng):
        return {"theta": fit(generated, rng)["theta"].repeat(10, axis=0)}

    ranked = held_out(run(simulate, sticky, 500, iid_draws=False, thin_ranks=10))
    assert (ranked.check(ALPHA).table["ok"].all()) == (status == "pass")


@pytest.mark.parametrize(("tilt", "outcome"), [(0, "pass"), (2, "fail")])
def test_weighted_draws_are_judged_with_their_weights(tilt, outcome):
    def importance(generated, rng):
        noise = rng.normal(0, 1.3, (400, 2))
        log_weight = -0.5 * (1 - 1.3**-2) * (noise**2).sum(axis=1)
        log_weight += tilt * (noise[:, 1] * (abs(noise[:, 0]) - 0.6744897501960817) > 0)
        return {"theta": generated["y"] / 2 + noise * 0.5**0.5, "log_weight": log_weight}

    ranked = held_out(run(functools.partial(simulate, dim=2), importance, 600))
    assert ranked.check(ALPHA).outcomes["learned products"] == outcome


@settings(max_examples=25)
@given(
    st.sampled_from([1, 3, 30]),
    st.booleans(),
    st.integers(2, 80),
    st.integers(0, 2**32),
    st.sampled_from([0.0, 1e300, np.inf, np.nan]),
)
def test_scores_are_finite_and_follow_the_points_in_any_order(dim, iid, n_points, seed, odd):
    rng, quantity = np.random.default_rng(seed), trained(dim, iid)[1]
    points, generated = rng.normal(size=(n_points, dim)), {"y": rng.normal(size=dim)}
    points[rng.integers(n_points), 0] = generated["y"][-1] = odd
    order, found = rng.permutation(n_points), scores(quantity, points, generated)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(
        scores(quantity, points[order], generated), found[:, order], atol=1e-5
    )


@pytest.mark.parametrize("dim", [1, 3])
@pytest.mark.parametrize("dtypes", ["dd", "ff", "fd", "df"])
def test_rebuilt_training_simulations_are_refused_with_other_draws(dim, dtypes):
    results, quantity = trained(dim)
    theta = results.datasets.variables["theta"][59::-1].astype(dtypes[0])
    data = [{"new": 1, "y": g["y"].astype(dtypes[1])} for g in results.datasets.generated][59::-1]
    draws = np.random.default_rng(0).normal(size=(60, 30, dim))
    with pytest.raises(sbc.InputError, match="trained on"):
        sbc.results_from_draws(
            {"theta": theta}, {"theta": draws}, generated=data, iid_draws=True, dquants=quantity
        )


def test_training_on_float32_refuses_the_originals():
    results = trained(1)[0]
    copies = sbc.results_from_draws(
        {"theta": results.datasets.variables["theta"].astype("f")},
        [results.draws(i) for i in range(80)],
        generated=[{"y": g["y"].astype("f")} for g in results.datasets.generated],
    )
    with pytest.raises(sbc.InputError, match="trained on"):
        results[7].recompute(sbc.learned_quantity(copies))


def test_training_simulations_are_refused_in_slices_files_and_new_runs(tmp_path):
    results, quantity = trained(3)
    results.save(tmp_path / "run.sbc")
    for again in results, results[59:], sbc.Results.load(tmp_path / "run.sbc"):
        with pytest.raises(sbc.InputError, match="trained on"):
            again.recompute(quantity)
    with pytest.raises(sbc.InputError, match="trained on"):
        run(functools.partial(simulate, dim=3), bent, 20, dquants=quantity)


def test_one_training_simulation_after_new_ones_is_refused():
    results, quantity = trained(3)
    mixed, backend = results[:58:-1], sbc.FunctionBackend(exact, iid_draws=True)
    with pytest.raises(sbc.InputError, match="trained on"):
        mixed.recompute(sbc.pair_products() + quantity)
    rebuilt = sbc.Datasets(mixed.datasets.variables, list(mixed.datasets.generated))
    with pytest.raises(sbc.InputError, match="trained on"):
        sbc.compute_sbc(rebuilt, backend, dquants=quantity)


def test_what_was_trained_on_independent_draws_refuses_a_markov_chain():
    with pytest.raises(sbc.InputError, match="Markov chain"):
        trained(3, False)[0][60:].recompute(trained(3)[1])


def test_a_value_that_agrees_only_in_single_precision_is_new():
    results, quantity = trained(1)
    truth, data = results.datasets.variables["theta"][:1], results.datasets.generated[0]
    assert scores(quantity, np.vstack([[0.0], truth * (1 + 1e-11)]), data).shape == (2, 2)


def test_new_simulations_may_repeat_discrete_data():
    def coin(rng):
        p = rng.uniform()
        return {"variables": {"p": p}, "generated": {"k": rng.binomial(2, p)}}

    results = run(coin, lambda g, rng: {"p": rng.beta(1 + g["k"], 3 - g["k"], 49)}, 400)
    assert held_out(results).check(ALPHA).status == "pass"


def test_a_wholly_discrete_simulation_is_known_by_its_seed_or_its_draws():
    def signal(rng):
        on = rng.random() < 0.5
        return {"variables": {"on": on}, "generated": {"seen": on ^ (rng.random() < 0.3)}}

    results = run(signal, lambda g, rng: {"on": g["seen"] ^ (rng.random(199) < 0.3)}, 400)
    refitted = run(signal, lambda g, rng: {"on": rng.random(9) < 0.5}, 10)
    with pytest.raises(sbc.InputError, match="trained on"):
        refitted.recompute(sbc.learned_quantity(results))
    results = sbc.results_from_draws(
        results.datasets.variables,
        [results.draws(i) for i in range(400)],
        generated=list(results.datasets.generated),
        iid_draws=True,
    )
    with pytest.warns(sbc.SBCWarning, match="few values"):
        quantity = sbc.learned_quantity(results[:200])
    ranked = results[200:].recompute(quantity)
    assert not ranked.errors
    assert ranked.check(ALPHA).status == "pass"
    with pytest.raises(sbc.InputError, match="trained on"):
        results[5:].recompute(quantity)


def test_data_that_the_fit_must_not_use_are_left_out():
    def leaky(rng):
        theta = rng.normal(size=2)
        data = {"y": rng.normal(theta), "start": theta}
        data |= {"test": {"y": rng.normal(theta, 0.1)}, "later": rng.normal(theta, 0.1)}
        hidden = {"later": "hidden"}
        return {"variables": {"theta": theta}, "generated": data, "var_attributes": hidden}

    results = run(leaky, exact, 400)
    assert held_out(results, exclude="test").check(ALPHA, exclude="test").status == "pass"
    assert held_out(results).check(ALPHA, exclude="test").status == "fail"


def test_it_finds_ignored_data_that_are_ragged_nested_and_large():
    def ragged(rng):
        mu = rng.normal()
        data = {"table": pd.DataFrame({"y": rng.normal(mu, 1, rng.integers(3, 9)), "text": "a"})}
        data |= {"lists": [[1.0], [np.nan] * rng.integers(0, 3)], "image": rng.random((40, 300))}
        return {"variables": {"mu": mu, "fixed": 0.1}, "generated": data | {"none": None}}

    results = run(ragged, lambda g, rng: {"mu": rng.normal(size=49), "fixed": [0.1] * 49}, 240)
    assert not held_out(results).check(ALPHA).table.set_index("variable")["ok"][LEARNED[0]]


def test_it_handles_more_elements_than_draws():
    results = run(functools.partial(simulate, dim=100), bent, 400)
    assert held_out(results).check(ALPHA).outcomes["learned products"] == "fail"


def test_it_does_not_turn_a_fit_that_ignores_the_data_into_a_pass():
    def unreadable(rng):
        theta = rng.normal(size=2)
        data = {"y": rng.normal(theta).tobytes(), "noise": rng.normal(size=3)}
        return {"variables": {"theta": theta}, "generated": data}

    for iid_draws in True, False:
        results = run(
            unreadable, lambda g, rng: {"theta": rng.normal(size=(199, 2))}, 300, 1, iid_draws
        )
        assert held_out(results).check(ALPHA).status == "inconclusive"


def test_the_seed_and_the_training_decide_the_hash():
    results, quantity = trained(3)
    others = [(results[:60], 0), (results[:60], 1), (results[:61], 0)]
    hashes = [sbc.hash_content(sbc.learned_quantity(r, seed=seed)) for r, seed in others]
    assert hashes[0] == sbc.hash_content(quantity)
    assert len(set(hashes)) == 3


def test_the_cache_and_workers_give_the_same_ranks(tmp_path):
    results, first = trained(3)
    new, backend = results.datasets[60:], sbc.FunctionBackend(exact, iid_draws=True)
    for quantity, n_jobs in (first, 2), (first, 1), (sbc.learned_quantity(results[:50]), 1):
        ranked = sbc.compute_sbc(new, backend, dquants=quantity, cache=tmp_path, n_jobs=n_jobs)
        assert ranked.stats["rank"].equals(results[60:].recompute(quantity).stats["rank"])
    assert ranked.n_reused == 20


def test_failed_fits_are_left_out_of_training():
    def fragile(generated, rng):
        assert generated["y"][0] < 1.5
        return exact(generated, rng)

    results = run(simulate, fragile, 120)
    assert results.errors
    fitted = results[[i for i in range(120) if i not in results.errors]]
    hashes = {sbc.hash_content(sbc.learned_quantity(r)) for r in (results, fitted)}
    assert len(hashes) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "mu"}, "mu is not among"),
        ({"variables": []}, "1 to 500 elements"),
        ({"variables": 3}, "variables must be a name"),
        ({"exclude": "yy"}, "Did you mean 'y'"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sbc.InputError, match=message):
        sbc.learned_quantity(trained(3)[0], **options)


def test_unusable_training():
    results = trained(3)[0]
    for training, message in [
        (results.datasets, "must be Results"),
        (results[:49], "at least 50"),
        (run(simulate, exact, 50, keep_fits=False), "not kept"),
    ]:
        with pytest.raises(sbc.InputError, match=message):
            sbc.learned_quantity(training)


def test_simulations_of_another_model_are_refused():
    with pytest.raises(sbc.InputError, match=r"'theta' of shape \(3,\)"):
        trained(1)[0].recompute(trained(3)[1])
    with pytest.raises(sbc.InputError, match="data with y"):
        scores(trained(3)[1], np.eye(3), {})


def test_scikit_learn_is_an_extra(monkeypatch):
    script = "import sys, sbcframe; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
    results = trained(3)[0]
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ImportError, match="extra 'learn'"):
        sbc.learned_quantity(results)
