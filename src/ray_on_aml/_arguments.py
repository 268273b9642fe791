"""The arguments of the two releases, and which release a call was written for."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rayrig._base.errors import did_you_mean


class Given(NamedTuple):
    values: dict[str, Any]
    is_newer: bool  # something about the call exists only in 0.2.4


class Signatures(NamedTuple):
    name: str
    older: tuple[str, ...]
    newer: tuple[str, ...]
    of_neither: tuple[str, ...] = ()  # by name only: ray-on-aml's examples give these, though it did not take them

    def bind(self, positional: Sequence[Any], named: Mapping[str, Any], *, in_newer_order: bool) -> Given:
        """Names from both releases can be mixed."""
        order = self.newer if in_newer_order else self.older
        if len(positional) > len(order):
            raise TypeError(f"{self.name}() takes at most {len(order)} positional arguments")
        values = dict(zip(order, positional, strict=False))
        for name, value in named.items():
            if name not in self.older + self.newer + self.of_neither:
                hint = did_you_mean(name, self.older + self.newer)
                raise TypeError(f"{self.name}() got an unexpected keyword argument {name!r}. {hint}".strip())
            if name in values:
                raise TypeError(f"{self.name}() got multiple values for argument {name!r}")
            values[name] = value
        is_newer = in_newer_order or any(name not in self.older + self.of_neither for name in values)
        return Given({name: value for name, value in values.items() if value is not None}, is_newer)


CONSTRUCTOR = Signatures(
    "Ray_On_AML",
    older=(
        *("compute_cluster", "ws", "base_conda_dep", "base_pip_dep", "vnet_rg", "vm_size", "vnet", "subnet"),
        *("exp_name", "maxnode", "additional_conda_packages", "additional_pip_packages", "job_timeout"),
    ),
    newer=(
        *("compute_cluster", "ws", "ml_client", "exp_name", "master_ip_env_name", "world_rank_env_name"),
        *("job_timeout", "maxnode", "verbosity"),
    ),
    of_neither=("num_node", "pip_packages", "conda_packages"),
)
GET_RAY = Signatures(
    "getRay",
    older=("logging_level", "ci_is_head", "shm_size", "base_image", "gpu_support"),
    newer=(
        *("ci_is_head", "environment", "num_node", "conda_packages", "pip_packages", "base_image", "shm_size"),
        *("ray_start_head_args", "ray_start_worker_args", "inputs", "outputs", "python_version"),
    ),
)


def of_constructor(positional: Sequence[Any], named: Mapping[str, Any]) -> Given:
    """The third is a list of packages in 0.1.4, and a client in 0.2.4."""
    is_newer = len(positional) > 2 and not isinstance(positional[2], list | tuple)
    return CONSTRUCTOR.bind(positional, named, in_newer_order=is_newer)


def of_get_ray(positional: Sequence[Any], named: Mapping[str, Any]) -> Given:
    """The first is a logging level in 0.1.4, and a truth value in 0.2.4."""
    return GET_RAY.bind(positional, named, in_newer_order=bool(positional) and isinstance(positional[0], bool))
