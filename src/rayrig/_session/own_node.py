"""A node without resources on this host, which makes this program a full driver of a cluster elsewhere."""

import contextlib
from contextlib import ExitStack

import psutil

from rayrig._base.environ import Changes
from rayrig._base.errors import RayrigError
from rayrig._base.host.threads import pauses
from rayrig._base.say import warn
from rayrig._base.settings import Settings
from rayrig._launchers import clients
from rayrig._run.record import ClusterRecord

_CALLED_WITHIN = 15  # Ray's head calls a new node within a second, and checks its health after five


def start(record: ClusterRecord, settings: Settings, undo: ExitStack) -> Changes:
    """Returns the variables that a driver needs."""
    node = clients.driver_node(record, settings).start()
    undo.callback(node.release)
    return node.environ or {}


def start_if_possible(record: ClusterRecord, settings: Settings, undo: ExitStack) -> Changes | None:
    """For a cluster that has Ray Client to fall back on."""
    try:
        with ExitStack() as attempt:
            changes = start(record, settings, attempt)
            # Joining takes only calls from here. Without the way back, Ray ends the node and its driver a minute later.
            if not any(_may_have_been_called() for _ in pauses(min(_CALLED_WITHIN, settings.start_timeout))):
                raise RayrigError("the cluster's nodes cannot reach it")
            undo.push(attempt.pop_all())
    except RayrigError as error:
        warn(f"this machine cannot join the cluster, so it uses Ray Client, where Ray Data does not work: {error}")
        return None
    return changes


def _may_have_been_called() -> bool:
    """Whether another host has a connection to our raylet. Some sandboxes show no sockets at all."""
    with contextlib.suppress(psutil.Error):
        raylets = {it.pid for it in psutil.process_iter(["name"]) if it.info["name"] == "raylet"}
        raylets &= {it.pid for it in psutil.Process().children(recursive=True)}
        sockets = [it for it in psutil.net_connections("tcp") if it.pid in raylets]
        if ports := {it.laddr[1:] for it in sockets if it.status == psutil.CONN_LISTEN}:
            return any(it.laddr[1:] in ports and it.raddr and it.raddr[:1] != it.laddr[:1] for it in sockets)
    return True
