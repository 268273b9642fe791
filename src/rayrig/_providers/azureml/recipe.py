"""The environment that Azure ML builds for the nodes: a base image, and a conda file on top of it."""

import platform
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.model.gpu import Vendor
from rayrig._base.say import warn
from rayrig._base.settings import Settings
from rayrig._providers.azureml import extras
from rayrig._ray import environment

IMAGES: dict[Vendor | None, str] = {
    None: "mcr.microsoft.com/azureml/openmpi5.0-ubuntu24.04",
    "nvidia": "mcr.microsoft.com/azureml/openmpi5.0-cuda12.4-ubuntu22.04",
    "amd": "rocm/pytorch:rocm6.4.1_ubuntu24.04_py3.12_pytorch_release_2.6.0",
}
# Their objects cross between driver and tasks as pickles, which other releases may not read.
BASE_PIP = ("numpy", "pandas", "pyarrow", "fsspec", "adlfs")
BUILD_SETTINGS = ("pip", "conda", "base_pip", "base_conda", "ray_version", "image")
_ONLY_FOR_THE_COMMAND_LINE = {"click", "rich"}  # a node starts with any version of these
_JAVA = "openjdk=17"
_OLDEST_PYTHON = (3, 10)
_AMD_SIZES = re.compile(r".*_(MI\d{3}\w*|V\d{3}_v\d|NV\d+as_v4)(_v\d)?", re.IGNORECASE)
SECRET_IN_URL = re.compile(r"://[^/\s@]*:[^/\s@]+@|https?://[^/\s@]+@|[?&](sig|[\w-]*(token|signature))=", re.I)


class Recipe(NamedTuple):
    """The image and the packages of the nodes' environment."""

    image: str
    conda: list[str]
    pip: list[str]
    needed: frozenset[str]  # the lines of `pip` that rayrig cannot do without
    followed: frozenset[str]  # those that are there only because this Python has them

    @property
    def python(self) -> str:
        return _python_in(self.conda) or platform.python_version()

    @property
    def ray(self) -> str:
        return self.pip[0].partition("==")[2]

    @property
    def conda_file(self) -> dict[str, Any]:
        return {"name": "rayrig", "channels": ["conda-forge"], "dependencies": [*self.conda, {"pip": self.pip}]}


def vendor_of(vm_size: str) -> Vendor | None:
    return "amd" if _AMD_SIZES.fullmatch(vm_size) else "nvidia" if vm_size.lower().startswith("standard_n") else None


def recipe(settings: Settings, vendor: Vendor | None, *, connects: bool) -> Recipe:
    """`connects`: this Python will talk to the nodes' Ray, which takes equal versions."""
    base = default_base() if settings.base_pip is None else list(settings.base_pip)
    conda = _merged(settings.base_conda or (), settings.conda)
    if any(map(SECRET_IN_URL.search, [*base, *settings.pip, *conda])):
        raise _refusal("a package's address holds a password, and the whole workspace can read an environment")
    if any(name_of(line).startswith("ray-") and name_of(line) != "ray-on-aml" for line in conda):
        raise _refusal("Ray comes from pip, and not from --conda", "Choose its version with --ray-version.")
    of_extras = extras.packages_of(_extras_named_in([*base, *settings.pip]))
    pip = _merged(_merged(base, of_extras), settings.pip)
    # We ship both names ourselves, and the old package would bring an old Ray.
    pip = [line for line in pip if name_of(line) not in ("rayrig", "ray-on-aml")]
    ray, named = _ray_version(settings, pip, connects), {name_of(line) for line in pip}
    if "raydp" in named:  # Spark's processes talk only to their own release
        pip, conda = _merged(as_installed(["pyspark"]), pip), _merged([_JAVA], conda)
    needed = [line for line in extras.requirements(ray) if name_of(line) not in named & _ONLY_FOR_THE_COMMAND_LINE]
    followed = {*(base if settings.base_pip is None else ()), *(line for line in pip if _pins_ours(line))}
    followed -= {*settings.pip}
    if connects:
        _warn_of_other_versions(pip)
    conda = _with_python(conda, connects)
    return Recipe(settings.image or IMAGES[vendor], conda, [*needed, *pip], frozenset(needed), frozenset(followed))


