"""growing.py KIND...: each of Ray's ways to ask for a second node's GPU. The next begins when that node has gone.

It ends when the file `end` appears.
"""

import json
import os
import socket
import sys
import time

import ray


def wait_for_nodes(number):
    while sum(node["Alive"] for node in ray.nodes()) != number:
        time.sleep(0.1)


def actors():
    holder = ray.remote(num_gpus=1)(type("Holder", (), {"host": lambda _: socket.gethostname()}))
    holders = [holder.remote() for _ in range(2)]
    return len({*ray.get([it.host.remote() for it in holders])})


def group():
    """As Tune and Train ask."""
    placed = ray.util.placement_group([{"GPU": 1}] * 2, "STRICT_SPREAD")
    ray.get(placed.ready())
    nodes = len({*ray.util.placement_group_table(placed)["bundles_to_node_id"].values()})
    ray.util.remove_placement_group(placed)
    return nodes


def size():
    """As Data and elastic Train ask."""
    from ray.autoscaler.sdk import request_resources

    request_resources(bundles=[{"GPU": 1}] * 2)
    wait_for_nodes(2)
    request_resources(bundles=[])
    return 2


def asked_for():
    """An added node has what the script has asked for."""
    holder = ray.remote(num_gpus=1, resources={"mine": 1})(type("Holder", (), {"host": lambda _: socket.gethostname()}))
    holders = [holder.remote() for _ in range(2)]
    return len({*ray.get([it.host.remote() for it in holders])})


ray.init(**{"num_gpus": 2, "resources": {"mine": 1}} if "asked_for" in sys.argv else {})
for kind in sys.argv[1:]:
    print("RESULT", json.dumps(globals()[kind]()), flush=True)
    wait_for_nodes(1)
while not os.path.exists("end"):
    time.sleep(0.1)
