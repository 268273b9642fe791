"""The settings that only `--on azureml` reads."""

from dataclasses import dataclass
from typing import Any

from rayrig._base.settings import kinds
from rayrig._base.settings.option import Kind, Scope, option

MOST_MOUNTS = 20
_MOUNT_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
_line = kinds.text("").parse
_objects: dict[str, Any] = {}


def object_behind(text: str | None) -> Any:
    """The SDK object that a Python caller gave for this setting, if it was one."""
    return _objects.get(text or "")


def _text_or_object(*attributes: str) -> Any:
    """Settings travel as JSON, so an SDK object stays in this process and they hold its label."""

    def parse(value: Any) -> str:
        if not all(hasattr(value, name) for name in attributes):
            return str(_line(value))
        label = f"<{type(value).__name__} {id(value):x}>"
        _objects[label] = value
        return label

    return parse


def _mount(name: str, value: Any) -> str:
    return "" if value is None or value == "" else str(_text_or_object("path", "mode")(value))


def _packages(value: Any) -> tuple[str, ...]:
    """An empty word is allowed, so that a flag can empty a list."""
    return tuple(_line(item) for item in (value if isinstance(value, list | tuple) else [value]) if item != "")


_WORKSPACE = Kind("NAME|FILE", _text_or_object("subscription_id"))
_ENVIRONMENT = Kind("NAME[:VERSION]", _text_or_object("name", "version"))
_PACKAGES = Kind("PACKAGE", _packages, "repeated", show=lambda packages: list(packages or [""] * (packages == ())))
_NAME = kinds.text("NAME", r"[\w.()-]{1,90}", "a name of letters, digits, dots, dashes and underscores")
_NETWORK = kinds.text("[GROUP/]NAME", r"([\w.()-]{1,90}/)?[\w.-]{1,80}", "a name, or RESOURCE_GROUP/NAME")
_COMPUTE = kinds.text("NAME", r"[A-Za-z][A-Za-z0-9-]{1,31}", "2 to 32 letters, digits and dashes, the first a letter")
_EXPERIMENT = kinds.text("NAME", r"[A-Za-z0-9][A-Za-z0-9_-]{0,254}", "letters, digits, dashes and underscores")
_VM_SIZE = kinds.text("SIZE", r"(?i)[a-z]+_[\w-]+", "a VM size such as Standard_DS3_v2")
_IMAGE = kinds.text("IMAGE", r"\w[\w./:@-]*", "the name of a container image")
_VERSION = kinds.text("VERSION", r"[0-9]+\.[0-9]+\.[0-9]+\w*", "a version such as 2.52.0")


def _option(kind: Kind, help: str, default: Any = None) -> Any:
    return option(kind, "Azure ML", help, default, scope=Scope(on=("azureml",)))


@dataclass(frozen=True, kw_only=True, repr=False)
class AzureMLSettings:
    """The settings that only `--on azureml` reads."""

    workspace: str | None = _option(
        _WORKSPACE, "The workspace's name, resource id or config.json. Default: the nearest config.json."
    )
    resource_group: str | None = _option(_NAME, "The workspace's resource group.")
    subscription: str | None = _option(_NAME, "The id of the workspace's subscription.")
    experiment: str = _option(_EXPERIMENT, "The experiment that jobs are filed under. Default: rayrig.", "rayrig")

    compute: str | None = _option(_COMPUTE, "The compute cluster to run on.")
    vm_size: str | None = _option(_VM_SIZE, "Create the compute cluster with this size, if it is missing.")
    vnet: str | None = _option(_NETWORK, "The virtual network to create it in.")
    subnet: str | None = _option(_NAME, "The subnet to create it in. Default: default.")
    head_here: bool = _option(kinds.SWITCH, "This machine is the head, and the job's nodes are workers.", False)
    shm_size: int | None = _option(kinds.SIZE, "The size of /dev/shm on each node. Default: 48G.")
    queue_timeout: float = _option(
        kinds.duration(bare_seconds=False), "Cancel a job that has not started by then. Default: 1h.", 3600.0
    )

    pip: tuple[str, ...] = _option(_PACKAGES, "A further pip package for the nodes.", ())
    conda: tuple[str, ...] = _option(_PACKAGES, "A further conda package for the nodes.", ())
    base_pip: tuple[str, ...] | None = _option(_PACKAGES, "Replace the default pip packages.")
    base_conda: tuple[str, ...] | None = _option(_PACKAGES, "Replace the default conda packages.")
    check_packages: bool = _option(kinds.SWITCH, "Refuse pip packages that cannot be installed. Default: on.", True)
    ray_version: str | None = _option(_VERSION, "Ray on the nodes. Default: the version here.")
    image: str | None = _option(_IMAGE, "The base image, with conda. Default: one that suits the VM size.")
    environment: str | None = _option(_ENVIRONMENT, "A registered environment, instead of building one.")

    code: str | None = _option(kinds.PATH, "The folder to upload. Default: for a command, the current one.")
    inputs: dict[str, str] = _option(kinds.mapping("NAME=PATH", _MOUNT_NAME, _mount), "Data to mount.", {})
    outputs: dict[str, str] = _option(
        kinds.mapping("NAME[=PATH]", _MOUNT_NAME, _mount), "A folder to mount for writing.", {}
    )
