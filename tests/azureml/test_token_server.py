"""Who gets a cluster's token."""

import asyncio
import socket

import pytest
from azureml.standin.jobs import Job
from msgspec.structs import replace

from rayrig import RayrigError
from rayrig._base.settings import Settings
from rayrig._providers.azureml import token_server
from rayrig._providers.azureml.keys import KeyPair
from rayrig._providers.azureml.tracking import Tracking
from rayrig._run.record import Contact

INVITATION = token_server.Invitation(contact=Contact(addresses=("head",), ports=(1,), key="key", secret="token"))


@pytest.fixture
def server(azure):
    for name, nodes in (("ours", 40), ("another", 1)):
        definition = {"resources": {"instanceCount": nodes}, "tags": {}}
        azure.jobs[name] = Job(name, definition, azure.switches, azure.folder / name)
    opened = token_server.TokenServer(KeyPair(), Settings(interface="lo"))
    with opened.listener:
        yield opened


def calls(azure, server, credentials, notice=None, seconds=60):
    async def all_calls():
        serving = asyncio.create_task(server.serve(INVITATION, Tracking(azure.tracking_uri, "ours", "")))
        try:
            calling = (
                token_server.call(lambda: notice or server.notice, it, {"a": "b"}, seconds) for it in credentials
            )
            return await asyncio.gather(*calling)
        finally:
            serving.cancel()

    return asyncio.run(all_calls())


def test_all_nodes_get_it_through_one_tag_despite_throttling_and_a_silent_caller(azure, server, either_way):
    azure.faults = [("POST", "set-tag", status) for status in (429, 503)]
    with socket.create_connection(("127.0.0.1", server.notice.token_port)) as stranger:
        stranger.sendall(b"GET / HTTP/1.1\r\n")
        assert calls(azure, server, azure.jobs["ours"].tokens) == [INVITATION] * 40
        assert len(stranger.makefile("rb").read()) <= 40  # the greeting, and then the end
    assert server.mounts == {"a": "b"}
    assert {key for _, key, _ in azure.jobs["ours"].tag_history} == {"rayrig.admitted"}


def test_a_node_of_another_job_does_not(azure, server):
    with pytest.raises(RayrigError, match="we were not let in"):
        calls(azure, server, azure.jobs["another"].tokens, seconds=0.5)
    assert server.mounts is None


def test_a_token_server_without_the_announced_key_never_learns_a_nodes_credential(azure, server):
    expected = replace(server.notice, public_key=KeyPair().public)
    with pytest.raises(RayrigError, match="we were not let in"):
        calls(azure, server, azure.jobs["ours"].tokens[:1], expected, seconds=0.5)
    assert not azure.requests
