"""Parameter records. Each parameter is declared once; options and controls derive from the declaration."""

import dataclasses
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from arthroquant.errors import InputError


@dataclass(frozen=True)
class Declaration:
    """What a user needs to know to set one parameter. Its type is that of the default."""

    default: bool | int | float | str
    help: str
    unit: str = ""
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()

    def checked(self, name: str, value: Any) -> Any:
        """Return `value` in the declared type, or raise `InputError`."""
        kind = type(self.default)
        accepted: Any = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
        if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
            raise InputError(f"{name} must be of type {kind.__name__}; found {value!r}.")
        if self.choices and value not in self.choices:
            raise InputError(f"{name} must be one of {', '.join(self.choices)}; found {value!r}.")
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise InputError(f"{name} must lie between {self.limits[0]:g} and {self.limits[1]:g}; found {value!r}.")
        return kind(value)


def parameter[Value: (bool, int, float, str)](
    default: Value,
    help: str,
    *,
    unit: str = "",
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
) -> Value:
    """Declare a field of a `Parameters` record."""
    declaration = Declaration(default, help, unit, limits, choices)
    return dataclasses.field(default=default, metadata={"declaration": declaration})


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """A frozen record whose values are checked against their declarations."""

    def __post_init__(self) -> None:
        for name, declaration in self.declarations().items():
            object.__setattr__(self, name, declaration.checked(name, getattr(self, name)))

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        return {field.name: field.metadata["declaration"] for field in dataclasses.fields(cls)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        if unknown := sorted(set(values) - set(cls.declarations())):
            raise InputError(f"Unknown parameter {', '.join(unknown)}. Known: {', '.join(cls.declarations())}.")
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
