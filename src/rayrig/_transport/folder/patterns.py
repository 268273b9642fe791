"""What a path or pattern of `--fetch` names."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

ALL = ("**",)
ANY_NAME = "\1"  # no file has it, so a pattern that matches it matches all of a folder


def names(pattern: str, path: str) -> bool:
    """The path itself, or a folder that holds it. `*` stays within a folder, and `**` stands for any folders."""
    return _matches(PurePosixPath(pattern).parts, PurePosixPath(path).parts)


def has_wildcards(pattern: str) -> bool:
    return not {*"*?["}.isdisjoint(pattern)


def optional(pattern: str) -> str:
    """A pattern that names the same files, and may match none."""
    return pattern if has_wildcards(pattern) else f"{pattern}/**"


def _matches(pattern: Sequence[str], path: Sequence[str]) -> bool:
    if not (pattern and path):
        return {*pattern} <= {"**"}
    if pattern[0] == "**":
        return _matches(pattern[1:], path) or _matches(pattern, path[1:])
    return (path[0] == pattern[0] or fnmatchcase(path[0], pattern[0])) and _matches(pattern[1:], path[1:])
