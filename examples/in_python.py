"""A cluster from inside a script or notebook. Add on="slurm" or hosts="a,b" for other machines.

python examples/in_python.py
"""

import ray

import rayrig


@ray.remote
def square(number):
    return number * number


with rayrig.cluster(nodes=2) as cluster:
    print(f"{cluster.name} has {len(ray.nodes())} nodes")
    print(sum(ray.get([square.remote(number) for number in range(100)])))
