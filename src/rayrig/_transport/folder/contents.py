"""What travels of a folder, over ssh and to Azure alike. Secrets never do."""

import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import files
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._base.settings.file import sets_env
from rayrig._base.text import printable
from rayrig._base.units import MIB, format_size, listed

_SECRET = re.compile(
    r"\.(ssh|gnupg|aws|azure|kube|docker|oci|config|local|huggingface|kaggle|ray|secrets?)|\.\w*_history"
    r"|\.(envrc|pypirc|npmrc|pgpass|my\.cnf|s3cfg|boto|databrickscfg|git-credentials|vault-token)|[._]netrc"
    r"|\.env[._-](?!example|sample|template).*|.*\.(env|pfx|p12|keytab|tfstate)|id_(rsa|dsa|ecdsa|ed25519)(_sk)?"
    r"|(secrets?|credentials)\.(json|toml|ya?ml)|(kaggle|local\.settings)\.json|\.?rayrig\.toml",
    re.IGNORECASE,
)
_OF_A_COPY = re.compile(r"(~|\.(bak|backup|old|orig|save|sw[op]|amltmp))$", re.IGNORECASE)  # as editors leave them
_MAY_BE_A_KEY = (".pem", ".key")
_MOST_FILES_COMPARED, _MOST_BYTES_COMPARED = 100_000, 32 * MIB  # a shared folder may hold a whole data set
# The settings travel by themselves, and their file can hold the values of `env`.
_NOT_NEEDED = re.compile(r"\.(git|hg|cache|mypy_cache|tox|ipynb_checkpoints)|__pycache__|node_modules|rayrig\.toml")


class Rules(NamedTuple):
    """The limits on a folder that is to be sent, and what else stays behind."""

    most_bytes: int
    most_files: int
    remedy: str  # for a folder that has more
    is_ignored: Callable[[Path], bool] = lambda path: False
    follows_links: bool = False


class TooLargeError(RayrigError):
    """The folder is beyond the limits of its rules."""


def of(folder: Path, rules: Rules) -> list[Path]:
    """The files and folders that travel. It says which stay behind because they may hold secrets."""
    paths, secrets, size = [], list[Path](), 0
    for path in _walk(folder, rules, frozenset(it.resolve() for it in files.state_folders()), secrets):
        paths.append(path)
        size += os.stat(path, follow_symlinks=rules.follows_links).st_size
        if size > rules.most_bytes or len(paths) > rules.most_files:
            limits = f"over {format_size(rules.most_bytes)} or {rules.most_files} files"
            raise TooLargeError(f"{folder} is too large to send ({limits})", rules.remedy, status=USAGE_STATUS)
    if secrets:
        names = listed([printable(str(path.relative_to(folder))) for path in secrets])
        say(f"leaving behind what may hold secrets: {names}; --env passes a value on")
    if settings := list(filter(holds_env, paths)):
        names = listed([printable(str(path.relative_to(folder))) for path in settings])
        say(f"leaving behind {names}, whose values of env may be secrets; they travel with the settings")
    return [path for path in paths if path not in settings]


def fingerprint(folder: Path) -> str:
    """Text by which two hosts tell whether they see one folder. Small files are read, since a copy can keep times."""
    digest, unread = hashlib.sha256(), _MOST_BYTES_COMPARED
    for path in itertools.islice(_project_files(folder), _MOST_FILES_COMPARED):
        with passed_over(OSError):
            entry = path.lstat()
            digest.update(os.fsencode(f"{path}\0{entry.st_size} {entry.st_ctime_ns}\0"))
            if entry.st_size <= min(unread, MIB):
                digest.update(files.tail(path, MIB))
                unread -= max(entry.st_size, 1 << 14)
    return digest.hexdigest()


def _project_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        needed = (it for it in folders if not (_NOT_NEEDED.fullmatch(it) or _is_environment(Path(parent, it))))
        folders[:] = sorted(needed)
        yield from (Path(parent, name) for name in sorted(names))


def _walk(folder: Path, rules: Rules, barred: frozenset[Path], secrets: list[Path]) -> Iterator[Path]:
    """Never into a folder that we are in, nor to cluster records with their tokens."""
    real = folder.resolve()
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise RayrigError(f"cannot read {folder}: {error.strerror}", rules.remedy) from None
    for path in entries:
        if _NOT_NEEDED.fullmatch(path.name) or rules.is_ignored(path) or _is_environment(path):
            continue
        if is_secret(path, real, follows_links=rules.follows_links):
            secrets.append(path)
        elif os.path.isfile(path) or (path.is_symlink() and not rules.follows_links):
            yield path
        # A rule such as `data/` matches only what is inside, and that may be millions of files.
        elif os.path.isdir(path) and path.resolve() not in barred | {real} and not rules.is_ignored(path / "\1"):
            yield path
            yield from _walk(path, rules, barred | {real}, secrets)


def is_secret(path: Path, parent: Path, *, follows_links: bool) -> bool:
    names = {path.name, original_name(path)}
    if follows_links and path.is_symlink():
        names |= {*Path(os.path.realpath(path)).parts} - {*parent.parts}
    is_a_key = path.suffix.lower() in _MAY_BE_A_KEY and b"PRIVATE KEY" in files.tail(path, 1 << 16)
    return is_a_key or any(map(_SECRET.fullmatch, names))


def holds_env(path: Path) -> bool:
    """Settings can also be in pyproject.toml, or in a file of any name. An editor's copy is judged by its original."""
    path = path.parent / original_name(path)
    named = os.environ.get("RAYRIG_SETTINGS")
    is_named = bool(named) and os.path.realpath(path) == os.path.realpath(named or "")
    return (is_named or path.name == "pyproject.toml") and path.exists() and sets_env(path)


def original_name(path: Path) -> str:
    return _OF_A_COPY.sub("", path.name)


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
