import socket

import pytest

from rayrig import RayrigError
from rayrig._host import records
from rayrig._launchers import clusters

# Users have stored this; it must open in every later release.
VERSION_1 = """{"version": 1, "name": "lab", "state": "running", "provider": "ssh", "created_at": 1.5, "nodes": 2,
"host": "HOST", "route": {"launcher": "here", "start_agent": ["python"]}, "ray_address": "127.0.0.1:2",
"contact": {"addresses": ["127.0.0.1"], "ports": [PORT], "key": "k", "secret": "s3cret"}}"""


def store(text, name="lab"):
    path = records.folder_of(name) / "record.json"
    path.parent.mkdir(parents=True)
    path.write_text(text.replace("PORT", "1"))
    return path


def test_version_1_opens_whole():
    store(VERSION_1)
    record = records.load("lab")
    assert (record.nodes, record.route.start_agent, record.contact.secret) == (2, ("python",), "s3cret")
    assert "s3cret" not in repr(record)


def test_a_cluster_that_is_gone_is_ended_and_loses_its_secret():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        path = store(VERSION_1.replace("HOST", socket.gethostname()).replace("PORT", str(closed.getsockname()[1])))
        assert clusters.known() == []
    assert "s3cret" not in path.read_text()


def test_one_on_a_host_out_of_reach_is_kept_until_forced():
    store(VERSION_1)
    (seen,) = clusters.known()
    assert seen.state == "unreachable"
    with pytest.raises(RayrigError, match="--force"):
        clusters.stop(seen.record)
    clusters.stop(seen.record, force=True)
    assert clusters.known() == []


@pytest.mark.parametrize(
    ("text", "said"),
    [('{"version": 2}', "newer rayrig"), ("{", "not a readable"), ("[" * 99999, "not a readable")],
    ids=range(3),
)
def test_a_bad_record_is_named_and_hides_no_other(text, said):
    store(text, "bad")
    store(VERSION_1)
    (good,), (problem,) = records.load_all()
    assert good.name == "lab"
    assert said in str(problem)


def test_a_name_cannot_leave_the_store():
    with pytest.raises(RayrigError, match="not a cluster's name"):
        records.load("../other")
