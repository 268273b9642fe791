"""_rayrig_proxy.py SOCKET SCRIPT ARGUMENT...: stand in for a script that a fork server runs.

Ray starts, signals and waits for this small process as if it were the real one. If no server will
take the script, it is run the plain way.
"""

import marshal
import os
import select
import signal
import socket
import sys

_IMPORT_SECONDS = 240  # for a server that is still importing


def is_declined(
    server_path: str, argv: "list[str]", modules: "list[str] | None" = None, late: "list[str] | None" = None
) -> bool:
    """Have the server run the script, and exit as that does. Returns only if it declines, is absent or is paused."""
    try:
        with open("/proc/self/oom_score_adj") as file:
            state = _standing(), file.read(), os.sched_getaffinity(0)
        blocked = {*map(int, signal.pthread_sigmask(signal.SIG_BLOCK, ()))}
        request = marshal.dumps(
            (sys.executable, argv, dict(os.environ), os.getcwd(), *state, blocked, modules or [], late or [])
        )
        with socket.socket(socket.AF_UNIX) as server:
            server.settimeout(_IMPORT_SECONDS)
            server.connect(server_path)
            socket.send_fds(server, [len(request).to_bytes(4, "big")], [0, 1, 2])
            server.sendall(request)
            if not _answers(server):
                return False
            if pid := _receive_number(server):
                server.settimeout(None)  # as long as the script runs
                _wait_for(pid, server)
            return pid == 0
    except OSError:
        return False


def _answers(server: socket.socket) -> bool:
    """Wait for its answer, unless it is stopped, as by a debugger or by a site's watchdog."""
    pid = int.from_bytes(server.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[:4], sys.byteorder)
    (waiting := select.poll()).register(server, select.POLLIN)
    for _ in range(_IMPORT_SECONDS):
        if waiting.poll(1000):
            return True
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                if stat.read().rpartition(b") ")[2][:1] in b"Tt":
                    return False
        except FileNotFoundError:  # we have called before the server took the socket over from its starter
            pass
    return False


def _standing() -> "tuple[int, int, dict[str, list[int]]] | tuple[()]":
    """A daemon's proxy has no packages to import from, and its standing is the server's already."""
    if hooks := sys.modules.get("rayrig._ray.hooks.standing"):
        return tuple(hooks.Standing.ours())
    return ()


def _wait_for(pid: int, server: socket.socket) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: os.kill(pid, number))
    try:
        status = _receive_number(server)
    except OSError:
        status = None
    if status is None and (hooks := sys.modules.get("rayrig._ray.hooks.forking")):
        hooks.tell_of_a_lost_server()
    if status is not None and status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(1 if status is None else status)


def _receive_number(server: socket.socket) -> "int | None":
    data = server.recv(4, socket.MSG_WAITALL)
    return int.from_bytes(data, "big", signed=True) if len(data) == 4 else None


if __name__ == "__main__":
    is_declined(sys.argv[1], sys.argv[2:])
    os.execv(sys.executable, [sys.executable, "-u", *sys.argv[2:]])
