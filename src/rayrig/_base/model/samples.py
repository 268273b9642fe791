"""GPU use summed over time: the lines of the sample file, and the arithmetic on them."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from rayrig._base.model.status import GpuUse, Hours

SAMPLES_VERSION = 1
OTHER_HOLDERS = "others"
_MOST_HOLDERS = 32

Seconds = Annotated[float, Meta(ge=0, le=1e11)]
Stage = Literal["starting", "hung", "between_attempts"]  # in which GPUs are held and no work is done


class Share(Struct, array_like=True):
    """One holder's part of a tally."""

    reserved: Seconds = 0.0
    used: Seconds = 0.0
    idle: Seconds = 0.0

    def add(self, other: "Share") -> None:
        self.reserved += other.reserved
        self.used += other.used
        self.idle += other.idle


class Tally(Struct, array_like=True):
    """GPU-seconds. Reserved time is `used` or `idle` where it was measured, and neither elsewhere."""

    held: Seconds = 0.0
    reserved: Seconds = 0.0
    measured: Seconds = 0.0
    busy: Seconds = 0.0
    used: Seconds = 0.0
    idle: Seconds = 0.0
    holders: dict[str, Share] = {}

    def count(self, gpu: GpuUse, seconds: float) -> None:
        reserved, used, idle = gpu.reserved * seconds, 0.0, 0.0
        if gpu.busy_percent is not None:
            busy = gpu.busy_percent / 100 * seconds
            used, idle = min(reserved, busy), max(0.0, reserved - busy)
            self.measured += seconds
            self.busy += busy
        self.held += seconds
        self.reserved += reserved
        self.used += used
        self.idle += idle
        for holder in gpu.holders:
            part = holder.fraction / sum(other.fraction for other in gpu.holders)
            self.credit(holder.label, Share(reserved * part, used * part, idle * part))

    def add(self, other: "Tally", part: float = 1.0) -> None:
        """All but its holders."""
        self.held += other.held * part
        self.reserved += other.reserved * part
        self.measured += other.measured * part
        self.busy += other.busy * part
        self.used += other.used * part
        self.idle += other.idle * part

    def credit(self, label: str, share: Share, most: int = _MOST_HOLDERS) -> None:
        has_room = label in self.holders or len(self.holders) < most
        self.holders.setdefault(label if has_room else OTHER_HOLDERS, Share()).add(share)

    def rounded(self) -> "Tally":
        figures = (round(it, 2) for it in (self.held, self.reserved, self.measured, self.busy, self.used, self.idle))
        rounded = Tally(*figures)  # type: ignore[arg-type]
        for label, share in self.holders.items():
            rounded.holders[label] = Share(round(share.reserved, 2), round(share.used, 2), round(share.idle, 2))
        return rounded

    def without_work(self, part: float) -> "Tally":
        """The same, with that part of its busy time taken for idle."""
        shares = {
            label: Share(it.reserved, it.used * (1 - part), it.idle + it.used * part)
            for label, it in self.holders.items()
        }
        idle = self.idle + self.used * part
        return replace(self, busy=self.busy * (1 - part), used=self.used * (1 - part), idle=idle, holders=shares)

    def hours(self, unclaimed: float, lost: Mapping[str, float] = {}) -> Hours:
        """`lost` has GPU-seconds by stage."""
        return Hours(
            **{stage: lost.get(stage, 0) / 3600 for stage in get_args(Stage)},
            working=max(0.0, self.held - sum(lost.values())) / 3600,
            held=self.held / 3600,
            reserved=(self.reserved + unclaimed) / 3600,
            measured=self.measured / 3600,
            busy=self.busy / 3600 if self.measured else None,
        )


class Begin(Struct, tag="rayrig-samples", tag_field="line", kw_only=True):
    """The first line of a sample file. A requeued job writes another."""

    version: int = SAMPLES_VERSION
    cluster: str
    command: tuple[str, ...] = ()


class SampledGpu(Struct, frozen=True, kw_only=True):
    """One GPU as the sample file names it."""

    index: int
    pci: str
    model: str
    partition: int | None = None


class NodeSeen(Struct, tag="node", tag_field="line", kw_only=True, omit_defaults=True):
    """The line that lists a node's GPUs, for the periods that follow."""

    host: str
    gpus: tuple[SampledGpu, ...]
    given_back_at: Seconds | None = None


class Period(Struct, tag="period", tag_field="line", kw_only=True):
    """One node from one Unix time to another, with a tally for each GPU of its last NodeSeen."""

    host: str
    start: Seconds
    end: Seconds
    gpus: list[Tally]
    unclaimed: Seconds = 0.0
    avoidable: dict[str, Seconds] = {}  # the GPU-seconds that each flag would have spared
    lost: dict[Stage, Seconds] = {}


class Hang(Struct, tag="hang", tag_field="line", kw_only=True):
    """A correction to earlier periods, since a hang is known as one only after a while: this GPU did no work."""

    host: str
    gpu: int  # its index
    start: Seconds
    end: Seconds


class End(Struct, tag="end", tag_field="line"):
    """The end of an attempt, and so the last line of a sample file unless the run has crashed."""

    at: Seconds = 0.0
    outcome: str = ""
    went_wrong: bool = False


SampleLine = Begin | NodeSeen | Period | Hang | End


def format_hours(hours: float) -> str:
    """Three digits, and never an exponent."""
    decimals = min(5, max(0, 2 - math.floor(math.log10(hours)))) if hours > 0 else 0
    return f"{hours:,.{decimals}f}"


def describe_hours(hours: Hours) -> str:
    def share(part: float, whole: float) -> str:
        return f"{part / whole:.0%}" if whole else "0%"

    if hours.busy is None:
        busy = "busy unknown"
    elif hours.measured < 0.9 * hours.held:
        busy = f"{format_hours(hours.busy)} busy (of {format_hours(hours.measured)} measured)"
    else:
        busy = f"{format_hours(hours.busy)} busy ({share(hours.busy, hours.held)})"
    reserved = f"{format_hours(hours.reserved)} reserved ({share(hours.reserved, hours.held)})"
    return f"GPU-hours: {format_hours(hours.held)} held, {reserved}, {busy}"


def stages_of(hours: Hours) -> dict[str, float]:
    """Those that have taken any time, by their names for people."""
    parts = {name: getattr(hours, name) for name in ("starting", "working", "hung", "between_attempts")}
    return {name.replace("_", " "): it for name, it in parts.items() if it}


def describe_stages(hours: Hours) -> str:
    return ", ".join(f"{format_hours(it)} {name}" for name, it in stages_of(hours).items())
