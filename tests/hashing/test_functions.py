"""Each case is source with a choice «this|that» in it, and defines `obj`."""

import re
import sys
import textwrap

import cloudpickle
import pytest

from sbcframe.errors import HashError
from sbcframe.hashing import fingerprint

EDITS = {
    "constant": "obj = lambda x: x + «1|2»",
    "type of constant": "obj = lambda x: x + «1|1.0»",
    "sign of zero": "obj = lambda x: x * «0.0|-0.0»",
    "operator": "obj = lambda x: x «<|<=» 1",
    "library attribute": "obj = lambda x: np.«exp|log»(x)",
    "library alias": "from numpy import «exp|log» as f\nobj = lambda x: f(x)",
    "library module": "import «math|cmath» as m\nobj = lambda x: m.exp(x)",
    "scipy ufunc": "from scipy.special import «expit|logit» as f\nobj = lambda x: f(x)",
    "scipy family": "from scipy.stats import «norm|cauchy» as d\nobj = lambda x: d.logpdf(x)",
    "frozen scipy": "from scipy.stats import norm\nobj = norm(0, «1|2»).logpdf",
    "parameter name": "obj = lambda «mu|sigma»: 1",
    "starred names": "obj = lambda «*a, **b|*b, **a»: a",
    "keyword": "obj = lambda f: f(«a|b»=1)",
    "default": "def obj(x=«1|2»): return x",
    "keyword default": "def obj(*, x=«1|2»): return x",
    "closure": "def make(k): return lambda: k\nobj = make(«1|2»)",
    "swapped globals": "A, B = «1, 2|2, 1»\nobj = lambda: A - B",
    "global array": "A = np.zeros(10**5); A[54321] = «1|2»\nobj = lambda: A",
    "global in comprehension": "K = «1|2»\nobj = lambda xs: [sum(K for _ in x) for x in xs]",
    "global in nested class": "K = «1|2»\ndef obj():\n    class A: k = K\n    return A",
    "shadowed builtin": "«sum = max|»\nobj = lambda x: sum(x)",
    "helper of helper": "def g(): return «1|2»\ndef f(): return g()\nobj = lambda: f()",
    "mutual recursion": "def f(n): return g(n)\ndef g(n): return f(n - «1|2»)\nobj = f",
    "indentation": "def obj(x, f):\n    if x:\n        f(1)\n    «    |»f(2)\n    f(3)",
    "extent of try": """
        def obj(f):
            «f(1)|pass»
            try:
                «pass|f(1)»
                f(2)
            except KeyError:
                f(3)
    """,
    "continue or break": "def obj(x):\n  for f in x:\n    if f: «continue|break»\n    f()",
    "late constant": "obj = lambda f: [" + "".join(f"f({i})," for i in range(300)) + "«-1|-2»]",
    "set constant": "obj = lambda x: x in {'a', '«b|c»'}",
    "nested default": "def obj():\n    def f(x: int = «1|2»): return x\n    return f",
    "function attribute": "def obj(): return obj.k\nobj.k = «1|2»",
    "partial": "obj = functools.partial(lambda x, k: x * k, k=«1|2»)",
    "builtin method": "obj = {'k': «1|2»}.get",
    "decorator": """
        def scaled(f):
            @functools.wraps(f)
            def wrapper(x): return «1|2» * f(x)
            return wrapper
        obj = scaled(np.mean)
    """,
    "library decorator": "import contextlib\n@contextlib.contextmanager\ndef obj(): yield «1|2»",
    "cache": "@functools.cache\ndef obj(): return «1|2»",
    "singledispatch": """
        @functools.singledispatch
        def obj(x): return 0
        @obj.register
        def _(x: int): return «1|2»
    """,
    "vectorize": "obj = np.vectorize(lambda x: x + «1|2»)",
    "vectorize option": "obj = np.vectorize(lambda x: x, otypes=[«int|float»])",
    "exec": "names = dict(vars(np), K=«1|2»)\nexec('f = lambda: K', names)\nobj = names['f']",
    "method": "class A:\n    def fit(self): return «1|2»\nobj = A()",
    "bound method": "class A:\n    def f(self): pass\na = A(); a.k = «1|2»\nobj = a.f",
    "inherited method": "class A:\n    def f(self): return «1|2»\nclass B(A): pass\nobj = B()",
    "order of bases": "class A: k = 1\nclass B: k = 2\nclass C(«A, B|B, A»): pass\nobj = C()",
    "class attribute": "class A: k = «1|2»\nobj = A()",
    "hidden by a subclass": """
        class A:
            def f(self): return «1|2»
        class B(A):
            def f(self): return super().f()
        obj = B()
    """,
    **{
        kind: f"class A:\n    @{kind}\n    def f(self): return «1|2»\nobj = A()"
        for kind in ("property", "staticmethod", "classmethod", "functools.cached_property")
    },
    "partialmethod": "class A: f = functools.partialmethod(lambda self, k: k, «1|2»)\nobj = A()",
    "metaclass": "class M(type):\n    def k(cls): return «1|2»\nclass obj(metaclass=M): pass",
    "slots": "class A: __slots__ = 'a', 'b'\nobj = A(); obj.a = «1|2»",
    "which slot": "class A: __slots__ = 'a', 'b'\nobj = A(); obj.«a|b» = 1",
    "dataclass": "@dataclasses.dataclass(frozen=True, slots=True)\nclass A: k: int\nobj = A(«1|2»)",
    "dataclass factory": """
        @dataclasses.dataclass
        class obj: k: list = dataclasses.field(default_factory=lambda: [«1|2»])
    """,
    "order of fields": "@dataclasses.dataclass\nclass obj: «a: int; b: int|b: int; a: int»",
    "make_dataclass": "obj = dataclasses.make_dataclass('A', [('k', int, «1|2»)])",
    "enum member": "class E(enum.Enum): A = 1; B = 2\nobj = E.«A|B»",
    "other enum value": "class E(enum.IntEnum): A = 1; B = «2|3»\nobj = E.A",
    "enum method": "class E(enum.Enum):\n    A = 1\n    def f(self): return «1|2»\nobj = E.A",
    "namedtuple": "obj = collections.namedtuple('P', 'a b')(1, «2|3»)",
    "namedtuple fields": "obj = collections.namedtuple('P', '«a b|b a»')(1, 2)",
    "namedtuple default": "class obj(typing.NamedTuple): a: int = «1|2»",
    "order in a namespace": "import types\nobj = [types.SimpleNamespace(«a=1, b=1|b=1, a=1»)]",
    "dict subclass": "class D(dict): pass\nobj = D(a=«1|2»)",
    "set subclass": "class S(set): pass\nobj = S('ab«c|d»')",
    "array subclass": "class A(np.ndarray): pass\nobj = np.ones(2).view(A); obj.k = «1|2»",
    "defaultdict": "obj = collections.defaultdict(lambda: «1|2»)",
    "regex": "obj = re.compile('a', «0|re.I»)",
    "dtype": "obj = np.dtype('«f4|f8»')",
    "generator's algorithm": "obj = np.random.Generator(np.random.«PCG64|Philox»(1))",
    "seed": "obj = np.random.SeedSequence(«1|2»)",
    "library object": "from scipy.interpolate import CubicSpline as C\nobj = C([0, 1], [0, «1|2»])",
    "code in a library object": "import scipy.stats as st\n"
    "class D(st.rv_continuous):\n    def _pdf(self, x): return «1|2»\nobj = D(name='d')",
}

