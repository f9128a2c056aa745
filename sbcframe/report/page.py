"""Filling the report's template."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from sbcframe.arguments import describe, listing
from sbcframe.errors import InputError
from sbcframe.plots.groups import results_by_variable
from sbcframe.report.images import report_images
from sbcframe.tables.diagnostics import Message, gist
from sbcframe.tables.explanations import p_text
from sbcframe.tables.verdict import Verdict

_MOST_ROWS, _MOST_GROUPS, _LONGEST_GIST, _LONGEST_TEXT = 30, 10, 200, 4000


class HasVerdict(Protocol):
    """A verdict with the findings of the diagnostics, such as `Summary`."""

    @property
    def verdict(self) -> Verdict: ...

    @property
    def messages(self) -> Sequence[Message]: ...


class Reportable(Protocol):
    """What the report reads from `Results`."""

    @property
    def stats(self) -> pd.DataFrame: ...

    @property
    def errors(self) -> Mapping[int, str]: ...

    @property
    def warnings(self) -> Mapping[int, str]: ...

    @property
    def provenance(self) -> Mapping[str, str]: ...

    def summary(self, alpha: float, **options: Any) -> HasVerdict: ...


@dataclass(frozen=True)
class LogGroup:
    """Simulations with the same error or warning, and the first one's text."""

    gist: str
    text: str
    sim_ids: list[int]


def write_report(
    x: Reportable, path: str | os.PathLike[str], alpha: float = 0.05, **options: Any
) -> Path:
    """Write one HTML page that needs no network and runs no scripts.

    It holds the verdict, the worst variables with their plots, the diagnostics, errors and
    warnings, and the seeds, settings and versions needed to repeat the run.

    Parameters
    ----------
    x : Results
    path : str or Path
        The file to write. It is replaced if it exists, and its folder is made if it does not.
    alpha : float, default 0.05
        The level of the verdict.
    **options
        As in `check_calibration`.

    Returns
    -------
    Path
    """
    import jinja2

    if not hasattr(x, "provenance"):
        raise InputError(f"A report needs the Results of a run, not {describe(x)}.")
    if not isinstance(path, str | os.PathLike) or Path(path).expanduser().is_dir():
        raise InputError(f'path must name a file, such as "report.html", not {path!r}.')
    if Path(path).suffix.lower() in (".pdf", ".png", ".svg", ".md", ".docx", ".txt"):
        raise InputError(f"A report is HTML, so end its name with .html, not {Path(path).suffix}.")
    summary = x.summary(alpha, **options)
    table = summary.verdict.table
    labels = table.get("label", table["variable"])
    results = dict(zip(labels, results_by_variable(summary.verdict).values(), strict=True))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sbcframe.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"listing": listing, "thousands": "{:,}".format, "p": _p_value}
    html = environment.get_template("report.html").render(
        verdict=summary.verdict,
        messages=summary.messages,
        worst=sorted(results.items(), key=lambda pair: pair[1].order)[:_MOST_ROWS],
        images=report_images(x, summary.verdict, options.get("covariates")),
        logs={"Errors": _grouped(x.errors), "Warnings": _grouped(x.warnings)},
        most_groups=_MOST_GROUPS,
        provenance=x.provenance,
    )
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(html, encoding="utf-8", errors="backslashreplace")
    return file


def _grouped(texts: Mapping[int, str]) -> list[LogGroup]:
    """Group texts that differ only in their numbers, commonest first."""
    alike = defaultdict(list)
    for sim_id, text in texts.items():
        general = re.sub(r"0x[0-9a-f]+|-?\d[\d.]*(e[-+]?\d+)?", "0", text)
        alike[gist(general)[:_LONGEST_GIST], general[:_LONGEST_TEXT]].append(sim_id)
    groups = []
    for sim_ids in sorted(alike.values(), key=len, reverse=True):
        text = texts[sim_ids[0]].strip()
        groups.append(LogGroup(_cut(gist(text), _LONGEST_GIST), _cut(text, _LONGEST_TEXT), sim_ids))
    return groups


def _cut(text: str, length: int) -> str:
    half = length // 2
    return text if len(text) <= length else f"{text[:half]} [...] {text[-half:]}"


def _p_value(value: float) -> str:
    return "" if pd.isna(value) else p_text(value).removeprefix("= ")
