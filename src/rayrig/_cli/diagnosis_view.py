"""The doctor's findings, as text to read and to paste into a bug report."""

import shutil
import textwrap
from collections import Counter

import click

from rayrig._base.text import printable
from rayrig._base.units import count
from rayrig._doctor.finding import Diagnosis, Finding

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_WIDEST = 110
_INDENT = " " * 2


def show(found: Diagnosis) -> None:
    for fact in found.facts:
        click.echo(printable(fact))
    for finding in found.findings:
        _show_finding(finding)
    click.echo()
    for text in found.unchecked:
        click.echo(_wrapped(f"Not checked: {text}.", first=""))
    levels = Counter(finding.level for finding in found.findings)
    counts = ", ".join(count(number, level) for level, number in levels.items())
    verdict = "nothing here would break `rayrig run`" if found.ok else "a run would break"
    click.secho(f"{counts}: {verdict}." if counts else "No fault found.", bold=True)


def _show_finding(finding: Finding) -> None:
    care = "rayrig run takes care of this" if finding.handled else "rayrig run does not mend this"
    click.echo(f"\n{click.style(f'{finding.level}: {finding.id}', _COLOURS[finding.level], bold=True)} ({care})")
    click.echo(_wrapped(finding.evidence))
    click.echo(_wrapped(finding.consequence))
    click.echo(f"{_INDENT}Fix: {click.style(printable(finding.fix), bold=True)}")  # on one line, to be pasted


def _wrapped(text: str, first: str = _INDENT) -> str:
    width = max(40, min(_WIDEST, shutil.get_terminal_size((_WIDEST, 0)).columns))
    wrapper = textwrap.TextWrapper(width, first, _INDENT, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(printable(text))
