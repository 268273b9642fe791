"""Sizes and durations, as people write them and as we print them."""

import re
from collections.abc import Sequence

KIB, MIB, GIB, TIB = (1 << shift for shift in (10, 20, 30, 40))

_NUMBER = r"([0-9]{1,18}(?:\.[0-9]{1,9})?)"
_SIZE = re.compile(rf"{_NUMBER} *(?:([kmgt])i?)?b?")
_SIZE_UNITS = {None: 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB}
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,6}):([0-5]?[0-9]):([0-5]?[0-9])")
_SPAN = re.compile(rf"{_NUMBER} *(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s) *")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_size(text: str) -> int:
    """Bytes. Units are binary however they are spelt, as in Slurm and Docker."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError("expected a size such as 512M or 64G")
    return round(float(match[1]) * _SIZE_UNITS[match[2]])


def parse_duration(text: str) -> float:
    """Seconds, from 90s, 1h30m or [D-]HH:MM:SS."""
    text = text.strip().lower()
    if clock := _CLOCK.fullmatch(text):
        return sum(int(part or 0) * unit for part, unit in zip(clock.groups(), _SECONDS.values(), strict=True))
    if not text or len(text) > 100 or _SPAN.sub("", text):
        raise ValueError("expected a duration with its unit, such as 90s, 30m, 1h30m or 01:30:00")
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in _SPAN.findall(text))


def format_size(size: int) -> str:
    unit, name = next((pair for pair in ((TIB, "TiB"), (GIB, "GiB")) if size >= pair[0]), (MIB, "MiB"))
    return f"{size / unit:.1f}".removesuffix(".0") + f" {name}"


def format_duration(seconds: float) -> str:
    """The two largest units, in the form that `parse_duration` reads."""
    left, parts = round(seconds), []
    for name, unit in _SECONDS.items():
        amount, left = divmod(left, unit)
        if amount:
            parts.append(f"{amount}{name}")
    return "".join(parts[:2]) or "0s"


def listed(names: Sequence[str], most: int = 8) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")


def count(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'' if number == 1 else 's'}"
