"""What is written as CSV comes back equal or is refused, and a frame keeps its index. No Ray is started."""

import csv as plain_csv
import datetime
import uuid
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, WriteOptions
from workloads.test_storage_csv import table_at

from rayrig import RayrigError
from rayrig.data import _csv_exact, _indexes
from rayrig.data._place import Place
from rayrig.sql import _digests

WORDS = ["1.10", "007", "", " ", "NA", "null", "nan", "true", "2024-01-01", "1e3", "sep=;", "\ufeff", "a\r\nb", '""']
TEXTS = st.sampled_from(WORDS) | st.text(' ,;|\t"\r\n\\\0x1é', max_size=6) | st.text(max_size=20)
TIMES = st.datetimes(datetime.datetime(2, 1, 1), datetime.datetime(9998, 1, 1))
VALUES = {
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.decimal128(20, 10): st.decimals(-(10**9), 10**9, places=10),
    pa.decimal256(50, 2): st.decimals(-(10**20), 10**20, places=2),
    pa.string(): TEXTS,
    pa.large_string(): TEXTS,
    pa.binary(): TEXTS.map(str.encode),
    pa.date32(): st.dates(),
    pa.time64("us"): st.times(),
    pa.duration("ns"): st.integers(-(2**62), 2**62),
    pa.timestamp("us"): TIMES,
    pa.timestamp("ns", "UTC"): st.integers(-(2**62), 2**62),
    pa.timestamp("us", "Europe/Amsterdam"): TIMES,
}


@st.composite
def tables(draw):
    rows, columns = draw(st.integers(0, 5)), {}
    for name in draw(st.lists(TEXTS, min_size=1, max_size=3, unique=True)):
        kind = draw(st.sampled_from([pa.string(), pa.float64()]) | st.sampled_from(list(VALUES)))
        columns[name] = pa.array(draw(st.lists(VALUES[kind] | st.none(), min_size=rows, max_size=rows)), kind)
    return pa.table(columns)


def write(table, folder="out", options=None):
    """One block, as a task and then the driver store it."""
    path = Path(folder, f"{uuid.uuid1().time}.csv").absolute()
    path.parent.mkdir(exist_ok=True)
    with pa.output_stream(path) as stream:
        exact = _csv_exact.write(table, stream, options)
    _csv_exact.save(Place(str(path.parent)), path.stem, {str(path): exact})
    return path


def exactly(table):
    """In a form that tells -0.0 from 0.0, and takes NaN for itself."""
    return table.schema, [repr(it.to_pylist()) if pa.types.is_floating(it.type) else it for it in table.columns]


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(table=tables(), piece_bytes=st.sampled_from([1, 1 << 20]))
@example(table=pa.table({"x": [1, None, 3, None, None]}), piece_bytes=1)
@example(table=pa.table({"": [None, "", None]}), piece_bytes=1)
def test_any_table_comes_back_equal_and_is_ordinary_csv(table, piece_bytes, monkeypatch, capsys):
    monkeypatch.setattr(_csv_exact, "_PIECE_BYTES", piece_bytes)
    path = write(table, folder := uuid.uuid4().hex)
    assert exactly(table_at(folder)) == exactly(table)
    assert capsys.readouterr().err == ""
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = plain_csv.reader((line.replace("\0", "0") for line in file), strict=True)
    assert (header, len(rows)) == ([name.replace("\0", "0") for name in table.column_names], len(table))
    for position, column in enumerate(table.columns):
        if column.type == pa.string():
            assert [(row or [""])[position] for row in rows] == [
                (it or "").replace("\0", "0") for it in column.to_pylist()
            ]


def test_pandas_finds_the_null_rows_of_one_column():
    for values in ([1, None, 3, None], ["a", None, "b", None]):
        assert pd.read_csv(write(pa.table({"x": values})))["x"].isna().tolist() == [False, True, False, True]


def test_a_row_may_be_longer_than_a_piece_and_categories_become_their_values():
    table = pa.table({"x": ["\r\n" * (9 << 20), "1"], "kind": ["b", "a"]})
    write(table.set_column(1, "kind", table["kind"].dictionary_encode()))
    assert table_at("out").equals(table)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([[1]], None, "the column 'x', which is a list"),
        ([b"a", b"\xff", b"b"], None, r"b'\\xff' \(binary\) in the column 'x'"),
        (pa.array([0, 2**30], pa.date32()), None, f"the value {2**30}"),
        (["a", ""], WriteOptions(quoting_style="none"), r"'' \(string\)"),
        (["a,b"], WriteOptions(quoting_style="none"), "'a,b'"),
    ],
)
def test_what_csv_cannot_hold_is_refused(values, options, message):
    with pytest.raises(RayrigError, match=f"CSV cannot hold {message}"):
        write(pa.table({"id": range(len(values)), "x": values}), options=options)


