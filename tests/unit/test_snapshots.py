"""What is sent of a folder, and how the login host makes each job's own copy from what it has already."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.folders import read, sent_here, write

from rayrig._base.settings import Settings
from rayrig._remote import receiving, sending, snapshots, store
from rayrig._transport.folder import listing
from rayrig._transport.folder.fetching import Fetch

NAMES = st.sampled_from(["a", "b", "a/b", "a/c", "b/a/c"])
STEPS = st.tuples(st.sampled_from(["edit", "remove", "send", "send", "job writes", "job removes", "end", "end"]), NAMES)


def key(number):
    return f"{number:016x}"


def put(folder, name, text):
    for above in Path(name).parents:
        if (folder / above).is_file():
            (folder / above).unlink()
    remove(folder, name)
    write(folder, {name: text})


def remove(folder, name):
    if (folder / name).exists():
        shutil.rmtree(folder / name) if (folder / name).is_dir() else (folder / name).unlink()


def tree(folder):
    return {str(it.relative_to(folder)): it.is_file() and it.read_text() for it in folder.rglob("*")}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Its files count as old, so that one which has not been edited need not travel again."""
    monkeypatch.setattr(listing, "_TICK_NANOSECONDS", -(10**9))
    return write(tmp_path / "project", {"job.py": "one", "data/table": "rows"})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(STEPS, min_size=8, max_size=30))
def test_each_job_gets_the_folder_as_it_was_and_keeps_what_it_writes(tmp_path, monkeypatch, project, steps):
    monkeypatch.setattr(snapshots, "LARGE", 5)
    home = Path(tempfile.mkdtemp(dir=tmp_path))
    monkeypatch.setenv("RAYRIG_HOME", str(home / "state"))
    laptop, running, ended, expected, has_results = write(home / "p", {"a": "first"}), [], set(), {}, set()
    for number, (step, name) in enumerate(steps):
        if step == "edit":
            put(laptop, name, "e" * (number + 1))
        elif step == "remove":
            remove(laptop, name)
        elif step == "send":
            running.append(folder := sent_here(laptop, key(number), ended))
            expected[folder] = tree(laptop)
        elif step == "end" and running:
            ended.add(last := running.pop(0).parents[1].name)
            snapshots.share_large_files(last, ended)
        elif running:
            if step == "job removes":
                remove(running[-1], name)
            elif (running[-1] / name).is_file():
                (running[-1] / name).write_text("j" * (number + 40))  # in place, as through a hard link
            else:
                put(running[-1], name, "j" * (number + 40))
            expected[running[-1]] = now = tree(running[-1])
            is_written = any(text and text[0] == "j" for text in now.values())
            has_results.add(running[-1]) if is_written else has_results.discard(running[-1])
        assert all(tree(folder) == expected[folder] for folder in {*running, *has_results})


@pytest.mark.parametrize("has_ended", [False, True])
def test_only_the_edit_travels_and_an_unchanged_snapshot_is_taken_over(project, has_ended):
    first, moved = sent_here(project, key(1)), []
    inode = (first / "data/table").stat().st_ino
    write(first, {"__pycache__/job.cpython-311.pyc": "stale"})
    write(project, {"job.py": "second"})
    second = sent_here(project, key(2), [key(1)] * has_ended, moved)
    assert (read(second), moved) == (read(project), ["job.py"])
    assert ((second / "data/table").stat().st_ino == inode, first.exists()) == (has_ended, not has_ended)


def test_a_large_result_that_was_fetched_is_stored_once(project):
    model = write(sent_here(project, key(1)), {"model": "w" * snapshots.LARGE}) / "model"
    shutil.copy2(model, project)
    ended = {key(1)}
    for number in (2, 3):
        write(sent_here(project, key(number), ended), {"log": ""})
        snapshots.share_large_files(key(number), ended := {*ended, key(number)})
    assert len({it.stat().st_ino for it in store.root("snapshots").rglob("model")}) == 1
    assert [it.name for it in snapshots.results_of(key(3), ["."])[1].written] == ["log"]


def test_a_clusters_folder_follows_the_laptop_and_loses_nothing_of_its_own(project, capfd):
    write(project, {"old": "", "theirs.ipynb": "sent", "ours.ipynb": "sent"})
    folder = write(sent_here(project, key(1)), {"events": "1", "theirs.ipynb": "saved", "ours.ipynb": "saved"})
    (project / "old").unlink()
    write(project, {"job.py": "second", "theirs.ipynb": "early", "ours.ipynb": "late"})
    for name, moment in (("theirs.ipynb", 1), ("ours.ipynb", 2**32)):
        os.utime(project / name, (moment, moment))
    assert sent_here(project, key(1)) == folder
    own = {"events": "1", "theirs.ipynb": "saved", "ours.ipynb.~1~": "saved"}
    assert read(folder) == read(project) | own and capfd.readouterr().err.count(".ipynb") == 3
    assert {it.name for it in snapshots.results_of(key(1), ["."])[1].written} == {"events", "theirs.ipynb"}
    assert [it.name for it in snapshots.results_of(key(1), ["*.~1~"])[1].written] == ["ours.ipynb.~1~"]


def fetch_into(project, folder):
    """As for a cluster that came up before any of the files were made."""
    fetch = Fetch(str(project), ["."], sent_at=0)
    found = snapshots.results_of(key(1), ["."])[1]
    fetch.take(found, "site", lambda _, into: shutil.copytree(folder, into, dirs_exist_ok=True))
    return fetch


