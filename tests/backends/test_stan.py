import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import floats

import sbcframe as sbc
from sbcframe.testing import check_backend

pytestmark = pytest.mark.engine
cmdstanpy = pytest.importorskip("cmdstanpy")
if cmdstanpy.cmdstan_version() is None:
    pytest.skip(
        "CmdStan was not found: set CMDSTAN, or run cmdstanpy.install_cmdstan()",
        allow_module_level=True,
    )

from sbcframe_backends.stan import StanBackend, StanGenerator, cmdstan  # noqa: E402

PROGRAMS = Path(__file__).parent / "stan"
A = np.arange(1, 7).reshape(2, 3) / 7
FIXED = {"N": 3, "A": A, "c": 0.1, "use_jacobian": 1}
SHORT = {"chains": 2, "iter_warmup": 150, "iter_sampling": 250}
APPROXIMATIONS = ["variational", "pathfinder", "laplace"]
Y = {"y": [0.3, -1.2, 2.0]}


def simulate(rng, n=3):
    mu, sigma = rng.normal(), rng.lognormal(0, 0.5)
    generated = {"y": rng.normal(mu, sigma, n), "N": n}
    return {"variables": {"mu": mu, "sigma": sigma}, "generated": generated}


def datasets(n_sims, n=3):
    return sbc.generate_datasets(sbc.FunctionGenerator(simulate, n=n), n_sims, seed=1)


def backend(method="sample", *, file=PROGRAMS / "normal.stan", without=(), data=None, **options):
    fixed = {k: v for k, v in (FIXED | (data or {})).items() if k not in without}
    options = (SHORT if method == "sample" else {}) | options
    return StanBackend(file, method, data=fixed, **options)


def fit(stan, generated=Y, seed=0, cores=1):
    return stan.fit(generated, rng=np.random.default_rng(seed), cores=cores)


def generator(**data):
    fixed = {"N": 3, "A": A, "prior_sd": 0.5} | data
    return StanGenerator(str(PROGRAMS / "simulate_normal.stan"), ["y", "counts"], data=fixed)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(PROGRAMS, tmp_path / "a folder") / "normal.stan"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_right_model_passes_and_a_missing_jacobian_fails():
    right = sbc.compute_sbc(datasets(200), backend(), n_jobs=1)
    right.assert_calibrated(0.001)
    assert {"n_divergent", "n_max_treedepth", "min_bfmi", "seconds"} <= {*right.backend_diagnostics}
    wrong = backend(without=["N"], data={"use_jacobian": 0})
    verdict = sbc.compute_sbc(datasets(300, n=1), wrong, n_jobs=1).check(0.001)
    assert verdict.status == "fail"
    assert verdict.table.set_index("variable").loc["sigma", "diagnosis"] == "too low"


