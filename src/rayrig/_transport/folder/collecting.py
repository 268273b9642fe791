"""`--fetch` over ssh: once the job has ended, each host with a copy of the working folder sends its results back.

The host is reached through the shell that started its agent. It writes a mark, one line that lists the results, and
then a tar file of them.
"""

import contextlib
import functools
import subprocess
import tempfile
from pathlib import Path

from msgspec.structs import replace

from rayrig._base import codec
from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._run.agent_spec import AgentSpec, Shell
from rayrig._transport.folder import archive, results, shipping
from rayrig._transport.folder.fetching import Fetch
from rayrig._transport.folder.results import Results

_MARK = b"\x1erayrig results\n"


def fetch(spec: AgentSpec, shipper: shipping.Shipper, sent_at: float) -> None:
    """Raises if something that was asked for has not come."""
    here, patterns = shipper.folder.path, spec.settings.fetch
    fetching = Fetch(here, patterns, sent_at)
    # Hosts that share the folder have written straight into it.
    unmatched = [it for it in patterns if not results.has_changed_since(Path(here), it, shipper.made_at)]
    fetching.take(Results(unmatched=unmatched), here, lambda *_: None)
    for shell in shipper.recipients:
        try:
            _take_from(shell, replace(spec, role="collector", folder=shipper.folder, record=None), fetching)
        except RayrigError as error:
            fetching.problems.append(f"cannot fetch from {shell.hosts[0]}:{shipper.folder.copy}: {error}")
    fetching.finish()


def send(spec: AgentSpec, stream: int) -> int:
    """The host's half."""
    assert spec.folder
    shipping.claim_copy(spec.folder)
    patterns, (copy, sent) = spec.settings.fetch, shipping.kept_copy(spec.folder) or (None, {})
    found = results.find(copy, sent, patterns) if copy else Results(unmatched=list(patterns))
    with open(stream, "wb") as out:
        # The agent has said where its other files are.
        out.write(_MARK + codec.line([str(copy), replace(found, others=0)]))
        archive.pack([copy or Path()], (it.name for it in found.written if it.target is None), out)
    return 0


def _take_from(shell: Shell, spec: AgentSpec, fetching: Fetch) -> None:
    """ssh's keep-alives end the wait for a host that has gone."""
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(shell.argv, stdin=pipe, stdout=pipe, stderr=errors) as host,
    ):
        assert host.stdin and host.stdout
        try:
            with contextlib.suppress(BrokenPipeError), host.stdin:
                host.stdin.write(shell.first_input + f"{spec.encode()}\n".encode())
            if not any(line.endswith(_MARK) for line in host.stdout):
                raise ValueError("its copy is gone, or rayrig does not start there")
            copy, found = codec.decode(host.stdout.readline(), tuple[str, Results])
            fetching.take(found, f"{shell.hosts[0]}:{copy}", functools.partial(archive.unpack, host.stdout))
        except (OSError, ValueError) as error:
            errors.seek(0)
            raise RayrigError(files.last_lines(errors.read(), 2) or str(error)) from None
        finally:
            host.kill()