def test_the_options_of_the_writer_and_of_the_reader_apply():
    table = pa.table({"a": ["007", "-"], "b": [1.0, None]})
    path = write(table, options=WriteOptions(delimiter=";", quoting_style="all_valid"))
    assert path.read_text() == '"a";"b"\n"007";"1"\n"-";\n'
    assert (
        table_at(path) == table_at("out/*.csv") == table_at("out", parse_options=ParseOptions(delimiter=";")) == table
    )
    chosen = ConvertOptions(include_columns=["b"], column_types={"b": pa.int8()})
    assert table_at("out", convert_options=chosen) == pa.table({"b": pa.array([1, None], pa.int8())})
    assert table_at("out", read_options=ReadOptions(skip_rows=1, column_names=["x", "y"])).column_names == ["x", "y"]
    write(table, "bare", WriteOptions(include_header=False))
    assert table_at("bare") == table


def test_files_of_several_writes_and_of_other_tools_make_one_table(capsys):
    write(pa.table({"n": pa.array([1], pa.int8()), "v": ["1.10"], "late": [None], "odd": [Decimal("0.10")]}))
    write(pa.table({"n": [2], "v": ["007"], "late": [True], "odd": [0.5]}))
    Path("out/theirs.csv").write_text("n,v,late,odd\n2.5,1.20,false,\n")
    assert table_at("out").to_pydict() == {
        "n": [1.0, 2.0, 2.5],
        "v": ["1.10", "007", "1.20"],
        "late": [None, True, False],
        "odd": ["0.10", "0.5", ""],
    }
    assert "'odd' is text" in capsys.readouterr().err


def test_the_record_of_a_write_that_is_under_way_is_left_alone():
    write(table := pa.table({"a": [1]}))
    Path("out/_rayrig/0/files/_rayrig").mkdir(parents=True)
    Path("out/_rayrig/0/files/_rayrig/0.csv-types.json").write_text("it may be gone at any moment")
    assert table_at("out") == table


def test_a_file_that_was_edited_is_read_as_it_is_now():
    path = write(pa.table({"a": [1]}))
    path.write_text(path.read_text() + "x\n")
    assert table_at("out").to_pydict() == {"a": ["1", "x"]}


@given(table=tables(), cut=st.integers(0, 5))
@settings(max_examples=40)
def test_the_digest_of_a_sql_result_depends_on_its_rows_alone(table, cut):
    assert _digests.of_rows(table[cut:]) + _digests.of_rows(table[:cut]) == _digests.of_rows(table)


@pytest.mark.parametrize(
    "pair", [[2**60, 2**60 + 1], [None, 0], [None, ""], ["a\0b", "a\0c"], [b"\xff", b"\xfe"], [True, False]]
)
def test_the_digest_changes_when_two_rows_swap_a_value(pair):
    before, after = (pa.table({"id": [1, 2, 3], "x": [*it, None]}) for it in (pair, pair[::-1]))
    assert _digests.of_rows(before) != _digests.of_rows(after)


FRAME = pd.DataFrame({"a": [5, 6], "b": ["x", "y"]})
DAYS = pd.to_datetime(["2026-03-04", "2026-03-05"])


@pytest.mark.parametrize(
    ("frame", "added"),
    [
        (FRAME, {}),
        (FRAME.set_axis([0, 1]), {}),
        (FRAME.set_index("a", drop=False), {}),
        (FRAME[1:], {"index": [1]}),
        (FRAME.set_axis([0.0, 1.0]), {"index": [0.0, 1.0]}),
        (FRAME.set_axis(DAYS), {"index": list(DAYS)}),
        (FRAME.rename_axis("row"), {"row": [0, 1]}),
        (FRAME.set_index([[7, 8], "b"], drop=False), {"level_0": [7, 8]}),
    ],
)
def test_an_index_that_says_something_becomes_columns(frame, added):
    assert _indexes.with_index(frame).to_dict("list") == added | frame.to_dict("list")


def test_an_index_that_clashes_with_a_column_is_refused():
    with pytest.raises(RayrigError, match="rename_axis"):
        _indexes.with_index(FRAME.rename_axis("a"))


def test_a_dask_frame_keeps_its_index_too():
    def columns(frame):
        return list(_indexes.dask_with_index(frame).compute(scheduler="sync"))

    assert columns(frame := dd.from_pandas(FRAME, npartitions=2)) == ["a", "b"]
    assert columns(frame.groupby(["a", "b"]).size().to_frame("rows")) == ["a", "b", "rows"]
    assert columns(dd.from_pandas(FRAME.set_axis(DAYS), npartitions=2)) == ["index", "a", "b"]
    assert columns(dd.from_pandas(FRAME.iloc[1:], npartitions=2)) == ["index", "a", "b"]
    assert columns(frame.map_partitions(lambda it: it.set_index("a"), meta={"b": str})) == ["a", "b"]
    assert columns(dd.from_pandas(FRAME.set_index("a", drop=False), npartitions=2)) == ["a", "b"]
