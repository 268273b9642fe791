"""Running checks by a deadline, whatever hangs: each has a thread that can be left behind."""

import threading
import time
from collections.abc import Callable, Iterable

from rayrig._doctor.checks import devices, health, network
from rayrig._doctor.finding import Finding
from rayrig._doctor.machine import Machine

Check = Callable[[Machine], Iterable[Finding] | None]

_SILENT_DRIVER = Finding(
    id="driver-hangs",
    evidence="The GPU driver did not answer in time.",
    consequence="Unless it is only slow to wake, a GPU has hung, and work on it will too.",
    fix="rayrig doctor --wait 60; sudo dmesg | grep -iE 'amdgpu|kfd|nvrm'",
)
_SILENT_NAME_SERVER = Finding(
    id="host-name",
    evidence="Looking up this host's own name got no answer in time.",
    consequence="Ray and Gloo wait for the name server as they start.",
    fix='echo "$(hostname -I | cut -d" " -f1) $(hostname)" | sudo tee -a /etc/hosts',
)
_IF_IT_HANGS: dict[Check, Finding] = {
    **dict.fromkeys((Machine.find_gpus, devices.device_files, *health.CHECKS), _SILENT_DRIVER),
    network.host_name: _SILENT_NAME_SERVER,
}


class Steps:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.findings: list[Finding] = []
        self.unchecked: list[str] = []
        self._running: list[tuple[Check, threading.Event, list[Finding]]] = []

    def start(self, *checks: Check) -> None:
        for check in checks:
            self._running.append((check, threading.Event(), []))
            try:
                threading.Thread(target=self._run, args=self._running[-1], daemon=True).start()
            except RuntimeError:  # the limit on threads is one of the faults that we look for
                self._run(*self._running[-1])

    def finish(self, deadline: float) -> None:
        for check, done, found in self._running:
            if done.wait(max(0, deadline - time.monotonic())):
                self.findings += found
            elif check not in _IF_IT_HANGS:
                self.unchecked.append(f"{_title(check)}, which did not finish in time")
            elif _IF_IT_HANGS[check] not in self.findings:
                self.findings.append(_IF_IT_HANGS[check])
        self._running.clear()

    def _run(self, check: Check, done: threading.Event, found: list[Finding]) -> None:
        try:
            found += check(self._machine) or ()
        except Exception as error:  # a sick machine is where the other checks are needed most
            self.unchecked.append(f"{_title(check)}, which failed with {error!r}")
        done.set()


def _title(check: Check) -> str:
    return f"the step `{check.__name__}`"
