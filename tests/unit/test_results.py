"""Which of a job's files are its results, where they may be placed, and how long they are kept."""

import io
import math
import os
import time
from pathlib import Path

import pytest
from support.folders import read, sent_here, write
from support.running import until

from rayrig._remote import snapshots
from rayrig._transport.folder import archive, fetching, patterns, results
from rayrig._transport.folder.results import Written

KEY = "1" * 16


@pytest.fixture
def snapshot():
    return sent_here(write(Path("project").absolute(), {"job.py": "code", "out/old": "old"}), KEY)


@pytest.mark.parametrize(
    ("pattern", "named", "others"),
    [
        ("out", "out out/a/b", "output a/out"),
        ("./out/", "out/a", "a"),
        ("*.csv", "a.csv", "d/a.csv"),
        ("**/*.pt", "a.pt d/e/a.pt", "a.pth"),
        ("run[1]", "run[1] run1/a", "run2"),
        (".", "a d/a", ""),
    ],
)
def test_what_a_pattern_names(pattern, named, others):
    assert [path for path in f"{named} {others}".split() if patterns.names(pattern, path)] == named.split()


def test_results_are_what_the_job_wrote_and_links_that_stay_inside(snapshot):
    write(snapshot, {"out/new": "1", "out/__pycache__/x.pyc": "", "steps/9/model": "2", "unasked": ""})
    (snapshot / "latest").symlink_to(snapshot / "steps/9")
    (snapshot / "out/away").symlink_to("../../..")
    os.mkfifo(snapshot / "out/pipe")
    found = snapshots.results_of(KEY, ["out", "latest/model", "job.py", "missing"])[1]
    written = [(it.name, it.target) for it in found.written]
    assert written == [("latest", "steps/9"), ("out/new", None), ("steps/9/model", None)]
    assert (found.unreadable, found.unmatched, found.others) == (["out/away", "out/pipe"], ["job.py", "missing"], 1)


def test_results_behind_a_link_that_was_sent_and_leads_away_are_missed(tmp_path):
    write(tmp_path / "p", {"out/new": ""})
    for link in ("results", "out/dataset"):
        (tmp_path / "p" / link).symlink_to(tmp_path)
    sent = results.stamps(tmp_path / "p") | {"out/new": "as it was"}
    assert results.find(tmp_path / "p", sent, ["results/model", "out"]).unreadable == ["results"]


@pytest.mark.parametrize(
    ("pattern", "has_changed"),
    [("out", True), ("out/new.pt", True), ("**/*.pt", True), ("out/new.pt/**", True), ("old", False), ("**.pt", False)],
)
def test_in_a_shared_folder_only_what_is_newer_than_the_job_is_its_result(tmp_path, pattern, has_changed):
    began = math.nextafter((write(tmp_path, {"old/last.pt": ""}) / "old/last.pt").stat().st_ctime, math.inf)
    until(
        lambda: (write(tmp_path, {"out/new.pt": "1"}) / "out/new.pt").stat().st_ctime >= began, "the clock's next tick"
    )
    assert results.has_changed_since(tmp_path, pattern, began) == has_changed


def test_a_folder_that_cannot_be_read_hides_no_other_result(snapshot, monkeypatch):
    write(snapshot, {"out/new": "1", "locked/x": "", "out/locked/x": ""})
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "locked")  # root may read anything
    found = snapshots.results_of(KEY, ["out"])[1]
    assert ([it.name for it in found.written], found.unreadable) == (["out/new"], ["out/locked"])


@pytest.mark.parametrize(
    ("since_sent", "ahead", "was_sent", "why_not"),
    [(-60, 0, True, None), (60, 0, True, "newer"), (-60, 9000, True, "newer"), (-60, 0, False, "not sent")],
)
def test_only_a_file_that_was_sent_and_left_alone_is_replaced(tmp_path, since_sent, ahead, was_sent, why_not):
    folder, stage, now = write(tmp_path / "p", {"f": "mine"}), write(tmp_path / "s", {"f": "job's"}), time.time()
    os.utime(folder / "f", (now, now + ahead))
    for far_clock in (-3600, 3600):
        told = fetching.place(Written("f", 5, now + far_clock, was_sent), stage, folder, now - since_sent)
        assert (why_not in told and read(folder) == {"f": "mine"}) if why_not else read(folder) == {"f": "job's"}


@pytest.mark.parametrize(("name", "target"), [("../x", None), ("away/x", None), ("away/d/x", None), ("link", "../x")])
def test_nothing_is_placed_outside_the_folder(tmp_path, name, target):
    folder, stage = write(tmp_path / "home/p", {"f": ""}), write(tmp_path / "stage/s", {"f": "", name: "job's"})
    (folder / "away").symlink_to("..")
    assert "out of the folder" in fetching.place(Written(name, 5, 0, True, target), stage, folder, time.time() + 60)
    assert (os.listdir(folder.parent), sorted(os.listdir(folder))) == (["p"], ["away", "f"])


def test_snapshots_are_kept_by_their_rule_and_results_for_good(snapshot, monkeypatch, capfd):
    monkeypatch.setattr(snapshots, "UNCHANGED_KEPT", 1)
    days = {"running": None, "latest": 1, "unchanged": 2, "results": 29, "old results": 31, "about to start": None}
    keys = {name: f"{place + 2:016}" for place, name in enumerate(days)}
    folders = {name: sent_here(Path("project").absolute(), key) for name, key in keys.items()}
    for name in ("results", "old results"):
        write(folders[name], {"model": ""})
    del keys["about to start"]
    snapshots.forget_old({key: days[name] and time.time() - days[name] * 86400 for name, key in keys.items()})
    assert [name for name, it in folders.items() if not it.exists()] == ["unchanged"]
    assert snapshots.results_of(keys["unchanged"], ["*.pt"])[1] == results.Results(unmatched=["*.pt"])
    assert "the results of 1 job from over 30 days ago" in capfd.readouterr().err


def test_a_file_that_is_saved_anew_as_it_travels_holds_up_no_other(tmp_path):
    class Stream(io.BytesIO):
        def write(self, data):
            os.truncate(folder / "a", 0)
            return super().write(data)

    folder = write(tmp_path / "there", {"a": "x" * (1 << 20), "b": "whole"})
    archive.pack([folder], ["a", "b"], stream := Stream())
    (here := tmp_path / "here").mkdir()
    archive.unpack(io.BytesIO(stream.getvalue()), ["a", "b"], here)
    assert read(here) == {"b": "whole"}
