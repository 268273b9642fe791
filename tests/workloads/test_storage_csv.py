"""CSV as people save it is read whole, or refused with the cause. No Ray is started."""

import csv as plain_csv
import datetime
import io
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions

from rayrig import RayrigError, data
from rayrig.data import _csv, _place, _shares

CLEAN = 'id,name,share\n1,"two\nlines; é",1200.5\n2,b,3\n'
ROWS = {"id": [1, 2], "name": ["two\nlines; é", "b"], "share": [1200.5, 3.0]}


def table_at(address, **options):
    place = _place.find(address, None)
    readers = pickle.loads(pickle.dumps(_csv.plan(place, options)))  # as they reach a worker
    return pa.concat_tables(it for path, reader in readers.items() for it in reader(pa.input_stream(path)))


def read(content, **options):
    Path("a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return table_at("a.csv", **options).to_pydict()


def read_folder(files):
    Path("in").mkdir()
    for name, text in files.items():
        Path("in", name).write_text(text)
    return table_at("in").to_pydict()


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_shares, "_FEW_BYTES", sys.maxsize)  # or tasks would look into a large file


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n").replace("two\r", "two").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").replace("two\r", "two\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "|"),
        "\n" + CLEAN.replace(",", ";"),
        "sep=:\r\n" + CLEAN.replace(",", ":") + "  \n",
        CLEAN.replace(",", ";").replace("1200.5", "1.200,5"),
        CLEAN.replace(",", ";").replace("1200.5", "1\xa0200,5"),
        'id, name, share\n1,"two\nlines; é", 1.2005E3\n\n2, b, 3\n',
        'id,name,share,,\n1,"two\nlines; é",1200.5,,\n2,b,3,,\n',
    ],
)
def test_each_way_of_saving_gives_what_a_clean_file_gives(content, capsys):
    assert read(content) == ROWS
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["01234", "99999"], None),
        (["12345678901234567891", "1"], None),
        (["9007199254740993", "0.5"], None),
        (["+4712345678", "0x1F"], None),
        (["1e999", "1"], None),
        (["NA", "NA"], None),
        (["NA", "Oslo"], None),
        (["9007199254740993", "NA", "-1"], [2**53 + 1, None, -1]),
        (["1", "2.5", "-inf", ""], [1.0, 2.5, -float("inf"), None]),
        (["1700000000000001.0", ""], [1700000000000001.0, None]),
        (["TRUE", "false", ""], [True, False, None]),
        (["2024-02-29", ""], [datetime.date(2024, 2, 29), None]),
        (["12:30", "01:02:03"], [datetime.time(12, 30), datetime.time(1, 2, 3)]),
        (["9999-12-31 00:00:00.5"], [datetime.datetime(9999, 12, 31, 0, 0, 0, 500000)]),
        (["2024-01-01T01:00:00+01:00"], [datetime.datetime(2024, 1, 1, tzinfo=datetime.timezone.utc)]),
        (["2024-01-01T01:00:00Z", "2024-01-01T01:00:00"], None),
    ],
)
def test_a_column_gets_a_type_only_if_no_value_changes(cells, expected):
    found = read("id,a\n" + "".join(f"1,{cell}\n" for cell in cells))["a"]
    assert [(it, type(it)) for it in found] == [(it, type(it)) for it in expected or cells]


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ('a,b\n1,"big\n2,x\n', "line 2.*quote_char=False", {"parse_options": ParseOptions(quote_char=False)}, [1, 2]),
        ('a\n"Big" Joe\n', "line 2.*quote_char", {"parse_options": ParseOptions(quote_char=False)}, ['"Big" Joe']),
        ('a\n"x\\"y"\n', "escape_char", {"parse_options": ParseOptions(escape_char="\\")}, ['x"y']),
        ("a\nJosé\n".encode("cp1252"), "Jos.*encoding=", {"read_options": ReadOptions(encoding="cp1252")}, ["José"]),
        ("Sales\n\na;b\n1;2\n", "skip_rows=2", {"read_options": ReadOptions(skip_rows=2)}, [1]),
        ("Sales,\n,\na,b\n1,2\n", "skip_rows=2", {"read_options": ReadOptions(skip_rows=2)}, [1]),
        ("a;b\n1.200;x\n", "'1.200'.*'a'.*decimal_p", {"convert_options": ConvertOptions(decimal_point=",")}, [1200]),
        ("a;b\n1.200;x\n", "decimal_point", {"convert_options": ConvertOptions(decimal_point=".")}, [1.2]),
        ("a;b, c\n1;2,5\n", "delimiter=';'", {"parse_options": ParseOptions(delimiter=";")}, [1]),
        ("a,b\n1,2\n;|\n", "line 3", {"parse_options": ParseOptions(invalid_row_handler="skip".format)}, [1]),
        ("1,2.5\n3,4\n", "only numbers", {"read_options": ReadOptions(column_names=["a", "b"])}, [1, 3]),
        ("a,a\n1,2\n", "2 columns named", {"read_options": ReadOptions(skip_rows=1, column_names=["a", "b"])}, [1]),
        (
            "a,b\n1,2\n3,4,5\n6,7\n",
            "line 3 has 3 cells.*invalid_row_handler",
            {"parse_options": ParseOptions(invalid_row_handler="skip".format)},
            [1, 6],
        ),
    ],
)
def test_a_refusal_names_the_cause_and_an_argument_that_helps(content, message, options, expected):
    with pytest.raises(RayrigError, match=rf"(?s)a\.csv.*{message}"):
        read(content)
    assert read(content, **options)["a"] == expected


