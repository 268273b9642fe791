"""rayrig.data's readers and writers against Azurite and a shared folder, on one cluster."""

import datetime
import sys
from decimal import Decimal
from pathlib import Path
from urllib.parse import parse_qs

import dask
import dask.dataframe as dd
import deltalake
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import ray
from pyarrow.csv import WriteOptions
from workloads import servers
from workloads.servers import ACCOUNT, KEY

import rayrig.dask
from rayrig import RayrigError, data
from rayrig.data import _hive, _shares
from rayrig.data._listing import File

pytestmark = pytest.mark.usefixtures("cluster")
NOON = datetime.datetime(2024, 2, 29, 12, 0, 0, 123456)


def numbers(count=100, blocks=4):
    return ray.data.range(count, override_num_blocks=blocks)


def ids(dataset):
    return sorted(row["id"] for row in dataset.take_all())


def rows(dataset):
    tables = list(dataset.iter_batches(batch_format="pyarrow", batch_size=None))
    return sorted((row for table in tables for row in table.to_pylist()), key=lambda row: row["id"])


def failing_at(dataset, number):
    def check(batch):
        assert number not in batch["id"], "a bad row"
        return batch

    return dataset.map_batches(check)


def logs():
    folder = Path(ray._private.worker._global_node.get_session_dir_path()).parents[1]
    found = [path for path in folder.glob("**/logs/**/*") if path.is_file()]
    assert any(path.name.startswith("worker-") for path in found)
    return b"".join(path.read_bytes() for path in found).decode(errors="replace")


@pytest.mark.parametrize("kind", ["key", "SAS", "SAS in the address", "connection string", "Entra"])
def test_each_credential_reaches_the_workers_and_no_log(kind, entra_azurite, capfd):
    container = entra_azurite.new_container()
    sas, token = entra_azurite.sas(container), servers.SignedIn().get_token().token
    credential = {"key": KEY, "SAS": sas, "connection string": entra_azurite.connection_string}.get(kind)
    credential = servers.SignedIn() if kind == "Entra" else credential
    root = f"az://{container}" if kind == "connection string" else f"{entra_azurite.endpoint}/{container}"
    query = f"?{sas}" if kind == "SAS in the address" else ""
    for form in ["delta", *{"SAS": ["csv"], "Entra": ["parquet"]}.get(kind, [])]:
        address = f"{root}/a folder/{form}{query}"
        getattr(data, f"write_{form}")(numbers(blocks=2), address, credential=credential)
        assert ids(getattr(data, f"read_{form}")(address, credential=credential)) == list(range(100))
    written = logs() + "".join(capfd.readouterr())
    secrets = [KEY, parse_qs(sas)["sig"][0], sas.rpartition("sig=")[2], token.rpartition(".")[2]]
    assert [secret for secret in secrets if secret in written] == []


def test_a_wrong_credential_or_place_is_one_clear_error(azurite, entra_azurite):
    container, other = azurite.new_container(), entra_azurite.new_container()
    root, expired = f"{azurite.endpoint}/{container}", azurite.sas(container, hours=-1)
    azurite.container(container).upload_blob("plain/a.parquet", b"x")
    for address, credential, expected in [
        (root, KEY.replace("Y", "Z"), "refused the account key"),
        (root, expired, "refused the SAS"),
        (f"{entra_azurite.endpoint}/{other}", servers.SignedIn("https://example.invalid"), "refused the Entra"),
        (f"{azurite.endpoint}/absent", KEY, "has no container absent"),
        (f"{root}/absent", KEY, "there is nothing at"),
        (f"{root}/plain", KEY, "is not a Delta table"),
        (f"http://127.0.0.1:{servers.free_port()}/{ACCOUNT}/{container}", expired, "cannot use http://127.0.0.1"),
    ]:
        with pytest.raises(RayrigError, match=expected) as caught:
            data.read_delta(address, credential=credential)
        assert expired.rpartition("sig=")[2] not in str(caught.value)


def test_csv_files_of_many_kinds_make_one_table_with_rays_own_options(tmp_path):
    for number in range(20):  # enough for the workers to examine them
        folder = tmp_path / "in" / f"kind={'a' if number else '__HIVE_DEFAULT_PARTITION__'}"
        folder.mkdir(parents=True, exist_ok=True)
        text = f"sep=;\r\nid;share\r\n{number};2,5\r\n" if number == 19 else f"id,share\n{number},1\n"
        with pa.output_stream(folder / f"{number}.csv.gz") as file:
            file.write(text.encode("utf-16" if number % 2 else "utf-8"))
    found = rows(data.read_csv("in", include_paths=True, override_num_blocks=2, shuffle="files"))
    assert [(row["share"], row["kind"]) for row in found] == [(1.0, None), *[(1.0, "a")] * 18, (2.5, "a")]
    assert found[3]["path"].endswith("kind=a/3.csv.gz")
    (tmp_path / "in" / "cut.csv").write_text('id,share\n1,"2\n3,4\n')
    with pytest.raises(RayrigError, match=r"cut\.csv: a quote in the row at line 2"):
        data.read_csv("in")


