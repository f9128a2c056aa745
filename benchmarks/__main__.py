"""Print the chosen benchmarks as Markdown tables: `python -m benchmarks [topic ...]`."""

import argparse
import compileall
import importlib
from pathlib import Path

import sbcframe
from benchmarks.harness import Row

TOPICS = sorted(path.stem.removeprefix("time_") for path in Path(__file__).parent.glob("time_*.py"))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return (
        f"{seconds:.3g} s"
        if 1 <= seconds < 999
        else (f"{seconds:,.0f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms")
    )


def ratio(value: float) -> str:
    if value <= 1:
        return f"{1 / value:.2f}x its time"
    return f"{value:,.0f}x faster" if value >= 20 else f"{value:.2f}x faster"


def line(row: Row) -> str:
    measured = target = ""
    if row.target:
        target = ratio(row.target)
    if row.peer_seconds is not None:
        measured = ratio(row.peer_seconds / row.seconds)
        if row.target and row.peer_seconds / row.seconds < row.target:
            target += ": **missed**"
    peer = f"{row.peer}: {duration(row.peer_seconds) or 'not installed'}" if row.peer else ""
    work = f"{row.work} ({row.note})" if row.note else row.work
    return f"| {work} | {duration(row.seconds)} | {peer} | {measured} | {target} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of {', '.join(TOPICS)}; default: all")
    compileall.compile_dir(Path(sbcframe.__file__).parent, quiet=1)  # as installing it would
    for topic in parser.parse_args().topics or TOPICS:
        if topic not in TOPICS:
            parser.error(f"unknown topic {topic!r}")
        print(
            f"\n### {topic}\n\n| work | sbcframe | peer | ratio | target |\n|---|---|---|---|---|"
        )
        module = importlib.import_module(f"benchmarks.time_{topic}")
        for row in module.rows():
            print(line(row), flush=True)
        if hasattr(module, "table"):  # of something other than time
            print(f"\n{module.table()}", flush=True)


if __name__ == "__main__":
    main()
