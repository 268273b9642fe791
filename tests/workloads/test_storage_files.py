"""Which files are read, and as what. No Ray is started."""

import datetime
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adlfs import AzureBlobFile
from workloads.servers import KEY

from rayrig import RayrigError
from rayrig.data import _csv, _csv_examination, _delta_read, _folders, _listing, _parquet, _place

FAR = datetime.datetime(9999, 12, 31)
AS_SPARK = {"use_deprecated_int96_timestamps": True, "store_schema": False}


@pytest.fixture(params=["local", "SAS"])
def place(request, tmp_path):
    if request.param == "local":
        return _place.find(tmp_path / "a [1]", None)
    azurite = request.getfixturevalue("azurite")
    container = azurite.new_container()
    return _place.find(f"{azurite.endpoint}/{container}/a [1]", azurite.sas(container))


def put(place, files):
    for name, content in files.items():
        if place.account is None:
            Path(place.path, name).parent.mkdir(parents=True, exist_ok=True)
        with place.filesystem().open_output_stream(f"{place.path}/{name}") as file:
            file.write(content)


def test_globs(place, capsys):
    put(place, dict.fromkeys(["a.csv", "b[1].csv", "b1.csv", "y=1/c.csv", "y=1/d/e.txt", "y=2/_f.csv"], b"x"))
    for pattern, expected in {
        "*.csv": "a.csv b1.csv b[1].csv",
        "b[1].csv": "b[1].csv",
        "b[0-9].csv": "b1.csv",
        "y=*": "y=1/c.csv y=1/d/e.txt",
        "**/[ce].*": "y=1/c.csv y=1/d/e.txt",
        "y=2/_f.csv": "y=2/_f.csv",
    }.items():
        found = _listing.data_files(place.at(f"{place.path}/{pattern}"), {})
        assert [file.path.removeprefix(f"{place.path}/") for file in found.files] == expected.split(), pattern
    assert capsys.readouterr().err.count("y=2/_f.csv") == 1
    with pytest.raises(RayrigError, match="there is nothing at"):
        _listing.data_files(place.at(f"{place.path}/*.json"), {})


def test_a_partition_column_may_start_with_an_underscore(tmp_path):
    put(place := _place.find(tmp_path, None), dict.fromkeys(["y=1/_k=1/a", "y=1/_k=1/_b=1", "_staging/_k=1/c"], b"x"))
    assert [Path(file.path).name for file in _listing.data_files(place, {}).files] == ["a"]


def test_a_public_container_needs_no_credential(azurite, monkeypatch):
    monkeypatch.setattr("rayrig.data._identity.default_credential", lambda: pytest.fail("a sign-in was tried"))
    listed, unlisted = azurite.new_container("container"), azurite.new_container("blob")
    reach = _place.find(f"{azurite.endpoint}/{listed}/t", KEY).for_deltalake()
    deltalake.write_deltalake(reach.pop("table_uri"), pa.table({"a": [1]}), **reach)
    _, [part] = _delta_read.plan(_place.find(f"{azurite.endpoint}/{listed}/t", None, must_exist=True), None, None, None)
    assert pa.concat_tables(part()).to_pydict() == {"a": [1]}
    azurite.container(unlisted).upload_blob("a.csv", b"found")
    place = _place.find(f"{azurite.endpoint}/{unlisted}/a.csv", None, must_exist=True)
    [file] = _listing.data_files(place, {}).files
    assert place.filesystem().open_input_stream(file.path).read() == b"found"
    azurite.container(unlisted).upload_blob("folder", b"", metadata={"hdi_isfolder": "true"})
    for private in (f"{azurite.new_container()}/a.csv", f"{unlisted}/folder"):
        with pytest.raises(pytest.fail.Exception, match="a sign-in was tried"):
            _place.find(f"{azurite.endpoint}/{private}", None, must_exist=True)


