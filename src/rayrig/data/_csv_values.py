"""Which types a column of text can take with no value changed. Arrow does the parsing."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# A leading zero or a plus makes it a code, and a float holds every whole number below 9e15.
_WHOLE = r"-?(0|[1-9]\d*)"
_EXACT = r"(0|[1-9]\d{0,14}|[1-8]\d{15})"
_FLOAT = rf"-?{_EXACT}|[+-]?({_EXACT}(\.\d*)?e[+-]?\d+|{_EXACT}\.\d*|\.\d+(e[+-]?\d+)?)"
_NOT_FINITE = r"[+-]?(inf|infinity|nan)"
_THOUSANDS = r"[. \x{a0}\x{202f}]"
_WITH_COMMA = rf"-?(0|[1-9]\d*|[1-9]\d{{0,2}}({_THOUSANDS}\d{{3}})+)(,\d+(e[+-]?\d+)?)?|[+-]?\d+e[+-]?\d+|{_NOT_FINITE}"
_DATE = r"\d{4}-\d\d-\d\d.*"
# From 1678 to 2261, which nanoseconds can count. Beyond that, older releases of Arrow wrap round without an error.
_NEAR_DATE = r"(167[89]|16[89]\d|1[7-9]\d\d|2[01]\d\d|22[0-5]\d|226[01])-\d\d-\d\d.*"
_READS_BOTH_WAYS = r"-?[1-9]\d{0,2}[.,]\d{3}"
_LIKE_A_NUMBER = r"[(+\-−]?\p{Sc}? ?\p{Nd}+([.,' \x{a0}\x{202f}]\p{Nd}{3})*([.,．]\p{Nd}+)?[)\-]? ?(%|\p{Sc})?"  # noqa: RUF001
_LIKE_A_DATE = r"\d{1,4}[./ -](\d\d?|[a-z]{3,9})[./ -]\d{2,4}([ T].*)?"

TEXT, FLOAT = pa.string(), pa.float64()
# The first that all values fit is taken.
KINDS = (
    pa.int64(),
    FLOAT,
    pa.bool_(),
    pa.date32(),
    pa.time32("s"),
    *(pa.timestamp(unit, zone) for unit in ("s", "ns", "us") for zone in (None, "UTC")),
)


@dataclass
class Findings:
    """What one column of one file holds."""

    kinds: dict[str, list[pa.DataType]] = field(default_factory=lambda: {".": list(KINDS), ",": [pa.int64(), FLOAT]})
    values: int = 0
    has_text: bool = False  # perhaps only a word for null
    typed_looking: int = 0
    codes: int = 0
    odd_value: str | None = None  # one that keeps the column from having a type
    two_way_value: str | None = None  # such as 1.200
    marks: set[str] = field(default_factory=set)  # the decimal marks that some value can only be read with

    @classmethod
    def of_text(cls) -> "Findings":
        """For a column that is known to be text, whatever its values look like."""
        return cls(kinds={".": [], ",": []}, values=1, has_text=True)

    def add(self, cells: pa.Array, convert_options: Any) -> None:
        self.has_text = self.has_text or bool(pc.any(pc.not_equal(cells, "")).as_py())
        if not len(values := _trimmed(cells, convert_options).drop_null()):
            return
        self.values += len(values)
        for mark, kinds in self.kinds.items():
            kinds[:] = [kind for kind in kinds if _parsed(values, kind, mark, convert_options) is not None]
        if pa.int64() in self.kinds["."]:
            self.typed_looking = self.codes = self.values
            return
        if any(FLOAT in kinds for kinds in self.kinds.values()):
            reads_both_ways = _matching(values, _READS_BOTH_WAYS)
            self.two_way_value = self.two_way_value or _first(values, reads_both_ways)
            one_way = values.filter(pc.invert(reads_both_ways))
            self.marks |= {mark for mark in ".," if pc.any(pc.equal(pc.count_substring(one_way, mark), 1)).as_py()}
        if self.kinds["."]:
            self.typed_looking += len(values)
            return
        self.typed_looking += _count(values, f"{_LIKE_A_NUMBER}|{_LIKE_A_DATE}|{_FLOAT}")
        self.codes += _count(values, r"[+-]?\d+")
        self.odd_value = self.odd_value or _first(values, pc.invert(_matching(values, f"{_FLOAT}|{_DATE}")))
        self.odd_value = self.odd_value or values[0].as_py()

    def fitting(self, mark: str) -> list[pa.DataType]:
        """With this decimal mark. Only numbers depend on it."""
        return [kind for kind in KINDS if kind in self.kinds[mark if kind in KINDS[:2] else "."]]


def converted(cells: pa.Array, kind: pa.DataType, mark: str, convert_options: Any) -> pa.Array:
    if pa.types.is_null(kind):
        return pa.nulls(len(cells))
    if (result := _parsed(_trimmed(cells, convert_options), kind, mark, convert_options)) is None:
        raise pa.ArrowInvalid(f"a value is no longer a {kind}, so the file has changed since read_csv was called")
    return result


def _trimmed(cells: pa.Array, convert_options: Any) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(trimmed, pa.array(["", *convert_options.null_values])), None, trimmed)


def _parsed(values: pa.Array, kind: pa.DataType, mark: str, convert_options: Any) -> pa.Array | None:
    def parse(some: pa.Array) -> pa.Array | None:
        try:
            if kind in KINDS[:2]:
                return _numbers(some, kind, mark)
            return _truths(some, convert_options) if kind == pa.bool_() else _times(some, kind, convert_options)
        except pa.ArrowInvalid:
            return None

    # Most types fail at once, and Arrow would go through all values first.
    return None if parse(values[:8]) is None else parse(values)


def _numbers(values: pa.Array, kind: pa.DataType, mark: str) -> pa.Array | None:
    if mark == "," and not _all(values, _WHOLE):
        if not _all(values, _WITH_COMMA):
            return None
        values = pc.replace_substring(pc.replace_substring_regex(values, _THOUSANDS, ""), ",", ".")
    if not _all(values, f"{_FLOAT}|{_NOT_FINITE}" if kind == FLOAT else _WHOLE):
        return None
    numbers = values.cast(kind)
    has_overflowed = kind == FLOAT and not _all(values.filter(pc.is_inf(numbers)), _NOT_FINITE)
    return None if has_overflowed else numbers


def _truths(values: pa.Array, convert_options: Any) -> pa.Array | None:
    words = pc.utf8_lower(values)
    is_true, is_false = (
        pc.is_in(words, pa.array([word.lower() for word in each], TEXT))
        for each in (convert_options.true_values, convert_options.false_values)
    )
    is_known = pc.or_(pc.or_(is_true, is_false), values.is_null())
    return pc.if_else(values.is_valid(), is_true, None) if pc.all(is_known, min_count=0).as_py() else None


def _times(values: pa.Array, kind: pa.DataType, convert_options: Any) -> pa.Array | None:
    if pa.types.is_time(kind):
        if not _all(values, r"\d\d:\d\d(:\d\d)?"):
            return None
        return pc.binary_join_element_wise("1970-01-01", values, " ").cast(pa.timestamp("s")).cast(kind)
    forms = [form for form in convert_options.timestamp_parsers if isinstance(form, str)]
    if forms and pa.types.is_timestamp(kind):
        tries = [pc.strptime(values, form, kind.unit, error_is_null=True) for form in forms]
        found = pc.coalesce(pa.nulls(len(values), kind), *(each for each in tries if each.type == kind))
        return pc.coalesce(found, pc.if_else(found.is_valid(), None, values).cast(kind))
    is_in_nanoseconds = pa.types.is_timestamp(kind) and kind.unit == "ns"
    return values.cast(kind) if _all(values, _NEAR_DATE if is_in_nanoseconds else _DATE) else None


def _matching(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^({pattern})$", ignore_case=True)


def _all(values: pa.Array, pattern: str) -> bool:
    return bool(pc.all(_matching(values, pattern), min_count=0).as_py())


def _count(values: pa.Array, pattern: str) -> int:
    return int(pc.sum(_matching(values, pattern), min_count=0).as_py())


def _first(values: pa.Array, chosen: pa.Array) -> str | None:
    position = pc.index(chosen, True).as_py()
    return None if position < 0 else str(values[position].as_py())


def is_number(text: str) -> bool:
    return _all(pa.array([text]), _FLOAT)
