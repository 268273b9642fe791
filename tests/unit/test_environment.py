import py_compile

import pytest

from rayrig._adapter import environment


@pytest.mark.parametrize(("compiled", "is_redirected"), [(False, True), (True, False)])
def test_a_ray_that_cannot_cache_its_bytecode_gets_a_cache(tmp_path, monkeypatch, compiled, is_redirected):
    (tmp_path / "__init__.py").touch()
    if compiled:
        py_compile.compile(str(tmp_path / "__init__.py"))
    monkeypatch.setattr(environment, "ray_folder", lambda: tmp_path)
    changes = environment.for_import({"PYTHONDONTWRITEBYTECODE": "1"}, tmp_path, nodes=1, loopback=True)
    assert changes.get("PYTHONPYCACHEPREFIX") == (str(tmp_path / ".cache/rayrig/bytecode") if is_redirected else None)
    assert ("PYTHONDONTWRITEBYTECODE" in changes) == is_redirected


def test_large_clusters_report_less_often_unless_the_user_has_chosen(tmp_path):
    def periods(nodes, **environ):
        changes = environment.for_import(environ, tmp_path, nodes=nodes, loopback=False)
        return changes.get("RAY_raylet_report_resources_period_milliseconds"), changes.get("RAY_health_check_period_ms")

    assert periods(99) == (None, None)
    assert periods(400, RAY_health_check_period_ms="7") == ("400", "7")


def test_proxies_are_bypassed_for_the_cluster_alone():
    assert environment.bypassing_proxies({}, "10.0.0.1") == {}
    changes = environment.bypassing_proxies({"HTTP_PROXY": "x", "no_proxy": "mine"}, "10.0.0.1")
    assert changes["NO_PROXY"] == changes["no_proxy"] == "mine,localhost,127.0.0.1,10.0.0.1"
