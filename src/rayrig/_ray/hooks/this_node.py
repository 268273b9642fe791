"""What the agent tells every process of its node, in one environment variable."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

VARIABLE = "_RAYRIG_NODE"
PROGRAM = "_RAYRIG_PROGRAM"  # in a command and its descendants, or in an attached program: what the head knows it by
DASHBOARD_START_SECONDS = 180
COMMAND = "_RAYRIG_COMMAND"  # in a command and its descendants: a file that says how it was started
HEARS_SILENCE = "_RAYRIG_HEARS_SILENCE"  # with --stall
ROCR, HIP, CUDA = MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
REPEATED = "_RAYRIG_REPEATED_MASK"  # the value that we have given to both HIP and CUDA
INHERITED_ROCR = "_RAYRIG_INHERITED_ROCR"  # the mask that those have replaced
BOOT = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "boot")
NAMESPACE, JOBS = b"rayrig", b"jobs/"  # in the GCS


class ThisNode(NamedTuple):
    """The facts about a node that every process of the cluster on it can read."""

    cluster: str
    address: str
    folder: str  # private
    vendor: str | None  # of the machine's real GPUs; with none and no pretend ones, masks are left alone
    variable: str
    ids: Sequence[str]  # for each of Ray's slots, what a mask calls its GPU
    keys: Sequence[str]
    cores: Sequence[Sequence[int]]  # for each slot, where to bind its worker; empty for nowhere
    pretend: bool
    dashboard_ports: Sequence[int] = ()  # on this node's loopback, and on the head's
    guards_memory: bool = False

    @property
    def holders(self) -> str:
        """The folder where each worker that holds GPUs says so, in a file named after its pid."""
        return os.path.join(self.folder, "holders")

    @property
    def workers(self) -> str:
        """The same for what each worker is running, where memory is guarded."""
        return os.path.join(self.folder, "workers")

    @property
    def stacks(self) -> str:
        """And for the stacks of each driver and worker."""
        return os.path.join(self.folder, "stacks")

    @property
    def ranks(self) -> str:
        """And for how far each of PyTorch's ranks has got."""
        return os.path.join(self.folder, "ranks")

    @property
    def init_socket(self) -> str:
        return init_socket_in(self.folder)

    def mask(self, ids: Sequence[str], variable: str | None = None) -> dict[str, str | None]:
        """The changes to an environment that leave exactly these GPUs, through that variable or the node's own.

        AMD no longer documents that HIP obeys CUDA's variable, so where that is the node's, HIP's own repeats it.
        """
        changes: dict[str, str | None] = {**dict.fromkeys((*MASKS, REPEATED)), variable or self.variable: ",".join(ids)}
        if self.vendor == "amd" and not (self.pretend or variable) and self.variable == CUDA:
            changes[HIP] = changes[REPEATED] = changes[CUDA]
        if changes[ROCR] == "":  # in which PyTorch would count one
            changes[HIP] = ""
        if self.pretend and self.vendor:  # keep pretend numbers from naming real GPUs
            changes |= {ROCR: ""} if self.vendor == "amd" else {CUDA: ",".join(["-1", *ids])}
        return changes

    def encode(self) -> str:
        return json.dumps(self._asdict(), separators=(",", ":"))


def ray_temp(folder: str | os.PathLike[str]) -> str:
    """Ray opens its temp folder to everyone, so it gets one inside ours."""
    return os.path.join(folder, "ray")


def init_socket_in(folder: str | os.PathLike[str]) -> str:
    """The socket at which the head hears what drivers want."""
    return os.path.join(folder, "head.sock")


def log_folder(folder: str | os.PathLike[str]) -> str:
    return os.path.join(ray_temp(folder), "session_latest", "logs")


def with_boot(python_path: str | None) -> str:
    return os.pathsep.join([BOOT, *(it for it in (python_path or "").split(os.pathsep) if it and it != BOOT)])


def apply(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def read() -> ThisNode | None:
    text = os.environ.get(VARIABLE)
    return ThisNode(**json.loads(text)) if text else None
