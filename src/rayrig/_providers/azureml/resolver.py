"""Asking uv which releases pip would install on the nodes, and whether it could."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

PATIENCE = 180  # for all questions together
_PLATFORM = "x86_64-manylinux_2_39"  # of the newest default image
_NO_SOLUTION = 1  # uv's status; any other is trouble with the network or with uv
_NOT_ASKED = re.compile(r"could not be queried|403 Forbidden|network was disabled")
_ON_EVERY_INDEX = "packaging"


class NoAnswerError(Exception):
    """uv has given no answer, which says nothing about the packages."""


class Answer(NamedTuple):
    """The releases that would be installed, or why none can be."""

    versions: dict[str, str]
    problem: str = ""


class _Wheel(Struct):
    """One wheel in uv's lock file."""

    name: str = ""
    url: str = ""
    path: str = ""


class _Release(Struct):
    """One package in uv's lock file."""

    name: str
    version: str = ""
    wheels: list[_Wheel] = []  # those that fit the nodes

    @property
    def is_compiled(self) -> bool:
        return any(not (it.name or it.url or it.path).endswith("-none-any.whl") for it in self.wheels)


class _Lock(Struct):
    """The parts of uv's lock file that we read."""

    packages: list[_Release] = []


class Resolver:
    """Runs uv to resolve requirements for the nodes' Python and platform."""

    def __init__(
        self, python: str, options: Sequence[str], provided: Sequence[str], preferred: Mapping[str, str]
    ) -> None:
        """`options` are pip's, `provided` names what comes from elsewhere, and `preferred` versions win if they fit."""
        self._python, self._options, self._provided, self._preferred = python, options, provided, dict(preferred)
        self._deadline = time.monotonic() + PATIENCE
        self._newer_wheels: dict[tuple[str, str], str | None] = {}
        self._has_index = False

    def ask(self, lines: Sequence[str]) -> Answer:
        releases, problem = self._compile(lines)
        if problem and not self._has_index and self._compile([_ON_EVERY_INDEX], "--no-deps")[1]:
            raise NoAnswerError("no package index answers")
        self._has_index = True
        for release in releases:
            if not release.wheels and (newer := self._newer_wheel(release)):
                if self._preferred.pop(release.name, None):
                    return self.ask(lines)
                lacking = f"{release.name} {release.version} has no wheel for Python {self._python}"
                return Answer({}, f"{lacking} and would have to be compiled; {newer} has one")
        return Answer({release.name: release.version for release in releases}, problem)

    def _newer_wheel(self, release: _Release) -> str | None:
        """Source alone is fine for plain Python, as with PySpark. Compiled code that lacks a wheel is too old."""
        key = release.name, release.version
        if key not in self._newer_wheels:
            newer, _ = self._compile([f"{release.name}>{release.version}"], "--no-deps", "--no-build")
            self._newer_wheels[key] = next((it.version for it in newer if it.is_compiled), None)
        return self._newer_wheels[key]

    def _compile(self, lines: Sequence[str], *flags: str) -> tuple[list[_Release], str]:
        kept = ", ".join(f'{{ name = "{name}", version = "{version}" }}' for name, version in self._preferred.items())
        files = {
            "packages.txt": [*self._options, *lines],
            "provided.txt": self._provided,
            # uv keeps the versions that it finds in its output file.
            "pylock.toml": ['lock-version = "1.0"', 'created-by = "rayrig"', f"packages = [{kept}]"],
        }
        # In a folder of its own, so that no project's settings for uv apply: the image build has none.
        with tempfile.TemporaryDirectory(prefix="rayrig-") as folder:
            for name, content in files.items():
                Path(folder, name).write_text("\n".join(content), "utf-8")
            status, said = self._run(
                folder,
                *("pip", "compile", "packages.txt", "--excludes=provided.txt", *flags),
                *("--output-file=pylock.toml", "--no-python-downloads", "--color=never"),
                *(f"--python={sys.executable}", f"--python-version={self._python}", f"--python-platform={_PLATFORM}"),
                "--index-strategy=unsafe-best-match",  # it looks at all indexes, as pip does
            )
            if not status:
                return msgspec.toml.decode(Path(folder, "pylock.toml").read_bytes(), type=_Lock).packages, ""
        if status != _NO_SOLUTION or _NOT_ASKED.search(" ".join(said.split())):
            raise NoAnswerError(_gist(said) if status != _NO_SOLUTION else "a package index cannot be asked")
        return [], _gist(said)

    def _run(self, folder: str, *arguments: str) -> tuple[int, str]:
        with subprocess.Popen(
            [sys.executable, "-m", "uv", "--quiet", *arguments],
            cwd=folder,
            env={"UV_HTTP_RETRIES": "1", **os.environ},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # so that the builds that it starts can be ended with it
        ) as uv:
            try:
                said = uv.communicate(timeout=max(0, self._deadline - time.monotonic()))[1]
            except subprocess.TimeoutExpired:
                raise NoAnswerError(f"there was no answer within {PATIENCE} s") from None
            finally:
                if uv.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(uv.pid, signal.SIGKILL)
        return uv.returncode, said


def _gist(said: str) -> str:
    """Of a conflict, uv's reasoning; of anything else, its first line."""
    reasoning = re.search(r"Because (.*?)(, we can conclude that your req| hint: |$)", " ".join(said.split()))
    first = said.strip().partition("\n")[0].removeprefix("error: ") or "uv has failed"
    return textwrap.shorten(reasoning[1] if reasoning else first, 400, placeholder=" ...")
