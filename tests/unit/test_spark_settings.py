"""Sizes, Java, JARs, secrets and private folders, none of which needs Spark."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrig import RayrigError
from rayrig._base.units import GIB
from rayrig.spark import _delta, _folders, _java, _ports, _secrets
from rayrig.spark._sizes import choose


def nodes(*cpus):
    return [{"CPU": each, "memory": 64 * GIB} for each in cpus]


@pytest.mark.parametrize(
    ("cluster", "given", "expected"),
    [
        (nodes(16, 16), {}, (2, 12, 32768)),
        (nodes(0, 16, 32), {}, (2, 12, 32768)),
        (nodes(16, 16), {"cores": 4}, (6, 4, 10922)),
        (nodes(16, 16), {"executors": 4, "memory": "2 GB"}, (4, 6, 2048)),
        (nodes(16, 16), {"cores": 4, "strategy": "strict_spread"}, (2, 4, 32768)),
        (nodes(1, 1), {}, (1, 1, 32768)),
    ],
)
def test_sizes_come_from_the_cluster(cluster, given, expected):
    assert choose(cluster, **given)[:3] == expected


@given(st.lists(st.integers(1, 256), min_size=1, max_size=6))
def test_the_default_leaves_ray_a_cpu(cpus):
    size = choose(nodes(*cpus))
    assert size.executors * size.cores < max(2, sum(cpus))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"executors": 3, "cores": 3}, "room for 2 executors with 3 cores"),
        ({"memory": "1T"}, "room for 0 executors"),
        ({"executors": 3, "cores": 1, "strategy": "STRICT_SPREAD"}, "room for 2"),
        ({"memory": 4}, "at least 450M"),
        ({"memory": "lots"}, "expected a size"),
        ({"executors": 0}, "whole number"),
        ({"strategy": "near"}, "must be one of"),
    ],
)
def test_what_cannot_start_is_refused(given, expected):
    with pytest.raises(RayrigError, match=expected):
        choose(nodes(4, 4), **given)


@pytest.mark.parametrize(
    ("says", "expected"),
    [(None, "no `java` on PATH"), ('openjdk version "21.0.2"', "is Java 21"), ("no libjli.so", "run: no libjli")],
)
def test_a_java_that_will_not_do(says, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    if says:
        (tmp_path / "java").write_text(f"#!/bin/sh\necho '{says}' >&2\n")
        (tmp_path / "java").chmod(0o755)
    with pytest.raises(RayrigError, match=f"{expected}.*\nInstall Java 17"):
        _java.check()


def test_jars_and_flags_join_the_users_own(tmp_path):
    (tmp_path / "a.jar").touch()
    settings = _java.arranged({"spark.jars": "/b.jar", "spark.executor.extraJavaOptions": "-Dmine"}, "a.jar")
    assert settings["spark.jars"] == f"{tmp_path}/a.jar,/b.jar"
    assert settings["spark.driver.extraClassPath"] == settings["spark.executor.extraClassPath"] == f"{tmp_path}/a.jar"
    assert settings["spark.executor.extraJavaOptions"].endswith("java.sql=ALL-UNNAMED -Dmine")
    with pytest.raises(RayrigError, match=r"spark\.jars\.packages"):
        _java.arranged({}, ["org.postgresql:postgresql:42.7.3"])


def test_deltas_jar_brings_its_settings_beside_the_users_own():
    assert _delta.with_delta({"spark.jars": "/delta/jdbc.jar"}) == {"spark.jars": "/delta/jdbc.jar"}
    own = {"spark.jars": "/delta-spark_2.12-3.3.2.jar", "spark.sql.catalog.spark_catalog": "Mine"}
    extensions = "Mine,io.delta.sql.DeltaSparkSessionExtension"
    for named in ("Mine", extensions):
        assert _delta.with_delta(own | {"spark.sql.extensions": named}) == own | {"spark.sql.extensions": extensions}


def test_each_session_has_a_secret_of_its_own_and_it_is_not_public():
    first, second = (_secrets.separate(_ports.closed({})) for _ in range(2))
    assert first.secret["spark.authenticate.secret"] != second.secret["spark.authenticate.secret"]
    assert first.public == second.public
    assert (first.public["spark.authenticate"], first.public["spark.ui.enabled"]) == ("true", "false")


def test_a_users_own_setting_opens_that_port_alone():
    settings = _ports.closed({"spark.ui.enabled": "true"})
    assert settings["spark.ui.enabled"] == settings["spark.authenticate"] == "true"
    assert _ports.closed({"spark.authenticate": "false"})["spark.ui.enabled"] == "false"


def test_the_shuffle_service_is_refused_unless_the_login_is_turned_off():
    service = {"spark.shuffle.service.enabled": "True"}
    with pytest.raises(RayrigError, match=r"set spark\.authenticate=false"):
        _ports.closed(service)
    assert not _ports.has_login(_ports.closed(service | {"spark.authenticate": "false"}))
    with pytest.raises(RayrigError, match="works only without"):
        _ports.closed(service | {"spark.authenticate": "true"})


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("spark.hadoop.fs.azure.account.key.lake.dfs.core.windows.net", "x", "storage"),
        ("fs.s3a.secret.key", "x", "storage"),
        ("spark.hadoop.javax.jdo.option.ConnectionPassword", "x", "secret"),
        ("spark.executorEnv.AZURE_STORAGE_KEY", "x", "secret"),
        ("spark.executorEnv.AZURE_STORAGE_CONNECTION_STRING", "x", "secret"),
        ("spark.sql.catalog.db.url", "jdbc:postgresql://host/db?user=me&password=x", "secret"),
        ("spark.mongodb.read.connection.uri", "mongodb://me:x@host/db", "secret"),
        ("spark.network.crypto.keyLength", "256", "public"),
        ("spark.jars", "abfss://jars@lake.dfs.core.windows.net/a.jar", "public"),
        ("spark.driver.extraJavaOptions", "-Dsort.key=name", "public"),
    ],
)
def test_settings_that_hold_secrets_are_kept_off_command_lines(name, value, kind):
    found = _secrets.separate({name: value})._asdict()
    assert {field: [*settings.values()] for field, settings in found.items() if settings} == {kind: [value]}


def test_a_password_that_java_needs_at_launch_is_refused_without_repeating_it():
    with pytest.raises(RayrigError, match=r"spark-defaults\.conf") as refusal:
        _secrets.separate({"spark.jars.repositories": "https://me:hunter2@host/maven"})
    assert "hunter2" not in str(refusal.value)


def test_scratch_folders_are_private_and_only_they_are_removed(tmp_path):
    scratch = tmp_path / "disk" / "session"
    folders = _folders.Folders(tmp_path / "home", "secret", [scratch])
    assert folders.check() is None
    assert scratch.stat().st_mode & 0o777 == 0o700
    folders.remove()
    assert [*tmp_path.rglob("*")] == [tmp_path / "disk"]


def test_the_secret_is_not_put_where_someone_has_left_a_link(tmp_path):
    (tmp_path / "theirs").mkdir(0o700)
    (tmp_path / "home").symlink_to("theirs")
    assert "not a private folder" in _folders.Folders(tmp_path / "home", "secret").check()[0]
    assert not [*(tmp_path / "theirs").iterdir()]


def test_scratch_folders_from_the_environment_must_be_private(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", f"{tmp_path},/tmp")
    assert _folders.Folders(tmp_path / "home", "secret").check()[0].endswith("scratch files in /tmp")
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    assert _folders.Folders(tmp_path / "home", "secret").check() is None
