"""The settings that only `--on azureml` reads."""

from dataclasses import dataclass
from typing import Any

from rayrig._settings import kinds
from rayrig._settings.option import Kind, option

AZURE = "Azure ML"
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


@dataclass(frozen=True, kw_only=True, repr=False)
class AzureMLSettings:
    workspace: str | None = option(
        _WORKSPACE, AZURE, "The workspace's name, resource id or config.json. Default: the nearest config.json."
    )
    resource_group: str | None = option(_NAME, AZURE, "The workspace's resource group.")
    subscription: str | None = option(_NAME, AZURE, "The id of the workspace's subscription.")
    experiment: str = option(_EXPERIMENT, AZURE, "The experiment that jobs are filed under. Default: rayrig.", "rayrig")

    compute: str | None = option(_COMPUTE, AZURE, "The compute cluster to run on.")
    vm_size: str | None = option(_VM_SIZE, AZURE, "Create the compute cluster with this size, if it is missing.")
    vnet: str | None = option(_NETWORK, AZURE, "The virtual network to create it in.")
    subnet: str | None = option(_NAME, AZURE, "The subnet to create it in. Default: default.")
    head_here: bool = option(kinds.SWITCH, AZURE, "This machine is the head, and the job's nodes are workers.", False)
    shm_size: int | None = option(kinds.SIZE, AZURE, "The size of /dev/shm on each node. Default: 48G.")
    queue_timeout: float = option(
        kinds.duration(bare_seconds=False), AZURE, "Cancel a job that has not started by then. Default: 1h.", 3600.0
    )

    pip: tuple[str, ...] = option(_PACKAGES, AZURE, "A further pip package for the nodes.", ())
    conda: tuple[str, ...] = option(_PACKAGES, AZURE, "A further conda package for the nodes.", ())
    base_pip: tuple[str, ...] | None = option(_PACKAGES, AZURE, "Replace the default pip packages.")
    base_conda: tuple[str, ...] | None = option(_PACKAGES, AZURE, "Replace the default conda packages.")
    ray_version: str | None = option(_VERSION, AZURE, "Ray on the nodes. Default: the version here.")
    image: str | None = option(_IMAGE, AZURE, "The base image, with conda. Default: one that suits the VM size.")
    environment: str | None = option(_ENVIRONMENT, AZURE, "A registered environment, instead of building one.")

    code: str | None = option(kinds.PATH, AZURE, "The folder to upload. Default: for a command, the current one.")
    inputs: dict[str, str] = option(kinds.mapping("NAME=PATH", _MOUNT_NAME, _mount), AZURE, "Data to mount.", {})
    outputs: dict[str, str] = option(
        kinds.mapping("NAME[=PATH]", _MOUNT_NAME, _mount), AZURE, "A folder to mount for writing.", {}
    )
