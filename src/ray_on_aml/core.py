"""`Ray_On_AML`, for scripts that were written against ray-on-aml 0.1.4 or 0.2.4."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, ClassVar

from ray_on_aml import _arguments, _job_mode, _ray_init, _translation
from ray_on_aml._run import JobRun
from rayrig import Cluster, RayrigError
from rayrig._base.host.network import own_addresses
from rayrig._base.say import warn
from rayrig._base.settings import resolve
from rayrig._providers.azureml import usual_ports
from rayrig._ray import connection
from rayrig._ray.hooks import this_node
from rayrig._session import session as sessions

__all__ = ["Ray_On_AML"]

_USED_IN_A_JOB = {
    *("master_ip_env_name", "world_rank_env_name", "ray_start_head_args", "ray_start_worker_args"),
    *("verbosity", "logging_level", "job_timeout"),
}
_SPARK_PACKAGES = {  # the successors of 0.1.4's, for Spark 3.5
    "spark.jars": (
        "org.apache.hadoop:hadoop-azure:3.3.4",
        "io.delta:delta-spark_2.12:3.3.2",
        "com.microsoft.sqlserver:mssql-jdbc:12.8.1.jre11",
    )
}


class _Address(str):
    """One of ray-on-aml's examples calls this attribute, and would fail only once its nodes were paid for."""

    def __call__(self) -> str:
        return str(self)


