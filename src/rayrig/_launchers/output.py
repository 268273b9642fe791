"""The output and logs of a cluster that runs in the background."""

from rayrig._host import records
from rayrig._host.follow import Follower
from rayrig._launchers.clusters import Sighting
from rayrig._model.record import ClusterRecord
from rayrig._rendezvous import control
from rayrig._rendezvous.dial import UnreachableError
from rayrig._rendezvous.messages import LogsSent, SendLogs
from rayrig._say import say


def followers(record: ClusterRecord) -> list[Follower]:
    paths = records.outputs_of(record.name, create=False)
    if record.route.host and not paths[0].exists():
        say(f"its output is on its head: ssh {record.route.host} rayrig logs {record.name}")
    return [Follower(paths[1], 2), Follower(paths[0], 1)]


def gather_logs(seen: Sighting) -> str | None:
    """Where Ray's logs are, once a running cluster has brought them to its head."""
    if seen.status is None:
        return f"logs are in {seen.record.logs} on {seen.record.host}" if seen.record.logs else None
    try:
        answer = control.wait_for(control.ask(seen.record, SendLogs(), 3))
    except UnreachableError as error:
        return f"warning: cannot gather the logs ({error})"
    return answer.where if isinstance(answer, LogsSent) else None
