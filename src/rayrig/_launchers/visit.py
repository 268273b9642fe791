"""Plans that use a cluster which is already up: a command on its head, or a program on this host."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from rayrig._errors import RayrigError
from rayrig._host.network import LOOPBACK, host_name, same_host
from rayrig._launchers.agent_command import agent_command
from rayrig._launchers.fanout import step_environ
from rayrig._launchers.here import OwnProcess
from rayrig._launchers.job import Plan
from rayrig._launchers.linked import LinkedPlan
from rayrig._model.record import ClusterRecord
from rayrig._model.ticket import Helper, Ticket, WorkingFolder
from rayrig._settings import Settings


def command_on_head(record: ClusterRecord, command: Sequence[str], settings: Settings) -> Plan:
    ticket = Ticket(role="guest", name=record.name, settings=settings, command=tuple(command), contact=record.contact)
    if start := record.route.start_agent:
        head = Helper(argv=start, hosts=(record.host or "",), environ=step_environ())
        ticket = replace(ticket, folder=WorkingFolder(path=os.getcwd()))
        return LinkedPlan(ticket, head, carry=bool(record.route.host))
    if not same_host(record.host or "", host_name()):
        raise RayrigError(f"we know no way from here to {record.host}, the head of {record.name}", "Run this there.")
    return OwnProcess(ticket)


def driver_node(record: ClusterRecord, settings: Settings) -> Plan:
    """A Ray driver needs a node on its own host. This one has no resources, so no task comes to it."""
    assert record.contact
    plain = Settings(temp_dir=settings.temp_dir, ports=settings.ports)
    ticket = Ticket(
        role="worker",
        name=record.name,
        settings=plain,
        contact=record.contact,
        loopback=record.contact.addresses == (LOOPBACK,),
        added=True,
        driver_only=True,
    )
    return LinkedPlan(ticket, Helper(argv=agent_command(plain), hosts=(host_name(),)), is_local=True)
