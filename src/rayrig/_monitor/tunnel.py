"""A way from this host to the dashboard on the head's loopback.

It runs through our own channel to the head, so it works where compute nodes allow no ssh.
"""

import asyncio
import contextlib
import getpass
import os
import threading
from collections.abc import Iterator

from rayrig._base.host.network import LOOPBACK, host_name, listen
from rayrig._base.host.peers import is_ours
from rayrig._base.hostlist import same_host
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._providers import azureml
from rayrig._run.record import ClusterRecord
from rayrig._transport.tcp import control
from rayrig._transport.tcp.dial import UnreachableError
from rayrig._transport.tcp.messages import OpenDashboard, Watch
from rayrig._transport.tcp.relay import relay


class Tunnel:
    """A port on this machine that leads to a cluster's dashboard."""

    def __init__(self, record: ClusterRecord, port: int | None, *, only_print: bool) -> None:
        assert record.dashboard_port
        self._record, self._only_print = record, only_print
        self._port, self._listener = port or record.dashboard_port, None
        is_there = same_host(record.host or "", host_name()) and self._port == record.dashboard_port
        self._is_on_head = is_there and not azureml.published_url(os.environ, self._port)
        if not self._is_on_head and not only_print:
            self._listener = listen(LOOPBACK, [port] if port else [self._port, 0])
            self._port = self._listener.getsockname()[1]

    def __enter__(self) -> "Tunnel":
        return self

    def __exit__(self, *_: object) -> None:
        if self._listener:
            self._listener.close()

    @property
    def url(self) -> str:
        return azureml.published_url(os.environ, self._port) or f"http://{LOOPBACK}:{self._port}"

    def advice(self) -> Iterator[str]:
        here = f"{(user := getpass.getuser())}@{host_name()}"
        if self._only_print and not self._is_on_head:
            forward = f"{self._port}:{LOOPBACK}:{self._record.dashboard_port}"
            head = self._record.route.host or self._record.host or ""
            if self._record.has_tokens:
                yield f"from this host: ssh -N -L {forward} {head}"
            yield f"from your own machine: ssh -N -L {forward} -J {here} {head if '@' in head else f'{user}@{head}'}"
            return
        yield f"from your own machine: ssh -N -L {self._port}:{LOOPBACK}:{self._port} {here}"
        if self._listener:
            yield f"the tunnel to {self._record.host} stays open until Ctrl-C"

    def serve_in_background(self) -> None:
        """For a program's own cluster."""
        threading.Thread(target=self.serve, name="rayrig dashboard", daemon=True).start()
        say(f"the dashboard is at {self.url}; `rayrig dashboard {self._record.name} --token` prints its token")

    def serve(self) -> None:
        if self._listener:
            with contextlib.suppress(KeyboardInterrupt):
                asyncio.run(self._serve())

    async def _serve(self) -> None:
        server = await asyncio.start_server(self._forward, sock=self._listener)
        with contextlib.closing(server), passed_over(UnreachableError):
            async with control.connected(self._record) as channel:
                channel.send(Watch(bystander=True))
                while await channel.receive():
                    pass
        say(f"{self._record.name} has ended")

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), passed_over(UnreachableError):
            async with control.connected(self._record) as channel:
                # A compute instance has one user, whose calls come through the instance's proxy.
                is_owner = is_ours(writer.get_extra_info("socket")) or azureml.published_url(os.environ, self._port)
                channel.send(OpenDashboard(is_owner=bool(is_owner)))
                await relay((reader, writer), channel.streams)
