"""Sending the working folder to a snapshot on the login host. Only what the host lacks travels."""

import hashlib
import os
import re
from pathlib import Path, PurePosixPath

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._base.settings import Settings
from rayrig._base.text import printable
from rayrig._base.units import MIB, listed
from rayrig._remote import rsync
from rayrig._remote.connection import Connection
from rayrig._remote.messages import Discard, Place, Prepare
from rayrig._remote.session import Session, ask
from rayrig._transport.folder import contents, patterns
from rayrig._transport.folder.fetching import STAGE
from rayrig._transport.folder.listing import Listing, entry_of

_RULES = contents.Rules(
    500 * MIB,
    100_000,
    "Leave that out with --ignore or .gitignore. A link is sent as a link, and so can lead to data on the host.",
    is_ignored=lambda name: name.startswith(STAGE),
)


def choose(folder: Path, settings: Settings) -> Listing:
    """What is to be sent of the working folder."""
    fetch, kept = settings.fetch, _kept(folder, settings.keep)
    rules = _RULES.ignoring([*settings.ignore, *(f"/{it}" for it in kept)])
    try:
        found = contents.of(folder, rules)
    except contents.TooLargeError:
        if not fetch or any(patterns.names(it, patterns.ANY_NAME) for it in fetch):  # that is everything
            raise
        without_results = rules.ignoring([*settings.ignore, *(f"/{it}" for it in fetch)])
        found = contents.of(folder, without_results)
        say("leaving behind what --fetch names, since the folder is too large with it")
    if local := [printable(it) for it in kept if (folder / it).is_file() or any((folder / it).glob("*"))]:
        say(f"leaving behind {listed(local)}, since --keep gives the job the host's own")
    return Listing(
        project=f"{re.sub(r'[^A-Za-z0-9]+', '-', folder.name)[:40]}-{_digest(folder)}",
        folder_name=folder.name,
        entries={name: entry_of(it) for name, it in found.items()},
        kept=kept,
    )


def send(connection: Connection, folder: Path, request: Prepare) -> Place:
    place = ask(connection, request, Place)
    try:
        if place.wanted:
            rsync.send(connection, folder, place)
    except RayrigError:
        with passed_over(RayrigError), Session(connection, Discard(place.key)) as session:  # it may fill the quota
            session.wait()
        raise
    return place


def _kept(folder: Path, keep: tuple[str, ...]) -> tuple[str, ...]:
    """A path that is not here is taken for a file if it ends as `model.pt` does."""
    kept = []
    for text in keep:
        if not (path := PurePosixPath(text)).parts or patterns.has_wildcards(text):
            raise RayrigError(f"--keep takes one folder or file inside this one, and not {text}", status=USAGE_STATUS)
        looks_like_a_file = re.fullmatch(r"\.[A-Za-z]\w*", path.suffix) and not text.endswith("/")
        is_a_file = (folder / path).is_file() or (looks_like_a_file and not (folder / path).is_dir())
        kept.append(str(path) if is_a_file else f"{path}/")
    folders = tuple(it for it in kept if it.endswith("/"))
    return tuple(it for it in dict.fromkeys(kept) if not it[:-1].startswith(folders))  # those hold the rest


def _digest(folder: Path) -> str:
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]
