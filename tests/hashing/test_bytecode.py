import sys

import pytest

from sbcframe.hashing import fingerprint, hash_content

SALT = "process (unsupported bytecode)"
SHOW = """
from sbcframe.hashing import data_digest, fingerprint, fingerprints
{}
found = fingerprint(fit)
assert fingerprint(fit) == found
print(found.digest, data_digest([fit]).hex(), sep="\\n")
print(list(found.parts))
"""
NEWER_PYTHON = """
fingerprints.NEWEST_PYTHON = (3, 10)
def fit(): return 1
"""
ODD_IMPORT = """
def fit():
    from helpers import sd
constants = tuple("sd" if each == ("sd",) else each for each in fit.__code__.co_consts)
fit.__code__ = fit.__code__.replace(co_consts=constants)
"""
PINNED = """
    SCALE = 2.5
    class Model:
        def fit(self, y, *rest, n=3, **options):
            import helpers
            from helpers import sd
            try:
                with self.lock:
                    total = sum(x * SCALE for x in y if x in {1, 2} or x is None)
            except KeyError:
                total = -1
            while total < n:
                total += helpers.step(total, by=sd)
            def shifted(x: float) -> float:
                return x + total
            return [shifted(x) for x in rest[1:]], f"{total!r:>4}"
    obj = Model()
    obj.sizes = {"a": (1, 2.0)}
"""
RELEASED = {
    (3, 11): "89b629101057ad90a87e94658909bc61",
    (3, 12): "de61a2450477464bec266bb8a277966b",
    (3, 13): "911dd9b48dad12c930696ca238d5c570",
}


def test_the_digests_of_code_never_change(load):
    found = fingerprint(load(PINNED, helpers="sd = 1\ndef step(x, by): return x * by"))
    assert set(found.parts) == {
        *("self.__class__", "self.sizes", "Model.fit", "SCALE"),
        *("helpers.sd", "helpers.step", "Python version"),
    }
    if released := RELEASED.get(sys.version_info[:2]):
        assert hash_content(found.digest, sorted(found.parts.items())) == released


def test_a_newer_python_misses_but_keeps_the_digests_that_seed_streams(python):
    one, other = (python("-c", SHOW.format(NEWER_PYTHON)).splitlines() for _ in range(2))
    assert one[0] != other[0]
    assert one[1] == other[1]
    assert SALT in one[2]


def test_an_import_of_unknown_form_misses(python):
    one, other = (python("-c", SHOW.format(ODD_IMPORT)).splitlines() for _ in range(2))
    assert one[0] != other[0]
    assert one[1] != other[1]
    assert SALT in one[2]


def test_every_form_of_import_statement_is_understood(load):
    source = """
        def obj(x):
            global os
            import os, os.path, xml.dom.minidom as dom
            if x: from math import (exp, log as ln); return exp, ln, dom
            class Inner:
                from . import sibling
    """
    assert SALT not in fingerprint(load(source)).parts


if sys.version_info >= (3, 15):

    @pytest.mark.parametrize(
        "source",
        [
            "lazy from pkg.sub import K\nobj = lambda: K",
            "lazy import pkg.sub\nobj = lambda: pkg.sub.K",
        ],
    )
    def test_a_lazy_import_counts_as_an_ordinary_one(load, source):
        def study(source, k):
            return fingerprint(load(source, **{"pkg.__init__": "", "pkg.sub": f"K = {k}"}))

        assert study(source, 1) == study(source.removeprefix("lazy "), 1) != study(source, 2)
