"""The state of the GPUs that a job would get."""

from collections.abc import Iterator, Sequence

from rayrig._doctor.finding import Finding, listed
from rayrig._doctor.machine import Machine
from rayrig._gpus import meters
from rayrig._host import lineage
from rayrig._model.gpu import CUDA, HIP, ROCR, Gpu
from rayrig._units import GIB, format_size

# An idle MI300X has about 300 MiB in use, and a desktop takes somewhat more.
_OCCUPIED = GIB


def uncorrectable_errors(machine: Machine) -> Iterator[Finding]:
    errors = {gpu: number for gpu in machine.given.gpus if (number := meters.uncorrectable_errors(gpu, machine.root))}
    if errors:
        yield Finding(
            id="gpu-errors",
            evidence=f"Uncorrectable errors: {listed(f'{number} on {_named(gpu)}' for gpu, number in errors.items())}.",
            consequence="Work there may crash or give wrong numbers. Whoever runs the machine should know.",
            fix=_leave_out(machine, list(errors)),
        )


def occupied_memory(machine: Machine) -> Iterator[Finding]:
    discrete = [gpu for gpu in machine.given.gpus if not gpu.integrated]
    used = {gpu: meters.meter_of(gpu, machine.root)().memory_used or 0 for gpu in discrete}
    occupied = [gpu for gpu in discrete if used[gpu] >= _OCCUPIED]
    if not occupied:
        return
    tenants = meters.tenants_of(occupied, machine.root)

    def described(gpu: Gpu) -> str:
        pids = [f"pid {pid} ({it.name})" if (it := lineage.living(pid)) else f"pid {pid}" for pid in tenants[gpu.key]]
        return f"{format_size(used[gpu])} on {_named(gpu)}" + (f" by {listed(pids, 2)}" if pids else "")

    yield Finding(
        id="gpu-occupied",
        evidence=f"GPU memory is already in use: {listed(map(described, occupied))}.",
        consequence="Ray takes those GPUs for free ones, so tasks share them and may run out of memory.",
        fix=_leave_out(machine, occupied),
    )


def _named(gpu: Gpu) -> str:
    return f"GPU {gpu.index} ({gpu.pci})"


def _leave_out(machine: Machine, bad: Sequence[Gpu]) -> str:
    cards = {gpu.pci[:-1] for gpu in bad}  # a card's partitions have one set of counters
    good = [gpu for gpu in machine.given.gpus if gpu.pci[:-1] not in cards]
    if not good:
        return f"{'amd-smi' if bad[0].vendor == 'amd' else 'nvidia-smi'}  # no other GPU is left; use another machine"
    if bad[0].vendor == "nvidia":
        return f"export {CUDA}={','.join(gpu.uuid or str(gpu.index) for gpu in good)}"
    return f"unset {ROCR} {CUDA}; export {HIP}={','.join(str(gpu.index) for gpu in good)}"


CHECKS = (uncorrectable_errors, occupied_memory)
