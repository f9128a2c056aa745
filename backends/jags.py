"""JAGS as a backend, through pyjags."""

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import sbcframe as sbc

from .common import COMMON_TYPES, chain_inits, needs_extra, unused_entries, with_fixed_data

with needs_extra("jags", "It needs Python 3.12 or newer. "):
    import pyjags
    from pyjags.console import Console, JagsError

__all__ = ["JAGSBackend", "JAGSFit"]

_REVISION = 1
_BASE_MODULES = ("basemod", "bugs", "lecuyer")  # pyjags loads these for every model
_COMMENTS = re.compile(r"#[^\n]*|/\*.*?\*/", re.DOTALL)
_RANDOM_DATA_BLOCK = re.compile(r"\bdata\s*\{.*~.*\bmodel\s*\{", re.DOTALL)

Inits = Mapping[str, Any]


@dataclass(frozen=True)
class JAGSFit:
    """One fit.

    Attributes
    ----------
    model : pyjags.Model
        The model after sampling, whose ``samplers`` says how each node was updated.
    samples : dict of str to ndarray
        As pyjags returns them, shaped ``(*shape, draws, chains)``.
    diagnostics : dict
        ``adapted``, ``seconds`` and ``unused_data``.
    """

    model: Any
    samples: dict[str, Any]
    diagnostics: dict[str, Any]


class JAGSBackend(sbc.Backend):
    """Sample a JAGS model.

    Parameters
    ----------
    model : str or Path
        The model's code as a string, or the ``Path`` of its file, which is read now.
    variables : list of str
        The nodes to monitor.
    data : dict, optional
        Data that is the same for all simulations. NaN and masked values are missing.
    inits : dict or callable, optional
        Starting values, or ``f(generated, rng)``, which returns them and is called for each chain.
    chains : int, default 2
    adapt, burn, draws : int, default 1000
        The iterations that tune the samplers, those discarded next, and the draws per chain.
    thin : int, default 1
        The iterations per draw.
    modules : list of str, optional
        JAGS modules to use, such as ``"glm"``. By default those that pyjags has loaded now.
    """

    diagnostic_types: Mapping[str, sbc.Diagnostic] = {
        "adapted": sbc.LogicalDiagnostic("Adaptation finished", hint="Raise adapt."),
        **COMMON_TYPES,
    }

    def __init__(
        self,
        model: str | os.PathLike[str],
        variables: Sequence[str],
        *,
        data: Mapping[str, Any] | None = None,
        inits: Inits | Callable[[Any, np.random.Generator], Inits] | None = None,
        chains: int = 2,
        adapt: int = 1000,
        burn: int = 1000,
        draws: int = 1000,
        thin: int = 1,
        modules: Sequence[str] | None = None,
    ) -> None:
        self.code = Path(model).read_text("utf-8") if isinstance(model, os.PathLike) else model
        self._nodes = _node_names(self.code)
        unknown = set(variables) - {*self._nodes, "deviance"}
        if isinstance(variables, str) or unknown or not variables:
            raise sbc.InputError(
                f"variables must be a list of the model's nodes ({', '.join(self._nodes)}), "
                f"not {variables!r}."
            )
        self.variables = list(variables)
        self.data = {} if data is None else dict(data)
        self.inits = inits
        self.chains = sbc.whole_number("chains", chains, 1)
        self.adapt = sbc.whole_number("adapt", adapt, 0)
        self.burn = sbc.whole_number("burn", burn, 0)
        self.draws = sbc.whole_number("draws", draws, 1)
        self.thin = sbc.whole_number("thin", thin, 1)
        if isinstance(modules, str):
            raise sbc.InputError(f'modules must be a list such as ["glm"], not {modules!r}.')
        wanted = pyjags.list_modules() if modules is None else modules
        self.modules = [name for name in wanted if name not in _BASE_MODULES]

    def fit(self, generated: Any, *, rng: np.random.Generator, cores: int) -> JAGSFit:
        started = time.perf_counter()
        entries = with_fixed_data(generated, self.data)
        unused = unused_entries(list(generated), self._nodes)
        data = {name: _numbers(name, entries[name]) for name in self._nodes if name in entries}
        inits = [self._chain_inits(generated, rng) for _ in range(self.chains)]
        with _only_modules([*_BASE_MODULES, *self.modules]):
            try:
                model = pyjags.Model(
                    self.code, data, inits, self.chains, adapt=0, progress_bar=False
                )
            except JagsError as error:
                if "Compilation error" in str(error):
                    raise sbc.InputError(f"JAGS cannot compile the model: {error}") from None
                raise
            adapted = model.adapt(self.adapt)
            model.console.adaptOff()
            model.update(self.burn)
            samples = model.sample(self.draws * self.thin, self.variables, self.thin)
        seconds = time.perf_counter() - started
        found = {"adapted": adapted, "seconds": seconds, "unused_data": unused}
        return JAGSFit(model, samples, found)

    def to_draws(self, fit: JAGSFit, *, rng: np.random.Generator) -> sbc.Draws:
        variables = {}
        for name in self.variables:
            values = np.moveaxis(np.ma.filled(fit.samples[name], np.nan), (-1, -2), (0, 1))
            variables[name] = values[..., 0] if values.shape[2:] == (1,) else values
        return sbc.Draws(variables)

    def diagnostics(self, fit: JAGSFit, *, output: str, warnings: str) -> dict[str, Any]:
        return fit.diagnostics

    def hash_for_cache(self) -> dict[str, Any]:
        return vars(self) | {
            "class": type(self),
            "revision": _REVISION,
            "JAGS": (pyjags.__version__, pyjags.version()),
            "code": _COMMENTS.sub(" ", self.code).split(),
        }

    def _chain_inits(self, generated: Any, rng: np.random.Generator) -> dict[str, Any]:
        # pyjags' own seeding would give some chains JAGS's weakest generators.
        stream = {".RNG.name": "base::Mersenne-Twister", ".RNG.seed": int(rng.integers(2**31))}
        values = chain_inits(self.inits, generated, rng, self._nodes)
        return {name: _numbers(name, value) for name, value in values.items()} | stream


