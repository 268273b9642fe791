"""ssh's stderr on its way to ours. Only what ssh says there tells a dropped connection from a refused one."""

import os
import select
import threading

from rayrig._base.host.output import CHUNK_BYTES, write_all
from rayrig._base.host.threads import in_thread
from rayrig._base.log import passed_over


class Relay:
    """Copies ssh's stderr to ours, and keeps its last words."""

    def __init__(self) -> None:
        self.last_words = b""
        self._source, self.inlet = os.pipe()
        self._has_ended = threading.Event()
        self._copying = in_thread(self._copy)

    async def finish(self) -> None:
        """Once ssh has ended. A proxy of its may hold the pipe for longer."""
        self._has_ended.set()
        await self._copying

    def _copy(self) -> None:
        with open(self._source, "rb", buffering=0) as source, passed_over(OSError):
            while True:
                was_over = self._has_ended.is_set()
                if select.select([source], [], [], 0.2)[0]:
                    if not (data := source.read(CHUNK_BYTES)):
                        return
                    self.last_words = (self.last_words + data)[-4096:]
                    write_all(2, data)
                elif was_over:
                    return
