import numpy as np
import pytest

import models
import sbcframe as sbc

BASE = sbc.FunctionGenerator(models.simulate)


def test_a_rule_on_the_data_keeps_the_check_valid_and_reports_its_rate():
    generator = sbc.RejectionGenerator(BASE, lambda generated: generated["y"].mean() > 0)
    data = sbc.generate_datasets(generator, 1000, seed=1)
    assert all(generated["y"].mean() > 0 for generated in data.generated)
    assert generator.acceptance_rate == pytest.approx(0.5, abs=0.05)
    results = sbc.compute_sbc(data, models.Conjugate())
    results.assert_calibrated(0.001)
    assert f"accepted {generator.acceptance_rate:.1%}" in str(results[:5])
    assert sbc.compute_sbc(data, models.Conjugate(scale=0.7)).check().status == "fail"
    later = sbc.generate_datasets(generator, 3, seed=1, start=997)
    np.testing.assert_array_equal(later.variables["mu"], data.variables["mu"][997:])


def test_a_generator_keeps_its_note_inside_another():
    class Noted(sbc.FunctionGenerator):
        def note(self):
            return "Drawn by MCMC."

    inner = sbc.RejectionGenerator(Noted(models.simulate), lambda generated: True)
    (note,) = sbc.generate_datasets(sbc.MixtureGenerator([BASE, inner]), 20, seed=1).notes
    assert note.startswith("Model 1: A rule on the data")
    assert note.endswith("others. Drawn by MCMC.")


def test_tries_are_bounded():
    generator = sbc.RejectionGenerator(BASE, lambda generated: False, max_tries=7)
    with pytest.raises(sbc.InputError, match="rejected 7 datasets in a row"):
        sbc.generate_datasets(generator, 2, seed=1)
    with pytest.raises(sbc.InputError, match="True or False"):
        sbc.generate_datasets(sbc.RejectionGenerator(BASE, lambda g: g["y"] > 0), 2, seed=1)


def test_data_with_a_problem_are_rejected_or_explained():
    def simulate(rng):
        mu = rng.normal()
        made = {"variables": {"mu": mu}, "generated": {"k": np.inf if mu > 0 else 1.0}}
        return made | ({"problem": "k overflowed."} if mu > 0 else {})

    plain = sbc.FunctionGenerator(simulate)
    for generator in (plain, sbc.MixtureGenerator([plain, plain])):
        kept = sbc.RejectionGenerator(generator, lambda generated: generated["k"] < 100)
        assert sbc.generate_datasets(kept, 30, seed=1).variables["mu"].max() < 0
        for careless in (generator, sbc.RejectionGenerator(generator, lambda generated: True)):
            with pytest.raises(sbc.InputError, match="k overflowed"):
                sbc.generate_datasets(careless, 30, seed=1)
