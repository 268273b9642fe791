import time

import click

from rayrig._cli import common
from rayrig._say import say


@click.command("logs")
@click.option("--follow", "-f", is_flag=True, help="Go on until the cluster ends, and exit with its status.")
@common.cluster_name
def command(name: str | None, follow: bool) -> int:
    """Show a background cluster's output, and gather Ray's logs.

    The logs of all nodes go to one folder, whose place is printed. Without NAME it is the running
    cluster, else the latest.
    """
    from rayrig._launchers import clusters, output

    seen = clusters.find(name, ended=True)
    followers, asked_at = output.followers(seen.record), time.monotonic()
    while True:
        for follower in followers:
            follower.copy_new()
        if not follow or seen.record.state == "ended":
            break
        time.sleep(0.2)
        if time.monotonic() - asked_at > (2 if seen.status else 5):
            seen, asked_at = clusters.look_at([seen.record])[0], time.monotonic()
    if where := output.gather_logs(seen):
        say(where)
    status = seen.record.exit_status
    return (1 if status is None else status) if follow else 0
