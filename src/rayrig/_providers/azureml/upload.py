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
from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host.files import tail
from rayrig._base.text import printable
from rayrig._base.units import MIB, listed
from rayrig._providers.azureml.manifest import FOLDER, MANIFEST_FILE, Manifest
from rayrig._providers.azureml.recipe import SECRET_IN_URL
from rayrig._transport.folder import contents

LARGEST_FOLDER = 300 * MIB
_REMEDY = "List what the job does not need in .amlignore, or name another folder with --code. Data belongs in --inputs."


def chosen_files(folder: Path, is_ignored: Callable[[Path], bool]) -> list[Path]:
    if not folder.is_dir():
        raise RayrigError(f"--code names {folder}, which is not a folder", status=USAGE_STATUS)

    def is_left_out(name: str) -> bool:
        return os.path.basename(name) in (".amlignore", FOLDER) or is_ignored(folder / name)

    rules = contents.Rules(LARGEST_FOLDER, 10_000, _REMEDY, is_left_out, follows_links=True)
    return list(filter(os.path.isfile, (folder / name for name in contents.of(folder, rules))))


def check_input(name: str, folder: Path, is_ignored: Callable[[Path], bool]) -> None:
    """The SDK uploads an input folder whole, but for what that folder itself ignores."""
    secrets = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        for path in (Path(parent, entry) for entry in (*folders, *files)):
            if _is_secret(path, real) and not is_ignored(path / "\1" if path.is_dir() else path):
                secrets.append(path)
        folders[:] = [entry for entry in folders if not is_ignored(Path(parent, entry, "\1"))]
    if secrets:
        raise RayrigError(
            f"the input {name} would upload what may hold secrets: {_names(secrets, folder)}",
            f"List that in {folder / '.amlignore'}. The whole workspace can read an input.",
            status=USAGE_STATUS,
        )


def check_input_itself(name: str, path: Path) -> None:
    if _is_secret(path, Path(os.path.realpath(path)).parent):
        raise RayrigError(
            f"the input {name} is {path}, which may hold secrets, and the whole workspace can read an input",
            "--env passes a value on, encrypted. If it holds none, give it another name.",
            status=USAGE_STATUS,
        )


def _is_secret(path: Path, parent: Path) -> bool:
    is_listed = contents.is_secret(path, parent, follows_links=True)
    return is_listed or contents.holds_env(path) or _is_a_clone_with_a_login(path)


def _is_a_clone_with_a_login(path: Path) -> bool:
    return path.name == ".git" and bool(SECRET_IN_URL.search(tail(path / "config", MIB).decode(errors="replace")))


def _names(paths: Sequence[Path], folder: Path) -> str:
    return listed([printable(str(path.relative_to(folder))) for path in paths])


@contextlib.contextmanager
def staged(folder: Path | None, files: Sequence[Path], manifest: Manifest) -> Iterator[Path]:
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
            (ours / MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))
            shutil.copyfile(Path(__file__).with_name("boot.py"), ours / "boot.py")
            _pack_ourselves(ours / "rayrig.zip")
        except OSError as error:
            raise RayrigError(f"cannot gather the job's code: {error}") from None
        yield stage


def _pack_ourselves(path: Path) -> None:
    root = Path(rayrig.__file__).parents[1]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for package in ("rayrig", "ray_on_aml"):
            for file in sorted((root / package).rglob("*")):
                if file.is_file() and "__pycache__" not in file.parts:
                    archive.write(file, file.relative_to(root))
