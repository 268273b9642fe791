"""A program's line to its cluster's head. Over it the program hears of trouble, and the head of its death."""

import asyncio
import concurrent.futures
import signal
import threading

from rayrig._errors import RayrigError
from rayrig._model.failure import Failure
from rayrig._model.record import ClusterRecord
from rayrig._rendezvous import control
from rayrig._rendezvous.dial import UnreachableError
from rayrig._rendezvous.messages import Access, Stop, Trouble, Watch
from rayrig._say import say, warn

_DIAL_SECONDS = 20


class Watcher:
    def __init__(self, record: ClusterRecord, *, owner: bool) -> None:
        self._record, self._owner = record, owner
        self._access: concurrent.futures.Future[Access] = concurrent.futures.Future()
        self._is_closed = False
        self._signal = _interrupting_signal()
        self.failure: Failure | None = None
        self._thread = threading.Thread(target=asyncio.run, args=(self._watch(),), name="rayrig", daemon=True)
        self._thread.start()

    def access(self) -> Access:
        try:
            return self._access.result(3 * _DIAL_SECONDS)
        except (UnreachableError, concurrent.futures.TimeoutError) as error:
            remedy = "This host must be able to reach the head; see --interface and --ports."
            raise RayrigError(f"cannot reach the cluster {self._record.name} ({error})", remedy) from None

    def stop_interrupting(self) -> None:
        self._is_closed = True

    def close(self) -> None:
        """An owner's cluster ends with this."""
        self.stop_interrupting()
        if self._thread.is_alive() and self._access.done():
            try:
                self._loop.call_soon_threadsafe(self._leave)
            except RuntimeError:  # it has just ended by itself
                return
            self._thread.join(30)

    def _leave(self) -> None:
        self._channel.send(Stop()) if self._owner else self._channel.close()

    async def _watch(self) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            async with control.connected(self._record, _DIAL_SECONDS) as self._channel:
                self._channel.send(Watch(owner=self._owner))
                while message := await self._channel.receive():
                    if isinstance(message, Access):
                        self._access.set_result(message)
                    elif isinstance(message, Trouble):
                        self._interrupt(message.failure) if message.fatal else warn(str(message.failure))
            if not self._access.done():
                raise UnreachableError({self._record.name: ConnectionResetError("it has ended")})
        except (UnreachableError, RayrigError) as error:
            return self._access.set_exception(error)
        if not self.failure:
            self._interrupt(Failure(phase="run", host=self._record.host or "", cause="the cluster has ended"))
        return None

    def _interrupt(self, failure: Failure) -> None:
        """Ray would wait for ever, and KeyboardInterrupt is the one thing that its waits give way to."""
        if not self._is_closed:
            self.failure = failure
            say(f"error: {failure}")
            signal.pthread_kill(threading.main_thread().ident or 0, self._signal)


def _interrupting_signal() -> int:
    """A shell's background jobs ignore SIGINT, so there another signal stands in for it."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN or threading.current_thread() != threading.main_thread():
        return signal.SIGINT
    signal.signal(signal.SIGURG, signal.default_int_handler)
    return signal.SIGURG
