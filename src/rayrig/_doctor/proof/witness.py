"""The actor of the proof. One stands on each node, and one holds each GPU."""

import os
import platform
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import rayrig
from rayrig._base.errors import RayrigError
from rayrig._base.host import network
from rayrig._base.host.network import free_ports, host_name
from rayrig._base.settings import Settings
from rayrig._base.units import count
from rayrig._doctor.checks import devices, health, pytorch
from rayrig._doctor.finding import Finding
from rayrig._doctor.machine import Machine, ray_version, text_of
from rayrig._doctor.proof import runtime, speeds, transports
from rayrig._doctor.steps import Steps
from rayrig._gpus import holders
from rayrig._ray.hooks import this_node
from rayrig._ray.hooks.masking import has_noset

_DIAL_SECONDS = 5
_CHECK_SECONDS = 10


@dataclass
class NodeTestimony:
    host: str
    versions: dict[str, str]
    findings: list[Finding]
    unchecked: list[str]
    ports: dict[str, bool]


@dataclass
class GpuTestimony:
    assigned: list[str]  # by Ray, as keys
    seen: list[str] | None  # by the runtime; None for pretend GPUs, and on an error
    runtime: str | None = None
    error: str | None = None
    sees_whole_node: bool = False  # as it should under a NOSET switch


class Witness:
    def __init__(self) -> None:
        self._node = this_node.read()
        self._device = 0

    def describe_node(self) -> NodeTestimony:
        """Before any GPU is held, so that memory on one is someone else's."""
        has_amd = self._node and self._node.vendor == "amd"
        unmasked = {name: value for name, value in os.environ.items() if name not in this_node.MASKS}
        machine = Machine(Settings(gpu_env="hip" if has_amd else "cuda"), unmasked)
        steps = Steps(machine)
        if self._node and not self._node.pretend:
            machine.find_gpus()
            ours = tuple(gpu for gpu in machine.found.gpus if gpu.key in self._node.keys)
            machine.given = replace(machine.found, gpus=ours)
            steps.start(devices.amd_driver, devices.device_files, _none_in_use, *health.CHECKS, pytorch.vendor)
            steps.finish(time.monotonic() + _CHECK_SECONDS)
        versions = {
            "Python": platform.python_version(),
            "Ray": ray_version(),
            "rayrig": rayrig.__version__,
            "PyTorch": machine.torch and machine.torch.version,
            "amdgpu": text_of(machine.root / "sys/module/amdgpu/version"),
        }
        known = {name: version for name, version in versions.items() if version}
        return NodeTestimony(host_name(), known, steps.findings, steps.unchecked, network.ports(machine.root))

    def describe_gpu(self) -> GpuTestimony:
        node = self._node
        if node is None or not node.keys:
            return GpuTestimony([], None)
        notes = holders.Notes(Path(node.holders)).read()
        assigned = [key for key, held in notes.items() if any(holder.pid == os.getpid() for holder in held)]
        if node.pretend or not node.vendor:
            return GpuTestimony(assigned, None)
        try:
            answer = runtime.ask(node.vendor)
        except RayrigError as error:
            return GpuTestimony(assigned, None, error=str(error))
        instances = {name.removeprefix("MIG-"): key for name, key in zip(node.ids, node.keys, strict=True)}
        seen = [instances.get(device.uuid or "", device.pci) for device in answer.devices]
        self._device = next((position for position, key in enumerate(seen) if key in assigned), 0)
        return GpuTestimony(assigned, seen, answer.runtime, sees_whole_node=has_noset(os.environ))

    def dial(self, targets: list[tuple[str, int]]) -> list[str | None]:
        """Why each cannot be reached, or None."""
        with ThreadPoolExecutor(32) as pool:
            return list(pool.map(_dial, targets))

    def multiply(self, on_the_gpu: bool) -> tuple[str, float] | None:
        return speeds.of_a_matrix_product(self._device if on_the_gpu else None)

    def make_a_load(self, size: int) -> list[Any]:
        """Store that many bytes on this node. In a list, they stay here until they are asked for."""
        return [import_module("ray").put(bytes(size))]

    def fetch(self, load: list[Any]) -> float:
        """Returns the bytes in a second."""
        started = time.perf_counter()
        return len(import_module("ray").get(load[0])) / (time.perf_counter() - started)

    def free_port(self, within: tuple[int, int] | None) -> int:
        return free_ports(1, within)[0]

    def has_torch_gpu(self) -> bool:
        torch = import_module("torch")
        return bool(torch.cuda.is_available() and torch.distributed.is_nccl_available())

    def all_reduce(self, backend: str, address: str, rank: int, size: int, seconds: float) -> tuple[float, list[str]]:
        """Each rank brings its number, counted from 1. Returns the sum, and the transports that it has used."""
        with transports.logged() as log:
            total = self._sum(backend, address, rank, size, seconds)
            return total, transports.named_in(log.read_text(errors="replace")) if backend == "nccl" else ["TCP"]

    def _sum(self, backend: str, address: str, rank: int, size: int, seconds: float) -> float:
        torch: Any = import_module("torch")
        if backend == "nccl":
            torch.cuda.set_device(self._device)
        timeout = timedelta(seconds=seconds)
        torch.distributed.init_process_group(backend, f"tcp://{address}", timeout, world_size=size, rank=rank)
        numbers = torch.full((1 << 16,), rank + 1.0, device="cuda" if backend == "nccl" else "cpu")
        torch.distributed.all_reduce(numbers)
        return float(numbers.double().mean())


def _none_in_use(machine: Machine) -> Iterator[Finding]:
    if machine.found.gpus and not machine.given.gpus:
        yield Finding(
            id="gpus-unused",
            evidence=f"The host has {count(len(machine.found.gpus), 'GPU')}, and the cluster got none of them.",
            consequence="GPU tasks cannot run there, and nothing is proved about those GPUs.",
            fix="rayrig gpus  # there, in the same job: says why each is hidden",
        )


def _dial(target: tuple[str, int]) -> str | None:
    try:
        socket.create_connection(target, _DIAL_SECONDS).close()
    except OSError as error:
        return error.strerror or "no answer"
    return None
