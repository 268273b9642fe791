"""How a setting is declared: once, as a dataclass field that knows its parser and its help."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

Shape = Literal["single", "switch", "repeated"]


class Kind(NamedTuple):
    """A type of value. `parse` takes text or a native value and raises ValueError; `show` undoes it."""

    metavar: str
    parse: Callable[[Any], Any]
    shape: Shape = "single"
    show: Callable[[Any], Iterable[str]] = lambda value: [str(value)]
    choices: tuple[str, ...] = ()


class Option(NamedTuple):
    name: str
    kind: Kind
    group: str
    help: str
    default: Any

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "RAYRIG_" + self.name.upper()


def option(kind: Kind, group: str, help: str, default: Any = None) -> Any:
    metadata = {"option": (kind, group, help, default)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def options_of(settings: Any) -> dict[str, Option]:
    return {field.name: Option(field.name, *field.metadata["option"]) for field in dataclasses.fields(settings)}


def to_flags(settings: Any, without: Iterable[str] = ()) -> list[str]:
    """The flags that would give these settings again, for a job script."""
    flags: list[str] = []
    left_out = set(without)
    for name, declared in options_of(settings).items():
        value = getattr(settings, name)
        if name in left_out or value == declared.default:
            continue
        if declared.kind.shape == "switch":
            flags.append(declared.flag if value else f"--no-{declared.flag[2:]}")
        else:
            flags += [f"{declared.flag}={text}" for text in declared.kind.show(value)]
    return flags