@pytest.mark.parametrize(
    ("content", "warning", "expected"),
    [
        ("1,red|green|blue\n2,a|b|c\n", "autogenerate_column_names", {"1": [2], "red|green|blue": ["a|b|c"]}),
        ("a\n1\n2\nTotal\n", "'a' stays text, because of 'Total'", {"a": ["1", "2", "Total"]}),
        ('a\n"1,234.5"\n', "because of '1,234.5'", {"a": ["1,234.5"]}),
        ("a\n01/02/2024\n", "timestamp_parsers", {"a": ["01/02/2024"]}),
        ("tags\na|b\nc|d\n", "as one column.", {"tags": ["a|b", "c|d"]}),
        ("tags\na;b\nc;d;e\n", "as one column.", {"tags": ["a;b", "c;d;e"]}),
        ("a,b\n1,2\n,\n,\n", "each row with no value", {"a": [1], "b": [2]}),
    ],
)
def test_what_may_surprise_is_said(content, warning, expected, capsys):
    assert read(content) == expected
    assert warning in capsys.readouterr().err


def test_other_numbers_settle_what_a_point_means():
    assert read("a;b\n1.200;2,5\n") == {"a": [1200], "b": [2.5]}
    assert read("a;b\n1.200;2.5\n") == {"a": [1.2], "b": [2.5]}


def test_pyarrows_options_apply():
    no_header = ReadOptions(autogenerate_column_names=True)
    assert read("1,red|green|blue\n", read_options=no_header) == {"f0": [1], "f1": ["red|green|blue"]}
    assert read("\ufeffa\n1\n", read_options=ReadOptions(encoding="UTF-8")) == {"a": [1]}
    assert read("a\nkg\n1\n", read_options=ReadOptions(skip_rows_after_names=1)) == {"a": [1]}
    convert = ConvertOptions(
        column_types={"a": pa.int8()},
        include_columns=["d", "c", "b", "a"],
        null_values=["-"],
        timestamp_parsers=["%d/%m/%Y"],
        auto_dict_encode=True,
    )
    found = read("a,b,c,d,e\n007,-,01/02/2024,x,y\n8,1,-,x,y\n", convert_options=convert)
    assert found == {"d": ["x", "x"], "c": [datetime.datetime(2024, 2, 1), None], "b": [None, 1], "a": [7, 8]}
    with pytest.raises(RayrigError, match="no column 'd'"):
        read("a\n1\n", convert_options=convert)


@pytest.mark.parametrize("ending", ["gz", "bz2", "lz4", "zst"])
@pytest.mark.parametrize("arguments", [None, {"compression": None, "buffer_size": 64}])
def test_a_compressed_file(ending, arguments):
    with pa.output_stream(f"a.csv.{ending}") as file:
        file.write(CLEAN.encode())
    assert table_at(f"a.csv.{ending}", arrow_open_stream_args=arguments).to_pydict() == ROWS


