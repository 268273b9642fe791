"""Faults for the lab's hosts, and a Slurm job of the Train example that must outlive them."""

import contextlib
import random
import re
import signal
import time
from pathlib import Path

import psutil

from support.lab import PREEMPTION, Batch, processes, run, sh, skip_the_requeue_wait
from support.running import REPOSITORY, until

LAB = {"LAB_SLURM_CONF": PREEMPTION}
TRAIN = f"python {REPOSITORY}/examples/resume_train.py"
BAR = r'while printf "\rtraining: 20%%|##   | 1/5 [$(date +%M:%S)<?]" >&2; do sleep 1; done'  # which hides no hang
SBATCH = "-p low -c2 --ntasks-per-node=1 -t 60 --requeue"
SLURMS_VIEW = "scontrol show job; sinfo -R; tail -n 30 /run/lab/log/slurmctld* /run/lab/log/slurmd.*"
STALL_SECONDS = 45  # longer than PyTorch takes to start on a busy lab


def job_id():
    return sh("squeue -h -u alice -o %i")


def on_a_node(pattern, *, head):
    """The oldest process like that, on the job's first host or on another, and that host."""
    first, *others = sh(f"scontrol show hostnames $(squeue -h -j {job_id()} -o %N)").split()
    for host in [first] if head else others:
        for process in processes(host):
            if re.search(pattern, " ".join(process.info["cmdline"] or [])):
                return process, host
    raise LookupError(pattern)


def signal_all(listed, number):
    """Some may have ended since they were listed."""
    for process in listed:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def freeze(host):
    """Stops the users' processes there, also those that start meanwhile, and returns them."""
    frozen = []
    while running := [it for it in processes(host) if it not in frozen]:
        signal_all(running, signal.SIGSTOP)
        frozen += running
    return frozen


def kill_at_once(host):
    """All are stopped first, since no process of a crashed host gets to tell of another's death."""
    signal_all(freeze(host), signal.SIGKILL)


def crash(host):
    """Slurm marks it down a moment later, and has it back for the next job."""
    kill_at_once(host)
    sh(f"scontrol update nodename={host} state=down reason=crashed")


def daemons(host, pattern):
    return [it for it in processes(host, ["root"]) if re.search(pattern, " ".join(it.info["cmdline"] or []))]


def reboot(host):
    """A crash of the host that runs the batch script."""
    steps = daemons(host, r"^slurmstepd:")
    signal_all(steps, signal.SIGSTOP)  # or they may report the script's death first, which fails the job
    crash(host)
    signal_all(steps, signal.SIGCONT)
    daemons(host, r"\bslurmd$")[0].send_signal(signal.SIGHUP)  # or it takes the requeued job for a duplicate


FAULTS = {
    "a worker's host crashes": lambda: crash(on_a_node("/raylet ", head=False)[1]),
    "a worker's raylet dies": lambda: on_a_node("/raylet ", head=False)[0].kill(),
    "the GCS dies": lambda: on_a_node("/gcs_server ", head=True)[0].kill(),
    "the head's host crashes": lambda: reboot(on_a_node("/raylet ", head=True)[1]),
    "a rank hangs under a bar": lambda: on_a_node("ray::RayTrainWorker", head=False)[0].suspend(),
    "preemption": lambda: sh("as bob sbatch -p high -N$(sinfo -h -p high -t alloc,mix,idle -o %n | wc -l) "
                             "--exclusive -D /home/bob --wrap true"),
    "a requeue": lambda: sh(f"scontrol requeue {job_id()}"),
    "the time limit": lambda: sh(f"scontrol update job={job_id()} EndTime=now+80seconds"),
}  # fmt: skip


def series(seed, length, kinds=tuple(FAULTS)):
    """Every kind comes before any comes again."""
    generator = random.Random(seed)
    rounds = (generator.sample(kinds, len(kinds)) for _ in range(length))
    return [kind for chosen in rounds for kind in chosen][:length]


def repair():
    """As an administrator would. Slurm's two minutes before a requeued job starts are passed over."""
    if down := sh("sinfo -h -t down,drain -o %n").split():
        sh(f"scontrol update nodename={','.join(down)} state=resume || true")
    skip_the_requeue_wait("TimeLimit=60")


def epochs(job):
    return len(re.findall(r"epoch \d+: loss", job.out))


def starts(job):
    return (job.out + job.err).count("Started training worker group")


def seconds_to_the_next_step(job, kind, patience):
    """From the job's last step after the fault, to the first of its next start. None if that does not come."""
    before, seen, last_step, at_start = starts(job), epochs(job), time.monotonic(), None
    FAULTS[kind]()
    while time.monotonic() - last_step < patience:
        if at_start is None and starts(job) > before:
            at_start = seen
        if (now := epochs(job)) > seen:
            if at_start is not None:
                return time.monotonic() - last_step
            seen, last_step = now, time.monotonic()
        if time.monotonic() - last_step > 5:
            repair()
        time.sleep(0.25)
    return None


def start(launcher, options):
    """It goes on until `finish`."""
    job = Batch(
        f"{launcher} -- sh -c '{BAR} & exec {TRAIN} --name chaos --epochs $(cat epochs)'", f"{SBATCH} {options}"
    )
    until(lambda: epochs(job), lambda: f"a first step of {job}")
    return job


def plan(epochs):
    """For the next attempt."""
    Path("/home/alice/epochs").write_text(str(epochs))


def last_epoch(job):
    return int(re.findall(r"epoch (\d+): loss", job.out)[-1])


def weights(script):
    return re.search(r"^weights (\w+)", script.succeeds().out, re.MULTILINE)[1]


def undisturbed_weights(epochs):
    fast = "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S=0.01"  # or each checkpoint waits for the controller's next look
    return weights(run(f"{fast} rayrig run --nodes 2 --cpus 2 --gpus 0 -- {TRAIN} --name calm --epochs {epochs}"))


def survive(kinds, patience=240):
    """Returns the job, its number of epochs, and the seconds that each fault has cost."""
    plan(1_000_000)
    job = start(f"rayrig run --spares 1 --restarts {len(kinds)} --stall {STALL_SECONDS}s", "-N3 --no-kill")
    costs = []
    for place, kind in enumerate(kinds, start=1):
        if place == len(kinds):
            plan(total := last_epoch(job) + (60 if kind in ("preemption", "the time limit") else 5))
        costs.append(seconds_to_the_next_step(job, kind, patience))
        assert costs[-1], f"no step after fault {place}, {kind}: {job}\n{sh(SLURMS_VIEW)}"
    return job, total, costs
