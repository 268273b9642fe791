"""Who gets a cluster's token."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from azureml.standin.jobs import Job
from msgspec.structs import replace

from rayrig import RayrigError
from rayrig._launchers.azureml import desk
from rayrig._launchers.azureml.keys import KeyPair
from rayrig._launchers.azureml.tracking import Tracking
from rayrig._model.record import Contact
from rayrig._settings import Settings

INVITATION = desk.Invitation(contact=Contact(addresses=("head",), ports=(1,), key="key", secret="token"))


@pytest.fixture
def reception(azure):
    for name, nodes in (("ours", 40), ("another", 1)):
        definition = {"resources": {"instanceCount": nodes}, "tags": {}}
        azure.jobs[name] = Job(name, definition, azure.switches, azure.folder / name)
    with contextlib.closing(desk.Desk(KeyPair(), Settings(interface="lo"))) as opened:
        yield opened


def calls(azure, reception, credentials, notice=None, seconds=60):
    with ThreadPoolExecutor(len(credentials)) as pool:
        answers = [
            pool.submit(desk.call, lambda: notice or reception.notice, it, desk.Arrival(rank=rank, host="n"), seconds)
            for rank, it in enumerate(credentials)
        ]
        while not all(answer.done() for answer in answers):
            reception.serve(INVITATION, Tracking(azure.tracking_uri, "ours", ""), len(credentials), 0.1)
    reception.close()
    return [answer.result() for answer in answers]


def test_all_nodes_get_it_through_one_tag_despite_throttling_and_a_silent_caller(azure, reception, either_way):
    azure.faults = [("POST", "set-tag", status) for status in (429, 503)]
    with socket.create_connection(("127.0.0.1", reception.notice.desk_port)) as stranger:
        stranger.sendall(b"GET / HTTP/1.1\r\n")
        assert calls(azure, reception, azure.jobs["ours"].tokens) == [INVITATION] * 40
        assert stranger.recv(1) == b""
    assert sorted(reception.arrived) == list(range(40))
    assert {key for _, key, _ in azure.jobs["ours"].tag_history} == {"rayrig.admitted"}


def test_a_node_of_another_job_does_not(azure, reception):
    with pytest.raises(RayrigError, match="we were not let in"):
        calls(azure, reception, azure.jobs["another"].tokens, seconds=0.5)
    assert not reception.arrived


def test_a_desk_without_the_announced_key_never_learns_a_nodes_credential(azure, reception):
    expected = replace(reception.notice, public_key=KeyPair().public)
    with pytest.raises(RayrigError, match="we were not let in"):
        calls(azure, reception, azure.jobs["ours"].tokens[:1], expected, seconds=0.5)
    assert not azure.requests
