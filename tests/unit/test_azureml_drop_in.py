"""How `Ray_On_AML` reads calls that were written for ray-on-aml 0.1.4 and 0.2.4."""

import socket
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock, call

import pytest

from ray_on_aml import _arguments, _translation
from ray_on_aml.core import Ray_On_AML
from rayrig import RayrigError, spark
from rayrig._base.settings import resolve
from rayrig._providers.azureml import usual_ports

WS = SimpleNamespace(subscription_id="sub", resource_group="group", name="lab")


def settings_of(constructor, get_ray):
    """Each call is its positional arguments, and then a table of the named ones."""
    built = _arguments.of_constructor(constructor[:-1], constructor[-1])
    called = _arguments.of_get_ray(get_ray[:-1], get_ray[-1])
    is_newer = built.is_newer or called.is_newer
    return resolve(_translation.for_interactive(built.values | called.values, is_newer=is_newer))


@pytest.mark.parametrize(
    ("constructor", "get_ray", "expected"),
    [
        (("cpu", WS, {}), ({},), (True, 5, 48)),
        (("cpu", WS, {"maxnode": 3}), ({"ci_is_head": False},), (False, 3, 48)),
        (("cpu", {"ml_client": WS}), ({},), (False, 2, 12)),
        (("cpu", WS, {}), ({"num_node": 4},), (False, 4, 12)),
        (("cpu", WS, {}), (True, {}), (True, 2, 12)),
        (("cpu", WS, {"num_node": 2, "pip_packages": ["torch"]}), ({},), (True, 2, 48)),
        (("cpu", {}), ({"python_version": "python={}.{}".format(*sys.version_info)},), (False, 2, 12)),
    ],
)
def test_the_defaults_are_the_older_ones_until_a_newer_argument_is_used(constructor, get_ray, expected):
    settings = settings_of(constructor, get_ray)
    assert (settings.head_here, settings.nodes, settings.shm_size >> 30) == expected
    assert (settings.experiment, settings.time) == ("ray_on_aml", 600_000)


def test_every_argument_of_0_1_4_by_position(capsys):
    bases = ["pip==21.3.1"], ["ray[tune]==1.9.2", "raydp"]
    constructor = ("gpu", WS, *bases, "net-rg", "Standard_NC6", "net", "sub", "exp", 3, ["gdal"], ["torch"], 60, {})
    s = settings_of(constructor, (20, False, "1gb", None, True, {}))
    assert (s.compute, s.vm_size, s.vnet, s.subnet, s.experiment) == ("gpu", "Standard_NC6", "net-rg/net", "sub", "exp")
    assert (s.base_conda, s.base_pip) == (("pip==21.3.1",), ("ray[tune]", "raydp"))
    assert (s.conda, s.pip, s.nodes, s.time) == (("gdal",), ("torch",), 3, 60)
    assert (s.head_here, s.shm_size, "cuda" in s.image) == (False, 1 << 30, True)
    assert "instead of ray[tune]==1.9.2" in capsys.readouterr().err


def test_every_argument_of_0_2_4_by_position(capsys):
    get_ray = (True, "env", 4, ["gdal"], ["xarray"], "own:1", "2g", "", "", {"n": 1}, {"out": ""}, {})
    s = settings_of(("cpu", None, WS, "exp", "HEAD", "RANK", 60, 9, 20, {}), get_ray)
    assert (s.experiment, s.time, s.head_here, s.environment, s.nodes) == ("exp", 60, True, "env", 4)
    assert (s.conda, s.pip, s.image, s.shm_size) == (("gdal",), ("xarray",), "own:1", 2 << 30)
    assert (s.inputs, s.outputs) == ({}, {"out": ""})
    assert "maxnode has no effect" in capsys.readouterr().err


def test_a_wrong_call_is_a_type_error():
    with pytest.raises(TypeError, match="Did you mean 'maxnode'"):
        Ray_On_AML(max_node=2)
    with pytest.raises(TypeError, match="multiple values"):
        Ray_On_AML("cpu", compute_cluster="gpu")
    with pytest.raises(RayrigError, match="needs compute_cluster"):
        Ray_On_AML(ws=WS).getRay()


@pytest.mark.parametrize("version", ["3.9", "3.9.18", "python=3.9", "3.1", 3.8])
def test_another_python_is_refused_with_the_argument_to_remove(version):
    with pytest.raises(RayrigError, match=f"Remove python_version={version!r} from getRay"):
        settings_of(("cpu", WS, {}), ({"python_version": version},))


