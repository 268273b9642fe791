"""On the login host: serving one request. Whatever becomes of the connection or of us, a job goes on."""

import contextlib
import dataclasses
import importlib.util
import os
import select
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host.output import CHUNK_BYTES, write_all
from rayrig._base.say import say, warn
from rayrig._base.settings import with_absolute_paths
from rayrig._base.settings.option import BATCH
from rayrig._launchers import clients, down, plan_for
from rayrig._launchers.preparing import prepared
from rayrig._monitor import find, forwards
from rayrig._monitor.follow import Follower, gather_logs
from rayrig._monitor.run_status import RunStatus, look_at
from rayrig._monitor.summary import summary
from rayrig._monitor.tunnel import Tunnel
from rayrig._ray.interpreter import CHOSEN_BY_SETUP
from rayrig._remote import cleaning, messages, receiving, snapshots, store, survey
from rayrig._remote.messages import Answer, Envelope
from rayrig._run import records
from rayrig._run.launch import Launch
from rayrig._run.record import ClusterRecord
from rayrig._transport.folder import archive, results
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
        case messages.Prepare():
            reply(_prepare(request))
        case messages.Discard(key):
            receiving.discard(key)
        case messages.Build(launch):
            with _unless_refused(launch):
                prepared(_in_its_snapshot(launch))
        case messages.Survey():
            reply(messages.Surveyed(survey.look()))
        case messages.Describe(launch):
            print(plan_for(_as_our_own(launch)).describe())
        case messages.Start(launch, until):
            with _unless_refused(launch):
                record = plan_for(_in_its_snapshot(launch)).start(wait=False).record
            assert record
            reply(messages.Begun())
            with _forwarding(launch, record):
                _attend(RunStatus(record), until, reply, is_starting=True)
        case messages.Follow(name):
            _attend(find.find(name, ended=True), "end", reply, is_starting=False)
        case messages.Forward(name, launch):
            record = find.find(name).record
            with forwards.for_a_laptop(record.name, record.id, launch):
                forwards.wait_for_the_end(record)
        case messages.Exec():
            return _exec(request, reply)
        case messages.Collect():
            reply(_collect(request))
        case messages.Bring(folders, names):
            archive.pack([*map(Path, folders)], names, sys.stdout.buffer)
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


def _prepare(request: messages.Prepare) -> messages.Place:
    if not (rsync := shutil.which("rsync")):
        raise RayrigError("--via needs rsync, and there is none", "Install it, or load it with --setup.")
    key, listing = request.launch_id, request.listing
    if request.is_for_a_cluster:
        key = find.find_running(request.cluster, must_answer=False).record.id
        if (first := store.listing_of(store.snapshot(key))) and first.project != listing.project:
            key = key[:8] + listing.project[-8:]
    snapshots.forget_old(ends := cleaning.survey()[0])
    ended = {it.name for it in snapshots.ended_at(ends)}
    folder, wanted = receiving.prepare(key, request.launch_id, listing, ended)
    for earlier in store.snapshots_of(listing.project)[: snapshots.UNCHANGED_KEPT]:
        snapshots.share_large_files(earlier.name, ended)
    return messages.Place(key, str(folder), wanted, rsync, _lacks_ray())


def _collect(request: messages.Collect) -> messages.Collected:
    known = records.load_all()[0]
    if not (key := request.key):
        record = find.find(request.name, ended=True).record
        if not (key := store.key_of(Path(record.folder or "/"))):  # it was started here, and not by a laptop
            if not (request.patterns and record.folder):
                raise RayrigError(
                    f"name the paths to fetch, since {record.name} has no folder of its own", status=USAGE_STATUS
                )
            return messages.Collected(
                record.id, [record.folder], results.find(Path(record.folder), {}, request.patterns), []
            )
    folder, found = snapshots.results_of(key, request.patterns)
    snapshots.share_large_files(key, {it.id for it in known if it.is_over})
    folders = [str(it) for it in (folder, snapshots.kept_folder(key)) if it]
    own = [it for it in known if it.id == key]
    copies = [copy for it in own for copy in it.copies]
    return messages.Collected(key, folders, found, copies, has_ended=any(it.is_over for it in own))


def _lacks_ray() -> bool:
    return not importlib.util.find_spec("ray")


def _as_our_own(text: str) -> Launch:
    launch = Launch.decode(text)
    settings = with_absolute_paths(
        dataclasses.replace(launch.settings, via=None, fetch=(), forward=(), name=launch.name)
    )
    if _lacks_ray() and not settings.requirements and settings.on in ("here", *BATCH):
        settings = dataclasses.replace(settings, requirements=os.devnull)  # which asks for Ray and rayrig alone
    if settings.on in BATCH and not (settings.python or settings.wrap):  # the job will not see the setup choose it
        settings = dataclasses.replace(settings, python=os.environ.get(CHOSEN_BY_SETUP) or None)
    return replace(launch, settings=settings)


def _in_its_snapshot(text: str, key: str | None = None) -> Launch:
    """Enter the folder that has just been sent for this launch."""
    launch_id = Launch.decode(text).id
    os.chdir(receiving.complete(key or launch_id, launch_id))
    os.environ["PWD"] = os.getcwd()
    if os.path.exists("pyproject.toml"):
        os.environ.setdefault("UV_PROJECT_ENVIRONMENT", str(store.place_for_uv_run(key or launch_id)))
    return _as_our_own(text)


@contextlib.contextmanager
def _unless_refused(text: str) -> Iterator[None]:
    """Free the snapshot of a launch that comes to nothing, so that the next send can take it over."""
    try:
        yield
    except BaseException:
        snapshots.abandon(Launch.decode(text).id)
        raise


def _forwarding(text: str, cluster: ClusterRecord) -> contextlib.AbstractContextManager[None]:
    launch = Launch.decode(text)
    return (
        forwards.for_a_laptop(cluster.name, cluster.id, launch.id)
        if launch.settings.forward
        else contextlib.nullcontext()
    )


def _exec(request: messages.Exec, reply: Reply) -> int:
    launch, cluster = (
        _in_its_snapshot(request.launch, request.key),
        find.find_running(request.cluster, must_answer=False),
    )
    plan = clients.command_on_head(
        cluster, launch.command, launch.settings, detach=request.detach, run=launch.id, node=request.node
    )
    if not request.detach:
        with _forwarding(request.launch, cluster.record):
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


def _seen(seen: RunStatus) -> messages.Seen:
    return messages.Seen(seen.record.without_secrets, summary(seen))
