"""Derived quantities: the abstract class, and its forms for functions and for sums."""

import inspect
import keyword
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import repeat
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from sbcframe.arguments import describe, listing, suggestion
from sbcframe.concepts.schema import GivenAttributes, read_attributes
from sbcframe.concepts.values import IMMUTABLE, copied, data_entries
from sbcframe.errors import InputError
from sbcframe.hashing import default_digest, default_hook
from sbcframe.maths.arrays import Array

if TYPE_CHECKING:
    from sbcframe.concepts.datasets import Datasets


class QuantityInputs:
    """One simulation's variables and data, with the work on them that quantities can share."""

    def __init__(self, variables: dict[str, Array], generated: Any) -> None:
        self.variables, self.generated = variables, generated
        self.entries = data_entries(generated)
        self.n_draws = len(next(iter(variables.values())))
        self._draws: dict[str, list[Any]] = {}

    def draws(self, name: str) -> list[Any]:
        """Return a variable's draws one by one."""
        if name not in self._draws:
            self._draws[name] = list(self.variables[name])
        return self._draws[name]


class DerivedQuantities(ABC):
    """Functions of the variables and the data, ranked like the variables themselves.

    Implement `compute`, or call `derived_quantities`. Combine instances with ``+``.

    Attributes
    ----------
    var_attributes : dict
        The attributes of the quantities, by name.
    uses_rng : bool, default True
        Set it to False if `compute` is not random, and a run saves making its ``rng``.
    """

    var_attributes: GivenAttributes = MappingProxyType({})
    uses_rng: bool = True

    @abstractmethod
    def compute(
        self, variables: dict[str, Array], generated: Any, *, rng: np.random.Generator
    ) -> Mapping[str, Any]:
        """Compute the quantities for one simulation.

        Parameters
        ----------
        variables : dict of str to ndarray
            Arrays shaped ``(draws, *shape)``. The true value is one of the draws.
        generated : dict or DataFrame
            The simulated data.
        rng : numpy.random.Generator
            The source of any randomness.

        Returns
        -------
        dict of str to array_like
            Arrays with the same leading draw axis.
        """

    def check_run(self, datasets: "Datasets", iid_draws: bool) -> None:  # noqa: B027
        """Raise `InputError`, before any fit, if these simulations must not be ranked."""

    @default_hook
    def hash_for_cache(self) -> Any:
        """Return a value that changes whenever the quantities would, as in `Backend`."""
        return default_digest(self)

    def __add__(self, other: "DerivedQuantities | None") -> "DerivedQuantities":
        return CombinedQuantities([*parts_of(self), *parts_of(other)])


class CombinedQuantities(DerivedQuantities):
    """Several sets of quantities, each of which keeps its own random stream in a run."""

    def __init__(self, parts: Iterable[DerivedQuantities]) -> None:
        self.parts = tuple(parts)
        names = Counter(part.name for part in self.parts if isinstance(part, FunctionQuantity))
        for name in (name for name, uses in names.items() if uses > 1):
            raise name_clash(name, "two derived quantities")
        self.var_attributes = {n: a for p in self.parts for n, a in p.var_attributes.items()}

    def compute(
        self, variables: dict[str, Array], generated: Any, *, rng: np.random.Generator
    ) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for part in self.parts:
            for name, value in part.compute(variables, generated, rng=rng).items():
                if name in values:
                    raise name_clash(name, "two derived quantities")
                values[name] = value
        return values


def derived_quantities(
    functions: Mapping[str, Callable[..., Any]],
    vectorized: bool = False,
    var_attributes: GivenAttributes | None = None,
) -> DerivedQuantities:
    """Make derived quantities from functions.

    A function's parameter names pick its inputs: variables, entries of ``generated``, and
    ``rng``. ``lambda_`` reads ``lambda``, ``**values`` gets everything, and other parameters keep
    their defaults. An array result expands to ``name[0]``, ``name[1]`` and so on.

    Parameters
    ----------
    functions : dict of str to callable
        The quantities by name. Names are free text.
    vectorized : bool, default False
        If false, a function sees one draw at a time. If true, it is called once per fit, and the
        variables and its result have a leading draw axis.
    var_attributes : dict, optional
        Attributes by quantity name, such as ``{"log_lik": "inf_valid"}``.

    Returns
    -------
    DerivedQuantities

    Examples
    --------
    >>> dquants = derived_quantities({"log_lik": lambda y, mu: -0.5 * np.sum((y - mu) ** 2)})
    """
    if not isinstance(functions, Mapping):
        raise InputError(
            f"derived_quantities needs a dict of functions by name, not {describe(functions)}."
        )
    read_attributes(var_attributes, functions)
    return CombinedQuantities(
        FunctionQuantity(name, function, vectorized, var_attributes or {})
        for name, function in functions.items()
    )


