"""A run's history as one HTML page that needs no other file and runs no script."""

import html
import itertools
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator
from importlib import resources

from rayrig._base.model.samples import Tally, format_hours, stages_of
from rayrig._base.text import printable
from rayrig._base.units import count, format_duration
from rayrig._usage.history import History, Timeline

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_PARTS = {
    "used": "Reserved and busy",
    "idle": "Reserved but idle",
    "unmeasured": "Reserved, not measured",
    "unclaimed": "In placement groups, with no worker",
    "unreserved": "Not reserved",
}
_HOLDERS_SHOWN, _RESTARTS_SHOWN = 15, 100
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400)
# Each area is drawn over the one before it.
_AREAS: dict[str, Callable[[Tally], float]] = {
    "stray": lambda tally: max(tally.reserved, tally.reserved + tally.busy - tally.used),
    "unmeasured": lambda tally: tally.reserved,
    "idle": lambda tally: tally.used + tally.idle,
    "used": lambda tally: tally.used,
}
_LEGEND = {**{part: _PARTS[part] for part in ("used", "idle", "unmeasured")}, "stray": "Busy beyond what is reserved"}


def render(history: History) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text()
    sections = (_heading, _story, _figures, _breakdown, _thrift, _timelines, _holders)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>GPU use of {_text(history.cluster)}</title><style>{style}</style><main>",
            *itertools.chain.from_iterable(section(history) for section in sections),
            "</main></html>\n",
        ]
    )


def _heading(history: History) -> Iterator[str]:
    models = Counter(timeline.gpu.model for timeline in history.timelines)
    nodes = count(len({timeline.host for timeline in history.timelines}), "node")
    gpus = ", ".join(f"{number} &times; {_text(model)}" for model, number in models.items())
    began = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(history.start))
    yield f"<h1>GPU use of {_text(history.cluster)}</h1>"
    yield f'<p class="quiet">{gpus} on {nodes}, for {format_duration(history.end - history.start)} from {began}</p>'
    if not history.is_complete:
        yield '<p class="notice">The samples have no end: the run is still going, or it was killed.</p>'
    if history.damaged_lines:
        yield f'<p class="notice">Left out: {count(history.damaged_lines, "damaged line")} of the sample file.</p>'


def _story(history: History) -> Iterator[str]:
    if history.command:
        yield f'<p id="command"><code>{_text(shlex.join(history.command))}</code></p>'
    for number, end in list(enumerate(history.restarts, 1))[-_RESTARTS_SHOWN:]:
        after = format_duration(max(0, end.at - history.start))
        yield f'<p class="quiet restart">Attempt {number} was cut short after {after}: {_text(end.outcome)}</p>'
    if history.outcome:
        yield f'<p id="outcome">Outcome: {_text(history.outcome)}</p>'


def _figures(history: History) -> Iterator[str]:
    hours = history.hours
    notes = {
        "held": "from the cluster's start",
        "reserved": f"{_percent(hours.reserved, hours.held)} of held",
        "busy": "no GPU had a meter" if hours.busy is None else f"{_percent(hours.busy, hours.measured)} of measured",
    }
    yield '<dl class="figures">'
    for name, note in notes.items():
        figure = "unknown" if getattr(hours, name) is None else format_hours(getattr(hours, name))
        yield f'<div><dt>GPU-hours {name}</dt><dd id="{name}">{figure}</dd><dd class="quiet">{note}</dd></div>'
    yield "</dl>"


def _breakdown(history: History) -> Iterator[str]:
    held = history.total.held
    parts = {part: seconds for part, seconds in history.breakdown.items() if seconds > held / 2000}
    yield '<h2>Where the hours went</h2><div class="bar">'
    yield from (f'<span class="{part}" style="flex:{seconds:.2f}"></span>' for part, seconds in parts.items())
    yield '</div><ul class="legend" id="breakdown">'
    for part, seconds in parts.items():
        yield f'<li><i class="{part}"></i>{_PARTS[part]}: <b>{_hours(seconds)} h</b> ({_percent(seconds, held)})</li>'
    stages = (f"{name} <b>{format_hours(hours)} h</b>" for name, hours in stages_of(history.hours).items())
    yield f'</ul><p id="stages">Of the hours held: {", ".join(stages)}.</p>'


