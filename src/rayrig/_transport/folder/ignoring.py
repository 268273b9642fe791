"""What the user wants left behind: that which `.gitignore` and `--ignore` name."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from rayrig._base.host import files
from rayrig._base.say import warn
from rayrig._transport.folder import patterns

_GIT_SECONDS = 120


def by_git(ignore: Sequence[str], folder: Path, prefix: str) -> set[str]:
    """The ignored files and whole folders. Git itself is asked, since it also knows which are tracked all the same.

    It does not look into another clone, so each of those is asked too, with its `prefix` inside the working folder.
    """
    listing = ["ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-per-directory=.gitignore"]
    exceptions = (it[1:] for it in ignore if it.startswith("!"))
    inside = (re.sub(f"^/?{re.escape(prefix)}", "/", it) if prefix else it for it in exceptions)
    listing += [f"--exclude=!{it}" for it in inside]
    try:
        is_a_clone = any((it / ".git").exists() for it in (folder, *folder.parents))
        names = _git(folder, *listing) if is_a_clone else {"."}
        if "." in names and (folder / ".gitignore").exists():  # a clone above us may ignore this whole folder
            with tempfile.TemporaryDirectory() as empty:
                _git(folder, "init", "--quiet", "--bare", empty)
                names = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    except (OSError, subprocess.SubprocessError) as error:
        said = files.last_lines(getattr(error, "stderr", None) or b"", 1)
        warn(f"git cannot say what {prefix}.gitignore names, so that is sent too: {said or error}")
        return set()
    return set() if "." in names else {prefix + it for it in names}


def by_flag(ignore: Sequence[str]) -> Callable[[str], bool]:
    """As in `.gitignore`, the last pattern that matches counts, and one without a slash matches at any depth."""
    rules = [(it.startswith("!"), it.removeprefix("!").rstrip("/")) for it in reversed(ignore)]
    rules = [(is_sent, it.lstrip("/") if "/" in it else f"**/{it}") for is_sent, it in rules]
    has_exceptions = any(is_sent for is_sent, _ in rules)

    def is_ignored(name: str) -> bool:
        is_sent = next((is_sent for is_sent, it in rules if patterns.names(it, name)), True)
        return not (is_sent or (has_exceptions and name.endswith(patterns.ANY_NAME)))

    return is_ignored


def _git(folder: Path, *arguments: str) -> set[str]:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, timeout=_GIT_SECONDS, check=True)
    return {os.fsdecode(name).rstrip("/") for name in done.stdout.split(b"\0") if name}
