"""A shell for a remote start that gives its command neither our stdin nor our stdout, as PBS's does.

The other host runs a private script from the state folder, which calls back and becomes the agent.
"""

import hmac
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time

import msgspec

from rayrig._base.errors import RayrigError
from rayrig._base.host import files, network
from rayrig._base.host.output import CHUNK_BYTES, write_all
from rayrig._base.host.processes import shell_status
from rayrig._base.log import passed_over
from rayrig._ray.hooks.variables import OF_THE_PYTHON

_GREETING_SECONDS = 5
# The user's folder may hold a `random.py`.
_MAIN = f"import sys; del sys.path[0]; from {__name__} import main; sys.exit(main())"


class ReverseConnection(msgspec.Struct, frozen=True, kw_only=True):
    """Starts an agent through a command that has no stdio of its own, and has it call back over TCP."""

    start: tuple[str, ...]
    agent: tuple[str, ...]
    otherwise: tuple[str, ...]  # the shell to be if no call comes
    our_name: str  # as the job's other hosts know it
    ports: tuple[int, int] | None
    seconds: float

    def argv(self, python: tuple[str, ...]) -> tuple[str, ...]:
        return (*python, "-c", _MAIN, msgspec.json.encode(self).decode())

    def run(self) -> int:
        low, high = self.ports or (0, 0)
        secret, folder = os.urandom(32).hex(), files.private_folder(files.state_folder() / "meetings")
        with network.listen("", range(low, high + 1)) as listener, tempfile.NamedTemporaryFile(dir=folder) as script:
            write_all(script.fileno(), os.fsencode(self._script(listener.getsockname()[1], secret)))
            os.fsync(script.fileno())  # for other hosts to see
            far = subprocess.Popen([*self.start, "/bin/bash", script.name], stdin=subprocess.DEVNULL, stdout=2)
            calls = self._calls(listener, secret, far)
        if len(calls) < 2:
            far.kill()
            problem = f"{shlex.join(self.start)} has not called back to {self.our_name} from a script in {folder}"
            if not self.otherwise:
                raise RayrigError(problem, "Name a folder that the nodes share in RAYRIG_HOME.")
            print(f"rayrig: warning: {problem}, so that node is outside the job, through ssh", file=sys.stderr)
            os.execvp(self.otherwise[0], self.otherwise)
        link, errors = calls
        threading.Thread(target=_send_input, args=(link,), daemon=True).start()
        (complaints := threading.Thread(target=_show, args=(errors, 2), daemon=True)).start()
        _show(link, 1)
        complaints.join(_GREETING_SECONDS)
        try:
            return shell_status(far.wait(self.seconds))
        except subprocess.TimeoutExpired:
            far.kill()
            return 128 + signal.SIGKILL

    def _script(self, port: int, secret: str) -> str:
        """The other variables come with the spec."""
        us = shlex.quote(f"/dev/tcp/{self.our_name}/{port}")
        exports = (
            f"export {name}={shlex.quote(it)}" for name, it in os.environ.items() if OF_THE_PYTHON.fullmatch(name)
        )
        calls = (f"exec {number}<>{us} && printf {secret} >&{number} || exit" for number in (3, 4))
        start = f"cd {shlex.quote(os.getcwd())}; exec {shlex.join(self.agent)} <&3 >&3 2>&4 3>&- 4>&-"
        return "\n".join([*exports, *calls, start, ""])

    def _calls(self, listener: socket.socket, secret: str, far: "subprocess.Popen[bytes]") -> list[socket.socket]:
        """One for stdin and stdout, and one for stderr."""
        calls: list[socket.socket] = []
        deadline = time.monotonic() + self.seconds
        listener.settimeout(0.1)
        while len(calls) < 2 and time.monotonic() < deadline:
            has_ended = far.poll() is not None
            try:
                call, _ = listener.accept()
            except TimeoutError:
                if has_ended:
                    break
            else:
                calls.append(call) if _knows(call, secret) else call.close()
        return calls


def _knows(call: socket.socket, secret: str) -> bool:
    call.settimeout(_GREETING_SECONDS)
    with passed_over(OSError), call.makefile("rb", buffering=0) as greeting:
        said = b"".join(greeting.read(1) or b"" for _ in secret)
        call.settimeout(None)
        call.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return hmac.compare_digest(said, secret.encode())
    return False


def _send_input(link: socket.socket) -> None:
    with passed_over(OSError):
        while data := os.read(0, CHUNK_BYTES):
            link.sendall(data)
        link.shutdown(socket.SHUT_WR)


def _show(call: socket.socket, stream: int) -> None:
    with passed_over(OSError):
        while data := call.recv(CHUNK_BYTES):
            with passed_over(OSError):  # an agent that has detached has no reader
                write_all(stream, data)


def main() -> int | str:
    try:
        return msgspec.json.decode(sys.argv[1], type=ReverseConnection).run()
    except (RayrigError, OSError) as error:
        return str(error)
