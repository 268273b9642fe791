"""Become a worker of the last attempt, as far as a fork server can tell. See `_ray/forking/prewarm.py`."""

import json
import os

if __name__ == "__main__":
    __import__("_rayrig_locate").load_rayrig()
    from rayrig._ray.hooks import forking, job, runtime_env

    job.enter(job.EARLIER_JOB)
    os.environ[job.ENTERED] = os.environ["RAY_JOB_ID"]  # an import may read every variable, as fsspec's does
    runtime_env.set_variables(json.loads(os.environ.pop(job.EARLIER_VARIABLES)))
    forking.ask_for_branches()
