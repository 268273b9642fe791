"""What outlives Ray's temp folder."""

import os
import shutil

import pytest

from rayrig._base.host import files
from rayrig._ray import salvage

SESSION = "session_2026-01-02_03-04-05_678901_234"
OF_A_SESSION = [
    "logs/raylet.out",
    "runtime_resources/pip/env/lib.py",
    "runtime_resources/working_dir_files/_ray_pkg_1/.venv/lib.py",
    "ports_by_node.json.lock",
    "metrics/grafana/grafana.ini",
    "app-20260102030405678/0/blockmgr-1/shuffle.data",
]
RAYS_OWN = ["ray_current_cluster", *(f"{SESSION}/{name}" for name in OF_A_SESSION)]


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder):
    return {str(it.relative_to(folder)): it.read_text() for it in folder.rglob("*") if it.is_file()}


@pytest.fixture
def scratch(tmp_path):
    write(tmp_path / "scratch/ray", dict.fromkeys(RAYS_OWN, "") | {f"{SESSION}/logs/worker-a-1-7.err": ":job_id:1\n"})
    salvage.keep_in(tmp_path / "scratch", tmp_path / "kept/node")
    return tmp_path / "scratch"


def test_a_run_that_has_left_nothing_gets_no_folder(scratch, tmp_path):
    assert (salvage.clear_away(scratch), os.listdir(tmp_path)) == (None, [])


def test_all_that_is_not_rays_own_is_kept_from_every_start_of_ray(scratch, tmp_path):
    first = {
        "artifacts/t/uv.lock": "1",
        "logs/job-driver-j.log": "job",
        "logs/old/worker-b-1-8.out": ":task_name:f\nlast",
    }
    write(scratch / f"{salvage.EARLIER}x" / SESSION, first)
    write(scratch / "ray" / SESSION, {"artifacts/t/uv.lock": "2", "logs/nsight/profile": "3"})
    write(files.outpost(scratch, tmp_path) / "ray", {"mine": "4"})
    assert str(tmp_path / "kept/node") in salvage.clear_away(scratch)
    kept = read(tmp_path / "kept/node")
    assert {kept.pop("artifacts/t/uv.lock"), kept.pop("artifacts/t/uv.lock.2")} == {"1", "2"}
    tasks = "==> pid 8, stdout <==\nlast\n"
    assert kept == {"jobs/j.log": "job", "tasks.log": tasks, "logs/nsight/profile": "3", "mine": "4"}
    assert (os.listdir(tmp_path), (tmp_path / "kept").stat().st_mode & 0o777) == (["kept"], 0o700)


@pytest.mark.parametrize("name", ["results.lock", "metrics/loss.csv", "artifacts/t/pyvenv.cfg"])
def test_a_file_of_the_programs_is_kept_though_it_looks_like_one_of_rays(scratch, tmp_path, name):
    write(scratch / "ray" / SESSION, {name: "mine"})
    salvage.clear_away(scratch)
    assert read(tmp_path / "kept/node") == {name: "mine"}


def test_what_cannot_be_moved_stays(scratch, tmp_path, monkeypatch):
    def full(source, to, **_):
        to.write_text("wei")
        raise OSError("Disk quota exceeded")

    write(scratch / "ray" / SESSION, {"artifacts/model": "weights"})
    monkeypatch.setattr(type(scratch), "rename", lambda *_: full(None, scratch / "x"))
    monkeypatch.setattr(shutil, "copy2", full)
    assert f"(Disk quota exceeded), so they stay in {scratch}/ray" in salvage.clear_away(scratch)
    assert ((scratch / "ray" / SESSION / "artifacts/model").read_text(), read(tmp_path / "kept")) == ("weights", {})
