"""This host's name, addresses and free ports."""

import contextlib
import ipaddress
import itertools
import random
import re
import socket
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil

from rayrig._base.errors import RayrigError

LOOPBACK = "127.0.0.1"
_VIRTUAL_INTERFACES = ("docker", "virbr", "br-", "veth", "cni", "flannel", "tun", "tap")
# Below the kernel's range for outgoing connections, so that none takes a port between our test and its use.
_QUIET_PORTS = (20000, 32000)
_OTHER_PORTS = "Choose other ports, or end what holds them."
_reserved: list[socket.socket] = []


def host_name() -> str:
    return socket.gethostname()


def machine_id() -> str:
    """Containers on different machines may have one name, and those on one machine share a kernel."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{host_name()}/{boot.read().strip()}"
    return host_name()


def is_loopback(address: str) -> bool:
    return address.removeprefix("::ffff:").startswith("127.") or address == "::1"


def with_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def host_of(address_with_port: str) -> str:
    return address_with_port.rpartition(":")[0].strip("[]")


def has_slingshot() -> bool:
    return any(Path("/dev").glob("cxi*"))


def interfaces() -> dict[str, str]:
    """An address of each interface that is up: one of IPv6 only where it has none of IPv4."""
    state, found = psutil.net_if_stats(), dict[str, str]()
    for name, entries in psutil.net_if_addrs().items():
        usable = (it for it in entries if it.family in (socket.AF_INET, socket.AF_INET6) and it.address[:5] != "fe80:")
        if (entry := min(usable, key=lambda it: it.family, default=None)) and (name not in state or state[name].isup):
            found[name] = entry.address
    return found


def own_addresses(interface: str | None = None) -> list[str]:
    """Addresses that other hosts might reach us at, likeliest first. No name is looked up: names lie."""
    found = interfaces()
    if interface:
        if interface not in found:
            raise RayrigError(
                f"no network interface {interface!r} with an address is up",
                "There are: " + ", ".join(f"{name} ({address})" for name, address in found.items()),
            )
        return [found[interface]]
    default = _default_interface()
    names = sorted(found, key=lambda name: (name != default, name.startswith(_VIRTUAL_INTERFACES), ":" in found[name]))
    addresses = [found[name] for name in names if not is_loopback(found[name])] or [LOOPBACK]
    return [it for it in addresses if (":" in it) == (":" in addresses[0])]  # Ray's nodes need to be of one family


def is_fabric(interface: str) -> bool:
    """Whether it is one of Slingshot or InfiniBand."""
    return interface.startswith(("hsn", "ib"))


def ports_like(address: str) -> list[str]:
    """The interface that has this address, and then the host's other ports on the same network."""
    found = interfaces()
    if not (own := next((name for name in found if found[name] == address), None)):
        return []
    mask = next(it.netmask for it in psutil.net_if_addrs()[own] if it.address == address)
    subnet = ipaddress.ip_network(f"{address}/{mask}", strict=False) if mask and ":" not in address else ()
    alike = (name for name in sorted(found) if name != own and re.sub(r"\d+", "", name) == re.sub(r"\d+", "", own))
    return [own, *(name for name in alike if is_fabric(own) or ipaddress.ip_address(found[name]) in subnet)]


def ports(root: Path = Path("/")) -> dict[str, bool]:
    """Whether each of this host's network ports is up, InfiniBand's too."""
    found = {name: it.isup for name, it in psutil.net_if_stats().items() if not name.startswith(_VIRTUAL_INTERFACES)}
    for state in root.glob("sys/class/infiniband/*/ports/*/state"):
        with contextlib.suppress(OSError):
            found[f"{state.parts[-4]}:{state.parts[-2]}"] = "ACTIVE" in state.read_text()
    return found


def _default_interface() -> str | None:
    with contextlib.suppress(OSError), open("/proc/net/route") as routes:
        return next((words[0] for words in map(str.split, routes) if words[1] == "00000000"), None)
    return None


def listen(address: str, ports: Iterable[int]) -> socket.socket:
    """A listening socket on the first of the ports that is free; 0 is any."""
    tried = list(ports)
    for port in tried:
        with contextlib.suppress(OSError):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            return socket.create_server((address, port), family=family, backlog=4096, dualstack_ipv6=address == "::")
    which = f"port {tried[0]} is not" if len(tried) == 1 else f"no port from {min(tried)} to {max(tried)} is"
    raise RayrigError(f"{which} free", _OTHER_PORTS)


def free_ports(wanted: int, within: tuple[int, int] | None = None) -> Sequence[int]:
    """For servers that start later. Until this process ends, no other cluster's search finds them."""
    low, high = within or _QUIET_PORTS
    candidates = random.SystemRandom().sample(range(low, high + 1), min(high - low + 1, 1000))
    ports = list(itertools.islice(filter(_reserve, candidates), wanted))
    if len(ports) < wanted:
        raise RayrigError(f"no port from {low} to {high} is free", _OTHER_PORTS)
    return ports


def _reserve(port: int) -> bool:
    """A bound socket that does not listen keeps out all but servers, which set SO_REUSEADDR."""
    holder = socket.socket()
    try:
        holder.bind(("", port))
    except OSError:
        holder.close()
        return False
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _reserved.append(holder)
    return True
