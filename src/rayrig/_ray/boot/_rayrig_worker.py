"""What the raylet starts in place of Ray's default_worker.py. No runtime_env can get around it."""

import os
import runpy
import sys

if __name__ == "__main__":
    ours = sys.path[0]
    __import__("_rayrig_locate").load_rayrig()
    from rayrig._ray.hooks import forking, job

    job.enter()
    if "ray" not in sys.modules:
        forking.stand_in_for_a_fork()
    from rayrig._ray import hooks
    from rayrig._ray.hooks import worker

    hooks.install()
    import ray

    worker.prepare(sys.argv)
    sys.path.remove(ours)
    sys.path.insert(1, rays := os.path.join(os.path.dirname(ray.__file__), "_private", "workers"))
    runpy.run_path(os.path.join(rays, "default_worker.py"), run_name="__main__")
