"""A site's partitions, as `sinfo` lists them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rayrig._base.units import count, format_duration
from rayrig._providers.slurm.sizes import parse_gpu_types

SINFO = ("sinfo", "--noheader", "--exact", "--format=%P|%a|%l|%D|%G")
_MOST_SHOWN = 12


class Partition(NamedTuple):
    """One partition that is up."""

    name: str
    is_default: bool
    nodes: int
    gpus: int  # of its largest node
    seconds: int | None  # the longest that a job may take

    def __str__(self) -> str:
        gpus = f" with {count(self.gpus, 'GPU')}" if self.gpus else ""
        return f"{count(self.nodes, 'node')}{gpus}{f', for {format_duration(self.seconds)}' if self.seconds else ''}"


def parse(text: str) -> list[Partition]:
    found: dict[str, Partition] = {}
    for name, star, limit, nodes, gres in re.findall(r"(?m)^([^|*\s]+)(\*?)\|up\|([^|]*)\|([0-9]{1,9})\|(.*)$", text):
        so_far = found.get(name, Partition(name, bool(star), 0, 0, _seconds(limit)))
        found[name] = so_far._replace(
            nodes=so_far.nodes + int(nodes), gpus=max(so_far.gpus, sum(parse_gpu_types(gres).values()))
        )
    return list(found.values())


def described(partitions: Sequence[Partition]) -> str:
    lines = [f"  {it.name}{' (the default)' * it.is_default}: {it}" for it in partitions[:_MOST_SHOWN]]
    return "\n".join(["--partition can be:", *lines]) if lines else ""


def _seconds(limit: str) -> int | None:
    if not (found := re.fullmatch(r"(?:([0-9]{1,5})-)?(?:([0-9]{1,2}):)?([0-9]{1,2}):([0-9]{2})", limit)):
        return None
    return sum(int(part or 0) * unit for part, unit in zip(found.groups(), (86400, 3600, 60, 1), strict=True))
