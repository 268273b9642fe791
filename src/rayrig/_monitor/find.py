"""From a name to a run: finding one, and claiming a name for a new one."""

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError, did_you_mean
from rayrig._base.say import warn
from rayrig._base.settings import Settings
from rayrig._monitor.run_status import RunStatus, look_at
from rayrig._providers import schedulers
from rayrig._ray.hooks import this_node
from rayrig._run import records
from rayrig._run.record import HANDED_ON, ClusterRecord
from rayrig._transport.tcp.control import OtherReleaseError


def known(*, ended: bool = False) -> list[RunStatus]:
    """Clusters that have not ended, and jobs that were to join one that has. With `ended`, every run."""
    listed, problems = records.load_all()
    for problem in problems:
        warn(str(problem))
    run_statuses = look_at(listed)
    if ended:
        return run_statuses
    living = [seen for seen in run_statuses if not (seen.has_ended or seen.record.within)]
    names = {seen.record.name for seen in living}
    return [seen for seen in living if seen.record.joins not in names]


def find(name: str | None, *, ended: bool = False) -> RunStatus:
    """Without a name: the cluster that we are in, else the only one, else with `ended` the latest."""
    if name := name or ((node := this_node.read()) and node.cluster) or None:
        return _named(name, ended)
    clusters = [seen for seen in known(ended=ended) if not (seen.record.within or seen.record.joins)]
    living = [seen for seen in clusters if not seen.has_ended]
    if len(living) > 1:
        names = ", ".join(seen.record.name for seen in living)
        raise RayrigError(f"there are several clusters: {names}", "Name one.", status=USAGE_STATUS)
    if not clusters:
        raise RayrigError("no cluster is running", "Start one with `rayrig up` or `rayrig run`.")
    return (living or clusters)[-1]


def find_running(name: str | None, *, must_answer: bool = True) -> RunStatus:
    seen = find(name)
    record = seen.record
    if part_of := record.within or record.joins:
        raise RayrigError(f"{record.name} is no cluster, but a part of {part_of}", status=USAGE_STATUS)
    must_answer |= isinstance(seen.trouble, OtherReleaseError)
    if seen.trouble and record.contact and (must_answer or seen.state != "running"):
        raise RayrigError(f"cannot reach the cluster {record.name} ({seen.trouble})")
    if seen.state != "running":
        raise RayrigError(f"the cluster {record.name} is still {seen.state}", "`rayrig ls` shows when it is up.")
    if not record.contact:
        raise RayrigError(f"this machine has no line to the head of {record.name}", "`logs` and `down` work.")
    return seen


def claim(record: ClusterRecord, *, must_be_stored: bool) -> ClusterRecord:
    """Returns it as stored: a job takes over the record from its submission, or from before it was requeued."""
    try:
        for _ in range(5):
            if not (holder := records.claim(record)):
                return record
            if holder.id and holder.id == record.id:
                resumed = _resumed(holder, record)
                # If this cannot be stored, the holder may have missed attempts too. Each requeue then counts as one.
                at_least = holder.attempt + record.requeues - holder.requeues
                record = replace(resumed, attempt=max(resumed.attempt, at_least))
                return records.save(resumed)
            if not look_at([holder])[0].has_ended:
                break
            records.set_aside(holder)
    except records.UnwritableError:
        if must_be_stored:
            raise
        return record  # the agent goes on trying, and warns
    remedy = f"Choose another name, or end it: rayrig down {record.name}"
    raise RayrigError(f"there is already a cluster named {record.name}", remedy, status=USAGE_STATUS)


def adopt_strays(settings: Settings) -> None:
    """Make records for the user's jobs that a scheduler knows and this machine does not."""
    scheduler = schedulers.named(settings.on)
    if strays := scheduler.strays(settings) if scheduler else []:
        living = [record for record in records.load_all()[0] if not record.is_over]
        for stray in (stray for stray in strays if all(stray.route.job_id != it.route.job_id for it in living)):
            is_taken = any(stray.name == it.name for it in living)
            stray = replace(stray, name=(stray.route.job_id or "")[-64:].lstrip("-_")) if is_taken else stray
            living.append(claim(stray, must_be_stored=True))


def _named(name: str, ended: bool) -> RunStatus:
    record = records.load(name)
    if record is None:
        names = [record.name for record in records.load_all()[0]]
        raise RayrigError(f"there is no cluster named {name}", did_you_mean(name, names) or "`rayrig ls` lists them.")
    seen = look_at([record])[0]
    if seen.has_ended and not ended:
        raise RayrigError(f"the cluster {name} has ended", str(seen.record.failure or ""))
    return seen


def _resumed(holder: ClusterRecord, record: ClusterRecord) -> ClusterRecord:
    # A requeue cannot be made to depend on the attempt, so one from a slow watcher may come after a later one's end.
    if holder.restarts and holder.route.is_submitted and holder.is_over and holder.reason in ("finished", "failed"):
        raise RayrigError(f"{holder.name} has {holder.reason} already", status=holder.exit_status or 0)
    # A submitter that was killed as sbatch ran has left a record that looks ended.
    requeues = max(record.requeues, holder.requeues + (holder.reason == "unknown"))
    if requeues > holder.requeues:
        scheduler = schedulers.named(holder.route.scheduler) if holder.state == "running" else None
        holder = holder.requeued(requeues, scheduler.killed_for(holder.route) if scheduler else None)
    elif record.attempt > holder.attempt and record.earlier:  # its launcher has begun another attempt
        holder = replace(holder, attempt=record.attempt, earlier=record.earlier)
    kept = {it: getattr(holder, it) for it in (*HANDED_ON, "requeues", "attempt", "earlier")}
    kept["settings"] = holder.settings or record.settings  # a job is not told those that only its submission needs
    return replace(record, **kept, route=replace(record.route, launcher=holder.route.launcher))
