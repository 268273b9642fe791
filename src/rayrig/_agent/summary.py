"""The few lines that say what kind of cluster has come up."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rayrig._adapter import environment
from rayrig._agent.members import Member, Members
from rayrig._agent.node import Node
from rayrig._model.agent_spec import AgentSpec
from rayrig._model.ending import Ending
from rayrig._model.gpu import MASK_VARIABLES, ROCR
from rayrig._model.status import NodeStatus
from rayrig._rendezvous.meeting import WEAK_ADMISSION
from rayrig._settings import Settings
from rayrig._units import count, format_size


def notices(spec: AgentSpec, node: Node, *, is_admission_weak: bool) -> Iterator[str]:
    yield from spec.placement.notices
    if is_admission_weak:
        yield f"warning: {WEAK_ADMISSION}"
    yield from (f"warning: {text}" for text in environment.overruled(node.inherited, node.changes))


def remarks(nodes: Sequence[Member]) -> Iterator[str]:
    """What several nodes have to say is said once."""
    hosts: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        for text in node.up.remarks if node.up else ():
            hosts[text].append(node.name)
    for text, names in hosts.items():
        others = f" and {count(len(names) - 1, 'other')}" if names[1:] else ""
        yield text if len(names) == len(nodes) else f"{text} (on {names[0]}{others})"


def ready_line(name: str, members: Members, seconds: float, settings: Settings, attempt: int) -> str:
    nodes = members.nodes
    size = _size([node.status for node in nodes if node.status])
    again = f" for attempt {attempt} of {settings.restarts + 1}" if settings.restarts and attempt > 1 else ""
    spares = f"; {count(len(members.spares), 'spare')}" if members.spares else ""
    line = f"{name} is up in {seconds:.1f} s{again}: {count(len(nodes), 'node')}, {size}{spares}"
    if any(node.up and node.up.translated_rocr for node in nodes):
        line += f"; {ROCR} became {MASK_VARIABLES[settings.gpu_env]} (--gpu-env rocr keeps it)"
    return line


def cut_short_line(ending: Ending, attempt: int) -> str:
    why = replace(ending.failure, remedy="") if ending.failure else "it was warned of the time limit"
    return f"warning: attempt {attempt} is cut short: {why}"


def joined_line(name: str, status: NodeStatus) -> str:
    return f"joined {name} with {status.host}: {_size([status])}"


def _size(statuses: Sequence[NodeStatus]) -> str:
    models = Counter(f"{'pretend ' * gpu.pretend}{gpu.model}" for status in statuses for gpu in status.gpus)
    gpus = [f"{number} x {model}" for model, number in models.items()] or ["no GPU"]
    cpus, memory = sum(status.cpus for status in statuses), sum(status.memory for status in statuses)
    return ", ".join([count(cpus, "CPU"), format_size(memory), *gpus])
