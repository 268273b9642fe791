"""Slurm's compressed lists: node[01-03,7] for hosts and 2(x3),1 for counts."""

import itertools
import math
import re

from rayrig._base.errors import RayrigError

MOST_HOSTS = 100_000
_LONGEST_LIST = 1 << 20
_ENTRY = re.compile(r"(?:\[[^][]*]|[^][,\s])+")


def expand_hosts(text: str) -> list[str]:
    if len(text) > _LONGEST_LIST or _ENTRY.sub("", text).replace(",", "").strip():
        raise _refusal(text, "is not a list of hosts")
    hosts: list[str] = []
    for entry in _ENTRY.findall(text):
        pieces = re.split(r"\[([^]]*)]", entry)
        choices = [_numbers(piece, text) if i % 2 else [piece] for i, piece in enumerate(pieces)]
        if len(hosts) + math.prod(map(len, choices)) > MOST_HOSTS:
            raise _refusal(text, f"names more than {MOST_HOSTS} hosts")
        hosts += map("".join, itertools.product(*choices))
    return hosts


def expand_counts(text: str) -> list[int]:
    counts: list[int] = []
    for entry in text.split(","):
        match = re.fullmatch(r"([0-9]{1,6})(?:\(x([0-9]{1,6})\))?", entry.strip())
        if not match or len(counts) + int(match[2] or 1) > MOST_HOSTS:
            raise _refusal(text, "is not a list of counts")
        counts += [int(match[1])] * int(match[2] or 1)
    return counts


def _numbers(ranges: str, whole: str) -> list[str]:
    numbers: list[str] = []
    for span in ranges.split(","):
        match = re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", span.strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise _refusal(whole, f"has the bad range {span[:40]!r}")
        first, last = int(match[1]), int(match[2] or match[1])
        if len(numbers) + last - first >= MOST_HOSTS:
            raise _refusal(whole, f"names more than {MOST_HOSTS} hosts")
        numbers += [str(n).zfill(len(match[1])) for n in range(first, last + 1)]
    return numbers


def _refusal(text: str, problem: str) -> RayrigError:
    return RayrigError(f"{text[:80]!r} {problem}")


def same_host(first: str, second: str) -> bool:
    """Schedulers and `hostname` disagree about the domain."""
    first, second = first.lower(), second.lower()
    return first == second or first.startswith(second + ".") or second.startswith(first + ".")
