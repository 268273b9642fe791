"""What the head does about a driver's `ray.init()`, which on stock Ray would have started a cluster to order."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from rayrig._base.model.node import Users
from rayrig._base.model.ray_config import InitRequest, NodeSize, RayConfig
from rayrig._base.settings import Settings
from rayrig._gpus.narrowing import NO_GPU, Narrowed
from rayrig._ray.hooks.arguments import SIZES

Step = Literal["join", "restart", "own Ray", "cannot"]


class Wanted(NamedTuple):
    """The Ray configuration that a request comes to, once the flags have had their say."""

    config: RayConfig  # without what would change nothing
    settled: tuple[str, ...]
    warnings: tuple[str, ...]


def wanted(
    request: InitRequest, settings: Settings, size: NodeSize, narrowed: Narrowed, *, nodes: int, most_gpus: int
) -> Wanted:
    """`size` is the head's as it was launched, and `most_gpus` the run's largest share of any host."""
    config, warnings = request.config, [narrowed.warning] if narrowed.warning else []
    gives_up_gpus = narrowed.gpus != size.gpus or (nodes > 1 and most_gpus > len(narrowed.gpus))
    # A driver that joins by address and hides all GPUs means only itself.
    narrows = any(it is not None for it in config.masks.values()) and gives_up_gpus
    hides = request.names_an_address and not narrowed.gpus and any(it in NO_GPU for it in config.masks.values())
    masks = config.masks if narrows and not hides else {}
    if nodes > 1:
        return Wanted(replace(config, sizes={}, resources={}, masks=masks), (*config.options,), tuple(warnings))
    gpus = len(narrowed.gpus if masks else size.gpus)
    launched = {"num_cpus": size.cpus, "num_gpus": gpus, "object_store_memory": size.object_store}
    sizes, settled = {}, [*config.options, "resources"]
    for name, amount in config.sizes.items():
        if name == "num_gpus" and amount > gpus:
            continue  # which the driver turns into an error
        settled.append(name)
        if amount != launched.get(name) and getattr(settings, SIZES[name].setting) is None:
            sizes[name] = amount
        elif amount != launched.get(name):
            warnings.append(f"--{SIZES[name].setting.replace('_', '-')} wins over ray.init({name}={amount})")
    for name in (it for it, amount in config.resources.items() if settings.resources.get(it, amount) != amount):
        warnings.append(f"--resources wins over ray.init(resources=) for {name}")
    resources = {name: amount for name, amount in config.resources.items() if name not in settings.resources}
    return Wanted(replace(config, sizes=sizes, resources=resources, masks=masks), tuple(settled), tuple(warnings))


def within_reach(request: InitRequest, size: NodeSize, *, nodes: int, most_nodes: int) -> tuple[str, ...]:
    """The arguments that ask for more CPUs or GPUs than the cluster has now, but no more than it may grow to."""
    each = {"num_cpus": size.cpus, "num_gpus": len(size.gpus)}
    return tuple(it for it in each if nodes * each[it] < request.config.sizes.get(it, 0) <= most_nodes * each[it])


def step(request: InitRequest, config: RayConfig, present: RayConfig, users: Users, *, nodes: int) -> Step:
    """For a driver of the run's own command. Ray is never restarted under anyone."""
    # Two programs that each ask for two CPUs have four on stock Ray.
    would_be_crowded = bool(users.drivers) and nodes == 1 and wants_its_own(request, config)
    is_content = is_part_of(config, present) and not would_be_crowded
    is_free = not users.drivers and (request.wants_it_empty or not users.has_leftovers)
    if is_content and (request.names_an_address or not is_free):
        return "join"
    if is_free:
        return "restart" if config != present or users.has_leftovers else "join"
    return "own Ray" if nodes == 1 and not request.names_an_address else "cannot"


def wants_its_own(request: InitRequest, config: RayConfig) -> bool:
    return not request.names_an_address and bool(config.sizes or config.resources)


def is_part_of(config: RayConfig, present: RayConfig) -> bool:
    return all(getattr(config, name) in (getattr(present, name), {}, None) for name in RayConfig.__struct_fields__)


def refusal(request: InitRequest, config: RayConfig) -> str | None:
    """Why a cluster that stays or is in use cannot serve a driver with this config, if it cannot."""
    if config.python:
        return (
            f"{config.python} has another version of Python or Ray than this cluster, which others may be using. "
            "Start the cluster in that environment, or name it with --python."
        )
    if config.masks and not request.names_an_address:
        return f"{mask_is_not_heeded(config)}. Remove it, or give this program a cluster of its own with `rayrig run`."
    return None


def mask_is_not_heeded(config: RayConfig) -> str:
    said = " ".join(f"{name}={value}" for name, value in config.masks.items() if value is not None)
    return f"{said} cannot narrow a cluster that others may be using, so tasks could get any of its GPUs"
