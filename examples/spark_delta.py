"""Spark on Ray: write a Delta table, query it with Spark SQL, and optionally join a table from PostgreSQL.

rayrig run --nodes 2 -- python examples/spark_delta.py
"""

import argparse
import os

import rayrig
import rayrig.data
import rayrig.spark

parser = argparse.ArgumentParser()
parser.add_argument("--table", default="results/orders", help="a folder that all nodes share, or an Azure address")
parser.add_argument("--jdbc-url", help="jdbc:postgresql://HOST/NAME?user=USER, with a table shops(shop, town)")
parser.add_argument("--jdbc-jar", default="/usr/share/java/postgresql.jar")
args = parser.parse_args()

with rayrig.init() as cluster:
    spark = cluster.spark(jars=[args.jdbc_jar] if args.jdbc_url else [])

    # Identifiers too large for a float, some of them missing.
    made = spark.range(10_000).selectExpr("id % 2 AS shop", "IF(id % 5 = 0, NULL, id + 9007199254740992) AS receipt")
    rayrig.data.write_delta(made, args.table, mode="overwrite", partition_by="shop")

    orders = rayrig.spark.read_delta(args.table)
    shops = spark.sql("SELECT shop, COUNT(receipt) AS paid, MAX(receipt) AS latest FROM {it} GROUP BY shop", it=orders)
    if args.jdbc_url:
        # Other users can read a command line, so the password comes from the environment.
        login = {"password": os.environ["PGPASSWORD"]} if "PGPASSWORD" in os.environ else {}
        towns = spark.read.jdbc(args.jdbc_url, "shops", properties={"driver": "org.postgresql.Driver", **login})
        shops = shops.join(towns, "shop")
    for row in sorted(shops.collect()):
        print(row.asDict())
