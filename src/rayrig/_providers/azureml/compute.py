"""The compute cluster: checking that it can hold the job, which the service does not, and creating it."""

import contextlib
import time
from typing import Any

from rayrig._base.errors import USAGE_STATUS, RayrigError, did_you_mean
from rayrig._base.say import say, warn
from rayrig._base.settings import Settings
from rayrig._base.units import count
from rayrig._providers.azureml import sdk
from rayrig._providers.azureml.recipe import vendor_of
from rayrig._providers.azureml.workspace import NotFoundError, Workspace

_CREATE_SECONDS = 900
_IDLE_SECONDS = 120


class Compute:
    """The compute cluster that a job is to run on, which may have yet to be created."""

    def __init__(self, workspace: Workspace, settings: Settings, nodes: int) -> None:
        """This only reads."""
        self._workspace, self._settings, self._nodes = workspace, settings, nodes
        self._operations = workspace.client.compute
        self.name = settings.compute or ""
        found = self._look_up()
        self.is_missing = found is None
        self.vm_size: str = self._size_to_create() if found is None else self._size_if_fit(found)
        if self.vm_size and (self.is_missing or settings.gpus):
            self._check_size()

    def describe(self) -> str:
        text = f"{self.name}, {self._nodes} x {self.vm_size or 'its default size'}"
        network = f" in {self._settings.vnet}/{self._subnet}" if self._settings.vnet else ""
        return f"{text}; to be created{network}" if self.is_missing else text

    def create_if_missing(self) -> None:
        """It scales down to no nodes, so it costs nothing between jobs."""
        if not self.is_missing:
            return
        say(f"creating the compute cluster {self.name}, of up to {self._nodes} x {self.vm_size}")
        cluster = sdk.AmlCompute(
            name=self.name,
            size=self.vm_size,
            min_instances=0,
            max_instances=self._nodes,
            idle_time_before_scale_down=_IDLE_SECONDS,
            network_settings=self._network(),
        )
        what, deadline = f"create the compute cluster {self.name}", time.monotonic() + _CREATE_SECONDS
        creation = self._workspace.call(what, self._operations.begin_create_or_update, cluster)
        while not creation.done():
            if time.monotonic() > deadline:
                raise RayrigError(f"Azure ML did not {what} within {_CREATE_SECONDS} s", "Try again later.")
            time.sleep(0.2)
        self._size_if_fit(self._workspace.call(what, creation.result))
        self.is_missing = False

    @property
    def _subnet(self) -> str:
        return self._settings.subnet or "default"

    def _network(self) -> Any:
        if not self._settings.vnet:
            return None
        address = self._workspace.address
        group, _, vnet = self._settings.vnet.rpartition("/")
        scope = f"/subscriptions/{address.subscription}/resourceGroups/{group or address.group}"
        subnet = f"{scope}/providers/Microsoft.Network/virtualNetworks/{vnet}/subnets/{self._subnet}"
        return sdk.NetworkSettings(vnet_name=vnet, subnet=subnet)

    def _look_up(self) -> Any:
        with contextlib.suppress(NotFoundError):
            if self.name:
                return self._workspace.call(f"look up the compute {self.name}", self._operations.get, self.name)
        return None

    def _size_to_create(self) -> str:
        # This also tells a missing workspace from a missing cluster.
        where = self._workspace.address.name
        names = self._workspace.call(f"open the workspace {where}", lambda: [it.name for it in self._operations.list()])
        there = f"{where} has: {', '.join(names[:20]) or 'none'}."
        if not self.name:
            raise _refusal("--on azureml needs --compute", there)
        if not self._settings.vm_size:
            hint = did_you_mean(self.name, names) or there
            raise _refusal(f"there is no compute cluster named {self.name}", f"{hint} With --vm-size it is created.")
        if self._settings.subnet and not self._settings.vnet:
            raise _refusal("--subnet needs --vnet")
        return self._settings.vm_size

    def _size_if_fit(self, found: Any) -> str:
        kind, size = str(found.type).lower(), getattr(found, "size", None) or ""
        if str(found.provisioning_state).lower().endswith(("failed", "deleting")):
            why = found.provisioning_errors or found.provisioning_state
            raise RayrigError(f"the compute cluster {self.name} cannot be used: {why}", "Delete it, and try again.")
        most = 1 if kind == "computeinstance" else getattr(found, "max_instances", None)
        if most is not None and most < self._nodes:
            asked = "were asked for" if self._settings.nodes else "is the default"
            raise _refusal(
                f"{self.name} has at most {count(most, 'node')}, and {self._nodes} {asked}",
                "Lower --nodes, or raise the compute cluster's maximum.",
            )
        if (wanted := self._settings.vm_size) and size and wanted.lower() != size.lower():
            warn(f"{self.name} exists already, so its size is {size} and not {wanted}")
        return size

    def _check_size(self) -> None:
        if self._settings.gpus and not self._settings.rehearse and not vendor_of(self.vm_size):
            raise _refusal(f"--gpus asks for {self._settings.gpus}, and {self.vm_size} has none")
        try:
            sizes = {
                size.name.lower(): size for size in self._workspace.call("list sizes", self._operations.list_sizes)
            }
        except RayrigError:  # it takes a role in the whole subscription
            return
        size = sizes.get(self.vm_size.lower())
        if size is None and self.is_missing:
            hint = did_you_mean(self.vm_size, [it.name for it in sizes.values()])
            raise _refusal(f"Azure ML has no size {self.vm_size} in this workspace's region", hint)
        if size and size.gpus and not self._settings.rehearse and (self._settings.gpus or 0) > size.gpus:
            raise _refusal(f"--gpus asks for {self._settings.gpus}, and {self.vm_size} has {size.gpus}")


def _refusal(message: str, remedy: str = "") -> RayrigError:
    return RayrigError(message, remedy, status=USAGE_STATUS)
