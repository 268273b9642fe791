"""Merging settings: what was given wins over RAYRIG_*, over a named target, over the files."""

import dataclasses
import os
import shlex
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from rayrig._base.errors import USAGE_STATUS, RayrigError, did_you_mean
from rayrig._base.say import warn
from rayrig._base.settings import kinds
from rayrig._base.settings.fields import Settings
from rayrig._base.settings.file import SettingsFile, find_files
from rayrig._base.settings.option import LAUNCHERS, Option, chosen, options_of
from rayrig._base.settings.retired import REQUEUE_IS_GONE
from rayrig._base.units import count, format_duration

_OPTIONS = options_of(Settings)
_OTHER_VARIABLES = {f"RAYRIG_{it}" for it in ("HOME", "SETTINGS", "SECRET", "SYSROOT", "ATTEMPT", "RUN", "DEBUG")}
_FIND_THE_FAR_RAYRIG = ("setup", "python")


def resolve(
    given: Mapping[str, Any],
    verb: str | None = None,
    *,
    only: Collection[str] = (),
    as_flags: bool = False,
    given_only: bool = False,
    may_go_via: bool = False,
    environ: Mapping[str, str] = os.environ,
    folder: Path | None = None,
) -> Settings:
    """Settings from flags or Python arguments, where None means "not given", and all that lies below.

    With a verb, those outside their scope keep their defaults. Files and variables serve many commands,
    so only what was given is warned of. With `only`, no other setting is even read. A verb that cannot be
    done from another host refuses `via`.
    """
    files = [] if given_only else find_files(environ, folder or _working_folder())
    if only:
        files = [file.with_only({*only, "on"}) for file in files]
        environ = {it.variable: environ.get(it.variable, "") for it in map(_OPTIONS.__getitem__, only)}
    defaults = [_from_file(file.values, file.path) for file in files]
    present = {name: value for name, value in given.items() if value is not None or name not in _OPTIONS}

    def label(option: Option) -> str:
        return option.flag if as_flags else option.name

    overrides = [_from_variables({} if given_only else environ), _parsed(present, label, "")]
    asked = _merged(*defaults, *overrides).get("on", "here").lower()
    target = _target(asked, files)
    values = _merged(*defaults, target, *overrides) | {"on": target["on"]}
    if replaced := [it for it in target.get("setup", ()) if "setup" in present and it not in values["setup"]]:
        warn(f"{label(_OPTIONS['setup'])} replaces {count(len(replaced), 'line')} of setup in the target {asked}")
    if values.get("hosts") and not any("on" in layer for layer in (*defaults, *overrides)):
        values["on"] = "ssh"
    if verb and values.get("via") == "here":
        del values["via"]
    if verb and values.get("via") and not may_go_via:
        via = label(_OPTIONS["via"])
        problem = f"this cannot be done with {via} {values['via']}; `rayrig run`, `up` and `exec` can"
        raise _refusal(problem, f"Do it on that host, or set {via} to `here` for this machine.")
    scoped = [name for name in values if not (values.get("via") and name in _FIND_THE_FAR_RAYRIG)]
    unused = {name: why for name in scoped if verb and (why := _OPTIONS[name].why_unused(verb, values))}
    for name, why in unused.items():
        if values.pop(name) != _OPTIONS[name].default and name in present:
            warn(f"{label(_OPTIONS[name])} has no effect {why}")
    settings = _checked(Settings(**values))
    return settings if verb and settings.via else with_absolute_paths(settings)


def with_absolute_paths(settings: Settings) -> Settings:
    """By this host's working folder and home."""
    paths = {name: value for name, value in chosen(settings).items() if _OPTIONS[name].kind is kinds.PATH}
    absolute: dict[str, Any] = {name: os.path.abspath(os.path.expanduser(path)) for name, path in paths.items()}
    return dataclasses.replace(settings, **absolute)


def _working_folder() -> Path:
    try:
        return Path.cwd()
    except OSError:
        raise RayrigError("the current folder no longer exists", "Change to another one.") from None


def _merged(*layers: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            values[name] = {**values.get(name, {}), **value} if isinstance(value, dict) else value
    return values


def _parsed(values: Mapping[str, Any], label: Callable[[Option], str], where: str) -> dict[str, Any]:
    parsed = {}
    for name, value in values.items():
        if name not in _OPTIONS:
            raise _refusal(
                f"unknown setting {name!r}{where}",
                REQUEUE_IS_GONE if name == "requeue" else did_you_mean(name, _OPTIONS),
            )
        try:
            parsed[name] = _OPTIONS[name].kind.parse(value)
        except ValueError as error:
            shown = "" if name == "env" else f" {repr(value)[:80]}"
            raise _refusal(f"bad {label(_OPTIONS[name])}{shown}{where}: {error}") from None
    return parsed


def _from_file(values: Mapping[str, Any], path: Path) -> dict[str, Any]:
    parsed = _parsed(values, lambda option: option.name, f" in {path}")
    for name, value in values.items():
        if type(value) in (int, float) and _OPTIONS[name].kind.metavar == "DURATION":  # Slurm would read minutes
            warn(f'{name} = {value} in {path} is in seconds; write it with its unit, as in "{format_duration(value)}"')
    return parsed


def _from_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    known = {option.variable: option for option in _OPTIONS.values()}
    values: dict[str, Any] = {}
    for variable, value in environ.items():
        if not variable.startswith("RAYRIG_") or variable in _OTHER_VARIABLES or not value.strip():
            continue
        if variable == "RAYRIG_REQUEUE":
            raise _refusal(f"{variable}: {REQUEUE_IS_GONE}")
        if variable not in known:
            warn(f"{variable} is not a setting. {did_you_mean(variable, known)}".strip())
        elif known[variable].kind.shape == "repeated":
            values[known[variable].name] = _words(value, variable)
        else:
            values[known[variable].name] = value
    return _parsed(values, lambda option: option.variable, "")


def _target(name: str, files: list[SettingsFile]) -> dict[str, Any]:
    """The settings of a named target. One named after a launcher holds that launcher's defaults."""
    values = _merged(*(_from_file(file.targets[name], file.path) for file in files if name in file.targets))
    if name in LAUNCHERS:
        return values | {"on": name}
    known = [*LAUNCHERS, *(target for file in files for target in file.targets)]
    if name not in known:
        raise _refusal(f"unknown target {name!r}", f"There are: {', '.join(known)}. {did_you_mean(name, known)}")
    launcher = values.get("on", "ssh" if values.get("hosts") else "here").lower()
    if launcher not in LAUNCHERS:
        raise _refusal(f"target {name!r} has on = {launcher!r}", f"Use one of: {', '.join(LAUNCHERS)}.")
    return values | {"on": launcher}


def _checked(settings: Settings) -> Settings:
    if settings.min_nodes and settings.nodes and settings.min_nodes > settings.nodes:
        raise _refusal(f"--min-nodes {settings.min_nodes} is more than --nodes {settings.nodes}")
    if settings.max_nodes and settings.max_nodes < (fewest := settings.nodes or settings.min_nodes or 1):
        raise _refusal(f"--max-nodes {settings.max_nodes} is less than the {fewest} nodes that the cluster starts with")
    if settings.object_store and settings.memory and settings.object_store >= settings.memory:
        raise _refusal("--object-store is a part of --memory, so it must be smaller")
    _words(settings.wrap or "", "--wrap")
    return settings


def _words(text: str, label: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise _refusal(f"bad {label}: {str(error).lower()}") from None


def _refusal(message: str, remedy: str = "") -> RayrigError:
    return RayrigError(message, remedy.strip(), status=USAGE_STATUS)
