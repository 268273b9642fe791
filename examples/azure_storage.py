"""From CSV to a Delta table to a Parquet summary, all on Azure storage.

rayrig run --nodes 2 -- python examples/azure_storage.py abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/demo

Sign in with `az login`, or set AZURE_STORAGE_CONNECTION_STRING, or pass credential= to each call.
"""

import sys

import ray

import rayrig.dask
import rayrig.data

lake = sys.argv[1]
rayrig.dask.enable()

orders = ray.data.range(100_000, override_num_blocks=4).map_batches(
    lambda batch: {"shop": batch["id"] % 4, "amount": batch["id"] % 100}
)
rayrig.data.write_csv(orders, f"{lake}/incoming", mode="overwrite")

incoming = rayrig.data.read_csv(f"{lake}/incoming")
rayrig.data.write_delta(incoming, f"{lake}/orders", mode="overwrite", partition_by="shop")

totals = rayrig.data.read_delta(f"{lake}/orders").to_dask().groupby("shop").sum()
rayrig.data.write_parquet(totals, f"{lake}/totals", mode="overwrite")

for row in sorted(rayrig.data.read_parquet(f"{lake}/totals").take_all(), key=lambda row: row["shop"]):
    print(row)
