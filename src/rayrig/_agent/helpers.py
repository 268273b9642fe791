"""Starting other agents through commands such as srun, and noticing when those end."""

import asyncio
import contextlib
import os
import subprocess
import threading
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from rayrig._agent.agent import Agent
from rayrig._agent.children import Child
from rayrig._errors import RayrigError
from rayrig._host import files
from rayrig._host.environ import changed
from rayrig._host.processes import describe_exit
from rayrig._model.record import Contact
from rayrig._model.ticket import EVENT_MARK, Failed, Helper, Lost, line_of, parse_event


class Helpers:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._started: list[tuple[Child, Path]] = []

    def start(self, contact: Contact) -> None:
        for number, helper in enumerate(self._agent.ticket.helpers):
            log = self._agent.scratch / f"helper-{number}.log"
            try:
                with log.open("wb") as output:
                    child = self._agent.children.start(
                        helper.argv,
                        env=changed(os.environ, helper.environ),
                        stdin=subprocess.PIPE,
                        stdout=output,
                        stderr=output,
                        start_new_session=True,  # Ctrl-C is for the command
                    )
            except OSError as error:
                raise RayrigError(f"cannot run {helper.argv[0]} to start the other nodes: {error.strerror}") from None
            self._started.append((child, log))
            ticket = replace(self._agent.ticket.for_workers(helper, contact), detach=False)
            threading.Thread(target=_hand_over, args=(child.process.stdin, line_of(ticket)), daemon=True).start()
            self._agent.in_background(self._watch(helper, child, log))

    def complaints(self) -> str:
        return files.last_lines(b"\n".join(_plain_lines(log) for _, log in self._started))

    async def finish(self, seconds: float) -> None:
        """srun needs a moment to close its step; killed, it would leave that to a time-out."""
        for child, _ in self._started:
            if child.process.stdin:
                with contextlib.suppress(OSError):
                    child.process.stdin.close()
        await asyncio.gather(*(child.wait(seconds) for child, _ in self._started))

    async def _watch(self, helper: Helper, child: Child, log: Path) -> None:
        await child.exited.wait()
        events = map(parse_event, files.tail(log, 1 << 16).splitlines())
        failure = next((event.failure for event in events if isinstance(event, Failed)), None)
        failure = failure or self._agent.failure(
            f"{os.path.basename(helper.argv[0])} {describe_exit(child.process.returncode)}",
            host=",".join(helper.hosts[:8]),
            log_tail=files.last_lines(_plain_lines(log)),
        )
        self._agent.on_lost(Lost(helper.hosts, failure))


def _hand_over(stdin: IO[bytes], ticket: bytes) -> None:
    """The pipe stays open: it is the other agent's lifeline."""
    with contextlib.suppress(OSError, ValueError):
        os.write(stdin.fileno(), ticket)


def _plain_lines(log: Path) -> bytes:
    return b"\n".join(line for line in files.tail(log, 1 << 16).split(b"\n") if EVENT_MARK not in line)
