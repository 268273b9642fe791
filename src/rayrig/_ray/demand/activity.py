"""What goes on in the cluster beyond its reserved resources. Both questions are dear, so both are rarely asked."""

import functools
import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rayrig._base.model.node import Pending
from rayrig._ray.demand import stuck
from rayrig._ray.demand.pending import judge, wanted_of
from rayrig._ray.demand.requests import Capacity, Request
from rayrig._ray.demand.stuck import Wait, Waiter, Work
from rayrig._ray.hooks import refusals, waits
from rayrig._ray.hooks.this_node import NAMESPACE

_JOBS = (b"_ray_internal_job_info_", b"job")
_LATELY = 3  # a task that ended this recently shows that its job moves


class Activity:
    """Asks the GCS about the cluster's drivers, jobs and work."""

    def __init__(self, gcs_client: Any) -> None:
        self._gcs = gcs_client
        self._tasks_run: dict[bytes, int] = {}  # by worker
        self._finished: dict[bytes, int] = {}
        self._beats: dict[bytes, tuple[float, float]] = {}  # by waiter: its last, and when we first saw that
        self._is_asking = False

    def is_working(self) -> bool:
        """Whether a Ray job, or a task that reserves nothing, runs or has run since the last call."""
        jobs = (self._gcs.internal_kv_get(key, _JOBS[1], 10) for key in self._gcs.internal_kv_keys(*_JOBS, 10))
        if any(json.loads(job)["status"] in ("PENDING", "RUNNING") for job in jobs if job):
            return True
        tidying = {
            actor.actor_id for actor in self._actors() if _is_a_librarys(actor)
        }  # these call themselves for ever
        workers = [it for it in self._workers() if it.actor_id not in tidying]
        before, self._tasks_run = self._tasks_run, {it.worker_id: it.num_executed_tasks for it in workers}
        has_run = any(number > before.get(worker, 0) for worker, number in self._tasks_run.items())
        return has_run or any(worker.num_running_tasks or worker.num_pending_tasks for worker in workers)

    def has_finished_tasks(self) -> bool:
        """Whether any of the program's own have finished since the last call. A GPU task's worker ends with it."""
        pollers = {it.actor_id for it in self._actors() if _is_polled(it)}
        before, self._finished = self._finished, {}
        for it in (it for it in self._workers() if it.actor_id not in pollers and it.num_executed_tasks):
            is_an_actor = bool(it.actor_id.strip(b"\xff"))  # whose making has counted as a task
            self._finished[it.worker_id] = max(0, it.num_executed_tasks - it.num_running_tasks - is_an_actor)
        has_retired = bool(before.keys() - self._finished.keys())
        return has_retired or any(number > before.get(worker, 0) for worker, number in self._finished.items())

    def has_had_jobs(self) -> bool:
        return bool(self._gcs.internal_kv_keys(*_JOBS, 10))

    def drivers(self) -> dict[str, int]:
        """The pid of each that is connected, by job. The dashboard's own are left out."""
        jobs = self._gcs.get_all_job_info(
            skip_submission_job_info_field=True, skip_is_running_tasks_field=True, timeout=10
        )
        alive = (job for job in jobs.values() if not job.is_dead)
        return {
            it.job_id.hex(): it.driver_pid for it in alive if not it.config.ray_namespace.startswith("_ray_internal")
        }

    def has_leftovers(self) -> bool:
        """Detached actors or placement groups, which outlive their program."""
        from ray.core.generated.gcs_pb2 import PlacementGroupTableData as Group

        groups = map(Group.FromString, self._tables.get_placement_group_table())
        has_groups = any(group.is_detached and group.state != Group.REMOVED for group in groups)
        return has_groups or any(actor.is_detached and not _is_a_librarys(actor) for actor in self._actors())

    def stuck_programs(self, nodes: Sequence[Capacity], *, is_any_impossible: bool) -> dict[str, Pending]:
        if is_any_impossible and not self._is_asking:
            self._gcs.internal_kv_put(waits.ASKING, b"", True, NAMESPACE, 10)
        elif self._is_asking and not is_any_impossible:
            for prefix in (waits.ASKING, waits.PREFIX, refusals.PREFIX):
                self._gcs.internal_kv_del(prefix, True, NAMESPACE, 10)
        self._is_asking = is_any_impossible
        waiters = dict(self._waiters()) if is_any_impossible else {}
        return stuck.blocked(waiters, list(self._work(nodes))) if any(it.program for it in waiters.values()) else {}

    @functools.cached_property
    def _tables(self) -> Any:
        from ray._raylet import GcsClientOptions, GlobalStateAccessor

        options = GcsClientOptions.create(self._gcs.address, self._gcs.cluster_id.hex(), False, False)
        tables = GlobalStateAccessor(options)
        tables.connect()
        return tables

    def _workers(self) -> list[Any]:
        from ray._private.internal_api import node_stats

        nodes = [node for node in self._tables.get_node_table() if node["Alive"]]
        replies = (node_stats(node["NodeManagerAddress"], node["NodeManagerPort"], False) for node in nodes)
        return [worker for reply in replies for worker in reply.core_workers_stats]

    def _actors(self) -> list[Any]:
        from ray.core.generated.gcs_pb2 import ActorTableData

        actors = map(ActorTableData.FromString, self._tables.get_actor_table(None, None))
        return [actor for actor in actors if actor.state != ActorTableData.DEAD]

    def _waiters(self) -> Iterator[tuple[str, Waiter]]:
        """Those that still say so. Their clocks may differ from ours."""
        keys, now = self._gcs.internal_kv_keys(waits.PREFIX, NAMESPACE, 10), time.monotonic()
        for key, note in self._gcs.internal_kv_multi_get(keys, NAMESPACE, 10).items() if keys else ():
            fields = json.loads(note)
            waiter = Waiter(**fields | {"waits": [Wait(**wait) for wait in fields["waits"]]})
            if self._beats.get(key, (None,))[0] != waiter.beat:
                self._beats[key] = waiter.beat, now
            if now - self._beats[key][1] < 2 * waits.BEAT_SECONDS:
                yield key.removeprefix(waits.PREFIX).decode(), waiter

    def _work(self, nodes: Sequence[Capacity]) -> Iterator[Work]:
        from ray.core.generated import common_pb2 as common
        from ray.core.generated import gcs_pb2 as gcs

        def hopeless(bundles: Sequence[Request], strategy: str = "") -> Pending | None:
            return pending if (pending := judge(bundles, strategy, nodes)).impossible else None

        groups = {}
        for group in map(gcs.PlacementGroupTableData.FromString, self._tables.get_placement_group_table()):
            if group.state in (group.PENDING, group.RESCHEDULING):
                bundles = [_request(bundle.unit_resources, bundle) for bundle in group.bundles]
                groups[group.placement_group_id] = why = hopeless(
                    bundles, common.PlacementStrategy.Name(group.strategy)
                )
                yield Work(group.placement_group_id.hex(), group.creator_job_id.hex(), why)
        actors = {actor.actor_id: actor for actor in self._actors()}
        for task in map(gcs.TaskEvents.FromString, self._tables.get_task_events()):
            asked, states = task.task_info, task.state_updates.state_ts_ns
            ended_at = states.get(common.FINISHED) or states.get(common.FAILED)
            if not states or asked.type == common.DRIVER_TASK or (ended_at and time.time() - ended_at / 1e9 > _LATELY):
                continue
            actor, is_running = actors.get(asked.actor_id), common.RUNNING in states
            is_placed = is_running or ended_at or (actor and actor.state == actor.ALIVE)
            needs = actor or asked
            why = (
                None
                if is_placed
                else groups.get(needs.placement_group_id) or hopeless([_request(needs.required_resources, needs)])
            )
            yield Work(
                task.task_id.hex(),
                task.job_id.hex(),
                why,
                needs_others=list(states) == [common.PENDING_ARGS_AVAIL],
                worker=task.state_updates.worker_id.hex() if is_running and not ended_at else None,
                is_shared=bool(actor and actor.is_detached),
            )


def _is_a_librarys(actor: Any) -> bool:
    """Data and Train keep their accounts in detached actors."""
    module = actor.function_descriptor.python_function_descriptor.module_name
    return bool(actor.is_detached and re.match(r"ray\.(data|train)\.", module))


def _is_polled(actor: Any) -> bool:
    """Ray's libraries call their actors for health and statistics, hang or no hang. But these two do real work."""
    made_of = actor.function_descriptor.python_function_descriptor
    is_a_librarys = re.match(r"ray\.(data|train|serve|dashboard)\.", made_of.module_name)
    return bool(is_a_librarys and not re.search("MapWorker|SynchronizationActor", made_of.class_name))


def _request(resources: Mapping[str, float], message: Any) -> Request:
    """Here labels are text, such as `!in(a,b)`. With a fallback, we cannot be sure that none fits."""
    has_fallback = getattr(getattr(message, "fallback_strategy", None), "options", None)
    selector = {} if has_fallback else getattr(message, "label_selector", {})
    labels = []
    for key, text in selector.items():
        among = re.fullmatch(r"in\((.*)\)", value := text.removeprefix("!"))
        labels.append((key, value == text, [it.strip() for it in among[1].split(",")] if among else [value]))
    return Request(wanted_of(resources), labels)
