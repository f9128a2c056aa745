import ctypes
import dataclasses
import os
import subprocess
import sys
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import models
import sbcframe as sbc
from sbcframe.stages.capture import TEXT_LIMIT


class Noisy(models.Conjugate):
    def fit(self, generated, *, rng, cores):
        if generated["i"] == 1:
            print("from Python")
            os.write(2, b"from a descriptor \xff\n")
            ctypes.CDLL("ucrtbase" if os.name == "nt" else None).puts(b"from C")
            subprocess.run([sys.executable, "-c", "print('from a child')"], check=True)
        if generated["i"] == 2:
            print("start", "x" * 10**6, "end")
        if generated["i"] >= 2:
            warnings.warn("careful", stacklevel=1)
        return super().fit(generated, rng=rng, cores=cores)

    def diagnostics(self, fit, *, output, warnings):
        if "from C" in output:
            return {"lines": np.int64(output.count("\n"))}
        return {"warned": True} if warnings else None


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_output_and_warnings_are_captured_per_fit(n_jobs, capfd):
    results = sbc.compute_sbc(models.numbered(4), Noisy(), n_jobs=n_jobs)
    assert capfd.readouterr() == ("", "")
    assert list(results.outputs) == [1, 2]
    for source in ("Python", "a descriptor", "C", "a child"):
        assert f"from {source}" in results.outputs[1]
    assert len(results.outputs[2]) < TEXT_LIMIT + 100
    assert results.outputs[2].split()[:: len(results.outputs[2].split()) - 1] == ["start", "end"]
    assert results.warnings == {2: "UserWarning: careful", 3: "UserWarning: careful"}
    table = results.backend_diagnostics
    assert (table["lines"][1], table["warned"].notna().tolist()) == (4, [False, False, True, True])


def test_diagnostic_types_give_advice_and_count_bad_fits():
    class Checked(models.Conjugate):
        diagnostic_types = {  # noqa: RUF012
            "n": sbc.CountDiagnostic("bad steps", hint="Take smaller steps."),
            "x": sbc.NumericDiagnostic("energy", lower=0.5),
            "ok": sbc.LogicalDiagnostic("converged"),
            "text": sbc.TextDiagnostic("Unused"),
        }

        def fit(self, generated, *, rng, cores):
            return super().fit(generated, rng=rng, cores=cores) | {"i": generated["i"]}

        def diagnostics(self, fit, *, output, warnings):
            i = fit["i"]
            return None if i == 4 else {"n": 7 * (i == 0), "x": i, "ok": i != 1, "text": "z"}

    text = " ".join(str(sbc.compute_sbc(models.numbered(5), Checked())).split())
    assert "1 of 4 fits had bad steps (up to 7): sim_id 0. Take smaller steps." in text
    assert "1 of 4 fits had energy below 0.5" in text
    assert "converged: False in 1 of 4 fits" in text
    assert "2 fits had bad diagnostics" in text
    assert text.count("Unused: z") == 1


def test_a_dataclass_with_its_own_fit_object_and_thinning():
    @dataclasses.dataclass(frozen=True)
    class Custom(sbc.Backend):
        n_draws: int
        default_thin_ranks: int = 4

        def fit(self, generated, *, rng, cores):
            return models.posterior(generated)

        def to_draws(self, fit, *, rng):
            return {"mu": rng.normal(*fit, (2, self.n_draws, 2))}

    results = sbc.compute_sbc(models.datasets(2), Custom(40))
    assert set(results.stats["max_rank"]) == {19}
    assert results.refit(1)[1] == 0.5


def test_fitting_works_on_a_copy_even_with_a_lock():
    class Stateful(models.Conjugate):
        def fit(self, generated, *, rng, cores):
            self.seen.append(1)
            return super().fit(generated, rng=rng, cores=cores)

    backend = Stateful()
    backend.seen, backend.lock = [], threading.Lock()
    assert not sbc.compute_sbc(models.datasets(3), backend).errors
    assert backend.seen == []


def test_a_backend_that_reuses_its_buffer():
    buffer = np.zeros((5, 2))

    def fit(generated, rng):
        buffer[:] = generated["i"]
        return {"mu": buffer}

    results = sbc.compute_sbc(models.numbered(6), sbc.FunctionBackend(fit))
    assert [results.draws(i)["mu"].mean() for i in range(6)] == list(range(6))


def test_a_batch_backend_matches_single_fits_and_loses_only_the_bad_dataset():
    sizes = []

    class Batched(sbc.Backend):
        iid_draws = True

        def fit_batch(self, generated, *, rngs, cores):
            sizes.append(len(generated))
            assert all(data["i"] != 7 for data in generated)
            pairs = zip(generated, rngs, strict=True)
            return [models.Conjugate().fit(g, rng=rng, cores=cores) for g, rng in pairs]

    data = models.numbered(12)
    results = sbc.compute_sbc(data, Batched(), chunk_size=6)
    assert (sizes, list(results.errors)) == ([6, 6, 1, 1, 1, 1, 1, 1], [7])
    expected = sbc.compute_sbc(data, models.Conjugate())
    pd.testing.assert_frame_equal(results[:7].stats, expected[:7].stats)


class KnownCdf(models.Conjugate):
    def fit(self, generated, *, rng, cores):
        return super().fit(generated, rng=rng, cores=cores) | {"data": generated}

    def posterior_cdf(self, fit, variables):
        mean, sd = models.posterior(fit["data"])
        below = stats.norm.cdf(variables["mu"], mean, self.scale * sd)
        return {"mu": (below, below)}


def test_a_known_cdf_gives_exact_ranks():
    data = models.datasets(300)
    results = sbc.compute_sbc(data, KnownCdf(n_draws=20), dquants=models.LOG_LIK)
    expected = stats.norm.cdf(data.variables["mu"][0], *models.posterior(data.generated[0]))
    assert results.stats["rank"][:2].tolist() == np.floor(1000 * expected).tolist()
    assert results.stats["max_rank"][:3].tolist() == [999, 999, 19]
    assert results.check(0.001).status == "pass"
    assert sbc.compute_sbc(data, KnownCdf(scale=0.6, n_draws=20)).check().status == "fail"


@pytest.mark.parametrize(
    "cdf", [{"mu": ([0.6, 0.6], [0.5, 0.5])}, {"mu": (0.1, 0.2)}, {"nu": (0, 1)}]
)
def test_a_bad_cdf_is_refused(cdf):
    class Bad(models.Conjugate):
        def posterior_cdf(self, fit, variables):
            return cdf

    with pytest.raises(sbc.InputError, match="posterior_cdf"):
        sbc.compute_sbc(models.datasets(2), Bad())
