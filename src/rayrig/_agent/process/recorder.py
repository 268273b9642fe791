"""Keeping a run's record stored, in a thread: a slow, full or vanished state folder never holds up the agent."""

import asyncio
import collections
import contextlib
import os
import time
from typing import Any

from msgspec.structs import replace

from rayrig._base.host import lineage
from rayrig._base.host.threads import in_thread
from rayrig._base.text import storable
from rayrig._run import records, run_log
from rayrig._run.outcome import Outcome
from rayrig._run.record import ClusterRecord

_ACCOUNTS = ("SLURM_JOB_ACCOUNT", "PBS_ACCOUNT", "LSB_PROJECT_NAME")
_LOOK_SECONDS = 2
_MOST_UNWRITTEN = 20_000  # entries of the log, while the state folder hangs


class Recorder:
    """Holds the latest record of the run and new entries of its log, and stores them soon after each change."""

    def __init__(self, record: ClusterRecord, host: str) -> None:
        charged = next(filter(None, map(os.environ.get, _ACCOUNTS)), None)
        record = replace(record, account=storable(charged) if charged else record.account)
        self.record = replace(
            record, state="starting", host=host, started_at=time.time(), supervisor=lineage.ourselves()
        )
        self._has_placed_output = record.attempt == 1
        self._entries = collections.deque[run_log.Entry](maxlen=_MOST_UNWRITTEN)
        self._is_due, self._is_stored = asyncio.Event(), asyncio.Event()

    def log(self, entry: run_log.Entry) -> None:
        self._entries.append(entry)
        self._is_due.set()
        self._is_stored.clear()

    def note(self, **fields: Any) -> None:
        self.set(replace(self.record, **fields))

    def run_again(self, last: Outcome, gpu_hours: float) -> None:
        self.set(self.record.run_again(last, gpu_hours))
        self._has_placed_output = False

    async def place_output(self) -> None:
        """Note where this attempt's output begins."""
        if not self._has_placed_output:
            self._has_placed_output = True
            await asyncio.wait([sizes := in_thread(records.output_so_far, self.record.name)], timeout=_LOOK_SECONDS)
            self.note(output_from=sizes.result() if sizes.done() and not sizes.exception() else (0, 0))

    def set(self, record: ClusterRecord) -> None:
        if record != self.record and self.record.state != "ended":
            self.record = record
            self._is_due.set()
            self._is_stored.clear()

    async def stored(self, seconds: float) -> None:
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._is_stored.wait(), seconds)

    async def run(self) -> None:
        """It also writes the record again if that has gone, so that `down` can still find us."""
        in_thread(records.forget_old)
        written = None
        while True:
            self._is_due.clear()
            record, entries = self.record, list(self._entries)
            self._entries.clear()
            written = await in_thread(_store, record, written, entries)
            if record is self.record and not self._entries:
                self._is_stored.set()
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._is_due.wait(), _LOOK_SECONDS)


def _store(record: ClusterRecord, written: ClusterRecord | None, entries: list[run_log.Entry]) -> ClusterRecord | None:
    with records.forgiven():
        if record is not written or not records.exists(record.name):
            records.save(record)
        run_log.append(record, entries)
        return record
    return None