@pytest.mark.parametrize(("name", "arguments"), [("a.csv.snappy", None), ("a.csv", {"compression": "snappy"})])
def test_snappy_is_left_to_its_own_package(name, arguments, monkeypatch):
    Path(name).write_bytes(CLEAN.encode()[::-1])
    place, options = _place.find(name, None), {"arrow_open_stream_args": arguments}
    monkeypatch.setitem(sys.modules, "snappy", None)
    with pytest.raises(RayrigError, match="python-snappy"):
        _csv.plan(place, options)
    reversing = SimpleNamespace(stream_decompress=lambda source, target: target.write(source.read()[::-1]))
    monkeypatch.setitem(sys.modules, "snappy", reversing)
    assert _csv.plan(place, options)[place.path].schema.names == list(ROWS)


def test_an_unknown_argument_is_refused():
    with pytest.raises(RayrigError, match="no argument 'header'"):
        data.read_csv("a.csv", header=None)


def test_a_row_of_nulls_is_a_row():
    assert read("a,b\n,\n1,2\n,\n\n3,4\n,\n") == {"a": [None, 1, None, 3], "b": [None, 2, None, 4]}
    assert read('a\n""\n1\n\n""\n \n') == {"a": [None, 1]}
    assert read("a\n1\nNA\n", convert_options=ConvertOptions(column_types={"a": pa.int8()})) == {"a": [1, None]}
    assert read("a\nx\nNA\n", convert_options=ConvertOptions(strings_can_be_null=True)) == {"a": ["x", None]}
    assert read("a\n1\n\n2\n\n", parse_options=ParseOptions(ignore_empty_lines=False)) == {"a": [1, None, 2, None]}
    many = "a,b\n" + "1,2\n" * 50 + ",\n" * 70
    assert read(many, read_options=ReadOptions(block_size=32))["a"] == [1] * 50


def test_more_rows_than_a_block_holds_may_be_skipped():
    content = 'a\n\n"x\ny"\n' + "".join(f"{number}\n" for number in range(100))
    assert read(content, read_options=ReadOptions(skip_rows_after_names=100, block_size=32)) == {"a": [98, 99]}


def test_a_header_alone_and_pandas_index():
    assert read("a,b") == {"a": [], "b": []}
    assert read("a,,b\n1,2,3\n") == {"a": [1], "": [2], "b": [3]}
    assert read(",a\n0,x\n") == {"": [0], "a": ["x"]}


def test_each_file_of_a_folder_is_judged_for_itself(capsys):
    files = {"1.csv": "sep=,\nx,y\n1,2\n", "2.csv": "x,y\n2,3\n", "3.csv": "y;x\n4,5;3\n", "000000_0": "x\ty\n4\t5\n"}
    others = {
        "README.md": "# Hello",
        "notes.txt": 'Ask\n"Ann, or Bo',
        "empty.csv": "",
        "blank.csv": "\n",
        "_x.csv": "x",
    }
    assert read_folder(files | others | {"_SUCCESS": ""}) == {"x": [4, 1, 2, 3], "y": [5, 2, 3, 4.5]}
    said = capsys.readouterr().err
    assert [name for name in [*files, *others, "_SUCCESS"] if name in said] == list(others)


def test_a_broken_file_with_the_tables_header_is_refused_whatever_its_name():
    with pytest.raises(RayrigError, match=r"000000_0.*line 3"):
        read_folder({"1.csv": "x,y\n1,2\n", "000000_0": "x,y\n3,4\n5\n"})


@pytest.mark.parametrize(
    "columns",
    [
        {"x": [1, None, 3, None, None]},
        {"x": [None, "1.10", "", " ", None]},
        {"0": [None, "1.10", 'a ",\n', None], "n": [7, None, 8, None], "1": ["", "NA", None, None]},
    ],
)
def test_a_file_of_ray_datas_own_writer_is_read_whole(columns, capsys):
    name = f"1_{'0a' * 16}_000003.csv"
    pyarrow.csv.write_csv(pa.table(columns), name)
    assert table_at(name).to_pydict() == columns
    assert capsys.readouterr().err == ""


def test_a_file_of_ray_datas_own_writer_may_have_a_columns_first_text_far_down():
    table = pa.table({"note": ["x" * 1000] * 3000, "version": [None] * 2999 + ["1.10"]})
    pyarrow.csv.write_csv(table, name := f"1_{'0a' * 16}_000003.csv")
    assert table_at(name) == table


