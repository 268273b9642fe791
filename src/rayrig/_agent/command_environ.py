"""The variables that a command starts with, and the note by which its `ray.init()` tells what has changed since."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from rayrig._base.environ import Changes, changed
from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._providers import allocation
from rayrig._ray.hooks import script_masks, variables
from rayrig._ray.hooks.standing import Standing
from rayrig._ray.hooks.this_node import COMMAND, MASKS, with_boot
from rayrig._ray.interpreter import Python
from rayrig._run.agent_spec import AgentSpec
from rayrig._transport.folder import shipping
from rayrig._transport.stdio.shells import CHANGED_BY_SETUP
from rayrig._transport.tcp.messages import Access


def note_of_the_head(environ: Mapping[str, str], python: Python, scratch: Path) -> str:
    """A private file, since variables hold secrets. Returns its path."""
    of_python = {"python": python.path, "versions": [python.version, python.ray_version]}
    return _written({"environ": dict(environ), "folder": os.getcwd(), **of_python}, scratch)


def of_an_exec_session(spec: AgentSpec, access: Access, scratch: Path) -> dict[str, str]:
    """The caller's own, filled up from the head's. Those win that chose the Python, or that `--setup` changed."""
    own = changed(os.environ, allocation.without_ranks(os.environ))
    if not os.path.exists(access.note):  # the head is in another container
        return changed(own, {**access.environ, **spec.settings.env})
    start = json.loads(Path(access.note).read_bytes())
    heads = {name: value for name, value in start["environ"].items() if not _is_of_one_step(name)}
    set_up = heads.get(CHANGED_BY_SETUP, "").split()
    chosen = [*set_up, *filter(variables.OF_THE_PYTHON.fullmatch, {*own, *heads})]
    winning = {name: start["environ"].get(name) for name in chosen}
    winning |= access.environ
    if "PYTHONPATH" not in set_up:  # it is also how people add their own code
        folders = (it for path in (own, heads) for it in path.get("PYTHONPATH", "").split(os.pathsep))
        winning["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(folders))
    environ = changed(heads | own, {**winning, **spec.settings.env})
    environ["PYTHONPATH"] = with_boot(environ.get("PYTHONPATH"))
    start["environ"] = heads | {name: value for name, value in environ.items() if _is_of_one_step(name)}
    start["environ"] |= {name: value for name, value in access.environ.items() if value is not None}
    if spec.folder and spec.folder.copy:  # each node has this command's folder in one of two places
        start["folder"], start["places"] = os.getcwd(), [shipping.path_of_copy(spec.folder), spec.folder.path]
    masks: Changes = {name: own[name] for name in MASKS if name in own and name not in spec.settings.env}
    if masks and spec.record and spec.record.provider == "local":  # elsewhere they are a scheduler's
        environ = changed(environ, script_masks.note_for(start["environ"], masks))
    return environ | {COMMAND: _written(start | {"is_an_exec_session": True}, scratch)}


def note_of_a_node(changes: Changes, scratch: Path) -> str:
    """For an `exec --node`, which gets the variables of a driver there. Returns the private file's path."""
    own = {name: value for name, value in os.environ.items() if not _is_of_one_step(name)}
    files.write_private(path := scratch / "exec.json", json.dumps({**own, **changes}).encode())
    return str(path)


def on_another_node(spec: AgentSpec, access: Access) -> dict[str, str]:
    if not os.path.exists(access.note):
        raise RayrigError(f"{spec.node} runs no node of {spec.name} now")
    own = changed(os.environ, allocation.without_ranks(os.environ))
    return changed(own, {**json.loads(Path(access.note).read_bytes()), **spec.settings.env})


def _is_of_one_step(name: str) -> bool:
    return name.startswith(("SLURM", "SRUN_")) or bool(variables.OF_ONE_HOST.fullmatch(name))


def _written(start: Mapping[str, object], scratch: Path) -> str:
    files.write_private(path := scratch / "start.json", json.dumps({**start, "standing": Standing.ours()}).encode())
    return str(path)
