"""Which types a column of text can take with no value changed. Arrow does the parsing."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# A leading zero or a plus makes it a code, and a float holds every whole number below 9e15.
_WHOLE = r"-?(0|[1-9]\d*)"
_EXACT = r"(0|[1-9]\d{0,14}|[1-8]\d{15})"
_SHORT = r"-?(0|[1-9]\d{0,14})"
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

_STARTS_LIKE_A_VALUE = r"^[^A-Za-z]"  # as each of the two above does

TEXT, INTEGER, FLOAT = pa.string(), pa.int64(), pa.float64()
_NUMBERS = (INTEGER, FLOAT)
_NO_TEXT = pa.scalar(None, TEXT)
_TIMES = (
    pa.date32(),
    pa.time32("s"),
    *(pa.timestamp(unit, zone) for unit in ("s", "ns", "us") for zone in (None, "UTC")),
)
KINDS = (*_NUMBERS, pa.bool_(), *_TIMES)  # the first that all values fit is taken


@dataclass
class Findings:
    """What one column of one file holds."""

    kinds: dict[str, list[pa.DataType]]  # by each decimal mark that the file may have
    may_have_commas: bool = False
    values: int = 0
    has_text: bool = False  # perhaps only a word for null
    is_bare: bool = True  # Arrow's CSV parser finds the same values and nulls in the cells as we do
    typed_looking: int = 0
    codes: int = 0
    odd_value: str | None = None  # one that keeps the column from having a type
    two_way_value: str | None = None  # such as 1.200
    marks: set[str] = field(default_factory=set)  # the decimal marks that some value can only be read with

    @classmethod
    def of_unknown(cls, *, may_have_commas: bool) -> "Findings":
        """For a column of which nothing has been seen."""
        return cls({".": list(KINDS), ",": list(_NUMBERS) if may_have_commas else []}, may_have_commas)

    @classmethod
    def of_text(cls) -> "Findings":
        """For a column that is known to be text, whatever its values look like."""
        return cls(kinds={".": [], ",": []}, values=1, has_text=True)

    def add(self, column: pa.ChunkedArray, convert_options: Any) -> None:
        values = _trimmed(cells := _whole(column), convert_options)
        if values.null_count:
            has_our_nulls = "" in convert_options.null_values and convert_options.quoted_strings_can_be_null
            self.is_bare = self.is_bare and has_our_nulls and pc.utf8_trim_whitespace(cells).equals(cells)
            values = values.drop_null()
        else:
            self.is_bare = self.is_bare and values.equals(cells)
        if not len(values):
            self.has_text = self.has_text or bool(pc.max(pc.binary_length(cells)).as_py())
            return
        self.values, self.has_text = self.values + len(values), True
        for mark, kinds in self.kinds.items():
            kinds[:] = _kinds_that_fit(values, kinds, mark, convert_options)
        if INTEGER in self.kinds["."]:
            self.typed_looking = self.codes = self.values
            return
        if self.may_have_commas and any(FLOAT in kinds for kinds in self.kinds.values()):
            reads_both_ways = _matching(values, _READS_BOTH_WAYS)
            self.two_way_value = self.two_way_value or _first(values, reads_both_ways)
            one_way = values.filter(pc.invert(reads_both_ways))
            self.marks |= {mark for mark in ".," if pc.any(pc.equal(pc.count_substring(one_way, mark), 1)).as_py()}
        if self.kinds["."]:
            self.typed_looking += len(values)
            return
        # The pattern takes milliseconds to compile, and most text need not meet it.
        if len(doubtful := values.filter(pc.match_substring_regex(values, _STARTS_LIKE_A_VALUE))):
            self.typed_looking += _count(doubtful, f"{_LIKE_A_NUMBER}|{_LIKE_A_DATE}|{_FLOAT}")
            self.codes += _count(doubtful, r"[+-]?\d+")
        first = values[0].as_py()
        if not self.odd_value and re.match(_STARTS_LIKE_A_VALUE, first):
            self.odd_value = _first(values, pc.invert(_matching(values, f"{_FLOAT}|{_DATE}")))
        self.odd_value = self.odd_value or first

    def fitting(self, mark: str) -> list[pa.DataType]:
        """The types that fit with this decimal mark. Only numbers depend on it."""
        if mark == ".":
            return self.kinds["."]
        return [*self.kinds[mark], *(kind for kind in self.kinds["."] if kind not in _NUMBERS)]


def _kinds_that_fit(values: pa.Array, kinds: list[pa.DataType], mark: str, convert_options: Any) -> list[pa.DataType]:
    if not kinds:
        return []
    found = set()
    for kind in _likely_kinds([values[0].as_py(), values[-1].as_py()], mark, convert_options):
        if kind not in kinds or kind in found:
            continue
        # Most numbers are short, and their form alone shows that they fit.
        if kind in _NUMBERS and _all(values, _SHORT if kind == INTEGER else rf"{_SHORT}([{mark}]\d+)?"):
            found |= {kind, FLOAT}
        elif _parsed(values, kind, mark, convert_options) is not None:
            found.add(kind)
    return [kind for kind in kinds if kind in found]


def _likely_kinds(sample: list[str], mark: str, convert_options: Any) -> Iterator[pa.DataType]:
    """The types worth trying on a column with these values. Most are not, and each call of Arrow has its price."""
    if all(re.match(r"[\d.+-]|inf|nan", it, re.IGNORECASE) for it in sample):
        yield from [FLOAT] if mark in "".join(sample) else _NUMBERS
    words = {word.lower() for word in (*convert_options.true_values, *convert_options.false_values)}
    if all(it.lower() in words or not it.isascii() for it in sample):
        yield pa.bool_()
    if convert_options.timestamp_parsers or all(re.match(r"\d\d:|\d{4}-", it) for it in sample):
        yield from _TIMES


def converted(cells: pa.ChunkedArray, kind: pa.DataType, mark: str, convert_options: Any) -> pa.Array:
    if pa.types.is_null(kind):
        return pa.nulls(len(cells))
    if (result := _parsed(_trimmed(_whole(cells), convert_options), kind, mark, convert_options)) is None:
        raise pa.ArrowInvalid(f"a value is no longer a {kind}, so the file has changed since read_csv was called")
    return result


def is_parsed_alike(kind: pa.DataType, mark: str, convert_options: Any) -> bool:
    """Whether Arrow's CSV parser gives what `converted` does, for bare cells that are known to fit the type."""
    if kind in _NUMBERS:
        return mark == "."
    return (pa.types.is_date(kind) or pa.types.is_timestamp(kind)) and not convert_options.timestamp_parsers


