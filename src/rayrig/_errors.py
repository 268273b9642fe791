"""The one exception that rayrig raises on purpose."""

from collections.abc import Iterable

USAGE_STATUS = 2


class RayrigError(Exception):
    """Something went wrong; the text says what, where, and what to do about it."""

    def __init__(self, message: str, remedy: str = "", *, status: int = 1) -> None:
        super().__init__(f"{message}\n{remedy}" if remedy else message)
        self.message = message
        self.remedy = remedy
        self.status = status


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(choices), n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else ""
