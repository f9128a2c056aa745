"""Copying, pickling and hashing objects that hold compiled JAX code."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import jax

from ..common import CompilesLazily

_REVISION = 1


@dataclass(frozen=True)
class JaxSettings:
    """Those of JAX's settings that change results."""

    enable_x64: bool
    threefry_partitionable: bool
    default_matmul_precision: str | None

    @classmethod
    def current(cls) -> "JaxSettings":
        """Read the settings in force."""
        return cls(*(getattr(jax.config, f"jax_{field.name}") for field in fields(cls)))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the settings in force, for this block and thread only."""
        with (
            jax.enable_x64(self.enable_x64),
            jax.threefry_partitionable(self.threefry_partitionable),
            jax.default_matmul_precision(self.default_matmul_precision),
        ):
            yield


class JaxState(CompilesLazily):
    """A base for objects that keep compiled code in a `cached_property`.

    The object that the user made follows the current JAX settings. A copy keeps the settings under
    which it was copied, so that workers use them too. Setting an attribute discards compiled code.
    """

    _kept_settings: JaxSettings | None = None

    @property
    def jax_settings(self) -> JaxSettings:
        """The settings to compile and run under."""
        return self._kept_settings or JaxSettings.current()

    def _attributes(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_kept_settings"}

    def __setattr__(self, name: str, value: Any) -> None:
        for compiled in vars(self).keys() - super().__getstate__().keys():
            del vars(self)[compiled]
        super().__setattr__(name, value)

    def __getstate__(self) -> tuple[Any, JaxSettings, dict[str, Any]]:
        return _WhileLoading(self.jax_settings), self.jax_settings, self._attributes()

    def __setstate__(self, state: tuple[ExitStack, JaxSettings, dict[str, Any]]) -> None:
        loading, settings, attributes = state
        loading.close()
        vars(self).update(attributes, _kept_settings=settings)

    def hash_for_cache(self) -> Any:
        """Return all that the results depend on. Libraries count by their versions."""
        return {
            **self._attributes(),
            "class": type(self),
            "JAX": jax.__version__,
            "JAX settings": dict(vars(self.jax_settings)),
            "revision": _REVISION,
        }


class _WhileLoading(NamedTuple):
    """Applies the settings while the attributes are unpickled, so float64 arrays stay float64."""

    settings: JaxSettings

    def __reduce__(self) -> tuple[Any, ...]:
        return _entered, (self.settings,)


def _entered(settings: JaxSettings) -> ExitStack:
    stack = ExitStack()
    stack.enter_context(settings.applied())
    return stack
