"""The multivariate normal study, run in full as the vignette has it."""

import contextlib
import runpy
from pathlib import Path

import pytest

import sbcframe as sbc

VIGNETTE = Path(__file__).parents[1] / "vignettes" / "mvn_test_quantities.py"
MU = ["mu[0]", "mu[1]"]
COMBINATIONS = ["sum", "difference", "product"]
JOINT, FIRST, SECOND = "log_lik", "log_lik of y[0]", "log_lik of y[1]"

# The simulations that the gamma test needs for 80% power, from an independent Monte Carlo run.
NEEDED = {
    "prior only": {JOINT: 10, FIRST: 10, SECOND: 10},
    "one missing": {FIRST: 22, JOINT: 50},
    "one missing of 20": {FIRST: 145, JOINT: 1300},
    "uncorrelated": {JOINT: 25, "difference": 29, FIRST: 46, SECOND: 46, "product": 88, "sum": 100},
    "small bias": {"difference": 33, JOINT: 39, FIRST: 70, SECOND: 70, "mu[0]": 380, "sum": 1200},
    "non-monotone": {
        "mu[0] * mean(y[:,0])": 44,
        "abs(mu[0])": 46,
        "product": 150,
        "drop": 220,
        "sin(1/mu[0])": 640,
        JOINT: 1350,
    },
}
UNIFORM = {
    "correct": [*MU, *COMBINATIONS, JOINT, FIRST, SECOND],
    "prior only": [*MU, *COMBINATIONS],
    "one missing": [*MU, *COMBINATIONS, SECOND],
    "one missing of 20": [*MU, *COMBINATIONS, SECOND],
    "uncorrelated": MU,
    "non-monotone": MU,
}

pytestmark = pytest.mark.xdist_group("study")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("study")):
        names = runpy.run_path(str(VIGNETTE))
    return names | {"folder": folder / names["OUTPUT"]}


@pytest.mark.parametrize("scenario", NEEDED)
def test_each_fault_shows_where_there_are_enough_simulations(study, scenario):
    results = study["results"][scenario]
    table = results.check().table.set_index("variable")
    due = [name for name, needed in NEEDED[scenario].items() if len(results) >= 3 * needed]
    assert due
    assert [name for name in due if table["log_gamma"][name] >= table["threshold"][name]] == []


def test_the_other_quantities_stay_uniform(study):
    n_tests = sum(map(len, UNIFORM.values()))
    for scenario, names in UNIFORM.items():
        table = study["results"][scenario].check(variables=names).table
        assert table["p_value"].min() > 0.001 / n_tests, scenario


def test_mu_alone_shows_every_fault_by_the_data_or_as_an_array(study):
    for scenario, results in study["results"].items():
        findings = results.check(0.001, variables="mu").findings
        assert findings["ok"].all() == (scenario == "correct"), scenario


def test_every_figure_is_saved_and_every_fit_cached(study):
    assert (
        len(list(study["folder"].glob("*.pdf"))) == len(list(study["folder"].glob("*.png"))) == 33
    )
    n_fits = sum(map(len, study["results"].values()))
    assert sbc.Cache(study["folder"] / "cache").backends()["n_fits"].sum() == n_fits


def test_the_optional_scores_see_a_prior(study):
    results = study["results"]["prior only"][:60].recompute(study["scores"])
    assert results.check().outcomes["energy score"] == "fail"
    assert not results.stats["has_na"].any()
