"""Telling a process that computes from one that is stuck, by where its threads are found.

Use of a core cannot tell them apart, since a rank spins while it waits for a hung GPU. But a stuck thread is always
found in the same call, or in the two ends of a polling loop, and one that runs a model is found all over its code.
"""

import itertools
import sys
import threading
import traceback
from collections import deque

_LOOKS_REMEMBERED, _LEAST_PLACES, _LEAST_MOVES = 50, 3, 5


class Movement:
    """The places in which each of the other threads was last found."""

    def __init__(self) -> None:
        self._places: dict[int, deque[int]] = {}

    def look(self) -> bool:
        """Returns whether a thread is moving through its code."""
        frames = {ident: it for ident, it in sys._current_frames().items() if ident != threading.get_ident()}
        self._places = {ident: self._places.get(ident, deque(maxlen=_LOOKS_REMEMBERED)) for ident in frames}
        for ident, frame in frames.items():
            self._places[ident].append(hash(tuple((id(it.f_code), line) for it, line in traceback.walk_stack(frame))))
        return any(map(_is_moving, self._places.values()))


def _is_moving(places: deque[int]) -> bool:
    moves = [before != after for before, after in itertools.pairwise(places)]
    return len(set(places)) >= _LEAST_PLACES and sum(moves) >= _LEAST_MOVES and moves[-1]
