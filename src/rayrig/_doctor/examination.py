"""Examining this machine: its GPUs, the host and the imports, side by side."""

import contextlib
import os
import platform
import time
from collections import Counter
from collections.abc import Iterator

from rayrig._base.settings import Settings
from rayrig._doctor.checks import devices, health, masks, network, packages, pytorch, resources, surroundings
from rayrig._doctor.finding import Diagnosis, diagnosis
from rayrig._doctor.machine import Machine, is_installed, ray_version
from rayrig._doctor.probe import Probe
from rayrig._doctor.steps import Check, Steps

_PROBED = ("ray", "torch", "amdsmi")
_GRACE = 0.2


def examine(settings: Settings, seconds: float) -> tuple[Machine, Diagnosis]:
    deadline = time.monotonic() + seconds
    machine = Machine(settings, os.environ)
    of_gpus, others = Steps(machine), Steps(machine)
    with contextlib.ExitStack() as running:
        for module in filter(is_installed, _PROBED):
            try:
                probe = Probe(module, seconds)
            except OSError as error:
                others.unchecked.append(f"`import {module}`, since no process can be started: {error.strerror}")
            else:
                running.callback(probe.end)
                others.start(_listener(probe, deadline))
        others.start(*packages.CHECKS, *resources.CHECKS, *network.CHECKS, *surroundings.CHECKS)
        of_gpus.start(Machine.find_gpus)
        of_gpus.finish(deadline + _GRACE)
        if machine.has_looked:
            of_gpus.start(*devices.CHECKS, *health.CHECKS, *masks.CHECKS, *pytorch.CHECKS)
            of_gpus.finish(max(deadline, time.monotonic()) + _GRACE)
        others.finish(deadline + _GRACE)
    others.start(*packages.AFTER_PROBES, *pytorch.AFTER_PROBES, *resources.AFTER_PROBES)
    others.finish(max(deadline, time.monotonic()) + _GRACE)
    unchecked = [*of_gpus.unchecked, *others.unchecked, *_unfinished(machine)]
    return machine, diagnosis(_facts(machine), [*of_gpus.findings, *others.findings], unchecked)


def _listener(probe: Probe, deadline: float) -> Check:
    def hear_probe(machine: Machine) -> None:
        outcome = probe.outcome(deadline)
        machine.probes[outcome.module] = outcome

    return hear_probe


def _facts(machine: Machine) -> Iterator[str]:
    models = Counter(f"{gpu.model}{f' ({gpu.gfx})' if gpu.gfx else ''}" for gpu in machine.given.gpus)
    gpus = ", ".join(f"{number} x {model}" for model, number in models.items())
    hidden = f"; {len(machine.given.hidden)} hidden, see `rayrig gpus`" if machine.given.hidden else ""
    yield (gpus or "No usable GPU") + hidden if machine.has_looked else "GPUs unknown"
    torch = machine.torch and machine.torch.version
    versions = {"Python": platform.python_version(), "Ray": ray_version(), "PyTorch": torch}
    yield ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    if (probe := machine.probes.get("torch")) and probe.starts_threads is not None and machine.settings.fork:
        if probe.starts_a_runtime:
            yield "Each worker imports PyTorch when its task does, since that import starts a GPU runtime"
        elif probe.starts_threads:
            yield "Each worker imports PyTorch ahead of its task, since that import starts a thread, which no fork has"
        else:
            yield "Workers inherit PyTorch, since its import leaves nothing that forks would share"


def _unfinished(machine: Machine) -> Iterator[str]:
    for probe in machine.probes.values():
        if not (probe.finished or probe.hangs):
            yield f"the end of `import {probe.module}`, still at work in {probe.at}; --wait 60 waits for it"
