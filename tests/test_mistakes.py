"""The slips of a new user get a message that names the cause."""

import numpy as np
import pytest

import models
import sbcframe as sbc

DATA = models.datasets(3)


def run(backend=None, **members):
    return sbc.compute_sbc(DATA, backend or type("Mine", (models.Conjugate,), members)())


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (
            lambda: run(fit=lambda self, generated, rng: 1),
            r"fit\(self, generated, \*, rng, cores\)",
        ),
        (lambda: run(diagnostics=lambda self, fit: {}), "output, warnings"),
        (lambda: run(iid_draws=False, iid_draw=True), "called iid_draws"),
        (lambda: sbc.FunctionBackend(lambda generated: 1), r"f\(generated, rng\)"),
        (lambda: sbc.FunctionBackend(lambda rng, generated: 1), "another order"),
        (lambda: sbc.FunctionBackend(lambda g, rng: 1, iid_draw=True), "iid_draw"),
        (lambda: sbc.FunctionGenerator(lambda rng, n: 1), "missing a required argument: 'n'"),
        (lambda: sbc.compute_sbc(models.Conjugate(), DATA), "swapped"),
        (lambda: sbc.compute_sbc(DATA, object()), "PyMCBackend"),
        (lambda: sbc.compute_sbc(DATA, models.Conjugate(), cache="none"), "or None"),
        (lambda: sbc.bind_datasets([DATA, DATA]), "unpack"),
        (lambda: run().report("report.pdf"), "HTML"),
    ],
)
def test_slips_are_refused_with_their_cause(slip, message):
    with pytest.raises(sbc.InputError, match=message):
        slip()


@pytest.mark.parametrize(
    ("name", "hint"),
    [("check_backend", "testing"), ("PyMCBackend", "backends"), ("compute_SBC", "compute_sbc")],
)
def test_names_that_live_elsewhere(name, hint):
    with pytest.raises(AttributeError, match=hint):
        getattr(sbc, name)


def test_a_quantity_that_expects_all_draws():
    dquants = sbc.derived_quantities({"gap": lambda mu: mu[:, 0]})
    with pytest.raises(sbc.FitError, match=r"'gap'. With vectorized=False it gets one draw"):
        sbc.compute_sbc(DATA, models.Conjugate(), dquants=dquants)


def test_a_generator_with_a_fixed_seed():
    generator = sbc.FunctionGenerator(lambda rng: models.simulate(np.random.default_rng(1)))
    with pytest.warns(sbc.SBCWarning, match="same true values"):
        sbc.generate_datasets(generator, 5, seed=1)


def test_a_misspelt_diagnostic():
    types = {"nbad": sbc.CountDiagnostic("bad steps")}
    results = run(diagnostic_types=types, diagnostics=lambda self, fit, **_: {"n_bad": 5})
    assert "Did you mean 'n_bad'" in str(results)


def test_divergences_are_counted_unasked():
    draws = sbc.Draws({"mu": np.ones((1, 4, 2))}, {"diverging": [[True, True, False, False]]})
    assert "divergent transitions (up to 2)" in str(run(sbc.testing.MockBackend(draws)))


@pytest.mark.slow
def test_a_misspelt_variable():
    backend = sbc.testing.MockBackend({"mu": np.ones(9), "sigmaa": np.ones(9)})
    with pytest.raises(AssertionError, match="Is 'sigmaa' a misspelling"):
        sbc.testing.check_backend(backend, sbc.example_generator())
    made = sbc.generate_datasets(sbc.example_generator(), 3, seed=1)
    results = sbc.compute_sbc(sbc.Datasets(made.variables, made.generated), backend)
    assert "lack them: sigma" in str(results.check())


def test_rewording_a_hint_refits_nothing(tmp_path):
    for hint, n_reused in [("Relax.", 0), ("Relax!", 3)]:
        backend = models.Conjugate()
        backend.diagnostic_types = {"n": sbc.CountDiagnostic("steps", hint=hint)}
        assert sbc.compute_sbc(DATA, backend, cache=tmp_path).n_reused == n_reused
