"""rayrig.sql against PostgreSQL and the stand-in for Synapse, on one cluster."""

import datetime
import functools
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
import ray
from workloads import synapse_standin
from workloads.servers import PASSWORD, psql
from workloads.test_storage_datasets import NOON, ids, logs, numbers, rows

import rayrig.sql
from rayrig import RayrigError
from rayrig.data import _parts

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(params=["PostgreSQL", "T-SQL"])
def database(request, database_uri):
    if request.param == "PostgreSQL":
        return rayrig.sql.postgresql(database_uri)
    psql(database_uri, synapse_standin.CATALOG)
    return synapse_standin.database(database_uri)


def tables(uri):
    return psql(
        uri, "SELECT tablename FROM pg_tables WHERE schemaname NOT IN ('sys', 'pg_catalog', 'information_schema')"
    )


def test_sql_round_trip_with_awkward_names(database, database_uri):
    column, text = 'say "hi" [x]; --', "'); DROP TABLE x; -- é"
    table = pa.table(
        {
            "id": pa.array(range(6), pa.uint8()),
            column: [text, None, "", "d", "e", "f"],
            "large": [2**60 + 1, None, 0, -1, 2, 3],
            "price": [Decimal("1.10"), None, *[Decimal("-3.25")] * 4],
            "share": [0.5, None, 1e300, 2, 3, 4],
            "at": [NOON + datetime.timedelta(days=day) for day in range(5)] + [None],
            "day": [None] + [NOON.date() + datetime.timedelta(days=day) for day in range(5)],
        }
    )
    psql(database_uri, 'CREATE SCHEMA "my schema"')
    name = "my schema.[a.b; c]"
    assert database.write(ray.data.from_arrow([table[:3], table[3:]]), name) == 6
    assert psql(database_uri, 'SELECT * FROM "my schema"."a.b; c" WHERE id = 0') == [
        f"0|{text}|{2**60 + 1}|1.10|0.5|{NOON}|"
    ]
    assert rows(database.read_table(name, columns=["id", column])) == table.select([0, 1]).to_pylist()
    for key in ("large", "price", "share", "at", "day"):
        assert ids(database.read_table(name, partition_by=key, partitions=3)) == list(range(6)), key
    with pytest.raises(RayrigError, match="numbers, dates or timestamps"):
        database.read_table(name, partition_by=column)


def test_sql_partitions_share_the_rows_and_bind_values(database, database_uri):
    psql(database_uri, "CREATE TABLE t AS SELECT id, 'it''s' AS note FROM generate_series(1, 1000) id")
    mark = "?" if "stand-in" in repr(database) else "$1"
    query = f"\ufeffSELECT id FROM t\r\nWHERE note = {mark} -- a comment;\r\n"
    parts = database.read_query(query, ["it's"], partition_by="id", partitions=4).materialize()
    assert [len(batch["id"]) for batch in parts.iter_batches(batch_size=None)] == [250] * 4
    assert ids(parts) == list(range(1, 1001))
    assert database.read_query(query, ["' OR ''='"], partition_by="id").count() == 0
    with pytest.raises(RayrigError, match="absent"):
        database.read_table("absent")


def test_a_partitioned_read_of_a_changing_table_sees_one_state_or_is_refused(database, database_uri, monkeypatch):
    psql(database_uri, "CREATE TABLE t AS SELECT id, 10 AS balance FROM generate_series(1, 4) id")
    real = _parts.dataset

    def with_a_transfer_before_each_part(name, parts):
        def delayed(part):
            psql(database_uri, "UPDATE t SET balance = balance + CASE id WHEN 1 THEN 3 ELSE -1 END")
            yield from part()

        return real(name, [functools.partial(delayed, part) for part in parts])

    monkeypatch.setattr(_parts, "dataset", with_a_transfer_before_each_part)
    if "stand-in" in repr(database):
        with pytest.raises(RayrigError, match=r"^the query's result changed"):
            database.read_table("t", partition_by="id", partitions=2)
    else:
        assert [row["balance"] for row in rows(database.read_table("t", partition_by="id", partitions=2))] == [10] * 4
    assert psql(database_uri, "SELECT balance > 10 FROM t WHERE id = 1") == ["t"]
    assert psql(database_uri, "BEGIN; LOCK t NOWAIT; COMMIT") == []


def test_a_failed_sql_write_changes_nothing(database, database_uri):
    psql(database_uri, "CREATE TABLE t (id int CHECK (id < 50), day date); INSERT INTO t VALUES (7)")
    for bad, table, mode, expected in [
        (numbers(), "t", "create", "already"),
        (numbers(), "t", "overwrite", "check constraint"),
        (pa.table({"other": [1]}), "t", "append", "other"),
        (pa.table({"id": [[1]]}), "fresh", "create", "no SQL type"),
        (pa.table({"id": pa.array([2**63], pa.uint64())}), "fresh", "create", "does not fit"),
    ]:
        with pytest.raises(RayrigError, match=expected):
            database.write(bad, table, mode=mode)
    assert (tables(database_uri), psql(database_uri, "SELECT id FROM t")) == (["t"], ["7"])
    with pytest.raises(RayrigError, match="reset_index"):
        database.write(pd.DataFrame({"id": [2]}, index=["a"]), "t", mode="append")
    database.write(pa.table({"id": [1], "day": [None]}), "t", mode="overwrite")
    database.write(pd.DataFrame({"id": [2]}), "t", mode="append")
    assert psql(database_uri, "SELECT id FROM t ORDER BY id") == ["1", "2"]
    assert PASSWORD not in logs()


def test_cetas_exports_to_storage_and_reads_it_from_there(database_uri, lake):
    database = synapse_standin.database(database_uri)
    psql(database_uri, synapse_standin.CATALOG + "CREATE TABLE t AS SELECT generate_series(1, 100) AS id")

    def export():
        return database.export("SELECT id FROM t WHERE id > ?;", [70], data_source="my ]lake", folder="/it's/new/")

    with pytest.raises(RayrigError, match="CREATE EXTERNAL DATA SOURCE"):
        export()
    psql(database_uri, f"INSERT INTO sys.external_data_sources VALUES ('my ]lake', '{lake}')")
    with pytest.raises(RayrigError, match="CREATE EXTERNAL FILE FORMAT"):
        export()
    psql(database_uri, "INSERT INTO sys.external_file_formats VALUES ('pq', 'PARQUET')")
    assert ids(export()) == list(range(71, 101))
    with pytest.raises(RayrigError, match="Export to a new folder"):
        export()
    assert tables(database_uri) == ["t"]


def test_a_refused_login_does_not_show_the_password(database_uri):
    with pytest.raises(RayrigError, match="authentication failed") as caught:
        rayrig.sql.postgresql(database_uri.replace(PASSWORD, "wrong-secret")).read_table("t", partition_by="id")
    assert "wrong-secret" not in str(caught.value)
