import argparse
import copy
import random
import sys
import types

import cloudpickle
import numpy as np
import pytest
import scipy.stats

from sbcframe.hashing import find_generators, fingerprint, survey

SOURCE = """
    __name__ = "__main__"
    import random
    import scipy.stats
    import helpers
    from numpy.random import default_rng
    GLOBAL, UNUSED = default_rng(0), default_rng(1)
    normal = default_rng(2).normal
    def make(rng):
        return lambda other=default_rng(3): rng.normal()
    class A:
        __slots__ = "slot", "empty", "__dict__"
        shared = np.random.PCG64(4)
        def fit(self):
            return GLOBAL.normal(), normal(), helpers.RNG.random()
        def hash_for_cache(self):
            return "v1"
    obj = A()
    obj.slot, obj.f = np.random.RandomState(5), make(default_rng(6))
    obj.prior = scipy.stats.norm()
    obj.prior.random_state = default_rng(7)
    obj.nested = collections.OrderedDict(a=[np.array([default_rng(8)])])
    obj.twice = obj.slot
"""
HELPERS = "import random\nRNG = random.Random(9)"


def test_each_reachable_generator_is_found_once(load):
    obj = load(SOURCE, helpers=HELPERS)
    assert set(find_generators(obj)) == {
        *("GLOBAL", "normal.__self__", "helpers.RNG", "A.shared", "self.slot"),
        *("self.f.__defaults__[0]", "self.f.<closure>.rng", "self.prior.dist._random_state"),
        "self.nested['a'][0][0]",
    }
    assert survey(obj).modules == {"__main__", "helpers"}


def test_the_order_survives_copying(load):
    obj = load(SOURCE, helpers=HELPERS)
    for same in (copy.deepcopy(obj), cloudpickle.loads(cloudpickle.dumps(obj))):
        assert list(find_generators(same)) == list(find_generators(obj))


def test_the_items_of_a_set_keep_their_order():
    class Chain:
        def __init__(self, seed):
            self.seed, self.rng = seed, np.random.default_rng(seed)

    def draws(chains):
        return [rng.random() for rng in find_generators(chains).values()]

    chains = {Chain(seed) for seed in range(20)}
    assert len(draws(copy.deepcopy(chains))) == 20
    assert draws(copy.deepcopy(chains)) == draws(chains)


@pytest.mark.parametrize("obj", [np.random.normal, random.gauss, scipy.stats.norm(0, 1)])
def test_global_generators_are_left_out_but_their_copies_are_not(obj):
    assert find_generators(obj) == {}
    copied = cloudpickle.loads(cloudpickle.dumps(obj))
    assert len(find_generators(copied)) == 1
    assert fingerprint(copied) == fingerprint(obj)


def test_what_cannot_be_hashed_is_passed_over(tmp_path):
    class Touchy:
        def __getattribute__(self, name):
            raise RuntimeError(name)

    rng = random.Random()
    odd = [Touchy(), tmp_path, (x for x in "a"), random.SystemRandom(), lambda: eval("1") + rng]
    assert list(find_generators(odd).values()) == [rng]


def test_a_big_library_object_is_not_searched_to_its_end():
    near, far = random.Random(), random.Random()
    graph = argparse.Namespace(rng=far)
    for _ in range(5000):
        graph = argparse.Namespace(inner=graph)
    graph.rng = near
    assert list(find_generators(types.SimpleNamespace(graph=graph)).values()) == [near]


def test_modules_include_packages_on_the_way_and_inner_imports(load):
    source = "import pkg.sub\ndef obj():\n    import lazy, scipy\n    return pkg.sub.K, lazy.K"
    obj = load(source, lazy="K = 1", **{"pkg.__init__": "", "pkg.sub": "K = 2"})
    assert survey(obj).modules == {obj.__module__, "pkg", "pkg.sub"}
    obj()
    assert survey(obj).modules == {obj.__module__, "pkg", "pkg.sub", "lazy"}


@pytest.mark.parametrize("search", [survey, find_generators])
@pytest.mark.parametrize(
    "statement",
    ["import side", "import other.side", "from pkg import side", "from .side import x"],
)
def test_a_search_imports_nothing(load, search, statement):
    modules = dict.fromkeys(["side", "pkg.side", "other.__init__", "other.side"], "x = 1")
    modules["pkg.__init__"] = f"def fit(debug):\n    if debug: {statement}"
    fit = load("from pkg import fit\nobj = {fit}", **modules)
    before = set(sys.modules)
    search(fit)
    assert set(sys.modules) == before
    fingerprint(fit)
    assert set(sys.modules) > before


def test_generators_behind_an_inner_import_come_last(load):
    source = """
        import random, shared
        DEEP = [[[random.Random()]], [[shared.RNG]]]
        def obj():
            from shared import RNG
            from pkg import late
            return RNG, late.RNG, DEEP
    """
    obj = load(source, shared=HELPERS, **{"pkg.__init__": HELPERS, "pkg.late": HELPERS})
    __import__("pkg")
    before = list(find_generators(obj).items())
    assert [name for name, _ in before] == ["DEEP[0][0][0]", "DEEP[1][0][0]"]
    late = obj()[1]
    assert list(find_generators(obj).items()) == [*before, ("pkg.late.RNG", late)]


def test_finding_generators_digests_no_code(load, monkeypatch):
    obj = load("RNG = np.random.default_rng()\nobj = lambda: (lambda: RNG.normal(12345))")
    digested = []
    monkeypatch.setattr("sbcframe.hashing.bytecode.xxh3_128_hexdigest", digested.append)
    assert list(find_generators(obj)) == ["RNG"]
    assert digested == []


def test_the_state_of_a_generator_behind_an_inner_import_is_not_hashed(load):
    source = "def obj():\n    from helpers import RNG\n    return RNG.random()"
    obj = load(source, helpers=HELPERS)
    before = fingerprint(obj)
    obj()
    assert fingerprint(obj) == before
