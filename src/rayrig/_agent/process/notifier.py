"""`--notify`: running the user's command for an event. One that fails or hangs costs a warning."""

import asyncio
import contextlib
import os
import re
import signal
import tempfile
from collections.abc import Callable, Mapping
from typing import Literal

import msgspec

from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.host.children import Child
from rayrig._base.host.threads import in_thread
from rayrig._base.log import passed_over
from rayrig._base.settings.fields import NOTIFY
from rayrig._base.text import printable, storable
from rayrig._run import records
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.outcome import Outcome
from rayrig._run.record import ClusterRecord

Kind = Literal["hang", "restart", "end"]
SECONDS = 20
_QUOTED = re.compile(r"`.*|\S*://\S*")  # bash quotes a whole command that it cannot parse, and curl an address
_LAST_LINES, _LONGEST_LINE = 20, 500


class Notifier:
    """Tells of one run's events. `tails` has the ends of the command's streams."""

    def __init__(
        self,
        spec: AgentSpec,
        start: Callable[..., Child],
        say: Callable[[str], None],
        tails: Mapping[int, bytearray] = {},
    ) -> None:
        self._spec, self._start, self._say, self._tails = spec, start, say, tails
        self._command = spec.settings.env.get(NOTIFY)
        self._running: set[asyncio.Task[None]] = set()

    def tell(self, kind: Kind, attempt: int, text: str, outcome: Outcome | None = None) -> None:
        """In the background."""
        if self._command:
            self._running.add(asyncio.create_task(self._run(kind, attempt, text, outcome)))

    async def tell_of_a_loss(self, record: ClusterRecord) -> None:
        """For a watcher of a head that could not tell of its own end."""
        outcome = Outcome(record.exit_status or 0, record.reason or "unknown", record.failure)
        self.tell("end", record.attempt, f"has ended: {outcome.summary}", outcome)
        await self.finished()

    async def finished(self, seconds: float = SECONDS + 1) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)

    async def _run(self, kind: Kind, attempt: int, text: str, outcome: Outcome | None) -> None:
        lines = [line for _, tail in sorted(self._tails.items()) for line in _last_lines(tail)]
        event = {
            "version": 1,
            "event": kind,
            "name": self._spec.name,
            "text": storable(f"{self._spec.name} {text}"),
            "reason": outcome and outcome.reason,
            "exit_status": outcome and outcome.status,
            "attempt": attempt,
            "job_id": self._spec.placement.job_id,
            "last_lines": lines,
        }
        if kind != "hang":
            await asyncio.wait([claim := in_thread(self._is_first_to_tell, attempt)], timeout=1)
            if claim.done() and not claim.result():
                return
        try:
            trouble = await self._call(msgspec.json.encode(event) + b"\n")
        except OSError as error:
            trouble = f"cannot run: {error.strerror}"
        if trouble:
            self._say(f"warning: the command of --notify {trouble}")

    async def _call(self, event: bytes) -> str | None:
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as said:
            given.write(event)
            given.seek(0)
            argv, environ = ["bash", "-c", f'eval "${NOTIFY}"'], {**os.environ, **self._spec.settings.env}
            child = self._start(argv, env=environ, stdin=given, stdout=said, stderr=said, start_new_session=True)
            if (status := await child.wait(SECONDS)) is None:
                with contextlib.suppress(OSError):
                    os.killpg(child.process.pid, signal.SIGKILL)
                return f"was ended after {SECONDS} s"
            said.seek(max(0, said.seek(0, os.SEEK_END) - _LONGEST_LINE))
            complaint = _QUOTED.sub("...", printable(files.last_lines(said.read(), 1)))
            return f"has failed with status {status}: {complaint}" if status else None

    def _is_first_to_tell(self, attempt: int) -> bool:
        """Several watchers may see one attempt end. Where they share no folder, twice is better than never."""
        with passed_over(OSError, RayrigError):
            try:
                (records.folder_of(self._spec.name) / f".told-{self._spec.id}-{attempt}").touch(exist_ok=False)
            except FileExistsError:
                return False
        return True


def _last_lines(tail: bytearray) -> list[str]:
    """Without colours, and of a line that was redrawn only what it showed last."""
    lines = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", tail[-_LAST_LINES * _LONGEST_LINE :].decode(errors="replace")).split(
        "\n"
    )
    return [it.rstrip().rpartition("\r")[2][:_LONGEST_LINE] for it in lines if it.strip()][-_LAST_LINES:]
