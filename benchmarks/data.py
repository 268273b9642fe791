"""Measure the readers: how they scale, their time beside Ray's own, or the bytes that they fetch.

    rayrig run --nodes 2 -- python benchmarks/data.py [ADDRESS] [--postgresql]
    rayrig run -- python benchmarks/data.py --beside-ray
    rayrig run -- python benchmarks/data.py --bytes CONTAINER

The first reads a million rows from Delta and CSV, then ten million, and compares time and the driver's memory. ADDRESS
is a folder that all nodes share, or an Azure address; the tables stay there. With --postgresql, the same rows are also
read from the database at $DATABASE_URL.

--bytes writes files into a container of the Azurite that $AZURE_STORAGE_CONNECTION_STRING names, by an account key and
an http endpoint. It counts all that the server sends while they are read, headers and listings included.
"""

import argparse
import contextlib
import os
import socket
import socketserver
import statistics
import tempfile
import threading
import time
from urllib.parse import urlsplit

import deltalake
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import ray
from pyarrow import csv, fs

import rayrig.data
import rayrig.sql

SIZES = (1_000_000, 10_000_000)
ROWS_PER_FILE = 250_000
REPEATS = 3
# The format, the number of files, and the rows in each.
BESIDE_RAY = [
    ("csv", 400, 2000),
    ("csv", 4000, 2000),
    ("csv", 1, 4_000_000),
    ("delta", 400, 2000),
    ("delta", 4000, 2000),
    ("parquet", 400, 2000),
]


def make_rows(batch):
    random = np.random.default_rng(batch["id"][0].as_py())
    for column in "abcd":
        batch = batch.append_column(column, pa.array(random.random(len(batch))))
    return batch.append_column("label", pc.cast(batch["id"], pa.string()))


def summarize(batch):
    return pa.table({"ids": [pc.sum(batch["id"]).as_py()], "bytes": [batch.nbytes]})


def measure(read, rows):
    """Seconds, the driver's highest resident memory, and the bytes that the workers read."""
    samples, done = [], threading.Event()

    def watch():
        while not done.wait(0.01):
            samples.append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    parts = read(rows).map_batches(summarize, batch_format="pyarrow", batch_size=None).take_all()
    seconds = time.perf_counter() - started
    done.set()
    if sum(part["ids"] for part in parts) != rows * (rows - 1) // 2:
        raise SystemExit("rows were lost or repeated")
    return seconds, max(samples), sum(part["bytes"] for part in parts)


