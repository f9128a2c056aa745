import pickle
import re
import tracemalloc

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


@pytest.mark.parametrize(
    "library", ["numpy", "torch", pytest.param("jax", marks=pytest.mark.engine)]
)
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


@pytest.mark.parametrize("budget", [np.inf, 0])
def test_overwriting_an_array_in_memory_changes_no_result(budget, monkeypatch):
    monkeypatch.setattr("sbcframe.storage.fits.FitStore.__init__.__defaults__", (budget, None))
    theta, y, draws = normal_arrays()
    densities = theta[:, 0].copy(), draws[..., 0].copy()
    results = sbc.results_from_draws(
        theta, np.asfortranarray(draws), generated=y, iid_draws=True, log_density=densities
    )
    other = sbc.results_from_draws(theta, draws, generated=y, iid_draws=True)
    before = draws[3].copy(), y[3].copy()
    for array in theta, y, draws, *densities:
        array[:] = 0
    for each in results, other:
        np.testing.assert_array_equal(each.draws(3)["theta"][0], before[0])
        np.testing.assert_array_equal(each.datasets.generated[3]["y"], before[1])
        assert_frame_equal(each.recompute().stats, each.stats)


def test_a_mapped_file_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr("sbcframe.storage.fits.seal", None)
    theta, _, draws = normal_arrays(1000, 999, 10)
    np.save(tmp_path / "draws.npy", draws)
    mapped = np.load(tmp_path / "draws.npy", mmap_mode="r")
    tracemalloc.start()
    results = sbc.results_from_draws(theta, mapped, iid_draws=True)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < draws.nbytes / 5
    np.testing.assert_array_equal(results.draws(7)["theta"][0], draws[7])


def test_mapped_draws_are_saved_and_a_changed_file_is_an_error(tmp_path):
    theta, _, draws = normal_arrays()
    np.save(tmp_path / "draws.npy", draws.swapaxes(0, 1).copy())
    mapped = np.load(tmp_path / "draws.npy", mmap_mode="r+").swapaxes(0, 1)
    diagnostics = [{"steps": np.int64(i)} for i in range(40)]
    results = sbc.results_from_draws(theta, mapped, iid_draws=True, diagnostics=diagnostics)
    assert_frame_equal(results.stats, sbc.results_from_draws(theta, draws, iid_draws=True).stats)
    assert_frame_equal(results.recompute().stats, results.stats)
    results.save(tmp_path / "saved")
    taken, pickled = results.draws(3), pickle.dumps(results)
    mapped[3, 0, 0] += 1
    for action in lambda: results.draws(3), results.recompute, lambda: results.save(tmp_path / "f"):
        with pytest.raises(sbc.InputError, match=r"simulation 3 .* has changed"):
            action()
    for kept in sbc.Results.load(tmp_path / "saved"), pickle.loads(pickled):
        assert kept.draws(3) == taken
        assert kept.backend_diagnostics["steps"].tolist() == list(range(40))


def test_diagnostics_are_judged_and_counted():
    theta, _, draws = normal_arrays()
    types = {"stuck": sbc.CountDiagnostic("stuck steps")}
    found = [{"stuck": i % 2} for i in range(40)]
    results = sbc.results_from_draws(theta, iter(draws), diagnostics=found, diagnostic_types=types)
    assert "20 of 40 fits had stuck steps" in repr(results)
    with pytest.raises(sbc.InputError, match="40 simulations, but 39 diagnostics"):
        sbc.results_from_draws(theta, draws, diagnostics=found[1:])
    for n_fits in 39, 41:
        with pytest.raises(sbc.InputError, match=f"40 simulations, but {n_fits} fits"):
            sbc.results_from_draws(theta, (draws[0] for _ in range(n_fits)))


def test_a_reference_is_learnt_from_held_out_datasets():
    theta, y, draws = normal_arrays(400)
    data = sbc.Datasets(theta, y)
    dquants = sbc.reference_distances(data[:200])
    prior = np.random.default_rng(1).normal(size=draws.shape)
    for fits, status in (draws, "pass"), (prior, "fail"):
        results = sbc.results_from_draws(data[200:], fits[200:], iid_draws=True, dquants=dquants)
        assert results.check(1e-4, variables=re.compile("distance")).status == status
    with pytest.raises(sbc.InputError, match="learnt from this very simulation"):
        sbc.results_from_draws(data[:200], draws[:200].astype("f4"), dquants=dquants)
    mixed = sbc.results_from_draws(data[::-1], draws[::-1], iid_draws=True, dquants=dquants)
    assert len(mixed.errors) == 200
    assert mixed.check().status != "pass"
