import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import models
import sbcframe as sbc


class Moody(models.Conjugate):
    diagnostic_types = {"i": sbc.CountDiagnostic("steps", limit=6, hint="Relax.")}  # noqa: RUF012

    def fit(self, generated, *, rng, cores):
        if generated["i"] == 2:
            raise RuntimeError("no luck")
        print("fit", generated["i"])
        return super().fit(generated, rng=rng, cores=cores) | {"i": generated["i"]}

    def diagnostics(self, fit, *, output, warnings):
        return {"i": fit["i"]}


def run(**options):
    return sbc.compute_sbc(models.numbered(8), Moody(), **{"dquants": models.LOG_LIK} | options)


@pytest.fixture(scope="module")
def results():
    return run()


def test_indexing_renumbers_everything_together(results):
    part = results[[5, 2, 0]]
    assert [g["i"] for g in part.datasets.generated] == [5, 2, 0]
    assert (list(part.errors), part.outputs) == ([1], {0: "fit 5\n", 2: "fit 0\n"})
    assert part.stats["sim_id"].tolist() == [0, 0, 0, 2, 2, 2]
    assert part.backend_diagnostics["i"][0] == 5
    assert part.draws(0) == results.draws(5)
    assert_frame_equal(
        part.stats, sbc.compute_sbc(part.datasets, Moody(), dquants=models.LOG_LIK).stats
    )
    assert "leaves out 5 simulations" in str(part)
    assert len(results[results.backend_diagnostics["i"] > 4]) == 3


def test_results_without_ranks_are_inconclusive(results):
    assert str(results[2]).startswith("INCONCLUSIVE")
    assert str(results[[]]).startswith("INCONCLUSIVE")


def test_binding_undoes_slicing(results):
    bound = sbc.bind_results(results[:3], results[3:])
    assert_frame_equal(bound.stats, results.stats)
    assert str(bound) == str(results)


def test_binding_refuses_repeats_and_mixed_labels(results):
    generated = sbc.compute_sbc(models.datasets(3), models.Conjugate())
    for repeated in (results, generated):
        with pytest.raises(sbc.InputError, match="start="):
            sbc.bind_results(repeated, repeated[:1])
    other = sbc.compute_sbc(models.datasets(3, start=3), models.Conjugate(), index_base=1)
    with pytest.raises(sbc.InputError, match="index_base"):
        sbc.bind_results(generated, other)


def test_refit_repeats_a_fit_in_the_foreground(results, capsys):
    np.testing.assert_array_equal(results[3:].refit(1)["mu"], results.draws(4)["mu"][0])
    assert capsys.readouterr().out == "fit 4\n"
    with pytest.raises(RuntimeError, match="no luck"):
        results.refit(2)
    with pytest.raises(sbc.InputError, match="no luck"):
        results.draws(2)
    assert results.refit(2, models.Conjugate(n_draws=3))["mu"].shape == (3, 2)


def test_to_arviz(results):
    posterior = results.to_arviz(0)["posterior"]
    np.testing.assert_array_equal(posterior["mu"].values, results.draws(0)["mu"])


@pytest.mark.parametrize("memory_budget", [1e9, 5000])
def test_recompute_equals_a_fresh_run(memory_budget):
    dquants = sbc.derived_quantities({"noisy": lambda mu, rng: mu[0] + rng.normal()})
    results = run(memory_budget=memory_budget)
    assert_frame_equal(results.recompute(thin_ranks=3).stats, run(thin_ranks=3).stats)
    assert_frame_equal(results.recompute(dquants).stats, run(dquants=dquants).stats)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_fits_that_were_not_kept(results, n_jobs):
    lean = run(keep_fits=False, n_jobs=n_jobs)
    assert_frame_equal(lean.stats, results.stats)
    with pytest.raises(sbc.InputError, match="keep_fits=True"):
        lean.recompute(thin_ranks=2)


def test_saving_and_loading(tmp_path):
    results = run(index_base=1)[1:]
    path = tmp_path / "new" / "results.sbc"
    results.save(path)
    loaded = sbc.Results.load(path)
    loaded.save(path)
    assert_frame_equal(loaded.stats, results.stats)
    assert (str(loaded), loaded.provenance) == (str(results), results.provenance)
    assert (loaded.errors, loaded.outputs, loaded.index_base) == (
        results.errors,
        results.outputs,
        1,
    )
    assert loaded.draws(3) == results.draws(3)
    with pytest.raises(sbc.InputError, match="backend="):
        loaded.refit(0)
    with pytest.raises(sbc.InputError, match="dquants="):
        loaded.recompute(thin_ranks=2)
    np.testing.assert_array_equal(loaded.refit(0, Moody())["mu"], results.draws(0)["mu"][0])
    assert_frame_equal(loaded.recompute(models.LOG_LIK).stats, results.stats)
    assert_frame_equal(
        sbc.Results.load(path, dquants=models.LOG_LIK).recompute().stats, results.stats
    )


