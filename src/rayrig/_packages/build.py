"""Installing the packages that a base lacks into a virtual environment on top of it."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.say import say
from rayrig._base.units import count
from rayrig._packages import base, bootstrap, requirements, wheel
from rayrig._packages.base import Base

_SECONDS = 4 * 3600  # for a large download, or a package that is compiled
_PIN = re.compile(r"([\w.-]+)==(\S+)")
# The base's folders go last, though a module has put them on PYTHONPATH. A local project comes from the job's folder.
_PATHS = (
    "import os, site, sys; [sys.path.remove(it) for it in {base!r} if it in sys.path]; "
    "sys.path += [os.path.join(os.environ.get('_RAYRIG_PROJECT', ''), it) for it in {own!r}]; "
    "list(map(site.addsitedir, {base!r}))\n"
)


class Build:
    """One build. `scratch` is on this host's own disk, and holds uv's cache."""

    def __init__(self, venv: Path, scratch: Path, on: Base, wrap: str | None, environ: Mapping[str, str]) -> None:
        self._venv, self._scratch, self._base, self._wrap = venv, scratch, on, shlex.split(wrap or "")
        self._environ = {"UV_CACHE_DIR": str(scratch / "cache"), **environ}
        self._environ = {name: it for name, it in self._environ.items() if name not in ("VIRTUAL_ENV", "UV_PYTHON")}
        self._own: list[Path] = []  # the folders of local projects
        uv = uv_in(scratch)
        self._uv = shutil.copy(uv, scratch / "uv-for-the-image") if wrap else uv

    def install(self, path: Path) -> None:
        kind = requirements.kind_of(path)
        if kind == "conda":
            self._make_conda_environment(path)
        self._run("venv", "--relocatable", "--allow-existing", "--python", self._base.path, str(self._venv))
        protected = self._base.protected
        if kind == "uv":
            self._install_lock(path, protected)
        elif kind == "pip":
            protected = _still_protected(path, protected)
        self._complete([str(path)] if kind == "pip" else [], protected)
        name, data = wheel.packed()
        self._install("--no-deps", self._written(name, data))
        own = [os.path.relpath(it / "src" if (it / "src").is_dir() else it) for it in self._own]
        (self._site_packages / "_rayrig_base.pth").write_text(_PATHS.format(base=self._base.folders, own=own))

    @property
    def _site_packages(self) -> Path:
        return next(self._venv.glob("lib/python*/site-packages"))

    def _make_conda_environment(self, path: Path) -> None:
        """It replaces the base, and lies inside the environment."""
        names = (self._environ.get("MAMBA_EXE"), "micromamba", "mamba", self._environ.get("CONDA_EXE"), "conda")
        found = (shutil.which(name, path=self._environ.get("PATH")) for name in names if name)
        if not (tool := next(filter(None, found), None)):
            problem = f"{path.name} needs conda, mamba or micromamba, and there is none"
            raise RayrigError(problem, "Load one with --setup.")
        prefix = self._venv / "conda"
        self._environ.setdefault("CONDA_PKGS_DIRS", str(self._scratch / "conda"))
        self._call([tool, "env", "create", "--yes", "--prefix", str(prefix), "--file", str(path)])
        if not (prefix / "bin/python3").exists():
            raise RayrigError(f"{path.name} has no python among its dependencies", status=USAGE_STATUS)
        self._base = base.look([str(prefix / "bin/python3"), "-I"], self._environ)
        _export_variables_at_activation(prefix)

    def _install_lock(self, path: Path, protected: Mapping[str, str]) -> None:
        text, lock = requirements.text_of(path), self._scratch / "pylock.toml"
        for name in (it for it in protected if f'\nname = "{it}"' in text and f'"{protected[it]}"' not in text):
            say(f"keeping the site's {name} {protected[name]} in the place of the lock file's")
        left_out = [f"--prune={name}" for name in protected] + ["--no-emit-package=rayrig", "--no-emit-local"]
        export = ["export", "--frozen", "--no-dev", "--project", str(path.parent), "--python", self._base.path]
        self._run(*export, *left_out, "--format=pylock.toml", f"--output-file={lock}")
        self._own += (path.parent / it for it in re.findall(r'(?m)^source = { (?:editable|directory) = "(.*)"', text))
        say(f"installing {count(lock.read_text().count('[[packages]]'), 'package')} from {path.name}")
        wheels = [str(path.parent / it) for it in re.findall(r'(?m)^source = { path = "(.*)"', text)]
        self._install("--requirement", str(lock))
        if wheels:
            self._install("--no-deps", *wheels)

    def _complete(self, sources: Sequence[str], protected: Mapping[str, str]) -> None:
        """Resolve as if nothing were installed, preferring the versions that are, and install only the rest."""
        found = (it.name.removesuffix(".dist-info").split("-") for it in self._site_packages.glob("*.dist-info"))
        locked: dict[str, str] = {canonicalize_name(name): version for name, version in found}
        present = self._base.packages | locked
        pins = self._written("pins.txt", _pinned(present))
        self._run(
            *("pip", "compile", *sources, self._written("rayrig.in", "\n".join(wheel.requirements()).encode())),
            *("--constraint", self._written("locked.txt", _pinned(locked))),
            *("--excludes", self._written("excluded.txt", "\n".join(["rayrig", *protected]).encode())),
            *("--python", str(self._venv / "bin/python"), "--output-file", pins),
            *("--no-header", "--no-annotate", "--emit-index-url", "--emit-find-links", "--emit-build-options"),
        )
        lines = []
        for line in filter(None, Path(pins).read_text().splitlines()):
            local = Path(unquote(re.sub(r"^(-e |\S+ @ )?(file://)?", "", line)))
            if (pin := _PIN.fullmatch(line)) and present.get(canonicalize_name(pin[1])) == pin[2]:
                continue
            self._own.append(local) if not pin and os.path.isdir(local) else lines.append(line)
        if lacking := sum(not line.startswith("--") for line in lines):
            say(f"installing {count(lacking, 'package')}")
            self._install("--no-deps", "--requirement", self._written("lacking.txt", "\n".join(lines).encode()))

    def _install(self, *arguments: str) -> None:
        self._run("pip", "install", "--compile-bytecode", "--python", str(self._venv / "bin/python"), *arguments)

    def _written(self, name: str, data: bytes) -> str:
        (self._scratch / name).write_bytes(data)
        return str(self._scratch / name)

    def _run(self, *arguments: str) -> None:
        self._call([*self._wrap, str(self._uv), "--quiet", *arguments])

    def _call(self, argv: list[str]) -> None:
        with subprocess.Popen(argv, env=self._environ, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as tool:
            try:
                status = tool.wait(_SECONDS)
            except subprocess.TimeoutExpired:
                raise RayrigError(f"the environment is not built after {_SECONDS // 3600} hours") from None
            finally:
                tool.terminate()
        if status:
            raise RayrigError("the environment cannot be built, as the lines above say", "Nothing was started.")


def uv_in(scratch: Path) -> str:
    """The path of this host's uv, or of one that is put there."""
    try:
        return bootstrap.get_uv(str(scratch))
    except (OSError, subprocess.SubprocessError):
        raise RayrigError(
            "--requirements needs uv, and pip cannot get it here", "Install it, or load it with --setup."
        ) from None


