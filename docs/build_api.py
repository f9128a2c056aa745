"""Write docs/api.md from the docstrings, without importing any engine."""

import ast
import re
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
TOPICS = {
    "concepts": "Generators, datasets, backends, draws and quantities",
    "run": "Running",
    "results": "Results",
    "tables": "The verdict and other tables",
    "plots": "Plots",
    "from_truth": "Checks from the truth",
    "bayes_factors": "Bayes factors",
    "workflows": "Further kinds of check",
    "maths": "Array mathematics",
    "hashing": "Hashing",
    "arguments": "Arguments",
    "errors": "Errors",
}


def signature(name, function):
    tree = ast.parse(function.source).body[0]
    arguments = tree.args
    for argument in (node for node in ast.walk(arguments) if isinstance(node, ast.arg)):
        argument.annotation = None
    return f"{name}({re.sub(r'^(self|cls)(, /)?(, )?', '', ast.unparse(arguments))})"


def markdown(thing):
    """Turn a numpydoc docstring into paragraphs and lists."""
    text = thing.docstring.value if thing.docstring else ""
    summary, *sections = re.split(r"\n\n([\w ]+)\n-{3,}\n", text)
    parts = [summary]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            body = f"```pycon\n{body}\n```"
        elif title != "Notes":
            entries = re.findall(r"^(\S.*)((?:\n+ .*)*)", body, flags=re.MULTILINE)
            body = "\n".join(
                f"- `{head}` {' '.join(rest.split())}".rstrip() for head, rest in entries
            )
        parts.append(f"*{title}*\n\n{body}")
    return re.sub(r"(?<!`)``(?!`)", "`", "\n\n".join(parts))


def entry(name, thing):
    constructor = thing.members.get("__init__") if thing.is_class else thing
    written = constructor is not None and constructor.lineno
    yield f"### {name}"
    if written:
        yield f"`{signature(name, constructor)}`"
    yield markdown(thing)
    if name.startswith("plot_"):
        yield "Returns a `Figure`. `options` are [shared by all plots](plots.md#the-plots)."
    for label, member in thing.members.items() if thing.is_class else ():
        if not label.startswith("_") and not member.is_alias and member.docstring:
            head = signature(label, member) if member.is_function else label
            yield f"#### `{name}.{head}`\n\n{markdown(member)}"


def exported(module):
    members = (module.members[str(name)] for name in module.exports)
    targets = (member.final_target if member.is_alias else member for member in members)
    return [target for target in targets if target.is_class or target.is_function]


def page():
    core, backends = (griffe.load(name, search_paths=[ROOT]) for name in ("sbcframe", "backends"))
    groups = {
        title: [thing for thing in exported(core) if thing.path.split(".")[1] == layer]
        for layer, title in TOPICS.items()
    }
    assert sum(map(len, groups.values())) == len(exported(core)), "a layer is missing from TOPICS"
    groups["sbcframe.testing"] = exported(core["testing"])
    for name, module in sorted(backends.modules.items()):
        if module.exports:
            groups[f"sbcframe_backends.{name}"] = exported(module)
    parts = ["# API reference", "`make api` builds this page from the docstrings."]
    links = (
        f"- {title}: " + ", ".join(f"[{t.name}](#{t.name.lower()})" for t in things)
        for title, things in groups.items()
    )
    parts.append("\n".join(links))
    for title, things in groups.items():
        parts += [f"## {title}", *(part for thing in things for part in entry(thing.name, thing))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
