"""A Ray cluster on Azure ML for as long as this program runs. Start it on a compute instance:

python azureml_interactive.py COMPUTE_CLUSTER
"""

import socket
import sys

import ray

import rayrig


@ray.remote(scheduling_strategy="SPREAD")
def host_name():
    return socket.gethostname()


with rayrig.cluster(on="azureml", compute=sys.argv[1], nodes=2, time="30m"):
    print(sorted(set(ray.get([host_name.remote() for _ in range(20)]))))
