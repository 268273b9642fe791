"""The identity of a process, as records and temp folders store it."""

from msgspec import Struct


class Process(Struct, frozen=True):
    """One process, told apart from all later ones that get its pid."""

    host: str
    boot: str
    namespace: int
    pid: int
    started: int
