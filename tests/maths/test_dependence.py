import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from sbcframe.maths import dependence

SHAPES = [dependence.rising, dependence.top, dependence.bottom, dependence.outlying]


@pytest.mark.parametrize("max_rank", [1, 99])
def test_uniform_ranks_become_normal(max_rank):
    rng = np.random.default_rng(0)
    ranks, uniforms = rng.integers(max_rank + 1, size=20_000), rng.random(20_000)
    assert stats.kstest(dependence.normal_ranks(ranks, max_rank, uniforms), "norm").pvalue > 1e-4


def test_the_strongest_correlation_and_its_p_value_are_pearsons():
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(size=(30, 4)), rng.normal(size=(30, 7)).astype(np.float32)
    weights[:, 2] = 0.1
    columns, correlation, squares = dependence.strongest_correlations(scores, weights)
    p = dependence.correlation_p(correlation, squares, 30, False)
    for variable, score in enumerate(scores.T):
        tests = {j: stats.pearsonr(score, weights[:, j].astype(float)) for j in range(7) if j != 2}
        assert columns[variable] == min(tests, key=lambda j: tests[j].pvalue)
        assert (correlation[variable], p[variable]) == pytest.approx(
            tuple(tests[columns[variable]])
        )


@given(arrays(float, (45, 2), elements=st.floats()), st.integers(1, 44), st.sampled_from(SHAPES))
def test_sequential_weights_do_not_change_as_simulations_are_added(values, n, shape):
    whole, start = (dependence.weigh(part, shape, True) for part in (values, values[:n]))
    np.testing.assert_array_equal(whole[:n], start)
    assert np.isfinite(whole).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_looking_after_every_simulation_keeps_the_level(shape):
    rng = np.random.default_rng(0)
    scores = 3 + 2 * rng.normal(size=(150, 2000))  # a shift or a scale is not dependence
    weights = dependence.weigh(rng.lognormal(size=scores.shape), shape, True)
    smallest = np.ones(2000)
    for n in range(3, 151):
        found = dependence.paired_correlations(scores[:n], weights[:n])
        smallest = np.minimum(smallest, dependence.correlation_p(*found, n, True))
    assert 0 < (smallest <= 0.1).mean() < 0.1
