"""The exceptions that rayrig raises on purpose."""

from collections.abc import Iterable

USAGE_STATUS = 2


class RayrigError(Exception):
    """Something went wrong; the text says what, where, and what to do about it."""

    def __init__(self, message: str, remedy: str = "", *, status: int = 1) -> None:
        super().__init__(f"{message}\n{remedy}" if remedy else message)
        self.message = message
        self.remedy = remedy
        self.status = status


class NoAnswerError(RayrigError):
    """A scheduler has not answered. That is no refusal, and it may have done what it was asked."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(choices), n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else ""


def need_extra(extra: str, *modules: str) -> None:
    """Refuse to go on unless these modules, which the extra installs, are there. None of them is imported."""
    from importlib.util import find_spec

    def is_there(module: str) -> bool:
        try:
            return find_spec(module) is not None
        except ModuleNotFoundError:  # its parent is missing
            return False

    if missing := [module for module in modules if not is_there(module)]:
        raise RayrigError(
            f"this needs {', '.join(missing)}, which this Python lacks",
            f"Install rayrig[{extra}], on every node.",
        )
