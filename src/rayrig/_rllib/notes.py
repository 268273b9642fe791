"""What became of each key that could not be used as it stood."""

from collections.abc import Iterable
from typing import Any

from rayrig._base.errors import RayrigError, did_you_mean
from rayrig._rllib.document import shown


class Notes(list[str]):
    def translated(self, key: str, value: Any, new_key: str, new_value: Any) -> None:
        self.append(f"translated  {key}: {shown(value)}  ->  {new_key}: {shown(new_value)}")

    def dropped(self, key: str, value: Any, why: str) -> None:
        self.append(f"dropped     {key}: {shown(value)}  ({why})")


def unknown(key: Any, where: str, known: Iterable[str]) -> RayrigError:
    last = str(key).rpartition(".")[2]
    return RayrigError(f"{key} is not a key of {where}", did_you_mean(last.lower(), known))


def mapping(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise RayrigError(f"{key} must hold keys and values, not {shown(value)[:80]}")
    return {str(name): it for name, it in (value or {}).items()}
