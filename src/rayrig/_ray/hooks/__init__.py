"""Adaptations to Ray, each applied just after the module that it concerns is imported.

They use the standard library only. One that does not fit the installed Ray says so and changes nothing.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# A module: functions of ours that take it, each with its module.
ADAPTATIONS = {
    "ray": ["driver.adapt_init", "waits.watch_waits", "pools.keep_apart", "evictions.explain_deaths"],
    "ray.scripts.scripts": ["clients.leave_the_cluster_to_us"],
    "ray.dashboard.modules.dashboard_sdk": ["clients.find_our_dashboard"],
    "ray.dashboard.modules.job.sdk": ["clients.submit_with_our_surroundings", "clients.note_endings_seen"],
    "ray.dashboard.modules.job.job_head": ["http_guard.show_the_token_to_job_agents"],
    "aiohttp.web": ["http_guard.guard_the_daemons"],
    "ray._private.runtime_env.packaging": ["packages.mark_when_unpacked"],
    "ray.util.rpdb": ["debugger.admit_only_the_owner"],
    "ray.serve._private.proxy": ["serve_ports.keep_clusters_apart"],
    "ray.train.v2.api.data_parallel_trainer": ["storage.check_trains"],
    "ray.train.v2._internal.execution.worker_group.worker_group": ["pools.warm_trains_workers"],
    "ray.train.v2._internal.util": ["pools.trace_trains_function"],
    "ray.train.v2._internal.state.util": ["probes.ask_the_gcs_about_actors"],
    "ray._private.accelerators.amd_gpu": ["probes.leave_amd_to_us"],
    "ray._common.usage.usage_lib": ["probes.skip_cloud_metadata"],
    "ray._private.usage.usage_lib": ["probes.skip_cloud_metadata"],
    "ray._private.prometheus_exporter": ["metrics.guard_the_nodes"],
    "ray.dashboard.head": ["metrics.guard_the_dashboards"],
    "ray.tune.execution.tune_controller": ["tune.count_types_as_gpus", "storage.check_tunes"],
    "ray.train.v2._internal.execution.preemption": ["notice.tell_train"],
    "ray.tune.experimental.output": ["tune.report_only_news"],
    "ray.tune.trainable.trainable": ["tune.name_trials"],
    "torch.distributed.distributed_c10d": ["ranks.watch_groups"],
    "verl.workers.rollout.vllm_rollout.bucketed_weight_transfer": ["verl.keep_sockets_private"],
}


def install() -> None:
    if any(isinstance(finder, _AfterImport) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _AfterImport())
    if "_RAYRIG_REPEATED_MASK" in os.environ:
        if "_RAYRIG_COMMAND" in os.environ and "RAY_RAYLET_PID" not in os.environ:
            import_module(f"{__name__}.script_masks").follow()
        else:
            import_module(f"{__name__}.repeated_mask").catch_up()
    for name in ADAPTATIONS:
        if name in sys.modules:
            _adapt(sys.modules[name])


def report_incompatibility(what: str, error: Exception) -> None:
    if os.environ.get("_RAYRIG_STRICT"):  # the contract tests
        raise error
    version = getattr(sys.modules.get("ray"), "__version__", "")
    warn(f"{what} does not fit Ray {version} ({error!r}); Ray's own way applies")


def warn(text: str) -> None:
    print(f"rayrig: warning: {text}", file=sys.stderr, flush=True)


def _adapt(module: ModuleType) -> None:
    for ours, function in (name.split(".") for name in ADAPTATIONS[module.__name__]):
        try:
            getattr(import_module(f"{__name__}.{ours}"), function)(module)
        except Exception as error:
            report_incompatibility(function, error)


class _AfterImport:
    """A finder that applies our adaptations to each module just after it has been imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in ADAPTATIONS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (other.find_spec(name, path) for other in others)), None)  # type: ignore[arg-type]
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                _adapt(module)

        spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec
