"""What Spark's Java processes need: a Java that fits, its flags, and the user's JARs."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rayrig._base.errors import RayrigError

_VERSIONS = (8, 11, 17)  # those of Spark 3.5, the newest that RayDP runs
_REMEDY = "Install Java 17 on every node (apt install openjdk-17-jre-headless), with `java` on PATH."

# spark-submit opens these for its own JVMs, but Ray and RayDP start the others.
_OPENED = ("lang", "lang.invoke", "lang.reflect", "math", "text", "util", "util.concurrent", "net", "io", "nio")
_PACKAGES = (
    *(f"java.base/java.{name}" for name in (*_OPENED, "util.concurrent.atomic")),
    *(f"java.base/sun.{name}" for name in ("nio.ch", "nio.cs", "util.calendar")),
    "java.sql/java.sql",
)
_FLAGS = " ".join(["-XX:+IgnoreUnrecognizedVMOptions", *(f"--add-opens={name}=ALL-UNNAMED" for name in _PACKAGES)])
_FLAG_SETTINGS = [f"spark.{jvm}.extraJavaOptions" for jvm in ("driver", "executor", "ray.raydp_app_master")]
_CLASS_PATHS = ("spark.driver.extraClassPath", "spark.executor.extraClassPath", "raydp.executor.extraClassPath")

JarPath = str | os.PathLike[str]


def check() -> None:
    """Ray and RayDP run the `java` on PATH, whatever JAVA_HOME says."""
    if not (java := shutil.which("java")):
        raise RayrigError("Spark needs Java, and there is no `java` on PATH", _REMEDY)
    try:
        said = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60, check=False).stderr
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RayrigError(f"{java} does not run: {error}", _REMEDY) from None
    if not (version := re.search(r'version "(?:1\.)?(\d+)', said)):
        raise RayrigError(f"{java} does not run: {said.strip()[:300]}", _REMEDY)
    if not min(_VERSIONS) <= int(version[1]) <= max(_VERSIONS):
        raise RayrigError(f"{java} is Java {version[1]}, and this Spark runs on Java 8 to 17", _REMEDY)


def arranged(configs: Mapping[str, str], jars: Iterable[JarPath] | JarPath | None) -> dict[str, str]:
    """The user's settings, with our flags and the JARs added to theirs."""
    settings = dict(configs)

    def add(name: str, separator: str, values: Iterable[str]) -> None:
        if joined := separator.join(dict.fromkeys(filter(None, [*values, settings.get(name)]))):
            settings[name] = joined

    for name in _FLAG_SETTINGS:
        add(name, " ", [_FLAGS])
    paths = [_jar(path) for path in ([jars] if isinstance(jars, str | os.PathLike) else jars or [])]
    add("spark.jars", ",", paths)
    for name in _CLASS_PATHS:  # JDBC finds drivers only there
        add(name, os.pathsep, paths)
    return settings


def load_rays_library(jvm: Any, private: str) -> None:
    """Load Ray's native library from a private folder. A Java driver would use /tmp/ray, which may be another's."""
    jvm.io.ray.runtime.util.JniUtils.loadLibrary(private, "core_worker_library_java", True)


def end_driver() -> None:
    """PySpark keeps its JVM, whose class path and Ray cluster a later start could not change."""
    from pyspark import SparkContext

    gateway, SparkContext._gateway, SparkContext._jvm = SparkContext._gateway, None, None
    if gateway is None:
        return
    gateway.shutdown()
    gateway.proc.stdin.close()  # its cue to exit
    try:
        gateway.proc.wait(15)
    except subprocess.TimeoutExpired:
        gateway.proc.kill()


def _jar(given: JarPath) -> str:
    path = Path(given).expanduser().absolute()
    if not path.is_file():
        is_coordinates = str(given).count(":") == 2
        remedy = 'For Maven coordinates, use configs={"spark.jars.packages": ...}.' if is_coordinates else ""
        raise RayrigError(f"there is no JAR at {path}", remedy)
    if {",", os.pathsep} & {*str(path)}:
        raise RayrigError(f"Spark cannot use a JAR with a comma or colon in its path: {path}")
    return str(path)
