"""Reading a file of requirements: its kind, and all that decides what it builds."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from rayrig._base.errors import USAGE_STATUS, RayrigError, did_you_mean
from rayrig._base.units import MIB

Kind = Literal["uv", "conda", "pip"]
USUAL_NAMES = ("uv.lock", "requirements.txt", "environment.yml", "environment.yaml")
_LARGEST = 32 * MIB
_INCLUDED = re.compile(r"\s*(?:- +)?(?:-[rc]|--(?:requirement|constraint))[ =]*(\S+)")
_LOCAL = re.compile(r"""(?:^|[\s"'=:])(\.{0,2}/[^\s"'\[]*|\.(?![^\s\[])|[^\s"':]+\.(?:whl|tar\.gz))""")
_FIRST_ARGUMENT = re.compile(r"""^(?:- +)?(?:-[\w-]+[ =]+)?["']?([\w.][^\s"'\[]*)""")  # as in `-e libs/own`
_FINDS_LINKS = re.compile(r"(?:- +)?(?:-f|--find-links)\b")
_LISTS = re.compile(r"[\w./-]+\.(?:txt|in)\b")  # from which a project may read its dependencies


def kind_of(path: Path) -> Kind:
    if not path.exists() or path.is_dir():
        hint = did_you_mean(path.name, os.listdir(path.parent)) if path.parent.is_dir() else ""
        raise RayrigError(f"--requirements names {path}, and there is no such file", hint, status=USAGE_STATUS)
    if path.suffix == ".lock" and path.name != "uv.lock":
        remedy = "Export it as a requirements.txt."
        raise RayrigError(f"--requirements cannot read {path.name}", remedy, status=USAGE_STATUS)
    return "uv" if path.name == "uv.lock" else "conda" if path.suffix.lower() in (".yml", ".yaml") else "pip"


def text_of(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_LARGEST + 1)
    if len(data) > _LARGEST:
        raise RayrigError(f"{path} is larger than 32 MiB", status=USAGE_STATUS)
    return data.decode(json.detect_encoding(data), errors="replace")  # PowerShell's `pip freeze >` writes UTF-16


def lines_of(path: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, str]]:
    """Without comments, and with the lines of each file that it includes. Each comes with its own file."""
    if (path := path.resolve()) in above:
        raise RayrigError(f"{path} includes itself", status=USAGE_STATUS)
    kind_of(path)
    for line in re.sub(r"\\\r?\n", " ", text_of(path)).splitlines():
        if line := re.sub(r"(^|\s)#.*", "", line).strip():
            included = _INCLUDED.fullmatch(line)
            is_followed = included and "://" not in included[1]
            yield from (
                lines_of(path.parent / included[1], (*above, path)) if included and is_followed else [(path, line)]
            )


def digest(path: Path) -> str:
    """Of its lines, of the local wheels that they name, and of what the local projects there depend on."""
    whole = hashlib.sha256()
    for source, line in lines_of(path):
        whole.update(f"{line}\n".encode())
        for name in (*_LOCAL.findall(line), *_FIRST_ARGUMENT.findall(line)):
            for folder in (Path.cwd(), source.parent):
                for file in _inputs(folder / name, is_an_index=bool(_FINDS_LINKS.match(line))):
                    whole.update(file.read_bytes())
    if path.name == "pyproject.toml" or (path.name == "uv.lock" and path.with_name("pyproject.toml").exists()):
        whole.update(
            re.sub(r"(?ms)^\[tool\.rayrig.*?(?=^\[|\Z)", "", text_of(path.with_name("pyproject.toml"))).encode()
        )
    return whole.hexdigest()


def _inputs(local: Path, *, is_an_index: bool) -> Iterator[Path]:
    """The files that decide what a local path installs: a wheel, a folder of wheels, or a project's dependencies."""
    if not os.path.isdir(local):
        found = [local]
    elif is_an_index:
        found = sorted([*local.glob("*.whl"), *local.glob("*.tar.gz")])
    else:
        found = [it for it in map(local.joinpath, ("pyproject.toml", "setup.py", "setup.cfg")) if os.path.isfile(it)]
        found += [local / name for it in found for name in _LISTS.findall(text_of(it))]
    return filter(os.path.isfile, found)
