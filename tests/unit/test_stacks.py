"""What is read from py-spy and from a process's own dump, and how it is shown."""

from hypothesis import given
from hypothesis import strategies as st

from rayrig._agent.node import stacks
from rayrig._base.model.stacks import Frame, Stack, grouped


@given(st.text() | st.lists(st.sampled_from(["Thread 0x1", "\n", '  File "a", line 1 in b\n', "[{}]"])).map(" ".join))
def test_no_text_breaks_a_parser(text):
    for threads in (stacks.parse_spy(text), stacks.parse_dump(text)):
        assert all(isinstance(frame, Frame) for thread in stacks.of_interest(threads) for frame in thread)


def test_a_thousand_ranks_fit_on_a_screen_and_their_text_stays_text():
    def stack(pid, function):
        return Stack(host="n", pid=pid, name="Rank", is_worker=True, threads=((Frame("t.py", 1, function),),))

    view = grouped([*(stack(pid, "all_reduce") for pid in range(999)), stack(999, "load\x1b[2J")], [], ["n9"])
    lines = view.splitlines()
    assert lines[:3] == ["no answer from n9", "1 worker, here:", "  n pid 999 Rank"] and lines[3].endswith(
        r"load\x1b[2J"
    )
    assert lines[4] == "999 workers, here:" and len(lines) < 20