def test_workers_agree_and_leave_no_files(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    stan = backend(inits=lambda generated, rng: {"mu": np.mean(generated["y"]) + rng.normal()})
    one, two = (sbc.compute_sbc(datasets(6), stan, n_jobs=n) for n in (1, 2))
    pd.testing.assert_frame_equal(one.stats, two.stats)
    assert not list(tmp_path.rglob("*.csv"))


@pytest.mark.parametrize("inits", [2, lambda generated, rng: {"mu": rng.normal()}])
def test_chains_differ_and_do_not_depend_on_cores(inits, monkeypatch):
    monkeypatch.setenv("STAN_NUM_THREADS", "4")  # as CmdStanPy leaves it
    stan = backend(chains=3, inits=inits)
    draws = fit(stan).draws
    assert len(np.unique(draws["mu"][:, -1])) == 3
    assert fit(stan, cores=2).draws == draws == fit(stan, cores=8).draws


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sample", *APPROXIMATIONS])
def test_the_backend_keeps_the_contract(method):
    check_backend(backend(method), sbc.FunctionGenerator(simulate))


@pytest.fixture(scope="module")
def echo():
    return backend(without=["A"], iter_warmup=20, iter_sampling=2)


@given(arrays(float, (2, 3), elements=floats(-1e300, 1e300)))
def test_matrices_pass_through_exactly_and_in_order(echo, matrix):
    draws = fit(echo, Y | {"A": matrix}).draws
    assert (draws["B"] == matrix).all()
    assert (draws["stacked"] == [matrix, 10 * matrix]).all()


def test_draws_keep_their_digits_and_types():
    draws = fit(backend(data={"c": 1 / 3})).draws
    assert (draws["constant"] == 1 / 3).all()
    np.testing.assert_allclose(draws["sigma"], np.exp(draws["log_sigma"]), rtol=1e-15)
    assert draws["positive"].dtype.kind == "i"
    assert "pair" not in draws


@pytest.mark.parametrize("method", APPROXIMATIONS)
def test_approximations_are_near_the_posterior(method):
    y = np.random.default_rng(1).normal(1, 2, 200)
    options = {"tol_rel_obj": 1e-4, "grad_samples": 10} if method == "variational" else {}
    stan = backend(method, data={"N": 200}, draws=600, **options)
    mu = fit(stan, {"y": y}).draws["mu"]
    sd = y.std() / 200**0.5
    assert (stan.iid_draws, stan.default_thin_ranks, mu.shape) == (True, 1, (1, 600))
    assert abs(mu.mean() - y.mean()) < sd
    assert 0.6 < mu.std() / sd < 1.5
    assert np.mean(np.diff(mu) == 0) < 0.02


@pytest.mark.parametrize(
    ("method", "starved"),
    [
        ("variational", {"iter": 100}),
        ("pathfinder", {"max_lbfgs_iters": 1, "inits": {"mu": 30, "log_sigma": 4}}),
        ("laplace", {"iter": 3}),
    ],
)
def test_approximations_report_convergence(method, starved):
    def share(**options):
        stan = backend(method, without=["N"], **options)
        results = sbc.compute_sbc(datasets(12, n=300), stan, n_jobs=1)
        return results.backend_diagnostics["converged"].dropna().mean()

    assert share(**starved) < 0.5 < share()


def test_newtons_method_reports_convergence(capsys):
    newton, usual = fit(backend("laplace", algorithm="newton")), fit(backend("laplace"))
    assert newton.diagnostics["converged"]
    np.testing.assert_allclose(newton.draws["mu"], usual.draws["mu"], atol=1e-2)
    assert "Improved by" not in capsys.readouterr().out
    assert not fit(backend("laplace", algorithm="newton", iter=1)).diagnostics["converged"]


@pytest.mark.parametrize(
    "options",
    [
        {"num_paths": 1, "draws": 50},
        {"num_paths": 1, "draws": 1500},
        {"num_paths": 1, "draws": 50, "num_single_draws": 80},
        {"psis_resample": False, "draws": 50},
        {"calculate_lp": False, "draws": 50},
    ],
)
def test_pathfinder_gives_the_draws_asked_for_also_without_resampling(options):
    found = fit(backend("pathfinder", **options))
    assert len(np.unique(found.draws["mu"])) == found.draws["mu"].size == options["draws"]
    assert found.diagnostics["distinct_share"] == 1


def test_pathfinders_repeated_draws_are_counted():
    stan = backend("pathfinder", num_single_draws=250)
    found = fit(stan)
    assert found.diagnostics["distinct_share"] == len(np.unique(found.draws["mu"])) / 1000 < 0.7
    assert "distinct_share" in stan.diagnostic_types


def test_divergences_and_tree_depth_are_counted():
    rough = sbc.compute_sbc(datasets(1), backend(adapt_engaged=False, step_size=50.0), n_jobs=1)
    n_divergent = rough.backend_diagnostics.loc[0, "n_divergent"]
    assert n_divergent == rough.draws(0).sample_stats["diverging"].sum() > 0
    shallow = fit(backend(adapt_engaged=False, step_size=1e-3, max_treedepth=2))
    assert shallow.diagnostics["n_max_treedepth"] > 400
    assert fit(backend()).diagnostics["n_max_treedepth"] == 0


@pytest.mark.slow
def test_the_pair_plot_shows_divergences():
    import arviz
    import matplotlib.pyplot as plt

    stan = backend(adapt_delta=0.4, chains=1, iter_sampling=500)
    results = sbc.compute_sbc(datasets(1), stan, n_jobs=1)
    n_divergent = results.backend_diagnostics.loc[0, "n_divergent"]
    old = arviz.__version__.startswith("0.")
    options = {"divergences": True} if old else {"visuals": {"divergence": True}}
    arviz.plot_pair(results.to_arviz(0), var_names=["mu", "sigma"], **options)
    sizes = [len(line.get_xdata()) for axes in plt.gcf().axes for line in axes.lines]
    sizes += [len(dots.get_offsets()) for axes in plt.gcf().axes for dots in axes.collections]
    plt.close("all")
    assert 0 < n_divergent < 500
    assert n_divergent in sizes


def test_inits_are_made_from_the_data_for_each_chain():
    def inits(generated, rng):
        return {"mu": generated["y"][2] + rng.uniform(0.01, 0.1), "log_sigma": 0}

    still = {"adapt_engaged": False, "step_size": 1e-9, "max_treedepth": 1}
    starts = fit(backend(inits=inits, **still)).draws["mu"][:, 0]
    assert ((starts > 2) & (starts < 2.1)).all()
    assert abs(starts[0] - starts[1]) > 1e-5


def test_messages_reach_the_outputs_and_failures_the_errors():
    generated = [Y | {"c": c, "use_jacobian": j} for c, j in [(1, 1), (-1, 1), (1, 2)]]
    calm = {"adapt_engaged": False, "step_size": 0.1}
    stan = backend(without=["c", "use_jacobian"], **calm)
    results = sbc.compute_sbc(sbc.Datasets({"mu": np.zeros(3)}, generated), stan, n_jobs=1)
    assert dict(results.outputs) == {1: "c is negative\n"}
    assert list(results.errors) == [2]
    assert "use_jacobian is 2" in results.errors[2]


@pytest.mark.slow
def test_the_files_of_a_killed_fit_are_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    hanging = sbc.Datasets({"mu": np.zeros(2)}, [Y | {"c": -2}, Y | {"c": 1}])
    stan = backend(without=["c"])
    assert list(sbc.compute_sbc(hanging, stan, n_jobs=1, timeout=2).errors) == [0]
    sbc.compute_sbc(hanging[1:], stan, n_jobs=1, timeout=60)
    assert not list(tmp_path.glob("sbcframe-stan-*"))


def test_data_may_be_a_table_with_whole_floats_and_spare_entries():
    table = pd.DataFrame(Y | {"note": list("abc")})
    found = fit(backend(data={"N": 3.0}), table)
    assert found.diagnostics["unused_data"] == "note"
    assert found.draws == fit(backend()).draws


def test_data_that_are_only_declared_are_found(copy):
    assert backend(file=copy).program.unread == []
    edit(copy, "y ~ normal(mu, sigma);", 'print("y"); // y')
    edit(copy, "#include priors.stan", "#include priors.stan\nreal twice(real y) { return 2 * y; }")
    assert backend(file=copy).program.unread == ["y"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_data_may_be_a_json_file(tmp_path, encoding):
    file = tmp_path / "d.json"
    file.write_text(json.dumps(FIXED | {"A": A.tolist(), "c": "Inf"}), encoding)
    stan = StanBackend(PROGRAMS / "normal.stan", data=str(file), **SHORT)
    same = backend(data={"c": np.inf})
    assert sbc.hash_content(stan) == sbc.hash_content(same)
    assert fit(stan).draws == fit(same).draws


@pytest.mark.parametrize("in_file", [True, False])
def test_a_generators_lists_reach_a_quantity_as_arrays(tmp_path, in_file):
    data, file = {"N": 3, "A": A.tolist(), "prior_sd": 0.5}, tmp_path / "d.json"
    file.write_text(json.dumps(data))
    source = StanGenerator(PROGRAMS / "simulate_normal.stan", ["y"], data=file if in_file else data)
    made = sbc.generate_datasets(source, 1, seed=1)
    dquants = sbc.derived_quantities({"scaled": lambda A, mu: A[1, 2] * mu})
    stats = sbc.compute_sbc(made, backend(), dquants=dquants, n_jobs=1).stats.set_index("variable")
    assert stats.loc["scaled", "rank"] == stats.loc["mu", "rank"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("N <- 3", "as a JSON file.*line 1"),
        ("[1, 2]", "one JSON object"),
        ('{"N": 3, "N": 4}', "N more than once"),
    ],
)
def test_a_bad_data_file_is_named(tmp_path, text, message):
    file = tmp_path / "d.json"
    if text:
        file.write_text(text)
    with pytest.raises(sbc.InputError, match=rf"d\.json.*{message}"):
        StanBackend(PROGRAMS / "normal.stan", data=file)


def test_a_csv_file_is_read_in_batches(monkeypatch):
    stan = backend()
    whole = fit(stan).draws
    monkeypatch.setattr(cmdstan, "_CHARACTERS_PER_BATCH", 50)
    assert fit(stan).draws == whole


def test_on_windows_stans_tbb_comes_first_on_the_path(monkeypatch):
    program = backend().program
    assert program.environment()["PATH"] == os.environ["PATH"]
    monkeypatch.setattr("platform.system", lambda: "Windows")
    monkeypatch.delenv("STAN_TBB", raising=False)
    own = Path(program.cmdstan, "stan/lib/stan_math/lib/tbb")
    assert program.environment()["PATH"] == f"{own};{os.environ['PATH']}"
    monkeypatch.setenv("STAN_TBB", "elsewhere")
    assert program.environment()["PATH"].startswith("elsewhere;")


def test_an_old_cmdstan_is_refused(monkeypatch):
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: "stanc3 v2.36.0 (Unix)")
    with pytest.raises(sbc.InputError, match=r"2\.37 or newer"):
        backend()


