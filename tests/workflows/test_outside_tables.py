import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import sbcframe as sbc

SPELLINGS = {
    "brackets": lambda index: f"x[{','.join(index)}]",
    "cmdstan": lambda index: f"x.{'.'.join(index)}",
    "r": lambda index: f"x.{'.'.join(index)}.",
}
FITS = {
    "table": pd.DataFrame,
    "dict": dict,
    "draws": lambda columns: sbc.Draws({name: each[None] for name, each in columns.items()}),
}


def columns(array, spelling):
    """Split an array with one leading axis into columns, in column-major order."""
    indices = [index[::-1] for index in np.ndindex(array.shape[:0:-1])]
    return {SPELLINGS[spelling]([str(i + 1) for i in at]): array[:, *at] for at in indices}


@given(
    array_shapes(max_dims=3, max_side=3) | st.just((11,)),
    *(st.sampled_from(list(options)) for options in (SPELLINGS, SPELLINGS, FITS)),
)
def test_columns_in_any_spelling_give_the_ranks_of_the_arrays(shape, of_truths, of_draws, form):
    rng = np.random.default_rng(0)
    truths, draws = rng.normal(size=(3, *shape)), rng.normal(size=(3, 19, *shape))
    fits = [FITS[form](columns(own, of_draws)) for own in draws]
    results = sbc.results_from_draws(pd.DataFrame(columns(truths, of_truths)), fits, iid_draws=True)
    assert results.datasets.shapes == {"x": shape}
    assert results.stats["rank"].tolist() == (draws < truths[:, None]).sum(1).ravel().tolist()
    assert results.stats["variable"][0] == SPELLINGS["brackets"]("1" * len(shape))


def test_an_array_in_cmdstans_columns_is_checked():
    rng = np.random.default_rng(0)
    truths = {"mu": rng.normal(size=50), "x": rng.normal(size=(50, 2))}
    draws = {"mu": rng.normal(size=(50, 99))} | {
        f"x.{i}": rng.normal(50, 1, (50, 99)) for i in "12"
    }
    assert sbc.results_from_draws(truths, draws, iid_draws=True).check().status == "fail"


def test_a_dot_is_part_of_the_name_unless_a_true_array_is_meant():
    fit = pd.DataFrame(dict.fromkeys(["x", "x.1", "b.1", "b.2", "c.1"], np.arange(5.0)))
    assert list(sbc.read_draws(fit, {"x": (), "b.1": ()})) == list(fit)
    with pytest.raises(sbc.InputError, match="do not fill 'b'"):
        sbc.read_draws(fit, {"b": (3,)})


def test_a_table_from_r_loses_its_row_names_and_keeps_its_named_elements():
    text = '"","x[1]","x[2]","delta[A]","delta[B]"\n"1",1,2,3,4\n"2",5,6,7,8\n'
    table = pd.read_csv(io.StringIO(text))
    fit = pd.DataFrame(dict.fromkeys(table.columns[:0:-1], np.arange(9) + 0.5))
    stats = sbc.results_from_draws(table, [fit, fit], iid_draws=True).stats
    assert stats["variable"].tolist() == ["x[1]", "x[2]", "delta[A]", "delta[B]"] * 2
    assert stats["rank"].tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    assert sbc.check_calibration(stats).table["variable"].tolist() == list(table.columns[1:])
    assert set(sbc.empirical_coverage(stats, 0.5, variables="delta[A]")["variable"]) == {"delta[A]"}


def test_columns_named_by_coordinates_fill_their_array():
    fit = pd.DataFrame({"delta[B]": np.arange(9.0), "delta[A]": -np.arange(9.0)})
    description = {"dims": {"delta": "arm"}, "coords": {"arm": ["A", "B"]}}
    results = sbc.results_from_draws({"delta": [[0.5, 0.5]]}, [fit], iid_draws=True, **description)
    assert results.stats[["label", "rank"]].to_numpy().tolist() == [
        ["delta[A]", 9],
        ["delta[B]", 1],
    ]


def test_datasets_whose_attributes_differ_are_not_bound():
    def part(value, tags):
        return sbc.Datasets({"k": [value]}, [{}], {"k": tags})

    with pytest.raises(
        sbc.InputError, match=r"'k' differ between the parts: \[\] and \['hidden'\]"
    ):
        sbc.bind_datasets(part(0, []), part(1, "hidden"))
    assert len(sbc.bind_datasets(part(0, "binary, hidden"), part(1, "hidden, binary"))) == 2


@pytest.mark.parametrize(
    "arguments",
    [
        {"draws": "fit.csv"},
        {"draws": Path("fit.csv")},
        {"draws": ["1.csv", "2.csv"]},
        {"draws": [["1-1.csv"], ["2-1.csv"]]},
        {"draws": map(Path, "12")},
        {"variables": "truths.csv"},
        {"generated": ["1.json", "2.json"]},
    ],
)
def test_paths_point_to_the_stan_reader(arguments):
    with pytest.raises(sbc.InputError, match=r"results_from_stan.*sbcframe_backends\.stan"):
        sbc.results_from_draws(**{"variables": np.zeros(2), "draws": np.ones((2, 9))} | arguments)
