"""Inside a batch job that we submitted: its launch is on stdin."""

import dataclasses
import os
import sys

if __name__ == "__main__":
    del sys.path[0]  # the user's folder may hold a `random.py`
    from msgspec.structs import replace

    from rayrig._base.errors import RayrigError
    from rayrig._base.host import entered
    from rayrig._base.say import say
    from rayrig._launchers import here
    from rayrig._monitor.find import find_running
    from rayrig._run.launch import Launch

    try:
        launch = Launch.decode(sys.stdin.read())
        if missing := launch.settings.env.keys() - os.environ.keys():
            raise RayrigError(f"the scheduler has not passed on {min(missing)}, which --env names")
        settings = dataclasses.replace(launch.settings, env={name: os.environ[name] for name in launch.settings.env})
        cluster = find_running(launch.name).record if launch.joins else None
        if cluster and launch.only_for not in (None, cluster.id):
            raise RayrigError(f"the cluster {launch.name} that asked for these nodes has ended")
        with entered.left_afterwards():
            sys.exit(here.plan(replace(launch, settings=settings), cluster).run())
    except RayrigError as error:
        say(f"error: {error}")
        sys.exit(error.status)