@pytest.mark.parametrize("is_edited_since", [False, True])
def test_a_clusters_edit_replaces_the_file_that_a_later_send_has_brought(project, is_edited_since):
    sent_here(project, key(1))
    folder = write(sent_here(write(project, {"notes": "sent"}), key(1)), {"notes": "saved there"})
    write(project, {"notes": "edited"} if is_edited_since else {})
    problems = fetch_into(project, folder).problems
    assert (read(project)["notes"], len(problems)) == (("edited", 1) if is_edited_since else ("saved there", 0))


@pytest.mark.parametrize("name", ["job.py", "made on both"])
def test_an_edit_that_the_cluster_never_had_is_not_replaced(project, name):
    folder = write(sent_here(project, key(1)), {name: "saved there"})
    os.utime(write(project, {name: "early"}) / name, (1, 1))
    sent_here(project, key(1))
    assert ("newer work" in fetch_into(project, folder).problems[0], read(project)[name]) == (True, "early")


def test_a_clusters_result_is_kept_though_it_was_fetched_before_another_replaced_it(project):
    folder = write(sent_here(project, key(1)), {"model": "the cluster's"})
    fetch_into(project, folder)
    os.utime(write(project, {"model": "of another run"}) / "model", (2**32, 2**32))
    assert read(sent_here(project, key(1)))["model.~1~"] == "the cluster's"


def test_what_replaces_the_link_to_a_kept_path_is_kept(project):
    keep = ("last.pt", "out")
    folder = write(sent_here(project, key(1), keep=keep), {"last.pt": "1", "out/old": "1"})
    (folder / "out").unlink()
    (write(folder, {"part": "100", "out/new": "100"}) / "part").replace(folder / "last.pt")
    assert os.listdir(sent_here(project, key(3), keep=keep) / "out") == ["old"]
    assert os.listdir(sent_here(project, key(4), [key(1)], keep=keep) / "out") == ["old"]
    folder = sent_here(project, key(2), [key(1), key(3), key(4)], keep=keep)
    assert ((folder / "last.pt").read_text(), os.listdir(folder / "out")) == ("100", ["new"])
    assert read(snapshots.kept_folder(key(2)))["out.~1~/old"] == "1"


def test_a_file_of_an_interrupted_send_goes_when_the_laptops_does(project):
    folder = sent_here(project, key(1))
    receiving.prepare(key(1), "interrupted", sending.choose(write(project, {"util.py": "old"}), Settings()), ())
    shutil.copy2(project / "util.py", folder)
    (project / "util.py").unlink()
    assert "util.py" not in read(sent_here(project, key(1)))


def test_each_clone_has_its_own_ignored_files_and_a_flag_may_have_exceptions(tmp_path):
    names = {".gitignore": "token", "token": "", "sub/.gitignore": "key\nbuilt", "sub/key": "", "sub/built": ""}
    folder = write(tmp_path / "home/p", names | {"data/small": "", "data/large": ""})
    for clone in (write(folder.parent, {".gitignore": "*"}), folder / "sub"):
        subprocess.run(["git", "init", "--quiet", clone], check=True)
    sent = sending.choose(folder, Settings(ignore=(".gitignore", "data/*", "!data/small", "!sub/built"))).entries
    assert sorted(sent) == ["data", "data/small", "sub", "sub/built"]


def test_kept_paths_last_and_are_shared(project, capfd):
    write(project, {"out/mine": "local"})
    keep = ("out", "out/inner", "logs/best.pt")
    write(sent_here(project, key(1), keep=keep), {"out/step": "7", "logs/best.pt": "weights"})
    for number, ended in ((2, []), (3, [key(1)])):
        folder = sent_here(project, key(number), ended, keep=keep)
        assert (os.listdir(folder / "out"), (folder / "logs/best.pt").read_text()) == (["step"], "weights")
    found = snapshots.results_of(key(1), ["out", "*.csv"])[1]
    assert ([it.name for it in found.written], found.unmatched, found.unreadable) == (["out/step"], ["*.csv"], [])
    assert not snapshots.results_of(key(1), None)[1].written and "leaving behind out/," in capfd.readouterr().err
    assert not os.path.lexists(sent_here(project, key(4), [key(3)], keep=("logs/best.pt",)) / "out/step")


@pytest.mark.parametrize("is_a_clone", [False, True])
@pytest.mark.parametrize("saved", ["data/\n*.json\n", "\ufeffdata/\r\n\r\n# note\r\n*.json"])
def test_what_git_ignores_stays_behind(project, capfd, is_a_clone, saved):
    write(project, {".gitignore": saved, "config.json": "", "sub/.gitignore": "x", "sub/x": "", "sub/y.log": ""})
    if is_a_clone:
        subprocess.run("git init -q && git add -f config.json", shell=True, cwd=project, check=True)

    def sent(*ignore):
        return {*sending.choose(project, Settings(ignore=ignore)).entries} - {".gitignore", "sub/.gitignore"}

    usual = {"job.py", "sub", "sub/y.log", *["config.json"] * is_a_clone}
    assert sent() == usual and ".gitignore names: " in capfd.readouterr().err
    assert sent("!data/", "*.log") == usual - {"sub/y.log"} | {"data", "data/table"}
    assert sent("/y.log", "*.py", "!job.py") == usual


def test_uv_run_gets_one_environment_for_a_lock_unless_that_would_hold_the_projects_code():
    Path("uv.lock").write_text('source = { virtual = "." }\n')
    assert store.place_for_uv_run(key(1)) == store.place_for_uv_run(key(2))
    Path("uv.lock").write_text('source = { editable = "." }\n')
    (venv := store.place_for_uv_run(key(1))).mkdir(parents=True)
    assert venv != store.place_for_uv_run(key(2))
    snapshots.forget_old({key(1): 1})
    assert not venv.exists()