def _thrift(history: History) -> Iterator[str]:
    if saving := history.waste.largest_saving():
        hours = format_hours(saving.gpu_hours)
        yield f'<p id="saving"><code>{_text(saving.flag)}</code> could have saved up to <b>{hours} h</b>.</p>'
    if given_back := history.given_back:
        each = [f"{_text(host)} after {format_duration(max(0, at - history.start))}" for host, at in given_back]
        more = f", and {len(each) - _HOLDERS_SHOWN} more" if each[_HOLDERS_SHOWN:] else ""
        yield f'<p id="given-back">Given back: {", ".join(each[:_HOLDERS_SHOWN])}{more}.</p>'


def _timelines(history: History) -> Iterator[str]:
    yield '<h2>Each GPU over time</h2><ul class="legend">'
    yield from (f'<li><i class="{part}"></i>{meaning}</li>' for part, meaning in _LEGEND.items())
    yield "</ul>"
    ticks = _ticks(history.end - history.start)
    for host, timelines in itertools.groupby(history.timelines, lambda timeline: timeline.host):
        yield f'<section><div class="row axis"><h3>{_text(host)}</h3><div class="track">{ticks}</div>'
        yield "<span>Reserved</span><span>Busy</span></div>"
        yield from map(_timeline, timelines)
        yield "</section>"


def _ticks(seconds: float) -> str:
    step = next((step for step in _TICKS if seconds / step <= 8), int(seconds / 8 // 86400 + 1) * 86400)
    places = range(0, int(seconds * 0.97) + 1, step)
    return "".join(f'<span style="left:{place / seconds:.2%}">{format_duration(place)}</span>' for place in places)


def _timeline(timeline: Timeline) -> str:
    gpu, total, width = timeline.gpu, timeline.total, len(timeline.columns)
    areas = "".join(f'<path class="{part}" d="{_outline(timeline, height)}"/>' for part, height in _AREAS.items())
    reserved = _percent(total.reserved, total.held)
    busy = _percent(total.busy, total.measured) if total.measured else "unknown"
    return (
        f'<div class="row gpu"><span title="{_text(gpu.model)}"><b>{gpu.index}</b> {_text(gpu.pci)}</span>'
        f'<div class="track"><svg viewBox="0 0 {width} 100" preserveAspectRatio="none" role="img" '
        f'aria-label="reserved {reserved}, busy {busy}">{areas}</svg>{"".join(_holder_labels(timeline))}</div>'
        f"<span>{reserved}</span><span>{busy}</span></div>"
    )


def _outline(timeline: Timeline, height: Callable[[Tally], float]) -> str:
    heights = (round(100 * min(1, height(column) / column.held)) if column.held else 0 for column in timeline.columns)
    return "M0 100" + "".join(f"V{100 - level}h{len(list(run))}" for level, run in itertools.groupby(heights)) + "V100z"


def _holder_labels(timeline: Timeline) -> Iterator[str]:
    column, width = 0, len(timeline.holders)
    for label, run in itertools.groupby(timeline.holders):
        length = len(list(run))
        if label:
            place = f"left:{column / width:.2%};width:{length / width:.2%}"
            yield f'<span class="holder" style="{place}" title="{_text(label)}">{_text(label)}</span>'
        column += length


def _holders(history: History) -> Iterator[str]:
    holders = history.most_idle
    yield "<h2>Holders, by idle GPU-hours</h2>"
    if not holders:
        yield "<p>No task or actor was seen holding a GPU.</p>"
        return
    yield '<table id="holders"><tr><th>Holder<th>Reserved<th>Busy<th>Idle<th>Idle share'
    for label, share in holders[:_HOLDERS_SHOWN]:
        measured = share.used + share.idle
        figures = [_hours(share.used), _hours(share.idle), _percent(share.idle, measured)]
        cells = [_text(label), _hours(share.reserved), *(figures if measured else ["unknown"] * 3)]
        yield "<tr>" + "".join(f"<td>{cell}" for cell in cells)
    yield "</table>"
    if len(holders) > _HOLDERS_SHOWN:
        yield f'<p class="quiet">And {len(holders) - _HOLDERS_SHOWN} more, which <code>--json</code> lists.</p>'


def _text(text: str) -> str:
    return html.escape(printable(text))


def _hours(seconds: float) -> str:
    return format_hours(seconds / 3600)


def _percent(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "0%"
