"""Machines with AMD GPUs, written out as the kernel would show them: machines.py NAME|CAPTURE ROOT.

Discovery reads such a root through RAYRIG_SYSROOT, and the lab mounts it for AMD's real runtime.
"""

import os
import sys
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path

KFD = "sys/devices/virtual/kfd/kfd"
PCIE, XGMI = 2, 11


@dataclass(frozen=True)
class Card:
    bus: int
    device_id: int = 0x740F
    gfx: int = 90010
    gib: int = 64
    numa: int = 0
    island: int = 0  # 0: none
    partitions: int = 1

    @property
    def pci(self):
        return f"0000:{self.bus:02x}:00.0"


# The runtime's order is not the order of addresses, as on real machines.
MI210 = [
    Card(bus, numa=i // 4, island=1 + i // 4) for i, bus in enumerate((0x51, 0x31, 0x11, 0x21, 0xD1, 0xB1, 0x91, 0xA1))
]
MACHINES = {
    "mi210x8": MI210,
    "mi250x8": [replace(card, device_id=0x7408, island=1) for card in MI210],
    "interleaved": [replace(card, island=1 + i % 2) for i, card in enumerate(MI210[:4])],
    "mi300x-qpx": [Card(bus, 0x74A1, 90402, 192, island=1, partitions=4) for bus in (0x15, 0x05)],
    "mi300x-vf": [Card(0x41, 0x74B5, 90402, 192)],
    "mi300a": [Card(bus, 0x74A0, 90402, 128, island=1) for bus in (0x01, 0x02)],
    "strix-halo": [Card(0xC5, 0x1586, 110501, 96)],
    "desktop": [Card(0x03, 0x744C, 110000, 24), Card(0x12, 0x164E, 100306, 1)],
}
PCI = [card.pci for card in MI210]

_COMMON = {"mem_banks_count": 1, "caches_count": 0, "p2p_links_count": 0, "cpu_core_id_base": 0}
_GPU = {
    "cpu_cores_count": 0,
    "simd_count": 416,
    "max_waves_per_simd": 8,
    "lds_size_in_kb": 64,
    "num_gws": 64,
    "wave_front_size": 64,
    "array_count": 8,
    "simd_arrays_per_engine": 1,
    "cu_per_simd_array": 14,
    "simd_per_cu": 4,
    "max_slots_scratch_cu": 32,
    "vendor_id": 0x1002,
    "domain": 0,
    "num_sdma_engines": 2,
    "num_sdma_queues_per_engine": 8,
    "num_cp_queues": 24,
    "max_engine_clk_fcompute": 1700,
    "num_xcc": 1,
    # Bits 12 and 13 hold the doorbell type; the runtime skips a GPU with an older one.
    "capability": 2 << 12,
    "fw_version": 100,
    "sdma_fw_version": 10,
}


def write(root, cards):
    """Returns the root."""
    root = Path(root)
    nodes = root / KFD / "topology/nodes"
    cpus = 1 + max((card.numa for card in cards), default=0)
    gpus = dict(enumerate(((card, part) for card in cards for part in range(card.partitions)), start=cpus))
    for cpu in range(cpus):
        links = [(node, PCIE) for node, (card, _) in gpus.items() if card.numa == cpu]
        _write_node(nodes / str(cpu), {"cpu_cores_count": 1, "simd_count": 0, "device_id": 0}, links)
        _put(root / f"sys/devices/system/node/node{cpu}/cpulist", cpu)
    for node, (card, part) in gpus.items():
        peers = [(n, XGMI) for n, (other, _) in gpus.items() if n != node and card.island == other.island != 0]
        own = {
            "simd_id_base": (1 << 31) + node * 4096,
            "gfx_target_version": card.gfx,
            "device_id": card.device_id,
            "location_id": card.bus << 8 | part,
            "drm_render_minor": 128 + node - cpus,
            "hive_id": card.island * 1111,
            "unique_id": 0xABC0_0000_0000_0000 + card.bus * 0x0101_0101_0101,
        }
        _write_node(nodes / str(node), _GPU | own, [(card.numa, PCIE), *peers])
        _put_memory(nodes / str(node), heap_type=1, gib=card.gib // card.partitions)
    return _complete(root)


def unpack(root, capture):
    """A real machine's KFD topology, with what such captures lack filled in."""
    with tarfile.open(capture) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(Path(root, KFD))
    return _complete(Path(root))


def device_folder(root, pci):
    """Where a card's use is: gpu_busy_percent, mem_info_vram_used and so on."""
    return Path(root, "sys/devices/virtual/fakepci", pci)


def _write_node(node, properties, links):
    _put_pairs(node / "properties", _COMMON | properties | {"io_links_count": len(links)})
    for number, (target, kind) in enumerate(links):
        link = {
            "type": kind,
            "node_from": node.name,
            "node_to": target,
            "weight": 15 if kind == XGMI else 20,
            "flags": 1,
        }
        _put_pairs(node / f"io_links/{number}/properties", link)


def _complete(root):
    kfd, table = root / KFD, []
    (kfd / "proc").mkdir()
    _put_pairs(kfd / "topology/system_properties", {"platform_oem": 0, "platform_id": 0, "platform_rev": 2})
    _put(kfd / "topology/generation_id", 1)
    _link(root / "sys/class/kfd/kfd", kfd)
    _put(root / "sys/module/amdgpu/initstate", "live")
    _put(root / "sys/module/amdgpu/version", "6.10.5")
    _put(root / "dev/kfd", "")
    for node in sorted((kfd / "topology/nodes").iterdir(), key=lambda path: int(path.name)):
        properties = _complete_node(node)
        if properties["simd_count"]:
            _add_drm_device(root, node, properties)
            ids = (node.name, _pairs(node, "gpu_id"), properties["drm_render_minor"], properties["device_id"])
            table.append(" ".join(map(str, (*ids, properties.get("gfx_target_version", 90000), 141, 0, "AMD GPU"))))
    _put(root / "fakekfd.table", "\n".join(table))  # read by the lab's simulated driver
    return root


def _complete_node(node):
    properties = _pairs(node, "properties")
    is_gpu = properties["simd_count"] > 0
    if not (node / "gpu_id").exists():
        _put(node / "gpu_id", 1000 + int(node.name) if is_gpu else 0)
    _put(node / "name", "ip discovery" if is_gpu else "")
    if not (node / "mem_banks/0/properties").exists():
        _put_memory(node, heap_type=int(is_gpu), gib=64)
    if is_gpu and not list(node.glob("caches/*/properties")):
        for level, size in enumerate((16, 4096), start=1):
            cache = {"processor_id_low": properties["simd_id_base"], "level": level, "size": size, "type": 9}
            _put_pairs(node / f"caches/{level - 1}/properties", cache | {"cache_line_size": 128, "sibling_map": 1})
    for kind in ("caches", "io_links", "p2p_links"):
        (node / kind).mkdir(exist_ok=True)
        properties[f"{kind}_count"] = len(list(node.glob(f"{kind}/*/properties")))
    _put_pairs(node / "properties", properties | ({} if is_gpu else {"cpu_core_id_base": 0}))
    return properties


def _add_drm_device(root, node, properties):
    """A card's first partition has the PCI files; later ones hang off a bare platform device."""
    location, minor = properties["location_id"], properties["drm_render_minor"]
    address = f"{properties.get('domain', 0):04x}:{location >> 8 & 255:02x}:{location >> 3 & 31:02x}.0"
    device = device_folder(root, address)
    if device.exists():
        device = device.with_name(f"amdgpu_xcp_{minor}")
    else:
        memory = _pairs(node, "mem_banks/0/properties")["size_in_bytes"]
        files = {"vendor": "0x1002", "device": hex(properties["device_id"]), "revision": "0x00", "numa_node": 0}
        files |= {"gpu_busy_percent": 0, "mem_info_vram_total": memory, "mem_info_vram_used": 0}
        for name, text in (files | {"uevent": f"DRIVER=amdgpu\nPCI_SLOT_NAME={address}"}).items():
            _put(device / name, text)
    for name in (f"card{minor - 128}", f"renderD{minor}"):
        _link(device / "drm" / name / "device", device)
        _link(root / "sys/class/drm" / name, device / "drm" / name)
    _put(root / f"dev/dri/renderD{minor}", "")


def _put_memory(node, heap_type, gib):
    bank = {"heap_type": heap_type, "size_in_bytes": gib << 30, "flags": 0, "width": 4096, "mem_clk_max": 1600}
    _put_pairs(node / "mem_banks/0/properties", bank)


def _pairs(node, name):
    words = (node / name).read_text().split()
    return words[0] if len(words) == 1 else dict(zip(words[::2], map(int, words[1::2]), strict=True))


def _put_pairs(path, pairs):
    _put(path, "\n".join(f"{key} {value}" for key, value in pairs.items()))


def _put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def _link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def set_uncorrectable_errors(root, pci, number):
    counter = device_folder(root, pci) / "ras/umc_err_count"
    counter.parent.mkdir(exist_ok=True)
    counter.write_text(f"ue: {number}\nce: 0\n")


if __name__ == "__main__":
    name, root = sys.argv[1:]
    write(root, MACHINES[name]) if name in MACHINES else unpack(root, name)
