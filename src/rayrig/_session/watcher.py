"""A program's line to its cluster's head. Over it the program hears of trouble, and the head of its death."""

import concurrent.futures
import os
import signal
import threading

from rayrig._base.errors import RayrigError
from rayrig._base.host import processes
from rayrig._base.host.threads import Apart
from rayrig._base.model.failure import ClusterError, Failure
from rayrig._base.say import say, warn
from rayrig._ray import connection
from rayrig._run import transitions
from rayrig._run.record import ClusterRecord
from rayrig._transport.tcp import control
from rayrig._transport.tcp.dial import UnreachableError
from rayrig._transport.tcp.messages import Access, Stop, Trouble, Watch

_DIAL_SECONDS = 20


class Watcher:
    """Keeps this program's channel to the head open in a thread, and passes the head's news on to the program."""

    def __init__(self, record: ClusterRecord, *, owner: bool) -> None:
        self._record, self._owner = record, owner
        self.program = os.urandom(8).hex()
        self._access: concurrent.futures.Future[Access] = concurrent.futures.Future()
        self._is_closed = False
        self._signal = _interrupting_signal()
        self.failure: Failure | None = None
        self.has_ended = False  # the cluster
        self._watching = Apart(self._watch())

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
        if self._owner and self._access.done():
            self._watching.call(lambda: self._channel.send(Stop()))
            self._watching.wait(30)
        self._watching.cancel()

    async def _watch(self) -> None:
        try:
            async with control.connected(self._record, _DIAL_SECONDS) as self._channel:
                processes.keep_from_forks(self._channel.streams[1].get_extra_info("socket"))
                self._channel.send(Watch(owner=self._owner, program=self.program))
                while message := await self._channel.receive():
                    if isinstance(message, Access):
                        self._access.set_result(message)
                    elif isinstance(message, Trouble):
                        self._on_trouble(message)
                    elif isinstance(message, Stop):
                        self._on_end(message.record)
            if not self._access.done():
                raise UnreachableError({self._record.name: ConnectionResetError("it has ended")})
        except UnreachableError as error:
            return self._access.set_exception(error)
        return self._on_end(None)

    def _on_trouble(self, trouble: Trouble) -> None:
        if not trouble.fatal:
            warn(str(trouble.failure))
        elif trouble.reason == "stalled":  # the cluster goes on
            self._interrupt(trouble.failure)
        else:
            self._on_end(None, trouble.failure)

    def _on_end(self, last: ClusterRecord | None, failure: Failure | None = None) -> None:
        if last:
            transitions.take_word(self._record, last)
        if self._access.done() and not (self.has_ended or self._is_closed):
            failure = failure or Failure(phase="run", host=self._record.host or "", cause="the cluster has ended")
            connection.cut_off(ClusterError(failure))
            self.has_ended = True
            self._interrupt(failure)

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
