"""The types of value that settings take."""

import math
import os
import re
import signal
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from rayrig._base.settings.option import Kind
from rayrig._base.units import MIB, parse_duration, parse_size

_TRUTH = {**dict.fromkeys(("1", "true", "yes", "on"), True), **dict.fromkeys(("0", "false", "no", "off"), False)}
_LONGEST_DURATION = 366 * 86400


def _text(value: Any) -> str:
    if isinstance(value, os.PathLike) or type(value) is int:
        value = str(value)
    if not isinstance(value, str) or not value.strip():
        raise ValueError("expected text")
    if re.search(r"[\0-\x08\n-\x1f]", value.strip()):
        raise ValueError("expected one line of text")
    return value.strip()


def text(metavar: str, pattern: str = "", expected: str = "") -> Kind:
    def parse(value: Any) -> str:
        if pattern and not re.fullmatch(pattern, _text(value)):
            raise ValueError(f"expected {expected}")
        return _text(value)

    return Kind(metavar, parse)


def whole_number(least: int, most: int = 1_000_000, metavar: str = "N") -> Kind:
    def parse(value: Any) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", str(value).strip()) or not least <= int(value) <= most:
            raise ValueError(f"expected a whole number from {least} to {most}")
        return int(value)

    return Kind(metavar, parse)


def choice(*choices: str) -> Kind:
    def parse(value: Any) -> str:
        if _text(value).lower() not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return _text(value).lower()

    return Kind("|".join(choices), parse, choices=choices)


def duration(*, bare_seconds: bool) -> Kind:
    """A bare `30` is refused unless `bare_seconds`: Slurm users mean minutes by it, others seconds."""

    def parse(value: Any) -> float:
        if isinstance(value, timedelta):
            seconds = value.total_seconds()
        elif type(value) in (int, float) or (bare_seconds and re.fullmatch(r"[0-9]+(\.[0-9]+)?", _text(value))):
            seconds = float(value)
        else:
            seconds = float(parse_duration(_text(value)))
        if not 0 < seconds <= _LONGEST_DURATION:
            raise ValueError("expected a duration above zero and of a year at most")
        return seconds

    return Kind("SECONDS" if bare_seconds else "DURATION", parse, show=lambda seconds: [f"{seconds:.10g}s"])


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def comma_list(metavar: str, pattern: str, expected: str) -> Kind:
    item = text(metavar, pattern, expected).parse

    def parse(value: Any) -> tuple[str, ...]:
        # A comma inside brackets belongs to a range such as node[1,3-5].
        words = (word for part in _items(value) for word in re.findall(r"(?:\[[^][]*]|[^,\s])+", _text(part)))
        return tuple(map(item, words))

    return Kind(metavar, parse, show=lambda items: [",".join(items)])


def repeated(metavar: str) -> Kind:
    return Kind(metavar, lambda value: tuple(map(_text, _items(value))), "repeated", show=list)


def mapping(metavar: str, name_pattern: str, parse_value: Callable[[str, Any], Any]) -> Kind:
    """NAME=VALUE pairs, or a table. `parse_value` gets None for a name that stands alone."""

    def parse(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            pairs = (str(item).partition("=") for item in _items(value))
            value = {name.strip(): rest if equals else None for name, equals, rest in pairs}
        for name in value:
            if not re.fullmatch(name_pattern, str(name)):
                raise ValueError(f"expected {metavar}")
        return {name: parse_value(name, given) for name, given in value.items()}

    return Kind(metavar, parse, "repeated", show=lambda pairs: [f"{k}={v}" for k, v in pairs.items()])


def _variable_value(name: str, value: Any) -> str:
    if value is None and name not in os.environ:
        raise ValueError(f"{name} is not set here, so it has no value to pass on")
    if isinstance(value, list | dict) or "\0" in str(value):
        raise ValueError(f"expected text as the value of {name}")
    return os.environ[name] if value is None else str(value)


def _resource_amount(name: str, value: Any) -> int:
    if name in ("CPU", "GPU", "memory", "object_store_memory"):
        raise ValueError(f"{name} has a setting of its own")
    return int(whole_number(0).parse(int(value) if type(value) is float and value.is_integer() else value))


def _switch(value: Any) -> bool:
    if str(value).strip().lower() not in _TRUTH:
        raise ValueError("expected true or false")
    return _TRUTH[str(value).strip().lower()]


def _size(value: Any) -> int:
    size = int(value) if type(value) in (int, float) and math.isfinite(value) else parse_size(_text(value))
    if size < 80 * MIB:
        raise ValueError("expected at least 80M; a number without a unit is in bytes")
    return size


def _port_range(value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,5}) *- *([0-9]{1,5})", "-".join(map(str, _items(value))).strip())
    if not match or not 1024 <= int(match[1]) <= int(match[2]) - 31 or int(match[2]) > 65535:
        raise ValueError("expected a range of 32 ports or more above 1023, such as 20000-20999")
    return int(match[1]), int(match[2])


def _inner_path(value: Any) -> str:
    if _text(value).startswith(("/", "~/")) or ".." in _text(value).split("/"):
        raise ValueError("expected a path inside the working folder, with no / at its start and no ..")
    return _text(value)


def ports_of(forward: object) -> tuple[int, int]:
    """The local port and the job's, from PORT or LOCAL:PORT."""
    local, colon, port = _text(forward).rpartition(":")
    return PORT.parse(local if colon else port), PORT.parse(port)


def _forwards(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys("{}:{}".format(*ports_of(it)) for it in _items(value)))


def _signal_name(value: Any) -> str:
    name = _text(value).upper().removeprefix("SIG")
    if f"SIG{name}" not in signal.Signals.__members__:
        raise ValueError("expected the name of a signal, such as USR1 or TERM")
    return name


SWITCH = Kind("", _switch, "switch")
SIZE = Kind("SIZE", _size)
PATH = Kind("PATH", _text)  # made absolute by the host that uses it
INNER_PATHS = Kind("PATH", lambda value: tuple(map(_inner_path, _items(value))), "repeated", show=list)
PORT = whole_number(1, 65535, "PORT")
FORWARDS = Kind("[LOCAL:]PORT", _forwards, "repeated", show=list)
PORT_RANGE = Kind("LOW-HIGH", _port_range, show=lambda ports: ["{}-{}".format(*ports)])
SIGNAL = Kind("SIGNAL", _signal_name)
VARIABLES = mapping("NAME[=VALUE]", r"[A-Za-z_][A-Za-z0-9_]*", _variable_value)
RESOURCES = mapping("NAME=N", r"[A-Za-z0-9_][\w.:/-]*", _resource_amount)