HARMLESS = {
    "comment and lines": "«|\n\n# why\n»def obj(x):«|  # because\n»\n    return x",
    "docstring": "def obj(x):\n    «|'Text.'»\n    return x + 1, None, 'a'",
    "class docstring": "«|\n\n»class A:\n    '«a|b»'\n    k = 1\nobj = A()",
    "annotations": "def obj(x«|: float»)«| -> int»: return x",
    "class annotations": "class A: k«|: int» = 1\nobj = A()",
    "nested remarks": """
        «|pass»
        def obj(k):
            def f(x«|: np.ndarray», y«|: list[int]» = 1)«| -> float»:
                «|'Text.'»
                return x + k
            class A:
                «|'Text.'»
                def g(self): return 1
            return f, A
    """,
    "line breaks": "def obj(a, b):\n    return max(a,« |\n»b, [x for x in a if x« |\n»and b])",
    "order of definitions": "«f = lambda: 1; g = lambda: 2|g = lambda: 2; f = lambda: 1»\n"
    "obj = lambda: f() + g()",
    "order of members": "class A: «a = 1; b = lambda s: 2|b = lambda s: 2; a = 1»\nobj = A()",
    "unused global": "K = «1|2»\nobj = lambda x: x.K",
    "how a module was bound": "«import math|math = __import__('math')»\nobj = lambda: math.exp(1)",
    "logger": "log = logging.getLogger(__name__)\nobj = lambda: log.info(__name__)",
    "lock": "import threading\nobj = threading.Lock(), threading.RLock()",
    "output stream": "import sys\ndef obj(file=sys.«stdout|stderr»): pass",
    "endless loop": "def obj():«|\n»\n    while True: pass",
    "wrapped partial": "def f(): '«a|b»'\nobj = functools.wraps(f)(functools.partial(f))",
    "shared or equal": "a = [1]\nobj = [a, «a|[1]»]",
    "interning": "obj = ['ab', «'ab'|''.join(['a', 'b'])»]",
    "unrolled cycle": "obj = []\nobj.append(«obj|[obj]»)",
    "cache's memo": "@functools.lru_cache\ndef obj(x): return x\n«|obj(1)»",
    "cached_property's memo": """
        class A:
            @functools.cached_property
            def model(self): return (x for x in 'unhashable')
        obj = A()
        «|obj.model»
    """,
    "vectorize's memo": "obj = np.vectorize(lambda x: x, otypes=[float])\n«|obj([1])»",
    "singledispatch's memo": "@functools.singledispatch\ndef obj(x): pass\n«|obj(1)»",
    "flag's memo": "class F(enum.Flag): A = 1; B = 2\nobj = F.A\n«|~obj; F(3)»",
    "state that pickle drops": """
        class A:
            def __getstate__(self): return {'k': 1}
        obj = A()
        «|obj.compiled = (x for x in 'unhashable')»
    """,
    "generator's state": "RNG = np.random.default_rng()\nobj = lambda: RNG.normal()",
    "random's state": "import random\nobj = random.Random().gauss, random.gauss\nrandom.random()",
    "global state": "from numpy.random import normal\nobj = lambda: normal()\nobj()",
    "frozen scipy in use": "import scipy.stats as st\n"
    "obj = st.gamma(2), st.poisson(3), st.multivariate_normal([0, 0]), st.dirichlet([1, 2])\n"
    "«|[(d.rvs(), d.entropy()) for d in obj]; obj[2].logpdf([0, 0]); obj[2].cov»",
}

