"""Making this process fit to be a cluster's driver, wherever the cluster is."""

import os
from contextlib import ExitStack

from rayrig._base.environ import Changes, apply
from rayrig._base.host import files
from rayrig._base.host.network import host_of, machine_id
from rayrig._base.settings import Settings
from rayrig._launchers import Started
from rayrig._providers.azureml.usual_ports import SPARE_CLIENT
from rayrig._ray import environment, interpreter
from rayrig._ray.hooks.this_node import COMMAND, PROGRAM
from rayrig._run.record import ClusterRecord
from rayrig._session import own_node
from rayrig._session.watcher import Watcher


def prepare(started: Started, watcher: Watcher | None, settings: Settings, undo: ExitStack) -> str:
    """Set our environment, and return the address to give `ray.init`."""
    record = started.record
    assert record and record.ray_address
    address, changes = record.ray_address, started.environ
    access = watcher.access() if watcher else None
    if changes is None and access and access.machine == machine_id() and not record.route.start_agent:
        changes = {name: value for name, value in access.environ.items() if name not in ("PATH", "LD_LIBRARY_PATH")}
    elif changes is None and not record.client_port:
        changes = own_node.start(record, settings, undo)
    elif changes is None and SPARE_CLIENT in record.route.details and not settings.client:
        changes = own_node.start_if_possible(record, settings, undo)
    if changes is None:
        address = f"ray://{address.rpartition(':')[0]}:{record.client_port}"
        changes = _for_ray_client(record, address, undo)
    changes = {**changes, COMMAND: None, **({PROGRAM: watcher.program} if watcher else {})}
    undo.callback(apply, os.environ, apply(os.environ, changes))
    if not (address.startswith("ray://") or all(map(os.path.islink, record.mounts.values()))):
        from rayrig._session import mounts

        undo.enter_context(mounts.known_to_ray_data(tuple(record.mounts.values())))
    return address


def _for_ray_client(record: ClusterRecord, address: str, undo: ExitStack) -> Changes:
    assert record.contact and record.ray_address
    folder = files.make_scratch(None)
    undo.callback(files.remove_scratch, folder)
    environment.write_credentials(folder, record.contact.secret, python := interpreter.ours())
    direct = environment.bypassing_proxies(os.environ, host_of(record.ray_address))
    return {**environment.for_access(os.environ, folder, python), **direct, "RAY_ADDRESS": address}
