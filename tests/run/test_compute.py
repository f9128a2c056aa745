import random
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy import stats

import models
import sbcframe as sbc


@settings(max_examples=15)
@given(st.permutations(range(7)), st.integers(1, 8))
def test_results_do_not_depend_on_order_or_chunking(order, chunk_size):
    data, backend = models.datasets(7), models.Sticky(0.5, n_draws=40)
    shuffled = sbc.compute_sbc(data[order], backend, dquants=models.LOG_LIK, chunk_size=chunk_size)
    expected = sbc.compute_sbc(data, backend, dquants=models.LOG_LIK)[order]
    assert_frame_equal(shuffled.stats, expected.stats, check_exact=True)


def test_one_seed_for_generating_and_fitting_gives_independent_streams():
    prior = sbc.FunctionBackend(lambda g, rng: {"mu": rng.normal(size=(5, 2))}, iid_draws=True)
    data = models.datasets(1, seed=3)
    draws = [sbc.compute_sbc(data, prior, seed=seed).draws(0)["mu"] for seed in (3, 4)]
    assert len(np.unique([*np.ravel(draws), *data.variables["mu"][0]])) == 22


class GlobalNoise(sbc.Backend):
    iid_draws = True

    def __init__(self):
        self.frozen, self.normal = stats.norm(), np.random.normal

    def fit(self, generated, *, rng, cores):
        sources = np.random.normal, lambda: self.frozen.rvs(), self.normal, random.random
        return {"mu": np.array([[source(), source()] for source in sources])}


OWN = np.random.default_rng(0)


def own_noise(generated, rng):
    return {"mu": np.hstack([OWN.normal(size=(4, 1)), OWN.spawn(1)[0].normal(size=(4, 1))])}


def all_draws(results):
    return np.array([results.draws(sim_id)["mu"] for sim_id in range(len(results))])


@pytest.mark.filterwarnings("error")
def test_global_generators_give_the_same_results_in_workers():
    np.random.seed(1)
    here, there = (sbc.compute_sbc(models.datasets(20), GlobalNoise(), n_jobs=n) for n in (1, 2))
    assert np.random.random() == np.random.RandomState(1).random()
    np.testing.assert_array_equal(all_draws(here), all_draws(there))
    assert len(np.unique(all_draws(there))) == 160


def test_a_module_level_generator_never_repeats_its_stream():
    state, runs = OWN.bit_generator.state, []
    for n_jobs in (1, 2):
        with pytest.warns(sbc.SBCWarning, match="OWN.*Use the rng"):
            runs.append(
                sbc.compute_sbc(models.datasets(20), sbc.FunctionBackend(own_noise), n_jobs=n_jobs)
            )
    np.testing.assert_array_equal(*map(all_draws, runs))
    assert len(np.unique(all_draws(runs[1]))) == 160
    assert OWN.bit_generator.state == state


def test_a_run_in_which_every_fit_raises_stops_with_the_first_traceback():
    calls = []

    def broken(generated, rng):
        calls.append(1)
        raise KeyError(f"problem {generated['i']}")

    with pytest.raises(sbc.FitError, match=r"(?s)in broken.*KeyError: 'problem 0'"):
        sbc.compute_sbc(models.numbered(500), sbc.FunctionBackend(broken), n_jobs=1)
    assert len(calls) == 10


def test_misuse_in_a_later_fit_costs_only_that_fit():
    backend = sbc.FunctionBackend(lambda g, rng: {"mu": np.ones((2, 9) if g["i"] == 3 else (9, 2))})
    assert list(sbc.compute_sbc(models.numbered(5), backend).errors) == [3]


class Flaky(models.Conjugate):
    def fit(self, generated, *, rng, cores):
        if rng.random() < 0.3:
            raise SystemExit("bad start")
        return super().fit(generated, rng=rng, cores=cores)


def test_retries_use_fresh_streams_and_are_counted(tmp_path):
    data = models.datasets(60)
    once = sbc.compute_sbc(data, Flaky())
    retried = sbc.compute_sbc(data, Flaky(), retries=20, cache=tmp_path, n_jobs=2)
    assert not retried.errors
    assert np.flatnonzero(retried.default_diagnostics["n_retries"]).tolist() == list(once.errors)
    sim_id = next(iter(once.errors))
    np.testing.assert_array_equal(retried.refit(sim_id)["mu"], retried.draws(sim_id)["mu"][0])
    assert sbc.compute_sbc(data, Flaky(), cache=tmp_path).errors == once.errors


def test_ctrl_c_keeps_the_finished_fits():
    def fit(generated, rng):
        if generated["i"] == 17:
            raise KeyboardInterrupt
        return models.Conjugate().fit(generated, rng=rng, cores=1)

    data = models.numbered(40)
    with pytest.raises(KeyboardInterrupt) as stop:
        sbc.compute_sbc(data, sbc.FunctionBackend(fit, iid_draws=True))
    assert "partial_results" in stop.value.__notes__[0]
    partial = sbc.partial_results()
    assert_frame_equal(partial.stats, sbc.compute_sbc(data[:17], models.Conjugate()).stats)
    assert "leaves out 23" in str(partial)


def test_the_progress_bar(capsys):
    sbc.compute_sbc(models.datasets(30), models.Conjugate())
    assert capsys.readouterr().err == ""
    results = sbc.compute_sbc(models.datasets(30), models.Conjugate(), progress=True)
    assert "30/30" in capsys.readouterr().err
    assert not results.outputs


@pytest.mark.parametrize(
    "bad",
    [
        {"thin_ranks": 0},
        {"n_jobs": 0},
        {"timeout": -1},
        {"seed": 0.5},
        {"retries": True},
        {"index_base": 2},
        {"cache": True},
        {"dquants": {"q": time.time}},
    ],
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(sbc.InputError, match=f"{next(iter(bad))} must"):
        sbc.compute_sbc(models.datasets(1), models.Conjugate(), **bad)


def test_the_usual_slips_are_explained():
    with pytest.raises(sbc.InputError, match="add parentheses"):
        sbc.compute_sbc(models.datasets(1), models.Conjugate)
    with pytest.raises(sbc.InputError, match="generate_datasets"):
        sbc.compute_sbc(sbc.FunctionGenerator(models.simulate), models.Conjugate())


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_run_without_a_cache_imports_nothing_for_itself(tmp_path, monkeypatch, n_jobs):
    (tmp_path / "side_script.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)

    def fit(generated, rng, debug=False):
        if debug:
            import side_script  # noqa: F401
        return {"mu": np.ones((5, 2))}

    sbc.compute_sbc(models.datasets(2), sbc.FunctionBackend(fit), n_jobs=n_jobs)
    assert not (tmp_path / "ran").exists()


def test_a_generator_in_a_module_that_the_fit_imports_is_reseeded(tmp_path, monkeypatch):
    (tmp_path / "late_noise.py").write_text("import numpy as np\nRNG = np.random.default_rng(0)")
    monkeypatch.syspath_prepend(tmp_path)

    def fit(generated, rng):
        import late_noise

        return {"mu": late_noise.RNG.normal(size=(4, 2))}

    runs = []
    for n_jobs in (2, 1, 1):
        with pytest.warns(sbc.SBCWarning, match="RNG"):
            runs.append(
                sbc.compute_sbc(models.datasets(6), sbc.FunctionBackend(fit), n_jobs=n_jobs)
            )
    assert len(np.unique(list(map(all_draws, runs)))) == 48
    np.testing.assert_array_equal(all_draws(runs[0]), all_draws(runs[2]))
