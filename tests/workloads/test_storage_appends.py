"""An append to Delta or SQL comes back equal, or is refused. The workers' part runs here, without Ray."""

import datetime
import math
import uuid
from decimal import Decimal
from types import SimpleNamespace

import deltalake
import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from workloads import synapse_standin
from workloads.servers import psql

import rayrig.sql
from rayrig import RayrigError, data
from rayrig.data import _delta_read, _fitting, _frames, _place, _schemas

DAY, NOON = datetime.datetime(2024, 3, 4), datetime.datetime(2024, 3, 4, 12, 0, 0, 123456)
UTC = datetime.timezone.utc
# For each type, the values at which a cast goes wrong.
EDGES = {
    pa.bool_(): [True, False],
    pa.int8(): [0, 1, -128],
    pa.int32(): [7, 2**24 + 1, 2**31 - 1],
    pa.int64(): [1, 2, 300, 2**53 + 1, -(2**63)],
    pa.uint64(): [7, 2**63],
    pa.float32(): [1.0, 0.5, math.inf],
    pa.float64(): [2.0, 0.1, 2.7, 1.239, 1e300, 1e-300, math.nan],
    pa.decimal128(10, 2): [Decimal("1.00"), Decimal("1.25"), Decimal("99999999.99")],
    pa.decimal128(30, 4): [Decimal("1.2345"), Decimal("12345678901234567890.5"), Decimal(3)],
    pa.string(): ["007", "7", "2024-03-04", "true", "é "],
    pa.large_string(): ["7", ""],
    pa.binary(): [b"7", b"\xff"],
    pa.date32(): [DAY.date(), datetime.date.max],
    pa.timestamp("s"): [DAY, DAY.replace(hour=13)],
    pa.timestamp("us"): [DAY, NOON, datetime.datetime.max],
    pa.timestamp("us", "Europe/Oslo"): [NOON.replace(tzinfo=UTC), DAY.replace(tzinfo=UTC)],
}
FLAT = st.sampled_from(list(EDGES))
SHAPES = [lambda it: it, pa.list_, pa.large_list, lambda it: pa.map_(pa.string(), it), lambda it: pa.struct({"x": it})]
SHAPES.append(lambda it: pa.struct({"y": pa.int8(), "x": it}))
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def values_of(kind):
    if pa.types.is_struct(kind):
        some = st.fixed_dictionaries({field.name: values_of(field.type) for field in kind})
    elif pa.types.is_map(kind):
        some = st.dictionaries(st.sampled_from("ab"), values_of(kind.item_type)).map(lambda it: list(it.items()))
    else:
        some = st.lists(values_of(kind.value_type), max_size=2) if kind.num_fields else st.sampled_from(EDGES[kind])
    return some | st.none()


def meaning(value):
    """A number is its digits, a date is its midnight, and a struct's null field is as good as none."""
    if isinstance(value, dict):
        return {name: meaning(it) for name, it in value.items() if it is not None}
    if isinstance(value, list | tuple):
        return [meaning(it) for it in value]
    if isinstance(value, float):
        return "not a number" if math.isnan(value) else Decimal(repr(value))
    return datetime.datetime.combine(value, datetime.time()) if type(value) is datetime.date else value


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    monkeypatch.setattr(_frames, "as_dataset", lambda table: SimpleNamespace(materialize=lambda: table, table=table))
    monkeypatch.setattr(_frames, "for_each_block", lambda it, call, *more: [call(getattr(it, "table", it), *more)])


def read_delta(address):
    _, parts = _delta_read.plan(_place.find(address, None), None, None, None)
    return pa.concat_tables(table for part in parts for table in part())


def is_stored(value, kind, target):
    """Fails if it is stored as another value."""
    try:
        fitted = _fitting.fitted(pa.table({"a": pa.array([None, value], kind)}), pa.schema({"a": target}))
    except RayrigError as error:
        assert "'a'" in str(error)
        return False
    assert meaning(fitted["a"].to_pylist()) == meaning([None, value]), (kind, target)
    return True


