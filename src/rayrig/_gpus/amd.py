"""AMD GPUs, read from the kernel's KFD topology. No ROCm package is needed."""

import errno
import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rayrig._base.model.gpu import Gpu, Hidden, Inventory
from rayrig._gpus.products import INTEGRATED_GFX, amd_product, gfx_name

TOPOLOGY = "sys/class/kfd/kfd/topology/nodes"
OF_A_RESET = (errno.EINVAL, 133)  # the second is EHWPOISON, which Python has no name for
_VRAM_HEAPS = (1, 2)
_DENIED = "its device cgroup denies it to this job"


class _Node(NamedTuple):
    folder: Path
    properties: dict[str, int]


def discover(root: Path) -> Inventory:
    """The GPUs that AMD's runtime would number, before any mask."""
    nodes, hidden = _read_nodes(root / TOPOLOGY)
    cpu_nodes = [int(node.folder.name) for node in nodes if node.properties.get("cpu_cores_count")]
    found = _describe([node for node in nodes if node.properties.get("simd_count")], cpu_nodes)
    errors = {gpu.pci: open_error(root / f"dev/dri/renderD{gpu.render_minor}") for gpu in found}
    if found and (fault := _runtime_fault(root, found, errors)):
        hidden += [Hidden(gpu.pci, fault, gpu) for gpu in found]
        return Inventory(hidden=tuple(hidden), warnings=(f"no AMD GPU can be used: {fault}",))
    hidden += [Hidden(gpu.pci, _why_closed(gpu, error), gpu) for gpu in found if (error := errors[gpu.pci])]
    usable = [gpu for gpu in found if not errors[gpu.pci]]
    by_address = sorted(gpu.pci for gpu in usable)
    gpus = tuple(replace(gpu, index=i, smi_index=by_address.index(gpu.pci)) for i, gpu in enumerate(usable))
    return Inventory(gpus=gpus, reachable=gpus, hidden=tuple(hidden))


def open_error(device: Path) -> int:
    """The errno of a real open(), or 0. Permission bits know nothing of device cgroups."""
    try:
        os.close(os.open(device, os.O_RDWR | os.O_CLOEXEC))
    except OSError as error:
        return error.errno or errno.EIO
    return 0


def refusal(root: Path) -> int:
    """The errno with which the driver now keeps programs from the node's GPUs, or 0.

    While any one of them is being reset, /dev/kfd gives EINVAL, and that one's render node EHWPOISON.
    """
    if not (root / TOPOLOGY).is_dir():
        return 0
    renderers = (open_error(device) for device in (root / "dev/dri").glob("renderD*"))
    return open_error(root / "dev/kfd") or next((it for it in renderers if it in OF_A_RESET), 0)


def _runtime_fault(root: Path, gpus: list[Gpu], errors: dict[str, int]) -> str | None:
    """What stops AMD's runtime altogether, whichever GPU is asked for."""
    if error := open_error(root / "dev/kfd"):
        if error == errno.ENOENT:
            return "/dev/kfd is missing; a container needs --device /dev/kfd --device /dev/dri"
        if error in OF_A_RESET:
            return "/dev/kfd refuses every program, as it does while a GPU is being reset"
        return f"/dev/kfd cannot be opened ({os.strerror(error)}){_group_advice(root / 'dev/kfd', error)}"
    for gpu in gpus:
        if errors[gpu.pci] == errno.EACCES:
            device = f"dev/dri/renderD{gpu.render_minor}"
            return f"/{device} is refused, which stops AMD's runtime{_group_advice(root / device, errno.EACCES)}"
    return None


def _group_advice(device: Path, error: int) -> str:
    if error != errno.EACCES:
        return ""
    try:
        return f"; join the group {device.group()}"
    except KeyError:
        return f"; join the group with id {device.stat().st_gid}"
    except OSError:
        return ""


def _why_closed(gpu: Gpu, error: int) -> str:
    device = f"/dev/dri/renderD{gpu.render_minor}"
    reasons = {errno.EPERM: _DENIED, errno.ENOENT: f"{device} is absent, as in a container started without it"}
    return reasons.get(error, f"{device} cannot be opened: {os.strerror(error)}")


def _read_nodes(topology: Path) -> tuple[list[_Node], list[Hidden]]:
    nodes, hidden = [], []
    for folder in sorted(topology.glob("[0-9]*"), key=lambda path: (len(path.name), path.name)):
        try:
            nodes.append(_Node(folder, _parse((folder / "properties").read_text(errors="replace"))))
        except OSError as error:
            reason = _DENIED if error.errno == errno.EPERM else f"its properties cannot be read: {error.strerror}"
            hidden.append(Hidden(f"KFD node {folder.name}", reason))
    return nodes, hidden


def _describe(nodes: list[_Node], cpu_nodes: list[int]) -> list[Gpu]:
    hives = list(dict.fromkeys(filter(None, (node.properties.get("hive_id") for node in nodes))))
    nodes_per_card = Counter(_address(node.properties)[:-1] for node in nodes)
    gpus: list[Gpu] = []
    for folder, properties in nodes:
        address, gfx = _address(properties), gfx_name(properties.get("gfx_target_version", 0))
        product = amd_product(properties.get("device_id", 0), gfx)
        unique_id, hive = properties.get("unique_id"), properties.get("hive_id")
        partitioned = nodes_per_card[address[:-1]] > 1
        gpus.append(
            Gpu(
                vendor="amd",
                pci=address,
                model=product.model,
                ray_type=product.ray_type,
                index=len(gpus),
                memory=_memory(folder) or properties.get("local_mem_size") or None,
                gfx=gfx,
                uuid=f"GPU-{unique_id:016x}" if unique_id else None,
                numa_node=_near_numa_node(folder, cpu_nodes),
                island=hives.index(hive) if hive else None,
                partition=int(address[-1]) if partitioned else None,
                integrated=gfx in INTEGRATED_GFX or bool(properties.get("cpu_cores_count")),
                render_minor=properties.get("drm_render_minor"),
                kfd_id=_parse(f"id {_read(folder / 'gpu_id')}").get("id"),
            )
        )
    return gpus


def _address(properties: dict[str, int]) -> str:
    location = properties.get("location_id", 0)
    return f"{properties.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.{location & 7}"


def _memory(folder: Path) -> int:
    banks = (_parse(_read(path)) for path in folder.glob("mem_banks/*/properties"))
    return sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _VRAM_HEAPS)


def _near_numa_node(folder: Path, cpu_nodes: list[int]) -> int | None:
    # The link to the CPU comes first, and a partitioned machine has thousands of others.
    for link in range(1024):
        text = _read(folder / f"io_links/{link}/properties")
        if not text:
            break
        if (target := _parse(text).get("node_to")) in cpu_nodes:
            return target
    return None


def _parse(text: str) -> dict[str, int]:
    pairs = (line.split() for line in text.splitlines())
    return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].isdecimal()}


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
