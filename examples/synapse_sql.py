"""Bulk-load a table, and read part of it back in parallel.

rayrig run --nodes 2 -- python examples/synapse_sql.py WORKSPACE POOL

This signs in with `az login` or the machine's identity. Without arguments it uses PostgreSQL, at $DATABASE_URL.
"""

import os
import sys

import ray

import rayrig.sql

if sys.argv[1:]:
    database, mark = rayrig.sql.synapse(*sys.argv[1:]), "?"
else:
    database, mark = rayrig.sql.postgresql(os.environ["DATABASE_URL"]), "$1"

ray.init()
orders = ray.data.range(100_000, override_num_blocks=4).map_batches(
    lambda batch: {"id": batch["id"], "amount": batch["id"] % 100}
)
written = database.write(orders, "rayrig_example_orders", mode="overwrite")

query = f"SELECT id, amount FROM rayrig_example_orders WHERE amount >= {mark}"
large = database.read_query(query, [90], partition_by="id", partitions=4)
print(f"wrote {written} orders, of which {large.count()} are large")
