"""Starts RayDP so that its processes get the session's secrets by ways that other users cannot read."""

import functools
import logging
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
import raydp
from pyspark import SparkConf, SparkContext
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from raydp.spark import dataset, ray_cluster

from rayrig._base.errors import RayrigError
from rayrig.spark import _context, _datasets, _folders, _java, _master, _ports
from rayrig.spark._secrets import Settings
from rayrig.spark._sizes import Size

_HOOKS = (
    (raydp.context, "SparkCluster"),
    (ray_cluster, "RayDPSparkMaster"),
    (ray_cluster.SparkCluster, "get_spark_session"),
    (dataset, "_convert_by_udf"),
    (SparkContext, "_initialize_context"),
    (_master.StockMaster, "_launch_gateway"),
)
_DRIVER_OPTIONS = "spark.driver.extraJavaOptions"
_SCRATCH = "spark.local.dir"


def start(app_name: str, size: Size, settings: Settings, undo: ExitStack) -> Any:
    """Return a new SparkSession, and add to `undo` all that stops it."""
    if missing := [name for owner, name in _HOOKS if not hasattr(owner, name)]:
        raise RayrigError(
            f"rayrig cannot run safely on RayDP {raydp.__version__}, for want of {missing[0]}",
            "Install raydp==1.6.5 on every node.",
        )
    if SparkContext._active_spark_context:  # PySpark would hand back that one, with whatever ports it has open
        raise RayrigError("this program has a Spark session already, which rayrig did not start", "Stop it first.")
    if not (log := logging.getLogger("py4j")).level:  # at DEBUG it logs all that Java is told
        log.setLevel(max(logging.INFO, log.getEffectiveLevel()))
    home = _folders.new_home()
    folders = _folders.Folders(home, settings.secret.get(_ports.SECRET, ""))  # the master, on this node, starts first
    undo.callback(folders.remove)
    if problem := folders.check():
        raise RayrigError(*problem)
    undo.callback(_java.end_driver)
    undo.callback(raydp.stop_spark)
    undo.enter_context(_replaced(dataset, "_convert_by_udf", _datasets.exact(dataset._convert_by_udf)))
    configs = dict(settings.public)
    for jvm in ("executor", "ray.raydp_app_master"):
        _add_option(configs, f"spark.{jvm}.extraJavaOptions", f"-Dhadoop.token.files={_folders.credentials_in(home)}")
    _add_option(configs, _DRIVER_OPTIONS, f"-Djava.io.tmpdir={home}")  # the executors' is in Ray's private folder
    with (
        _replaced(raydp.context, "SparkCluster", functools.partial(_Cluster, settings.secret, home)),
        _replaced(ray_cluster, "RayDPSparkMaster", _master.MasterActor),
    ):
        return raydp.init_spark(
            app_name=app_name,
            num_executors=size.executors,
            executor_cores=size.cores,
            executor_memory=f"{size.mebibytes}M",
            placement_group_strategy=size.strategy,
            configs=configs,
        )


class _Cluster(ray_cluster.SparkCluster):  # type: ignore[misc]
    """RayDP's Spark cluster, which here starts the driver's Java first, and tells it the secrets afterwards."""

    def __init__(self, secrets: dict[str, str], home: Path, *arguments: Any, **options: Any) -> None:
        self._secrets, self._home = secrets, home
        self._here: _folders.Folders | None = None
        self._there: list[Any] = []
        super().__init__(*arguments, **options)

    def get_spark_session(self) -> Any:
        jvm, secret = self._launch_driver(), self._secrets.get(_ports.SECRET, "")
        # By now Java's property has the value from spark-defaults.conf too.
        places = (jvm.java.lang.System.getProperty(_SCRATCH) or "").split(",")
        if scratch := [Path(place.strip(), self._home.name).absolute() for place in places if place.strip()]:
            self._configs[_SCRATCH] = ",".join(map(str, scratch))
        self._make_folders(secret, scratch)
        self._configs.update(self._secrets)
        if not _ports.has_login(self._configs):
            return super().get_spark_session()
        for name in (_ports.LOGIN, _ports.SECRET):  # RayDP's endpoint in the driver reads only Java's properties
            jvm.java.lang.System.setProperty(name, self._configs[name])
        with _replaced(SparkContext, "_initialize_context", lambda _, conf: _context.create(jvm, conf)):
            return super().get_spark_session()

    def stop(self, cleanup_data: bool) -> None:
        try:
            super().stop(cleanup_data)
        finally:
            if self._here:
                self._here.remove()
            there, self._there = self._there, []
            if there and ray.is_initialized():
                with suppress(ray.exceptions.RayError):
                    ray.wait([folders.remove.remote() for folders in there], num_returns=len(there), timeout=30)

    def _launch_driver(self) -> Any:
        ask = self._spark_master_handle.ray_property.remote
        logs, session_folder = ray.get([ask("ray.logging.dir"), ask("ray.session-dir")])
        # RayDP's Java agent would otherwise write to /tmp/ray, which may be another user's.
        _add_option(self._configs, _DRIVER_OPTIONS, shlex.quote(f"-Dray.logging.dir={logs}"))
        conf = SparkConf().setAll(list(self._configs.items()))
        SparkContext._ensure_initialized(conf=conf.setAppName(self._app_name).setMaster(self.get_cluster_url()))
        _java.load_rays_library(SparkContext._jvm, session_folder)
        return SparkContext._jvm

    def _make_folders(self, secret: str, scratch: list[Path]) -> None:
        """Make the private folders here and by each executor. An actor in its bundle follows it to another node."""
        self._here = _folders.Folders(self._home, secret, scratch)
        group = PlacementGroup(ray.PlacementGroupID(bytes.fromhex(self._configs["spark.ray.placement_group"])))
        actor: Any = ray.remote(num_cpus=0, max_restarts=-1)(_folders.Folders)
        for bundle in range(self._num_executors):
            beside = PlacementGroupSchedulingStrategy(group, bundle)
            self._there.append(actor.options(scheduling_strategy=beside).remote(self._home, secret, scratch))
        problems = [self._here.check(), *ray.get([folders.check.remote() for folders in self._there])]
        if problem := next(filter(None, problems), None):
            raise RayrigError(*problem)


def _add_option(configs: dict[str, str], name: str, option: str) -> None:
    """Put a Java option before the user's own, which then prevail."""
    configs[name] = f"{option} {configs.get(name, '')}".strip()


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    stock = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, stock)
