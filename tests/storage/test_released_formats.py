"""Every release must open these samples, whole. Add a sample for a new format; never redo one."""

import shutil

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import sbcframe as sbc

DATA = sbc.Datasets(
    {"mu": [[0.5, 2.5], [4.5, 1.5]], "k": [0, 1]},
    [{"y": np.arange(3.0) + i, "n": 3, "table": pd.DataFrame({"g": ["a", "b"]})} for i in (0, 1)],
    {"k": "binary"},
)


class Sample(sbc.Backend):
    diagnostic_types = {"steps": sbc.CountDiagnostic("bad steps", hint="Relax.")}  # noqa: RUF012
    default_thin_ranks = 1

    def fit(self, generated, *, rng, cores):
        print("fitted")
        mu = np.arange(32.0).reshape(2, 8, 2) % 7 + generated["y"][0]
        return sbc.Draws({"mu": mu, "k": mu[..., 0] > 3}, {"diverging": mu[..., 1] > 6})

    def diagnostics(self, fit, *, output, warnings):
        return {"steps": 2}

    def posterior_cdf(self, fit, variables):
        return {"k": (0.5, 1.0) if variables["k"] else (0.0, 0.5)}

    def hash_for_cache(self):
        return "sample"


@pytest.fixture(params=["format-1", "format-2"])
def sample(request, data_dir, tmp_path):
    return shutil.copytree(data_dir / request.param, tmp_path / "sample")


def assert_whole(results):
    expected = sbc.compute_sbc(DATA, Sample())
    assert_frame_equal(results.stats, expected.stats)
    assert_frame_equal(results.backend_diagnostics, expected.backend_diagnostics)
    assert (results.outputs, results.draws(1)) == (expected.outputs, expected.draws(1))
    assert results.draws(1).sample_stats["diverging"].sum() == 2
    assert "Relax." in str(results)


def test_the_cache_opens(sample):
    results = sbc.compute_sbc(DATA, Sample(), cache=sample / "cache")
    assert results.n_reused == 2
    assert_whole(results)
    assert_whole(results.recompute())


def test_saved_results_open(sample):
    results = sbc.Results.load(sample / "results.sbc")
    assert_whole(results)
    assert_whole(results.recompute())
    assert sbc.compute_sbc(results.datasets, Sample(), cache=sample / "cache").n_reused == 2


def test_a_fit_stored_without_its_inputs_is_dropped_if_a_refit_differs(
    data_dir, tmp_path, monkeypatch
):
    cache = shutil.copytree(data_dir / "format-1" / "cache", tmp_path / "cache")
    fit = Sample.fit
    monkeypatch.setattr(Sample, "fit", lambda self, g, **o: fit(self, g | {"y": g["y"] + 1}, **o))
    for n_reused in (0, 2):
        results = sbc.compute_sbc(DATA, Sample(), cache=cache)
        assert (results.n_reused, results.draws(0)["mu"].min()) == (n_reused, 1)
        assert ("to judge by a refit" in " ".join(str(results).split())) == (not n_reused)
