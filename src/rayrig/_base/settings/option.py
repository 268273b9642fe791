"""How a setting is declared: once, as a dataclass field that knows its parser, its help and its scope."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

Shape = Literal["single", "switch", "repeated"]
VERBS = ("run", "up", "join")  # a cluster that a program asks for counts as `up`
BATCH = ("slurm", "pbs", "sge")  # their jobs share the files of the host that submits them
LAUNCHERS = ("here", *BATCH, "ssh", "azureml")


class Kind(NamedTuple):
    """A type of value. `parse` takes text or a native value and raises ValueError; `show` undoes it."""

    metavar: str
    parse: Callable[[Any], Any]
    shape: Shape = "single"
    show: Callable[[Any], Iterable[str]] = lambda value: [str(value)]
    choices: tuple[str, ...] = ()


class Scope(NamedTuple):
    """Where a setting has an effect."""

    verbs: tuple[str, ...] = VERBS
    on: tuple[str, ...] = LAUNCHERS
    needs: str | None = None  # another setting or `on=NAME`, or one of several with spaces between


EVERYWHERE = Scope()


class Option(NamedTuple):
    """The declaration of one setting."""

    name: str
    kind: Kind
    group: str
    help: str
    default: Any
    scope: Scope

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "RAYRIG_" + self.name.upper()

    def why_unused(self, verb: str, values: Mapping[str, Any]) -> str | None:
        """What completes "has no effect ..." among these settings."""
        if verb not in self.scope.verbs:
            return f"with `rayrig {verb}`"
        if values["on"] not in self.scope.on:
            where = "here" if values["on"] == "here" else f"with --on {values['on']}"
            return f"{where}; it is for --on {' or '.join(self.scope.on)}"
        needed = (self.scope.needs or "").split()
        if needed and not any(map(values.get, needed)) and f"on={values['on']}" not in needed:
            return "without " + " or ".join(f"--{name.replace('_', '-')}" for name in needed)
        return None


def option(kind: Kind, group: str, help: str, default: Any = None, *, scope: Scope = EVERYWHERE) -> Any:
    metadata = {"option": (kind, group, help, default, scope)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def options_of(settings: Any) -> dict[str, Option]:
    return {field.name: Option(field.name, *field.metadata["option"]) for field in dataclasses.fields(settings)}


def chosen(settings: Any) -> dict[str, Any]:
    """The settings that differ from their defaults."""
    values = ((it, getattr(settings, it.name)) for it in options_of(settings).values())
    return {declared.name: value for declared, value in values if value != declared.default}


def to_flags(settings: Any) -> list[str]:
    """The flags that would give these settings again."""
    flags: list[str] = []
    options = options_of(settings)
    for name, value in chosen(settings).items():
        declared = options[name]
        if declared.kind.shape == "switch":
            flags.append(declared.flag if value else f"--no-{declared.flag[2:]}")
        else:
            flags += [f"{declared.flag}={text}" for text in declared.kind.show(value)]
    return flags
