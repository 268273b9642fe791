"""bootstrap.py FOLDER: install rayrig there, from the zip file on stdin. It runs in a host's own Python, from 3.6 on.

The zip file has rayrig's wheel, the list of what that needs beside Ray, and perhaps pip for a Python that has none.
"""

import contextlib
import glob
import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile

_SECONDS = 1800


def get_uv(folder: str) -> str:
    """Its path. Where there is none, pip puts one into that folder."""
    found = shutil.which("uv", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")]))
    if found:
        return found
    wheels = glob.glob(os.path.join(os.path.dirname(os.__file__), "ensurepip/_bundled/pip-*.whl"))
    pips = [["-m", "pip"]] + [[it + "/pip"] for it in wheels + glob.glob(os.path.join(folder, "pip-*.whl"))]
    for pip in pips:
        if not subprocess.call(
            [sys.executable, *pip, "--version"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ):
            options = ["--quiet", "--disable-pip-version-check", "--no-cache-dir", "--only-binary=:all:"]
            _run([sys.executable, *pip, "install", *options, "--target", os.path.join(folder, "uv"), "uv"])
            return os.path.join(folder, "uv/bin/uv")
    raise OSError("there is neither uv nor pip")


def install(folder: str, parcel: bytes) -> None:
    """It appears whole or not at all."""
    os.makedirs(os.path.dirname(os.path.dirname(folder)), 0o700, exist_ok=True)
    os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
    with contextlib.ExitStack() as held:
        scratch = held.enter_context(tempfile.TemporaryDirectory())
        beside = held.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(folder)))
        zipfile.ZipFile(io.BytesIO(parcel)).extractall(scratch)
        os.chdir(scratch)
        os.environ.update(UV_NO_CACHE="1", UV_LINK_MODE="copy")  # a cache would count against the quota
        uv, made = [get_uv(scratch), "--quiet"], os.path.join(beside, "venv")
        python = sys.executable if sys.version_info[:2] >= (3, 10) else ">=3.10"
        _run([*uv, "venv", "--relocatable", "--python", python, made])
        into = [*uv, "pip", "install", "--python", os.path.join(made, "bin/python")]
        _run([*into, "--requirement", "requirements.txt"])
        _run([*into, "--no-deps", "--compile-bytecode", *glob.glob("./rayrig-*.whl")])
        if subprocess.call(["sh", "-c", '"$0" -I -c "import rayrig" 2>/dev/null', os.path.join(folder, "bin/python")]):
            shutil.rmtree(folder, ignore_errors=True)  # its Python has gone. Otherwise another laptop was quicker
            os.rename(made, folder)


def _run(argv: "list[str]") -> None:
    subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=sys.stderr, timeout=_SECONDS, check=True)


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    try:
        install(os.path.abspath(os.path.expanduser(sys.argv[1])), sys.stdin.buffer.read())
    except subprocess.CalledProcessError:  # it has said why
        sys.exit(1)
    except (OSError, subprocess.TimeoutExpired) as error:
        sys.exit(str(error))
