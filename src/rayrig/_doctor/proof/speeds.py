"""Timing each node in the same small ways, so that one which is far below its peers can be named."""

import contextlib
import platform
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from rayrig._base.model import peers
from rayrig._doctor.finding import Finding, listed

Node = TypeVar("Node")
_TRYING_SECONDS = 0.5
_LEAVE_IT_OUT = "rayrig run --sbatch=--exclude=HOST ...  # and tell whoever runs the machine"


def of_a_matrix_product(gpu: int | None) -> tuple[str, float] | None:
    """The model of that GPU or else of the CPU, and its products in a second. None without PyTorch or NumPy."""
    with contextlib.suppress(ImportError):
        if gpu is None:
            matrix = import_module("numpy").ones((256, 256), "float32")
            model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
            return model[1] if model else platform.machine(), _best_rate(lambda: matrix @ matrix)
        torch: Any = import_module("torch")
        on_the_gpu = torch.ones(4096, 4096, device=f"cuda:{gpu}")
        return torch.cuda.get_device_name(gpu), _best_rate(lambda: (on_the_gpu @ on_the_gpu)[0, 0].item())
    return None


def _best_rate(work: Callable[[], object]) -> float:
    """The best of many short tries, which other processes on the host disturb least."""
    work()  # which loads the kernels
    deadline, best = time.perf_counter() + _TRYING_SECONDS, 0.0
    while (started := time.perf_counter()) < deadline:
        work()
        best = max(best, 1 / (time.perf_counter() - started))
    return best


def rounds(nodes: Sequence[Node]) -> Iterator[list[tuple[Node, Node]]]:
    """Transfers both ways between the neighbours of a ring, in rounds in which no node has two."""
    ring = [(node, nodes[(at + 1) % len(nodes)]) for at, node in enumerate(nodes)]
    even = len(ring) - len(ring) % 2
    for pairs in filter(None, (ring[0:even:2], ring[1:even:2], ring[even:])):
        yield pairs
        yield [(target, source) for source, target in pairs]


def of_each_link(transfers: Mapping[tuple[str, str], float]) -> dict[str, float]:
    """A node's speed in its worse direction. A slow node is slow with both neighbours, and they are with one."""
    sent: dict[str, float] = {}
    received: dict[str, float] = {}
    for (source, target), speed in transfers.items():
        sent[source], received[target] = max(speed, sent.get(source, 0)), max(speed, received.get(target, 0))
    return {node: min(sent[node], received[node]) for node in sent if node in received}


def judge_products(rates: Mapping[str, tuple[str, float]]) -> Iterator[Finding]:
    """Only devices of one model are each other's peers."""
    for model in dict.fromkeys(model for model, _ in rates.values()):
        if slow := peers.far_below({name: rate for name, (its, rate) in rates.items() if its == model}):
            yield Finding(
                id="slow-node",
                evidence=f"In a matrix product, {_parts(slow)} of the speed of its peers ({model}).",
                consequence="A collective goes at the pace of its slowest rank.",
                fix=_LEAVE_IT_OUT,
            )


def judge_links(speeds: Mapping[str, float]) -> Iterator[Finding]:
    if slow := peers.far_below(speeds):
        yield Finding(
            id="slow-link",
            evidence=f"In transfers between nodes, {_parts(slow)} of the speed of its peers.",
            consequence="Objects from there come late, and so does each collective that uses this network.",
            fix=_LEAVE_IT_OUT,
        )


def judge_ports(ports: Mapping[str, Mapping[str, bool]]) -> Iterator[Finding]:
    if down := peers.ports_down(ports):
        named = listed(f"{listed(names)} on {node}" for node, names in down.items())
        yield Finding(
            id="port-down",
            evidence=f"Down, and up on the other nodes: {named}.",
            consequence="Collectives that expect that port hang, or take a slower way.",
            fix=_LEAVE_IT_OUT,
        )


def _parts(slow: Mapping[str, float]) -> str:
    return listed(f"{name} has {part:.0%}" for name, part in slow.items())
