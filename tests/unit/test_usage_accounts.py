"""The accounting's arithmetic, the sample file, and reading it back."""

import json
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from programs.usage_made_up import START, gpu, node, record, sweep_at

from rayrig._agent.head import accounting as accounts
from rayrig._base.errors import RayrigError
from rayrig._base.model.node import Demand
from rayrig._base.model.samples import format_hours
from rayrig._run import records, sample_file
from rayrig._usage import history, page

MIXED = node("a", gpu(0, "Good", 75), gpu(1, "Half", 10, fraction=0.5), gpu(2, None, 40), gpu(3), unclaimed=0.5)


@pytest.fixture
def samples():
    record("run", 3600, lambda _: [MIXED], step=360)
    return sample_file.path_of("run")


def test_the_last_line_and_the_report_agree_with_sums_by_hand():
    line = record("run", 7200, lambda _: [MIXED], step=30)
    assert line == "GPU-hours: 8.00 held, 4.00 reserved (50%), 2.50 busy (31%); 8.00 working; see `rayrig report run`"
    report = history.summarize(history.load(history.locate(None)))
    parts = {"used": 1.7, "idle": 1.3, "unmeasured": 0, "unclaimed": 1, "unreserved": 4}
    assert report["breakdown"] == pytest.approx(parts)
    assert [(it["holder"], round(it["idle"], 3)) for it in report["holders"]] == [
        ("actor Half", 0.8),
        ("actor Good", 0.5),
    ]


def test_unknown_is_not_zero():
    assert "busy unknown" in record("blind", 60, lambda _: [node("a", gpu(0, "A", None))])
    assert "0.500 busy (of 1.00 measured)" in record(
        "half", 3600, lambda _: [node("a", gpu(0, "A", 50), gpu(1, "B", None))], 60
    )
    assert history.load(history.locate("blind")).breakdown["idle"] == 0


def test_a_run_without_gpus_says_nothing_and_leaves_nothing():
    assert record("plain", 10, lambda _: [node("a")]) is None
    with pytest.raises(RayrigError, match="has left no samples"):
        history.locate("plain")


def test_a_node_counts_only_while_it_is_there():
    record("run", 3600, lambda done: [node("a", gpu()), *([node("b", gpu())] if 0.25 < done < 0.5 else [])], step=20)
    run = history.load(history.locate("run"))
    assert [timeline.total.held for timeline in run.timelines] == pytest.approx([3600, 900])
    assert [bool(column.held) for column in run.timelines[1].columns[50::100]] == [False, True, False, False]


def test_a_week_with_ever_new_names_makes_a_small_file():
    record("week", 7 * 86400, lambda done: [node("a", gpu(0, f"name-{done}", 50))], step=60)
    path = sample_file.path_of("week")
    assert len(path.read_bytes().splitlines()) < 1200
    assert history.load(path).hours.busy == pytest.approx(84)


def test_a_silent_nodes_figures_become_unknown_and_a_lasting_gap_is_unclaimed(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: clock.now, now=0)
    monkeypatch.setattr(accounts, "time", clock)
    member = SimpleNamespace(name="a", status=node("a", gpu(0, "A", 80), gpu(1)), up=SimpleNamespace(node_id="id"))
    accounting = accounts.Accounting("run", START)

    def seen_at(now):
        clock.now = now
        (seen,) = accounting.status("running", [member], Demand(reserved_gpus={"id": 2})).nodes
        return seen.unclaimed, seen.silent, seen.gpus[0].busy_percent

    assert [seen_at(now) for now in (0, 1, 5, 11)] == [(0, False, 80), (0, False, 80), (1, False, 80), (1, True, None)]


def test_a_full_disk_costs_the_samples_and_not_the_last_line():
    records.folder_of("run").mkdir(parents=True)
    sample_file.path_of("run").symlink_to("/dev/full")
    assert record("run", 3600, lambda _: [MIXED], step=360).startswith("GPU-hours: 4.00 held")


def test_a_file_cut_anywhere_after_its_first_period_still_makes_a_report(samples):
    whole = samples.read_bytes()
    first_period = len(b"".join(whole.splitlines(keepends=True)[:3]))
    for size in range(first_period, len(whole) - 1, 97):
        samples.write_bytes(whole[:size])
        run = history.load(samples)
        assert not run.is_complete and run.damaged_lines <= 1
        assert run.hours.reserved == pytest.approx(run.hours.held / 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_as_an_editor_saves_it_reads_the_same(samples, encoding):
    before = history.summarize(history.load(samples))
    samples.write_bytes(("\r\n" + samples.read_text().replace("\n", "\r\n\r\n")).encode(encoding))
    assert history.summarize(history.load(samples)) == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "not a sample file"),
        (b"[" * 100_000, "not a sample file"),
        (b"x" * (5 << 20), "line of over 4 MiB"),
        (b'{"line":"rayrig-samples","version":2,"name":"renamed"}', "newer rayrig"),
        (b'{"line":"rayrig-samples","version":1,"cluster":"a"}', "no samples yet"),
    ],
    ids=range(5),
)
def test_other_files_are_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "file").write_bytes(text)
    with pytest.raises(RayrigError, match=cause):
        history.load(tmp_path / "file")


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(place=st.integers(0, 2000), junk=st.sampled_from([b"0", b"9e9", b"-", b"1e-320,", b"\xff", b"\n", b"]", b'"']))
def test_damage_gives_a_page_or_a_clear_error(samples, tmp_path, place, junk):
    whole = samples.read_bytes()
    (tmp_path / "damaged").write_bytes(whole[:place] + junk + whole[place:])
    try:
        assert "Each GPU over time" in page.render(history.load(tmp_path / "damaged"))
    except RayrigError as error:
        assert "damaged" in str(error)


def test_the_command_takes_a_name_a_file_or_nothing_and_spares_the_samples(tmp_path):
    def report(*arguments):
        return subprocess.run(["rayrig", "report", *arguments], capture_output=True, text=True, check=False)

    assert "no run with GPUs is recorded" in report().stderr
    record("run", 600, lambda done: sweep_at(done, 1), step=10)
    path = sample_file.path_of("run")
    assert report(path, "-o", "page.html").stdout == "page.html\n"
    assert "is the sample file itself" in report("-o", path).stderr
    assert json.loads(report("run", "--json").stdout)["gpu_hours"]["held"] == pytest.approx(8 / 6)


def test_hours_have_three_digits_and_no_exponent():
    assert list(map(format_hours, [0, 0.00001234, 0.0421, 7.5, 86016.2])) == [
        "0",
        "0.00001",
        "0.0421",
        "7.50",
        "86,016",
    ]
