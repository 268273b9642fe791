"""Refusing the two ways of using a container that would quietly give a wrong cluster. `--wrap` is the right one."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._providers import slurm
from rayrig._providers.descent import Descent
from rayrig._ray.hooks.variables import image_in

_PREFIXES = ("env", "exec", "srun", "time")
_ENGINES = ("apptainer", "singularity")
# The options of `apptainer exec` whose value may be the next word, and a path.
_WITH_A_PATH = re.compile(r"-[BHoWS]|--(bind|home|overlay|workdir|scratch|pwd|cwd|env-file|pem-path)")


def check_that_we_see_the_job(environ: Mapping[str, str], command: Sequence[str]) -> None:
    """In a container that has none of Slurm's variables, each rank would make a cluster, of GPUs that are not its."""
    is_in_a_container = image_in(environ) or any(map(os.path.exists, ("/.singularity.d", "/run/.containerenv")))
    if is_in_a_container and not slurm.in_job(environ) and _is_in_a_step():
        wrap = shlex.join(["apptainer", "exec", image_in(environ) or "IMAGE"])
        raise RayrigError(
            "this container hides the Slurm job from rayrig, as --cleanenv does, so its nodes and GPUs are unknown",
            f"Run rayrig once, outside it and without srun or --cleanenv:\n{_line(wrap, command)}",
            status=USAGE_STATUS,
        )


def check_command(command: Sequence[str]) -> None:
    """Only the driver would be in a container that the command starts. Its tasks would run outside it."""
    names = [os.path.basename(word) for word in command]
    start = next((at for at, name in enumerate(names) if name in (*_ENGINES, "docker", "podman")), None)
    if start is None or (start and names[0] not in _PREFIXES) or {"exec", "run"}.isdisjoint(names[start:][:4]):
        return
    words = command[start:]
    images = (at for at in range(2, len(words)) if _is_an_image(words[at], words[at - 1]))
    end = next(images, None) if names[start] in _ENGINES else None
    wrap = (
        shlex.join(it for it in words[: end + 1] if it not in ("-e", "--cleanenv")) if end else f"{words[0]} ... IMAGE"
    )
    raise RayrigError(
        "the command starts a container, which would hold the driver and none of its tasks",
        f"Have each node run in it:\n{_line(wrap, words[end + 1 :] if end else ())}",
        status=USAGE_STATUS,
    )


def _is_an_image(word: str, previous: str) -> bool:
    is_an_option = word.startswith("-") or "=" in word or _WITH_A_PATH.fullmatch(previous)
    return not is_an_option and ("://" in word or word.endswith(".sif") or os.path.exists(word))


def _is_in_a_step() -> bool:
    """The cgroup shows that even from a container with process ids of its own."""
    if Descent.ours().scheduler == "slurm":
        return True
    cgroups = Path("/proc/self/cgroup")
    return cgroups.exists() and any("slurm" in it and "/step_" in it for it in cgroups.read_text().splitlines())


def _line(wrap: str, command: Sequence[str]) -> str:
    return f"  rayrig run --wrap {shlex.quote(wrap)} -- {shlex.join(command) or 'COMMAND'}"
