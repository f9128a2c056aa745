import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import sbcframe as sbc

pytestmark = pytest.mark.engine
cmdstanpy = pytest.importorskip("cmdstanpy")

from sbcframe_backends.stan import StanBackend, read_fit, results_from_stan  # noqa: E402

TESTS = Path(__file__).parents[1]
FILES = TESTS / "data" / "stan"
SAMPLE = (FILES / "sample.csv").read_text()
COMMENTS = SAMPLE[: SAMPLE.index("lp__")]
COLUMNS = "lp__,accept_stat__,stepsize__,treedepth__,n_leapfrog__,divergent__,energy__"
FITS, DATA = "out/fit_{id}_*.csv", "data/sim_{id}.json"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder on a machine with no CmdStan."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CMDSTAN", str(tmp_path / "absent"))
    return tmp_path


def write_job(n_sims, shift=0.0):
    """Write exact posteriors of m ~ N(0, 1), y ~ N(m, 1) as R and CmdStan would. m is 2 x 3."""
    rng = np.random.default_rng(0)
    m = rng.normal(size=(n_sims, 2, 3))
    y = rng.normal(m)
    draws = rng.normal(y[:, None, None] / 2 + shift, 0.5**0.5, (n_sims, 2, 100, 2, 3))
    order = [(i, j) for j in range(3) for i in range(2)]
    truths = pd.DataFrame({f"m[{i + 1},{j + 1}]": m[:, i, j] for i, j in order})
    truths.set_axis(range(1, n_sims + 1)).to_csv("truths.csv")
    header = ",".join([COLUMNS, *(f"m.{i + 1}.{j + 1}" for i, j in order)])
    Path("out").mkdir(), Path("data").mkdir()
    for sim in range(n_sims):
        data = DATA.format(id=sim + 1)
        Path(data).write_text(json.dumps({"N": 2, "y": y[sim].tolist()}))
        comments = COMMENTS.replace("num_samples = 20", "num_samples = 300")
        for chain, own in enumerate(draws[sim], 1):
            table = np.zeros((104, 13))
            table[:4], table[4:, 6] = 50, rng.normal(size=100)  # the warm-up, and the energy
            table[4:, 7:] = own.reshape(100, 6, order="F")
            np.savetxt(
                f"out/fit_{sim + 1}_{chain}.csv",
                table,
                delimiter=",",
                header=comments.replace("data.json", data) + header,
                comments="",
            )
    return m, y, draws


def column(file, name):
    return pd.read_csv(file, comment="#", dtype=str)[name].map(float).to_numpy()


def test_warm_up_is_left_out_and_matrices_keep_their_order(folder):
    fit = read_fit(FILES / "sample.csv")
    assert fit.draws["mu"].tolist() == [column(FILES / "sample.csv", "mu")[4:].tolist()]
    assert fit.draws["B"][0, 0].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert fit.draws["stacked"][0, 0, 1].tolist() == [[10, 20, 30], [40, 50, 60]]
    depths = column(FILES / "sample.csv", "treedepth__")[4:]
    assert fit.diagnostics["n_max_treedepth"] == (depths == 2).sum() > 0


@pytest.mark.parametrize("method", ["variational", "pathfinder", "laplace"])
def test_approximations_are_independent_draws(folder, method):
    file = FILES / f"{method}.csv"
    results = results_from_stan({"mu": [0.0]}, [file], ensure_num_ranks_divisor=1)
    assert sorted(results.draws(0)["mu"][0]) == sorted(column(file, "mu")[-6:])
    assert results.stats["max_rank"].tolist() == [6]
    assert "INCONCLUSIVE" in repr(results)


@pytest.mark.parametrize("method", ["sample", "variational", "pathfinder", "laplace"])
@given(share=st.floats(0, 1), at_end_of_row=st.booleans())
def test_a_file_cut_anywhere_before_its_last_draw_is_named(
    tmp_path_factory, method, share, at_end_of_row
):
    text = (FILES / f"{method}.csv").read_text()
    end = list(re.finditer(r"^[-\d].*", text, re.MULTILINE))[-1].end()
    text = text[: round(share * end)]
    file = tmp_path_factory.getbasetemp() / "killed.csv"
    file.write_text(text[: text.rfind("\n") + 1] if at_end_of_row else text)
    with pytest.raises(sbc.InputError, match=r"killed\.csv"):
        read_fit(file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ((FILES / "optimize.csv").read_text(), "method=optimize"),
        ((FILES / "diagnostic.csv").read_text(), "unconstrained scale"),
        (SAMPLE.removeprefix(COMMENTS), "lacks CmdStan's opening comments"),
        (SAMPLE.replace("B.2.1,B.1.2", "B.1.2,B.2.1"), "not in CmdStan's order"),
        (SAMPLE.replace("divergent__", "DIVERGENT__"), "lacks Stan's columns divergent__"),
        (SAMPLE.replace(",0.1,", ",", 1), "does not have the header's"),
        (SAMPLE.replace("thin = 3", "thin = 5"), "11 rows, but its settings call for 6"),
    ],
    ids=["optimize", "diagnostic", "bare", "reordered", "renamed", "ragged", "long"],
)
def test_other_files_are_refused(folder, text, message):
    Path("odd.csv").write_text(text)
    with pytest.raises(sbc.InputError, match=rf"odd\.csv.*{message}"):
        read_fit("odd.csv")


def test_windows_line_ends_and_old_flags_are_read(folder):
    text = SAMPLE.replace("save_warmup = true", "save_warmup = 1")
    Path("old.csv").write_text(text, "utf-8-sig", newline="\r\n")
    assert read_fit("old.csv") == read_fit(FILES / "sample.csv")


