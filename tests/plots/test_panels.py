import re

import numpy as np
import pandas as pd
import pytest
from plots.helpers import (
    PANEL_PLOTS,
    TABLE_PLOTS,
    drawn,
    layout_faults,
    table,
    titles,
    words,
)

import models
import sbcframe as sbc
from sbcframe import plots

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("plot", PANEL_PLOTS)
def test_panels_show_the_verdict_over_all_variables(plot, faulty):
    figure = plot(faulty, ["tau", "mu"])
    assert titles(figure) == ["tau", "mu[0]", "mu[1]"]
    assert sbc.check_calibration(faulty).headline in words(figure)
    assert "FAIL: too high" in words(figure.axes[0])
    assert "FAIL: too narrow" in words(figure.axes[2])


def test_the_adjustment_counts_variables_that_are_not_drawn():
    stats = table([f"b[{i}]" for i in range(30)], shift={"b[0]": 0.35})
    row = sbc.check_calibration(stats).table.iloc[0]
    assert f"{row.p_adjusted:.2g}" != f"{row.p_value:.2g}"
    assert f"adj. p = {row.p_adjusted:.2g}" in words(plots.plot_ecdf(stats, "b[0]").axes[0])


def test_a_given_verdict_is_shown():
    stats = table(["x"], shift={"x": 0.5})
    lenient = sbc.check_calibration(stats, alpha=1e-40)
    assert "FAIL" in words(plots.plot_ecdf(stats).axes[0])
    assert "pass" in words(plots.plot_ecdf(stats, verdict=lenient).axes[0])


@pytest.mark.parametrize("plot", PANEL_PLOTS)
def test_of_2000_variables_the_worst_come_first(plot):
    stats = table([f"b[{i}]" for i in range(2000)], 50, shift={"b[1500]": 3, "b[70]": 1.5})
    figure = plot(stats, max_panels=3)
    assert titles(figure)[:2] == ["b[1500]", "b[70]"]
    assert "worst 3 of 2,000 variables" in words(figure)


def test_the_default_cut_and_no_cut():
    stats = table([f"b[{i}]" for i in range(25)], 20)
    assert len(plots.plot_ecdf(stats).axes) == 24
    assert titles(plots.plot_ecdf(stats, max_panels=None)) == list(stats.variable.unique())


def test_hidden_variables_are_drawn_only_on_request(faulty):
    faulty["attributes"] = np.where(faulty.variable == "tau", "hidden", "")
    assert "tau" not in titles(plots.plot_ecdf(faulty))
    assert "tau" in titles(plots.plot_ecdf(faulty, show_hidden=True))
    assert words(plots.plot_ecdf(faulty, "tau").axes[0]) == "not in the verdict"
    assert "FAIL" in words(plots.plot_ecdf(faulty[faulty.variable == "tau"], "tau").axes[0])


@pytest.mark.parametrize(
    ("combine", "expected"),
    [
        (True, {"mu": 2, "sigma": 1, "tau": 1}),
        ({"scales": ["sigma", re.compile("^t")], "means": "mu"}, {"scales": 2, "means": 2}),
        (lambda label: label.endswith("]"), {"True": 2, "False": 2}),
    ],
)
def test_combined_variables(faulty, combine, expected):
    figure = plots.plot_ecdf_diff(faulty, combine_variables=combine)
    assert [(ax.get_title(), len(drawn(ax))) for ax in figure.axes] == list(expected.items())
    assert "mu[1] — FAIL: too narrow" in " ".join(words(ax) for ax in figure.axes)
    assert layout_faults(figure) == []


def test_variables_narrow_a_dict_of_combined_panels(faulty):
    combine = {"means": "mu", "scales": ["sigma", "tau"]}
    figure = plots.plot_ecdf(faulty, "mu[1]", combine_variables=combine)
    assert [(ax.get_title(), len(drawn(ax))) for ax in figure.axes] == [("means", 1)]


def test_a_crowded_panel_counts_its_results():
    stats = table([f"b[{i}]" for i in range(50)], shift={"b[7]": 2})
    (ax,) = plots.plot_ecdf_diff(stats, combine_variables=True).axes
    outcomes = list(sbc.check_calibration(stats).outcomes.values())
    assert f"{outcomes.count('fail')} fail; worst is b[7] — FAIL: too high" in words(ax)
    assert f"{outcomes.count('pass')} pass" in words(ax)


@pytest.mark.parametrize("plot", TABLE_PLOTS)
def test_several_backends(plot, faulty):
    figure = plot({"_exact": table(["mu[1]", "extra"], 50), "$x_$": faulty}, ["mu[1]", "extra"])
    assert "$x_$ — FAIL" in words(figure)
    assert layout_faults(figure) == []
    if plot in (plots.plot_rank_hist, plots.plot_sim_estimated, plots.plot_contraction):
        assert titles(figure) == ["mu[1] (_exact)", "mu[1] ($x_$)", "extra (_exact)"]
    elif plot in PANEL_PLOTS:
        assert [len(drawn(ax)) for ax in figure.axes] == [2, 1]
        assert re.search(r"_exact — .*\$x_\$ — FAIL: too narrow", words(figure.axes[0]))


@pytest.mark.parametrize("plot", PANEL_PLOTS)
def test_shuffled_statistics_from_r(plot, data_dir):
    stats = pd.read_csv(data_dir / "r_stats.csv").sample(frac=1, random_state=0)
    assert "FAIL: too narrow" in words(plot(stats, "m[2]").axes[0])


def test_a_sticky_sampler_is_not_shown_as_failing():
    results = sbc.compute_sbc(models.datasets(300), models.Sticky(0.995), n_jobs=1, thin_ranks=10)
    assert results.check().outcomes["mu[0]"] == "inconclusive"
    assert re.match(
        "inconclusive: .*the draws are to blame", words(results.plot_ecdf_diff().axes[0])
    )


def test_empty_results_have_nothing_to_plot():
    results = sbc.compute_sbc(models.datasets(3), models.Conjugate(), n_jobs=1)
    with pytest.raises(sbc.InputError, match="no statistics"):
        results[:0].plot_ecdf()