def _whole(cells: pa.ChunkedArray) -> pa.Array:
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()  # which would copy a single one


def _trimmed(cells: pa.Array, convert_options: Any) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    is_null = pc.is_in(trimmed, _as_array("", *convert_options.null_values))
    return pc.if_else(is_null, _NO_TEXT, trimmed) if is_null.true_count else trimmed


@functools.lru_cache(maxsize=8)
def _as_array(*words: str) -> pa.Array:
    return pa.array(words, TEXT)


def _parsed(values: pa.Array, kind: pa.DataType, mark: str, convert_options: Any) -> pa.Array | None:
    try:
        if kind in _NUMBERS:
            return _numbers(values, kind, mark)
        if kind == pa.bool_():
            return _truths(values, convert_options)
        # Most of these fail at once, and Arrow would go through all values first.
        return None if _times(values[:8], kind, convert_options) is None else _times(values, kind, convert_options)
    except pa.ArrowInvalid:
        return None


def _numbers(values: pa.Array, kind: pa.DataType, mark: str) -> pa.Array | None:
    if mark == "," and not _all(values, _WHOLE):
        if not _all(values, _WITH_COMMA):
            return None
        values = pc.replace_substring(pc.replace_substring_regex(values, _THOUSANDS, ""), ",", ".")
    if not _all(values, _WHOLE if kind == INTEGER else f"{_FLOAT}|{_NOT_FINITE}"):
        return None
    numbers = values.cast(kind)
    if kind == FLOAT and (is_infinite := pc.is_inf(numbers)).true_count:
        return numbers if _all(values.filter(is_infinite), _NOT_FINITE) else None  # or else one has overflowed
    return numbers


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
    return not _matching(values, pattern).false_count


def _count(values: pa.Array, pattern: str) -> int:
    return int(_matching(values, pattern).true_count)


def _first(values: pa.Array, chosen: pa.Array) -> str | None:
    position = pc.index(chosen, True).as_py()
    return None if position < 0 else str(values[position].as_py())


def is_number(text: str) -> bool:
    return bool(re.fullmatch(_FLOAT, text, re.ASCII | re.IGNORECASE))
