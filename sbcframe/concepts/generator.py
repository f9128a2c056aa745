"""The abstract generator, its function form, and making datasets from either."""

import secrets
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sbcframe.arguments import check_signature, describe, listing, whole_number
from sbcframe.concepts.datasets import Datasets, Origin, read_data
from sbcframe.concepts.derived import DerivedQuantities
from sbcframe.concepts.read_simulations import read_variables
from sbcframe.concepts.schema import Schema
from sbcframe.concepts.streams import ImplicitGenerators, Key, derive, rng_for
from sbcframe.errors import InputError, SBCWarning
from sbcframe.maths.arrays import Array

_MOST_SIMULATIONS = 10**7
_OPTIONAL_KEYS = ("var_attributes", "dims", "coords")


class Generator(ABC):
    """The simulator: the prior and the data model. Implement `simulate` or `simulate_batch`.

    Attributes
    ----------
    dquants : DerivedQuantities or None
        Default derived quantities, such as the model's log-likelihood. The datasets carry them
        into `compute_sbc`, where an explicit quantity of the same name wins.
    """

    dquants: DerivedQuantities | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if (
            cls.simulate is Generator.simulate
            and cls.simulate_batch is not Generator.simulate_batch
        ):
            cls.simulate = _simulate_as_batch  # type: ignore[method-assign]

    @abstractmethod
    def simulate(self, rng: np.random.Generator) -> Mapping[str, Any]:
        """Draw variables from the prior, and data given them.

        Returns
        -------
        dict
            ``"variables"`` maps names to true values, and ``"generated"`` is the data: a dict or
            a DataFrame. ``"var_attributes"``, ``"dims"`` and ``"coords"`` are optional, and as in
            `Datasets`. Data that cannot be fitted, such as counts that overflowed to ``inf``, come
            with ``"problem"``: the text of an error, raised unless `RejectionGenerator` drops them.
        """

    def simulate_batch(self, rngs: Sequence[np.random.Generator]) -> Sequence[Mapping[str, Any]]:
        """Make one simulation for each generator in `rngs`, and return them as a list.

        Override this to make them all at once. Simulation ``i`` should draw only from
        ``rngs[i]``, or it will depend on the size of the batch.
        """
        return [self.simulate(rng) for rng in rngs]

    def note(self) -> str:
        """Return a remark on the simulations just made, for the summary of their results."""
        return ""


def _simulate_as_batch(self: Generator, rng: np.random.Generator) -> Mapping[str, Any]:
    return self.simulate_batch([rng])[0]


class FunctionGenerator(Generator):
    """A generator that calls ``f(rng, **kwargs)``.

    Parameters
    ----------
    f : callable
        Returns what `Generator.simulate` does.
    **kwargs
        Passed on to `f`.
    """

    def __init__(self, f: Callable[..., Mapping[str, Any]], /, **kwargs: Any) -> None:
        if not callable(f):
            raise InputError(f"FunctionGenerator needs a function, not {describe(f)}.")
        usage = f"f({', '.join(['rng', *(f'{name}=...' for name in kwargs)])})"
        check_signature(f, usage, ("rng",), *kwargs)
        self.f = f
        self.kwargs = kwargs

    def simulate(self, rng: np.random.Generator) -> Mapping[str, Any]:
        return self.f(rng, **self.kwargs)