def test_saving_names_the_data_that_it_leaves_out(tmp_path):
    months = pd.DataFrame({"a": [1]}, pd.period_range("2020", periods=1, freq="M"))
    data = {"table": pd.DataFrame({"a": [1]}), "months": months, "more": {"f": lambda: 1, "n": 2}}
    results = models.run_on({"x": 0.0}, {"x": [1.0, 2.0]}, generated=data)
    with pytest.warns(sbc.SBCWarning, match=r"months\.<index>, more\.f"):
        results.save(tmp_path / "file")
    loaded = sbc.Results.load(tmp_path / "file").datasets.generated[0]
    assert loaded["more"] == {"n": 2}
    assert_frame_equal(loaded["table"], data["table"])


def test_loaded_results_say_when_a_default_quantity_drops_out(tmp_path):
    sbc.example_results(n_sims=3).save(tmp_path / "file")
    with pytest.warns(sbc.SBCWarning, match="no longer checked: log_lik"):
        sbc.Results.load(tmp_path / "file").recompute(sbc.derived_quantities({}))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_foreign_and_damaged_files_are_refused_and_run_no_code(results, tmp_path):
    path, trap = tmp_path / "file", pickle.dumps(Trap(str(tmp_path / "sprung")))
    results.save(path)
    whole = path.read_bytes()
    framed = len(trap).to_bytes(8, "little") + trap
    for content in (framed, trap, b"", whole[:-50], whole[:900] + b"??" + whole[902:]):
        path.write_bytes(content)
        with pytest.raises(sbc.InputError, match="damaged, or not a results file"):
            sbc.Results.load(path)
    assert not (tmp_path / "sprung").exists()


def test_results_can_be_pickled_when_draws_pass_the_memory_budget(tmp_path):
    for cache in (None, tmp_path):
        results = run(dquants=None, memory_budget=5000, cache=cache)
        copy = pickle.loads(pickle.dumps(results))
        assert_frame_equal(copy.stats, results.stats)
        assert copy.draws(7) == results.draws(7)


class Odd(sbc.Diagnostic):
    def is_bad(self, values):
        return values % 2 == 1

    def describe(self, values):
        return f"{self.is_bad(values).sum()} fits were odd."


def test_a_check_of_the_users_own_class_survives_saving(tmp_path):
    backend = Moody()
    backend.diagnostic_types = {"i": Odd("parity", hint="Even it out.")}
    results = sbc.compute_sbc(models.numbered(8), backend)
    for _ in range(2):
        results.save(tmp_path / "file")
        results = sbc.Results.load(tmp_path / "file")
        assert "4 fits were odd: sim_id 1, 3, 5 and 1 more. Even it out." in str(results)
    assert "parity: bad in 1 of 2 fits: sim_id 1. Even it out." in str(results[:2])


LEVEL = {"shift": 0}


@pytest.mark.filterwarnings("error")
def test_refit_says_when_it_is_another_fit(monkeypatch):
    def fit(generated, rng):
        return {"mu": rng.normal(LEVEL["shift"], 1, (20, 2))}

    results = sbc.compute_sbc(models.datasets(2), sbc.FunctionBackend(fit), keep_fits=False)
    results.refit(1)
    monkeypatch.setitem(LEVEL, "shift", 0.1)
    with pytest.warns(sbc.SBCWarning, match="not the fit that simulation 1 had"):
        results.refit(1)


def test_an_array_that_all_datasets_share_is_saved_once(tmp_path):
    design = np.arange(2.0**17)
    results = models.run_on(
        {"x": 0.0}, {"x": [1.0, 2.0]}, 50, {"inner": {"X": design}, "X": design}
    )
    results.save(tmp_path / "file")
    assert (tmp_path / "file").stat().st_size < 2.1 * design.nbytes
    first, last = map(sbc.Results.load(tmp_path / "file").datasets.generated.__getitem__, (0, 49))
    assert first["X"] is last["X"]
    np.testing.assert_array_equal(last["inner"]["X"], design)