def test_no_more_of_a_blob_is_fetched_than_is_read(azurite, monkeypatch):
    place = _place.find(f"{azurite.endpoint}/{azurite.new_container()}", KEY)
    table = pa.table({name: range(100_000) for name in "abcd"})
    pq.write_table(table, parquet := pa.BufferOutputStream(), use_dictionary=False, compression="none")
    put(place, {"a.parquet": parquet.getvalue().to_pybytes(), "a.csv": (text := b"a,b\n" + b"1,some text\n" * 300_000)})
    fetched, fetch = [], AzureBlobFile._fetch_range

    def counting(file, start, end):
        fetched.append(content := fetch(file, start, end))
        return content

    monkeypatch.setattr(AzureBlobFile, "_fetch_range", counting)
    with place.filesystem().open_input_file(f"{place.path}/a.parquet") as file:
        assert pq.ParquetFile(file).read(["b"]) == table.select(["b"])
    assert table["b"].nbytes < sum(map(len, fetched)) < 1.2 * table["b"].nbytes
    for held, most in [(len(text), 1), (0, 1.1)]:  # a file that is too large to hold is also opened for its header
        fetched.clear()
        monkeypatch.setattr(_csv_examination, "_HELD_BYTES", held)
        _csv.plan(place.at(f"{place.path}/a.csv"), {})
        assert len(text) <= sum(map(len, fetched)) <= most * len(text)


def test_parquet_is_known_by_its_content_and_no_file_is_passed_over_in_silence(tmp_path, capsys):
    place = _place.find(tmp_path / "in", None)
    put(place, {"README": b"Hello", "empty.parquet": b"", "_SUCCESS": b"", ".0.crc": b"x", "_temporary/0": b"x"})
    for name in ("000000_0", "Q.PARQ"):
        pq.write_table(pa.table({"a": [1]}), tmp_path / "in" / name)
    assert [Path(path).name for path in _parquet.plan(place, {}).paths] == ["000000_0", "Q.PARQ"]
    said = capsys.readouterr().err
    assert [line.rpartition("/in/")[2] for line in said.splitlines()] == ["_temporary/0", "empty.parquet", "README"]
    put(place, {"000001_0": b"PAR1 and then cut off"})
    with pytest.raises(RayrigError, match=r"cannot read .*000001_0"):
        _parquet.plan(place, {})
    pq.write_table(pa.table({"a": ["x"]}), tmp_path / "in" / "000001_0")
    with pytest.raises(RayrigError, match=r"000001_0 differs in its types.* a "):
        _parquet.plan(place, {})


def test_parquet_files_may_differ_in_a_column_that_is_not_read(tmp_path):
    pq.write_table(pa.table({"a": [1], "note": [1]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"a": [2], "note": ["x"], "b": [3]}), tmp_path / "1.parquet")
    assert _parquet.plan(_place.find(tmp_path / "*.parquet", None), {"columns": ["b", "a"]}).schema.names == ["b", "a"]


@pytest.mark.parametrize("nested", [False, True])
def test_int96_is_read_in_a_unit_that_changes_no_value(nested, tmp_path):
    def unit_with(name, values):
        column = pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1], values)], ["x"]) if nested else values
        pq.write_table(pa.table({"at": column}), tmp_path / f"{name}.parquet", **AS_SPARK)
        return _parquet.plan(_place.find(tmp_path / "*.parquet", None), {}).int96_unit

    assert unit_with("a", pa.array([FAR])) == "us"
    with pytest.raises(RayrigError, match=r"nanoseconds in .*b\.parquet.* year in .*a\.parquet \(column 'at', 9999"):
        unit_with("b", pa.array([1], pa.timestamp("ns")))
    assert unit_with("a", pa.array([datetime.datetime(1900, 1, 1)])) == "ns"