class FunctionQuantity(DerivedQuantities):
    """One quantity, computed by one function."""

    def __init__(
        self, name: str, function: Callable[..., Any], vectorized: bool, attributes: GivenAttributes
    ) -> None:
        if not isinstance(name, str) or not callable(function):
            raise InputError(
                f"A derived quantity needs a text name and a function, but {name!r} is "
                f"{describe(function)}. Write it as, for example, lambda mu: mu[0] + mu[1]."
            )
        self.name, self.function, self.vectorized = name, function, vectorized
        self.var_attributes = {name: attributes[name]} if name in attributes else {}
        parameters = inspect.signature(function).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._required = {p.name: p.default is p.empty for p in named}
        self._positional = [p.name for p in named if p.kind is not p.KEYWORD_ONLY]
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.uses_rng = self._takes_all or "rng" in self._required

    def reads(self, variable: str) -> bool:
        """Tell whether the function takes a variable."""
        return self._takes_all or variable in self._required or f"{variable}_" in self._required

    def compute(
        self, variables: dict[str, Array], generated: Any, *, rng: np.random.Generator
    ) -> dict[str, Array]:
        result = self.evaluate(QuantityInputs(variables, generated), rng)[self.name]
        return {self.name: np.asarray(result)}

    def evaluate(self, inputs: QuantityInputs, rng: np.random.Generator) -> dict[str, Any]:
        """Call the function on inputs that other quantities share."""
        varying, fixed = self._arguments(inputs.variables, inputs.entries, rng)
        call = self._call_once if self.vectorized else self._call_per_draw
        try:
            return {self.name: call(inputs, varying, fixed)}
        except Exception as error:
            shapes = {name: inputs.variables[name].shape for name in varying.values()}
            seen = (
                f"vectorized=True it gets all draws at once: {shapes}"
                if self.vectorized
                else f"vectorized=False it gets one draw: { {n: s[1:] for n, s in shapes.items()} }"
            )
            error.add_note(f"This is the derived quantity {self.name!r}. With {seen}.")
            raise

    def _arguments(
        self, variables: Mapping[str, Array], data: Mapping[str, Any], rng: np.random.Generator
    ) -> tuple[dict[str, str], dict[str, Any]]:
        """Return the variable that each varying parameter reads, and the other arguments."""
        varying, fixed = {}, {}
        wanted = self._required
        if self._takes_all:
            wanted = dict.fromkeys(map(str, [*variables, *data, "rng"]), False) | wanted
        for parameter, required in wanted.items():
            name = parameter
            if name not in variables and name not in data and keyword.iskeyword(name[:-1]):
                name = name.removesuffix("_")
            if name in variables:
                if name in data:
                    raise name_clash(name, "a variable and an entry of the data")
                varying[parameter] = name
            elif name in data:
                fixed[parameter] = data[name]
            elif name == "rng":
                fixed[name] = rng
                continue
            elif required:
                raise InputError(
                    f"The derived quantity {self.name!r} takes {parameter!r}, which is not on "
                    f"offer.{suggestion(name, map(str, [*variables, *data]))} Variables in both "
                    f"the truth and the fit: {listing(variables, 50)}. Data: {listing(data, 50)}. "
                    "Also on offer: rng."
                )
            if name == "rng":
                raise name_clash(name, "the random generator and a variable or data entry")
        return varying, fixed

    def _call_once(
        self, inputs: QuantityInputs, varying: dict[str, str], fixed: dict[str, Any]
    ) -> Any:
        arguments = {parameter: inputs.variables[name] for parameter, name in varying.items()}
        for name, value in fixed.items():
            arguments[name] = value if _is_safe(value) else copied(value, arrays=False)
        result = self.function(**arguments)
        if varying or (self.uses_rng and np.shape(result)[:1] == (inputs.n_draws,)):
            return result
        return np.broadcast_to(result, (inputs.n_draws, *np.shape(result)))

    def _call_per_draw(
        self, inputs: QuantityInputs, varying: dict[str, str], fixed: dict[str, Any]
    ) -> Any:
        n = inputs.n_draws
        columns: dict[str, Iterable[Any]] = {p: inputs.draws(name) for p, name in varying.items()}
        for name, value in fixed.items():
            same = repeat(value, n)
            columns[name] = same if _is_safe(value) else map(copied, same, repeat(False))
        names = self._positional[: len(columns)]
        if columns and columns.keys() == set(names):  # the quickest way to call a function
            results = list(map(self.function, *(columns[name] for name in names)))
        else:
            rows = zip(range(n), *columns.values(), strict=True)
            results = [self.function(**dict(zip(columns, row, strict=True))) for _, *row in rows]
        if results[0] is None:
            raise InputError(f"The derived quantity {self.name!r} returned None: add a return.")
        return results


def _is_safe(value: Any) -> bool:
    """Tell whether calls can share an argument, with no write in one reaching the next."""
    if isinstance(value, np.ndarray):
        return not value.flags.writeable
    return isinstance(value, (*IMMUTABLE, np.random.Generator))


def parts_of(dquants: object) -> tuple[DerivedQuantities, ...]:
    """Return the separately computed parts of what a user gave as ``dquants``."""
    if dquants is None:
        return ()
    if isinstance(dquants, CombinedQuantities):
        return dquants.parts
    if isinstance(dquants, DerivedQuantities):
        return (dquants,)
    raise InputError(
        f"dquants must be DerivedQuantities, not {describe(dquants)}. "
        "Make them with derived_quantities({name: function}), and combine them with +."
    )


def name_clash(name: str, things: str) -> InputError:
    """Return the error for a name that is used twice."""
    return InputError(f"The name {name!r} is ambiguous: it is used for {things}. Rename one.")
