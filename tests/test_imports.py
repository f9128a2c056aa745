import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    *("version", "errors", "arguments", "maths", "hashing", "executor", "concepts", "tables"),
    *("plots", "report", "stages", "storage", "results", "run", "bayes_factors", "workflows"),
    *("from_truth", "testing"),
]
SLOW = {"arviz", "jax", "jinja2", "joblib", "matplotlib", "pymc", "scipy", "tqdm", "xarray"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    for path in set((ROOT / "sbcframe").rglob("*.py")) - {ROOT / "sbcframe" / "__init__.py"}:
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for package, _, rest in (name.partition(".") for name in imports(path)):
            assert package != "sbcframe_backends", path
            assert (layer, package) != ("maths", "pandas"), path
            if package == "sbcframe":
                assert LAYERS.index(rest.partition(".")[0]) <= LAYERS.index(layer), (path, rest)


def test_backends_use_only_the_public_api():
    used = {name for path in (ROOT / "backends").rglob("*.py") for name in imports(path)}
    assert {name for name in used if name.startswith("sbcframe")} == {"sbcframe"}


def test_slow_libraries_load_only_when_used():
    script = "import sys, sbcframe; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert SLOW.isdisjoint(loaded)


def test_no_two_classes_share_a_name():
    paths = [path for folder in ("sbcframe", "backends") for path in (ROOT / folder).rglob("*.py")]
    nodes = (node for path in paths for node in ast.parse(path.read_text(encoding="utf-8")).body)
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, uses in names.items() if uses > 1] == []


def test_no_module_uses_the_private_members_of_another():
    trees = {
        path: list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        for folder in ("sbcframe", "backends")
        for path in (ROOT / folder).rglob("*.py")
    }
    defined = {
        path: {getattr(node, "name", None) for node in nodes}
        | {
            getattr(node, "attr", getattr(node, "id", None))
            for node in nodes
            if isinstance(getattr(node, "ctx", None), ast.Store)
        }
        for path, nodes in trees.items()
    }
    private = {
        name for names in defined.values() for name in names if re.match(r"_[^_]", name or "")
    }
    for path, nodes in trees.items():
        used = {
            node.attr
            for node in nodes
            if isinstance(node, ast.Attribute)
            and ast.unparse(node.value) not in ("self", "super()")
        }
        assert used & private <= {*defined[path], "_fields"}, path  # that one is a named tuple's
