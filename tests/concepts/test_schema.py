import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import sbcframe as sbc

COUNTIES = ["Anoka", "St. Louis, north [1]", "Winona"]


def simulate(rng, counties=COUNTIES):
    z = rng.normal(size=len(counties))
    return {
        "variables": {"z": z, "tau": rng.normal()},
        "generated": {"y": rng.normal(z)},
        "dims": {"z": ["county"], "y": "county"},
        "coords": {"county": counties},
    }


def fit(generated, rng):
    """Is wrong about the last county."""
    z = rng.normal(generated["y"] / 2, 0.5**0.5, (99, len(generated["y"])))
    z[:, -1] += 2
    return {"z": z, "tau": rng.normal(size=99)}


def run(n_sims=40, counties=COUNTIES, **options):
    data = sbc.generate_datasets(sbc.FunctionGenerator(simulate, counties=counties), n_sims, seed=1)
    return sbc.compute_sbc(data, sbc.FunctionBackend(fit, iid_draws=True), **options)


def labels(dims, coords, shape, index_base=0):
    truth, draws = {"z": np.zeros((1, *shape))}, {"z": np.zeros((1, 1, 3, *shape))}
    return sbc.results_from_draws(
        truth, draws, dims={"z": dims}, coords=coords, index_base=index_base
    ).stats["label"]


@pytest.fixture(scope="module")
def results():
    return run()


def words(figure):
    return " ".join(text.get_text() for text in figure.findobj(lambda a: hasattr(a, "get_text")))


def test_the_table_keeps_positions_and_gains_labels(results):
    assert results.stats.columns[-1] == "label"
    assert results.stats["variable"][:4].tolist() == ["z[0]", "z[1]", "z[2]", "tau"]
    assert results.stats["label"][:4].tolist() == [*(f"z[{c}]" for c in COUNTIES), "tau"]
    plain = sbc.Datasets(results.datasets.variables, results.datasets.generated)
    assert "label" not in sbc.compute_sbc(plain, sbc.FunctionBackend(fit, True)).stats


def test_people_read_labels(results, tmp_path):
    assert "z[Winona]: the posterior is too high" in str(results)
    assert "z[Winona]: the posterior is too high" in str(sbc.check_calibration(results.stats))
    assert results.check().outcomes["z[2]"] == "fail"
    assert "<td>z[Winona]</td>" in results.report(tmp_path / "report.html").read_text()
    for figure in (
        results.plot_ecdf_diff(),
        results.plot_ecdf(combine_variables=True),
        results.plot_overview(),
        results.plot_contraction(prior_sd={"z[Winona]": 1}),
        results.plot_trace(0),
    ):
        assert "z[Winona]" in words(figure)
        assert "z[2]" not in words(figure)


@pytest.mark.parametrize("wanted", ["z[1]", f"z[{COUNTIES[1]}]", re.compile("Louis")])
def test_variables_takes_names_and_labels(results, wanted):
    assert results.check(variables=wanted).table["variable"].tolist() == ["z[1]"]
    assert set(results.empirical_coverage(0.5, variables=wanted)["variable"]) == {"z[1]"}
    for figure in (results.plot_rank_hist(wanted), results.plot_trace(0, wanted)):
        assert "Louis" in words(figure)
        assert "Winona" not in words(figure)


def test_a_misspelt_label_is_named(results):
    with pytest.raises(sbc.InputError, match=r"Did you mean 'z\[Winona\]'"):
        results.check(variables="z[Winonna]")


def test_labels_survive_every_operation(results, tmp_path):
    results.save(tmp_path / "file")
    loaded = sbc.Results.load(tmp_path / "file")
    for other in (loaded, loaded.recompute(), sbc.bind_results(results[:9], results[9:])):
        assert_frame_equal(other.stats, results.stats)
        assert other.to_arviz(0)["posterior"]["z"]["county"].values.tolist() == COUNTIES
    assert dict(loaded.datasets.dims) == {"z": ("county",), "y": ("county",)}