def _export_variables_at_activation(prefix: Path) -> None:
    """Those of the packages, and the file's `variables`. Only conda reads those, and nodes may lack it."""
    tables = [json.loads(it.read_bytes()) for it in sorted(prefix.glob("etc/conda/env_vars.d/*"))]
    tables += [json.loads(it.read_bytes()).get("env_vars", {}) for it in prefix.glob("conda-meta/state")]
    lines = (f"export {shlex.quote(f'{name}={value}')}\n" for table in tables for name, value in table.items())
    (scripts := prefix / "etc/conda/activate.d").mkdir(parents=True, exist_ok=True)
    (scripts / "000-variables.sh").write_text("".join(lines))


def _still_protected(path: Path, protected: Mapping[str, str]) -> dict[str, str]:
    """To name one exact build, by its address or as in `2.9.1+rocm6.4`, is to ask for it."""
    kept = dict(protected)
    for _, line in requirements.lines_of(path):
        try:
            asked = Requirement(line.partition(" --")[0])
        except InvalidRequirement:
            continue
        name = canonicalize_name(asked.name)
        if name not in kept or (asked.marker and not asked.marker.evaluate()):
            continue
        if asked.url or not asked.specifier.contains(kept[name], prereleases=True):
            if not (asked.url or "+" in str(asked.specifier)):
                raise RayrigError(
                    f"{path.name} asks for {asked}, and the site's Python has its own build of {kept[name]}",
                    "Allow that version, or replace it by naming a build, such as 2.9.1+rocm6.4.",
                    status=USAGE_STATUS,
                )
            kept = {it: kept[it] for it in kept if it != name and (name != "torch" or not base.is_of_pytorch(it))}
    return kept


def _pinned(versions: Mapping[str, str]) -> bytes:
    return "".join(f"{name}=={version}\n" for name, version in versions.items()).encode()