def test_every_pair_of_flat_types():
    for kind, values in EDGES.items():
        for value in values:
            takers = {target for target in EDGES if is_stored(value, kind, target)}
            assert kind in takers
            if value in (0, 1, 2, 7) and kind != pa.bool_():
                assert takers >= {pa.int8(), pa.int64(), pa.float32(), pa.decimal128(10, 2)}, kind


@settings(seeded, max_examples=120)
@given(draw=st.data(), kinds=st.tuples(FLAT, FLAT), shape=st.sampled_from(SHAPES), other=st.sampled_from(SHAPES))
def test_any_delta_append_comes_back_equal_or_changes_nothing(tmp_path, draw, kinds, shape, other):
    address = tmp_path / uuid.uuid4().hex
    kind = draw.draw(st.sampled_from(SHAPES[:2]))(shape(kinds[0]))
    target = draw.draw(st.sampled_from([kind, shape(kinds[1]), pa.list_(shape(kinds[1])), other(kinds[0])]))
    values = draw.draw(st.lists(values_of(kind), min_size=2, max_size=4))
    deltalake.DeltaTable.create(address, _schemas.plain(pa.schema({"a": target})))
    try:
        data.write_delta(pa.table({"a": pa.array(values, kind)})[1:], address, mode="append")
    except RayrigError as error:
        assert "'a" in str(error)
        assert len(read_delta(address)) == 0
    else:
        assert meaning(read_delta(address)["a"].to_pylist()) == meaning(values[1:])


@pytest.mark.parametrize(
    ("first", "more", "message"),
    [
        (pa.array([1]), ["007"], "'a' holds '007', which does not fit the type int64"),
        (pa.array([1]), [1.0, 2.0, None, 2.7, 3.0], "holds 2.7"),
        (pa.array([{"x": 1}]), [{"x": 2, "y": "more"}], "'a' has no field 'y'"),
        (pa.array([[{"x": DAY.date()}]]), [[{"x": NOON}]], "'a.x' holds 2024-03-04 12:00"),
        (pa.array([NOON.replace(tzinfo=UTC)]), [NOON], "tz=UTC"),
        (pa.array([NOON]), pa.array([1], pa.timestamp("ns")), r"00\.000000001"),
    ],
)
def test_a_delta_refusal_names_the_table_the_column_and_the_value(first, more, message, tmp_path):
    data.write_delta(pa.table({"a": first}), tmp_path / "orders")
    with pytest.raises(RayrigError, match=f"orders: .*{message}"):
        data.write_delta(pa.table({"a": more}), tmp_path / "orders", mode="append")


def test_a_required_field_may_be_absent_only_with_its_struct(tmp_path):
    kind = pa.struct([pa.field("x", pa.int32(), nullable=False)])
    deltalake.DeltaTable.create(tmp_path / "t", pa.schema({"a": kind}))
    data.write_delta(pa.table({"a": [{"x": 1}, None]}), tmp_path / "t", mode="append")
    with pytest.raises(RayrigError, match=r"'a\.x' has nulls"):
        data.write_delta(pa.table({"a": [{"x": 1}, {"x": None}]}), tmp_path / "t", mode="append")
    assert read_delta(tmp_path / "t")["a"].to_pylist() == [{"x": 1}, None]


@pytest.mark.parametrize("kind", EDGES, ids=str)
def test_a_partition_value_comes_back_equal_or_is_refused(kind, tmp_path):
    for number, value in enumerate([*EDGES[kind], None]):
        address = tmp_path / str(number)
        try:
            data.write_delta(pa.table({"id": [1], "a": pa.array([value], kind)}), address, partition_by="a")
        except RayrigError as error:
            assert "'a'" in str(error)
        else:
            assert meaning(read_delta(address)["a"].to_pylist()) == meaning([value])


def test_text_that_a_partition_would_turn_into_null_is_refused(tmp_path):
    with pytest.raises(RayrigError, match="stands for null"):
        data.write_delta(pa.table({"id": [1], "a": ["__HIVE_DEFAULT_PARTITION__"]}), tmp_path / "t", partition_by="a")


