"""`--on ssh`: hosts that we can log in to. They need no shared files, and no way to log in to each other."""

import shlex
from collections import Counter

from rayrig._allocation.hostlist import expand_hosts
from rayrig._errors import USAGE_STATUS, RayrigError
from rayrig._host import ssh
from rayrig._launchers.agent_command import agent_command
from rayrig._launchers.job import Job, Plan
from rayrig._launchers.linked import LinkedPlan
from rayrig._model.placement import Placement
from rayrig._model.record import Route
from rayrig._model.ticket import Helper
from rayrig._settings import Settings
from rayrig._units import count


def plan(job: Job) -> Plan:
    helpers = [_login(host, job.settings) for host in _hosts(job.settings)]
    first = helpers[0]
    labels = tuple(helper.hosts[0] for helper in helpers)
    ticket = job.ticket(
        "ssh",
        label=labels[0],
        placement=Placement(provider="ssh", size=len(labels), hosts=labels),
        route=Route(launcher="ssh", host=first.argv[-2], start_agent=first.argv),
    )
    return LinkedPlan(ticket, first, helpers[1:], carry=True)


def _hosts(settings: Settings) -> list[str]:
    hosts = expand_hosts(",".join(settings.hosts))
    if not hosts:
        raise RayrigError("--on ssh needs --hosts", "For example: --hosts node1,node2", status=USAGE_STATUS)
    if repeated := [host for host, times in Counter(map(str.lower, hosts)).items() if times > 1]:
        raise RayrigError(f"--hosts names {repeated[0]} more than once", status=USAGE_STATUS)
    if (settings.nodes or 0) > len(hosts):
        has = count(len(hosts), "host")
        raise RayrigError(f"--nodes asks for {settings.nodes}, and --hosts names {has}", status=USAGE_STATUS)
    return hosts[: settings.nodes]


def _login(host: str, settings: Settings) -> Helper:
    command = agent_command(settings, elsewhere=True)
    if settings.setup:  # a login shell, since `module` and `conda` are defined in its profile
        lines = "".join(f"{{ {line}\n}} </dev/null || exit\n" for line in settings.setup)
        command = ("bash", "-lc", f'{lines}exec "$@"', "rayrig", *command)
    return Helper(argv=(*ssh.command(host), f"exec {shlex.join(command)}"), hosts=(host.rpartition("@")[2],))
