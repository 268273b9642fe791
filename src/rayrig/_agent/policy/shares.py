"""Which agents run a Ray node, and on which part of their host. No GPU is given out twice."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.hostlist import same_host
from rayrig._base.model.placement import Grant
from rayrig._base.units import count
from rayrig._transport.tcp.messages import Join, Share


def assign(
    joins: Sequence[Join], *, divide: bool, gpus_each: int | None = None, grants: Mapping[str, Grant] = {}
) -> list[Share | None]:
    """A share for each join, in order. The first is the head's, and is never None."""
    positions: dict[str, list[int]] = defaultdict(list)
    for position, join in enumerate(joins):
        positions[join.machine].append(position)
    shares: dict[int, Share | None] = {}
    for together in positions.values():
        group = [joins[position] for position in together]
        shares |= zip(together, _divided(group, gpus_each) if divide else _within(grants, group), strict=True)
    return [shares[position] for position in range(len(joins))]


def for_newcomer(join: Join, taken: Collection[str]) -> Share:
    free = join.gpus if join.pretend else tuple(gpu for gpu in join.gpus if gpu not in taken)
    return Share(gpus=() if join.driver_only else free, cores=join.cores)


def _divided(group: Sequence[Join], gpus_each: int | None) -> list[Share | None]:
    """`--nodes 3` on one machine. Runs of slots, so that XGMI neighbours stay together."""
    gpus, nodes = group[0].gpus, len(group)
    if group[0].pretend:
        return [Share(gpus=gpus, of=nodes)] * nodes
    if gpus_each is not None and nodes > 1 and gpus_each * nodes > len(gpus):
        raise RayrigError(
            f"{nodes} nodes of {count(gpus_each, 'GPU')} need {gpus_each * nodes}, and there are {len(gpus)} here",
            "`rayrig gpus` lists them; --rehearse gives pretend ones.",
        )
    each, extra = divmod(len(gpus), nodes) if gpus_each is None else (gpus_each, 0)
    starts = [node * each + min(node, extra) for node in range(nodes + 1)]
    return [Share(gpus=gpus[starts[node] : starts[node + 1]], of=nodes) for node in range(nodes)]


def _within(grants: Mapping[str, Grant], group: Sequence[Join]) -> list[Share | None]:
    """A rank that mpirun has started over ssh knows nothing of the job, and has no mask."""
    shares, host = _merged(group), group[0].host
    grant = grants.get(host) or next((it for name, it in grants.items() if same_host(name, host)), None)
    if not grant or group[0].rank is None:
        return shares
    most = grant.most_gpus if any({*it.gpus} == {*it.reachable} and not it.pretend for it in group) else None
    return [share and replace(share, gpus=share.gpus[:most], grant=grant) for share in shares]


def _merged(group: Sequence[Join]) -> list[Share | None]:
    """Several ranks on a host make one node, unless device cgroups keep their GPUs apart."""
    gpus = tuple(dict.fromkeys(gpu for join in group for gpu in join.gpus))
    if {*gpus} <= {*group[0].reachable}:
        cores = tuple(sorted({core for join in group for core in join.cores}))
        return [Share(gpus=gpus, cores=cores), *[None] * (len(group) - 1)]
    taken: set[str] = set()
    own: list[tuple[str, ...]] = []
    for join in group:
        own.append(tuple(gpu for gpu in join.gpus if gpu not in taken))
        taken.update(join.gpus)
    runs_node = [position == 0 or bool(gpus) for position, gpus in enumerate(own)]
    return [Share(gpus=gpus, of=sum(runs_node)) if runs else None for gpus, runs in zip(own, runs_node, strict=True)]
