import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sbcframe as sbc
from models import run_on

CHAINS = np.arange(2 * 5 * 2 * 3, dtype=float).reshape(2, 5, 2, 3)
SHAPES = {"A": (2, 3)}


def table(base=0):
    columns = {
        f"A[{i + base}, {j + base}]": CHAINS[:, :, i, j].ravel() for j in range(3) for i in range(2)
    }
    return pd.DataFrame(columns | {"chain": np.repeat([0, 1], 5), "draw": np.tile(range(5), 2)})


def labelled():
    import xarray

    return xarray.Dataset({"A": (("chain", "draw", "i", "j"), CHAINS)})


def tree():
    import xarray

    return xarray.DataTree.from_dict({"posterior": labelled()})


FORMS = {
    "dict": lambda: {"note": "text", "seconds": 0.1, "A": CHAINS},
    "lists": lambda: {"A": CHAINS.tolist()},
    "Draws": lambda: sbc.Draws({"A": CHAINS}),
    "arviz": lambda: sbc.Draws({"A": CHAINS}).to_arviz(),
    "dataset": labelled,
    "axes in another order": lambda: labelled().transpose("i", "draw", "j", "chain"),
    "stacked": lambda: labelled().stack(sample=("chain", "draw")),
    "tree": tree,
    "table": table,
    "table from 1": lambda: table(1),
    "shuffled table": lambda: table().sample(frac=1, random_state=0),
    "indexed table": lambda: table().set_index(["chain", "draw"]),
    "R's table": lambda: table(1).rename(columns={"chain": ".chain", "draw": ".iteration"}),
    "dict of elements": lambda: {
        f"A[{i + 1},{j + 1}]": CHAINS[:, :, i, j] for j in range(3) for i in range(2)
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_draws(form):
    assert sbc.read_draws(FORMS[form](), SHAPES) == sbc.Draws({"A": CHAINS})


@pytest.mark.engine
def test_jax_arrays():
    jnp = pytest.importorskip("jax.numpy")
    assert sbc.read_draws({"A": jnp.asarray(CHAINS)}, SHAPES) == sbc.Draws({"A": CHAINS})


@given(st.lists(st.integers(1, 3), max_size=3).map(tuple), st.integers(1, 3), st.integers(4, 6))
def test_plain_arrays_with_and_without_chains(shape, n_chains, n_draws):
    array = np.random.default_rng(0).normal(size=(n_chains, n_draws, *shape))
    np.testing.assert_array_equal(sbc.read_draws({"x": array}, {"x": shape})["x"], array)
    np.testing.assert_array_equal(sbc.read_draws({"x": array[0]}, {"x": shape})["x"], array[:1])


@pytest.mark.parametrize(("truth", "draws"), [((), (9, 1)), ((1,), (9,)), ((), (1, 9, 1))])
def test_axes_of_length_one_match(truth, draws):
    assert sbc.read_draws({"x": np.zeros(draws)}, {"x": truth})["x"].shape == (1, 9, *truth)


@pytest.mark.parametrize(("truth", "draws"), [((3,), (3, 50)), ((), (50, 4)), ((3,), (50, 4, 3))])
def test_a_transposed_array_is_refused(truth, draws):
    with pytest.raises(sbc.InputError, match="transposed") as error:
        sbc.read_draws({"x": np.zeros(draws)}, {"x": truth})
    assert all(part in str(error.value) for part in ("'x'", str(truth), str(draws)))


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (np.zeros((9, 3)), "dict of arrays"),
        (None, "from None"),
        ({"b": np.zeros(9)}, "The fit has: b. The datasets have: a, x"),
        ({"x": np.zeros((9, 3)), "a": np.zeros(8)}, "same"),
        ({"x": np.zeros((0, 3))}, r"shape \(0, 3\)"),
        (pd.DataFrame({"x[1]": [0.0], "x[2]": [0.0]}), "ambiguous"),
        (pd.DataFrame({"a": [0.0, 0, 0], "chain": [0, 0, 1]}), "equally long"),
        (sbc.Draws({"x": np.zeros((1, 9, 2))}), r"true value has shape \(3,\)"),
    ],
)
def test_unreadable_fits(fit, message):
    with pytest.raises(sbc.InputError, match=message):
        sbc.read_draws(fit, {"a": (), "x": (3,)})


def test_every_label_is_right():
    truth = {"A": np.arange(6.0).reshape(2, 3), "b": 10.0 + np.arange(11)}
    truth |= {"(Intercept)": 30.0, "site[T.3_UK]": 40.0}
    values = {"site[T.3_UK]": 40, "(Intercept)": 30}
    values |= {f"b[{i}]": 10 + i for i in sorted(range(11), key=str)}
    values |= {f"A[{i},{j}]": 3 * i + j for j in range(3) for i in range(2)}
    stats = run_on(truth, pd.DataFrame([values] * 3)).stats.set_index("variable")
    assert stats["mean"].to_dict() == stats["simulated_value"].to_dict() == values
    assert list(stats.index[:4]) == ["A[0,0]", "A[0,1]", "A[0,2]", "A[1,0]"]


def test_other_variables_and_sampler_statistics_are_kept():
    fit = table().assign(extra=1.0, divergent__=0)
    draws = sbc.read_draws(fit, SHAPES)
    assert (list(draws), list(draws.sample_stats)) == (["A", "extra"], ["divergent", "diverging"])
    assert sbc.read_draws(draws.to_arviz(), SHAPES).sample_stats["divergent"].shape == (2, 5)
