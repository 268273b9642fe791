"""Feeding a run's log to a fresh policy, so that what happened at a site can become a test.

Of ticks and of Ray's demand, the log has only those that had an effect. So what a timer has built up from the others,
as for --stall, --idle and scaling, does not replay.
"""

import dataclasses
import typing

import msgspec

from rayrig._agent.head import journal
from rayrig._agent.policy import events
from rayrig._agent.policy.lifecycle import Policy
from rayrig._agent.policy.members import Member
from rayrig._base.model.placement import Placement
from rayrig._base.settings import Settings
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.launch import Launch
from rayrig._run.record import ClusterRecord
from rayrig._transport.tcp.messages import Join, Watch

KINDS = {kind.__name__: kind for kind in typing.get_args(events.Event)}


def replayed(entries):
    """Of one head's entries, from its `Began` on: each event's kind, its actions then, and its actions now."""
    first, *later = entries
    told = first.details
    settings = msgspec.convert(told["settings"], Settings)
    launch = Launch.new(settings, command=("job",) * told["has_a_command"], owned=told["owned"], commit=None)
    record = ClusterRecord(
        name="x", state="starting", provider="-", created_at=0, attempt=told["attempt"], gpus=told["gpus"]
    )
    spec = AgentSpec.of(launch, placement=msgspec.convert(told["placement"], Placement), record=record)
    head = Member(msgspec.convert(told["join"], Join))
    policy = Policy(spec, head.join.host, first.time)
    policy.seat_the_head(head)
    members = {head.name: head}

    def field(value, kind, entry):
        if kind is Member:
            if entry.kind == "Joined":
                members[value] = Member(msgspec.convert(entry.details["join"], Join))
            return members[value]
        if kind is Watch and entry.kind != "Came":
            return next((it for it in policy.clients if msgspec.structs.asdict(it) == value), Watch())
        if kind is object:
            return value
        return msgspec.convert(value, kind)

    for entry in (it for it in later if it.kind in KINDS):
        kind, details = KINDS[entry.kind], entry.details
        if kind is events.Answered:  # the one field that has either of two types
            details = details | {
                "answer": details["answer"] | {"type": "Checked" if "faults" in details["answer"] else "HealthCheck"}
            }
        hints = typing.get_type_hints(kind)
        names = (
            [it.name for it in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else kind.__struct_fields__
        )
        event = kind(**{name: field(details[name], hints[name], entry) for name in names})
        yield entry.kind, entry.actions, [*map(journal.name_of, policy.decide(event, entry.time))]