NOT_PICKLED_WHOLE = [
    *("lock", "output stream", "exec", "array subclass", "global in nested class"),
    *("singledispatch", "singledispatch's memo", "cache", "cache's memo"),
    *("functools.cached_property", "cached_property's memo"),
    *(["partialmethod"] if sys.version_info >= (3, 14) else []),  # pickle cannot load it there
]

HELPERS = "SCALE = «1|2»\nOTHER = 0\ndef f(): return SCALE\ndef g(): return OTHER"
USES = {
    "from import": "from helpers import {0}\nobj = lambda: {0}()",
    "attribute": "import helpers\nobj = lambda: helpers.{0}()",
    "with its name": "import helpers\nobj = lambda: (helpers.{0}(), helpers.__name__)",
    "package": "import pkg.sub\nobj = lambda: pkg.sub.{0}()",
    "closure": "def make():\n    import helpers\n    return lambda: helpers.{0}()\nobj = make()",
    "inner import": "def obj():\n    import helpers\n    return [helpers.{0}() for _ in 'a']",
    "inner from import": "def obj():\n    from helpers import OTHER, {0} as h\n    return h()",
    "inner package": "def obj():\n    import pkg.sub\n    return pkg.sub.{0}()",
    "inner alias": "def obj():\n    import pkg.sub as s\n    return s.{0}()",
    "inner submodule": "def obj():\n    from pkg import sub\n    return sub.{0}()",
    "relative import": "from pkg.relative import use_{0} as obj",
}
RELATIVE = "".join(f"def use_{x}():\n    from .sub import {x}\n    return {x}()\n" for x in "fg")


def choose(source, choice):
    return re.sub("«(.*?)[|](.*?)»", lambda match: match[choice], source, flags=re.DOTALL)


