"""The settings that close Spark's ports to other users, and the refusal of what would open them."""

import secrets
from collections.abc import Mapping

from rayrig._base.errors import RayrigError

LOGIN = "spark.authenticate"
SECRET = "spark.authenticate.secret"
_SHUFFLE_SERVICE = "spark.shuffle.service.enabled"


def closed(given: Mapping[str, str]) -> dict[str, str]:
    """The user's settings, with a login on Spark's RPC and no web page, unless they say otherwise themselves."""
    settings = {"spark.ui.enabled": "false", _SHUFFLE_SERVICE: "false", LOGIN: "true", **given}
    if _is_on(settings, _SHUFFLE_SERVICE) and has_login(settings):  # RayDP starts that service without a login
        raise RayrigError(
            f"{_SHUFFLE_SERVICE} works only without {LOGIN}, and other users could then run code as you",
            "Use spark.dynamicAllocation.shuffleTracking.enabled instead. "
            f"If you trust all who can reach the nodes, set {LOGIN}=false.",
        )
    if has_login(settings):
        settings.setdefault(SECRET, secrets.token_hex(32))
    return settings


def has_login(settings: Mapping[str, str]) -> bool:
    return _is_on(settings, LOGIN)


def _is_on(settings: Mapping[str, str], name: str) -> bool:
    return settings.get(name, "").strip().lower() == "true"