def compare(name, write, read):
    for rows in SIZES:
        numbers = ray.data.range(rows, override_num_blocks=rows // ROWS_PER_FILE)
        write(numbers.map_batches(make_rows, batch_format="pyarrow", batch_size=None), rows)
    measure(read, SIZES[0])  # the workers' imports are not the subject
    # All the small reads come first: memory that the driver has once taken, it may keep.
    runs = [[measure(read, rows) for _ in range(REPEATS)] for rows in SIZES]
    small, large = ([statistics.median(column) for column in zip(*each, strict=True)] for each in runs)
    for rows, (seconds, memory, size) in zip(SIZES, (small, large), strict=True):
        print(f"{name}: {rows:>10,} rows, {size / 2**20:4.0f} MiB: {seconds:6.2f} s, driver {memory / 2**20:.0f} MiB")
    print(f"{name}: ten times the rows take {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.2f}x the memory")


def write_files(kind, folder, files, rows):
    ids = pa.array(np.arange(rows))
    names = pc.binary_join_element_wise("item", ids.cast(pa.string()), " ")
    table = pa.table({"id": ids, "price": pc.divide(ids, 8.0), "name": names})
    if kind == "delta":
        parts = [table.append_column("part", pa.repeat(number, rows)) for number in range(files)]
        deltalake.write_deltalake(folder, pa.concat_tables(parts), partition_by="part")
        return
    for number in range(files):
        (csv.write_csv if kind == "csv" else pq.write_table)(table, f"{folder}/{number}.{kind}")


def seconds_to_read(library, kind, folder, rows):
    started = time.perf_counter()
    if getattr(library, f"read_{kind}")(folder).materialize().count() != rows:
        raise SystemExit("rows were lost or repeated")
    return time.perf_counter() - started


def beside_ray():
    """Read with our reader and Ray's in turns. The first turn is left out, since it pays for the workers' imports."""
    for kind, files, rows in BESIDE_RAY:
        with tempfile.TemporaryDirectory(dir=os.getcwd()) as folder:
            write_files(kind, folder, files, rows)
            turns = [
                [seconds_to_read(library, kind, folder, files * rows) for library in (rayrig.data, ray.data)]
                for _ in range(1 + REPEATS)
            ][1:]
        ours, rays = map(statistics.median, zip(*turns, strict=True))
        ratio = statistics.median(one / other for one, other in turns)
        print(f"{kind}, {files} files of {rows:,} rows: {ours:.2f} s, Ray {rays:.2f} s, ratio {ratio:.2f}", flush=True)


class CountingRelay(socketserver.ThreadingTCPServer):
    """Passes connections on to a server, and counts the bytes of its answers."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.sizes = target, []

    def finish_request(self, request, client_address):
        with socket.create_connection(self.target) as server:
            threading.Thread(target=self.copy, args=(request, server, []), daemon=True).start()
            self.copy(server, request, self.sizes)

    @staticmethod
    def copy(source, sink, sizes):
        with contextlib.suppress(OSError):
            while content := source.recv(1 << 20):
                sizes.append(len(content))
                sink.sendall(content)
            sink.shutdown(socket.SHUT_WR)

    def bytes_for(self, read, rows):
        before = sum(self.sizes)
        if read() != rows:
            raise SystemExit("rows were lost or repeated")
        return sum(self.sizes) - before


def bytes_from_azurite(container):
    """Compare with Arrow's own file system and readers, with no Ray between them."""
    said = dict(it.split("=", 1) for it in os.environ["AZURE_STORAGE_CONNECTION_STRING"].split(";") if it)
    endpoint, account, key = urlsplit(said["BlobEndpoint"]), said["AccountName"], said["AccountKey"]
    relay = CountingRelay((endpoint.hostname, endpoint.port))
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    host = f"127.0.0.1:{relay.server_address[1]}"
    credential = f"AccountName={account};AccountKey={key};BlobEndpoint=http://{host}{endpoint.path}"
    reach = {"blob_storage_authority": host, "dfs_storage_authority": host}
    arrows = fs.AzureFileSystem(
        account, account_key=key, blob_storage_scheme="http", dfs_storage_scheme="http", **reach
    )

    def compare_bytes(name, rows, write, ours, theirs):
        path = f"{container}/{name}"
        with arrows.open_output_stream(path) as stream:
            write(make_rows(pa.table({"id": np.arange(rows)})), stream)
        fetched = relay.bytes_for(lambda: ours(f"az://{path}").materialize().count(), rows)
        least = relay.bytes_for(lambda: len(theirs(path)), rows)
        print(f"{name}: {fetched / 1e6:.2f} MB, Arrow {least / 1e6:.2f} MB, ratio {fetched / least:.3f}", flush=True)

    for name, rows in (("small.csv", 180_000), ("large.csv", 1_800_000)):
        compare_bytes(
            name,
            rows,
            csv.write_csv,
            lambda address: rayrig.data.read_csv(address, credential=credential),
            lambda path: csv.read_csv(arrows.open_input_stream(path)),
        )
    compare_bytes(
        "one-column.parquet",
        2_000_000,
        pq.write_table,
        lambda address: rayrig.data.read_parquet(address, credential=credential).select_columns(["a"]),
        lambda path: pq.read_table(path, columns=["a"], filesystem=arrows),
    )


def scaling(args):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        root = args.address or folder
        compare(
            "Delta",
            lambda data, rows: rayrig.data.write_delta(data, f"{root}/{rows}", mode="overwrite"),
            lambda rows: rayrig.data.read_delta(f"{root}/{rows}"),
        )
        compare(
            "CSV",
            lambda data, rows: rayrig.data.write_csv(data, f"{root}/csv-{rows}", mode="overwrite"),
            lambda rows: rayrig.data.read_csv(f"{root}/csv-{rows}"),
        )
    if args.postgresql:
        database = rayrig.sql.postgresql(os.environ["DATABASE_URL"])
        compare(
            "SQL",
            lambda data, rows: database.write(data, f"rayrig_benchmark_{rows}", mode="overwrite"),
            lambda rows: database.read_table(f"rayrig_benchmark_{rows}", partition_by="id"),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("address", nargs="?")
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--beside-ray", action="store_true")
    parser.add_argument("--bytes", metavar="CONTAINER")
    args = parser.parse_args()
    ray.init()
    if args.beside_ray:
        beside_ray()
    elif args.bytes:
        bytes_from_azurite(args.bytes)
    else:
        scaling(args)


if __name__ == "__main__":
    main()
