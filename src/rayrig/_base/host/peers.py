"""Who is at the other end of a TCP connection. Hooks use this, so on Linux it needs only the standard library."""

import contextlib
import ipaddress
import os
import re
import struct
from pathlib import Path
from typing import Any

_LISTENING = "0A"
_LOOKS = 3  # the kernel's table can skip a row while it changes


def is_ours(connection: Any) -> bool:
    """Whether the other end of this socket is on this host, and belongs to our own user."""
    if not os.path.exists("/proc/net/tcp"):
        return _is_among_our_processes(connection)
    try:
        theirs, ours = _spellings(connection.getpeername()), _spellings(connection.getsockname())
        for _ in range(_LOOKS):
            for table in Path("/proc/net").glob("tcp*"):  # IPv6 sockets can call too
                for row in map(str.split, table.read_text().splitlines()):
                    if row[1] in theirs and row[2] in ours and row[9] != "0":  # without an inode it has no owner
                        return int(row[7]) == os.getuid()
    except OSError:
        pass
    return False


def our_addresses_on(port: int) -> list[str]:
    """Where a server of our own user's listens on that port of this host."""
    found = []
    for table in sorted(Path("/proc/net").glob("tcp*")):
        for row in map(str.split, table.read_text().splitlines()):
            if row[1].endswith(f":{port:04X}") and row[3] == _LISTENING and int(row[7]) == os.getuid():
                words = (int(word, 16) for word in re.findall(".{8}", row[1][:-5]))
                address = ipaddress.ip_address(b"".join(struct.pack("=I", it) for it in words))
                found.append({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(str(address), str(address)))
    return found


def _is_among_our_processes(connection: Any) -> bool:
    """For a laptop with macOS, which shows a user the sockets of their own processes only."""
    import psutil

    ends = connection.getpeername()[:2], connection.getsockname()[:2]
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            sockets = process.net_connections("tcp") if process.uids().real == os.getuid() else []
            if any((it.laddr, it.raddr) == ends for it in sockets):
                return True
    return False


def _spellings(end: tuple[Any, ...]) -> set[str]:
    """An address and port, as the tables of IPv4 and IPv6 have them."""
    address = ipaddress.ip_address(end[0].partition("%")[0])
    four = getattr(address, "ipv4_mapped", address)
    forms = [four.packed, b"\0" * 10 + b"\xff\xff" + four.packed] if four else [address.packed]
    return {"".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", it)) + f":{end[1]:04X}" for it in forms}
