"""Who is at the other end of a TCP connection. Hooks use this, so it needs only the standard library."""

import ipaddress
import os
import struct
from pathlib import Path
from typing import Any

_LOOKS = 3  # the kernel's table can skip a row while it changes


def is_ours(connection: Any) -> bool:
    """Whether the other end of this socket is on this host, and belongs to our own user. Only Linux tells."""
    if not os.path.exists("/proc/net/tcp"):
        return True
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


def _spellings(end: tuple[Any, ...]) -> set[str]:
    """An address and port, as the tables of IPv4 and IPv6 have them."""
    address = ipaddress.ip_address(end[0].partition("%")[0])
    four = getattr(address, "ipv4_mapped", address)
    forms = [four.packed, b"\0" * 10 + b"\xff\xff" + four.packed] if four else [address.packed]
    return {"".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", it)) + f":{end[1]:04X}" for it in forms}
