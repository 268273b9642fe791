"""ray-on-aml's arguments as rayrig's settings."""

import json
import platform
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.say import warn
from rayrig._providers.azureml import extras, recipe
from rayrig._ray.environment import ray_version

_SAME = {
    "compute_cluster": "compute",
    "vm_size": "vm_size",
    "subnet": "subnet",
    "base_image": "image",
    "environment": "environment",
    "base_conda_dep": "base_conda",
    "outputs": "outputs",
}
_OLDER_BASE = ("xgboost-ray", "dask", "fastparquet", "tabulate", "raydp")
_RAYS_PIN = re.compile(r"(ray(?:\[.*])?)\s*==\s*(\S+)", re.IGNORECASE)
_START_OPTIONS = {
    "--num-cpus": "cpus",
    "--num-gpus": "gpus",
    "--memory": "memory",
    "--object-store-memory": "object_store",
    "--resources": "resources",
    "--temp-dir": "temp_dir",
    "--dashboard-port": "dashboard_port",
}
_START_OPTIONS_WITHOUT_EFFECT = {
    "--dashboard-host": "the dashboard is reached through a forwarded port",
    "--include-dashboard": "the dashboard starts when it is first opened",
    "--disable-usage-stats": "they are always off",
    "--block": "nodes stay until the driver ends",
    "--port": "rayrig chooses a free one, and ray.init(address='auto') finds it",
}


def for_interactive(given: Mapping[str, Any], *, is_newer: bool) -> dict[str, Any]:
    _check_python(given.get("python_version"))
    settings = {ours: given[theirs] for theirs, ours in _SAME.items() if theirs in given}
    settings |= {
        "on": "azureml",
        "workspace": given.get("ml_client") or given.get("ws"),
        "experiment": given.get("exp_name", "ray_on_aml"),
        "time": given.get("job_timeout", 600_000),
        "head_here": given.get("ci_is_head", not is_newer),
        "nodes": given.get("num_node", given.get("maxnode", 2 if is_newer else 5)),
        "shm_size": given.get("shm_size", "12g" if is_newer else "48g"),
        "inputs": {name: value for name, value in given.get("inputs", {}).items() if not is_literal(value)},
        "pip": list(_with_our_ray(_listed(given, "additional_pip_packages", "pip_packages"))),
        "conda": _listed(given, "additional_conda_packages", "conda_packages"),
    }
    if given.get("maxnode", settings["nodes"]) != settings["nodes"]:
        warn("maxnode has no effect beside num_node")
    if "ml_client" in given and "ws" in given:
        warn("ws has no effect beside ml_client")
    if {"vnet", "vnet_rg", "subnet"} & given.keys():
        settings["vnet"] = "/".join(filter(None, [given.get("vnet_rg"), given.get("vnet", "rayvnet")]))
        settings.setdefault("vm_size", "Standard_DS3_v2")
    if "base_pip_dep" in given:
        settings["base_pip"] = list(_with_our_ray(_listed(given, "base_pip_dep")))
    elif not is_newer:
        settings["base_pip"] = ["ray[rllib,serve,tune]", *recipe.default_base(), *recipe.as_installed(_OLDER_BASE)]
    if given.get("gpu_support"):
        vendor = recipe.vendor_of(given.get("vm_size", "")) or "nvidia"
        settings.setdefault("image", recipe.IMAGES[vendor])
    return settings


def corrected_arguments(given: Mapping[str, Any], fixes: Mapping[str, str | None]) -> Iterator[str]:
    """Each list of pip packages that the fixes change, as the script should have it: at this program's versions."""
    for name in ("base_pip_dep", "additional_pip_packages", "pip_packages"):
        packages = [_without_rays_pin(str(line).strip()) for line in _listed(given, name)]
        if fixes.keys() & packages:
            yield f"{name}={[new for line in packages if (new := fixes.get(line, _as_here(line)))]}"


def _as_here(package: str) -> str:
    it = recipe.parsed(package)
    is_pinned = it and it.name != "ray" and not it.marker and str(it.specifier).startswith("==")
    version = extras.version_here(it.name) if it and is_pinned else None
    return f"{extras.without_version(it)}=={version}" if it and version else package


def _check_python(asked: Any) -> None:
    ours = platform.python_version()
    if asked is not None and not f"{ours}.".startswith(f"{str(asked).strip().removeprefix('python=')}."):
        raise RayrigError(
            f"the nodes need this program's Python {ours}, since Ray cannot connect to another",
            f"Remove python_version={asked!r} from getRay().",
            status=USAGE_STATUS,
        )


def is_literal(value: Any) -> bool:
    """An input that is no data, which Azure ML hands back as text."""
    return isinstance(value, str | int | float)


def from_ray_start(text: str, argument: str) -> dict[str, Any]:
    """The settings that these options of `ray start` stand for."""
    settings: dict[str, Any] = {}
    try:
        for option, value in _options(shlex.split(text)):
            if option in _START_OPTIONS_WITHOUT_EFFECT:
                warn(f"{option} in {argument} has no effect: {_START_OPTIONS_WITHOUT_EFFECT[option]}")
            elif option in _START_OPTIONS:
                settings[_START_OPTIONS[option]] = json.loads(value) if option == "--resources" else value
            else:
                remedy = f"These are understood: {', '.join(_START_OPTIONS)}."
                raise RayrigError(f"{argument} has {option}, which rayrig cannot pass on", remedy, status=USAGE_STATUS)
    except (ValueError, RecursionError) as error:
        raise RayrigError(f"cannot read {argument}: {error}", status=USAGE_STATUS) from None
    return settings


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    while words:
        option, has_value, value = words.pop(0).partition("=")
        yield option, words.pop(0) if words and not has_value and not words[0].startswith("--") else value


def _listed(given: Mapping[str, Any], *names: str) -> list[str]:
    lists = (given.get(name, ()) for name in names)
    return [package for packages in lists for package in ([packages] if isinstance(packages, str) else packages)]


def _with_our_ray(packages: Iterable[str]) -> Iterator[str]:
    """Old scripts pin the Ray of their day, and only this program's Ray can talk to this program."""
    for package in packages:
        match = _RAYS_PIN.fullmatch(str(package).strip())
        if match and match[2] != ray_version():
            warn(f"the nodes get this program's Ray {ray_version()}, instead of {package}")
        yield match[1] if match else package


def _without_rays_pin(package: str) -> str:
    return match[1] if (match := _RAYS_PIN.fullmatch(package)) else package
