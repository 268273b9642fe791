"""What the head makes of its ranks' reports."""

import queue
import random
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrig._agent.node.stacks import of_interest
from rayrig._agent.policy.ranks import HUNG_AFTER, Ranks
from rayrig._base.model.frames import Frame
from rayrig._base.model.ranks import Collective, Rank, RankError
from rayrig._base.model.stacks import Stack
from rayrig._base.model.status import NodeStatus
from rayrig._ray.hooks.movement import Movement

NODE = NodeStatus(host="a", address="", cpus=1, memory=1)
WORLD = Collective(group="0", name="all_reduce", number=7)
LOADING = (Frame("/work/train.py", 12, "load_batch"), Frame("/v/lib/python3.11/site-packages/PIL/Image.py", 9, "open"))


def rank(number, world="w", **fields):
    return Rank(world=world, rank=number, size=4, pid=ord(world) * 10 + number, gpus=(number,), **fields)


def standstills(*reported, seconds=HUNG_AFTER + 20):
    ranks = Ranks()
    ranks.hear("a", reported)
    return ranks, [it for now in range(seconds) for it in ranks.tick(now)]


def test_the_rank_that_others_wait_for_is_named_once_with_its_own_frame():
    waiting = [rank(it, awaits=(WORLD,)) for it in (0, 1, 3)]
    ranks, (found,) = standstills(*waiting, rank(2), rank(0, "x"), rank(1, "x"))
    text, _ = found.told([Stack(host="a", pid=rank(2).pid, name="", is_worker=True, threads=(LOADING,))])
    assert text.startswith("rank 2 (a, GPU 2) has not entered all_reduce 7; 3 ranks have waited")
    assert text.endswith("It is in load_batch, train.py:12")
    assert [it.state for it in ranks.shown_in(NODE).ranks if it.rank == 2] == ["awaited"]
    assert not standstills(*waiting, rank(2), seconds=HUNG_AFTER)[1]


@given(st.permutations(range(4)))
def test_a_chain_of_groups_is_followed_to_its_end(order):
    culprit, partner, *others = order
    pair = Collective(group="1", name="all_gather", number=3, members=(culprit, partner))
    _, (found,) = standstills(
        rank(culprit), rank(partner, awaits=(pair,)), *(rank(it, awaits=(WORLD,)) for it in others)
    )
    assert [it.rank.rank for it in found.awaited] == [culprit]


def test_if_all_have_entered_no_rank_is_blamed():
    _, (found,) = standstills(*(rank(it, awaits=(WORLD,)) for it in range(4)))
    assert "which all have entered" in found.told(())[0]


def test_a_suspended_job_has_not_waited():
    ranks = Ranks()
    ranks.hear("a", [rank(0, awaits=(WORLD,)), rank(1)])
    assert not ranks.tick(0) + ranks.tick(3600)


def ever_slow(share_of, size, seconds):
    """`share_of` says how much of the time a rank waits in that second."""
    ranks, chance, waits, flagged = Ranks(), random.Random(1), [0] * size, set()
    for now in range(seconds):
        waits = [
            so_far + sum(chance.random() < share_of(it, now) for _ in range(10)) for it, so_far in enumerate(waits)
        ]
        ranks.hear("a", [rank(it, collectives=now, looks=10 * now + 10, waits=waits[it]) for it in range(size)])
        ranks.tick(now)
        flagged |= {it.rank for it in ranks.shown_in(NODE).ranks if it.state == "slow"}
    return flagged


@pytest.mark.parametrize(
    ("share_of", "slow"),
    [
        (lambda it, now: 0.02 if it == 5 else 0.15, {5}),
        (lambda it, now: 0.05 if it < 16 else 0.5, set(range(16))),
        (lambda it, now: 0.1, set()),
        (lambda it, now: 0.5, set()),
        (lambda it, now: 0.02 if it == 0 or not 100 < now < 115 else 1, set()),  # one save
    ],
)
def test_only_a_rank_that_is_steadily_late_is_slow(share_of, slow):
    assert ever_slow(share_of, 32, 300) == slow


def error(at, text="ValueError: no", is_echo=False):
    return RankError(at=at, text=text, frames=LOADING, is_echo=is_echo)


@pytest.mark.parametrize(
    ("reported", "said"),
    [
        (
            [rank(0, error=error(99, is_echo=True)), rank(1, error=error(99.2)), rank(2, error=error(99.4))],
            "rank 1 (GPU 1) failed first, in load_batch, train.py:12: ValueError: no",
        ),
        (
            [rank(0, error=error(99.1, is_echo=True), gone_at=99.2), rank(1, gone_at=99.2), rank(2, gone_at=99)],
            "rank 2 (GPU 2) failed first: its process died",
        ),
        ([rank(0, gone_at=99), rank(1, gone_at=99.1)], None),  # the driver has ended them, and then failed
        ([rank(0, error=error(100.2, is_echo=True)), rank(1, gone_at=100.1)], None),  # its failure has ended them
        ([rank(0, error=error(-5000)), rank(1)], None),
        ([rank(0, awaits=(WORLD,), gone_at=90), rank(1, gone_at=99)], None),
        ([rank(0, error=error(90, is_echo=True), gone_at=99), rank(1, gone_at=99.1)], None),
    ],
)
def test_the_first_failure_is_told_from_its_echoes(reported, said):
    ranks = Ranks()
    ranks.hear("a", reported)
    assert ranks.first_to_fail(100) == (said and ("a", said))


def test_code_under_a_folder_named_rayrig_or_ray_is_the_users():
    own = [Frame("/h/.local/state/rayrig/snapshots/1/work/p/a.py", 1, "f"), Frame("/tmp/r/ray/session/w/b.py", 2, "g")]
    assert of_interest([[Frame("/v/lib/python3.11/site-packages/ray/x.py", 3, "main"), *own]]) == (tuple(own),)


@pytest.mark.parametrize(("file", "counts"), [("/torch/nn/module.py", True), ("heartbeat.py", False)])
def test_only_a_thread_that_does_the_work_counts_as_moving(file, counts):
    names = {}
    exec(compile("def run(step):\n while step():\n  step()\n  step()", file, "exec"), names)
    arrived, may_go, movement, moves = threading.Semaphore(0), queue.SimpleQueue(), Movement(), []
    threading.Thread(target=names["run"], args=[lambda: arrived.release() or may_go.get()], daemon=True).start()
    for goes_on in [True] * 9 + [False]:
        assert arrived.acquire(timeout=60)
        moves.append(movement.look())
        may_go.put(goes_on)
    assert any(moves) == counts
