"""The state of the GPUs that a job would get."""

from collections.abc import Iterator, Sequence

from rayrig._base.model.gpu import CUDA, HIP, ROCR, Gpu
from rayrig._doctor.finding import Finding, listed
from rayrig._doctor.machine import Machine
from rayrig._gpus import health


def uncorrectable_errors(machine: Machine) -> Iterator[Finding]:
    if fault := health.uncorrectable_errors(machine.given.gpus, machine.root):
        yield Finding(
            id="gpu-errors",
            evidence=f"Uncorrectable errors: {listed(fault.details)}.",
            consequence="Work there may crash or give wrong numbers. Whoever runs the machine should know.",
            fix=_leave_out(machine, fault.gpus),
        )


def occupied_memory(machine: Machine) -> Iterator[Finding]:
    if fault := health.occupied_memory(machine.given.gpus, machine.root):
        yield Finding(
            id="gpu-occupied",
            evidence=f"GPU memory is already in use: {listed(fault.details)}.",
            consequence="Ray takes those GPUs for free ones, so tasks share them and may run out of memory.",
            fix=_leave_out(machine, fault.gpus),
        )


def _leave_out(machine: Machine, bad: Sequence[Gpu]) -> str:
    cards = {gpu.pci[:-1] for gpu in bad}  # a card's partitions have one set of counters
    good = [gpu for gpu in machine.given.gpus if gpu.pci[:-1] not in cards]
    if not good:
        return f"{'amd-smi' if bad[0].vendor == 'amd' else 'nvidia-smi'}  # no other GPU is left; use another machine"
    if bad[0].vendor == "nvidia":
        return f"export {CUDA}={','.join(gpu.uuid or str(gpu.index) for gpu in good)}"
    return f"unset {ROCR} {CUDA}; export {HIP}={','.join(str(gpu.index) for gpu in good)}"


CHECKS = (uncorrectable_errors, occupied_memory)
