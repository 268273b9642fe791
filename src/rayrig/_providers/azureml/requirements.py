"""`--requirements` on Azure ML, where the service builds the image: the file becomes lines of `pip` and `conda`."""

import dataclasses
import os
import re
import tempfile
from pathlib import Path

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import commands
from rayrig._base.settings import Settings
from rayrig._packages import build, requirements


def as_packages(settings: Settings) -> Settings:
    """The same settings, with the file's packages before those of `--pip` and `--conda`."""
    if not settings.requirements:
        return settings
    path, conda = Path(settings.requirements), list[str]()
    match requirements.kind_of(path):
        case "uv":
            pip = _of_a_lock(path)
        case "conda":
            pip, conda = _of_an_environment(path)
        case "pip":
            pip = [re.sub(r"\s+--hash=\S+", "", line) for _, line in requirements.lines_of(path)]
    if local := next((line for line in pip if re.match(r"-e\b|--editable|[./]|.*@ *file:", line)), None):
        remedy = "Azure ML builds the image without your folder, which the job has all the same. Leave that line out."
        raise RayrigError(f"{path.name} has the local package {local}", remedy, status=USAGE_STATUS)
    return dataclasses.replace(settings, requirements=None, pip=(*pip, *settings.pip), conda=(*conda, *settings.conda))


def _of_a_lock(path: Path) -> list[str]:
    options = ["--frozen", "--no-dev", "--no-hashes", "--no-emit-local", "--no-annotate", "--no-header", "--quiet"]
    with tempfile.TemporaryDirectory() as scratch:
        export = [build.uv_in(Path(scratch)), "export", *options, "--project", str(path.parent)]
        return commands.run(export, environ=os.environ).splitlines()


def _of_an_environment(path: Path) -> tuple[list[str], list[str]]:
    import yaml

    try:
        listed = yaml.safe_load(requirements.text_of(path))["dependencies"]
        pip = [str(line) for it in listed if isinstance(it, dict) for line in it["pip"]]
    except (yaml.YAMLError, KeyError, TypeError, RecursionError) as error:
        raise RayrigError(
            f"{path} is no conda environment with dependencies ({error!r})", status=USAGE_STATUS
        ) from None
    return pip, [it for it in listed if isinstance(it, str)]
