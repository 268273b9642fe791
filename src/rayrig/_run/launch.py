"""What the user asked for. It is all that a submitted job is told, and may wait in a queue for weeks."""

import dataclasses
import json
import os
import subprocess
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from rayrig._base import codec
from rayrig._base.errors import RayrigError
from rayrig._base.log import passed_over
from rayrig._base.settings import Settings, chosen
from rayrig._base.settings.fields import NOTIFY
from rayrig._base.settings.retired import migrated

LAUNCH_VERSION = 1
DEFAULT_STAY = 8 * 3600
Kind = TypeVar("Kind", bound="Launch")


class Launch(Struct, frozen=True, kw_only=True):
    """One request for a cluster, or for a command on one."""

    version: int = LAUNCH_VERSION
    id: str  # no other run has it, whatever its name
    name: str  # the cluster's
    settings: Settings
    command: tuple[str, ...] = ()  # without one, the cluster stays
    commit: str | None = None  # of the working folder, when this was asked for
    owned: bool = False  # it ends with the program that asked for it
    joins: bool = False  # its nodes are added to a cluster that is up
    only_for: str | None = None  # the id of that cluster, where a later one of its name will not do

    @staticmethod
    def new(settings: Settings, name: str | None = None, **fields: Any) -> "Launch":
        run = os.urandom(8).hex()
        kind = "ray" if settings.on == "here" else settings.on
        if settings.notify:  # it may hold a webhook's secret, so it travels as the values of --env do
            settings = dataclasses.replace(settings, notify=None, env={**settings.env, NOTIFY: settings.notify})
        fields.setdefault("commit", _commit() if fields.get("command") else None)
        return Launch(id=run, name=name or settings.name or f"{kind}-{run[:6]}", settings=settings, **fields)

    @property
    def seconds_allowed(self) -> float | None:
        """A cluster that stays always has a limit."""
        return self.settings.time or (None if self.command else DEFAULT_STAY)

    def encode(self) -> str:
        """One line of ASCII, with only the settings that were chosen."""
        return codec.encode(msgspec.to_builtins(self) | {"settings": chosen(self.settings)})

    @classmethod
    def decode(cls: type[Kind], text: str | bytes) -> Kind:
        try:
            fields = json.loads(text)
            if fields["version"] <= LAUNCH_VERSION:
                return msgspec.convert(fields | {"settings": migrated(fields["settings"])}, cls)
            problem = f"it is of version {fields['version']}"
        except (ValueError, TypeError, KeyError, msgspec.ValidationError) as error:
            problem = repr(error)
        raise RayrigError(f"cannot read what to launch ({problem})", "Install one release of rayrig everywhere.")


def _commit() -> str | None:
    with passed_over(OSError, subprocess.SubprocessError):
        if any((it / ".git").exists() for it in (Path.cwd(), *Path.cwd().parents)):  # on a Mac, git may open a dialog
            asking = ["git", "rev-parse", "HEAD"]
            return subprocess.run(asking, capture_output=True, text=True, timeout=5, check=True).stdout.strip()
    return None