def generate_datasets(
    generator: Generator, n_sims: int, seed: int | None = None, start: int = 0
) -> Datasets:
    """Simulate datasets.

    Each simulation depends only on `seed` and its own index, so the first 100 of 1,000 equal 100
    made alone. That holds for code that uses NumPy's global generator too.

    Parameters
    ----------
    generator : Generator
    n_sims : int
        At most 10 million.
    seed : int, optional
        By default a fresh one, which reports record. Give a seed to reuse a cache.
    start : int, default 0
        The index of the first simulation, to continue an earlier batch with the same seed.

    Returns
    -------
    Datasets
    """
    check_signature(require_generator(generator).simulate, "simulate(self, rng)", ("rng",))
    seed = secrets.randbits(63) if seed is None else whole_number("seed", seed)
    start = whole_number("start", start)
    if whole_number("n_sims", n_sims, 1) > _MOST_SIMULATIONS:
        raise InputError(f"n_sims must be at most {_MOST_SIMULATIONS:,}, not {n_sims!r}.")
    indices = range(start, start + int(n_sims))
    keys = [derive(b"", f"generated {seed} {index}") for index in indices]
    truths: list[dict[str, Array]] = []
    data: list[Any] = []
    schema, described = Schema({}), [None] * len(_OPTIONAL_KEYS)
    generators = ImplicitGenerators()
    with generators.restored():
        made = _simulate(generator, indices, keys, generators)
        for index, simulation in zip(indices, made, strict=True):
            check_simulation(simulation, f"simulation {index}")
            if problem := simulation.get("problem"):
                raise InputError(f"Simulation {index} cannot be used. {problem}")
            truth = read_variables(simulation["variables"], f'"variables" of simulation {index}')
            shapes = {name: value.shape for name, value in truth.items()}
            if not truths:
                schema = Schema(shapes)
            elif shapes != schema.shapes:
                raise InputError(
                    f"Simulation {index} has the variables and shapes {shapes}, but "
                    f"simulation {start} has {schema.shapes}. They must not change: pad "
                    'with NaN and the attribute "na_valid" if a size varies.'
                )
            truths.append(truth)
            what = f'"generated" of simulation {index}'
            data.append(read_data(simulation["generated"], what, data[-1] if data else None))
            description = list(map(simulation.get, _OPTIONAL_KEYS))
            if not _evidently_equal(description, described):
                described = description
                schema = schema.merged(Schema.read(shapes, data[-1], *description))
    note = generator.note()
    origins = [Origin(key, seed, index, note) for key, index in zip(keys, indices, strict=True)]
    variables = {name: np.array([truth[name] for truth in truths]) for name in truths[0]}
    _warn_of_repeats(variables)
    return Datasets.from_checked(variables, data, origins, schema, generator.dquants)


def _evidently_equal(first: object, second: object) -> bool:
    try:
        return first == second
    except (ValueError, TypeError, RuntimeError):  # distinct arrays have no one truth value
        return False


def _warn_of_repeats(variables: dict[str, Array]) -> None:
    arrays = variables.values()
    if all(len(a) > 2 and (a == a[0]).all() for a in arrays) and any(
        a.dtype.kind == "f" for a in arrays
    ):
        warnings.warn(
            "Every simulation has the same true values, which would fail a correct backend. "
            "Draw them from the prior with the rng argument, not with a fixed seed.",
            SBCWarning,
            stacklevel=3,
        )


def _simulate(
    generator: Generator, indices: range, keys: list[Key], generators: ImplicitGenerators
) -> Iterator[Any]:
    if type(generator).simulate_batch is not Generator.simulate_batch:
        generators.seed(keys[0], "simulate")
        made = generator.simulate_batch([rng_for(key, "simulate") for key in keys])
        yield from _as_list(made, len(keys))
        return
    for index, key in zip(indices, keys, strict=True):
        generators.seed(key, "simulate")
        try:
            simulation = generator.simulate(rng_for(key, "simulate"))
        except Exception as error:
            raise InputError(
                f"The generator raised {type(error).__name__} in simulation {index}: {error}"
            ) from error
        yield simulation


def _as_list(made: object, n_sims: int) -> list[Any]:
    if isinstance(made, Iterable) and not isinstance(made, Mapping):
        made = list(made)
        if len(made) == n_sims:
            return made
    raise InputError(
        f"simulate_batch must return a list of {n_sims:,} simulations, one for each generator in "
        f"rngs, not {describe(made)}."
    )


def check_simulation(simulation: object, which: str) -> None:
    """Refuse a simulation that is not a dict with the expected keys."""
    if isinstance(simulation, Mapping):
        if {"variables", "generated"} == simulation.keys() - {*_OPTIONAL_KEYS, "problem"}:
            return
        found = f"the keys {listing(simulation)}"
    else:
        found = describe(simulation)
    raise InputError(
        f'A generator must return {{"variables": ..., "generated": ...}}, with "var_attributes", '
        f'"dims" and "coords" optional, but in {which} it returned {found}.'
    )


def require_generator(value: object) -> Generator:
    """Return `value` if it is a generator, and otherwise say how to make one."""
    if isinstance(value, Generator):
        return value
    raise InputError(
        f"generator must be an instance of a Generator subclass, not {describe(value)}. "
        "Wrap a plain function in FunctionGenerator, and an engine's model in its class from "
        "sbcframe_backends, such as PyMCGenerator. Check the order of the arguments too."
    )
