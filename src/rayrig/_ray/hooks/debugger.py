"""The port that `breakpoint()` opens for `ray debug` runs code for whoever calls first, so it takes only our user."""

import functools
import socket
from typing import Any

from rayrig._base.host import peers


def admit_only_the_owner(rpdb: Any) -> None:
    stock = rpdb._RemotePdb.listen

    @functools.wraps(stock)
    def listen(debugger: Any) -> None:
        debugger._listen_socket = _OwnersSocket(fileno=debugger._listen_socket.detach())
        stock(debugger)

    rpdb._RemotePdb.listen = listen


class _OwnersSocket(socket.socket):
    """A listening socket that hangs up on other users."""

    def accept(self) -> tuple[socket.socket, Any]:
        while not peers.is_ours((call := super().accept())[0]):
            call[0].close()
        return call