def test_fixed_data_may_be_a_table():
    stan = StanBackend(PROGRAMS / "normal.stan", data=pd.DataFrame(Y), **SHORT)
    assert fit(stan, FIXED).draws == fit(backend()).draws


@pytest.mark.parametrize(
    ("options", "generated", "message"),
    [
        ({}, {"Y": [1, 2, 3]}, "No entry of the dataset"),
        ({"without": ["c"]}, Y, "declares the data c"),
        ({"data": {"N": 3.5}}, Y, "'N' is declared int"),
        ({}, Y | {"N": 4}, "'N' is 4 in the dataset, but 3"),
        ({}, {"y": list("abc")}, "numbers for 'y'"),
        ({}, {"y": np.ma.masked_equal([1.0, 2, 3], 2)}, "unmasked"),
        ({"inits": {"sigma": 1}}, Y, "among mu, log_sigma"),
        ({"inits": -1}, Y, "radius"),
        ({"method": "optimize"}, Y, "method must be one of"),
        ({"draws": 10}, Y, "options.*iter_sampling"),
        ({"save_warmup": True}, Y, "cannot take save_warmup"),
        ({"step_size": [0.1, 0.2]}, Y, "single value"),
        ({"adapt_delta": 2}, Y, "between 0 and 1"),
        ({"chains": 0}, Y, "chains must be"),
        ({"stanc_options": {"include-paths": ["lib"]}}, Y, "as include_paths"),
        ({"parallel_chains": 2}, Y, "no parallel_chains=.*cores_per_fit="),
        ({"seed": 1}, Y, "no seed=.*compute_sbc"),
        ({"method": "laplace", "opt_args": {"iter": 5}}, Y, "directly"),
        ({"method": "pathfinder", "num_single_draws": 25}, Y, "4 x 25.*at least 250"),
        ({"method": "pathfinder", "num_paths": 1, "num_single_draws": 9, "draws": 50}, Y, "1 x 9"),
        ({"has_constants": "no"}, Y, "True or False"),
        ({}, {"y": [[1], [2, 3]]}, "rows of one length for 'y'"),
        ({"file": "model { }"}, Y, "path of a file"),
    ],
)
def test_bad_input_is_named(options, generated, message):
    with pytest.raises(sbc.InputError, match=message):
        fit(backend(**options), generated)


