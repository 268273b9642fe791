"""For tests that are running inside the lab (tests/rig/lab), as root on its login host."""

import os
import re
import subprocess
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from support.machines import PCI
from support.running import Script

WITH_AMDSMI = "PYTHONPATH=/run/lab/python:/run/lab/amdsmi-standin"
USERS = ("alice", "bob")
PREEMPTION = """PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=5
PartitionName=low Nodes=ALL PriorityTier=1 GraceTime=30 PreemptMode=REQUEUE
PartitionName=high Nodes=ALL PriorityTier=9 PreemptMode=OFF"""
KILLS_OVER_MEMORY = """JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=2
JobAcctGatherParams=OverMemoryKill"""


def on_every_slurm(nodes):
    """The test gets the release as `slurm`. All others run on the newest."""
    releases = ("22.05", "24.11", "26.05")
    labs = [pytest.param(release, marks=pytest.mark.lab(nodes, LAB_SLURM=release)) for release in releases]
    return pytest.mark.parametrize("slurm", labs)


def sh(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True, check=True).stdout.strip()


def run(text, host="node1", user="alice"):
    enter = [] if host == "login" else ["on", host]
    return Script(text, f"/home/{user}").launch([*enter, "as", user])


class Batch(Script):
    def __init__(self, text, options, user="alice"):
        super().__init__(text, f"/home/{user}")
        outputs = f"--open-mode=append -o {self.out_path} -e {self.err_path}"
        self.job = sh(f"cd /home/{user}; as {user} sbatch --parsable --mem=8G {outputs} {options} {self.path}")

    def poll(self):
        """The exit status, once Slurm has freed the nodes."""
        ends = re.findall(rf"^JobId={self.job} .* ExitCode=(\d+):(\d+)", Path("/run/lab/log/jobs").read_text(), re.M)
        if not ends or self.job in sh("squeue -h -o %i").split():
            return None
        return int(ends[-1][0]) or int(ends[-1][1])


def skip_the_requeue_wait(changes=""):
    """Of two minutes. False while it is too early: slurmd refuses a job in the very second that it has killed it."""
    queued = sh("SLURM_TIME_FORMAT=%s squeue -h -u alice -t PD -o '%i %r %V'")
    waiting = re.fullmatch(r"(?P<job>\S+) BeginTime (?P<since>\d+)", queued)
    if not waiting or time.time() < int(waiting["since"]) + 1.1 or sh("squeue -h -t CG"):
        return False
    sh(f"scontrol update job={waiting['job']} StartTime=now {changes} || true")  # it may have been cancelled since
    return True


def firewall(host, hook, rule):
    """`hook` is input or output. The rule can be lifted with `nft delete table inet wall`."""
    path = Path(f"/run/lab/rules.{host}")
    path.write_text(f"table inet wall {{ chain c {{ type filter hook {hook} priority 0; {rule}; }}; }}")
    sh(f"nft -f {path}" if host == "login" else f"on {host} nft -f {path}")


def write(name, text, user="alice"):
    Path("/home", user, name).write_text(textwrap.dedent(text))


def machine(host="node1"):
    """The root of that host's GPU files, which a test may change."""
    return Path("/run/lab/machine", host)


def processes(host=None, users=USERS):
    """The users' live processes, oldest first."""
    namespace = host and os.readlink(f"/proc/{Path('/run/lab/pid', host).read_text().strip()}/ns/uts")
    found = []
    for process in psutil.process_iter(["username", "status", "cmdline"]):
        is_theirs = process.info["username"] in users and process.info["status"] != psutil.STATUS_ZOMBIE
        if is_theirs and (not host or _uts_namespace(process) == namespace):
            found.append(process)
    return found


def process(pattern, host="node1", nth=0):
    return [it for it in processes(host) if re.search(pattern, " ".join(it.info["cmdline"] or []))][nth]


def gpus_by_host(census):
    """What each GPU's actor saw, as positions in the default machine's HIP order."""
    return {
        host: sorted([PCI.index(pci) for pci in seen] for seen in actors) for host, actors in census["gpus"].items()
    }


def one_each(**hosts):
    return {host: [[gpu] for gpu in sorted(gpus)] for host, gpus in hosts.items()}


def _uts_namespace(process):
    try:
        return os.readlink(f"/proc/{process.pid}/ns/uts")
    except OSError:
        return None