def test_a_column_that_a_file_lacks_is_null_and_said(capsys):
    assert read_folder({"1.csv": "x\n1\n", "2.csv": "x,y\n007,2\n"}) == {"x": ["1", "007"], "y": [None, 2]}
    assert "1.csv lacks the columns ['y']" in capsys.readouterr().err


def test_a_type_may_change_late_in_a_large_file():
    Path("a.csv").write_text("a,b,c\n" + f"1,1,{'x' * 995}\n" * 23_000 + "2.5,007,x\n")
    table = table_at("a.csv")
    assert table["a"].num_chunks > 1
    assert table.select(["a", "b"])[-2:].to_pydict() == {"a": [1.0, 2.5], "b": ["1", "007"]}


@pytest.mark.parametrize("block_size", range(20, 34))
def test_a_file_is_cut_only_between_rows(block_size):
    cells = ["\ufeffx", 'a\r\n"b', "\n\n,", "y"] * 4
    content = "a,n\r\n" + '\ufeffx,1\r\n"a\r\n""b",1\r\n"\n\n,",1\r\ny,1\r\n' * 4
    assert read(content, read_options=ReadOptions(block_size=block_size)) == {"a": cells, "n": [1] * 16}
    with pytest.raises(RayrigError, match="a quote in the row at line 30"):
        read(content + '"open,1\n' + "z,1\n", read_options=ReadOptions(block_size=block_size))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_quoted_line_end_is_kept_whole_at_the_end_of_a_block(encoding):
    content = ("a,n\r\n" + '"x\r\ny",1\r\n' * 40 + ",\r\n").encode(encoding)
    for block_size in range(40, 62, 2):
        assert read(content, read_options=ReadOptions(block_size=block_size))["a"] == ["x\r\ny"] * 40


def test_an_escaped_line_end_does_not_end_a_piece_and_a_handler_gets_the_files_own_lines():
    lines = []
    parse = ParseOptions(escape_char="\\", invalid_row_handler=lambda row: lines.append(row.number) or "skip")
    Path("a.csv").write_text("a,n\n" + "x\\\ny,1\n" * 9 + "z\n")
    [reader] = _csv.plan(
        _place.find("a.csv", None), {"read_options": ReadOptions(block_size=2), "parse_options": parse}
    ).values()
    assert pa.concat_tables(reader(pa.input_stream("a.csv")))["a"].to_pylist() == ["x\ny"] * 9
    assert lines == [20, 20]


def test_rows_that_replace_blank_ones_after_the_examination_are_not_left_out():
    Path("a.csv").write_text("a,b\n1,x\n,\n")
    [reader] = _csv.plan(_place.find("a.csv", None), {}).values()
    assert pa.concat_tables(reader(pa.BufferReader(b"a,b\n1,x\n2,y\n")))["a"].to_pylist() == [1, 2]


def test_a_word_for_null_is_null_with_spaces_or_quotes_too():
    convert = ConvertOptions(null_values=["", "-999"])
    assert read("a,b\n -999,1\n2,-999\n", convert_options=convert) == {"a": [None, 2], "b": [1, None]}
    assert read('a\n"NaN"\n2.5\n', convert_options=ConvertOptions(quoted_strings_can_be_null=False)) == {
        "a": [None, 2.5]
    }


@pytest.mark.parametrize(("later", "message"), [("a,b\n007,x\n", "has changed"), ('a,b\n100,"x\n2,y\n', "a quote")])
def test_a_file_that_changes_after_the_examination_is_checked_again(later, message):
    Path("a.csv").write_text("a,b\n100,x\n")
    [reader] = _csv.plan(_place.find("a.csv", None), {}).values()
    assert pa.concat_tables(reader(pa.BufferReader(b"a,b\n100,x\n2,y\n")))["a"].to_pylist() == [100, 2]
    with pytest.raises(RayrigError, match=message):
        list(reader(pa.BufferReader(later.encode())))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    rows=st.lists(st.lists(st.text('x ,;|\t"\r\n\\é', max_size=5).map("{}x".format), min_size=2, max_size=2)),
    separator=st.sampled_from(",;|\t"),
)
def test_any_text_comes_back(tmp_path_factory, rows, separator):
    path, text = tmp_path_factory.mktemp("csv") / "a.csv", io.StringIO()
    plain_csv.writer(text, delimiter=separator).writerows([["a", "b"], *rows])
    path.write_bytes(text.getvalue().encode())
    assert [list(row.values()) for row in table_at(path).to_pylist()] == rows
