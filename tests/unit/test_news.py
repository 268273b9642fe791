"""Which output counts as progress."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrig._agent.process.news import News

BAR = "training:  20%|██  | {step}/500 [00:{clock:02}<01:1{clock}, 1{clock}.5it/s]"
REDRAWN = [
    "\r" + BAR,
    BAR + "\r",
    "\x1b[36m(Worker pid=7)\x1b[0m " + BAR + "\n",
    "(Worker pid=7) \r" + BAR + "\x1b[32m [repeated {clock}x across cluster]\x1b[0m\n",
    "\x1b[2K\x1b[1A{spinner} step {step}\n{clock} seconds so far\n",
    "\r{spinner} waiting for batch {step}, {clock}s",
    "\rshard 0: 10%|" + "█" * 300 + "| {step}/5000\rshard 1: 20%|█| 7/5000",
]


def pieces_with_news(template, steps):
    news = News()
    for clock, step in enumerate(steps):
        news.read(template.format(clock=clock, step=step, spinner="|/-\\"[clock % 4]).encode())
    return news.pieces


@pytest.mark.parametrize("template", REDRAWN)
def test_a_redrawn_line_is_news_only_when_its_count_moves(template):
    assert pieces_with_news(template, [1] * 9) == 1
    assert pieces_with_news(template, [1, 2, 3] * 3) == 9  # as in several epochs


def test_ray_datas_report_is_news_only_with_new_figures():
    report = "2027-01-04 01:05:{clock:02},387 INFO logging_progress.py:225 -- Tasks: %s; Queued blocks: {step}\n"
    assert [pieces_with_news(report % 1 + report % 2, steps) for steps in ([1] * 9, range(9))] == [1, 9]


@pytest.mark.parametrize("template", ["step done\n", "epoch done in {clock}s\r\n", "."])
def test_plain_output_is_always_news(template):
    assert pieces_with_news(template, [1] * 9) == 9


def test_a_start_that_prints_the_same_again_has_got_nowhere():
    news, found = News(), []
    for attempt, more in enumerate(["", "", "step 1\n"]):
        news.begin_attempt()
        news.read(f"2027-01-04 01:0{attempt}:26,387 (W pid=5{attempt}) loaded in {attempt}.5 s\n{more}".encode())
        found.append(news.is_unlike_earlier_attempts)
    assert found == [True, False, True]


@given(st.lists(st.binary() | st.sampled_from([b"\r", b"\n", b"\x1b[A", b"1%|"])).map(b"".join))
def test_whatever_is_only_drawn_again_is_no_news(data):
    news, line = News(), b"\r" + data.replace(b"\r", b"").replace(b"\n", b"").replace(b"\x08", b"")
    news.read(line)
    before = news.pieces
    news.read(line)
    assert news.pieces == before
