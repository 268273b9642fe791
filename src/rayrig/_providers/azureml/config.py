"""Which workspace is meant: from settings, a config.json, or the job that we are in."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.settings import Settings

LARGEST_FILE = 1 << 20
_KEYS = ("subscription_id", "resource_group", "workspace_name")
_FLAGS = ("--subscription", "--resource-group", "--workspace")
_VARIABLES = ("AZUREML_ARM_SUBSCRIPTION", "AZUREML_ARM_RESOURCEGROUP", "AZUREML_ARM_WORKSPACE_NAME")
_PLACES = ("config.json", ".azureml/config.json", "aml_config/config.json")
_PART = r"[\w.()-]+"
_ID = "/subscriptions/{}/resourceGroups/{}/providers/Microsoft.MachineLearningServices/workspaces/{}"
_ID_PATTERN = re.compile(_ID.format(*[f"({_PART})"] * 3) + "/?", re.IGNORECASE)
_MARKS = re.compile(r"workspace_name|microsoft\.machinelearningservices", re.IGNORECASE)


class Address(NamedTuple):
    """The names that identify a workspace."""

    subscription: str
    group: str
    name: str

    @property
    def id(self) -> str:
        return _ID.format(*self)


def from_id(text: str) -> Address | None:
    match = _ID_PATTERN.fullmatch(text.strip())
    return Address(*match.groups()) if match else None


def locate(settings: Settings, environ: Mapping[str, str], folder: Path) -> Address:
    """Each of the three settings wins over the same part of what is found."""
    named = settings.workspace or ""
    found = from_id(named)
    if not found and ("/" in named or named.lower().endswith(".json")):
        found = _read(_named_file(Path(named).expanduser()))
    elif not found and named and not re.fullmatch(_PART, named):
        raise RayrigError(f"{named!r} is not a workspace's name", status=USAGE_STATUS)
    given = (settings.subscription, settings.resource_group, None if found else named)
    if not found and not all(given):
        nearest = next(_configs(folder), None)
        found = _read(nearest) if nearest else Address(*(environ.get(name, "") for name in _VARIABLES))
    address = Address(*(ours or (found[index] if found else "") for index, ours in enumerate(given)))
    if missing := [flag for flag, part in zip(_FLAGS, address, strict=True) if not part]:
        raise RayrigError(
            f"there is no Azure ML config.json in or above {folder}",
            f"Download it from the workspace's page in the portal, or give {', '.join(missing)}.",
            status=USAGE_STATUS,
        )
    return address


def _named_file(path: Path) -> Path:
    return next((path / place for place in _PLACES if os.path.isfile(path / place)), path)


def _configs(folder: Path) -> Iterator[Path]:
    """Models and many tools have a config.json too."""
    for path in (parent / place for parent in (folder, *folder.parents) for place in _PLACES):
        if os.access(path, os.R_OK) and path.is_file() and _is_of_a_workspace(_bytes_of(path)):
            yield path


def _is_of_a_workspace(data: bytes) -> bool:
    return bool(_MARKS.search(data.decode(json.detect_encoding(data), errors="replace")))


def _bytes_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise _refusal(path, f"cannot be read: {error.strerror}") from None


def _read(path: Path) -> Address:
    if len(data := _bytes_of(path)) > LARGEST_FILE:
        raise _refusal(path, "is larger than 1 MiB")
    try:
        table = json.loads(data)  # which detects the encoding
    except ValueError as error:
        raise _refusal(path, f"is not valid JSON: {error}") from None
    except RecursionError:
        raise _refusal(path, "is nested too deeply") from None
    values = {key.strip().lower(): value for key, value in table.items()} if isinstance(table, dict) else {}
    if scope := from_id(str(values.get("scope"))):  # as SDK v1 writes it
        return scope
    for key in _KEYS:
        if not (isinstance(values.get(key), str) and re.fullmatch(_PART, values[key].strip())):
            raise _refusal(path, f"has no usable {key}")
    return Address(*(values[key].strip() for key in _KEYS))


def _refusal(path: Path, problem: str) -> RayrigError:
    return RayrigError(f"the workspace file {path} {problem}", status=USAGE_STATUS)
