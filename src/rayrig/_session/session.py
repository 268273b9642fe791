"""This program's connection to a cluster, and the three ways to get one."""

import atexit
import contextlib
import os
from collections.abc import Mapping
from typing import Any

from rayrig import _launchers
from rayrig._base.errors import RayrigError
from rayrig._base.settings import Settings, resolve
from rayrig._launchers import Started
from rayrig._monitor.find import find_running
from rayrig._ray import connection
from rayrig._ray.hooks import this_node
from rayrig._run import records
from rayrig._run.launch import Launch
from rayrig._run.record import ClusterRecord
from rayrig._session import access
from rayrig._session.options import split
from rayrig._session.watcher import Watcher

_ours: list["Session"] = []  # the one that we have connected this program to, until it is closed


class Session:
    """This program's connection to a cluster, and what has to be undone when it ends."""

    def __init__(self, record: ClusterRecord) -> None:
        self.record = record
        self.address = record.ray_address or ""  # for ray.init: Ray's own, or that of Ray Client
        self.undo = contextlib.ExitStack()
        self.watcher: Watcher | None = None
        self._pid = os.getpid()

    def close(self) -> None:
        if os.getpid() == self._pid:  # a fork's exit is not ours
            atexit.unregister(self.close)
            if self.watcher:  # Ray Client does not survive an interruption while it disconnects
                self.watcher.stop_interrupting()
            self.undo.close()


def cluster(settings: Mapping[str, Any]) -> Session:
    ours, for_ray = split(settings)
    _close_if_over()
    if this_node.read() and not ours.get("on") and not connection.is_connected():
        return _already_inside(ours, for_ray)
    return _or_exit(start(resolve(ours, "up"), for_ray))


def init(**settings: Any) -> Session:
    _close_if_over()
    ours, for_ray = split(settings, sizes_as_settings=not this_node.read())
    if this_node.read() or connection.is_connected():
        return _already_inside(ours, for_ray)
    return _or_exit(start(resolve(ours, "up"), for_ray))


def attach(name: str | None, ray_options: Mapping[str, Any]) -> Session:
    _close_if_over()
    if _ours and name in (None, _ours[0].record.name):  # a notebook's cell is run again
        return _ours[0]
    _refuse_if_connected()
    return connected(Started(record=find_running(name).record), resolve({}), ray_options, owner=False)


def start(settings: Settings, ray_options: Mapping[str, Any] | None) -> Session | int:
    """On ranks other than 0, the cluster's exit status once it has ended. Without options, Ray is not connected."""
    _refuse_if_connected()
    started = _launchers.plan_for(Launch.new(settings, owned=True)).start()
    if started.record:
        return connected(started, settings, ray_options, owner=True)
    try:
        return started.wait()
    finally:
        started.release()


def connected(started: Started, settings: Settings, ray_options: Mapping[str, Any] | None, *, owner: bool) -> Session:
    assert started.record
    made = Session(started.record)
    try:
        made.undo.callback(connection.reread_environment)  # last, for a plain ray.init() afterwards
        made.undo.callback(started.release)
        if started.record.contact:
            made.watcher = Watcher(started.record, owner=owner)
            made.undo.callback(made.watcher.close)
        made.address = access.prepare(started, made.watcher, settings, made.undo)
        made.undo.callback(connection.disconnect)
        if ray_options is not None:
            connection.connect(made.address, **ray_options)
            _ours.append(made)
            made.undo.callback(_ours.remove, made)
    except BaseException:
        made.undo.close()
        raise
    atexit.register(made.close)
    return made


def _already_inside(ours: Mapping[str, Any], for_ray: dict[str, Any]) -> Session:
    resolve(ours)  # so that a mistake shows however the script is started
    address = connection.address() if connection.is_connected() else os.environ.get("RAY_ADDRESS", "auto")
    name = node.cluster if (node := this_node.read()) else "ray"
    unknown = ClusterRecord(name=name, state="running", provider="ray", created_at=0, ray_address=address)
    made = Session((records.load(name) if node else None) or unknown)
    if not connection.is_connected():
        connection.connect(address, **for_ray)
        made.undo.callback(connection.disconnect)
    return made


def _close_if_over() -> None:
    """After `ray.shutdown()` or `rayrig down`, a notebook that asks for a cluster again expects a new one."""
    if _ours and (not connection.is_connected() or (_ours[0].watcher and _ours[0].watcher.has_ended)):
        _ours[0].close()


def _refuse_if_connected() -> None:
    if connection.is_connected():
        raise RayrigError(
            "this program is connected to Ray already", "Call shutdown() on that cluster, or ray.shutdown()."
        )


def _or_exit(outcome: Session | int) -> Session:
    if isinstance(outcome, int):
        raise SystemExit(outcome)
    return outcome
