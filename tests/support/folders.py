"""Folders of text files, and sending one to a snapshot on this very host."""

import os
import shutil

from rayrig._base.settings import Settings
from rayrig._remote import receiving, sending


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def read(folder):
    return {str(it.relative_to(folder)): it.read_text() for it in folder.rglob("*") if it.is_file()}


def sent_here(folder, key, ended=(), moved=None, **settings):
    """Returns the snapshot's folder. Plain copying stands in for rsync, and `moved` gets the names."""
    send = os.urandom(8).hex()
    there, wanted = receiving.prepare(key, send, sending.choose(folder, Settings(**settings)), ended)
    for name in wanted:
        shutil.copy2(folder / name, there / "part", follow_symlinks=False)
        (there / "part").replace(there / name)
    if moved is not None:
        moved[:] = wanted
    return receiving.complete(key, send)