def default_base() -> list[str]:
    return list(dict.fromkeys([*extras.packages_of(extras.installed_here()), *as_installed(BASE_PIP)]))


def as_installed(names: Iterable[str]) -> Iterator[str]:
    """Those of the packages that are here, each held to its version here."""
    return (f"{name}=={version}" for name in names if (version := extras.version_here(name)))


def name_of(line: str) -> str:
    """Of a pip or conda package; an option or an address is its own name."""
    match = re.match(r"(?:[\w-]+::)?([A-Za-z0-9][\w.-]*)\s*(?:$|[\[=<>!~;@ ])", line)
    return canonicalize_name(match[1]) if match else line


def _merged(base: Iterable[str], extra: Iterable[str]) -> list[str]:
    extra = list(extra)
    replaced = {name_of(line) for line in extra} - {"ray"}  # whose extras add up
    return list(dict.fromkeys([*(line for line in base if name_of(line) not in replaced), *extra]))


def _extras_named_in(lines: Iterable[str]) -> list[str]:
    return [
        extra for line in lines if name_of(line) == "rayrig" and (it := parsed(line)) for extra in sorted(it.extras)
    ]


def _pins_ours(line: str) -> bool:
    it = parsed(line)
    return bool(it and str(it.specifier) == f"=={extras.version_here(it.name)}")


def _warn_of_other_versions(pip: Iterable[str]) -> None:
    here = ((it, extras.version_here(it.name)) for line in pip if (it := parsed(line)))
    if others := [f"{it} (here {ours})" for it, ours in here if ours and not it.specifier.contains(ours, True)]:
        warn(f"the nodes may not read this program's objects, since they get {', '.join(others)}")


def _python_in(conda: Iterable[str]) -> str | None:
    """None for a range."""
    matches = (re.fullmatch(r"(?:[\w-]+::)?python\s*={0,2}\s*(\d+(?:\.\d+){1,2})(?:\.?\*)?", line) for line in conda)
    return next((match[1] for match in matches if match), None)


def _with_python(conda: list[str], connects: bool) -> list[str]:
    ours = platform.python_version()
    conda = _merged([f"python={ours}", "pip"], conda)
    line, asked = next(line for line in conda if name_of(line) == "python"), _python_in(conda)
    if connects and not f"{ours}.".startswith(f"{asked}."):
        raise _refusal(f"the nodes need this program's Python {ours}, not {line}")
    if asked and Version(asked).release[:2] < _OLDEST_PYTHON:
        raise _refusal(f"{line} is too old: rayrig needs Python {'.'.join(map(str, _OLDEST_PYTHON))}")
    return [f"python={ours}" if connects and it == line else it for it in conda]


def _ray_version(settings: Settings, pip: list[str], connects: bool) -> str:
    asked = [it for line in pip if (it := parsed(line)) and canonicalize_name(it.name) == "ray"]
    pins = [spec.version for it in asked for spec in it.specifier if spec.operator == "==" and "*" not in spec.version]
    version = settings.ray_version or next(iter(pins), None) or environment.ray_version()
    if clash := next((it for it in asked if not it.specifier.contains(version, prereleases=True)), None):
        raise _refusal(f"the nodes get Ray {version}, which does not fit {clash}", "--ray-version chooses it.")
    if Version(version).release[:2] < environment.OLDEST_RAY:
        raise _refusal(f"Ray {version} is too old: rayrig needs {'.'.join(map(str, environment.OLDEST_RAY))}")
    if connects and Version(version) != Version(environment.ray_version()):
        raise _refusal(
            f"this program has Ray {environment.ray_version()}, which cannot connect to Ray {version}",
            "Install that version here first. Only a batch job can have another.",
        )
    return version


def parsed(line: str) -> Requirement | None:
    """None for an option or a bare address."""
    if line.startswith("-") or re.match(r"[\w+]+://", line):
        return None
    try:
        return Requirement(line)
    except InvalidRequirement:
        raise _refusal(
            f"{line!r} is not a pip requirement", "Give each package by itself, as in torch==2.6.0."
        ) from None


def _refusal(message: str, remedy: str = "") -> RayrigError:
    return RayrigError(message, remedy, status=USAGE_STATUS)
