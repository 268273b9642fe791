"""What a node reports about itself while it runs."""

from collections.abc import Callable
from pathlib import Path

from rayrig._model.node import NodeSize
from rayrig._model.status import GpuUse, NodeStatus


class Sampler:
    """On every node."""

    def __init__(self, host: str, address: str, size: NodeSize, scratch: Path) -> None:
        gpus = tuple(GpuUse(pci=gpu.pci, model=gpu.model, pretend=gpu.pretend) for gpu in size.gpus)
        self.latest = NodeStatus(host=host, address=address, cpus=size.cpus, memory=size.memory, gpus=gpus)

    async def run(self, report: Callable[[NodeStatus], None]) -> None:
        report(self.latest)
