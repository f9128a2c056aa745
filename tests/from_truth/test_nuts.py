import numpy as np
import pytest
from scipy import stats

from sbcframe.concepts.target import ChainState
from sbcframe.from_truth.nuts import Transition


def skewed(x):
    """A log-gamma variable, and a normal one that is correlated with it."""
    gap = x[1] - x[0]
    return 2 * x[0] - np.exp(x[0]) - 2 * gap**2, np.array([2 - np.exp(x[0]) + 4 * gap, -4 * gap])


def with_wrong_gradient(x):
    value, gradient = skewed(x)
    return value, 0.7 * gradient + 0.3


@pytest.mark.parametrize(
    ("function", "step", "depth"),
    [(skewed, 0.2, 5), (skewed, 0.1, 2), (skewed, 0.7, 5), (with_wrong_gradient, 0.3, 4)],
)
def test_a_transition_is_reversible(function, step, depth):
    rng = np.random.default_rng(1)
    first = np.log(rng.gamma(2, size=4000))
    before = np.column_stack([first, rng.normal(first, 0.5)])
    after = np.array(
        [
            Transition(function, ChainState(x, *function(x)), np.full(2, step), depth, rng).state[0]
            for x in before
        ]
    )
    assert (before != after).mean() > 0.3
    # Under reversibility, whatever changes sign when the two are swapped has mean zero.
    densities = [np.array([skewed(x)[0] for x in points]) for points in (before, after)]
    swapped = before[:, 0] * after[:, 1] - after[:, 0] * before[:, 1]
    for change in *(after - before).T, densities[1] - densities[0], swapped:
        assert stats.ttest_1samp(change, 0).pvalue > 1e-4


def test_a_transition_never_enters_an_impossible_point():
    def bounded(x):
        return (0.0 if abs(x[0]) < 1 else np.nan), np.zeros(1)

    rng, state, seen = np.random.default_rng(1), ChainState(np.zeros(1), 0.0, np.zeros(1)), []
    for _ in range(2000):
        state = Transition(bounded, state, np.full(1, 0.3), 4, rng).state
        seen.append(state.position[0])
    assert 0.95 < np.abs(seen).max() < 1
    assert np.std(seen) == pytest.approx(3**-0.5, rel=0.1)
