"""The job's command. It needs only the standard library, and makes rayrig importable in any environment."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import zipfile
from importlib import invalidate_caches, metadata

_INSTALL_SECONDS = 900


def main() -> int:
    if sys.hexversion < 0x030A0000:
        sys.exit(f"rayrig: error: this environment has Python {sys.version.split()[0]}, and rayrig needs 3.10")
    here = os.path.dirname(os.path.abspath(__file__))
    with open(os.path.join(here, "manifest.json"), "rb") as file:
        manifest = file.read()
    install_missing(json.loads(manifest)["requirements"])
    with tempfile.TemporaryDirectory(prefix="rayrig-") as folder:
        with zipfile.ZipFile(os.path.join(here, "rayrig.zip")) as archive:
            archive.extractall(folder)
        _activate(folder)
        from rayrig._launchers import azureml_node

        return azureml_node.main(manifest, sys.argv[1:])


def install_missing(requirements: "list[str]") -> None:
    """A registered environment was built without us in mind."""
    missing = [line for line in requirements if not _is_installed(re.split(r"[^\w.-]", line)[0])]
    if not missing:
        return
    print(f"rayrig: installing what this environment lacks: {', '.join(missing)}", file=sys.stderr, flush=True)
    try:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, *missing], check=True, timeout=_INSTALL_SECONDS)
    except subprocess.SubprocessError:
        sys.exit(f"rayrig: error: pip could not install them; add them to the environment: {shlex.join(missing)}")
    invalidate_caches()


def _is_installed(name: str) -> bool:
    try:
        metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return False
    return True


def _activate(folder: str) -> None:
    programs = os.path.join(folder, "bin")
    os.mkdir(programs)
    with open(os.open(os.path.join(programs, "rayrig"), os.O_WRONLY | os.O_CREAT, 0o755), "w") as script:
        script.write(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m rayrig "$@"\n')
    sys.path[0] = folder
    for name, first in (("PYTHONPATH", folder), ("PATH", programs)):
        os.environ[name] = os.pathsep.join(filter(None, [first, os.environ.get(name)]))


if __name__ == "__main__":
    sys.exit(main())
