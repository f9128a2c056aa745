from pathlib import PurePath

import numpy as np
import pytest

from sbcframe.errors import HashError
from sbcframe.hashing import default_digest, default_hook, fingerprint, hash_content


class Base:
    def __init__(self, **state):
        vars(self).update(state)

    @default_hook
    def hash_for_cache(self):
        return default_digest(self)


class Hooked(Base):
    def hash_for_cache(self):
        return self.content


class Extended(Base):
    def hash_for_cache(self):
        return super().hash_for_cache(), "v1"


def unhashable():
    yield


def changed(before, after):
    return {
        name for name, _ in fingerprint(before).parts.items() ^ fingerprint(after).parts.items()
    }


def test_the_default_hook_is_looked_through():
    assert Base(n=1).hash_for_cache() == fingerprint(Base(n=1)).digest
    assert changed(Base(n=1, k=0), Base(n=2, k=0)) == {"self.n"}


def test_a_hook_replaces_code_and_state_at_any_depth():
    def holder(content, **state):
        return Base(inner=[{"a": Hooked(content=content, **state)}])

    assert fingerprint(holder("v1", handle=unhashable())) == fingerprint(holder("v1"))
    assert changed(holder("v1"), holder("v2")) == {"self.inner"}


def test_a_hook_counts_with_its_class_name():
    class Other(Hooked):
        pass

    assert hash_content(Other(content="v1")) != hash_content(Hooked(content="v1"))


def test_the_keys_that_a_hook_returns_name_parts():
    one, other = (Hooked(content={"model": "a", "chains": n}) for n in (1, 2))
    assert changed(one, other) == {"chains"}


def test_a_hook_that_returns_plain_data_never_changes_its_digest():
    content = {"model": "a", "sizes": (1, 2.0, None), "y": np.arange(3.0)}
    assert fingerprint(Hooked(content=content)).digest == "738f94df86f92451d555edc2377fdf79"


def test_an_override_may_extend_the_default():
    assert fingerprint(Extended(n=1)) == fingerprint(Extended(n=1))
    assert changed(Extended(n=1), Extended(n=2)) == {"self.n", "self.hash_for_cache()"}


def test_hooks_that_reach_each_other_see_all_state():
    def pair(n):
        one = Extended()
        one.other = Extended(other=one, n=n)
        return one

    assert hash_content(pair(1)) == hash_content(pair(1)) != hash_content(pair(2))


def test_a_hook_that_returns_its_object_sees_its_state():
    one, other = Hooked(n=1), Hooked(n=2)
    one.content, other.content = (one,), (other,)
    assert hash_content(one) != hash_content(other)


def test_a_hook_that_forgets_to_return_is_refused():
    with pytest.raises(HashError, match="returned None"):
        fingerprint(Hooked(content=None))


def test_an_error_names_path_type_and_remedy(load):
    obj = load(
        "import helpers\nclass A:\n    def fit(self): return helpers.ROWS\nobj = [A()]",
        helpers="ROWS = {'a': (x for x in 'a')}",
    )
    pattern = r"A\.fit -> helpers\.ROWS\['a'\] \(of type generator\).*hash_for_cache"
    with pytest.raises(HashError, match=pattern):
        fingerprint(obj)
    with pytest.raises(HashError, match=r"self\.f \(of type numpy\.ufunc\)"):
        fingerprint(Base(f=np.frompyfunc(lambda x: x, 1, 1)))


def test_a_file_counts_by_content_and_not_by_place(tmp_path):
    one, other = tmp_path / "a.csv", tmp_path / "b.csv"
    one.write_text("1")
    other.write_text("1")
    assert hash_content(one) == hash_content(other)
    other.write_text("2")
    assert hash_content(one) != hash_content(other)
    assert hash_content(PurePath("a")) != hash_content(PurePath("b"))


@pytest.mark.parametrize("name", ["", "missing.csv"])
def test_a_path_that_is_no_file_counts_by_name_but_has_no_content(tmp_path, name):
    assert str(tmp_path / name) in fingerprint(Base(place=tmp_path / name)).texts
    assert fingerprint(Base(place=tmp_path / name)) != fingerprint(Base(place=tmp_path / "other"))
    with pytest.raises(HashError, match="is not a file"):
        hash_content(tmp_path / name)


def test_a_generator_that_would_not_be_reseeded_counts_with_its_state():
    def hidden(seed):
        engine_object = type("Op", (), {"__module__": "pytensor.graph"})()
        engine_object.rng = np.random.default_rng(seed)
        return engine_object

    assert hash_content(hidden(1)) == hash_content(hidden(1)) != hash_content(hidden(2))


STUDY = """
import dataclasses
import numpy as np
import helpers
from sbcframe.hashing import fingerprint

TAGS = {"a", "b", "c", frozenset({"d", "e"})}
RNG = np.random.default_rng()
# cell
def shrink(y):
    return y * helpers.SCALE * 0.5
# cell
@dataclasses.dataclass
class Conjugate:
    n: int = 100

    def fit(self, y):
        from scipy.special import expit
        return [RNG.normal(shrink(y), expit(1), self.n) for tag in TAGS if tag in {"a", "z"}]
# cell
def show():
    print(fingerprint(Conjugate()).digest, sorted(fingerprint(Conjugate()).parts.items()))
"""


def test_scripts_and_modules_agree_across_processes(tmp_path, python):
    (tmp_path / "helpers.py").write_text("SCALE = 1")
    (tmp_path / "script.py").write_text(STUDY + "show()")
    (tmp_path / "moved.py").write_text("# A comment.\n\n" + STUDY)
    first = python("script.py", PYTHONHASHSEED="1")
    use = "import moved; moved.Conjugate().fit(1); moved.show()"
    assert python("-c", use, PYTHONHASHSEED="2") == first
    (tmp_path / "helpers.py").write_text("SCALE = 2")
    assert python("script.py").split()[0] != first.split()[0]


@pytest.mark.slow
def test_a_kernel_agrees_with_itself_a_new_kernel_and_a_script(tmp_path, python):
    import nbclient
    import nbformat

    def run(*sources):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
        nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
        outputs = [output for cell in notebook.cells for output in cell.outputs]
        # A kernel may send one line in several pieces.
        pieces = [output.text for output in outputs if output.get("name") == "stdout"]
        return "".join(pieces).splitlines(keepends=True)

    (tmp_path / "helpers.py").write_text("SCALE = 1")
    cells = STUDY.split("# cell")
    edit = cells[1].replace("0.5", "0.25")
    use = "Conjugate().fit(1)"
    first, rerun, edited, undone = run(
        *cells, "show()", use, *cells, "show()", edit, "show()", cells[1], "show()"
    )
    (restarted,) = run("1 + 1", cells[0], *cells[:0:-1], "show()")
    assert first == rerun == undone == restarted == python("-c", STUDY + "show()")
    assert edited.split()[0] != first.split()[0]
