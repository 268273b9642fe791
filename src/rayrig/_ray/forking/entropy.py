"""Before 2.61, Ray seeds its generator of ids at the first use only. Forks of a process that has used it draw alike."""

import contextlib
import os
from collections.abc import Iterator
from types import SimpleNamespace


@contextlib.contextmanager
def left_unseeded() -> Iterator[None]:
    """An import would use it for the id of each actor class."""
    import ray.actor
    from ray._raylet import ActorClassID

    size = len(ActorClassID.nil().binary())
    vars(ray.actor)["ActorClassID"] = SimpleNamespace(from_random=lambda: ActorClassID(os.urandom(size)))
    try:
        yield
    finally:
        vars(ray.actor)["ActorClassID"] = ActorClassID


def is_seeded() -> bool:
    return _drawn_by_a_fork() == _drawn_by_a_fork()


def _drawn_by_a_fork() -> bytes:
    from ray._raylet import ActorClassID

    ours, theirs = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.write(theirs, ActorClassID.from_random().binary())
        finally:
            os._exit(0)
    os.close(theirs)
    with open(ours, "rb") as drawn:
        os.waitpid(pid, 0)
        return drawn.read()
