"""Ray Tune: its status line counts a GPU type as it counts GPUs, and a trial holds its GPUs under its own name."""

import contextlib
import json
import os
import re
import time
from collections import Counter
from typing import Any

from rayrig._ray.hooks import report_incompatibility, this_node

_TYPE = "accelerator_type:"
_TYPE_IN_LINE = re.compile(rf"[\d.e-]+/[\d.]+ ({_TYPE}[^,)]+)")
_NODES_FRESH_FOR = 10


def count_types_as_gpus(tune_controller: Any) -> None:
    """To Ray a type is one unit on each node, of which a task takes a thousandth or nothing."""
    stock_line = tune_controller.TuneController._used_resources_string
    counter: _TypeCounter | None = _TypeCounter()

    def line(controller: Any) -> str:
        nonlocal counter
        text: str = stock_line(controller)
        if counter is None or _TYPE not in text:
            return text
        try:
            live = controller._actor_manager._live_actors_to_ray_actors_resources.values()
            used, total = counter.count([resources.placement_group for _, resources in live])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            counter = None
            report_incompatibility("counting GPUs by type", error)
            return text
        return _TYPE_IN_LINE.sub(lambda it: f"{used[it[1]]}/{total[it[1]]} {it[1]}" if total[it[1]] else it[0], text)

    tune_controller.TuneController._used_resources_string = line


class _TypeCounter:
    """Counts the GPUs of each type for Tune's status line.

    Tune makes its line at every step, so Ray is asked once for each trial and seldom for the nodes.
    """

    def __init__(self) -> None:
        self._groups: dict[Any, list[tuple[str, float]]] = {}  # each bundle's node and GPUs
        self._types: dict[str, list[str]] = {}  # by node
        self._total: Counter[str] = Counter()
        self._nodes_read_at = float("-inf")

    def count(self, groups: list[Any]) -> tuple[dict[str, float], Counter[str]]:
        self._groups = {group.id: self._groups.get(group.id) or _bundles_of(group) for group in groups}
        bundles = [bundle for group in self._groups.values() for bundle in group]
        has_new_node = any(node and node not in self._types for node, _ in bundles)
        if has_new_node or time.monotonic() - self._nodes_read_at > _NODES_FRESH_FOR:
            self._read_nodes()
        used = dict.fromkeys(self._total, 0.0)
        for node, gpus in bundles:
            for name in self._types.get(node, ()):
                used[name] = round(used[name] + gpus, 4)
        return used, self._total

    def _read_nodes(self) -> None:
        import ray

        self._types, self._total, self._nodes_read_at = {}, Counter(), time.monotonic()
        for node in ray.nodes():
            resources = node["Resources"] if node["Alive"] else {}
            names = self._types[node["NodeID"]] = [name for name in resources if name.startswith(_TYPE)]
            self._total.update(dict.fromkeys(names, int(resources.get("GPU", 0))))


def _bundles_of(group: Any) -> list[tuple[str, float]]:
    from ray.util import placement_group_table

    table = placement_group_table(group)
    return [(table["bundles_to_node_id"][index], bundle.get("GPU", 0)) for index, bundle in table["bundles"].items()]


def report_only_news(output: Any) -> None:
    """Tune prints its table every half minute, which would hide a stall."""
    stock, shown = output.ProgressReporter.print_heartbeat, dict[str, object]()

    def print_heartbeat(reporter: Any, trials: Any, *arguments: Any, force: bool = False) -> None:
        if not force and time.time() - reporter._last_heartbeat_time >= reporter._heartbeat_freq:
            news = [(trial.status, trial.last_result.get("time_total_s")) for trial in trials]
            if news == shown.get("last"):
                reporter._last_heartbeat_time = time.time()
            shown["last"] = news
        stock(reporter, trials, *arguments, force=force)

    if this_node.HEARS_SILENCE in os.environ:
        output.ProgressReporter.print_heartbeat = print_heartbeat


def name_trials(trainable: Any) -> None:
    """Every trial's actor is called ImplicitFunc or the like, and a reused one gets a new trial."""
    if "_trial_info" not in trainable.Trainable.reset.__code__.co_names:
        raise AttributeError("Trainable._trial_info")

    def take_on(instance: Any, trial: Any) -> None:
        vars(instance)["_trial_info"] = trial
        if trial:
            _rename_holder(str(trial.trial_name))

    trainable.Trainable._trial_info = property(lambda instance: vars(instance).get("_trial_info"), take_on)


def _rename_holder(name: str) -> None:
    if node := this_node.read():
        path = os.path.join(node.holders, str(os.getpid()))
        with contextlib.suppress(OSError, ValueError):  # a trial without a GPU has no note
            with open(path) as file:
                note = json.load(file)
            with open(path, "w") as file:
                json.dump(note | {"kind": "trial", "name": name[:200]}, file)
