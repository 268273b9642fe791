"""The job's code: the user's folder, and beside it rayrig itself, which no package index has."""

import contextlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

import rayrig
from rayrig._errors import USAGE_STATUS, RayrigError
from rayrig._host.files import state_folder
from rayrig._launchers.azureml.brief import BRIEF_FILE, FOLDER, Brief
from rayrig._units import MIB, format_size

LARGEST_FOLDER = 300 * MIB
MOST_FILES = 10_000
_NEVER_SENT = {
    *(".git", ".hg", "__pycache__", ".ipynb_checkpoints", ".mypy_cache", ".tox", "node_modules", ".cache"),
    *(".ssh", ".azure", ".aws", ".gnupg", ".netrc", ".env", ".local", ".config"),  # these hold secrets
    *(".amlignore", FOLDER),
}


def chosen_files(folder: Path, is_ignored: Callable[[Path], bool]) -> list[Path]:
    if not folder.is_dir():
        raise RayrigError(f"--code names {folder}, which is not a folder", status=USAGE_STATUS)
    files, size = [], 0
    for path in _walk(folder, is_ignored, frozenset([state_folder().resolve()])):
        files.append(path)
        size += path.stat().st_size
        if size > LARGEST_FOLDER or len(files) > MOST_FILES:
            raise RayrigError(
                f"{folder} is too large to upload (over {format_size(LARGEST_FOLDER)} or {MOST_FILES} files)",
                "List what the job does not need in .amlignore, or name another folder with --code. "
                "Data belongs in --inputs.",
                status=USAGE_STATUS,
            )
    return files


@contextlib.contextmanager
def staged(folder: Path | None, files: Sequence[Path], brief: Brief) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rayrig-") as temporary:
        stage = Path(temporary, "code")
        ours = stage / FOLDER
        try:
            ours.mkdir(parents=True)
            for path in files:
                copy = stage / path.relative_to(folder or "")
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
            (stage / ".amlignore").touch()  # or the SDK would apply .gitignore again, to our files too
            (ours / BRIEF_FILE).write_bytes(msgspec.json.encode(brief))
            shutil.copyfile(Path(__file__).with_name("boot.py"), ours / "boot.py")
            _pack_ourselves(ours / "rayrig.zip")
        except OSError as error:
            raise RayrigError(f"cannot gather the job's code: {error}") from None
        yield stage


def _walk(folder: Path, is_ignored: Callable[[Path], bool], barred: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, but not into a folder that we are in, nor to cluster records with their tokens."""
    barred |= {folder.resolve()}
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise RayrigError(f"cannot read {folder}: {error.strerror}", "List it in .amlignore.") from None
    for path in entries:
        if path.name in _NEVER_SENT or is_ignored(path):
            continue
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path) and path.resolve() not in barred and not _is_environment(path):
            # A rule such as `data/` matches only what is inside, and that may be millions of files.
            yield from () if is_ignored(path / "\1") else _walk(path, is_ignored, barred)


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def _pack_ourselves(path: Path) -> None:
    root = Path(rayrig.__file__).parents[1]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for package in ("rayrig", "ray_on_aml"):
            for file in sorted((root / package).rglob("*")):
                if file.is_file() and "__pycache__" not in file.parts:
                    archive.write(file, file.relative_to(root))
