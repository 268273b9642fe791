import pytest
from msgspec.structs import replace

from rayrig._ray import environment, interpreter, jobs
from rayrig._ray.hooks import job, this_node

PYTHON = interpreter.ours()


@pytest.mark.parametrize(("compiled", "is_redirected"), [(False, True), (True, False)])
def test_a_ray_that_cannot_cache_its_bytecode_gets_a_cache(tmp_path, compiled, is_redirected):
    python = replace(PYTHON, has_bytecode=compiled)
    changes = environment.for_import({"PYTHONDONTWRITEBYTECODE": "1"}, tmp_path, python, nodes=1, loopback=True)
    assert changes.get("PYTHONPYCACHEPREFIX") == (str(tmp_path / ".cache/rayrig/bytecode") if is_redirected else None)
    assert ("PYTHONDONTWRITEBYTECODE" in changes) == is_redirected


def test_large_clusters_report_less_often_unless_the_user_has_chosen(tmp_path):
    def periods(nodes, **environ):
        changes = environment.for_import(environ, tmp_path, PYTHON, nodes=nodes, loopback=False)
        return changes.get("RAY_raylet_report_resources_period_milliseconds"), changes.get("RAY_health_check_period_ms")

    assert periods(99) == (None, None)
    assert periods(400, RAY_health_check_period_ms="7") == ("400", "7")


def test_proxies_are_bypassed_for_the_cluster_alone():
    assert environment.bypassing_proxies({}, "10.0.0.1") == {}
    changes = environment.bypassing_proxies({"HTTP_PROXY": "x", "no_proxy": "mine"}, "10.0.0.1")
    assert changes["NO_PROXY"] == changes["no_proxy"] == "mine,localhost,127.0.0.1,10.0.0.1"


def test_a_variable_of_rays_that_we_overrule_is_named(tmp_path):
    environ = {"RAY_AUTH_MODE": "disabled", "RAY_USAGE_STATS_ENABLED": "0", "RAY_DEDUP_LOGS": "0"}
    changes = environment.for_import(environ, tmp_path, PYTHON, nodes=1, loopback=True)
    assert [text.split()[0] for text in environment.overruled(environ, changes)] == ["RAY_AUTH_MODE"]


def told(folder="/heads/work", python=PYTHON.path, **environ):
    return {
        "environ": environ,
        "folder": folder,
        "first_folder": "/heads/work",
        "python": python,
        "standing": None,
        "places": [],
    }


def test_another_node_gets_the_drivers_variables_in_its_own_terms(tmp_path):
    (tmp_path / "sub").mkdir()
    entry = told(
        "/heads/work/sub",
        WORD=[None, "a: b"],
        GONE=["1", None],
        HOSTNAME=["head", "renamed"],
        TMPDIR=[None, "/only/on/the/head"],
        TEMP=[None, "0.7"],
        PWD=["/heads/work", "/heads/work/sub"],
        PATH=["/heads/bin", "/heads/work/bin:/heads/bin"],
        PYTHONPATH=[this_node.BOOT, "/heads/work/lib:/heads/workshop"],
    )
    changes, folder, _ = jobs.localized(entry, {"PATH": "/own/bin"}, str(tmp_path), is_head=False)
    assert folder == f"{tmp_path}/sub"
    assert changes == {
        "WORD": "a: b",
        "GONE": None,
        "TEMP": "0.7",
        "PWD": f"{tmp_path}/sub",
        "PATH": f"{tmp_path}/bin:/own/bin",
        "PYTHONPATH": f"{this_node.BOOT}:{tmp_path}/lib:/heads/workshop",
        "_RAYRIG_NODE_PYTHONPATH": None,
    }
    assert jobs.localized(entry, {}, str(tmp_path), is_head=True)[0]["HOSTNAME"] == "renamed"


def test_a_folder_or_python_that_a_node_lacks_is_named(tmp_path):
    changes, folder, _ = jobs.localized(told("/elsewhere", "/no/python"), {}, str(tmp_path), is_head=False)
    assert (folder, list(changes)) == (str(tmp_path), [job.WARNING])
    assert "folder /elsewhere" in changes[job.WARNING] and "Python /no/python" in changes[job.WARNING]
