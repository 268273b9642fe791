"""A host's copy of the working folder, built from the last one."""

import os
import shutil
import tarfile
from io import BytesIO
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rayrig._transport.folder import listing, results, reuse, shipping

EDITS = st.tuples(st.sampled_from(["a", "a/b", "c", "c/d/e"]), st.sampled_from(["1", "2", "folder", "link", None]))


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Returns the names that have travelled, and the copy."""
    monkeypatch.setattr(reuse, "_MANY_FILES", 0)
    monkeypatch.setattr(reuse, "_parked", lambda source: tmp_path / "parked")
    monkeypatch.setattr(listing, "_TICK_NANOSECONDS", 20_000_000)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def send_once():
        shipper, packed = shipping.Shipper("x"), []
        shipping._make_copy(lambda has: packed.append(shipper._pack(frozenset(has))) or packed, tmp_path / "copy", "")
        shipper.close()
        with tarfile.open(fileobj=BytesIO(packed[0])) as archive:
            return [it.name for it in archive if it.isfile()][1:], tmp_path / "copy"

    return send_once


def seen_in(folder):
    paths = ((name, folder / name) for name, _ in results.entries(folder))
    return {name: os.readlink(it) if it.is_symlink() else it.is_dir() or it.read_text() for name, it in paths}


def edit(name, content):
    for path in reversed([Path(name), *Path(name).parents[:-1]]):
        if path == Path(name) and path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.is_symlink() or path.is_file():
            path.unlink()
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    make = {"folder": os.mkdir, "link": lambda it: os.symlink("nowhere", it), None: id}
    make.get(content, lambda it: Path(it).write_text(content))(name)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.lists(EDITS, max_size=3))
def test_each_copy_is_the_folder_as_it_is(send, edits):
    for each in edits:
        edit(*each)
    _, copy = send()
    assert seen_in(copy / "work") == seen_in(Path.cwd())
    (copy / "work/made by the job").mkdir()
    reuse.park(copy, "")


def test_only_the_edit_travels(send, monkeypatch):
    monkeypatch.setattr(listing, "_TICK_NANOSECONDS", -(10**9))
    for number in range(2000):
        Path(f"{number}.py").write_text("old")
    reuse.park(send()[1], "")
    Path("7.py").write_text("newer")
    assert send()[0] == ["work/7.py"]
