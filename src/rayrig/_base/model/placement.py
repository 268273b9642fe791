"""Where a process finds itself, and what it was given there."""

from typing import Literal

from msgspec import Struct


class Grant(Struct, frozen=True, kw_only=True):
    """What a scheduler gave the job on one host. None leaves it to the host's own limits."""

    cpus: int | None = None
    memory: int | None = None
    memory_counted_as: str | None = None  # "rss" or "pss", if the scheduler adds that up and ends a job that is over
    gpus: int = 0  # where it says
    no_gpus: bool = False
    most_gpus: int | None = None  # for a host on which no mask says which are the job's
    unbind: bool = False  # the launcher bound this rank to a core, but the whole host is ours


class RemoteStart(Struct, frozen=True):
    """A scheduler's own way to start a command on one of a job's hosts, so that it is part of the job."""

    argv: tuple[str, ...]
    # The command follows as words, as one line for a shell, or as words that get neither our stdin nor our stdout.
    takes: Literal["words", "line", "unconnected"]
    keeps_environ: bool = False  # and the working folder


class Placement(Struct, frozen=True, kw_only=True):
    """A process's place among those that form one cluster."""

    provider: str = "local"
    key: str = ""  # the same in all of them, and in no other job, step or restart
    rank: int | None = None  # None: we alone were started, and must start the others
    size: int = 1
    hosts: tuple[str, ...] = ()  # by rank, where known
    host_grants: dict[str, Grant] = {}  # for schedulers that tell only the first host
    remote_starts: dict[str, RemoteStart] = {}  # by host; ssh leads to the others
    head_hint: str | None = None  # rank 0's address, where no file system is shared
    grant: Grant = Grant()
    job_id: str | None = None
    scheduler: str | None = None  # the one that can be asked about the job
    site: str | None = None  # that scheduler's own name
    ends_at: float | None = None
    requeues: int = 0  # how often the job has been requeued
    scheduler_client: tuple[str, ...] = ()  # the command that asks things of the scheduler; see `_run/calls.py`
    node_provider: tuple[str, ...] = ()  # and the one that asks it for more nodes
    can_shrink: bool = False  # the scheduler takes single nodes back
    has_own_hosts: bool = False  # they are made for this job, and nobody else logs in to them
    lasting_folder: str | None = None  # where the nodes' disks go with the job: all that is kept of the working folder
    notices: tuple[str, ...] = ()
    loopback: bool = False  # all nodes are on this machine, and Ray listens nowhere else
    divided: bool = False  # agents that share a host are nodes of their own


class JobNews(Struct, frozen=True, kw_only=True):
    """What a scheduler says of the job that we are in."""

    ends_at: float | None = None
    is_preempted: bool = False  # and `ends_at` is the end of its grace time
    is_running: bool = True
    is_a_batch_job: bool = True  # no other kind can be requeued
    may_be_requeued: bool = True
    is_headless: bool = False  # it has lost the host of its script, and goes on