@pytest.mark.parametrize(("shift", "status"), [(0, "pass"), (1, "fail")])
def test_the_manuals_lines_give_a_verdict(folder, shift, status):
    m, y, draws = write_job(100, shift)
    page, names = (TESTS.parent / "docs" / "outside-draws.md").read_text("utf-8"), {}
    exec(re.search(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1], names)
    results = names["results"]
    assert results.check(1e-4).status == status
    generated = [{"N": 2, "y": own} for own in y]
    same = sbc.results_from_draws({"m": m}, {"m": draws}, generated=generated, index_base=1)
    assert_frame_equal(results.stats, same.stats)
    assert results.backend_diagnostics["n_divergent"].sum() == 0


def test_divergences_are_counted_and_saved(folder):
    write_job(3)
    file = Path("out/fit_2_1.csv")
    lines = file.read_text().splitlines()
    cells = lines[-1].split(",")
    file.write_text("\n".join([*lines[:-1], ",".join([*cells[:5], "1", *cells[6:]]), ""]))
    results_from_stan("truths.csv", FITS).save("saved")
    results = sbc.Results.load("saved")
    assert results.backend_diagnostics["n_divergent"].tolist() == [0, 1, 0]
    assert "1 of 3 fits had divergent transitions" in repr(results)


def test_files_follow_the_ids_however_they_are_given(folder):
    _, _, draws = write_job(11)
    chains = {i: [f"out/fit_{i}_1.csv", f"out/fit_{i}_2.csv"] for i in range(1, 12)}
    table = pd.read_csv("truths.csv")
    named = table.rename(columns={"Unnamed: 0": "job"})[::-1]
    for results, last in [
        (results_from_stan(table, list(chains.values())), 10),
        (results_from_stan(table[::-1], chains), 0),
        (results_from_stan(named, FITS, ids="job"), 0),
        (results_from_stan(table.iloc[:, 1:], FITS, ids=np.arange(1.0, 12)), 10),
    ]:
        assert list(results.datasets.shapes) == ["m"]
        np.testing.assert_array_equal(results.draws(10)["m"], draws[last])


def test_files_that_may_be_mismatched_are_refused(folder):
    write_job(11)
    table, listed = pd.read_csv("truths.csv"), [f"out/fit_{i}_1.csv" for i in range(1, 12)]
    swapped = {i: DATA.format(id=12 - i) for i in range(1, 12)}
    shutil.copy("out/fit_1_1.csv", "copy.csv")
    for truths, fits, options, message in [
        (table, sorted(listed), {}, r"fit_11_1\.csv comes before out/fit_1_1\.csv"),
        (table, FITS, {"data": sorted(swapped.values())}, "files in data are out of order"),
        (table[::-1], listed, {}, "ids are out of order"),
        (table, "out/fit_{id}*.csv", {}, "would then match 10 too"),
        (table, "out/*.csv", {}, r"needs \{id\}"),
        (table, FITS, {"ids": range(11)}, r"No file matches out/fit_0_\*"),
        (table.iloc[:, 1:], FITS, {}, r"pass ids="),
        (table, [listed[0]] * 11, {}, "given 11 times"),
        (table, FITS, {"data": swapped}, r"was fitted to sim_1\.json, but is paired with"),
        (table[:1], [[listed[0], "copy.csv"]], {}, "their draws are the same"),
        ({"m": np.zeros((2, 2, 3))}, [FILES / "laplace.csv"], {}, "2 simulations, but fits has 1"),
        ({"mu": [0, 0]}, [FILES / "laplace.csv", FILES / "sample.csv"], {}, "each method by"),
    ]:
        with pytest.raises(sbc.InputError, match=message):
            results_from_stan(truths, fits, **options)


def test_a_fit_that_lacks_a_chain_is_refused(folder):
    write_job(3)
    lost = sorted(folder.rglob("fit_2_*.csv"))[-1]
    lost.unlink()
    with pytest.raises(sbc.InputError, match=r"fit_2_1\.csv has 1 of the 2 files"):
        results_from_stan("truths.csv", f"{lost.parent}/fit_{{id}}_*.csv")


def test_data_that_stan_would_not_read_are_refused(folder):
    Path("1.json").write_text('{"y": [0.3, "NA"]}')
    with pytest.raises(sbc.InputError, match=r"'y' in 1\.json holds text"):
        results_from_stan({"mu": [0.0]}, [FILES / "sample.csv"], data=["1.json"])


@pytest.mark.skipif(cmdstanpy.cmdstan_version() is None, reason="CmdStan was not found")
def test_cmdstanpys_fits_are_read():
    program = StanBackend(TESTS / "backends" / "stan" / "normal.stan").program
    model = cmdstanpy.CmdStanModel(exe_file=program.executable())
    data = {"N": 3, "y": [0.3, -1.2, 2], "A": np.eye(2, 3), "c": 0.1, "use_jacobian": 1}
    fit = model.sample(
        data, chains=2, seed=1, iter_warmup=101, iter_sampling=50, thin=2, save_warmup=True
    )
    results = results_from_stan({"mu": [0.0]}, [fit], data=[data])
    np.testing.assert_array_equal(results.draws(0)["mu"].ravel(), fit.stan_variable("mu"))
    assert results.backend_diagnostics["n_divergent"][0] == fit.divergences.sum()
    with pytest.raises(sbc.InputError, match=r"sbcframe_backends\.stan"):
        sbc.results_from_draws({"mu": [0.0]}, [fit])
    for fit in (
        model.variational(data, seed=1, draws=30, require_converged=False),
        model.pathfinder(data, seed=1, draws=30),
        model.laplace_sample(data, seed=1, draws=30),
    ):
        assert sorted(read_fit(fit).draws["mu"][0]) == sorted(fit.stan_variable("mu"))
