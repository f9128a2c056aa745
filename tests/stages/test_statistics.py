import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as distributions

import models
import sbcframe as sbc
from models import run_on

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("number", range(4))
def test_one_fit_agrees_with_r(data_dir, number):
    reference = json.loads((data_dir / "one_fit.json").read_text())
    run = reference["runs"][number]
    settings = {name: run[name] for name in ("thin_ranks", "ensure_num_ranks_divisor")}
    stats = run_on(reference["truth"], reference["draws"], iid=False, **settings).stats
    for row, expected in zip(stats.to_dict("records"), run["stats"], strict=True):
        assert row["variable"] == expected.pop("variable")
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-9)


def test_columns_are_rs():
    expected = "sim_id variable simulated_value rank z_score mean sd q5 median q95 rhat ess_bulk"
    stats = run_on({"x": 0.0}, {"x": [1.0, 2.0]}).stats
    assert list(stats) == [*expected.split(), "ess_tail", "max_rank", "attributes", "has_na"]
    assert stats.loc[0, ["rhat", "ess_bulk", "ess_tail"]].tolist() == [1, 2, 2]


@given(st.integers(-2, 2), st.lists(st.integers(-2, 2), min_size=1, max_size=20))
def test_a_rank_lies_within_its_ties(truth, draws):
    rank = run_on({"x": truth}, {"x": draws}).stats["rank"][0]
    assert sum(d < truth for d in draws) <= rank <= sum(d <= truth for d in draws)


@pytest.mark.parametrize(
    ("truth", "draws", "possible"),
    [
        (1, [0, 1, 1, 1, 2], [1, 2, 3, 4]),
        (-INF, [-INF, -INF, 0], [0, 1, 2]),
        (NAN, [NAN, -INF, 0], [0, 1]),
        (-INF, [NAN, NAN, -INF, 0], [2, 3]),
    ],
)
def test_ties_are_broken_uniformly(truth, draws, possible):
    ranks = run_on({"x": truth}, {"x": draws}, 1000, var_attributes={"x": "na_valid"}).stats["rank"]
    assert sorted(set(ranks)) == possible
    assert distributions.chisquare(ranks.value_counts()).pvalue > 1e-4


@pytest.mark.parametrize(("truth", "draws"), [(NAN, [0.0, 1.0]), (0.5, [0.0, NAN])])
def test_nan_makes_the_rank_missing(truth, draws):
    results = run_on({"x": truth, "z": 0.5}, {"x": draws, "z": [0, 1]}, 3)
    assert results.stats["rank"].isna().tolist() == results.stats["has_na"].tolist()
    assert results.default_diagnostics["n_has_na"].tolist() == [1, 1, 1]
    assert results.check().outcomes["x"] == "inconclusive"


def test_a_correct_discrete_model_passes():
    def simulate(rng):
        k = rng.poisson(2)
        return {"variables": {"k": k, "any": k > 0}, "generated": {"y": rng.binomial(k, 0.5)}}

    def fit(generated, rng):
        k = generated["y"] + rng.poisson(1, 100)
        return {"k": k, "any": k > 0}

    data = sbc.generate_datasets(sbc.FunctionGenerator(simulate), 1000, seed=0)
    sbc.compute_sbc(data, sbc.FunctionBackend(fit, True), seed=0).assert_calibrated(0.001)


def test_axes_of_equal_length_do_not_mix():
    data = sbc.Datasets(
        {"x": 100.0 * np.arange(4)[:, None] + np.arange(4)}, [{"i": i} for i in range(4)]
    )
    backend = sbc.FunctionBackend(
        lambda g, rng: {"x": np.zeros((4, 4, 4)) + 100 * g["i"] + range(4)}
    )
    stats = sbc.compute_sbc(data, backend, chunk_size=4).stats
    assert stats["mean"].tolist() == stats["simulated_value"].tolist()


def test_chains_are_kept_apart():
    draws = np.random.default_rng(0).normal([[-4], [4], [-4], [4]], 1, (4, 100))
    results = run_on({"x": 0.0}, {"x": draws}, iid=False)
    assert results.stats["rhat"][0] == pytest.approx(sbc.rhat(draws))
    assert "R-hat above 1.01" in str(results)


def test_a_constant_is_undefined_and_not_unconverged():
    plain = str(run_on({"x": 1.0}, {"x": np.full((2, 50), 2.0)}, iid=False))
    assert "undefined R-hat" in plain
    assert "above" not in plain
    marked = {"x": "possibly_constant"}
    assert "!" not in str(run_on({"x": 1.0}, {"x": np.full((2, 50), 2.0)}, 1, None, marked, False))


@pytest.mark.parametrize(("odd", "attribute"), [(NAN, "na_valid"), (-INF, "inf_valid")])
def test_expected_non_finite_draws_have_diagnostics(odd, attribute):
    rng = np.random.default_rng(0)
    draws = np.where(rng.random((4, 2000)) < 0.6, odd, rng.normal(size=(4, 2000)))
    results = run_on({"x": 0.0}, {"x": draws}, var_attributes={"x": attribute}, iid=False)
    assert results.stats["rhat"][0] == pytest.approx(1, abs=0.01)
    assert results.stats["attributes"][0] == attribute
    assert results.context.n_bad_fits == 0


def test_index_base_changes_only_the_labels():
    fit, truth = {"k": np.ones((9, 1, 2))}, {"k": [[1, 1]]}
    zero, one = (run_on(truth, fit, 9, index_base=base).stats for base in (0, 1))
    assert one["variable"][:2].tolist() == ["k[1,1]", "k[1,2]"]
    assert one.drop(columns="variable").equals(zero.drop(columns="variable"))


def test_a_fit_with_fewer_draws_is_valid_and_mentioned():
    def fit(generated, rng):
        n_draws = 75 if generated["i"] % 3 == 0 else 100
        return models.Conjugate(n_draws=n_draws).fit(generated, rng=rng, cores=1)

    results = sbc.compute_sbc(models.numbered(900), sbc.FunctionBackend(fit, iid_draws=True))
    assert results.check(0.001).status == "pass"
    assert "100 in 600 fits, 75 in 300 fits" in str(results)


def test_absent_variables_are_named():
    assert "lack them: tau" in str(run_on({"x": 0.0, "tau": [1, 2]}, {"x": [1.0, 2.0]}))
