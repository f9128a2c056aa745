import numpy as np
import pandas as pd
import pytest

import models
import sbcframe as sbc
from models import run_on


def ranks(results, variable):
    return results.stats.loc[results.stats["variable"] == variable, "rank"]


def test_float32_draws_tie_with_a_float64_truth_also_in_quantities():
    dquants = sbc.derived_quantities({"q": lambda c: np.exp(c) * 3})
    results = run_on({"c": 0.1}, {"c": np.full(4, 0.1, np.float32)}, 200, dquants=dquants)
    assert set(ranks(results, "c")) == set(ranks(results, "q")) == set(range(5))


class RowDependentRounding(sbc.DerivedQuantities):
    """As in a BLAS product, the last row is computed by other code than the rest."""

    def compute(self, variables, generated, *, rng):
        value = variables["k"] * 0.3
        value[-1] = np.nextafter(value[-1], 1)
        return {"q": value}


def test_rounding_does_not_break_a_tie():
    fit = {"k": np.ones(4), "sigma": np.arange(4.0)}
    results = run_on({"k": 1.0, "sigma": 0.5}, fit, 200, dquants=RowDependentRounding())
    assert set(ranks(results, "q")) == set(range(5))


def test_a_matrix_product_ties():
    weights = np.random.default_rng(0).normal(size=37)
    dquants = sbc.derived_quantities({"q": lambda b: b @ weights - weights @ weights}, True)
    results = run_on({"b": weights}, {"b": np.tile(weights, (6, 1))}, 200, dquants=dquants)
    assert set(ranks(results, "q")) == set(range(7))


@pytest.mark.parametrize(
    "noisy", [lambda k, rng: k + rng.normal(), lambda k: k + np.random.normal()]
)
def test_random_quantities_are_not_made_to_tie(noisy):
    results = run_on({"k": 1}, {"k": np.ones(50)}, dquants=sbc.derived_quantities({"q": noisy}))
    assert results.stats["sd"].iloc[1] > 0.5


def test_a_random_quantity_keeps_its_stream_when_others_are_added():
    first, second = (sbc.derived_quantities({name: lambda rng: rng.normal()}) for name in "ab")
    alone, both = (run_on({"k": 1}, {"k": np.ones(9)}, dquants=d) for d in (second, first + second))
    assert alone.stats["mean"].iloc[-1] == both.stats["mean"].iloc[-1] != both.stats["mean"].iloc[1]


def test_a_discrete_variable_returned_as_floats_can_index():
    dquants = sbc.derived_quantities({"q": lambda k, y: y[k]})
    results = run_on({"k": 1}, {"k": [0.0, 2.0]}, generated={"y": [5, 6, 9]}, dquants=dquants)
    assert results.stats.iloc[1][["simulated_value", "mean"]].tolist() == [6, 7]


def test_a_boolean_variable_returned_as_floats_is_a_mask():
    dquants = sbc.derived_quantities({"q": lambda z, x: x[z].sum()})
    data = {"x": np.array([1, 10, 100])}
    results = run_on({"z": [True, False, True]}, {"z": np.eye(3)}, generated=data, dquants=dquants)
    assert results.stats.iloc[-1][["simulated_value", "mean"]].tolist() == [101, 37]


def test_writes_into_the_inputs_reach_nothing_else():
    def writes(y, mu, table):
        y -= mu
        mu *= 0
        table["a"] += 1
        return y.sum() + table["a"].sum()

    class Writer(models.Conjugate):
        def fit(self, generated, *, rng, cores):
            fit = super().fit(generated, rng=rng, cores=cores)
            generated["y"][:] = 0
            generated.clear()
            return fit

    base = models.datasets(3)
    table = pd.DataFrame({"a": [0.0]})
    data = sbc.Datasets(base.variables, [dict(g, table=table) for g in base.generated])
    clean = sbc.derived_quantities({"q": lambda y, mu: (y - mu).sum() + 1}) + models.LOG_LIK
    dirty = sbc.derived_quantities({"q": writes}) + models.LOG_LIK
    written = sbc.compute_sbc(data, Writer(n_draws=9), dquants=dirty)
    expected = sbc.compute_sbc(data, models.Conjugate(n_draws=9), dquants=clean)
    pd.testing.assert_frame_equal(written.stats, expected.stats)
    np.testing.assert_array_equal(data.generated[2]["y"], base.generated[2]["y"])


def test_a_generators_quantities_are_defaults():
    generator = sbc.FunctionGenerator(models.simulate)
    generator.dquants = sbc.derived_quantities({"a": lambda: 1, "b": lambda unknown: 2})
    data = sbc.generate_datasets(generator, 3, seed=1)[1:]
    dquants = sbc.derived_quantities({"b": lambda: 3})
    stats = sbc.compute_sbc(data, models.Conjugate(), dquants=dquants).stats
    assert stats.groupby("variable")["mean"].first()[["a", "b"]].tolist() == [1, 3]


def test_a_quantity_that_raises_in_one_simulation_fails_only_that_one():
    dquants = sbc.derived_quantities({"q": lambda i: 1 // (i - 2)})
    results = sbc.compute_sbc(models.numbered(4), models.Conjugate(), dquants=dquants)
    assert list(results.errors) == [2]
    assert "ZeroDivisionError" in results.errors[2]
    assert not results.recompute(models.LOG_LIK).errors


def test_two_instances_of_one_class_get_independent_streams():
    class Noise(sbc.DerivedQuantities):
        def __init__(self, name):
            self.name = name

        def compute(self, variables, generated, *, rng):
            return {self.name: rng.normal(size=len(variables["k"]))}

    stats = run_on({"k": 1}, {"k": np.ones(9)}, dquants=Noise("a") + Noise("b")).stats
    assert stats["mean"][1] != stats["mean"][2]


def test_quantities_keep_their_attributes():
    attributes = {"a": "hidden"}
    dquants = sbc.derived_quantities({"a": lambda: 1, "b": lambda: 2}, var_attributes=attributes)
    assert dquants.var_attributes == (dquants + models.LOG_LIK).var_attributes == attributes
