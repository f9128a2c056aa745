"""What results remember about the run that their simulations came from."""

import platform
import secrets
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sbcframe.arguments import listing
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.diagnostics import Diagnostic
from sbcframe.stages.settings import Settings
from sbcframe.storage.fits import FitStore
from sbcframe.tables.diagnostics import Message


def _loaded_versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that are loaded now."""
    versions = {"Python": platform.python_version()}
    for name in sorted(name for name in list(sys.modules) if "." not in name and name[:1] != "_"):
        if name not in sys.stdlib_module_names:
            version = getattr(sys.modules.get(name), "__dict__", {}).get("__version__")
            if isinstance(version, str):
                versions[name] = str(version)
    return versions


@dataclass(eq=False)
class Run:
    """One call of `compute_sbc`. Its simulations share this, also after indexing and binding."""

    settings: Settings
    store: FitStore
    n_sims: int
    backend_name: str
    diagnostic_types: Mapping[str, Diagnostic] = field(default_factory=dict)
    identity: str = field(default_factory=lambda: secrets.token_hex(8))
    versions: dict[str, str] = field(default_factory=_loaded_versions)
    backend_digest: str = ""  # known only with a cache
    place: str = ""  # where its fits ran
    stopped: bool = False
    lost_dquants: bool = False  # the statistics include quantities whose code was not saved
    lost_defaults: bool = False  # and some of those were the generator's
    notes: list[Message] = field(default_factory=list)


def provenance(datasets: Datasets, runs: Iterable[Run]) -> dict[str, str]:
    """Describe the datasets and each run, joining the values in which runs differ."""
    facts: dict[str, dict[str, None]] = defaultdict(dict)
    for run in runs:
        settings = run.settings
        for name, value in {
            "backend": run.backend_name,
            "backend hash": run.backend_digest,
            "seed of compute_sbc": settings.seed,
            "thin_ranks": settings.thin_ranks,
            "ensure_num_ranks_divisor": settings.ensure_num_ranks_divisor,
            "index_base": settings.index_base,
            "stop_early": settings.stop_early,
            "versions": ", ".join(f"{name} {number}" for name, number in run.versions.items()),
        }.items():
            if value != "":
                facts[name][str(value)] = None
    return {"datasets": _origins(datasets)} | {name: "; ".join(facts[name]) for name in facts}


def _origins(datasets: Datasets) -> str:
    numbers = defaultdict(list)
    for origin in datasets.origins:
        numbers[origin.seed].append(origin.number)
    return listing(
        f"{len(found):,} built by hand"
        if seed is None
        else f"{len(found):,} from seed {seed} (simulations {min(found)} to {max(found)})"
        for seed, found in numbers.items()
    )
