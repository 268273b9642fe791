"""On the head: what the agent hears about the cluster each second."""

import dataclasses
import json
import os
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rayrig._base.host import files
from rayrig._base.host.network import with_port
from rayrig._base.model.node import Demand, NodeEvent, NodeSpec, Remark, Users
from rayrig._ray import hooks, needs
from rayrig._ray.demand import pending as demand
from rayrig._ray.demand.activity import Activity
from rayrig._ray.demand.requests import Capacity
from rayrig._ray.hooks import notice, refusals, this_node, variables
from rayrig._ray.hooks.this_node import NAMESPACE
from rayrig._ray.jobs import Unadapted

_INCOMPATIBILITIES = (AttributeError, ImportError, TypeError)
_UNADAPTED = (
    "warning: the program with pid {} has started without rayrig's hook, so its variables, folder and GPU mask do "
    "not reach its tasks. Add to PYTHONPATH instead of replacing it, or install rayrig in that program's Python"
)


class Watch:
    """Reads the cluster's demand from the GCS each second, and sends it to the agent."""

    def __init__(self, spec: NodeSpec, gcs_client: Any, send: Callable[[NodeEvent], None]) -> None:
        self._spec, self._gcs, self._send = spec, gcs_client, send
        self._activity = None if needs.missing(needs.ACTIVITY) else Activity(gcs_client)
        self._unadapted = Unadapted(gcs_client)
        self._listed: set[str] = set()
        self._has_given_notice = False
        self._max_nodes = spec.max_nodes
        self._counted_at, self._task_rounds = 0.0, 0

    def run(self) -> None:
        while True:
            started, wanted = time.monotonic(), None
            try:
                wanted, nodes = demand.read_demand(self._gcs, self._spec.one_more, self._max_nodes)
                wanted.has_heard = self._has_given_notice and self._gcs.internal_kv_exists(notice.HEARD, NAMESPACE, 10)
                self._list_for_prometheus({*wanted.reserved_gpus})
                self._send(self._with_activity(wanted, nodes))
            except _INCOMPATIBILITIES as error:
                hooks.report_incompatibility(needs.ACTIVITY if wanted else needs.QUEUE, error)
                if not (wanted and self._activity):
                    return
                self._activity = None
            except Exception:  # a slow GCS is no reason to end a job, and a dead one is noticed elsewhere
                traceback.print_exc()
                if wanted:
                    self._send(dataclasses.replace(wanted, busy=True))
            time.sleep(1 + min(20 * (time.monotonic() - started), 8))  # a twentieth of the time, however many nodes

    def give_notice(self, ends_at: float) -> None:
        self._gcs.internal_kv_put(notice.DEADLINE, b"%d" % (1000 * ends_at), True, NAMESPACE, 10)
        self._has_given_notice = True

    def refuse(self, driver: str, text: str) -> None:
        self._gcs.internal_kv_put(refusals.PREFIX + driver.encode(), text.encode(), True, NAMESPACE, 10)

    def stop_growing(self) -> None:
        self._max_nodes = 0

    def users(self, but_for: int) -> Users:
        try:
            if activity := self._activity:
                drivers = sum(pid != but_for for pid in activity.drivers().values())
                return Users(drivers, activity.has_leftovers(), activity.has_had_jobs())
        except Exception:
            traceback.print_exc()
        return Users.unknown()

    def _with_activity(self, wanted: Demand, nodes: list[Capacity]) -> Demand:
        """What we cannot look into is neither stuck nor idle."""
        if not (activity := self._activity):
            return dataclasses.replace(wanted, busy=True)
        for pid in self._unadapted.pids(activity.drivers()):
            image = self._unadapted.end_if_in_a_container(pid)
            self._send(Remark(f"error: {variables.outside_its_tasks(image)}" if image else _UNADAPTED.format(pid)))
        stuck = activity.stuck_programs(nodes, is_any_impossible=any(it.impossible for it in wanted.pending))
        is_busy = wanted.busy or (self._spec.watch_idleness and activity.is_working())
        if self._spec.count_tasks_every and time.monotonic() - self._counted_at >= self._spec.count_tasks_every:
            self._counted_at = time.monotonic()
            self._task_rounds += activity.has_finished_tasks()
        return dataclasses.replace(wanted, stuck=stuck, busy=is_busy, task_rounds=self._task_rounds)

    def _list_for_prometheus(self, alive: set[str]) -> None:
        """Ray leaves that to the dashboard, which we start only when it is used."""
        if alive != self._listed:
            nodes = [node for node in self._gcs.get_all_node_info(timeout=10).values() if node.node_id.hex() in alive]
            targets = [with_port(node.node_manager_address, node.metrics_export_port) for node in nodes]
            path = Path(this_node.ray_temp(self._spec.temp_dir), "prom_metrics_service_discovery.json")
            if not os.path.islink(path):  # the dashboard has not taken over
                files.write_private(path, json.dumps([{"labels": {"job": "ray"}, "targets": targets}]).encode())
            self._listed = alive
