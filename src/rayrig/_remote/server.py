"""On the login host: serving one request. Whatever becomes of the connection or of us, a job goes on."""

import contextlib
import dataclasses
import json
import os
import select
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.host.output import CHUNK_BYTES, write_all
from rayrig._base.say import say, warn
from rayrig._base.settings import Settings, options_of, with_absolute_paths
from rayrig._base.settings.option import BATCH
from rayrig._launchers import clients, down, plan_for
from rayrig._monitor import find
from rayrig._monitor.follow import Follower, gather_logs
from rayrig._monitor.run_status import RunStatus, look_at
from rayrig._monitor.summary import summary
from rayrig._monitor.tunnel import Tunnel
from rayrig._ray.interpreter import CHOSEN_BY_SETUP
from rayrig._remote import messages, snapshots
from rayrig._remote.messages import Answer, Envelope
from rayrig._run import records
from rayrig._run.launch import Launch
from rayrig._run.record import ClusterRecord
from rayrig._transport.folder import archive
from rayrig._usage import history

Reply = Callable[[Answer], None]
_PARTING_SECONDS = 120


def serve(command_line: Callable[[list[str]], int]) -> int:
    envelope = Envelope.read(messages.REQUEST_HANDLE)
    os.close(messages.REQUEST_HANDLE)
    os.environ["RAYRIG_VIA"] = "here"  # for the job too, which may have a settings file that says otherwise
    if not (mark := envelope.mark):
        return _do(envelope.request, lambda _: None, command_line)

    def reply(answer: Answer) -> None:
        with contextlib.suppress(BrokenPipeError):
            sys.stdout.flush()
            for stream in (1, 2) if isinstance(answer, messages.Hello | messages.Last) else (1,):
                write_all(stream, messages.marked(answer, mark))

    reply(messages.Hello(os.getpid()))
    if not isinstance(envelope.request, messages.Start | messages.Follow):
        threading.Thread(target=_pass_on_hang_up, daemon=True).start()
    try:
        reply(messages.Exited(_do(envelope.request, reply, command_line)))
    except RayrigError as error:
        reply(messages.Failed(error.message, error.remedy, error.status))
    except OSError as error:
        reply(messages.Failed(str(error), "", 1))
    return 0


def _do(request: messages.Request, reply: Reply, command_line: Callable[[list[str]], int]) -> int:
    match request:
        case messages.Prepare(mirror, names):
            reply(_place(snapshots.prepare(mirror, names)))
        case messages.Keep(mirror, key, folder_name):
            _forget_old_snapshots()
            reply(_place(snapshots.keep(mirror, key, folder_name)))
        case messages.Describe(launch):
            print(plan_for(_as_our_own(launch)).describe())
        case messages.Start(launch, until):
            _enter_snapshot(launch)
            record = plan_for(_as_our_own(launch)).start(wait=False).record
            assert record
            reply(messages.Begun())
            _attend(RunStatus(record), until, reply, is_starting=True)
        case messages.Follow(name):
            _attend(find.find(name, ended=True), "end", reply, is_starting=False)
        case messages.Exec(launch, name, detach):
            return _exec(launch, name, detach, reply)
        case messages.Collect(key, patterns):
            copies = [copy for it in records.load_all()[0] if it.id == key for copy in it.copies]
            folder, found = snapshots.results_of(key, patterns)
            reply(messages.Collected(str(folder), found, copies))
        case messages.Bring(key, names):
            archive.pack(snapshots.folder_of(key), names, sys.stdout.buffer)
        case messages.Look(keys):
            wanted = [it for it in records.load_all()[0] if keys is None or it.id in keys]
            reply(messages.Runs({seen.record.id or seen.record.name: summary(seen) for seen in look_at(wanted)}))
        case messages.Samples(name):
            with history.locate(name).open("rb") as samples:
                shutil.copyfileobj(samples, sys.stdout.buffer, CHUNK_BYTES)
        case messages.Dashboard(name):
            _serve_dashboard(find.find_running(name).record, reply)
        case messages.Command(arguments):
            return command_line(arguments)
    return 0


