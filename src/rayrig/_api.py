"""The Python interface: `cluster()`, `init()`, `attach()`, and the `Cluster` that they give."""

from types import TracebackType
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from rayrig._base.errors import RayrigError
from rayrig._base.host.network import LOOPBACK
from rayrig._base.model.failure import ClusterError
from rayrig._monitor.run_status import look_at
from rayrig._session import session as sessions
from rayrig._session.session import Session

_given_out: "WeakValueDictionary[Session, Cluster]" = WeakValueDictionary()


class Cluster:
    """A Ray cluster that this program is connected to. Get one from `cluster`, `init` or `attach`."""

    def __init__(self, session: Session) -> None:
        self._session, self._record = session, session.record
        _given_out[session] = self

    @property
    def name(self) -> str:
        return self._record.name

    @property
    def address(self) -> str:
        """Ray's own address on the head."""
        return self._record.ray_address or ""

    @property
    def dashboard_url(self) -> str | None:
        """On the head's loopback. From elsewhere, `rayrig dashboard` makes a tunnel."""
        return f"http://{LOOPBACK}:{self._record.dashboard_port}" if self._record.dashboard_port else None

    @property
    def mounts(self) -> dict[str, str]:
        """Where the nodes see an Azure ML job's inputs and outputs, by name."""
        return dict(self._record.mounts)

    def spark(self, **options: Any) -> Any:
        """A SparkSession on this cluster; see `rayrig.spark.start`. It stops with the cluster."""
        from rayrig import spark

        started = spark.start(**options)
        self._session.undo.callback(spark.stop)
        return started

    def status(self) -> dict[str, Any]:
        """What `rayrig status --json` prints."""
        seen = look_at([self._record])[0]
        if seen.status is None:
            raise RayrigError(f"the cluster {self.name} does not answer ({seen.trouble or 'it has ended'})")
        status: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(seen.status))
        return status

    def shutdown(self) -> None:
        """Disconnect from Ray, and free the nodes if this program asked for them. Safe to repeat."""
        self._session.close()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        failure = self._session.watcher and self._session.watcher.failure
        self.shutdown()
        if failure and (error is None or isinstance(error, KeyboardInterrupt)):
            raise ClusterError(failure) from None

    def __repr__(self) -> str:
        return f"<rayrig.Cluster {self.name} at {self.address}>"


def cluster(**settings: Any) -> Cluster:
    """Start a cluster and connect Ray to it. Takes rayrig's settings, and the arguments of `ray.init`.

    The cluster ends at `shutdown()`, on leaving a `with` block, or with this program, however that ends.
    Where a launcher has started this script on every rank, only rank 0 returns: the others serve as
    nodes until then, and exit.
    """
    return Cluster(sessions.cluster(settings))


def init(address: str | None = None, **settings: Any) -> Cluster:
    """In place of `ray.init()`, in a script started any way. Under `rayrig run` it only connects."""
    if address not in (None, "auto", "local"):
        raise RayrigError(f"rayrig.init() starts a cluster, and {address} is one already", "Use ray.init(address).")
    return Cluster(sessions.init(**settings))


def attach(name: str | None = None, **ray_options: Any) -> Cluster:
    """Connect Ray to a cluster that is up, by default the only one. `shutdown()` leaves it running."""
    if "via" in ray_options:
        raise RayrigError("a program cannot attach via another host", "Run it there, with `rayrig exec`.")
    session = sessions.attach(name, ray_options)
    return _given_out.get(session) or Cluster(session)
