import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import models
import sbcframe as sbc


@pytest.mark.parametrize(("scale", "status"), [(1, "pass"), (0.7, "fail")])
def test_arrays_give_the_results_of_a_run(scale, status, tmp_path):
    data = models.datasets(300)
    run = sbc.compute_sbc(data, models.Conjugate(scale), dquants=models.LOG_LIK)
    draws = {"mu": np.array([run.draws(sim_id)["mu"][0] for sim_id in range(300)])}
    results = sbc.results_from_draws(
        data.variables, draws, generated=data.generated, iid_draws=True, dquants=models.LOG_LIK
    )
    assert_frame_equal(results.stats, run.stats)
    assert results.check(0.001).status == status
    results.save(tmp_path / "file")
    assert sbc.Results.load(tmp_path / "file").draws(5) == run.draws(5)


def test_chains_and_lists_of_fits():
    draws = np.random.default_rng(0).normal(size=(3, 2, 100))
    stats = sbc.results_from_draws({"x": np.zeros(3)}, {"x": draws}).stats
    np.testing.assert_allclose(stats["rhat"], sbc.rhat(draws))
    assert set(stats["max_rank"]) == {19}
    fits = [sbc.Draws({"x": chains}) for chains in draws]
    assert_frame_equal(sbc.results_from_draws({"x": np.zeros(3)}, fits).stats, stats)


def test_swapped_axes_are_refused():
    with pytest.raises(sbc.InputError, match="transposed"):
        sbc.results_from_draws({"x": np.zeros(3)}, {"x": np.zeros((50, 3))})


class Tensor:
    """Behaves as a torch tensor on a GPU that requires grad."""

    dtype = "torch.float64"

    def __init__(self, values, needs=frozenset({"detach", "cpu"})):
        self.values, self.needs = values, needs

    def detach(self):
        return Tensor(self.values, self.needs - {"detach"})

    def cpu(self):
        return Tensor(self.values, self.needs - {"cpu"})

    def __array__(self, dtype=None, copy=None):
        if self.needs:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad.")
        return self.values


def normal_arrays(n_sims=40, n_draws=49, size=2, seed=0):
    """Return the truths, the data and exact posterior draws of a normal model."""
    rng = np.random.default_rng(seed)
    theta = rng.normal(size=(n_sims, size))
    y = rng.normal(theta)
    return theta, y, rng.normal(y[:, None] / 2, 0.5**0.5, (n_sims, n_draws, size))


@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_bare_arrays_are_theta_and_y(library):
    theta, y, draws = (array.astype("f4") for array in normal_arrays())
    convert = {"numpy": np.asarray, "torch": Tensor}.get(library)
    convert = convert or pytest.importorskip("jax.numpy").asarray
    named = sbc.results_from_draws(
        {"theta": theta}, {"theta": draws}, generated=[{"y": row} for row in y], iid_draws=True
    )
    assert named.stats["rank"].tolist() == (draws < theta[:, None]).sum(1).ravel().tolist()
    for generated in convert(y), {"y": convert(y)}:
        for fits in convert(draws), list(map(convert, draws)), {"theta": convert(draws)}:
            bare = sbc.results_from_draws(convert(theta), fits, generated=generated, iid_draws=True)
            assert_frame_equal(bare.stats, named.stats)
            assert bare.datasets.origins == named.datasets.origins


def test_data_by_entry_may_be_ragged_or_shared():
    data = sbc.Datasets(np.zeros(2), {"y": [[1], [2, 3]], "n": np.array([1, 2]), "x": [7] * 2})
    assert data.generated[1] == {"y": [2, 3], "n": 2, "x": 7}


@pytest.mark.parametrize(
    ("truths", "generated", "message"),
    [
        ({"a": np.zeros(3), "b": np.zeros(3)}, None, "could belong to any of a, b"),
        (np.zeros(3), {"y": np.zeros(3), "n": 5}, r"generated\['n'\] has shape \(\)"),
        (np.zeros(3), np.zeros((4, 3)), "each of the 3 simulations"),
        (np.zeros((3, 2)), None, r"true value has shape \(2,\)"),
    ],
)
def test_ambiguous_arrays_are_refused(truths, generated, message):
    with pytest.raises(sbc.InputError, match=message):
        sbc.results_from_draws(truths, np.zeros((3, 20)), generated=generated)