class Ray_On_AML:
    """Takes the arguments of either release. Where the two differ, 0.1.4 counts until one of 0.2.4's own is used."""

    _latest: ClassVar[Cluster | None] = None  # running a notebook's cell again makes a new object

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._given, self._is_newer = _arguments.of_constructor(arguments, options)
        self._cluster: Cluster | None = None
        self._node_type: str | None = None
        self.compute_cluster: str | None = self._given.get("compute_cluster")
        self.ws: Any = self._given.get("ws")
        self.ml_client: Any = self._given.get("ml_client")
        self.exp_name: str = self._given.get("exp_name", "ray_on_aml")
        self.headnode_private_ip: str | None = None
        self.mount_points: dict[str, str] = {}
        self.cluster_job: Any = None
        self.run: JobRun | None = None

    def checkNodeType(self) -> str:
        """One of "interactive", "head" and "worker"."""
        if self._node_type:  # a node of a cluster no longer has its rank's variables
            return self._node_type
        if rank := _job_mode.rank(self._given):
            return "head" if rank == "0" else "worker"
        is_in_a_job = os.environ.get("AZUREML_RUN_ID") or this_node.read()
        return "head" if is_in_a_job and not self.compute_cluster else "interactive"

    def get_ip(self) -> str:
        return own_addresses()[0]

    def getRay(self, *arguments: Any, **options: Any) -> Any:
        """The `ray` module, once all nodes are up. In a job, workers get None when the head has ended."""
        called = _arguments.of_get_ray(arguments, options)
        given = self._given | called.values
        self._is_newer |= called.is_newer
        self._node_type = self.checkNodeType()
        ray_options = {"logging_level": given.get("logging_level", given.get("verbosity", logging.ERROR))}
        start = self._start_interactive if self._node_type == "interactive" else self._start_in_job
        self._cluster = Ray_On_AML._latest = start(given, ray_options)
        if self._cluster is None:
            return None
        self.headnode_private_ip = _Address(self._cluster.address.rpartition(":")[0])
        ray = import_module("ray")
        if connection.is_connected():
            _ray_init.allow_one_more(ray)
        else:
            connection.reread_environment()  # for the token, where the script imported Ray before us
        return ray

    def getRun(self) -> JobRun | None:
        return self.run

    def getSpark(
        self,
        num_executors: int,
        executor_cores: int,
        executor_memory: str | int,
        base_jar_configs: Mapping[str, Sequence[str]] | None = None,
        additional_jar_configs: Mapping[str, Sequence[str]] | None = None,
        additional_spark_configs: Mapping[str, Any] | None = None,
        app_name: str = "spark",
        other_configs: Mapping[str, Any] | None = None,
        placement_group_strategy: str | None = "SPREAD",
    ) -> Any:
        """A SparkSession on the cluster. The JARs are Maven coordinates, which Spark fetches."""
        if self._cluster is None:
            raise RayrigError("there is no cluster to run Spark on", "Call getRay() first.")
        configs = {**(additional_spark_configs or {}), **(other_configs or {})}
        tables = (_SPARK_PACKAGES if base_jar_configs is None else base_jar_configs, additional_jar_configs or {})
        for key in {key for table in tables for key in table} - {"spark.jars"}:
            warn(f"the JARs under {key} go into spark.jars.packages, which the driver and all executors load")
        packages = [jar for table in tables for jars in table.values() for jar in jars]
        if joined := ",".join(dict.fromkeys(filter(None, [*packages, configs.get("spark.jars.packages")]))):
            configs["spark.jars.packages"] = joined
        return self._cluster.spark(
            num_executors=num_executors,
            executor_cores=executor_cores,
            executor_memory=executor_memory,
            app_name=app_name,
            configs=configs,
            placement_group_strategy=placement_group_strategy,
        )

    def shutdown(self, end_all_runs: bool | None = None) -> None:
        """`end_all_runs` also ends your other interactive clusters in this experiment, but nobody else's."""
        if self._cluster:
            self._cluster.shutdown()
            self._cluster = None
        ends_all = not self._is_newer if end_all_runs is None else end_all_runs
        if ends_all and (self.ml_client or self.ws or self.compute_cluster) and self.checkNodeType() == "interactive":
            from rayrig._providers.azureml import scheduler

            scheduler.cancel_interactive(resolve({"workspace": self.ml_client or self.ws, "experiment": self.exp_name}))

    def _start_in_job(self, given: Mapping[str, Any], ray_options: dict[str, Any]) -> Cluster | None:
        if unused := [name for name in given if name not in _USED_IN_A_JOB]:
            warn(f"{', '.join(unused)}: no effect inside a job, whose nodes and environment are set already")
        argument = f"ray_start_{self._node_type}_args"
        ours = {"time": given.get("job_timeout"), **_translation.from_ray_start(given.get(argument, ""), argument)}
        if this_node.read():  # under `rayrig run`, or a second call
            return Cluster(sessions.init(**ours, **ray_options))
        with _job_mode.under_usual_names(given):
            settings = usual_ports.with_dashboard(resolve({**ours, "on": "here"}, "up"))
            outcome = sessions.start(settings, None if self._is_newer else ray_options)
        if isinstance(outcome, int) and outcome:
            raise RayrigError(f"the cluster has failed, with status {outcome}", "See the head's log.", status=outcome)
        return None if isinstance(outcome, int) else Cluster(outcome)

    def _start_interactive(self, given: Mapping[str, Any], ray_options: dict[str, Any]) -> Cluster:
        if not self.compute_cluster:
            raise RayrigError("outside a job, Ray_On_AML needs compute_cluster")
        from ray_on_aml import _interactive
        from rayrig._providers.azureml import scheduler

        planned = _interactive.Planned(given, is_newer=self._is_newer)
        if Ray_On_AML._latest:
            Ray_On_AML._latest.shutdown()
        connection.disconnect()
        session = planned.start(ray_options)
        cluster = self._cluster = Cluster(session)
        run = scheduler.run_of(session.record.route)
        with contextlib.suppress(RayrigError):  # an earlier look will do, and an error would cost the cluster
            run.refresh()
        self.run, self.cluster_job = JobRun(run), run.job
        literals = {name: str(it) for name, it in given.get("inputs", {}).items() if _translation.is_literal(it)}
        self.mount_points = literals | cluster.mounts
        return cluster