@pytest.mark.parametrize("values", [[datetime.date(1500, 3, 1)], [[{"at": datetime.datetime(1, 1, 3)}]]])
def test_a_date_in_the_julian_calendar_of_spark_2_is_refused(values, tmp_path):
    def plan(version, **options):
        table = pa.table({"old": values, "born": [datetime.date(1582, 10, 15)]})
        with pq.ParquetWriter(tmp_path / "0.parquet", table.schema, **AS_SPARK) as writer:
            writer.write(table)
            writer.add_key_value_metadata({"org.apache.spark.version": version})
        return _parquet.plan(_place.find(tmp_path / "0.parquet", None), options)

    with pytest.raises(RayrigError, match=r"'old'.*Julian"):
        plan("2.4.8")
    assert plan("2.4.8", columns=["born"]).paths == plan("3.5.1").paths == [str(tmp_path / "0.parquet")]


def test_a_folder_that_would_replace_the_values_of_a_column_is_refused(tmp_path):
    def plan_with(folder, rates, **options):
        (tmp_path / "runs" / folder).mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"rate": pa.array(rates, pa.float64())}), tmp_path / "runs" / folder / "0.parquet")
        return _parquet.plan(_place.find(tmp_path / "runs", None), options)

    plan_with("rate=0.10/seed=1", [0.1])
    plan_with("rate=0.20/seed=1", [0.2])
    plan_with("rate=0.20/seed=1", [0.25], partitioning=None)
    for rates in ([0.25], [0.2, None]):
        with pytest.raises(RayrigError, match=r"(?s)rate=0\.20.*partitioning=None"):
            plan_with("rate=0.20/seed=1", rates)


def test_a_delta_table_from_spark_with_the_year_9999(tmp_path):
    table = pa.table({"at": pa.array([FAR], pa.timestamp("us", "UTC"))})
    deltalake.write_deltalake(tmp_path / "t", table)
    [file] = (tmp_path / "t").glob("*.parquet")
    pq.write_table(table, file, **AS_SPARK)
    place = _place.find(tmp_path / "t", None)
    _, [part] = _delta_read.plan(place, None, None, None)
    assert pa.concat_tables(part()) == table


def test_a_delta_table_is_never_read_as_plain_files(place):
    place = place.at(place.path.removesuffix(" [1]"))  # on which the writer of deltalake panics
    table = place.at(f"{place.path}/lake/t")
    reach = table.for_deltalake()
    deltalake.write_deltalake(reach.pop("table_uri"), pa.table({"k": [1], "a": [1]}), partition_by="k", **reach)
    [file] = _listing.data_files(table, {}).files
    put(place, {"lake/a.csv": b"a\n1\n"})
    inside = [table.path + rest for rest in ("", "/k=1", "/*/*.parquet")] + [file.path]
    for path in [*inside, place.path, f"{place.path}/**/*.parquet", f"{place.path}/lake/*/k=1"]:
        with pytest.raises(RayrigError, match=r"(?s)lake/t include deleted rows.*read_delta"):
            _parquet.plan(place.at(path), {})
    with pytest.raises(RayrigError, match="read_delta"):
        _csv.plan(table, {})
    assert list(_csv.plan(place, {})) == [f"{place.path}/lake/a.csv"]
    for path, mode in [(table.path, "append"), (f"{table.path}/k=2", "append"), (place.path, "overwrite")]:
        with pytest.raises(RayrigError, match="write_delta"):
            _folders.write(None, place.at(path), mode)
    assert [it.path for it in _listing.data_files(place, {}).files] == [f"{place.path}/lake/a.csv", file.path]


def test_a_link_into_a_delta_table_is_not_read_either(tmp_path):
    deltalake.write_deltalake(tmp_path / "t", pa.table({"k": [1], "a": [1]}), partition_by="k")
    (tmp_path / "link").symlink_to(tmp_path / "t" / "k=1")
    with pytest.raises(RayrigError, match="read_delta"):
        _parquet.plan(_place.find(tmp_path / "link", None), {})
