"""Models that a user's function builds from each dataset, compiled once for each distinct graph."""

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Any, Generic, TypeVar

import pymc as pm
import pytensor

import sbcframe as sbc

from ..common import CompilesLazily, compile_key, unused_entries
from .graphs import Arrays, graph_config
from .hashing import model_structure
from .model import ModelSnapshot, data_of
from .rebuilding import with_constants_as_data, without_named_axes

Compiled = TypeVar("Compiled")
Result = TypeVar("Result")

_GRAPHS_KEPT = 32


class ModelFunction:
    """The user's function, with the settings under which it is called."""

    def __init__(self, function: Callable[[Any], Any], deterministics: Collection[str] | None):
        try:
            inspect.signature(function).bind(None)
        except TypeError as error:
            raise sbc.InputError(
                "A function that builds the model must take one dataset, as in "
                f"build_model(generated), but it has the parameters {inspect.signature(function)}."
            ) from error
        self.function, self.deterministics = function, deterministics
        self.float_type = pytensor.config.floatX

    def __call__(self, generated: Any) -> tuple[Any, str]:
        """Return the model of a dataset, and the entries that the function did not look up."""
        given = WatchedData(generated) if isinstance(generated, dict) else generated
        model = self.function(given)
        if not isinstance(model, pm.Model):
            raise sbc.InputError(
                f"The function must return a pymc.Model, not {type(model).__name__}. End it with "
                "return model."
            )
        read = given.read if isinstance(given, WatchedData) else list(generated)
        return without_named_axes(model), unused_entries(list(generated), read)

    def config(self) -> AbstractContextManager[None]:
        """Build, compile and run graphs as the process that made the backend would."""
        return graph_config(self.float_type)

    def hash_for_cache(self) -> dict[str, Any]:
        return {
            "model function": self.function,
            "deterministics": self.deterministics,
            "floatX": self.float_type,
            "PyMC version": pm.__version__,
            "PyTensor version": pytensor.__version__,
        }


class BuiltModels(CompilesLazily, Generic[Compiled]):
    """Keeps what `make` returns for a model, to share among models that differ only in data.

    Which constants become data depends on the model alone, and never on the datasets before, so
    that a fit is the same in every process.
    """

    def __init__(self, function: ModelFunction, make: Callable[[ModelSnapshot], Compiled]) -> None:
        self.function, self._make = function, make

    def apply(
        self, generated: Any, action: Callable[[Compiled, Arrays], Result]
    ) -> tuple[Result, str]:
        """Build a dataset's model. Return ``action(compiled, data)`` and the unused entries."""
        with self.function.config():
            model, unused = self.function(generated)
            for any_size in True, False:
                # Some ops need a constant or a fixed length. A fault of the model recurs below.
                with suppress(Exception):
                    general = with_constants_as_data(model, any_size=any_size)
                    return action(self._compiled_for(general), data_of(general)), unused
            return action(self._compiled_for(model), data_of(model)), unused

    def _compiled_for(self, model: Any) -> Compiled:
        snapshot = ModelSnapshot(model, self.function.deterministics)
        # The log density's graph has whatever a custom density or a transform holds in a closure.
        key = compile_key(model_structure(snapshot.model))
        compiled = self._kept.pop(key) if key in self._kept else self._make(snapshot)
        self._kept[key] = compiled
        if len(self._kept) > _GRAPHS_KEPT:
            del self._kept[next(iter(self._kept))]
        return compiled

    @cached_property
    def _kept(self) -> dict[str, Compiled]:
        return {}


class WatchedData(dict[str, Any]):
    """A dataset that notes which entries are looked up. Going through its values reads them all."""

    def __init__(self, entries: Any) -> None:
        super().__init__(entries)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        """Make ``**data`` and ``dict(data)`` look each entry up, which they skip for a dict."""
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)

    def pop(self, name: str, *default: Any) -> Any:
        self.read.add(name)
        return super().pop(name, *default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().setdefault(name, default)

    def items(self) -> Any:
        self.read.update(self)
        return super().items()

    def values(self) -> Any:
        self.read.update(self)
        return super().values()

    def __reduce__(self) -> Any:
        return dict, (dict(self),)
