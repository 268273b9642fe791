"""GPUs: what a machine has, and which of them this process may use."""

from typing import Literal

from msgspec import Struct

Vendor = Literal["amd", "nvidia"]

ROCR, HIP, CUDA = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
MASK_VARIABLES = {"rocr": ROCR, "hip": HIP, "cuda": CUDA}


class Gpu(Struct, frozen=True, kw_only=True):
    """One device as a GPU runtime counts them: a card, a die or a partition. None means unknown."""

    vendor: Vendor
    pci: str  # as the runtime prints it; AMD puts a partition's number in the last digit
    model: str
    ray_type: str  # the name for `accelerator_type=`
    index: int  # the runtime's number for it when no mask is set
    smi_index: int | None = None
    memory: int | None = None
    gfx: str | None = None
    uuid: str | None = None
    numa_node: int | None = None
    island: int | None = None  # GPUs of one island are joined by XGMI
    partition: int | None = None
    integrated: bool = False
    pretend: bool = False
    render_minor: int | None = None
    kfd_id: int | None = None

    @property
    def key(self) -> str:
        """What tells this GPU from the others on its host, in every process."""
        is_mig = self.vendor == "nvidia" and self.partition is not None
        return f"{self.pci}/{self.partition}" if is_mig else self.pci


class Hidden(Struct, frozen=True):
    """A GPU that the machine has and this process will not use."""

    name: str  # its address, or what little is known of a device that we may not read
    reason: str
    gpu: Gpu | None = None


class Inventory(Struct, frozen=True, kw_only=True):
    """A machine's GPUs: those that this process may use, and those that it may not."""

    gpus: tuple[Gpu, ...] = ()  # usable, in the runtime's order
    reachable: tuple[Gpu, ...] = ()  # all that open, before any mask
    hidden: tuple[Hidden, ...] = ()
    notices: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
