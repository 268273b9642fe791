"""Taking the working folder to hosts that turn out not to share it: our half, and theirs."""

import contextlib
import functools
import io
import json
import os
import shutil
import stat
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rayrig._base.errors import RayrigError
from rayrig._base.host import files
from rayrig._base.host.output import CHUNK_BYTES
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._base.units import MIB, format_size
from rayrig._run.agent_spec import AgentSpec, Shell, WorkingFolder
from rayrig._transport.folder import contents, results, reuse
from rayrig._transport.folder.reuse import WORK
from rayrig._transport.stdio.link import Link

Receive = Callable[[Sequence[str]], Iterator[bytes]]  # from the marks of what a host has, to the rest
_RULES = contents.Rules(
    500 * MIB, 100_000, "Leave that out with --ignore, or start from a folder that the hosts share."
)


class Shipper:
    """Sends the working folder to each host that asks for it.

    A host may have another folder of the same name, with older code. It knows ours by a marker file, which is there
    until we are closed, or by a fingerprint if we cannot write one.
    """

    def __init__(self, cluster: str, ignore: Sequence[str] = ()) -> None:
        self._path, self._ignore, tag = Path.cwd(), ignore, os.urandom(4).hex()
        self._marker = self._path / f".rayrig-{tag}"
        try:
            self._marker.touch(exist_ok=False)
            sign, self.made_at = {"marker": self._marker.name}, self._marker.stat().st_ctime
        except OSError:
            sign, self.made_at = {"fingerprint": contents.fingerprint(self._path)}, time.time()
        self.folder = WorkingFolder(path=str(self._path), copy=f"/tmp/{cluster}-{tag}", **sign)
        self.recipients: list[Shell] = []
        self._packed: dict[frozenset[str], bytes] = {}

    def close(self) -> None:
        with passed_over(OSError):
            self._marker.unlink()

    async def send(self, link: Link, has: Sequence[str]) -> None:
        """`has` are the marks of the files that the host has already."""
        if link.shell not in self.recipients:
            self.recipients.append(link.shell)
        if (key := frozenset(has)) not in self._packed:
            self._packed[key] = self._pack(key)
        for start in [*range(0, len(packed := self._packed[key]), CHUNK_BYTES), len(packed)]:
            await link.feed(packed[start : start + CHUNK_BYTES])

    @functools.cached_property
    def _contents(self) -> dict[str, os.stat_result]:
        rules = _RULES._replace(is_ignored=self._marker.name.__eq__)
        return contents.of(self._path, rules.ignoring(self._ignore))

    @functools.cached_property
    def _data(self) -> dict[str, bytes]:
        """Read once, so that a host which comes late gets the same code as the others."""
        paths = ((name, self._path / name) for name, it in self._contents.items() if not stat.S_ISDIR(it.st_mode))
        return {name: os.fsencode(os.readlink(it)) if it.is_symlink() else it.read_bytes() for name, it in paths}

    def _pack(self, but_for: frozenset[str]) -> bytes:
        packed = io.BytesIO()
        try:
            listed = json.dumps(marks := reuse.marks_of(self._contents)).encode()
            with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
                (first := tarfile.TarInfo(reuse.MARKS)).size = len(listed)
                archive.addfile(first, io.BytesIO(listed))
                for name, status in self._contents.items():
                    data = self._data.get(name, b"")
                    if marks.get(name) not in but_for:
                        archive.addfile(_member(f"{WORK}/{name}", status, data), io.BytesIO(data))
        except OSError as error:
            raise RayrigError(f"cannot copy the working folder: {error}") from None
        say(f"copying {self._path} ({format_size(packed.tell())}) to {self.folder.copy} on hosts that lack it")
        return packed.getvalue()


@contextlib.contextmanager
def entered(spec: AgentSpec, receive: Receive, host: str) -> Iterator[None]:
    """Work in the user's folder if this host shares it, and otherwise in a copy."""
    folder = spec.folder
    if folder is None or folder.copy is None or _is_shared(folder):
        if folder:
            with passed_over(OSError):  # a container may not have it
                os.chdir(folder.path)
        yield
        return
    copy = Path(folder.copy)
    if not (files.is_ours(copy) and (copy / results.SENT).exists()):  # an agent that is started again finds its copy
        _make_copy(receive, copy, folder.path)
    os.chdir(copy / WORK)
    try:
        yield
    finally:
        if place := kept_copy(folder):
            say(f"the job wrote to its copy of the working folder, which is kept at {host}:{place[0]}")
        else:
            reuse.park(copy, folder.path)
            if spec.settings.fetch:  # for `claim_copy`
                copy.mkdir(mode=0o700, exist_ok=True)


def claim_copy(folder: WorkingFolder) -> None:
    """Make sure that no results have vanished with this host's copy. An empty one says that there were none."""
    if not files.is_ours(copy := Path(folder.copy or "")):
        raise RayrigError(f"{copy} is gone")
    with passed_over(OSError):
        copy.rmdir()


def path_of_copy(folder: WorkingFolder) -> str:
    return os.path.join(folder.copy or "", WORK)


def kept_copy(folder: WorkingFolder) -> tuple[Path, results.Stamps] | None:
    """This host's copy and what it held at first, if the job has written to it."""
    copy = Path(folder.copy or "")
    if not (files.is_ours(copy) and (copy / results.SENT).exists()):
        return None
    sent = results.sent_to(copy)
    return (copy / WORK, sent) if results.changed(copy / WORK, sent) else None


def _member(name: str, status: os.stat_result, data: bytes) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.mode, member.mtime = stat.S_IMODE(status.st_mode), status.st_mtime
    if stat.S_ISREG(status.st_mode):
        member.size = len(data)
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(data)
    else:
        member.type = tarfile.DIRTYPE
    return member


def _is_shared(folder: WorkingFolder) -> bool:
    try:
        names = os.listdir(folder.path)  # which also refreshes NFS's idea of it
    except OSError:
        return False
    return folder.marker in names if folder.marker else folder.fingerprint == contents.fingerprint(Path(folder.path))


def _make_copy(receive: Receive, copy: Path, source: str) -> None:
    with passed_over(OSError):  # an earlier agent may have left it empty
        copy.rmdir()
    try:
        copy.mkdir(mode=0o700)
    except OSError as error:
        raise RayrigError(f"cannot create {copy} for the working folder: {error.strerror}") from None
    try:
        had = reuse.take(source, copy)
        _unpack(receive([*had.values()]), copy, had)
        results.note_sent(results.stamps(copy / WORK), copy)
    except BaseException:
        shutil.rmtree(copy, ignore_errors=True)
        raise


def _unpack(chunks: Iterator[bytes], copy: Path, had: Mapping[str, str]) -> None:
    try:
        (copy / WORK).mkdir(exist_ok=True)
        with tempfile.TemporaryFile() as packed:
            packed.writelines(chunks)
            packed.seek(0)
            with tarfile.open(fileobj=packed) as archive:
                archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # Python 3.10.12 and later
                marks, *others = archive.getmembers()
                archive.extract(marks, copy)
                reuse.make_way(copy, had)
                archive.extractall(copy, others)
    except (OSError, tarfile.TarError) as error:
        raise RayrigError(f"cannot unpack the working folder in {copy}: {error}") from None
