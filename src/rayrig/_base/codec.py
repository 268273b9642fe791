"""Typed values as one line of JSON, for all that rayrig's processes send each other.

The text is written by `json` and not by msgspec, which refuses the file names and variables that are not UTF-8.
"""

import json
from typing import Any

import msgspec


def encode(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value, str_keys=True))


def line(value: object) -> bytes:
    return f"{encode(value)}\n".encode()


def decode(text: str | bytes, kind: Any) -> Any:
    """Raises ValueError unless the text is a value of that type or union."""
    try:
        return msgspec.convert(json.loads(text), kind, str_keys=True)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(error) from None