def both(load, source):
    found = []
    for choice in (1, 2):
        helpers = choose(HELPERS, choice)
        modules = {"helpers": helpers, "pkg.sub": helpers, "pkg.relative": RELATIVE}
        found.append(fingerprint(load(choose(source, choice), **modules, **{"pkg.__init__": ""})))
    return found


def changed(before, after):
    return {name for name, _ in before.parts.items() ^ after.parts.items()}


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
def test_an_edit_changes_the_hash_and_some_part(load, source):
    before, after = both(load, source)
    assert before.digest != after.digest
    assert changed(before, after)
    assert fingerprint(load(choose(source, 1))) == before


@pytest.mark.parametrize("source", HARMLESS.values(), ids=HARMLESS)
def test_a_harmless_edit_keeps_the_hash(load, source):
    before, after = both(load, source)
    assert before.digest == after.digest


def test_every_case_hashes_alike_in_another_process_after_pickling(tmp_path, python, load):
    sources = {name: choose(source, 1) for name, source in (EDITS | HARMLESS).items()}
    for name in NOT_PICKLED_WHOLE:
        del sources[name]
    expected, pickles = {}, {}
    for name, source in sources.items():
        obj = load(f"__name__ = '__main__'\n{textwrap.dedent(source)}")
        expected[name] = fingerprint(obj).digest
        pickles[name] = cloudpickle.dumps(obj)
        assert fingerprint(obj).digest == expected[name], name
    (tmp_path / "cases").write_bytes(cloudpickle.dumps(pickles))
    script = """if True:
        import pickle
        from sbcframe.hashing import fingerprint
        for name, data in pickle.load(open("cases", "rb")).items():
            print(name, fingerprint(pickle.loads(data)).digest, sep=":")
    """
    assert dict(line.split(":") for line in python("-c", script).splitlines()) == expected


@pytest.mark.parametrize("source", USES.values(), ids=USES)
def test_only_the_used_names_of_a_module_count(load, source):
    (name,) = changed(*both(load, source.format("f")))
    assert name.endswith("SCALE")
    before, after = both(load, source.format("g"))
    assert before == after


@pytest.mark.parametrize(
    "use", ["getattr(helpers, x)", "helpers.__dict__[x]", "(vars(helpers), helpers.__name__)"]
)
def test_a_module_that_escapes_counts_whole(load, use):
    assert changed(*both(load, f"import helpers\nobj = lambda x: {use}")) == {"helpers.SCALE"}


def test_parts_name_what_changed(load):
    source = """
        import helpers
        class Conjugate:
            def fit(self): return np.ones(self.n_draws) * helpers.SCALE * «3|4»
            def other(self): return self.fit()
        obj = Conjugate()
        obj.n_draws, obj.same = «10|20», 1
    """
    before, after = both(load, source)
    assert changed(before, after) == {"Conjugate.fit", "self.n_draws", "helpers.SCALE"}
    assert set(before.parts) - changed(before, after) == {
        *("Conjugate.other", "self.same", "self.__class__", "numpy version", "Python version")
    }


@pytest.mark.parametrize(
    "source",
    [
        "obj = lambda x: eval(x)",
        "obj = lambda x: globals()[x]",
        "import sys\nobj = lambda x: sys.modules[x]",
        "from importlib import import_module as i\nobj = lambda x: i(x)",
        "def obj(x):\n    import importlib\n    return importlib.import_module(x)",
    ],
)
def test_code_chosen_at_run_time_is_refused(load, source):
    with pytest.raises(HashError, match=r"cannot be known.*hash_for_cache"):
        fingerprint(load(source))


def test_an_optional_import_counts_once_it_exists(load):
    source = "def obj():\n    import optional_helper"
    assert fingerprint(load(source)).digest != fingerprint(load(source, optional_helper="")).digest


def test_an_import_that_raises_is_reported(load):
    with pytest.raises(HashError, match="imports broken, which raised ZeroDivisionError"):
        fingerprint(load("def obj():\n    import broken", broken="1 / 0"))


def test_loaded_code_counts_and_not_its_file(load):
    module = load("import helpers as obj", helpers="def f(): return 1")
    before = fingerprint(module.f)
    with open(module.__file__, "w") as file:
        file.write("def f(): return 2")
    assert fingerprint(module.f) == before
