"""From the laptop: which runs are behind which login hosts, and which of them a command means."""

import contextlib
import re
import time
from collections.abc import Sequence

from msgspec.structs import replace

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.log import passed_over
from rayrig._base.say import warn
from rayrig._monitor import find
from rayrig._monitor.run_status import RunStatus
from rayrig._monitor.summary import Summary, summary
from rayrig._ray.hooks import this_node
from rayrig._remote import notes
from rayrig._remote.connection import Connection, connected
from rayrig._remote.messages import Look, Runs
from rayrig._remote.notes import Note, Site
from rayrig._remote.session import ask
from rayrig._run import records
from rayrig._run.record import ClusterRecord

_SUBMITTING_SECONDS = 3600  # at most, between a note and its record


class Hosts(contextlib.ExitStack):
    """The login hosts that a command needs. Each is logged in to once, at its first use."""

    def __init__(self) -> None:
        super().__init__()
        self._logins: dict[str, Connection | RayrigError] = {}

    def connection(self, site: Site) -> Connection:
        if site.host not in self._logins:
            try:
                self._logins[site.host] = self.enter_context(connected(site))
            except RayrigError as error:
                self._logins[site.host] = error
        if isinstance(login := self._logins[site.host], RayrigError):
            raise login
        return login._replace(site=site)

    def runs(self, whole: Site | None = None) -> list[tuple[Site, Summary]]:
        """Ours, and all that are at `whole`. A host is not asked about runs that are known to have ended."""
        noted, found = notes.load_all(), dict[str, tuple[Site, Summary]]()
        latest = {(it.site.host, it.name): it for it in noted}  # the host has renamed any earlier one of that name
        living = [it for it in noted if not it.has_ended or latest[it.site.host, it.name] is not it]
        for site in dict.fromkeys(filter(None, [whole, *(it.site for it in living)])):
            try:
                told = self.look(site, [it for it in living if it.site == site], at_all=site == whole)
                found |= {key: (site, run) for key, run in told.items()}
            except RayrigError as error:
                warn(f"{error.message}, so the state of its runs is unknown")
        for note in notes.load_all():
            found.setdefault(note.key, (note.site, _last_word(note) | ({} if note.has_ended else {"state": "unknown"})))
        return [(site, run | {"via": site.host}) for site, run in found.values()]

    def look(self, site: Site, ours: Sequence[Note], *, at_all: bool = False) -> dict[str, Summary]:
        """And bring those notes up to date."""
        told = ask(self.connection(site), Look(None if at_all else [it.key for it in ours]), Runs).summaries
        for note in ours:
            if run := told.get(note.key):
                notes.save(replace(note, name=run["name"], summary=run))
            elif note.has_ended:  # it has lost its name, and the host has forgotten it
                notes.forget(note)
            elif note.summary or time.time() - note.sent_at > _SUBMITTING_SECONDS:  # the host has no record of it
                notes.save(replace(note, summary=_last_word(note) | {"state": "ended", "reason": "unknown"}))
        return told

    def locate(self, name: str | None, usual: Site | None, *, ended: bool) -> tuple[Site | None, str | None]:
        """Where a run is, and its name if that takes a choice. `usual` is where the settings go. None is here."""
        noted = notes.load_all()
        if name:
            return _place_of(name, noted, usual), name
        if this_node.read():
            return None, None
        clusters = [it for it in noted if not it.is_exec]
        here = [it for it in find.known(ended=True) if not (it.record.within or it.record.joins)]
        living_here = [it.record.name for it in here if not it.has_ended]
        living = [(it.site, it.name) for it in clusters if not it.has_ended]
        if living and len(living) + len(living_here) > 1:
            living = [(site, run["name"]) for site, run in self.runs() if is_living(run)]
        if living and len(living) + len(living_here) > 1:
            names = ", ".join([*living_here, *(f"{name} (via {site.host})" for site, name in living)])
            raise RayrigError(f"there are several clusters: {names}", "Name one.", status=USAGE_STATUS)
        if living or living_here:
            return living[0] if living else (None, None)
        if ended and clusters and all(it.record.created_at < clusters[-1].sent_at for it in here):
            return clusters[-1].site, clusters[-1].name
        return None if ended and here else usual, None


def is_living(run: Summary) -> bool:
    """As `ls` has it: a cluster, and no part of one."""
    return run["state"] != "ended" and not run["cluster"]


def _place_of(name: str, noted: Sequence[Note], usual: Site | None) -> Site | None:
    """Of several with one name, one that has not ended wins, and then the latest."""
    places: list[tuple[bool, float, Site | None]]
    places = [(not it.has_ended, it.sent_at, it.site) for it in noted if it.name == name]
    with passed_over(RayrigError):
        if record := records.load(name):
            places.append((not record.is_over, record.created_at, None))
    if places:
        return max(places, key=lambda place: place[:2])[2]
    derived = re.fullmatch(r"(.+)(-exec-.*|\.\d{8}-\d{6}-\d{3})", name)  # a command on a cluster, or an earlier run
    return _place_of(derived[1], noted, usual) if derived else usual


def _last_word(note: Note) -> Summary:
    unheard = ClusterRecord(name=note.name, state="queued", provider="-", created_at=note.sent_at)
    return summary(RunStatus(unheard)) | (note.summary or {})  # an earlier release has noted fewer fields
