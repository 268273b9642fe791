"""The head's port, on loopback."""

import asyncio
import contextlib
import os

import pytest
from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.host import network
from rayrig._base.model.placement import Placement
from rayrig._base.settings import Settings
from rayrig._run.agent_spec import AgentSpec
from rayrig._transport.tcp import meeting
from rayrig._transport.tcp.dial import UnreachableError, dial
from rayrig._transport.tcp.messages import AskStatus, Join, Stop

SPEC = AgentSpec(
    role="head", id="1", name="test", settings=Settings(start_timeout=0.3), placement=Placement(loopback=True)
)
JOIN = Join(host="a", machine="a")


async def echo(channel, message):
    while message:
        channel.send(message)
        message = await channel.receive()


async def opened(spec):
    _, contact = await meeting.open_listener(spec, echo)
    await meeting.publish(spec, contact)
    return contact


async def answer(contact, message):
    with contextlib.closing(await dial(contact, 5)) as channel:
        channel.send(message)
        return await channel.receive()


def test_strays_and_oversized_messages_do_no_harm():
    async def scenario():
        contact = await opened(SPEC)
        for junk in (b"GET / HTTP/1.1\r\n" * 9, os.urandom(1 << 20)):
            reader, writer = await asyncio.open_connection(*contact.addresses, *contact.ports)
            writer.write(junk)
            with contextlib.closing(writer), contextlib.suppress(ConnectionError):
                assert len(await reader.read()) <= 40  # the greeting, and then the end
        for junk in (b"\xff\xff\xff\xff", b"\0\0\0\2{}", b"\0\1\0\0" + b"[" * 65536):
            channel = await dial(contact, 5)
            channel.streams[1].write(junk)
            assert await channel.receive() is None
        assert await answer(contact, Stop(3)) == Stop(3)

    asyncio.run(scenario())


@pytest.mark.parametrize("wrong", [{"secret": "guess"}, {"key": "another job"}])
def test_only_the_right_secret_and_key_get_in(wrong):
    async def scenario():
        await dial(replace(await opened(SPEC), **wrong), 5)

    with pytest.raises(UnreachableError, match="not let in"):
        asyncio.run(scenario())


def test_ranks_with_only_an_address_let_in_nobody_who_cannot_read_their_file(tmp_path, monkeypatch):
    placement = Placement(key=f"job {os.getpid()}", rank=0, size=2, loopback=True, head_hint="127.0.0.1")
    spec = replace(SPEC, placement=placement)

    async def scenario():
        contact = await opened(spec)
        (await meeting.find_head(spec)).close()
        guess = meeting.weak_secret(replace(spec, placement=replace(placement, has_own_hosts=True)))
        with pytest.raises(UnreachableError, match="not let in"):
            await answer(replace(contact, secret=guess), JOIN)
        monkeypatch.setenv("HOME", str(tmp_path / "stranger"))
        with pytest.raises(RayrigError, match="set RAYRIG_SECRET"):
            await meeting.find_head(spec)

    asyncio.run(scenario())


def test_on_hosts_of_its_own_a_job_needs_no_secret_but_only_ranks_get_in_while_they_meet():
    placement = Placement(key=f"job {os.getpid()}", rank=0, size=2, loopback=True, head_hint="127.0.0.1")
    spec = replace(SPEC, placement=replace(placement, has_own_hosts=True))

    async def scenario():
        listener, contact = await meeting.open_listener(spec, echo)
        weak = replace(contact, secret=meeting.weak_secret(spec))
        assert (await answer(weak, JOIN), await answer(weak, AskStatus())) == (JOIN, None)
        meeting.close(spec, listener)
        with pytest.raises(UnreachableError):
            await answer(weak, JOIN)

    asyncio.run(scenario())


def test_ranks_meet_through_a_private_file_that_a_restart_does_not_read(tmp_path):
    spec = replace(SPEC, placement=Placement(key="job/0", rank=0, size=2, loopback=True))

    async def scenario():
        await opened(spec)
        (await meeting.find_head(spec)).close()
        await meeting.find_head(replace(spec, placement=replace(spec.placement, key="job/1")))

    with pytest.raises(meeting.RayrigError, match="rank 0 did not leave its address"):
        asyncio.run(scenario())
    assert [path.stat().st_mode & 0o777 for path in tmp_path.rglob("meetings/*")] == [0o600]


def test_a_port_that_was_found_free_is_kept_for_its_server():
    (port,) = network.free_ports(1)
    with pytest.raises(RayrigError, match=f"no port from {port} to {port} is free"):
        network.free_ports(1, (port, port))
    network.listen(network.LOOPBACK, [port]).close()
