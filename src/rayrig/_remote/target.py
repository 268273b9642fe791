"""For `rayrig init`: from the facts of a site to a target in the project's settings."""

import json
import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.settings import file as settings_file
from rayrig._packages.requirements import USUAL_NAMES
from rayrig._remote.survey import Facts

Choose = Callable[[str, Mapping[str, str]], str]  # one of the names, which come with a description and the best first


class Line(NamedTuple):
    """One setting, and the reason for it."""

    name: str
    value: Any
    comment: str = ""


class _Known(NamedTuple):
    """What one site's documentation recommends for its GPU nodes."""

    partition: str
    setup: list[str]
    lines: list[Line]


_MI250X_NODE = [
    Line("cpus", 56, "the system keeps 8 of the 64 cores"),
    Line("interface", "hsn0"),
    Line("bind_cores", True),
]
_KNOWN = {
    "lumi": _Known(
        "standard-g",
        ["module use /appl/local/laifs/modules", "module load lumi-aif-singularity-bindings"],
        [*_MI250X_NODE, Line("memory", "480G")],
    ),
    "frontier": _Known(
        "batch",
        ["module load PrgEnv-gnu rocm craype-accel-amd-gfx90a", "module load rccl-net-plugin"],
        [*_MI250X_NODE, Line("gpus", 8), Line("sbatch", ["--network=disable_rdzv_get"], "for RCCL's plug-in")],
    ),
}


def lines_for(site: Facts, host: str | None, folder: Path, choose: Choose) -> list[Line]:
    """`choose` is asked only where the site has several answers."""
    known = _KNOWN.get(site.cluster or "", _Known("", [], []))
    lines = [Line("via", host)] if host else []
    lines += [Line("on", site.scheduler)] if site.scheduler != "here" or not host else []
    account = _one("account", dict.fromkeys(site.accounts, ""), choose)
    lines += [Line("account", account)] if account else []
    ranked = sorted(site.partitions, key=lambda it: (it.name != known.partition, not it.is_default, -it.nodes))
    fitting = [it for it in ranked if it.name == known.partition] or [it for it in ranked if it.gpus] or ranked
    name = _one("partition", {it.name: str(it) for it in fitting}, choose)
    if partition := next((it for it in fitting if it.name == name), None):
        lines.append(Line("partition", name, str(partition)))
        lines += [Line("gpus", partition.gpus, "of each node; --gpus asks for fewer")] if partition.gpus else []
    lines += [it for it in known.lines if it.name not in {line.name for line in lines}]
    scratch = site.scratch.get(account or "") or site.scratch.get("")
    if setup := [*known.setup, *([f"export RAYRIG_HOME={shlex.quote(scratch)}"] if scratch else [])]:
        lines.append(Line("setup", setup, "RAYRIG_HOME holds code, packages and results" if scratch else ""))
    if site.image and site.cluster == "lumi":
        lines.append(Line("wrap", f"singularity run {site.image}", "the site's PyTorch, with RCCL's plug-in"))
    if found := next((it for it in USUAL_NAMES if (folder / it).is_file()), None):
        lines.append(Line("requirements", found, "built there, once for each content"))
    return lines


def file_for(name: str, folder: Path) -> Path:
    """The project's settings file, which need not exist yet. Raises if any file has that target."""
    found = settings_file.find_files(os.environ, folder)
    if taken := next((it for it in found if name in it.targets), None):
        raise RayrigError(
            f"{taken.path} has a target {name} already", "Choose another with --name.", status=USAGE_STATUS
        )
    own = (
        it.path
        for it in reversed(found)
        if it.path.parent in (folder, *folder.parents) or "RAYRIG_SETTINGS" in os.environ
    )
    return next(own, folder / "rayrig.toml")


def append(path: Path, name: str, lines: list[Line]) -> str:
    """Add the target to the file, which otherwise stays as it is. Returns the added text."""
    table = f"{'tool.rayrig.' * (path.name == 'pyproject.toml')}targets.{name}"
    text = "".join(
        [f"[{table}]\n", *(f"{it.name} = {_toml(it.value)}{it.comment and f'  # {it.comment}'}\n" for it in lines)]
    )
    before = path.read_bytes() if path.exists() else b""
    encoding = re.sub(r"-sig$", "", json.detect_encoding(before))
    added = ("\n" if before else f"version = {settings_file.FORMAT_VERSION}\n\n") + text
    if encoding != "utf-8" or not settings_file.is_toml(before.decode("utf-8-sig") + added):
        raise RayrigError(f"cannot add a table to {path}", f"Write this into it yourself:\n{text}")
    with path.open("ab") as file:
        file.write(added.replace("\n", "\r\n" if b"\r\n" in before else "\n").encode())
    return text


def _one(what: str, choices: Mapping[str, str], choose: Choose) -> str | None:
    return choose(what, choices) if len(choices) > 1 else next(iter(choices), None)


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too."""
    if isinstance(value, list) and len(value) > 1:
        return "".join(["[\n", *(f"    {_toml(it)},\n" for it in value), "]"])
    return json.dumps(value, ensure_ascii=False)
