"""Finding and reading rayrig.toml, or [tool.rayrig] in pyproject.toml."""

import io
import json
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.settings.retired import migrated

FORMAT_VERSION = 1
LARGEST_FILE = 1 << 20
DEEPEST_KEY = 16  # the parser's time and memory grow with the square of a key's parts
_TOO_DEEP = re.compile(rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{DEEPEST_KEY}}}""")


class SettingsFile(NamedTuple):
    """The values and named targets of one settings file."""

    path: Path
    values: dict[str, Any]
    targets: dict[str, dict[str, Any]]

    def with_only(self, names: Collection[str]) -> "SettingsFile":
        def picked(values: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in values.items() if name in names}

        return SettingsFile(self.path, picked(self.values), {name: picked(it) for name, it in self.targets.items()})


def find_files(environ: Mapping[str, str], folder: Path) -> list[SettingsFile]:
    """The user's own file, then the project's, which overrides it."""
    config = Path(environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    personal = config / "rayrig" / "rayrig.toml"
    files = [_read(personal) if os.path.isfile(personal) else None]
    if named := environ.get("RAYRIG_SETTINGS"):
        files.append(_read(Path(named)))
    else:
        files.append(next(filter(None, map(_read, _candidates(folder))), None))
    return [file for file in files if file]


def sets_env(path: Path) -> bool:
    """Whether these settings hold values of `env`, which may be secrets. Of a broken file, nobody knows."""
    try:
        file = _read(path)
    except RayrigError:
        return True
    return bool(
        file and any(values.get("env") or values.get("notify") for values in (file.values, *file.targets.values()))
    )


def is_toml(text: str) -> bool:
    try:
        _parse(text, Path())
    except RayrigError:
        return False
    return True


def _candidates(folder: Path) -> Iterator[Path]:
    for place in (folder, *folder.parents):
        for name in ("rayrig.toml", "pyproject.toml"):
            path = place / name
            if os.path.isfile(path) and not _planted(path):
                yield path


def _planted(path: Path) -> bool:
    """Settings can run commands, so a stranger's file in a folder such as /tmp does not count."""
    return bool(path.parent.stat().st_mode & 0o002) and path.stat().st_uid not in (0, os.getuid())


def _read(path: Path) -> SettingsFile | None:
    text = _text_of(path)
    if path.name != "pyproject.toml":
        table = _parse(text, path)
    elif "rayrig" not in text or (table := _parse(text, path).get("tool", {}).get("rayrig")) is None:
        return None
    values = _normalised(table, path)
    version = values.pop("version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise _refusal(path, f"is of version {version!r}, and this rayrig reads version {FORMAT_VERSION}")
    targets = values.pop("targets", {})
    if not isinstance(targets, dict):
        raise _refusal(path, "has `targets`, which must be tables such as [targets.lumi]")
    return SettingsFile(path, values, {name.lower(): _normalised(t, path) for name, t in targets.items()})


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise _refusal(path, f"cannot be read: {error.strerror}") from None
    if len(data) > LARGEST_FILE:
        raise _refusal(path, "is larger than 1 MiB")
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError:
        raise _refusal(path, "is not UTF-8 text") from None


def _parse(text: str, path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    if _TOO_DEEP.search(text):
        raise _refusal(path, f"is nested too deeply: a key can have {DEEPEST_KEY} parts")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise _refusal(path, f"is not valid TOML: {error}") from None
    except RecursionError:
        raise _refusal(path, "is nested too deeply") from None


def _normalised(table: object, path: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise _refusal(path, f"has {table!r} where a table of settings belongs")
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in values:
            raise _refusal(path, f"sets {name} twice")
        values[name] = value
    try:
        return migrated(values)
    except ValueError as error:
        raise _refusal(path, f"has a bad requeue: {error}") from None


def _refusal(path: Path, problem: str) -> RayrigError:
    return RayrigError(f"the settings file {path} {problem}", status=USAGE_STATUS)