def test_stans_errors_and_warnings_show_at_once(copy):
    edit(copy, "normal(mu, sigma)", "normal(mu, sigma + 1 / 2)")
    with pytest.warns(sbc.SBCWarning, match="int division"):
        backend(file=copy)
    edit(copy, "normal(mu,", "normal(nu,")
    with pytest.raises(sbc.InputError, match=r"(?s)'normal.stan', line 25.*nu.* not in scope"):
        backend(file=copy)


def test_a_missing_cmdstan_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(tmp_path))
    with pytest.raises(sbc.InputError, match="install_cmdstan"):
        backend()


def test_a_failed_build_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    stan = backend(cpp_options={"CXXFLAGS": "--no-such-flag"})
    with pytest.raises(sbc.InputError, match=r"(?s)Cannot compile normal.stan.*no-such-flag"):
        sbc.compute_sbc(datasets(20), stan, n_jobs=1)


def test_the_hash_ignores_comments_and_location_but_sees_includes(copy):
    original = sbc.hash_content(backend())
    edit(copy, "model {", "\n/* A remark. */ model   { // Another.")
    edit(copy.with_name("priors.stan"), "  return", "// The priors.\nreturn")
    assert sbc.hash_content(backend(file=str(copy.rename(copy.with_name("m.stan"))))) == original
    edit(copy.with_name("priors.stan"), "mu | 0, 1", "mu | 0, 2")
    assert sbc.hash_content(backend(file=copy.with_name("m.stan"))) != original


