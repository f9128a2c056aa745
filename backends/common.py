"""What the engines' backends share, for use in your own too. It needs no engine."""

import secrets
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

import sbcframe as sbc

__all__ = [
    "APPROXIMATION_TYPES",
    "COMMON_TYPES",
    "NUTS_TYPES",
    "CompilesLazily",
    "LogLikelihood",
    "chain_inits",
    "compile_key",
    "loss_converged",
    "nuts_diagnostics",
    "require_function",
    "unused_entries",
    "with_fixed_data",
    "with_whole_numbers",
]

_MAX_FILES_COMPARED = 10_000

COMMON_TYPES: Mapping[str, sbc.Diagnostic] = {
    "seconds": sbc.NumericDiagnostic("Seconds per fit"),
    "unused_data": sbc.TextDiagnostic("Entries of the data that the model does not use"),
}

NUTS_TYPES: Mapping[str, sbc.Diagnostic] = {
    "n_divergent": sbc.CountDiagnostic(
        "divergent transitions",
        hint="The sampler may miss part of the posterior. Raise the target acceptance rate, or "
        "reparameterise (non-centred, say); ArviZ's pair plot of results.to_arviz(sim_id) shows "
        "where they occur.",
    ),
    "n_max_treedepth": sbc.CountDiagnostic(
        "iterations at the maximum tree depth",
        hint="Sampling is inefficient. Rescale or decorrelate the parameters, or raise the limit.",
    ),
    "min_bfmi": sbc.NumericDiagnostic(
        "E-BFMI",
        lower=0.3,
        hint="The sampler explores the tails poorly. Reparameterise, or use lighter-tailed priors.",
    ),
    **COMMON_TYPES,
}

APPROXIMATION_TYPES: Mapping[str, sbc.Diagnostic] = {
    "converged": sbc.LogicalDiagnostic(
        "Optimisation converged", hint="Run the optimiser for more steps, or change its step size."
    ),
    **COMMON_TYPES,
}


def nuts_diagnostics(sample_stats: Mapping[str, Any]) -> dict[str, float]:
    """Summarise the statistics of NUTS, for `NUTS_TYPES`.

    A run counts ``n_divergent`` itself, from ``diverging`` in the draws' ``sample_stats``.

    Parameters
    ----------
    sample_stats : dict of str to ndarray
        Under ArviZ's names, each shaped ``(chains, draws)``.

    Returns
    -------
    dict
        ``n_max_treedepth`` if there is ``reached_max_treedepth``, and ``min_bfmi`` if there is
        ``energy``.
    """
    found: dict[str, float] = {}
    if "reached_max_treedepth" in sample_stats:
        found["n_max_treedepth"] = int(np.count_nonzero(sample_stats["reached_max_treedepth"]))
    if "energy" in sample_stats:
        energy = np.asarray(sample_stats["energy"], float)
        with np.errstate(all="ignore"):
            bfmi = np.mean(np.diff(energy) ** 2, axis=1) / np.var(energy, axis=1)
        found["min_bfmi"] = float(bfmi.min())
    return found


def loss_converged(losses: Any) -> bool:
    """Tell whether a noisy loss, such as the negative ELBO, has stopped falling.

    The last fifth of the steps must not beat the fifth before by more than noise or 0.1 nats.

    Parameters
    ----------
    losses : array_like
        The loss at each step. Fewer than 50 never count as converged.

    Returns
    -------
    bool
    """
    losses = np.asarray(losses, float)
    size = len(losses) // 5
    before, last = losses[-2 * size : -size], losses[-size:]
    if size < 10 or not np.isfinite(losses[-2 * size :]).all():
        return False
    error = np.sqrt((before.var() + last.var()) / size)
    return bool(before.mean() - last.mean() <= max(0.1, 4 * error))


def unused_entries(given: Collection[str], used: Collection[str]) -> str:
    """Name the entries of a dataset that the model does not read.

    Parameters
    ----------
    given, used : list of str
        The dataset's entries, and the names that the model reads.

    Returns
    -------
    str
        The diagnostic ``unused_data``.

    Raises
    ------
    InputError
        If the model reads none of the entries.
    """
    unused = [str(name) for name in given if name not in used]
    if len(unused) == len(given):
        raise sbc.InputError(
            f"No entry of the dataset ({', '.join(unused) or 'it is empty'}) reaches the model, "
            f"which reads: {', '.join(used) or 'nothing'}. Entries match by name."
        )
    return ", ".join(unused)


