"""A cluster's status in Prometheus's format. What is unknown has no sample."""

from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import Metric

from rayrig._base.errors import RayrigError
from rayrig._base.model.status import ClusterStatus, Flag, GpuUse

Ask = Callable[[], ClusterStatus | None]
_Sample = tuple[str, dict[str, str], float | None]

_HELP = {
    "up": "Whether the cluster's head answered.",
    "gpu_held_seconds": "GPU time that the cluster has had.",
    "gpu_reserved_seconds": "GPU time that Ray has reserved for tasks, actors and placement groups.",
    "gpu_measured_seconds": "GPU time for which a busy figure was available.",
    "gpu_busy_seconds": "GPU time spent working.",
    "pending_requests": "Requests that Ray has not placed.",
    "node_reporting": "Whether the node still sends samples.",
    "node_unclaimed_gpus": "GPUs that Ray has reserved and no worker holds.",
    "gpu_reserved_ratio": "The part of the GPU that workers hold.",
    "gpu_busy_ratio": "The part of the time that the GPU is working.",
    "gpu_memory_used_bytes": "GPU memory in use.",
    "gpu_memory_bytes": "GPU memory in all.",
    "gpu_temperature_celsius": "The GPU's temperature.",
    "gpu_power_watts": "The power that the GPU draws.",
    "gpu_flag": "Whether the GPU is idle though reserved, busy though unreserved, has an intruder, or has a slow rank.",
    "gpu_holder_ratio": "The part of the GPU that one worker holds.",
}


def text_of(status: ClusterStatus) -> bytes:
    return generate_latest(_registry(status.name, lambda: status))


def serve(cluster: str, ask: Ask, address: str, port: int) -> None:
    """In the background, asking anew for each scrape."""
    try:
        start_http_server(port, address, _registry(cluster, ask))
    except OSError as error:
        raise RayrigError(f"cannot listen on {address}:{port}: {error.strerror}") from None


def _registry(cluster: str, ask: Ask) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Collector(cluster, ask))
    return registry


class _Collector:
    def __init__(self, cluster: str, ask: Ask) -> None:
        self._cluster, self._ask = cluster, ask

    def collect(self) -> Iterator[Metric]:
        metrics = {
            name: Metric(f"rayrig_{name}", text, "counter" if name.endswith("_seconds") else "gauge")
            for name, text in _HELP.items()
        }
        for name, labels, value in _samples(self._ask()):
            metric = metrics[name]
            if value is not None:
                suffix = "_total" if metric.type == "counter" else ""
                metric.add_sample(metric.name + suffix, {"cluster": self._cluster, **labels}, value)
        yield from (metric for metric in metrics.values() if metric.samples)


def _samples(status: ClusterStatus | None) -> Iterator[_Sample]:
    yield "up", {}, status is not None
    if status is None:
        return
    for name in ("held", "reserved", "measured", "busy"):
        hours = getattr(status.gpu_hours, name)
        yield f"gpu_{name}_seconds", {}, hours and hours * 3600
    for impossible in (False, True):
        waiting = sum(pending.count for pending in status.pending if pending.impossible == impossible)
        yield "pending_requests", {"impossible": str(impossible).lower()}, waiting
    for node in status.nodes:
        yield "node_reporting", {"node": node.host}, not node.silent
        yield "node_unclaimed_gpus", {"node": node.host}, node.unclaimed
        for gpu in node.gpus:
            yield from _gpu_samples(gpu, node.host)


def _gpu_samples(gpu: GpuUse, host: str) -> Iterator[_Sample]:
    labels = {"node": host, "gpu": str(gpu.index), "pci": gpu.pci, "model": gpu.kind}
    if gpu.partition is not None:
        labels["partition"] = str(gpu.partition)
    yield "gpu_reserved_ratio", labels, gpu.reserved
    yield "gpu_busy_ratio", labels, gpu.busy_percent and gpu.busy_percent / 100
    yield "gpu_memory_used_bytes", labels, gpu.memory_used
    yield "gpu_memory_bytes", labels, gpu.memory
    yield "gpu_temperature_celsius", labels, gpu.celsius
    yield "gpu_power_watts", labels, gpu.watts
    for flag in get_args(Flag):
        yield "gpu_flag", {**labels, "flag": flag}, flag in gpu.flags
    for holder in gpu.holders:
        who = {"kind": holder.kind, "name": holder.name, "pid": str(holder.pid)}
        yield "gpu_holder_ratio", labels | who, holder.fraction