def _as_our_own(text: str) -> Launch:
    launch = Launch.decode(text)
    if unknown := json.loads(text)["settings"].keys() - options_of(Settings).keys():
        raise RayrigError(f"this release of rayrig has no setting {min(unknown)}", "Upgrade it.")
    settings = with_absolute_paths(dataclasses.replace(launch.settings, via=None, fetch=(), name=launch.name))
    if settings.on in BATCH and not (settings.python or settings.wrap):  # the job will not see the setup choose it
        settings = dataclasses.replace(settings, python=os.environ.get(CHOSEN_BY_SETUP) or None)
    return replace(launch, settings=settings)


def _enter_snapshot(launch: str) -> None:
    os.chdir(snapshots.folder_of(Launch.decode(launch).id))
    os.environ["PWD"] = os.getcwd()


def _exec(text: str, name: str | None, detach: bool, reply: Reply) -> int:
    _enter_snapshot(text)
    launch, cluster = _as_our_own(text), find.find_running(name, must_answer=False)
    plan = clients.command_on_head(cluster, launch.command, launch.settings, detach=detach, run=launch.id)
    if not detach:
        return plan.run()
    record = plan.start().record
    assert record
    reply(_seen(RunStatus(record)))
    return 0


def _attend(seen: RunStatus, until: str, reply: Reply, *, is_starting: bool) -> None:
    """Until the laptop closes our stdin. Only its order there cancels the job."""
    follower = Follower(seen.record)
    orders = threading.Thread(target=_heed_orders, args=(follower,), daemon=True)
    orders.start()
    with contextlib.suppress(BrokenPipeError), contextlib.closing(follower):
        follower.seen, all_on_stderr = seen, is_starting and not seen.record.command
        for seen in follower.looks() if until != "queued" and not follower.seen.has_ended else ():
            follower.show_output(all_on_stderr=all_on_stderr)
            if follower.has_gone_quiet or not orders.is_alive() or (until, seen.record.state) == ("up", "running"):
                break
        if until != "queued":
            follower.show_output(all_on_stderr=all_on_stderr)
        if not is_starting and (where := gather_logs(seen)):
            say(where)
        reply(_seen(seen))
    orders.join(_PARTING_SECONDS)


def _heed_orders(follower: Follower) -> None:
    try:
        while os.read(0, len(messages.CANCEL)):
            follower.is_cancelled = True
            down.stop(records.latest(follower.seen.record))
    except RayrigError as error:
        warn(error.message)


def _pass_on_hang_up() -> None:
    """Without a terminal, sshd sends no signal: it only closes our streams."""
    closing = select.poll()
    closing.register(1, 0)
    closing.poll()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGHUP)


def _serve_dashboard(record: ClusterRecord, reply: Reply) -> None:
    with Tunnel(record, None, only_print=False) as tunnel:
        reply(messages.Listening(record.name, int(tunnel.url.rpartition(":")[2]), record.has_tokens))
        tunnel.serve()
    with contextlib.closing(Follower(record)) as follower:  # on the head itself, there was nothing to serve
        next(seen for seen in follower.looks() if seen.record.state != "running")


def _forget_old_snapshots() -> None:
    known = (seen.record for seen in look_at(records.load_all()[0], calls_heads=False))
    snapshots.forget_old({it.id: (it.ended_at or it.created_at) if it.is_over else None for it in known})


def _seen(seen: RunStatus) -> messages.Seen:
    return messages.Seen(seen.record.without_secrets, summary(seen))


def _place(folder: Path) -> messages.Place:
    if not (rsync := shutil.which("rsync")):
        raise RayrigError("--via needs rsync, and there is none", "Install it, or load it with --setup.")
    return messages.Place(str(folder), rsync)