def with_fixed_data(generated: Any, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Join a dataset to the data that are the same for all simulations.

    Parameters
    ----------
    generated : dict or DataFrame
    fixed : dict

    Returns
    -------
    dict

    Raises
    ------
    InputError
        If a name is in both, with different values.
    """
    entries = dict(generated.items())
    for name in entries.keys() & fixed.keys():
        # With an axis, since NumPy 2.0 fails to compare a scalar text with a number.
        ours, theirs = (np.asarray(data[name])[None] for data in (entries, fixed))
        may_be_nan = ours.dtype.kind in "fc" and theirs.dtype.kind in "fc"
        if not np.array_equal(ours, theirs, equal_nan=may_be_nan):
            raise sbc.InputError(
                f"{name!r} is {entries[name]!r} in the dataset, but {fixed[name]!r} in the "
                "backend's data. Remove it from one of them."
            )
    return {**fixed, **entries}


def chain_inits(
    inits: Any, generated: Any, rng: np.random.Generator, known: Collection[str]
) -> Mapping[str, Any]:
    """Return one chain's starting values.

    Parameters
    ----------
    inits : None, dict or callable
        The user's argument: nothing, values by name, or ``f(generated, rng)``, which returns them.
    generated : dict or DataFrame
    rng : numpy.random.Generator
    known : list of str
        The names that may have a starting value. Any other is an `InputError`.

    Returns
    -------
    dict
    """
    values = inits(generated, rng) if callable(inits) else {} if inits is None else inits
    if not isinstance(values, Mapping) or not values.keys() <= set(known):
        raise sbc.InputError(
            f"inits must be or return a dict whose keys are among {', '.join(known)}, "
            f"not {values!r}."
        )
    return values


def require_function(name: str, value: Any) -> Any:
    """Check an argument that must be callable.

    Parameters
    ----------
    name : str
        The argument's name, for the message of the `InputError`.
    value : object

    Returns
    -------
    callable
        `value` itself.
    """
    if not callable(value):
        raise sbc.InputError(f"{name} must be a function, not {value!r}.")
    return value


def with_whole_numbers(options: Mapping[str, Any], minimums: Mapping[str, int]) -> dict[str, Any]:
    """Apply `sbcframe.whole_number` to the counts among options that go on to an engine.

    Parameters
    ----------
    options : dict
    minimums : dict of str to int
        The options that are counts, each with its least value.

    Returns
    -------
    dict
        All the options. A count that is None or a sequence is left for the engine to judge.
    """
    return {
        name: sbc.whole_number(name, value, minimums[name])
        if name in minimums and np.isscalar(value)
        else value
        for name, value in options.items()
    }


def compile_key(value: object) -> str:
    """Return a key under which to keep code that was compiled from a value.

    Unlike `sbcframe.hash_content`, it takes any value, so a run without a cache can use it.

    Parameters
    ----------
    value : object
        The ``Path`` of a folder counts by the names, sizes and times of the files in it.

    Returns
    -------
    str
        The hash of the value, or else a new key on each call, so that nothing stale is reused.
    """
    with suppress(sbc.HashError, OSError):
        if not isinstance(value, Path) or value.is_file():
            return sbc.hash_content(value)
        files = {str(path): path.stat() for path in islice(value.rglob("*"), _MAX_FILES_COMPARED)}
        if len(files) < _MAX_FILES_COMPARED:
            listing = sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in files.items())
            return sbc.hash_content(str(value), listing)
    return secrets.token_hex(16)


class CompilesLazily:
    """A base for a backend, generator or quantity that compiles in a `functools.cached_property`.

    Copies and pickles leave those properties out, so each process compiles on first use.
    """

    def __getstate__(self) -> Any:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }


class LogLikelihood(sbc.DerivedQuantities):
    """The quantity ``log_lik``, which a generator offers as its ``dquants``.

    Parameters
    ----------
    function : callable
        ``function(variables, generated)`` takes arrays with a leading axis of draws, and returns
        each draw's log-likelihood. If it has a method ``hash_for_cache``, that gives the hash.
    """

    def __init__(self, function: Callable[[dict[str, Any], Any], Any]) -> None:
        self.function = require_function("function", function)

    def compute(
        self, variables: dict[str, Any], generated: Any, *, rng: np.random.Generator
    ) -> dict[str, Any]:
        return {"log_lik": self.function(variables, generated)}

    def hash_for_cache(self) -> Any:
        if type(self) is LogLikelihood and hasattr(self.function, "hash_for_cache"):
            return self.function.hash_for_cache()
        return type(self), vars(self)


def cache_folder(engine: str) -> Path:
    """Return the folder for an engine's compiled code, in the user's cache folder."""
    return Path(platformdirs.user_cache_path("sbcframe"), engine)


@contextmanager
def needs_extra(extra: str, remark: str = "") -> Iterator[None]:
    """Wrap an engine's imports, so that a missing package names the line that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"sbcframe_backends.{extra} needs {error.name}, which is not installed. "
            f'{remark}In a clone of sbcframe, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
