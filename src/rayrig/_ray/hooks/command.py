"""What the user's command has changed, between its start and its `ray.init()`."""

import json
import os
import platform
import sys
from typing import Any

from rayrig._ray.hooks import script_masks, variables
from rayrig._ray.hooks.standing import Standing
from rayrig._ray.hooks.this_node import COMMAND, MASKS

Changes = dict[str, str | None]
_NEVER_CARRIED = {
    *variables.THREAD_BINDING,
    *MASKS,
    *variables.RAY_OVERRULED,
    "GPU_DEVICE_ORDINAL",
    "RAY_CLIENT_MODE",
    "SHLVL",
    "_",
    "OLDPWD",
}


class Command:
    """Compares this process with the start of the user's command, to find what the script has changed."""

    def __init__(self, path: str) -> None:
        with open(path) as file:
            self._start: dict[str, Any] = json.load(file)
        self._before: dict[str, str] = self._start["environ"]
        self.ray_address = self._before["RAY_ADDRESS"]
        self._ray_start_mark = f"{path}.ray-start"

    @property
    def has_run_ray_start(self) -> bool:
        """On stock Ray, the command's programs would then have joined that cluster."""
        return os.path.exists(self._ray_start_mark)

    def note_ray_start(self) -> None:
        with open(self._ray_start_mark, "w"):
            pass

    @property
    def own_image(self) -> str | None:
        """That of a container which the command has started around this process."""
        return image if (image := variables.image_in(os.environ)) != variables.image_in(self._before) else None

    def changes(self) -> Changes:
        names = sorted({*self._before, *os.environ})
        return {name: os.environ.get(name) for name in names if os.environ.get(name) != self._before.get(name)}

    def for_workers(self) -> dict[str, Any]:
        """See `_ray/jobs.py`."""
        return {
            "environ": {name: [self._before.get(name), value] for name, value in self._carried().items()},
            "folder": os.getcwd(),
            "first_folder": self._start["folder"],
            "places": self._start.get("places", []),
            "python": sys.executable,
            "standing": Standing.ours().for_other_hosts(Standing(*self._start["standing"])),
        }

    def for_daemons(self, ray_version: str, *, installs: bool) -> dict[str, Any]:
        """Ray lets no driver in whose versions differ from the cluster's."""
        if installs and not self._start.get("is_an_exec_session"):
            environ = {name: it for name, it in self._carried().items() if not variables.OF_ONE_HOST.fullmatch(name)}
            needs_its_python = os.path.dirname(sys.executable) != os.path.dirname(self._start["python"])
        else:
            environ, needs_its_python = {}, False
        needs_its_python |= [platform.python_version(), ray_version] != self._start["versions"]
        environ |= {
            name: value
            for name, value in self.changes().items()
            if variables.is_for_daemons(name) or (needs_its_python and variables.OF_THE_PYTHON.fullmatch(name))
        }
        return {"environ": environ, "python": sys.executable if needs_its_python else None}

    def _carried(self) -> Changes:
        changes = self.changes()
        if os.environ.get("PYTHONBREAKPOINT", "").startswith("ray."):  # from an earlier ray.init()
            changes.pop("PYTHONBREAKPOINT", None)
        return {name: it for name, it in changes.items() if name not in _NEVER_CARRIED and name[:7] != "_RAYRIG"}

    def masks(self) -> Changes:
        shown, meant = script_masks.noted(os.environ)
        if shown == script_masks.masks_in(os.environ):  # we wrote those, in this process or its parent
            return dict(meant)
        before = shown or {name: self._before.get(name) for name in MASKS}
        return {name: value for name, value in script_masks.masks_in(os.environ).items() if value != before[name]}

    def restore_ours(self) -> list[str]:
        """Returns the names of those that the command had set."""
        changes = {name: value for name, value in self.changes().items() if name in variables.RAY_OVERRULED}
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # the program's own business by now
            changes.pop(name, None)
        for name in changes:
            if name in self._before:
                os.environ[name] = self._before[name]
            else:
                del os.environ[name]
        return list(changes)


def current() -> Command | None:
    """None in a task's child and an attached program, and once the command has ended."""
    path = os.environ.get(COMMAND)
    return Command(path) if path and os.path.exists(path) else None
