"""The head's account of what the nodes report."""

from collections.abc import Callable, Sequence

from rayrig._agent.roster import Member
from rayrig._model.node import Demand
from rayrig._model.status import ClusterStatus


class Ledger:
    def __init__(self, name: str, started_at: float) -> None:
        self._name, self._started_at = name, started_at

    def status(self, state: str, nodes: Sequence[Member], demand: Demand) -> ClusterStatus:
        reported = tuple(node.status for node in nodes if node.status)
        return ClusterStatus(name=self._name, state=state, nodes=reported, pending=demand.pending)

    async def run(self, status: Callable[[], ClusterStatus]) -> None:
        """From the moment the cluster is up."""

    def close(self) -> str | None:
        """The run's last line, if it has one."""
        return None
