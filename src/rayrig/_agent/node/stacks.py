"""Taking the Python stacks of a node's drivers and working workers: with py-spy, or else from themselves."""

import asyncio
import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

import rayrig
from rayrig._agent.process.agent import Agent
from rayrig._base.host import processes
from rayrig._base.host.children import output_of
from rayrig._base.log import passed_over
from rayrig._base.model.frames import Frame
from rayrig._base.model.stacks import Stack
from rayrig._base.text import storable
from rayrig._ray.hooks.stack_dumps import SIGNAL

Threads = list[list[Frame]]  # each outermost call first
_SPIES_AT_ONCE, _MOST_SPIED = 4, 64  # a dump takes py-spy a tenth of a second, and the process itself none
_SECONDS_EACH = 2
_MOST_FRAMES, _MOST_THREADS = 16, 4
# The user's own code may well lie under a folder named ray or rayrig.
_PLUMBING = re.compile(
    rf"(.*-packages/|python/)?(ray|rayrig)/.*|{re.escape(os.path.dirname(rayrig.__file__))}/.*"
    r"|.*/lib(64)?/python3[.\d]+t?/(?!(site|dist)-packages/).*|<frozen .*"
)
_HOUSEKEEPING = re.compile(r".*-packages/(tqdm|grpc|opencensus|opentelemetry|prometheus_client|tensorboardX?)/.*")


async def take(agent: Agent, python: str, ranks: Mapping[int, int]) -> tuple[Stack, ...]:
    """`ranks` are by pid."""
    folder = agent.scratch / "stacks"
    beside = os.pathsep.join([os.environ.get("PATH", ""), os.path.dirname(python)])
    spy, turns = shutil.which("py-spy", path=beside), asyncio.Semaphore(_SPIES_AT_ONCE)

    async def stack_of(place: int, process: psutil.Process, name: str) -> Stack:
        threads = None
        if spy and place < _MOST_SPIED:
            async with turns:
                argv = [spy, "dump", "--nonblocking", "--json", f"--pid={process.pid}"]
                threads = parse_spy(await output_of(agent.children.start, argv, _SECONDS_EACH))
        threads = threads or await _own_dump(process, folder / str(process.pid))
        return Stack(
            pid=process.pid,
            name=storable(name.removeprefix("ray::"))[:100],
            is_worker=name.startswith("ray::"),
            rank=ranks.get(process.pid),
            threads=of_interest(threads),
            problem=None if threads else "whose stack cannot be read",
        )

    found = _at_work(folder, agent.command.process.pid if agent.command else None)
    ranks_first = sorted(found.items(), key=lambda it: it[0].pid not in ranks)
    return tuple(await asyncio.gather(*(stack_of(place, *it) for place, it in enumerate(ranks_first))))


def parse_spy(text: str) -> Threads:
    """Nothing for its complaints."""
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        return [
            [
                Frame(storable(it["filename"]), int(it["line"]), storable(it["name"]))
                for it in reversed(thread["frames"])
            ]
            for thread in json.loads(text)
        ]
    return []


def parse_dump(text: str) -> Threads:
    """What faulthandler writes."""
    frame = re.compile(r'^  File "(.*)", line ([0-9]{1,9}) in (.*)$', re.MULTILINE)
    threads = (frame.findall(part) for part in text.split("\n\n"))
    return [[Frame(file, int(line), name) for file, line, name in reversed(found)] for found in threads if found]


def of_interest(threads: Threads) -> tuple[tuple[Frame, ...], ...]:
    """Each from its first call outside Ray and Python, up to the one that leads back there for good."""
    kept = []
    for frames in threads:
        outside = [place for place, frame in enumerate(frames) if not _PLUMBING.fullmatch(frame.file)]
        if outside and not _HOUSEKEEPING.fullmatch(frames[outside[0]].file):
            own = [frames[place] for place in outside]
            kept.append(tuple([*own, *frames[outside[-1] + 1 :][-1:]][-_MOST_FRAMES:]))
    return tuple(sorted(set(kept), key=repr)[:_MOST_THREADS])


def _at_work(folder: Path, command: int | None) -> dict[psutil.Process, str]:
    """With their names. Of the command, also those that never came to `ray.init()`."""
    offering = {int(path.name) for path in folder.glob("[0-9]*")}
    of_the_command = [command, *(it.pid for it in processes.descendants(command))] if command else []
    found: dict[psutil.Process, str] = {}
    for process in _processes([*of_the_command, *sorted(offering)]):
        with contextlib.suppress(psutil.Error):
            name = " ".join(process.cmdline()).strip()
            if process.pid in offering and _can_dump(process):
                is_at_work = not name.startswith("ray::IDLE")
            else:
                is_at_work = process.pid in of_the_command and (_is_python(process) or not process.children())
            found |= {process: name} if name and is_at_work else {}
    return found


def _processes(pids: Iterable[int]) -> Iterable[psutil.Process]:
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            yield psutil.Process(pid)


def _is_python(process: psutil.Process) -> bool:
    return os.path.basename(process.exe()).startswith("python")


def _can_dump(process: psutil.Process) -> bool:
    """Its pid may be another's by now, which the signal would kill."""
    return processes.handles(process.pid, SIGNAL)


async def _own_dump(process: psutil.Process, path: Path) -> Threads:
    with passed_over(OSError, psutil.Error):
        if _can_dump(process):
            os.truncate(path, 0)
            process.send_signal(SIGNAL)
            sizes = [-1, 0]
            while len(sizes) < 20 * _SECONDS_EACH and not 0 < sizes[-1] == sizes[-2]:
                await asyncio.sleep(0.05)
                sizes.append(path.stat().st_size)
            return parse_dump(path.read_text(errors="replace"))
    return []
