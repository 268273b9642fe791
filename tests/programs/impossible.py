"""impossible.py CASE: ask for what no node has. The first cases then wait for it for ever; the others do not."""

import asyncio
import sys
import time

import ray
from ray.util import get_placement_group, placement_group

LONGER_THAN_THE_WATCHDOG = 20


@ray.remote(num_cpus=0)
def task(then=lambda: None, *arguments):
    return then()


@ray.remote(num_gpus=99)
class Huge:
    def call(self):
        pass


def unknown_type():
    ray.get(task.options(num_gpus=1, accelerator_type="H100").remote())


def an_actor_through_a_task():
    ray.get(task.remote(lambda: ray.get(Huge.remote().call.remote())))


def a_task_that_needs_it():
    ray.wait([task.remote(print, task.options(num_gpus=98).remote())])


def another_programs_group():
    ray.get(get_placement_group("left").ready())


def a_trial():
    from ray import tune

    tune.Tuner(tune.with_resources(lambda _: None, {"gpu": 97})).fit()


def an_await():
    async def main():
        await task.options(num_gpus=94).remote()

    sys.modules["rayrig._ray.hooks.waits"].PATIENCE = 0  # else it takes a minute
    asyncio.run(main())


def leave_a_group():
    placement_group([{"GPU": 96}], name="left", lifetime="detached")


def give_up():
    _, (waiting,) = ray.wait([task.options(num_gpus=95).remote()], timeout=LONGER_THAN_THE_WATCHDOG)
    ray.cancel(waiting)


def leave_an_actor_unused():
    unused = Huge.remote()
    ray.get(task.remote(lambda: time.sleep(LONGER_THAN_THE_WATCHDOG)))
    ray.kill(unused)


ray.init(namespace="all")
globals()[sys.argv[1]]()
