"""What an agent is told when it starts: the launch, and its own part in it."""

import os
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from rayrig._base.environ import Changes
from rayrig._base.model.placement import Placement
from rayrig._run.launch import Launch
from rayrig._run.record import ClusterRecord, Contact

Role = Literal[
    "head",
    "worker",
    "driver",  # a node that runs no tasks, so that a program on its host can connect
    "exec_session",  # runs a command on the head of a cluster that is up
    "stopper",  # ends the cluster, for a `down` that cannot reach the head's port
    "holder",  # holds this host's copy of an `exec`'s working folder, for that command's tasks
    "collector",  # sends back what a job has written to this host's copy of the working folder
]


class Shell(Struct, frozen=True, kw_only=True):
    """A command that starts an agent on each of some hosts, and gives it our stdin."""

    argv: tuple[str, ...]
    hosts: tuple[str, ...]
    preamble: str | None = None  # lines that the command reads from stdin and runs first, since they may hold secrets
    environ: Changes = {}  # for the command
    carried: Changes = {}  # for its agents, where the command does not take the environment along
    is_ssh: bool = False  # its agents can outlive it, and their host may not have our files
    for_one: tuple[str, ...] = ()  # with several hosts: the command for just the one in the place of {host}
    head_step_on: str | None = None  # the first host, where it has a task too; see `_agent/process/head_step.py`
    names_ended_hosts: str | None = None  # a pattern for its stderr, where it goes on without those

    @property
    def first_input(self) -> bytes:
        return b"" if self.preamble is None else os.fsencode(self.preamble) + b"\0"

    def only_on(self, host: str) -> "Shell":
        argv = tuple(word.replace("{host}", host) for word in self.for_one)
        return replace(self, argv=argv or self.argv, hosts=(host,), head_step_on=None)


class WorkingFolder(Struct, frozen=True, kw_only=True):
    """The user's folder, and how a host can tell whether it shares it."""

    path: str
    marker: str | None = None  # a file that shows there if the folder is shared
    fingerprint: str | None = None  # of its files, where no marker can be written
    copy: str | None = None  # where to unpack the folder if it is not shared


class AgentSpec(Launch, frozen=True, kw_only=True):
    """All that one agent needs to know: the launch, its own role, and how to reach the others."""

    role: Role
    record: ClusterRecord | None = None  # for the one agent that keeps it
    stops: ClusterRecord | None = None  # for a stopper
    node: str | None = None  # for an exec session that is not on the head
    label: str | None = None  # what the launcher calls this host
    placement: Placement = Placement()
    contact: Contact | None = None
    others: tuple[Shell, ...] = ()  # for this agent to start
    has_head_step: bool = False  # the shell of the others has a task on this host too
    head_step_on: str | None = None  # for those others: the host where the task is no agent
    folder: WorkingFolder | None = None
    environ: Changes = field(default_factory=dict)
    # Shown to whoever started us; kept in the record's folder; or kept, and we outlive the starter.
    output: Literal["shown", "kept", "detached"] = "shown"
    terminal: tuple[int, int] | None = None  # rows and columns of one for the command
    parent_pid: int | None = None

    @classmethod
    def of(cls, launch: Launch, role: Role | None = None, **fields: Any) -> "AgentSpec":
        """Without a role, for the launch's first host."""
        return cls(**asdict(launch) | fields, role=role or ("worker" if launch.joins else "head"))

    @property
    def attempt(self) -> int:
        """The number of the first that this agent makes."""
        return self.record.attempt if self.record else 1

    def for_workers(self, shell: Shell, contact: Contact) -> "AgentSpec":
        label = shell.hosts[0] if len(shell.hosts) == 1 else None
        placement = replace(self.placement, grant=self.placement.host_grants.get(label or "", self.placement.grant))
        return AgentSpec(
            id=self.id,
            name=self.name,
            settings=self.settings,
            joins=self.joins,
            only_for=self.only_for,
            role="holder" if self.role == "exec_session" else "worker",
            label=label,
            placement=replace(placement, rank=None, hosts=(), host_grants={}, remote_starts={}, notices=()),
            contact=contact,
            head_step_on=shell.head_step_on,
            folder=self.folder,
            environ={**shell.carried, **self.environ},
            output=self.output,
        )
