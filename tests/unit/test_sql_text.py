"""Names and ranges, checked on SQLite, which reads both kinds of quotes."""

import contextlib
import datetime
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayrig.sql
from rayrig import RayrigError
from rayrig.sql import _ranges
from rayrig.sql._postgresql import PostgreSQL
from rayrig.sql._server import table_name
from rayrig.sql._synapse import Synapse

SERVERS = [Synapse("host", 1433, "pool", None, None, None, 1), PostgreSQL("postgresql://host", 1)]
NAMES = st.text("ab .[]\"';-é", min_size=1, max_size=8)
INTEGERS, FLOATS = st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False)


@given(st.sampled_from(SERVERS), st.lists(NAMES, min_size=1, max_size=2))
def test_a_quoted_name_reads_back(server, name):
    assert table_name(server.quoted(*name)) == tuple(name)


@given(NAMES)
def test_a_name_stays_a_name_in_a_statement(name):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        assert database.execute(f"SELECT 1 AS {SERVERS[1].quoted(name)}").description[0][0] == name


def test_bare_names():
    assert table_name(" dbo . Order Lines\r\n") == ("dbo", "Order Lines")
    for text in ("", "a.b.c", "a.", "[a", "a" * 10_000):
        with pytest.raises(RayrigError, match="is not TABLE"):
            table_name(text)
    with pytest.raises(RayrigError, match="1 to 63 characters"):
        SERVERS[1].quoted("é" * 40)


@given(st.lists(INTEGERS, min_size=1) | st.lists(FLOATS, min_size=1), st.integers(1, 20))
def test_each_row_is_in_exactly_one_range(values, partitions):
    cuts = _ranges.boundaries("it", min(values), max(values), partitions)
    assert len(cuts) < partitions
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (it)")
        database.executemany("INSERT INTO t VALUES (?)", [(value,) for value in [*values, None]])
        ranges = _ranges.conditions("it", cuts, lambda _: "?") if cuts else [("1", [])]
        rows = [
            row for text, bound in ranges for (row,) in database.execute(f"SELECT rowid FROM t WHERE {text}", bound)
        ]
    assert sorted(rows) == list(range(1, len(values) + 2))


def test_dates_are_divided_evenly():
    first = datetime.date(2024, 1, 1)
    assert [cut.day for cut in _ranges.boundaries("it", first, first.replace(day=31), 3)] == [11, 21]


@pytest.mark.parametrize(
    ("server", "login", "expected"),
    [
        ("host;Encrypt=no", {}, "server must be"),
        ("work", {"user": "me"}, "both user and password"),
        ("work", {"credential": "a key"}, "Entra identity"),
    ],
)
def test_a_bad_login_is_refused(server, login, expected):
    with pytest.raises(RayrigError, match=expected):
        rayrig.sql.synapse(server, "pool", **login)