def test_the_dashboard_has_rays_usual_port_only_if_that_is_free(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        monkeypatch.setattr(usual_ports, "DASHBOARD", holder.getsockname()[1])
        assert usual_ports.with_dashboard(resolve({})).dashboard_port is None
    assert usual_ports.with_dashboard(resolve({})).dashboard_port == usual_ports.DASHBOARD
    assert usual_ports.with_dashboard(resolve({"dashboard_port": 9000})).dashboard_port == 9000
    assert usual_ports.with_dashboard(resolve({"ports": "20000-20999"})).dashboard_port is None


def test_options_of_ray_start_are_used_or_named(capsys):
    text = """--num-cpus=2 --disable-usage-stats --object-store-memory 1000000000 --resources='{"a b": 1}'"""
    expected = {"cpus": "2", "object_store": "1000000000", "resources": {"a b": 1}}
    assert _translation.from_ray_start(text, "ray_start_head_args") == expected
    assert "--disable-usage-stats in ray_start_head_args has no effect" in capsys.readouterr().err
    for wrong, complaint in (("--redis-password x", "has --redis-password"), ("--resources={", "cannot read")):
        with pytest.raises(RayrigError, match=complaint):
            _translation.from_ray_start(wrong, "ray_start_head_args")


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, "interactive"),
        ({"OMPI_COMM_WORLD_RANK": "0"}, "head"),
        ({"RANK": "1", "NODE_RANK": "0"}, "worker"),
        ({"AZUREML_RUN_ID": "job_1"}, "head"),
    ],
)
def test_the_node_type(monkeypatch, environ, expected):
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    assert Ray_On_AML().checkNodeType() == expected


def test_spark_gets_every_argument():
    aml = Ray_On_AML()
    with pytest.raises(RayrigError, match="Call getRay"):
        aml.getSpark(1, 1, "1GB")
    aml._cluster = SimpleNamespace(spark=dict)
    jars = {"spark.jars": ["a:b:1"]}, {"spark.jars": ["c:d:2"]}
    assert aml.getSpark(2, 3, "4GB", *jars, {"x": 1, "y": 1}, "app", {"y": 2}, "PACK") == {
        "num_executors": 2,
        "executor_cores": 3,
        "executor_memory": "4GB",
        "app_name": "app",
        "configs": {"x": 1, "y": 2, "spark.jars.packages": "a:b:1,c:d:2"},
        "placement_group_strategy": "PACK",
    }


def test_spark_starts_with_what_delta_demands_and_with_no_key_on_its_command_line(monkeypatch):
    """As far as RayDP's listener: Delta's JARs come only from Maven."""
    ray, raydp = MagicMock(), MagicMock()
    ray.util.client.ray.is_connected.return_value = False
    ray.nodes.return_value = [{"Alive": True, "Resources": {"CPU": 4, "memory": 1 << 34}}]
    ray.util.get_node_ip_address.return_value = "10.0.0.4"
    ray.cluster_resources.return_value = {"CPU": 4}
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(spark, "_raydp", raydp, raising=False)
    for name in ("need_extra", "_java.check", "_wait_for_executors"):
        monkeypatch.setattr(f"rayrig.spark.{name}", lambda *_: None)
    monkeypatch.setattr(spark, "_running", None)
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    aml, key = Ray_On_AML(), "fs.azure.account.key.lake.dfs.core.windows.net"
    aml._cluster = SimpleNamespace(spark=spark.start)
    secrets = {key: "hush", "spark.hadoop.fs.azure.sas.box.lake": "hush too"}
    session = aml.getSpark(1, 3, "10GB", additional_spark_configs=secrets)
    configs = raydp.start.call_args.args[2].public
    assert configs["spark.sql.catalog.spark_catalog"] == "org.apache.spark.sql.delta.catalog.DeltaCatalog"
    assert configs["spark.sql.extensions"] == "io.delta.sql.DeltaSparkSessionExtension"
    assert "hush" not in str(configs)
    assert "spark.ray.raydp_spark_master.actor.resource.node:10.0.0.4" in configs
    assert session.conf.set.call_args_list == [call(key, "hush"), call("fs.azure.sas.box.lake", "hush too")]
