"""The command that starts an agent: here, in a container, or on a host whose Python we must find."""

import shlex
import sys

from rayrig._settings import Settings

_AGENT = ("-m", "rayrig._agent")
_FIND_PYTHON = (
    'for python; do "$python" -c "import rayrig._errors" 2>/dev/null </dev/null && exec "$python" -m rayrig._agent; '
    'done; echo "rayrig is not installed in any of: $*. Install it there, or name a Python with --python." >&2; '
    "exit 127"
)


def agent_command(settings: Settings, *, elsewhere: bool = False) -> tuple[str, ...]:
    """`elsewhere`: on a host that may not have our files."""
    if not settings.wrap and not elsewhere:
        return (settings.python or sys.executable, *_AGENT)
    pythons = ["python3", sys.executable] if settings.wrap else [sys.executable, "python3"]
    finder = ("sh", "-c", _FIND_PYTHON, "rayrig", *([settings.python] if settings.python else pythons))
    return (*shlex.split(settings.wrap or ""), *finder)
