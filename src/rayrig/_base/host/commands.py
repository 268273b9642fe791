"""Running a scheduler's commands, with a deadline, and errors in its own words."""

import errno
import re
import subprocess
import time
from collections.abc import Mapping, Sequence

from rayrig._base.errors import NoAnswerError, RayrigError
from rayrig._base.log import passed_over

PATIENCE_SECONDS = 1800  # for a scheduler that is away, as while its controller restarts
_ANSWER_SECONDS = 60
_PAUSE_SECONDS = 5
_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)  # which a busy login node has for a moment
# How Slurm's commands say that their controller has not answered.
_SILENCE = re.compile(
    r"Unable to contact slurm controller|Socket timed out on send/recv|Zero Bytes were transmitted or received"
    r"|Communication connection failure|Message (send|receive) failure|backup controller in standby mode"
)


def run(
    argv: Sequence[str], stdin: str = "", environ: Mapping[str, str] | None = None, *, seconds: float = _ANSWER_SECONDS
) -> str:
    try:
        done = subprocess.run(
            argv,
            input=stdin,
            env=environ,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=seconds,
            start_new_session=True,  # Ctrl-C must not hide from us that a job was submitted
            check=False,
        )
    except FileNotFoundError:
        raise RayrigError(f"there is no {argv[0]} command here", "Run this on the cluster's login node.") from None
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"{argv[0]} did not answer within {seconds:g} s") from None
    except OSError as error:
        kind = NoAnswerError if error.errno in _SHORTAGES else RayrigError
        raise kind(f"cannot run {argv[0]}: {error.strerror}") from None
    if done.returncode:
        kind = NoAnswerError if _SILENCE.search(done.stderr) else RayrigError
        raise kind(f"{argv[0]} failed: {done.stderr.strip().replace(f'{argv[0]}: error: ', '')}")
    return done.stdout.strip()


def run_patiently(argv: Sequence[str], environ: Mapping[str, str]) -> str:
    """Ask until there is an answer. The command must be harmless to repeat."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with passed_over(NoAnswerError):
            return run(argv, environ=environ)
        time.sleep(_PAUSE_SECONDS)
    return run(argv, environ=environ)
