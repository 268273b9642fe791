"""Every setting, with its type, default and help."""

from dataclasses import dataclass

from rayrig._base.settings import kinds
from rayrig._base.settings.azureml import AzureMLSettings
from rayrig._base.settings.option import BATCH, Scope, option

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
NOTIFY = "_RAYRIG_NOTIFY"  # the name under which `notify` travels among `env`
_NAME = kinds.text("NAME", NAME_PATTERN, "up to 64 letters, digits, dots, dashes and underscores")
_DURATION = kinds.duration(bare_seconds=False)
_SECONDS = kinds.duration(bare_seconds=True)
_HOSTS = kinds.comma_list("A,B", r"\w[][\w.@:%,-]*", "host names, such as node1,node2 or node[1-4]")
_MODULES = kinds.comma_list("MODULE,...", r"[A-Za-z_][\w.]*", "names of Python modules")

WHERE, SIZE, GPUS, TIME, NETWORK, NODES, QUEUE = ("Where", "Size", "GPUs", "Time", "Network", "On each node", "Queue")

_HEAD = Scope(verbs=("run", "up"))  # of the whole cluster, so not of nodes that join it
_ELASTIC = Scope(verbs=_HEAD.verbs, on=("here", *BATCH))
_SUBMITTING = Scope(on=BATCH)
_SLURM = Scope(on=("slurm",))
_OWN_SHELL = Scope(on=(*BATCH, "ssh"))
_OWN_PYTHON = Scope(on=("here", *BATCH, "ssh"))


