import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import sbcframe as sbc
from sbcframe.testing import check_backend

pytestmark = pytest.mark.engine
if sys.version_info < (3, 12):
    pytest.skip("pyjags needs Python 3.12 or newer", allow_module_level=True)
pyjags = pytest.importorskip("pyjags")

from sbcframe_backends.jags import JAGSBackend  # noqa: E402

CODE = """
model {
  mu ~ dnorm(0, 1 / 9)  # JAGS takes a precision
  sigma ~ dunif(0.5, 3)
  for (i in 1:N) { y[i] ~ dnorm(mu, 1 / sigma^2) }
}
"""
Y = {"y": [0.3, -1.2, 2.0]}


def simulate(rng):
    mu, sigma = rng.normal(0, 3), rng.uniform(0.5, 3)
    return {"variables": {"mu": mu, "sigma": sigma}, "generated": {"y": rng.normal(mu, sigma, 3)}}


def datasets(n_sims):
    return sbc.generate_datasets(sbc.FunctionGenerator(simulate), n_sims, seed=1)


def backend(code=CODE, variables=("mu", "sigma"), **options):
    return JAGSBackend(code, variables, **{"data": {"N": 3}} | options)


def fit(jags, generated=Y, seed=0):
    return jags.fit(generated, rng=np.random.default_rng(seed), cores=1)


def draws(jags, generated=Y, seed=0):
    return jags.to_draws(fit(jags, generated, seed), rng=None)


def test_a_right_model_passes_and_an_sd_for_a_precision_fails():
    right = sbc.compute_sbc(datasets(150), backend(), n_jobs=1)
    right.assert_calibrated(0.001)
    assert right.backend_diagnostics["adapted"].all()
    assert not right.outputs
    wrong = sbc.compute_sbc(datasets(60), backend(CODE.replace("1 / 9", "3")), n_jobs=1)
    verdict = wrong.check(0.001)
    assert verdict.status == "fail"
    assert verdict.table.set_index("variable").loc["mu", "diagnosis"] == "too narrow"


@pytest.mark.slow
def test_the_backend_keeps_the_contract():
    check_backend(backend(), sbc.FunctionGenerator(simulate))


@pytest.mark.slow
def test_workers_agree():
    jags = backend(modules=["glm"], inits=lambda generated, rng: {"mu": rng.normal()})
    one, two = (sbc.compute_sbc(datasets(6), jags, n_jobs=n) for n in (1, 2))
    pd.testing.assert_frame_equal(one.stats, two.stats)


def test_all_randomness_comes_from_rng():
    first = draws(backend(chains=3))
    assert first == draws(backend(chains=3)) != draws(backend(chains=3), seed=1)
    assert len(np.unique(first["mu"][:, -1])) == 3


def test_arrays_keep_their_order_and_missing_values():
    code = "model { B <- A \n z[2] <- mu \n mu ~ dnorm(0, 1) \n for (i in 1:2) {y[i] ~ dpois(3)} }"
    cube = np.arange(24).reshape(2, 3, 4)
    jags = backend(code, ["B", "z", "mu", "y"], data={"A": cube}, chains=3, draws=50, thin=2)
    found = draws(jags, {"y": [7, np.nan]})
    assert (found["mu"].shape, found["B"].shape) == ((3, 50), (3, 50, 2, 3, 4))
    assert (found["B"] == cube).all()
    assert np.isnan(found["z"][..., 0]).all()
    assert (found["z"][..., 1] == found["mu"]).all()
    assert (found["y"][..., 0] == 7).all()
    assert abs(found["y"][..., 1].mean() - 3) < 0.7


def test_inits_are_made_from_the_data():
    code = "model { x ~ dunif(-100, 100) \n y ~ dinterval(abs(x - at), 0.5) }"
    jags = backend(code, ["x"], inits=lambda generated, rng: {"x": generated["at"]})
    assert (abs(draws(jags, {"y": 0, "at": 40})["x"] - 40) <= 0.5).all()
    with pytest.raises(Exception, match="inconsistent with parents"):
        fit(backend(code, ["x"]), {"y": 0, "at": 40})


def test_short_adaptation_and_unused_entries_are_reported():
    found = fit(backend(adapt=2), pd.DataFrame(Y | {"note": list("abc")})).diagnostics
    assert (found["adapted"], found["unused_data"]) == (False, "note")


def test_modules_belong_to_the_backend():
    code = "model { a ~ dnorm(0, 1) \n b ~ dnorm(0, 1) \n y ~ dnorm(a + b, 1) }"

    def uses_glm(jags):
        return any(sampler[0].startswith("glm") for sampler in fit(jags, {"y": 1}).model.samplers)

    plain = backend(code, ["a"])
    assert uses_glm(backend(code, ["a"], modules=["glm"]))
    assert "glm" not in pyjags.list_modules()
    pyjags.load_module("glm")
    try:
        later = backend(code, ["a"])
        assert not uses_glm(plain)
        assert "glm" in pyjags.list_modules()
    finally:
        pyjags.unload_module("glm")
    assert uses_glm(later)


def test_the_hash_sees_the_model_and_settings_but_no_comments(tmp_path):
    file = tmp_path / "model.jags"
    file.write_text("/* A\nremark. */\n" + CODE.replace("JAGS takes", "It takes"))
    assert sbc.hash_content(backend(file)) == sbc.hash_content(backend())
    variants = [
        *(backend(), backend(CODE.replace("1 / 9", "1 / 4")), backend(data={"N": 2})),
        *(backend(burn=5), backend(modules=["glm"]), backend(inits={"mu": 1})),
    ]
    assert len({sbc.hash_content(variant) for variant in variants}) == len(variants)


@pytest.mark.slow
def test_the_hash_is_the_same_in_another_process():
    code = (
        "import sys, sbcframe; from sbcframe_backends.jags import JAGSBackend; "
        "print(sbcframe.hash_content(JAGSBackend(sys.argv[1], ['mu'])))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, CODE], text=True)
    assert printed.strip() == sbc.hash_content(JAGSBackend(CODE, ["mu"]))


@pytest.mark.parametrize(
    ("options", "generated", "message"),
    [
        ({"code": "model.jags"}, Y, "given as a Path"),
        ({"code": "model { mu ~ }"}, Y, "syntax error"),
        ({"code": "data { e ~ dnorm(0, 1) }" + CODE}, Y, "no way to seed"),
        ({"variables": ["nu"]}, Y, "N, mu, sigma, y"),
        ({"variables": "y"}, Y, "must be a list"),
        ({"inits": {"nu": 1}}, Y, "inits must be"),
        ({"chains": 0}, Y, "chains must be"),
        ({"modules": "glm"}, Y, "modules must be a list"),
        ({"modules": ["gml"]}, Y, "module 'gml'"),
        ({"data": {}}, Y, "Unknown variable N"),
        ({}, {"Y": [1, 2, 3]}, "No entry of the dataset"),
        ({}, Y | {"N": 2}, "'N' is 2 in the dataset"),
        ({}, {"y": list("abc")}, "numbers for 'y'"),
    ],
)
def test_bad_input_is_named(options, generated, message):
    with pytest.raises(sbc.InputError, match=message):
        fit(backend(**options), generated)


def test_counts_may_be_whole_floats():
    found = draws(backend(chains=1.0, adapt=1e2, burn=1e1, draws=2e1, thin=2.0))
    assert found["mu"].shape == (1, 20)