def test_files_are_examined_by_the_kind_of_worker_that_reads_them():
    def kind(_):
        return {"id": str(dict(ray.get_runtime_context().runtime_env))}

    examining = _shares.results(kind, [File("a.csv", 1)] * 20)
    assert {it["id"] for it in examining} == set(ids(numbers(1, 1).map(kind)))


@pytest.mark.parametrize("last_name", ["z.parquet", "000000_0", "z?.parquet"])
def test_parquet_as_spark_and_hive_write_it(last_name, tmp_path):
    far = datetime.datetime(9999, 12, 31)
    for folder in ("kind=a", "kind=__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / "in" / folder).mkdir(parents=True)
    as_spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    for number in range(17):  # more than Ray looks at
        table = pa.table({"id": pa.array([number], pa.int32()), "at": [far]})
        pq.write_table(table, f"in/kind=__HIVE_DEFAULT_PARTITION__/{number}.snappy.parquet", **as_spark)
    pq.write_table(pa.table({"id": [2**40], "at": [NOON], "late": ["x"]}), f"in/kind=a/{last_name}", **as_spark)
    found = rows(data.read_parquet("in", override_num_blocks=2))
    assert found[:-1] == [{"id": number, "at": far, "late": None, "kind": None} for number in range(17)]
    assert found[-1] == {"id": 2**40, "at": NOON, "late": "x", "kind": "a"}


def test_parquet_files_with_tensors_of_different_shapes(tmp_path):
    for height in (2, 3):
        data.write_parquet(ray.data.range_tensor(1, shape=(height, 2)), "in")
    assert sorted(row["data"].shape for row in data.read_parquet("in").take_all()) == [(2, 2), (3, 2)]


def test_an_overwrite_may_read_what_it_replaces(lake):
    address = f"{lake}/table"
    data.write_csv(numbers(10, 2), address)
    data.write_csv(data.read_csv(address).filter(lambda row: row["id"] > 6), address, mode="overwrite")
    assert ids(data.read_csv(f"{address}/*.csv")) == [7, 8, 9]


def test_csv_comes_back_equal_from_several_tasks_and_writes(lake):
    table = pa.table({"id": [1, 2, 3], " a\n": ["1.10", "", None], "x": [1.0, 2.0, None], "at": [NOON, None, NOON]})
    data.write_csv(table[:0], address := f"{lake}/table")
    assert (data.read_csv(address).count(), data.read_csv(address).schema().base_schema) == (0, table.schema)
    data.write_csv(ray.data.from_arrow([table[:1], table[1:2]]), address)
    data.write_csv(table[2:], address, arrow_csv_args_fn=lambda: {"write_options": WriteOptions(delimiter=";")})
    with pytest.raises(RayrigError, match=r"^CSV cannot hold the column 'id'"):
        data.write_csv(pa.table({"id": [[1]]}), address, mode="overwrite")
    assert repr(rows(data.read_csv(address))) == repr(table.to_pylist())


def test_parquet_keeps_a_frames_index_and_the_types_of_partitions():
    frame = pd.DataFrame(
        {"id": [1, 2], "code": ["007 /%20", ""], "n é": pd.array([7, None])}, index=[NOON.date(), None]
    )
    data.write_parquet(frame, "out", partition_cols=["index", "code", "n é"])
    assert rows(data.read_parquet("out")) == [
        {"id": 1, "index": NOON.date(), "code": "007 /%20", "n é": 7},
        {"id": 2, "index": None, "code": "", "n é": None},
    ]
    data.write_parquet(pa.table({"id": [1]})[:0], "out", mode="overwrite")
    assert (data.read_parquet("out").count(), data.read_parquet("out").columns()) == (0, ["id"])


@pytest.mark.parametrize(
    ("form", "options"), [("parquet", {}), ("csv", {"arrow_open_stream_args": {"compression": "gzip"}})]
)
def test_a_folders_name_does_not_replace_a_columns_values(form, options):
    getattr(data, f"write_{form}")(pa.table({"id": [1], "rate": [0.25]}), "rate=0.2/seed=7", **options)
    assert rows(getattr(data, f"read_{form}")("rate=0.2")) == [{"id": 1, "rate": 0.25, "seed": "7"}]


def test_what_would_not_come_back_is_refused(tmp_path):
    for write, frame, options, message in [
        (data.write_parquet, {"k": [1]}, {"partition_cols": ["k"]}, "every column"),
        (data.write_parquet, {0: [1]}, {}, "name is text"),
        (data.write_csv, {"a": [1]}, {"filesystem": None}, "no argument 'filesystem'"),
        (data.write_delta, {"a": [1, "x"]}, {}, "several types"),
        (data.write_delta, {"a": pd.period_range("2024-01", periods=1, freq="M")}, {}, "periods"),
        (data.write_csv, {"a": [b"\xff"]}, {}, "CSV cannot hold"),
        (data.write_parquet, {"a": [1], "k": [_hive.NULL]}, {"partition_cols": ["k"]}, "^the column 'k' holds"),
    ]:
        with pytest.raises(RayrigError, match=message):
            write(pd.DataFrame(frame), "out", **options)
    for write in (data.write_parquet, data.write_delta):
        with pytest.raises(RayrigError, match=r"^cannot write.*no child field.*$"):
            write(pa.table({"a": [{}], "b": [1]}), "out")
    assert list(tmp_path.glob("out/**/*")) == []


def test_delta_keeps_types_and_odd_partition_values(tmp_path):
    table = pa.table(
        {
            "id": pa.array(range(4), pa.uint8()),
            "kind": ["a b", "100%/é=#?", "a%20b", None],
            "day": [NOON.date()] * 4,
            "large": [2**60 + 1, None, 0, -1],
            "price": [Decimal("1.10"), None, Decimal("2.25"), Decimal("-3.00")],
            "local": pa.array([NOON] * 4, pa.timestamp("ns")),
            "zoned": pa.array([NOON] * 4, pa.timestamp("us", "Europe/Oslo")),
            "tags": [["x"], [], None, ["y", None]],
            "empty": [None] * 4,
        }
    )
    address = tmp_path / "a table"
    data.write_delta(ray.data.from_arrow([table[:2], table[2:]]), address, partition_by=["kind", "day"])
    assert rows(data.read_delta(address)) == table.to_pylist()
    engine = deltalake.QueryBuilder().register("it", deltalake.DeltaTable(address))  # a reader that is not ours
    assert pa.table(engine.execute("SELECT * FROM it ORDER BY id").read_all()).to_pylist() == table.to_pylist()


def test_delta_modes_versions_and_filters(lake):
    address = f"{lake}/table"
    data.write_delta(pd.DataFrame({"id": [1, 2], "kind": ["a", "b #"]}), address, partition_by="kind")
    with pytest.raises(RayrigError, match="already"):
        data.write_delta(numbers(), address)
    data.write_delta(pa.table({"kind": ["b #"], "id": pa.array([3], pa.int8())}), address, mode="append")
    data.write_delta(pa.table({"id": [9], "kind": ["c"], "at": [NOON]}), address, mode="overwrite")
    assert rows(data.read_delta(address)) == [{"id": 9, "kind": "c", "at": NOON}]
    chosen = data.read_delta(address, version=1, columns=["id"], filter=pc.field("kind") == "b #")
    assert rows(chosen) == [{"id": 2}, {"id": 3}]
    assert data.read_delta(address, filter=pc.field("kind") == "z").count() == 0
    with pytest.raises(RayrigError, match="Did you mean 'kind'"):
        data.read_delta(address, columns=["kynd"])
    with pytest.raises(RayrigError, match="cannot read the Delta table"):
        data.read_delta(address, version=7)


def test_delta_files_share_tasks_and_only_what_is_chosen_is_read(tmp_path):
    table = pa.table({"id": range(40), "x": [float("nan"), 1.0] * 20, "part": [it // 2 for it in range(40)]})
    deltalake.write_deltalake("t", table, partition_by="part")
    whole = data.read_delta("t").materialize()
    assert (ids(whole), whole.num_blocks() < 20) == (list(range(40)), True)
    if not hasattr(ray.data.Datasource, "get_projection_map"):
        return  # this Ray passes nothing down to a reader
    from ray.data.expressions import col

    assert ids(data.read_delta("t").filter(expr=col("x") != 1.0)) == list(range(0, 40, 2))
    assert data.read_delta("t").count() == 40
    [first], [last] = (tmp_path.glob(f"t/part={it}/*") for it in (0, 19))
    pq.write_table(pa.table({"id": [0, 1], "x": ["no", "floats"]}), first)
    last.unlink()
    chosen = data.read_delta("t").filter(expr=col("part") < 1).select_columns(["part", "id"])
    assert [list(row.items()) for row in rows(chosen)] == [[("part", 0), ("id", it)] for it in (0, 1)]


def test_a_failed_delta_write_leaves_the_table_as_it_was(lake, azurite):
    address, container = f"{lake}/table", azurite.container(lake.partition("//")[2].partition("@")[0])
    data.write_delta(numbers(10, 1), address)
    before = set(container.list_blob_names())
    for bad, mode, expected in [
        (pa.table({"id": [1], "extra": [2]}), "append", "no column 'extra'"),
        (pa.table({"id": [1.5]}), "append", "does not fit"),
        (ray.data.from_arrow([pa.table({"id": [1]}), pa.table({"id": ["a"]})]), "overwrite", "differ in their types"),
    ]:
        with pytest.raises(RayrigError, match=expected):
            data.write_delta(bad, address, mode=mode)
    assert set(container.list_blob_names()) == before
    with pytest.raises(ray.exceptions.RayTaskError, match="a bad row"):
        data.write_delta(failing_at(numbers(), 99), address, mode="overwrite")
    assert set(container.list_blob_names(name_starts_with="table/_delta_log")) <= before
    assert ids(data.read_delta(address)) == list(range(10))


def test_the_files_of_a_new_table_that_got_no_log_are_not_read_as_parquet(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("rayrig.data._delta_write._commit", lambda *_: sys.exit())
        data.write_delta(numbers(10, 1), "t")
    [left] = tmp_path.glob("t/*.parquet")
    with pytest.raises(RayrigError, match="holds no file to read"):
        data.read_parquet("t")
    assert f"cut off: {left}" in capsys.readouterr().err
    data.write_delta(numbers(3, 1), "t")
    assert ids(data.read_delta("t")) == [0, 1, 2]


def test_delta_notices_a_commit_that_came_between_and_rules_that_it_cannot_keep(tmp_path):
    address = str(tmp_path / "table")
    data.write_delta(numbers(10, 1), address)

    def rival(batch):
        deltalake.write_deltalake(address, pa.table({"id": [7]}), mode="overwrite")
        return batch

    with pytest.raises(RayrigError, match="cannot commit"):
        data.write_delta(numbers(10, 1).map_batches(rival), address, mode="overwrite")
    deltalake.DeltaTable(address).alter.add_constraint({"positive": "id > 0"})
    with pytest.raises(RayrigError, match=r"delta\.constraints\.positive"):
        data.write_delta(numbers(), address, mode="append")
    assert ids(data.read_delta(address)) == [7]


def test_dask_runs_on_ray_and_its_frames_stay_off_the_driver(lake):
    def made_on_a_worker(frame):
        return frame.assign(on_worker=ray.get_runtime_context().get_task_id() is not None)

    frame = dd.from_pandas(pd.DataFrame({"id": range(100), "on_worker": False}), npartitions=4)
    with dask.config.set(scheduler="sync"):
        with rayrig.dask.enable():
            shuffled = frame.shuffle("id").map_partitions(made_on_a_worker, meta=frame._meta)
            assert "DiskShuffle" not in shuffled.optimize(fuse=False).expr.tree_repr()
            assert shuffled.compute()["on_worker"].sum() == 100
        assert frame.map_partitions(made_on_a_worker, meta=frame._meta).compute()["on_worker"].sum() == 0
        with pytest.MonkeyPatch.context() as patch:
            put = ray.put
            patch.setattr(ray, "put", lambda it, **_: pytest.fail("by the driver") if hasattr(it, "iloc") else put(it))
            data.write_parquet(shuffled, f"{lake}/frame")
        assert data.read_parquet(f"{lake}/frame").to_dask()["id"].sum().compute() == sum(range(100))


def test_the_keys_of_a_dask_groupby_are_written_though_its_meta_lacks_them():
    frame = dd.from_pandas(pd.DataFrame({"id": [1, 1], "n": [2, 3]}), npartitions=2)
    data.write_delta(frame.groupby("id").apply(lambda it: it[["n"]].sum(), meta={"n": "i8"}), "out")
    assert rows(data.read_delta("out")) == [{"id": 1, "n": 5}]


def test_a_datasets_dask_frame_is_not_shuffled_through_one_nodes_disk():
    with dask.config.set({"scheduler": None, "dataframe.shuffle.method": None}):
        data.write_parquet(numbers(10, 2), "out")
        shuffled = data.read_parquet("out", override_num_blocks=2).to_dask().shuffle("id")
        assert "TaskShuffle" in shuffled.optimize(fuse=False).expr.tree_repr()
        data.write_parquet(shuffled, "again")
    assert data.read_parquet("again").columns() == ["id"]
