"""Ray Serve's proxies share a port only with those of their own cluster.

Each listens with SO_REUSEPORT, so the kernel would deal one port's requests out among all of a user's clusters. Several
nodes of one cluster on a host need that, so it stays on. A proxy instead announces its port and cluster in the name of
an abstract socket, which lasts as long as it does and is seen just where the port is.
"""

import errno
import functools
import hashlib
import os
import re
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_SOCKETS = Path("/proc/net/unix")
_held: list[socket.socket] = []


def keep_clusters_apart(proxy: Any) -> None:
    def claiming(stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        async def start(served: Any, options: Any, **more: Any) -> Any:
            cluster = sys.modules["ray"].get_runtime_context().gcs_address
            claim(getattr(options, "host", "0.0.0.0"), options.port, cluster)
            return await stock(served, options, **more)

        return start

    if _SOCKETS.exists():
        proxy.start_asgi_http_server = claiming(proxy.start_asgi_http_server)
        proxy.start_grpc_server = claiming(proxy.start_grpc_server)


def claim(host: str, port: int, cluster: str) -> None:
    """Raises if the port is another cluster's, or any other program's."""
    prefix, ours = f"rayrig-serve-{port}-", hashlib.sha256(cluster.encode()).hexdigest()[:16]
    announcement = socket.socket(socket.AF_UNIX)
    announcement.bind(f"\0{prefix}{ours}-{os.urandom(4).hex()}")
    claims = re.findall(rf"@{prefix}(\w+)-", _SOCKETS.read_text(errors="replace"))
    if port and ({*claims} - {ours} or (len(claims) < 2 and _is_taken(host, port))):
        announcement.close()
        raise RuntimeError(
            f"port {port} on {socket.gethostname()} belongs to another cluster or program, which would answer this "
            "one's requests. Give Serve another: serve.start(http_options={'port': ...})"
        )
    _held.append(announcement)


def _is_taken(host: str, port: int) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False
