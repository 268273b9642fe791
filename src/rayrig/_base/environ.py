"""Applying a set of changes to an environment."""

from collections.abc import Mapping, MutableMapping

Changes = dict[str, str | None]  # None removes a variable


def apply(environ: MutableMapping[str, str], changes: Mapping[str, str | None]) -> Changes:
    """Change it in place, removing what is None. Returns the changes that undo these."""
    undo = {name: environ.get(name) for name in changes}
    for name, value in changes.items():
        if value is None:
            environ.pop(name, None)
        else:
            environ[name] = value
    return undo


def changed(environ: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    copy = dict(environ)
    apply(copy, changes)
    return copy
