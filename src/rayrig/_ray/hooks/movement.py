"""Telling a process that computes from one that is stuck, by where its threads are found.

Use of a core cannot tell them apart, since a rank spins while it waits for a hung GPU. But a stuck thread is always
found in the same call, or in the two ends of a polling loop, and one that runs a model is found all over its code.
Other threads, such as a logger's, go on moving in a rank that hangs, so they are not looked at.
"""

import itertools
import re
import sys
import threading
import traceback
from collections import deque

_LOOKS_REMEMBERED, _LEAST_PLACES, _LEAST_MOVES = 50, 3, 5
_OF_THE_WORK = re.compile("/torch/nn/|/ray/train/")


class Movement:
    """Where the working threads were last found: the main one, and any that has been seen in a model or in Train."""

    def __init__(self) -> None:
        self._places: dict[int, deque[int]] = {}

    def look(self) -> bool:
        """Returns whether a thread is moving through its code."""
        earlier, self._places = self._places, {}
        for ident, frame in sys._current_frames().items():
            stack = [(it.f_code.co_filename, line) for it, line in traceback.walk_stack(frame)]
            is_known = ident in earlier or ident == threading.main_thread().ident
            if is_known or any(_OF_THE_WORK.search(file) for file, _ in stack):
                self._places[ident] = earlier.get(ident, deque(maxlen=_LOOKS_REMEMBERED))
                self._places[ident].append(hash(tuple(stack)))
        return any(map(_is_moving, self._places.values()))


def _is_moving(places: deque[int]) -> bool:
    moves = [before != after for before, after in itertools.pairwise(places)]
    return len(set(places)) >= _LEAST_PLACES and sum(moves) >= _LEAST_MOVES and moves[-1]