def test_the_hash_sees_settings_and_subclasses():
    def subclass(factor):
        class Scaled(StanBackend):
            def to_draws(self, fit, *, rng):
                return {"mu": factor * fit.draws["mu"]}

        return Scaled(PROGRAMS / "normal.stan", data=FIXED, **SHORT)

    variants = [
        *(backend(), backend(adapt_delta=0.9), backend(chains=3), backend(data={"c": 0.2})),
        *(
            backend(inits=lambda generated, rng: {"mu": 1}),
            backend(inits=lambda generated, rng: {}),
        ),
        *(backend("laplace"), backend("laplace", draws=5), backend(stanc_options={"O1": True})),
        *(subclass(1), subclass(2)),
    ]
    assert len({sbc.hash_content(variant) for variant in variants}) == len(variants)


@pytest.mark.slow
def test_the_hash_is_the_same_in_another_process():
    code = (
        "import sys, sbcframe; from sbcframe_backends.stan import StanBackend; "
        "print(sbcframe.hash_content(StanBackend(sys.argv[1], chains=2, thin=2, metric='dense')))"
    )
    file = PROGRAMS / "normal.stan"
    printed = subprocess.check_output([sys.executable, "-c", code, file], text=True)
    assert printed.strip() == sbc.hash_content(StanBackend(file, metric="dense", thin=2, chains=2))


