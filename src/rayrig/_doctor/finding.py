"""What the doctor says."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

# Only an error would break a `rayrig run`. A note is no fault by itself.
Level = Literal["error", "warning", "note"]


class Finding(Struct, frozen=True, kw_only=True):
    id: str  # docs/reference/doctor.md lists them
    level: Level = "warning"
    evidence: str
    consequence: str
    fix: str  # to paste into a shell
    handled: bool = False  # `rayrig run` takes care of it


class Diagnosis(Struct, frozen=True, kw_only=True):
    ok: bool
    facts: tuple[str, ...]
    findings: tuple[Finding, ...]
    unchecked: tuple[str, ...]


def diagnosis(facts: Iterable[str], findings: Iterable[Finding], unchecked: Iterable[str]) -> Diagnosis:
    ordered = tuple(sorted(findings, key=lambda finding: (get_args(Level).index(finding.level), finding.handled)))
    ok = all(finding.level != "error" for finding in ordered)
    return Diagnosis(ok=ok, facts=tuple(facts), findings=ordered, unchecked=tuple(unchecked))


def listed(names: Iterable[object], most: int = 4) -> str:
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
