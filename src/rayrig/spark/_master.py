"""RayDP's master actor, with a login on the py4j gateway of its Java process.

RayDP's own gateway lets anyone on the host call any Java method. Ours is PySpark's, which asks for a token.
"""

import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import ray
from py4j.java_gateway import GatewayParameters, JavaGateway  # type: ignore[import-untyped, import-not-found, unused-ignore]
from raydp import versions
from raydp.spark import ray_cluster_master as stock

from rayrig._base.errors import RayrigError
from rayrig.spark import _java

StockMaster: Any = stock.RayDPSparkMaster.__ray_actor_class__


class Master(StockMaster):  # type: ignore[misc]
    """Starts the Java process that RayDP would, with another main class."""

    def _launch_gateway(self, class_path: str, popen_kwargs: Any = None) -> Any:
        command = ["java", *self._java_options(), "-cp", class_path, "org.apache.spark.api.python.PythonGatewayServer"]
        with tempfile.TemporaryDirectory() as private:
            address = Path(private, "address")
            process = subprocess.Popen(
                command,
                env={**os.environ, "_PYSPARK_DRIVER_CONN_INFO_PATH": str(address)},
                stdin=subprocess.PIPE,  # it exits when this is closed
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
            )
            while not address.exists():
                if process.poll() is not None:
                    raise RayrigError(f"the Java process of Spark's master exited with status {process.returncode}")
                time.sleep(0.05)
            written = address.read_bytes()  # the port, the token's length, and the token
        port, token = int.from_bytes(written[:4], "big"), written[8:].decode()
        gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token, auto_convert=True))
        gateway.proc = process
        gateway.entry_point = gateway.jvm.org.apache.spark.deploy.raydp.AppMasterEntryPoint()
        _java.load_rays_library(gateway.jvm, self.ray_property("ray.session-dir"))
        return gateway

    def _java_options(self) -> list[str]:
        configs = self._configs
        return [
            *shlex.split(configs.get(stock.RAYDP_APPMASTER_EXTRA_JAVA_OPTIONS, "")),
            *shlex.split(os.environ.get("JAVA_OPTS", "")),
            f"-javaagent:{configs[stock.SPARK_JAVAAGENT]}",
            f"-Dray.logging.dir={self.ray_property('ray.logging.dir')}",
            f"-D{stock.SPARK_RAY_LOG4J_FACTORY_CLASS_KEY}={configs[stock.SPARK_RAY_LOG4J_FACTORY_CLASS_KEY]}",
            f"-D{versions.RAY_LOG4J_CONFIG_FILE_NAME_KEY}={configs[stock.RAY_LOG4J_CONFIG_FILE_NAME]}",
        ]

    def ray_property(self, name: str) -> str:
        return str(json.loads(self._generate_ray_configs())[name])


MasterActor = ray.remote(Master)
