"""What the user wants left behind: that which `.gitignore` and `--ignore` name."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from rayrig._base.host import files
from rayrig._base.say import warn
from rayrig._transport.folder import patterns

_GIT_SECONDS = 120


def by_git(folder: Path, ignore: Sequence[str]) -> frozenset[str]:
    """The ignored files and whole folders. Git itself is asked, since it also knows which are tracked all the same."""
    is_a_clone = any((it / ".git").exists() for it in (folder, *folder.parents))
    if not (is_a_clone or (folder / ".gitignore").exists()):
        return frozenset()
    listing = ["ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-per-directory=.gitignore"]
    listing += [f"--exclude={it}" for it in ignore if it.startswith("!")]
    try:
        with tempfile.TemporaryDirectory() as empty:
            if not is_a_clone:
                _git(folder, "init", "--quiet", "--bare", empty)
            found = _git(folder, *([] if is_a_clone else [f"--git-dir={empty}", "--work-tree=."]), *listing)
    except (OSError, subprocess.SubprocessError) as error:
        said = files.last_lines(getattr(error, "stderr", None) or b"", 1)
        warn(f"git cannot say what .gitignore names, so that is sent too: {said or error}")
        return frozenset()
    names = frozenset(os.fsdecode(name).rstrip("/") for name in found.split(b"\0") if name)
    return frozenset() if "." in names else names  # a clone above us may ignore this whole folder


def by_flag(ignore: Sequence[str]) -> Callable[[str], bool]:
    """As in `.gitignore`, the last pattern that matches counts, and one without a slash matches at any depth."""
    rules = [(it.startswith("!"), it.removeprefix("!").rstrip("/")) for it in reversed(ignore)]
    rules = [(is_sent, it.lstrip("/") if "/" in it else f"**/{it}") for is_sent, it in rules]
    return lambda name: not next((is_sent for is_sent, it in rules if patterns.names(it, name)), True)


def _git(folder: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, timeout=_GIT_SECONDS, check=True).stdout
