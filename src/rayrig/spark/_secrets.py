"""Which of Spark's settings hold secrets. PySpark and RayDP put every setting on a command line, which all can read."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rayrig._base.errors import RayrigError

_OF_STORAGE = re.compile(r"(?:spark\.hadoop\.)?(fs\..*\.(?:key|secret|sas|token|password)\b.*)")
_IN_NAME = re.compile(r"secret|passw|token|credential|key\b|\bsas\b|connection.?string", re.IGNORECASE)
_IN_VALUE = re.compile(r"(?:secret|password|pwd|token|key|sig|signature)\s*=|://[^/\s:@]*:[^/\s@]+@", re.IGNORECASE)
_FETCHED_AT_LAUNCH = re.compile(r"spark\.(?:jars|jars\.repositories|files|archives|submit\.pyFiles)")
_NEEDED_AT_LAUNCH = re.compile(r"spark\.ray\..*|.*\.extra(?:JavaOptions|ClassPath|LibraryPath)")


class Settings(NamedTuple):
    """Spark's settings, by the moment at which Java is given them."""

    public: dict[str, str]  # on command lines
    secret: dict[str, str]  # once the driver's Java runs, before Spark starts in it
    storage: dict[str, str]  # under Hadoop's names, once Spark is up, so that its page and event log lack them too


def separate(settings: Mapping[str, str]) -> Settings:
    """Sort the settings. One that is taken for a secret by mistake works all the same."""
    found = Settings({}, {}, {})
    for name, value in settings.items():
        if match := _OF_STORAGE.fullmatch(name):
            found.storage[match[1]] = value
        elif _NEEDED_AT_LAUNCH.fullmatch(name) or not (_IN_NAME.search(name) or _IN_VALUE.search(value)):
            found.public[name] = value
        elif _FETCHED_AT_LAUNCH.fullmatch(name):
            raise RayrigError(
                f"{name} holds a password or a signature, which other users could read on Java's command line",
                "Set it in a private spark-defaults.conf, in the folder that SPARK_CONF_DIR names.",
            )
        else:
            found.secret[name] = value
    return found
