"""A cluster's status as lines for a terminal: in full, or as a grid with one letter for each GPU.

Colour only repeats what the letters say, and all that we add is ASCII.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from rayrig._base.model.samples import describe_hours
from rayrig._base.model.status import ClusterStatus, Flag, GpuUse, Holder, NodeStatus
from rayrig._base.text import printable
from rayrig._base.units import GIB, count, format_duration, format_size, listed

_COLUMNS = "{:>3} {:<12} {:>4} {:>4} {:>9} {:>3} {:>4} {:>7} "
_HEADINGS = _COLUMNS.format("GPU", "ADDRESS", "RSVD", "BUSY", "MEM GiB", "C", "W", "PID") + "HELD BY"
_FIGURES_WIDTH = _HEADINGS.index("HELD BY")
_MARKS: dict[Flag, tuple[str, str]] = {  # the gravest first
    "intruder": ("X", "bold red"),
    "unreserved": ("U", "bold red"),
    "slow": ("s", "bold yellow"),
    "idle": ("i", "bold yellow"),
}
_LEGEND = "0-9 tenths busy  . free  ? unknown  i idle  s slow  U unreserved  X intruder"
_LONGEST_HOST = 14
_PENDING_IN_GRID = 2


def terminal() -> Console:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # names that this terminal has no letters for
    return Console(highlight=False, soft_wrap=True)


def joined(lines: Iterable[Text]) -> Text:
    return Text("\n").join(lines)


def in_full(status: ClusterStatus, width: int | None = None) -> list[Text]:
    """With a width, holders' names are shortened to fit it."""
    lines = [*_summary(status)]
    for node in status.nodes:
        lines += [Text(), *_node(node, width)]
    return [*lines, Text(), *_pending(status)] if status.pending else lines


def fitted(status: ClusterStatus, width: int, height: int) -> list[Text]:
    lines = in_full(status, width)
    if len(lines) > height:
        lines = _in_brief(status, width, height)
    for line in lines:
        line.truncate(width)
    return lines[:height]


def _summary(status: ClusterStatus) -> Iterator[Text]:
    title = Text.assemble((status.name, "bold"), f": {count(len(status.nodes), 'node')}")
    title.append(f" and {count(len(status.spares), 'spare')}" if status.spares else "")
    title.append(f", {status.given_back} given back" if status.given_back else "")
    title.append(f", attempt {status.attempt}" if status.attempt > 1 else "")
    yield title.append("" if status.state == "running" else f", {status.state}")
    for total in status.totals:
        busy = "busy unknown" if total.busy_percent is None else f"{total.busy_percent}% busy"
        yield Text(f"{printable(total.model)}: {total.reserved:g}/{total.gpus} reserved, {busy}")
    if status.totals:
        yield Text(describe_hours(status.gpu_hours))


def _node(node: NodeStatus, width: int | None) -> Iterator[Text]:
    busy = "" if node.cpu_percent is None else f" ({node.cpu_percent}% busy)"
    used = "" if node.memory_used is None else f" ({format_size(node.memory_used)} used)"
    size = f"  {node.address}, {count(node.cpus, 'CPU')}{busy}, {format_size(node.memory)}{used}"
    size += "" if node.gpus else ", no GPU"
    size += f", rank {listed([str(it.rank) for it in node.ranks])}" if node.ranks and not node.gpus else ""
    yield Text.assemble((printable(node.host), "bold"), size, printable(f", job {node.job}") if node.job else "")
    yield from (Text(f"    ! {text}", "yellow") for text in _node_troubles(node))
    if node.gpus:
        yield Text(_HEADINGS, "dim")
    for gpu in node.gpus:
        holders: Sequence[Holder | None] = gpu.holders or [None]
        for position, holder in enumerate(holders):
            figures = [""] * 7 if position else _figures(gpu)
            label = _shortened(_holder(holder), width and width - _FIGURES_WIDTH)
            yield Text((_COLUMNS.format(*figures, holder.pid if holder else "") + label).rstrip())
        yield from (Text(f"    ! {text}", _MARKS[flag][1]) for flag, text in _troubles(gpu))


def _figures(gpu: GpuUse) -> list[object]:
    def known(value: float | None, form: str, unit: float = 1) -> str:
        return "?" if value is None else form.format(value / unit)

    memory = f"{known(gpu.memory_used, '{:.1f}', GIB)}/{known(gpu.memory, '{:.0f}', GIB)}"
    measured = [known(gpu.busy_percent, "{:.0f}%"), memory, known(gpu.celsius, "{:.0f}"), known(gpu.watts, "{:.0f}")]
    return [gpu.index, gpu.pci, f"{round(gpu.reserved, 2):g}", *measured]


def _holder(holder: Holder | None) -> str:
    if holder is None:
        return ""
    return printable(holder.label) + (f" ({holder.fraction:g})" if holder.fraction < 1 else "")


