import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import models
import sbcframe as sbc


def generate(f, n_sims=5, **options):
    return sbc.generate_datasets(sbc.FunctionGenerator(f), n_sims, **{"seed": 1} | options)


@given(st.integers(0, 2**70), st.integers(1, 8), st.integers(0, 8))
def test_a_simulation_depends_only_on_its_seed_and_index(seed, n_sims, start):
    whole = models.datasets(start + n_sims + 2, seed)
    part = models.datasets(n_sims, seed, start)
    np.testing.assert_array_equal(part.variables["mu"], whole.variables["mu"][start:-2])
    np.testing.assert_array_equal(part.generated[0]["y"], whole.generated[start]["y"])


def test_seeds_differ_and_the_default_is_fresh():
    values = [models.datasets(1, seed).variables["mu"][0, 0] for seed in (0, 1, None, None)]
    assert len(set(values)) == 4


def test_global_generators_are_reproducible_and_left_as_they_were():
    def simulate(rng):
        values = [np.random.normal(), stats.norm.rvs(), random.random()]
        return {"variables": {"x": values}, "generated": {}}

    np.random.seed(5)
    random.seed(5)
    expected = np.random.random(), random.random()
    np.random.seed(5)
    random.seed(5)
    first = generate(simulate).variables["x"]
    assert (np.random.random(), random.random()) == expected
    np.testing.assert_array_equal(generate(simulate, 2, start=3).variables["x"], first[3:])
    assert len(np.unique(first)) == first.size


def test_a_batch_generator_needs_no_simulate():
    class AllAtOnce(sbc.Generator):
        def simulate_batch(self, rngs):
            return [models.simulate(rng) for rng in rngs]

    made = sbc.generate_datasets(AllAtOnce(), 4, seed=1)
    np.testing.assert_array_equal(made.variables["mu"], models.datasets(4).variables["mu"])
    assert AllAtOnce().simulate(np.random.default_rng(0))["variables"]["mu"].shape == (2,)


def test_a_generator_that_reuses_its_buffers_is_copied():
    buffer = np.zeros(500)

    def simulate(rng):
        buffer[:] = rng.normal()
        return {"variables": {"x": buffer[:1]}, "generated": {"y": buffer}}

    made = generate(simulate)
    assert [g["y"][0] for g in made.generated] == made.variables["x"][:, 0].tolist()
    assert len(np.unique(made.variables["x"])) == 5


def test_a_fixed_design_matrix_is_held_once():
    design = np.ones((100, 10))
    made = generate(lambda rng: {"variables": {"x": rng.normal()}, "generated": {"X": design}})
    assert made.generated[0]["X"] is made.generated[4]["X"]


def third_time(bad):
    calls = iter(range(100))
    return lambda rng: bad() if next(calls) == 2 else models.simulate(rng)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: {"variables": {"mu": np.zeros(3)}, "generated": {}}, r"Simulation 2 .*\(3,\)"),
        (lambda: {"variables": {"mu": np.zeros(2)}}, "simulation 2 it returned the keys variables"),
        (lambda: None, "simulation 2 it returned None"),
        (lambda: 1 / 0, "ZeroDivisionError in simulation 2"),
        (lambda: {"variables": {"mu": "a"}, "generated": {}}, "simulation 2 must hold real"),
        (lambda: {"variables": {"mu": [0, 0]}, "generated": [1]}, "simulation 2 must be a dict"),
    ],
)
def test_a_bad_simulation_is_named(bad, message):
    with pytest.raises(sbc.InputError, match=message):
        generate(third_time(bad))


def test_the_usual_slips_are_explained():
    with pytest.raises(sbc.InputError, match="FunctionGenerator"):
        sbc.generate_datasets(models.simulate, 5)
    with pytest.raises(sbc.InputError, match="n_sims must be a whole number"):
        generate(models.simulate, 0)
    with pytest.raises(sbc.InputError, match="Did you mean 'binary'"):
        generate(lambda rng: models.simulate(rng) | {"var_attributes": {"mu": "binery"}})
    with pytest.raises(sbc.InputError, match="names 'nu'"):
        generate(lambda rng: models.simulate(rng) | {"var_attributes": {"nu": "binary"}})


def test_too_many_simulations_are_refused_at_once():
    with pytest.raises(sbc.InputError, match="at most 10,000,000"):
        sbc.generate_datasets(sbc.example_generator(), 10**12)
