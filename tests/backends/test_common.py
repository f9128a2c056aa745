import copy
import pickle
import threading
from functools import cached_property

import numpy as np
import pytest

import sbcframe as sbc
from sbcframe_backends.common import (
    CompilesLazily,
    LogLikelihood,
    compile_key,
    nuts_diagnostics,
    with_fixed_data,
    with_whole_numbers,
)


@pytest.mark.parametrize("value", [0, 2.5, True, "2"])
def test_a_count_among_options_is_a_whole_number(value):
    with pytest.raises(sbc.InputError, match="chains must be a whole number of at least 1"):
        with_whole_numbers({"chains": value}, {"chains": 1})


def test_counts_become_ints_and_other_options_stay():
    found = with_whole_numbers({"n": 1e3, "depth": (5, 8), "rate": 1.0}, {"n": 1, "depth": 1})
    assert repr(found) == repr({"n": 1000, "depth": (5, 8), "rate": 1.0})


@pytest.mark.parametrize("value", [3, [1.0, np.nan], "label", ["a", "b"], {"1": 2.0, "2": 3}])
def test_an_entry_may_stand_in_both_the_dataset_and_the_fixed_data_if_it_is_equal(value):
    assert with_fixed_data({"x": value, "y": 1}, {"x": value}) == {"x": value, "y": 1}
    with pytest.raises(sbc.InputError, match="Remove it from one"):
        with_fixed_data({"x": value}, {"x": 0.5})


def test_nuts_diagnostics_leave_divergences_to_the_run():
    flags, energy = np.array([[True, False, True, False]]), np.array([[0.0, 2, 0, 2]])
    found = nuts_diagnostics({"diverging": flags, "reached_max_treedepth": flags, "energy": energy})
    assert found == {"n_max_treedepth": 2, "min_bfmi": 4}


def test_a_compile_key_follows_a_folder_and_never_repeats_for_what_cannot_be_hashed(tmp_path):
    empty = compile_key(tmp_path)
    assert compile_key(tmp_path) == empty != compile_key(tmp_path / "missing")
    (tmp_path / "scale").write_text("2")
    assert compile_key(tmp_path) != empty
    stream = (n for n in range(3))
    with pytest.raises(sbc.HashError):
        sbc.hash_content(stream)
    assert compile_key(stream) != compile_key(stream)


class Lazy(CompilesLazily):
    def __init__(self):
        self.size = 3

    @cached_property
    def compiled(self):
        return threading.Lock()


def test_copies_leave_compiled_code_out():
    lazy = Lazy()
    assert lazy.compiled is lazy.compiled
    assert (
        vars(copy.deepcopy(lazy)) == pickle.loads(pickle.dumps(lazy.__getstate__())) == {"size": 3}
    )


def test_a_log_likelihood_of_ones_own_is_computed_and_hashed():
    def scaled(scale):
        return LogLikelihood(lambda variables, generated: scale * variables["mu"] * generated["y"])

    assert scaled(2).compute({"mu": np.ones(1)}, {"y": 3}, rng=None) == {"log_lik": [6]}
    assert sbc.hash_content(scaled(2)) == sbc.hash_content(scaled(2)) != sbc.hash_content(scaled(3))
