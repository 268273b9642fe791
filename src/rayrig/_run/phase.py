"""Where a cluster, or one of its nodes, is in its life."""

import enum


class Phase(str, enum.Enum):
    """How far a node or a whole cluster has got.

    A worker goes from INSPECT through MEET and START to RUN. The head has the phase of its policy:

    INSPECT -> MEET -> CHECK -> START -> RUN    CHECK is there only with restarts or spares
    RUN -> RECONFIGURE -> RUN                   the command wants a Ray with other settings
    RUN -> JUDGE                                the command has failed, perhaps because a node has
    RUN or JUDGE -> STOP -> CHECK               the attempt is cut short, and the next may use these nodes

    Each phase can lead to ENDED, and that to no other.
    """

    INSPECT = "inspect"
    MEET = "meet"
    CHECK = "check"
    START = "start"
    RUN = "run"
    RECONFIGURE = "reconfigure"
    JUDGE = "judge"
    STOP = "stop"
    ENDED = "ended"
