from typing import TYPE_CHECKING

import click

from rayrig._base.say import say, warn
from rayrig._base.settings import Settings, to_flags
from rayrig._base.units import format_size
from rayrig._cli import common
from rayrig._cli.forwarding import WAY_THERE, typed_at
from rayrig._cli.settings import with_settings

if TYPE_CHECKING:
    from rayrig._base.model.gpu import Gpu

_IN_JSON = (
    *("pci", "vendor", "model", "ray_type", "memory", "gfx", "uuid", "numa_node", "island", "partition"),
    *("index", "smi_index", "integrated", "pretend"),
)


@click.command("gpus")
@with_settings(only=["rehearse", "integrated_gpus", "gpu_env", *WAY_THERE])
@common.as_json
def command(settings: Settings, as_json: bool) -> int | None:
    """Show the GPUs that a job would get here, and why any is hidden.

    They are in the runtime's order. HIP or CUDA is a GPU's number when no mask is set; SMI is its number
    in amd-smi or nvidia-smi.
    """
    from rayrig._gpus.inventory import take_inventory

    if settings.via not in (None, "here") and (common.is_typed("via") or common.is_typed("on")):
        own = Settings(rehearse=settings.rehearse, integrated_gpus=settings.integrated_gpus, gpu_env=settings.gpu_env)
        return typed_at(settings, ["gpus", "--flags-only", *to_flags(own), *["--json"] * as_json])
    inventory = take_inventory(settings)
    gpus = inventory.gpus
    if as_json:
        listed = [{field: getattr(gpu, field) for field in _IN_JSON} for gpu in gpus]
        hidden = [{"name": it.name, "model": it.gpu and it.gpu.model, "reason": it.reason} for it in inventory.hidden]
        report = {"gpus": listed, "hidden": hidden, "notices": inventory.notices, "warnings": inventory.warnings}
        common.print_json(report)
        return None
    if gpus:
        runtime = "HIP" if gpus[0].vendor == "amd" else "CUDA"
        common.print_table((runtime, "SMI", "MODEL", "MEMORY", "GFX", "ADDRESS", "NUMA", "XGMI"), map(_row, gpus))
    else:
        click.echo("No GPU can be used here." if inventory.hidden else "No AMD or NVIDIA GPU was found.")
    for it in inventory.hidden:
        click.echo(f"hidden: {it.name}{f' ({it.gpu.model})' if it.gpu else ''}: {it.reason}")
    for notice in inventory.notices:
        say(notice)
    for warning in inventory.warnings:
        warn(warning)
    return None


def _row(gpu: "Gpu") -> list[object]:
    model = "pretend " * gpu.pretend + gpu.model + ("" if gpu.partition is None else f", part {gpu.partition}")
    memory = gpu.memory and format_size(gpu.memory)
    return [gpu.index, gpu.smi_index, model, memory, gpu.gfx, gpu.pci, gpu.numa_node, gpu.island]
