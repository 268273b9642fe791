"""A real head with 100 and with 1,000 simulated members of 8 GPUs each, on loopback."""

import asyncio
import subprocess
import sys
import time
from pathlib import Path

import psutil

from rayrig._agent.node.sampler import Sampler
from rayrig._base.host.limits import raise_soft_limits
from rayrig._base.model.placement import Placement
from rayrig._base.model.ray_config import NodeSize
from rayrig._base.settings import Settings
from rayrig._gpus.pretend import rehearse
from rayrig._ray import interpreter
from rayrig._ray.environment import versions
from rayrig._run import records
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.launch import Launch
from rayrig._transport.stdio.messages import Listening, Ready, parse_event
from rayrig._transport.tcp.dial import dial
from rayrig._transport.tcp.messages import AskStatus, Join, Report, Stop, Up

WATCHED_SECONDS = 10
VERSIONS = versions(interpreter.ours())
SIZE = NodeSize(cpus=56, memory=1 << 38, object_store=1 << 36, gpus=rehearse("mi250x:8").gpus)


async def member(rank, contact, reports):
    channel = await dial(contact, 60)
    channel.send(Join(host=f"n{rank}", machine=f"n{rank}", rank=rank, versions=VERSIONS))
    start = await channel.receive()
    channel.send(Up(f"id{rank}", start.ray_address, reports.latest))
    return channel


async def next_event(head, kind):
    while not isinstance(event := parse_event(await asyncio.to_thread(head.stdout.readline)), kind):
        pass
    return event


async def measure(members):
    head = subprocess.Popen(
        [sys.executable, "-m", "rayrig._agent"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    )
    launch, placement = Launch.new(Settings()), Placement(size=members + 1, loopback=True)
    head.stdin.write(
        f"{AgentSpec.of(launch, placement=placement, record=records.new(launch, 'local')).encode()}\n".encode()
    )
    contact = (await next_event(head, Listening)).contact
    (agent,) = psutil.Process(head.pid).children()
    reports = Sampler("n", "127.0.0.1", SIZE, Path("/nonexistent"))

    def cpu():
        return sum(agent.cpu_times()[:2])

    start, before = time.monotonic(), cpu()
    channels = await asyncio.gather(*(member(rank + 1, contact, reports) for rank in range(members)))
    met = time.monotonic() - start
    await next_event(head, Ready)
    meeting_cpu, before = cpu() - before, cpu()
    beating = asyncio.create_task(reports.run(lambda status: [channel.send(Report(status)) for channel in channels]))
    await asyncio.sleep(WATCHED_SECONDS)
    share = (cpu() - before) / WATCHED_SECONDS
    beating.cancel()
    client, start = await dial(contact, 60), time.monotonic()
    client.send(AskStatus())
    assert len((await client.receive()).status.nodes) == members + 1
    print(
        f"  {members:5} members: met in {met:.2f} s for {meeting_cpu:.2f} CPU s of the head's; reports take "
        f"{share:.1%} of a core; status in {time.monotonic() - start:.3f} s; {agent.memory_info().rss / 1e6:.0f} MB",
        flush=True,
    )
    client.send(Stop())
    for channel in channels:
        channel.close()
    await asyncio.to_thread(head.communicate)


raise_soft_limits()
for members in (100, 1000):
    asyncio.run(measure(members))
