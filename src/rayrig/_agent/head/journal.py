"""The policy's events and actions as entries of the run's log.

An entry has all of its event's fields, so that the log can be replayed into a policy. Left out are a Ray config, whose
variables may be secrets, and the lines that a failure quotes from other logs. Of the events that come all the time,
only those are kept that have had an effect.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from rayrig._agent.policy import events
from rayrig._agent.policy.events import Action, Event
from rayrig._agent.policy.members import Member
from rayrig._base.model.failure import Failure
from rayrig._base.model.node import Demand
from rayrig._base.model.placement import JobNews
from rayrig._base.model.ray_config import RayConfig
from rayrig._base.settings import chosen
from rayrig._base.text import storable
from rayrig._base.units import count
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.outcome import Outcome
from rayrig._run.run_log import Entry
from rayrig._transport.stdio.messages import Unstarted
from rayrig._transport.tcp.messages import Stop

# The settings that the policy reads. None of them holds text of the user's.
_OF_THE_POLICY = (
    *("on", "nodes", "min_nodes", "max_nodes", "spares", "gpus", "restarts", "wait_for_resources"),
    *("time", "idle", "stall", "start_timeout", "release_after", "warn_signal", "warn_before"),
)


def first_entry(spec: AgentSpec, head: Member, now: float) -> Entry:
    """With what it takes to make the same policy again."""
    details = {
        "settings": {name: value for name, value in chosen(spec.settings).items() if name in _OF_THE_POLICY},
        "placement": replace(spec.placement, key="", remote_starts={}),
        "attempt": spec.attempt,
        "gpus": spec.record.gpus if spec.record else (),
        "has_a_command": bool(spec.command),
        "owned": spec.owned,
        "join": head.join,
    }
    text = f"the head has started on {head.name}, and expects {count(spec.placement.size, 'node')}"
    return Entry(time=now, kind="Began", text=text, details=_plain(details))


def entry_of(event: Event, actions: Sequence[Action], now: float, *, has_moved_on: bool) -> Entry | None:
    """`has_moved_on` says that the event has changed the policy's phase."""
    is_a_look = isinstance(event, events.Came | events.Left) and event.client.bystander
    if is_a_look or (isinstance(event, events.Tick | Demand) and not (actions or has_moved_on)):
        return None
    if isinstance(event, events.Gather | events.Delivered):
        return None
    details = _plain(event) | ({"join": _plain(event.member.join)} if isinstance(event, events.Joined) else {})
    told = (text for it in (event, *actions) if (text := _told(it)))
    text = storable("; ".join(dict.fromkeys(told)))
    return Entry(time=now, kind=type(event).__name__, text=text, details=details, actions=[*map(name_of, actions)])


def name_of(action: Action) -> str:
    match action:
        case events.Send(to, message):
            return f"Send({type(message).__name__}, {to.name if isinstance(to, Member) else 'a client'})"
        case events.StartNode(member):
            return f"StartNode({member.name})"
        case Outcome(status, reason):
            return f"End({status}, {reason})"
    return type(action).__name__


def _told(it: Event | Action) -> str:
    """For people, who need only the turns of the story."""
    match it:
        case events.Lost(failure=failure, is_gone=False) | Unstarted(failure=failure):
            return f"{failure.host}: {failure.cause}"
        case events.CommandEnded(outcome):
            return f"the command has exited with status {outcome.status}"
        case JobNews(is_preempted=True):
            return "the scheduler is preempting the job"
        case Stop():
            return "it has been told to end"
        case events.Run():
            return "the cluster is up"
        case events.Say(text):
            return text.partition("\n")[0]
        case events.StopAttempt(outcome):
            return f"the attempt is cut short: {outcome.summary}"
        case events.RunAgain():
            return "the next attempt begins on the nodes in hand"
    return ""


def _plain(value: object) -> Any:
    """As JSON can hold it."""
    match value:
        case Member():
            return value.name
        case RayConfig():
            return {}
        case Failure():
            return _plain(asdict(replace(value, log_tail="")))
        case Outcome():
            return [*map(_plain, value)]
        case Struct():
            return _plain(asdict(value))
        case dict():
            return {storable(str(name)): _plain(it) for name, it in value.items()}
        case list() | tuple() | set() | frozenset():
            return [*map(_plain, value)]
        case str():
            return storable(value)
        case bool() | int() | float():
            return value
    return _plain(vars(value)) if dataclasses.is_dataclass(value) else None
