"""Compiled kernels on their way from one job to the next."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from rayrig._gpus import kernel_archive

ARCHIVE = Path(f"key{kernel_archive.SUFFIX}")


def node(name, files):
    for inner, text in files.items():
        Path(name, inner).parent.mkdir(parents=True, exist_ok=True)
        Path(name, inner).write_text(text)
    return Path(name).absolute()


def save(folder):
    found = kernel_archive.stamps(folder)
    return kernel_archive.save(folder, ARCHIVE, found, set(found))


def restored():
    shutil.rmtree("fresh", ignore_errors=True)
    (fresh := Path("fresh").absolute()).mkdir()
    kernel_archive.restore(ARCHIVE, fresh)
    return {name: (fresh / name).read_text() for name in kernel_archive.stamps(fresh)}


def test_nodes_add_to_one_archive_and_a_database_is_one_nodes():
    first = node("a", {"triton/x": "1", "miopen/db/k.udb": "a", "miopen/db/k.udb-wal": "a", "extensions/e/lock": ""})
    (first / "triton/x").chmod(0o755)
    save(first)
    save(node("b", {"triton/y": "2", "miopen/db/k.udb": "b"}))
    assert restored() == {"triton/x": "1", "triton/y": "2", "miopen/db/k.udb": "b"}
    assert os.access("fresh/triton/x", os.X_OK)
    assert Path("fresh/triton/x").stat().st_mtime_ns == (first / "triton/x").stat().st_mtime_ns


def test_a_peer_that_has_compiled_the_same_writes_nothing():
    save(node("a", {"triton/x": "1"}))
    before = ARCHIVE.stat().st_ino
    assert save(node("b", {"triton/x": "1"})) and ARCHIVE.stat().st_ino == before


def test_the_oldest_kernels_and_stacks_go(monkeypatch):
    monkeypatch.setattr(kernel_archive, "LARGEST", 5)
    for age in range(5):
        Path(f"{age}{kernel_archive.SUFFIX}").touch()
        os.utime(f"{age}{kernel_archive.SUFFIX}", (age, age))
    os.utime(node("a", {"old/a": "1", "old/b": "11", "new/a": "222"}) / "old/a", (0, 0))
    os.utime("a/old/b", (0, 0))
    save(Path("a").absolute())
    assert restored() == {"new/a": "222"}
    assert sorted(it.name[0] for it in Path().glob("*.zip")) == ["3", "4", "k"]


def test_a_save_that_is_cut_short_or_overtaken_leaves_the_last(monkeypatch):
    save(folder := node("a", {"x": "1"}))
    found = kernel_archive.stamps(node("a", {"y": "2"}))
    assert not kernel_archive.save(node("a", {"y": "22"}), ARCHIVE, found, {"y"})
    with monkeypatch.context() as killed, pytest.raises(SystemExit):
        killed.setattr(Path, "read_bytes", lambda path: sys.exit())
        save(folder)
    assert restored() == {"x": "1"}


def test_a_damaged_archive_gives_no_damaged_file_and_is_replaced():
    save(folder := node("a", {"x": "kernel"}))
    whole = ARCHIVE.read_bytes()
    for damaged in (whole.replace(b"kernel", b"kennel"), whole[:-30], b""):
        ARCHIVE.write_bytes(damaged)
        assert restored() == {}
    save(folder)
    assert restored() == {"x": "kernel"}


def test_what_a_dead_compile_has_left_is_removed_and_a_live_ones_stays():
    folder, library = node("a", {"dead/lock": "", "live/lock": ""}), Path(os.path.realpath(sys.executable)).read_bytes()
    (folder / "whole.so").write_bytes(library)
    (folder / "half.so").write_bytes(library[: len(library) // 2])
    with (folder / "live/lock").open():
        kernel_archive.mend(folder)
    assert {str(it.relative_to(folder)) for it in folder.rglob("*") if it.is_file()} == {"live/lock", "whole.so"}
