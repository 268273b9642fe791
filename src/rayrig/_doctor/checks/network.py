"""Whether other nodes, and Ray's own tools, will find this one."""

import socket
from collections.abc import Iterator

from rayrig._base.errors import RayrigError
from rayrig._base.host import network
from rayrig._doctor.finding import Finding, listed
from rayrig._doctor.machine import Machine

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "grpc_proxy")
_CONTAINER_BRIDGES = ("docker", "virbr", "br-", "veth", "cni", "flannel", "tun", "tap")


def host_name(machine: Machine) -> Iterator[Finding]:
    name, own = network.host_name(), _real_interfaces()
    if not own:
        return
    try:
        address = socket.gethostbyname(name)
    except (OSError, UnicodeError):
        address = None
    if address is None or network.is_loopback(address):
        interface, own_address = next(iter(own.items()))
        yield Finding(
            id="host-name",
            evidence=f"This host's name, {name}, resolves to {address or 'nothing'}; its address is {own_address}.",
            consequence="Without a default route plain Ray tells other nodes to call that, and Gloo always does. "
            "On one machine it does no harm.",
            fix=f"export RAYRIG_INTERFACE={interface} GLOO_SOCKET_IFNAME={interface}"
            f"  # for plain Ray: ray start --node-ip-address {own_address}",
            handled=True,
        )


def interfaces(machine: Machine) -> Iterator[Finding]:
    own, chosen = _real_interfaces(), machine.settings.interface
    described = listed((f"{name} ({address})" for name, address in own.items()), 8) or "only the loopback"
    likeliest = next(iter(own), "lo")
    try:
        network.own_addresses(chosen)
    except RayrigError:
        yield Finding(
            id="interface-unknown",
            level="error",
            evidence=f"--interface names {chosen}, and this host has {described}.",
            consequence="No node can start.",
            fix=f"export RAYRIG_INTERFACE={likeliest}",
        )
    for variable in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
        wanted = machine.environ.get(variable, "")
        prefixes = tuple(wanted.lstrip("=").split(","))
        if wanted and not wanted.startswith("^") and not any(it.startswith(prefixes) for it in network.interfaces()):
            yield Finding(
                id="interface-unknown",
                evidence=f"{machine.shown(variable)}, and this host has {described}.",
                consequence="`torch.distributed` fails as it starts.",
                fix=f"export {variable}={likeliest}",
            )
    if len(own) > 1 and not chosen:
        yield Finding(
            id="several-interfaces",
            level="note",
            evidence=f"This host has {described}.",
            consequence="Plain Ray takes the one that leads to the internet, which other nodes may not reach. "
            "rayrig takes one that they do reach, though not always the fastest.",
            fix=f"export RAYRIG_INTERFACE={likeliest}  # or the fastest",
            handled=True,
        )


def proxies(machine: Machine) -> Iterator[Finding]:
    """Only the variables' names are shown, since a proxy's address may hold a password."""
    environ = machine.environ
    names = [name for name in environ if name.lower() in _PROXIES and environ[name]]
    direct = {entry.strip() for entry in (environ.get("no_proxy") or environ.get("NO_PROXY", "")).split(",")}
    needed = dict.fromkeys(["localhost", network.LOOPBACK, network.own_addresses()[0]])
    if names and "*" not in direct and (missing := [address for address in needed if address not in direct]):
        yield Finding(
            id="proxy",
            evidence=f"A proxy is set in {listed(names)}, and no_proxy lacks {listed(missing)}.",
            consequence="`ray list`, `ray job submit` and Ray Train's state calls go to the proxy, and fail.",
            fix=f'export no_proxy="${{no_proxy:+$no_proxy,}}{",".join(missing)}"',
            handled=True,
        )


def _real_interfaces() -> dict[str, str]:
    """The likeliest first."""
    by_address = {address: name for name, address in network.interfaces().items()}
    found = {by_address[address]: address for address in network.own_addresses() if not network.is_loopback(address)}
    return {name: address for name, address in found.items() if not name.startswith(_CONTAINER_BRIDGES)}


CHECKS = (host_name, interfaces, proxies)