def _node_names(code: str) -> list[str]:
    """Check the code's syntax, and return the names in it."""
    if not isinstance(code, str) or "{" not in code:
        raise sbc.InputError(f"model must be JAGS code, or a file given as a Path, not {code!r}.")
    if _RANDOM_DATA_BLOCK.search(_COMMENTS.sub(" ", code)):
        raise sbc.InputError(
            "The model's data block draws random numbers (~), which JAGS gives no way to seed. "
            "Draw them in the generator."
        )
    console = Console()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.jags")
        file.write_text(code, "utf-8")
        try:
            console.checkModel(str(file))
        except JagsError as error:
            raise sbc.InputError(f"JAGS cannot parse the model: {error}") from None
    return sorted(console.variableNames())


def _numbers(name: str, value: Any) -> Any:
    array = np.ma.asarray(value)
    if array.dtype.kind not in "biuf":
        raise sbc.InputError(f"JAGS needs numbers for {name!r}, not {value!r}.")
    return np.ma.masked_where(np.isnan(array.data), array.astype(float))


@contextmanager
def _only_modules(names: Sequence[str]) -> Iterator[None]:
    """Load just these for a while: modules are global, and their order decides the samplers."""
    before = pyjags.list_modules()
    try:
        _load_instead(names)
        yield
    finally:
        _load_instead(before)


def _load_instead(names: Sequence[str]) -> None:
    for name in pyjags.list_modules():
        pyjags.unload_module(name)
    for name in names:
        try:
            pyjags.load_module(name)
        except OSError as error:
            raise sbc.InputError(f"JAGS cannot load the module {name!r}: {error}") from None