def test_a_delta_table_is_not_made_among_plain_parquet_files(tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t" / f"part-{'0' * 32}-{'0' * 12}-0.parquet").touch()  # of a first write that was cut off
    (tmp_path / "t" / "mine.parquet").touch()
    with pytest.raises(RayrigError, match=r"mine\.parquet"):
        data.write_delta(pa.table({"a": [1]}), tmp_path / "t", mode="overwrite")
    (tmp_path / "t" / "mine.parquet").unlink()
    data.write_delta(pa.table({"a": [1]}), tmp_path / "t")
    assert read_delta(tmp_path / "t").to_pydict() == {"a": [1]}


def test_a_delta_table_is_not_made_around_another(tmp_path):
    data.write_delta(pa.table({"a": [1]}), tmp_path / "lake" / "t")
    with pytest.raises(RayrigError, match="lake/t/part-"):
        data.write_delta(pa.table({"a": [1]}), tmp_path / "lake")


@pytest.fixture
def one_connection(database_uri, monkeypatch):
    """Connecting takes far longer than these statements do."""
    with dbapi.connect(database_uri, autocommit=True) as real:
        kept = SimpleNamespace(cursor=real.cursor, adbc_connection=real.adbc_connection, close=lambda: None)
        monkeypatch.setattr(dbapi, "connect", lambda *_, **__: kept)
        yield


@pytest.fixture(params=["PostgreSQL", "T-SQL"])
def database(request, database_uri, one_connection):
    if request.param == "PostgreSQL":
        return rayrig.sql.postgresql(database_uri)
    psql(database_uri, synapse_standin.CATALOG)
    return synapse_standin.database(database_uri)


def test_sql_takes_what_fits_and_names_what_does_not(database, database_uri):
    columns = "n int, d numeric(10, 2), r real, s varchar(3), day date, at timestamp(0), z timestamptz"
    psql(database_uri, f"CREATE TABLE t ({columns})")
    for column, value, message in [
        ("n", 2.7, "'2.7'"),
        ("n", "007", "'007'"),
        ("n", 2**40, f"values from {2**40}"),
        ("d", 1.239, "'1.239'"),
        ("s", "abcd", "'abcd'"),
        ("at", NOON, "'2024-03-04 12:00:00.123456'"),
        ("z", NOON, "'2024"),
    ]:
        with pytest.raises(RayrigError, match=f"the column '{column}' holds {message}"):
            database.write(pa.table({"r": [0.5], column: [value]}), "t", mode="append")
    row = {"n": 2.0, "d": 1.23, "r": 0.5, "s": "abc", "day": DAY, "at": DAY.date()}
    database.write(pa.Table.from_pylist([row]), "t", mode="append")
    assert psql(database_uri, "SELECT * FROM t") == [f"2|1.23|0.5|abc|2024-03-04|{DAY}|"]


@settings(seeded, max_examples=80)
@given(draw=st.data(), kind=FLAT)
def test_any_sql_append_comes_back_equal_or_changes_nothing(database_uri, one_connection, draw, kind):
    database, name = rayrig.sql.postgresql(database_uri), f"t{uuid.uuid4().hex}"
    target = draw.draw(st.sampled_from([it for it in EDGES if _fitting.are_comparable(it, kind)]) | FLAT)
    value, server = draw.draw(st.sampled_from(EDGES[kind])), database._server
    server.run(server.create_table((name,), _schemas.plain(pa.schema({"a": target}))))
    try:
        database.write(pa.table({"a": pa.array([value], kind)}), name, mode="append")
    except RayrigError:
        assert server.rows(f"SELECT a FROM {name}") == []
    else:
        [(found,)] = server.rows(f"SELECT a FROM {name}")
        assert meaning(found) == meaning(value) or (found != found and value != value)


def test_a_failed_transaction_is_rolled_back_before_its_connection_goes_back_to_the_pool(database_uri):
    psql(database_uri, "CREATE TABLE t AS SELECT 1 AS id")
    with pytest.raises(RayrigError, match="absent"):
        synapse_standin.database(database_uri)._server.run_together(["DELETE FROM t", "DELETE FROM absent"])
    assert psql(database_uri, "SELECT id FROM t") == ["1"]
