"""What rayrig and its extras need on a node. rayrig itself is uploaded, so pip cannot work that out there."""

import functools
from collections.abc import Iterable, Iterator
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from rayrig._base.errors import USAGE_STATUS, RayrigError, did_you_mean

_FOR_DEVELOPERS = ("lint", "test")
_NOT_BY_AN_EXTRA = ("cryptography", "uv")  # every node has the first, and only the submitter uses the second


def requirements(ray_version: str) -> list[str]:
    """What every node needs."""
    needed = [it for it in _declared_by("rayrig") if it.name != "ray" and "extra" not in str(it.marker)]
    return [f"ray[client,default]=={ray_version}", *map(str, needed), "cryptography>=40"]


def installed_here() -> list[str]:
    """No installer records which extras it was asked for, so one counts if all that it names is here."""
    return [extra for extra in _offered() if all(map(_is_installed, _added_by("rayrig", [extra])))]


def packages_of(extras: Iterable[str]) -> Iterator[str]:
    """Those that are here are held to their versions here. Ray's version is chosen elsewhere."""
    for extra in map(canonicalize_name, extras):
        if extra not in (offered := _offered()):
            hint = did_you_mean(extra, offered) or f"It has: {', '.join(offered)}."
            raise RayrigError(f"rayrig has no extra {extra!r}", hint, status=USAGE_STATUS)
        for it in _added_by("rayrig", [extra]):
            is_held = it.name != "ray" and _is_installed(it)
            yield without_version(it) + (f"=={version_here(it.name)}" if is_held else str(it.specifier))


def version_here(name: str) -> str | None:
    """As an index lists it, so without a mark such as +cpu."""
    try:
        return Version(metadata.version(name)).public
    except metadata.PackageNotFoundError:
        return None


def without_version(requirement: Requirement) -> str:
    return requirement.name + (f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else "")


def _offered() -> list[str]:
    extras = metadata.metadata("rayrig").get_all("Provides-Extra") or ()
    return [extra for extra in extras if not extra.startswith(_FOR_DEVELOPERS)]


@functools.cache
def _declared_by(name: str) -> list[Requirement]:
    return list(map(Requirement, metadata.requires(name) or ()))


def _added_by(name: str, extras: Iterable[str]) -> Iterator[Requirement]:
    extras = list(extras)
    for it in _declared_by(name) if extras else ():
        applies = [it.marker.evaluate({"extra": extra}) for extra in ("", *extras)] if it.marker else [True]
        if any(applies) and not applies[0] and it.name not in _NOT_BY_AN_EXTRA:
            yield from _added_by(name, it.extras) if it.name == name else [it]


def _is_installed(requirement: Requirement) -> bool:
    version = version_here(requirement.name)
    if not (version and requirement.specifier.contains(version, prereleases=True)):
        return False
    return all(version_here(it.name) for it in _added_by(requirement.name, requirement.extras))