def test_a_backend_keeps_the_program_that_it_read(copy):
    stan = backend(file=copy)
    before = sbc.hash_content(stan)
    edit(copy, "use_jacobian * log_sigma", "0")
    assert fit(pickle.loads(pickle.dumps(stan))).draws == fit(backend()).draws
    assert sbc.hash_content(stan) == before
    assert sorted(os.listdir(copy.parent)) == sorted(os.listdir(PROGRAMS))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache folder with XDG_CACHE_HOME")
def test_workers_with_no_files_compile_once(copy, tmp_path, monkeypatch):
    log, make = tmp_path / "log", tmp_path / "make"
    make.write_text(f'#!/bin/sh\necho ran >> "{log}"\nexec make "$@"\n')
    make.chmod(0o755)
    stan = backend(file=copy, cpp_options={"O": 0})
    shutil.rmtree(copy.parent)
    monkeypatch.setenv("MAKE", str(make))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("CMDSTAN")
    results = sbc.compute_sbc(datasets(4), stan, n_jobs=2, timeout=8)
    assert not results.errors
    assert log.read_text() == "ran\n"


def test_the_generator_keeps_types_and_order():
    made = sbc.generate_datasets(generator(), 2, seed=1)
    assert list(made.variables) == ["mu", "sigma", "B"]
    assert (made.variables["B"] == A).all()
    data = made.generated[0]
    assert set(data) == {"N", "A", "prior_sd", "y", "counts"}
    assert (data["y"].shape, data["counts"].dtype.kind) == ((3,), "i")
    assert data["counts"][0] < 100 < data["counts"][1]
    assert generator(N=0).simulate(np.random.default_rng(0))["generated"]["y"].shape == (0,)


def test_each_simulation_depends_only_on_its_own_stream():
    six = sbc.generate_datasets(generator(), 6, seed=1)
    last = sbc.generate_datasets(generator(), 2, seed=1, start=4)
    for name in "mu", "sigma":  # from transformed data, and from generated quantities
        assert len(set(six.variables[name])) == 6
        np.testing.assert_array_equal(six.variables[name][4:], last.variables[name])


@pytest.mark.slow
def test_stan_on_both_sides_passes_and_constants_tie():
    results = sbc.compute_sbc(sbc.generate_datasets(generator(), 200, seed=1), backend(), n_jobs=1)
    results.assert_calibrated(0.001)
    assert results.stats.query("variable == 'B[0,1]'")["rank"].nunique() > 20


def test_the_generator_names_bad_input():
    with pytest.raises(sbc.InputError, match=r"(?s)simulation 0.*Scale parameter is -1"):
        sbc.generate_datasets(generator(prior_sd=-1), 3, seed=1)
    with pytest.raises(sbc.InputError, match="has parameters"):
        StanGenerator(PROGRAMS / "normal.stan", ["B"])
    with pytest.raises(sbc.InputError, match=r"observed .*mu, sigma, y"):
        StanGenerator(PROGRAMS / "simulate_normal.stan", "y")
    with pytest.raises(sbc.InputError, match="variables must be"):
        StanGenerator(PROGRAMS / "simulate_normal.stan", ["y"], variables=["mu", "y"])


@pytest.mark.parametrize(
    ("method", "counts"),
    [
        ("sample", SHORT | {"thin": 2, "max_treedepth": 8}),
        ("variational", {"draws": 100, "iter": 1000}),
        ("pathfinder", {"draws": 100, "num_paths": 2}),
        ("laplace", {"draws": 100}),
    ],
)
def test_counts_may_be_whole_floats(method, counts):
    floats = backend(method, **{name: float(n) for name, n in counts.items()})
    assert sbc.hash_content(floats) == sbc.hash_content(backend(method, **counts))


def test_a_compilers_option_may_be_a_folder_whose_files_decide_the_build(tmp_path):
    def build_key():
        return backend(cpp_options={"TBB_INC": tmp_path}).program._build_key

    before = build_key()
    assert build_key() == before
    (tmp_path / "tbb.h").write_text("")
    assert build_key() != before
