"""The few lines that say what kind of cluster has come up."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rayrig._agent.node.ray_node import Node
from rayrig._agent.policy.members import Member, Members
from rayrig._base.model.gpu import MASK_VARIABLES, ROCR
from rayrig._base.model.status import NodeStatus
from rayrig._base.settings import Settings
from rayrig._base.units import count, format_size, listed
from rayrig._ray import environment
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.outcome import Outcome
from rayrig._transport.tcp.meeting import WEAK_ADMISSION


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


def cut_short_line(outcome: Outcome, attempt: int) -> str:
    why = replace(outcome.failure, remedy="") if outcome.failure else "it was warned of the time limit"
    return f"warning: attempt {attempt} is cut short: {why}"


def left_running_line(drivers: Sequence[str]) -> str:
    return (
        f"warning: ending {listed(drivers)}, left running by the command; to let work finish, end a script with `wait`"
    )


def joined_line(name: str, status: NodeStatus) -> str:
    return f"joined {name} with {status.host}: {_size([status])}"


def _size(statuses: Sequence[NodeStatus]) -> str:
    models = Counter(f"{'pretend ' * gpu.pretend}{gpu.model}" for status in statuses for gpu in status.gpus)
    gpus = [f"{number} x {model}" for model, number in models.items()] or ["no GPU"]
    cpus, memory = sum(status.cpus for status in statuses), sum(status.memory for status in statuses)
    return ", ".join([count(cpus, "CPU"), format_size(memory), *gpus])