def test_renaming_a_coordinate_reuses_the_cache(tmp_path):
    run(cache=tmp_path)
    renamed = run(counties=list("abc"), cache=tmp_path)
    assert (renamed.n_reused, renamed.stats["label"][0]) == (40, "z[a]")


@pytest.mark.parametrize(
    ("dims", "coords", "shape", "expected"),
    [
        ("a", {"a": np.array([0.1, 2], np.float32)}, (2,), ["z[0.1]", "z[2.0]"]),
        ("a", {"a": pd.date_range("2020", periods=2)}, (2,), ["z[2020-01-01]", "z[2020-01-02]"]),
        ("a", {"a": range(2)}, (2,), ["z[0]", "z[1]"]),
        ("a", {"a": [1, 2]}, (2,), ["z[a=1]", "z[a=2]"]),
        ("a", {"a": ["x", "x"]}, (2,), ["z[x #0]", "z[x #1]"]),
        (["a", None], {"a": ["x"]}, (1, 2), ["z[x,0]", "z[x,1]"]),
    ],
)
def test_how_coordinates_are_written(dims, coords, shape, expected):
    assert labels(dims, coords, shape).tolist() == expected


COORDINATES = st.lists(st.text("01,[]a", max_size=3) | st.integers(0, 3), min_size=1, max_size=3)


@given(COORDINATES, COORDINATES, st.integers(0, 1))
def test_a_label_means_one_element(first, second, index_base):
    shape = len(first), len(second)
    found = labels(["a", "b"], {"a": first, "b": second}, shape, index_base)
    names = [f"z[{i + index_base},{j + index_base}]" for i, j in np.ndindex(shape)]
    assert found.is_unique
    assert all(
        label == name or label not in names for label, name in zip(found, names, strict=True)
    )


@pytest.mark.parametrize(
    ("dims", "coords", "message"),
    [
        ({"z": ["a"]}, {"a": [1, 2]}, "length 3 in 'z', but length 2 in coords"),
        ({"z": ["a", "b"]}, None, "2 dimensions"),
        ({"zz": ["a"]}, None, "neither a variable"),
        (None, {"a": [1, 2, 3]}, "Say which do in dims"),
        ({"z": ["a"]}, {"a": {1, 2, 3}}, "in order"),
    ],
)
def test_bad_dims_and_coords_are_explained(dims, coords, message):
    with pytest.raises(sbc.InputError, match=message):
        sbc.Datasets({"z": np.zeros((1, 3))}, [{}], dims=dims, coords=coords)


def test_coordinates_must_not_change_between_simulations(results):
    other = sbc.FunctionGenerator(simulate, counties=COUNTIES[::-1])
    with pytest.raises(sbc.InputError, match="coords of 'county' differ"):
        sbc.bind_datasets(results.datasets, sbc.generate_datasets(other, 2, seed=2))


def test_a_mixture_keeps_each_models_coordinates():
    generators = [sbc.FunctionGenerator(simulate, counties=c) for c in (COUNTIES, list("abc"))]
    mixture, backend = sbc.MixtureGenerator(generators), sbc.FunctionBackend(fit, True)
    weighed = sbc.BayesFactorBackend([backend] * 2, mixture, log_marginals=[lambda data: 0.0] * 2)
    parts = [sbc.generate_datasets(generator, 20, seed=k) for k, generator in enumerate(generators)]
    for data in (sbc.generate_datasets(mixture, 20, seed=1), sbc.mix_datasets(parts)):
        assert list(data.shapes) == list(data.variables)
        results = sbc.compute_sbc(data, weighed)
        assert {"z[0]", "m0.z[Anoka]", "m1.z[a]"} <= set(results.stats["label"])
        assert sbc.split_by_model(results)[1].stats["label"][0] == "z[a]"


@pytest.mark.parametrize("name", ["chain", "draw"])
def test_to_arviz_does_not_drop_a_variable(name):
    with pytest.raises(sbc.InputError, match=name):
        sbc.Draws({name: np.ones((1, 4)), "x": np.ones((1, 4))}).to_arviz()
