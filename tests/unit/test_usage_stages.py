"""The hours of a run by stage, and of many runs by account."""

from types import SimpleNamespace

import pytest
from programs.usage_made_up import START, gpu, node

from rayrig._agent.head import accounting
from rayrig._run import records, sample_file
from rayrig._run.outcome import Outcome
from rayrig._run.record import ClusterRecord
from rayrig._usage import history, page, totals

HOUR = 3600


def test_a_hang_is_never_busy_and_the_report_tells_the_story(monkeypatch):
    records.save(ClusterRecord(name="run", state="ended", provider="local", created_at=START))
    account, now = accounting.Accounting("run", START), [START]
    monkeypatch.setattr(accounting, "steady_time", lambda: now[0])
    account.command, nodes = ("python", "<train>.py"), [node("a", gpu(0, "W", 100), gpu(1, "W", 100))]

    def begin(after, **options):
        now[0] += after * HOUR
        account.begin_attempt(lambda: SimpleNamespace(nodes=nodes), **options)

    def pass_time(hours):
        for _ in range(hours * 2):
            now[0] += HOUR / 2
            account.count(nodes, now[0])
            while account._file._waiting.qsize():
                account._file._thread.join(0.001)

    begin(1, is_the_first=True)
    pass_time(5)
    account.note_hung([("a", 0, HOUR)])
    pass_time(1)
    account.note_stall(2 * HOUR)
    account.stop_attempt(Outcome(125, "stalled"))
    begin(0.5, is_the_first=False)
    pass_time(2)
    line = account.close(Outcome(0, "finished"))
    assert "19.0 held" in line and "15.0 busy" in line
    assert "2.00 starting, 12.0 working, 4.00 hung, 1.00 between attempts" in line
    report = history.load(sample_file.path_of("run"))
    assert history.summarize(report)["restarts"] == [{"at": START + 7 * HOUR, "after": "stalled, status 125"}]
    assert (report.hours.busy, report.hours.hung, report.hours.working) == pytest.approx((15, 4, 12))
    assert all(it in page.render(report) for it in ("&lt;train&gt;.py", "Outcome: finished", "Attempt 1 was cut short"))


def run(name, account, held, started_at=100, **hours):
    attempt = {"gpu_hours": held, "started_at": started_at, "ended_at": 200, "reason": "finished"}
    known = hours and {"held": held, **hours}
    return {"name": name, "account": account, "cluster": None, "gpu_hours": held, "hours": known, "attempts": [attempt]}


def test_usage_puts_the_worst_waste_first_and_takes_nothing_unknown_for_waste():
    runs = [
        run("big", "a", 100, measured=100, busy=95),
        run("big.20270101-120000-001", "a", 10, started_at=0, measured=10, busy=10),
        run("idle", "b", 20, measured=20, busy=2),
        run("unmetered", "c", 30, reserved=29),
        run("old", None, 500),
    ]
    groups = [(key, it.runs, it.gpu_hours.held, it.wasted) for key, it in totals.by("account", runs, 100, 300)]
    assert groups == [("b", 1, 20, 18), ("a", 2, 105, 5), ("c", 1, 30, 1), (None, 1, 500, 0)]
    assert dict(totals.by("name", runs, 0, 300))["big"].gpu_hours.held == 110
    assert not totals.by("name", runs, 201, 300)


def test_a_cluster_that_never_came_up_has_held_its_gpus(monkeypatch):
    monkeypatch.setattr(accounting, "steady_time", lambda: START + HOUR / 2)
    (account := accounting.Accounting("run", START)).note_waiting(8)
    assert (account.held_in_attempt, account.hours().starting) == (4, 4)