@dataclass(frozen=True, kw_only=True, repr=False)  # no repr: `env` may hold secrets
class Settings(AzureMLSettings):
    """Everything that a user can choose about a run."""

    on: str = option(
        kinds.text("TARGET"),
        WHERE,
        "Get nodes first: slurm, pbs, sge, ssh, azureml, or a target from the settings file. "
        "The default, here, is the allocation we are in, else this machine.",
        "here",
    )
    hosts: tuple[str, ...] = option(
        _HOSTS,
        WHERE,
        "Hosts to use, such as a,n[1-4]; the first is the head. Alone, it means --on ssh.",
        (),
        scope=_OWN_SHELL,
    )
    via: str | None = option(
        kinds.text("HOST", r"\w[\w.@:%-]*", "a host as ssh knows it, such as me@login.example.org"),
        WHERE,
        "Do it from this login host, over ssh, with a copy of the working folder. `here` turns that off.",
    )
    fetch: tuple[str, ...] = option(
        kinds.INNER_PATHS,
        WHERE,
        "A file, folder or pattern to bring back afterwards, from that host or from those of --on ssh.",
        (),
        scope=Scope(verbs=("run", "up"), needs="via on=ssh"),
    )
    keep: tuple[str, ...] = option(
        kinds.INNER_PATHS,
        WHERE,
        "A folder or file that lasts on that host, and is shared by the project's runs.",
        (),
        scope=Scope(verbs=_HEAD.verbs, needs="via"),
    )
    ignore: tuple[str, ...] = option(
        kinds.repeated("PATTERN"),
        WHERE,
        "Do not send this, beside what .gitignore names. With ! before it, send it all the same.",
        (),
        scope=Scope(needs="via on=ssh"),
    )
    name: str | None = option(_NAME, WHERE, "The cluster's name. Default: one that is made up.", scope=_HEAD)

    nodes: int | None = option(
        kinds.whole_number(1, 10_000), SIZE, "Nodes. Default: all of the allocation. On one machine they divide it."
    )
    min_nodes: int | None = option(
        kinds.whole_number(1, 10_000),
        SIZE,
        "Carry on while this many nodes are left, and give none of them back.",
        scope=_HEAD,
    )
    max_nodes: int | None = option(
        kinds.whole_number(1, 10_000),
        SIZE,
        "While work waits, submit jobs that add nodes, up to this many in all.",
        scope=_ELASTIC,
    )
    release_after: float | None = option(
        _DURATION, SIZE, "Give back a node that has been idle this long.", scope=_ELASTIC
    )
    spares: int = option(
        kinds.whole_number(0, 1000),
        SIZE,
        "Further nodes, held outside the cluster to take the place of bad ones.",
        0,
        scope=Scope(verbs=("run",), on=_OWN_PYTHON.on),
    )
    cpus: int | None = option(kinds.whole_number(0), SIZE, "CPUs per node.")
    gpus: int | None = option(kinds.whole_number(0, 1024), SIZE, "GPUs per node.")
    gpu_type: str | None = option(
        kinds.text("NAME", r"[\w.+-]+", "the scheduler's name for a kind of GPU, such as mi250"),
        SIZE,
        "The scheduler's name for those GPUs.",
        scope=Scope(on=("slurm",), needs="gpus"),
    )
    memory: int | None = option(kinds.SIZE, SIZE, "Memory per node, such as 64G.")
    object_store: int | None = option(kinds.SIZE, SIZE, "The part of that memory for Ray's object store.")
    resources: dict[str, int] = option(kinds.RESOURCES, SIZE, "A custom Ray resource on each node.", {})

    gpu_env: str = option(
        kinds.choice("cuda", "hip", "rocr"),
        GPUS,
        "Which *_VISIBLE_DEVICES variable names a worker's AMD GPUs. Default: cuda, which sets HIP's too.",
        "cuda",
    )
    integrated_gpus: bool = option(kinds.SWITCH, GPUS, "Use integrated GPUs beside discrete ones.", False)
    bind_cores: bool = option(kinds.SWITCH, GPUS, "Bind each GPU worker to the cores near its GPU.", False)
    rehearse: str | None = option(
        kinds.text("TYPE:N"), GPUS, "Give each node pretend GPUs, such as mi250x:8 or a recorded machine's."
    )

    time: float | None = option(_DURATION, TIME, "Time limit, such as 2h. A cluster that stays gets 8h.")
    idle: float | None = option(
        _DURATION, TIME, "End a cluster that stays once it has been idle this long.", scope=Scope(verbs=("up",))
    )
    warn_signal: str | None = option(
        kinds.SIGNAL,
        TIME,
        "Send the command this signal before the limit, and on preemption.",
        scope=Scope(verbs=("run",)),
    )
    warn_before: float = option(
        _SECONDS,
        TIME,
        "How long before the limit. Default: 120.",
        120.0,
        scope=Scope(verbs=("run",), needs="warn_signal restarts"),
    )
    restarts: int = option(
        kinds.whole_number(0, 10_000),
        TIME,
        "Run the command again, at most this often, after a time limit, preemption, a lost node or a stall.",
        0,
        scope=Scope(verbs=("run",)),
    )
    stall: float | None = option(
        _DURATION,
        TIME,
        "When the job has made no progress for this long, show where it is stuck, and end it.",
        scope=Scope(verbs=("run",)),
    )
    notify: str | None = option(
        kinds.text("COMMAND"),
        TIME,
        "A shell command to run on a hang, a restart and the end. It gets the event as JSON on stdin.",
        scope=_HEAD,
    )
    start_timeout: float = option(_SECONDS, TIME, "How long nodes may take to start. Default: 300.", 300.0)
    wait_for_resources: bool = option(
        kinds.SWITCH, TIME, "Let a request that no node can meet wait for new nodes.", False, scope=_HEAD
    )

    interface: str | None = option(
        kinds.text("NAME", r"[\w.:@-]+", "the name of a network interface"),
        NETWORK,
        "The network interface for Ray, NCCL, RCCL and Gloo.",
    )
    ports: tuple[int, int] | None = option(kinds.PORT_RANGE, NETWORK, "Listen only on these ports.")
    dashboard_port: int | None = option(kinds.PORT, NETWORK, "The dashboard's port. Default: a free one.", scope=_HEAD)
    forward: tuple[str, ...] = option(
        kinds.FORWARDS,
        NETWORK,
        "Give this port of the job's head an address on this machine.",
        (),
        scope=Scope(verbs=("run",), needs="via on=slurm on=pbs on=sge on=ssh"),
    )
    client: bool = option(kinds.SWITCH, NETWORK, "Serve Ray Client, and attach through it.", False, scope=_HEAD)

    env: dict[str, str] = option(
        kinds.VARIABLES,
        NODES,
        "Set a variable on all nodes. Without a value, pass on yours, which keeps it off command lines.",
        {},
    )
    setup: tuple[str, ...] = option(
        kinds.repeated("LINE"),
        NODES,
        "A shell line to run first, in a queued job, over ssh or with --via.",
        (),
        scope=_OWN_SHELL,
    )
    wrap: str | None = option(kinds.text("COMMAND"), NODES, "Run each node through this command.", scope=_OWN_PYTHON)
    python: str | None = option(
        kinds.text("PATH"), NODES, "The Python for Ray and the command. It needs only Ray.", scope=_OWN_PYTHON
    )
    requirements: str | None = option(
        kinds.PATH, NODES, "Build the job's packages from this uv.lock, requirements.txt or environment.yml."
    )
    preload: tuple[str, ...] = option(_MODULES, NODES, "Import these too once per node, before workers are forked.", ())
    fork: bool = option(kinds.SWITCH, NODES, "Fork Ray's daemons and workers from one import. Default: on.", True)
    temp_dir: str | None = option(
        kinds.PATH, NODES, "Where Ray's sockets, logs and spilled objects go. Default: RAY_TMPDIR, TMPDIR or /tmp."
    )
    logs: str | None = option(kinds.PATH, NODES, "Gather all nodes' logs here, also after a good run.", scope=_HEAD)

    account: str | None = option(kinds.text("NAME"), QUEUE, "The account to charge.", scope=_SUBMITTING)
    partition: str | None = option(kinds.text("NAME"), QUEUE, "The partition or queue to submit to.", scope=_SUBMITTING)
    sbatch: tuple[str, ...] = option(kinds.repeated("OPTION"), QUEUE, "A further sbatch option.", (), scope=_SLURM)
    qsub: tuple[str, ...] = option(
        kinds.repeated("OPTION"), QUEUE, "A further qsub option.", (), scope=Scope(on=("pbs", "sge"))
    )


def outlives_a_node(settings: Settings) -> bool:
    return bool(settings.restarts or settings.spares or settings.min_nodes)
