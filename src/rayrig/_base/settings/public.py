"""Settings as they may be stored and shown, without what could be a secret."""

import dataclasses
import re

from rayrig._base.settings.fields import NOTIFY, Settings
from rayrig._base.settings.option import to_flags

HIDDEN = "..."
# All that follows a variable's name or a telling word, and the login in a URL.
_SECRET = re.compile(r"(?P<kept>[A-Z0-9_]=|(?i:token|secret|password|key)[= ]).*|(?<=://)[^/@\s]+(?=@)", re.DOTALL)


def public_flags(settings: Settings) -> list[str]:
    """The flags that give these settings, but for the values of variables and the lines of `setup`."""
    hidden = {"env": dict.fromkeys(settings.env, HIDDEN), "setup": (HIDDEN,) * len(settings.setup)}
    flags = to_flags(dataclasses.replace(settings, **hidden))  # type: ignore[arg-type]
    return [_SECRET.sub(rf"\g<kept>{HIDDEN}", it.replace(f"--env={NOTIFY}=", "--notify=")) for it in flags]
