"""Dask on Ray: a shuffle and a group-by across the nodes.

rayrig run --nodes 2 -- python examples/dask_frames.py
"""

import dask.array as da

import rayrig.dask

rayrig.dask.enable()

orders = da.arange(1_000_000, chunks=125_000).to_dask_dataframe(columns="order").to_frame()
orders = orders.assign(customer=orders["order"] % 1000, amount=orders["order"] % 10)
largest = orders.shuffle("customer").groupby("customer")["amount"].sum().max()
print(f"the largest customer spent {largest.compute()}")
