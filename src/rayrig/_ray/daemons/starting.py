"""What both ways of starting a node have in common."""

import contextlib
import json
import os
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any

from rayrig._base.host import files
from rayrig._base.model.node import NodeSpec, NodeUp
from rayrig._ray import salvage
from rayrig._ray.hooks import this_node
from rayrig._ray.hooks.arguments import FOR_NODES
from rayrig._ray.hooks.this_node import BOOT, CUDA, HIP

TYPE_LABEL = "ray.io/accelerator-type"
_OF_THE_HEAD = ("_system_config", "_node_name")  # the others take the first from the GCS


def resources(spec: NodeSpec) -> dict[str, float]:
    return {**{f"accelerator_type:{name}": 1 for name in spec.gpu_types}, **spec.resources}


def parameters(spec: NodeSpec) -> dict[str, Any]:
    """Of Ray's `RayParams`: our workers, and what the program has asked for."""
    left_out = ("_temp_dir", *(_OF_THE_HEAD if spec.head else ()))
    asked = {FOR_NODES[name]: value for name, value in spec.options.items() if name not in left_out}
    return {
        "worker_path": os.path.join(BOOT, "_rayrig_worker.py"),
        "setup_worker_path": os.path.join(BOOT, "_rayrig_setup_worker.py"),
        **asked,
        "labels": {**({TYPE_LABEL: spec.gpu_types[0]} if spec.gpu_types else {}), **asked.get("labels", {})},
    }


def mask_for_raylet() -> None:
    """Use the variable that stock Ray would, so that a worker without our hooks stays in the allocation."""
    node = this_node.read()
    if node and node.vendor == "amd":
        this_node.apply(node.mask(node.ids, HIP if _stock_ray_finds_amd() else CUDA))


def place_the_temp_folder(spec: NodeSpec) -> list[str]:
    """Where the program wants it, behind a link that keeps the sockets' paths short. Returns warnings."""
    scratch, link = Path(spec.temp_dir), Path(this_node.ray_temp(spec.temp_dir))
    if link.is_symlink():
        link.unlink()
    elif link.exists():  # from an earlier start
        earlier = link.rename(tempfile.mkdtemp(prefix=salvage.EARLIER, dir=scratch))
        for spilled in earlier.glob("session_[0-9]*/ray_spilled_objects*"):  # the rest may be the program's
            threading.Thread(target=shutil.rmtree, args=(spilled, True), daemon=True).start()
    kept = spec.options.get("_temp_dir")
    try:
        if parent := kept or spec.temp_parent:
            os.makedirs(parent, exist_ok=True)
            private = Path(tempfile.mkdtemp(prefix="rayrig-", dir=kept)) if kept else files.outpost(scratch, parent)
            os.mkdir(temp := this_node.ray_temp(private))
            link.symlink_to(temp)
    except OSError as error:
        return [f"warning: cannot use {parent} as Ray's temp folder: {error.strerror}"]
    return []


def settle_in(spec: NodeSpec, up: NodeUp) -> None:
    temp = Path(this_node.ray_temp(spec.temp_dir))
    (temp / "ray_current_cluster").write_text(up.ray_address)  # where a Ray job looks, before it looks at all processes
    kept = [*temp.resolve().glob("session_[0-9]*")] if "_temp_dir" in spec.options and temp.is_symlink() else []
    for session in kept:  # other Rays may share that folder, so it has only links
        for link in (Path(spec.options["_temp_dir"], name) for name in (session.name, "session_latest")):
            with contextlib.suppress(OSError):
                link.unlink(missing_ok=True)
                link.symlink_to(session)
    for folder in (*_spill_folders(spec), *map(str, kept)):  # Ray empties these only when it is asked politely to end
        files.remove_along(Path(spec.temp_dir), Path(folder, f"ray_spilled_objects_{up.node_id}"))


def _spill_folders(spec: NodeSpec) -> list[str]:
    def setting(name: str) -> Any:
        return spec.options.get(name) or spec.options.get("_system_config", {}).get(name) or os.getenv(f"RAY_{name}")

    named = json.loads(setting("object_spilling_config") or "{}").get("params", {}).get("directory_path", [])
    folders = [setting("object_spilling_directory"), *([named] if isinstance(named, str) else named)]
    return [os.path.abspath(folder) for folder in folders if folder]


def _stock_ray_finds_amd() -> bool:
    try:
        from ray._private.accelerators.amd_gpu import AMDGPUAcceleratorManager

        return bool(AMDGPUAcceleratorManager.stock_count())
    except Exception:  # amdsmi without ROCm's library
        return False
