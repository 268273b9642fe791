"""This installation of rayrig as a wheel, since it is on no index."""

import base64
import functools
import hashlib
import io
import os
import zipfile
from importlib import metadata
from pathlib import Path

import rayrig

_ROOT = Path(rayrig.__file__).parents[1]
_WHEEL = b"Wheel-Version: 1.0\nGenerator: rayrig\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@functools.cache
def release() -> str:
    """A name that differs whenever the code does."""
    digest = hashlib.sha256(b"\0".join(name.encode() + b"\0" + data for name, data in _files().items()))
    return f"{rayrig.__version__}-{digest.hexdigest()[:12]}"


def requirements() -> list[str]:
    return [line for line in metadata.requires("rayrig") or () if "extra ==" not in line]


def packed() -> tuple[str, bytes]:
    """The wheel's file name and its bytes."""
    installed = metadata.distribution("rayrig")
    stem, stream = f"rayrig-{installed.version}", io.BytesIO()
    about = {name: (installed.read_text(name) or "").encode() for name in ("METADATA", "entry_points.txt")}
    files = _files() | {f"{stem}.dist-info/{name}": data for name, data in (about | {"WHEEL": _WHEEL}).items()}
    record = [f"{name},sha256={_hash(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{stem}.dist-info/RECORD"] = "".join([*record, f"{stem}.dist-info/RECORD,,\n"]).encode()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return f"{stem}-py3-none-any.whl", stream.getvalue()


@functools.cache
def _files() -> dict[str, bytes]:
    paths = [_ROOT / "rayrig.pth"]
    for package in ("rayrig", "ray_on_aml"):
        for parent, folders, names in os.walk(_ROOT / package):
            folders[:] = sorted({*folders} - {"__pycache__"})
            paths += (Path(parent, name) for name in sorted(names))
    return {str(it)[len(str(_ROOT)) + 1 :]: it.read_bytes() for it in paths}


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