def _shortened(text: str, width: int | None) -> str:
    """Trials and hosts differ at their ends, so the middle goes."""
    if width is None or cell_len(text) <= width:
        return text
    half = max(1, (width - 1) // 2)
    return set_cell_size(text, half).rstrip() + "~" + set_cell_size(text[::-1], width - 1 - half).rstrip()[::-1]


def _node_troubles(node: NodeStatus) -> Iterator[str]:
    if node.silent:
        yield "silent: this node has stopped reporting"
    for rank in node.ranks:
        if rank.state == "awaited" or (rank.state == "slow" and not node.gpus):
            yield f"rank {rank.rank} is {'steadily late' if rank.state == 'slow' else 'keeping the others waiting'}"
    if node.unclaimed:
        yield f"{count(node.unclaimed, 'GPU')} reserved with no worker, as by an empty placement group"


def _troubles(gpu: GpuUse) -> Iterator[tuple[Flag, str]]:
    for process in gpu.processes if "intruder" in gpu.flags else ():
        if process.intruder:
            known = ", ".join(filter(None, [process.name, format_size(used) if (used := process.memory_used) else ""]))
            yield "intruder", printable(f"intruder: pid {process.pid} ({known or '?'}) does not hold this GPU")
    if "unreserved" in gpu.flags:
        yield "unreserved", f"unreserved: {gpu.busy_percent}% busy without a reservation"
    if "slow" in gpu.flags:
        yield "slow", "slow: the other ranks keep waiting for this one"
    if "idle" in gpu.flags:
        yield "idle", f"idle: reserved, but doing nothing for {format_duration(gpu.idle_seconds)}"


def _pending(status: ClusterStatus) -> Iterator[Text]:
    for pending in sorted(status.pending, key=lambda pending: not pending.impossible):
        verdict = "can never run" if pending.impossible else "waiting"
        text = printable(f"{verdict}: {pending.count} x ({pending.request}): {pending.reason}")
        yield Text(text, "bold red" if pending.impossible else "")


def _in_brief(status: ClusterStatus, width: int, height: int) -> list[Text]:
    top, pending = [*_summary(status)], [*_pending(status)]
    troubles = _all_troubles(status)
    pending = _at_most(pending, _PENDING_IN_GRID)
    room = height - len(top) - 1 - len(pending) - min(len(troubles), 2)
    grid = _grid([node for node in status.nodes if node.gpus] or status.nodes, width, max(2, room))
    lines = [*top, *grid, Text(_LEGEND, "dim"), *pending]
    return lines + _at_most(troubles, height - len(lines))


def _grid(nodes: Sequence[NodeStatus], width: int, height: int) -> list[Text]:
    host_width = min(_LONGEST_HOST, max((cell_len(_short_host(node)) for node in nodes), default=0))
    gpus_width = max((len(node.gpus) for node in nodes), default=0)
    wanted_across = -(-len(nodes) // height)
    host_width = min(host_width, max(6, (width + 2) // max(1, wanted_across) - gpus_width - 3))
    across = max(1, (width + 2) // (host_width + gpus_width + 3))
    shown = nodes
    if len(nodes) > across * height:
        shown = sorted(nodes, key=_calm)[: across * (height - 1)]
    cells = [_cell(node, host_width, gpus_width) for node in shown]
    lines = [Text("  ").join(cells[start : start + across]) for start in range(0, len(cells), across)]
    if len(shown) < len(nodes):
        lines.append(Text(f"and {len(nodes) - len(shown)} more nodes; flagged ones come first", "dim"))
    return lines


def _calm(node: NodeStatus) -> list[bool]:
    return [not node.silent, *(all(flag not in gpu.flags for gpu in node.gpus) for flag in _MARKS)]


def _short_host(node: NodeStatus) -> str:
    name, mark, number = node.host.partition("#")
    return printable((name if name[:1].isdigit() else name.partition(".")[0]) + mark + number)


def _cell(node: NodeStatus, host_width: int, gpus_width: int) -> Text:
    host = set_cell_size(_shortened(_short_host(node), host_width), host_width)
    return Text.assemble(f"{host} ", *map(_mark, node.gpus), " " * (gpus_width - len(node.gpus)))


def _mark(gpu: GpuUse) -> tuple[str, str]:
    if flag := next((flag for flag in _MARKS if flag in gpu.flags), None):
        return _MARKS[flag]
    if not gpu.reserved:
        return ".", "dim"
    return ("?", "") if gpu.busy_percent is None else (str(min(9, gpu.busy_percent // 10)), "green")


def _all_troubles(status: ClusterStatus) -> list[Text]:
    of_gpus = [
        (flag, f"{_short_host(node)} GPU {gpu.index} {text}" + "".join(f", {_holder(it)}" for it in gpu.holders[:1]))
        for node in status.nodes
        for gpu in node.gpus
        for flag, text in _troubles(gpu)
    ]
    return [
        *(Text(f"{_short_host(node)} {text}", "yellow") for node in status.nodes for text in _node_troubles(node)),
        *(Text(text, style) for grave, (_, style) in _MARKS.items() for flag, text in of_gpus if flag == grave),
    ]


def _at_most(lines: list[Text], most: int) -> list[Text]:
    if len(lines) <= most or most < 1:
        return lines[: max(0, most)]
    return [*lines[: most - 1], Text(f"and {len(lines) - most + 1} more; `rayrig status` lists all", "dim")]
