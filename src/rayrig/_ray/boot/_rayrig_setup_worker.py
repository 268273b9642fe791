"""What the raylet starts in place of Ray's setup_worker.py, so that a runtime_env comes on top of the job's own."""

import os
import runpy
import sys

if __name__ == "__main__":
    ours = sys.path[0]
    __import__("_rayrig_locate").load_rayrig()
    from rayrig._ray.hooks import job, runtime_env

    job.enter_before_the_runtime_env()
    runtime_env.become_the_worker_if_simple()
    import ray

    sys.path.remove(ours)
    sys.path.insert(1, rays := os.path.join(os.path.dirname(ray.__file__), "_private", "workers"))
    runpy.run_path(os.path.join(rays, "setup_worker.py"), run_name="__main__")
