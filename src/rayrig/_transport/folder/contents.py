"""What travels of a folder, over ssh and to Azure alike. Secrets never do."""

import functools
import hashlib
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rayrig._base.errors import USAGE_STATUS, RayrigError
from rayrig._base.host import files
from rayrig._base.log import passed_over
from rayrig._base.say import say
from rayrig._base.settings.file import sets_env
from rayrig._base.text import printable
from rayrig._base.units import MIB, format_size, listed
from rayrig._transport.folder import ignoring, patterns

_Entry = Path | os.DirEntry[str]
_SECRET = re.compile(
    r"\.(ssh|gnupg|aws|azure|kube|docker|oci|config|local|huggingface|kaggle|ray|secrets?)|\.\w*_history"
    r"|\.(envrc|pypirc|npmrc|pgpass|my\.cnf|s3cfg|boto|databrickscfg|git-credentials|vault-token)|[._]netrc"
    r"|\.env[._-](?!example|sample|template).*|.*\.(env|pfx|p12|keytab|tfstate)|id_(rsa|dsa|ecdsa|ed25519)(_sk)?"
    r"|(secrets?|credentials)\.(json|toml|ya?ml)|(kaggle|local\.settings)\.json|\.?rayrig\.toml",
    re.IGNORECASE,
)
_OF_A_COPY = re.compile(r"(~|\.(bak|backup|old|orig|save|sw[op]|amltmp))$", re.IGNORECASE)  # as editors leave them
_MAY_BE_A_KEY = (".pem", ".key")
_MAY_BE_SETTINGS = re.compile(r"(pyproject|.*rayrig.*)\.toml")
_MOST_FILES_COMPARED, _MOST_BYTES_COMPARED = 100_000, 32 * MIB  # a shared folder may hold a whole data set
# The settings travel by themselves, and their file can hold the values of `env`.
_NOT_NEEDED = re.compile(
    r"\.(git|hg|cache|mypy_cache|tox|ipynb_checkpoints)|__pycache__|node_modules|rayrig\.toml"
    r"|.*\.~\d+~"  # what a fetch has set aside
)


class Rules(NamedTuple):
    """The limits on a folder that is to be sent, and what else stays behind."""

    most_bytes: int
    most_files: int
    remedy: str  # for a folder that has more
    is_ignored: Callable[[str], bool] = lambda name: False  # of a path inside the folder
    follows_links: bool = False
    by_git: Callable[[Path, str], set[str]] = lambda clone, prefix: set()  # what .gitignore names

    def ignoring(self, ignore: Sequence[str]) -> "Rules":
        """These rules, and the user's."""
        by_flag, by_us = ignoring.by_flag(ignore), self.is_ignored
        is_ignored = (lambda name: by_us(name) or by_flag(name)) if ignore else by_us
        return self._replace(is_ignored=is_ignored, by_git=functools.partial(ignoring.by_git, ignore))


class TooLargeError(RayrigError):
    """The folder is beyond the limits of its rules."""


def of(folder: Path, rules: Rules) -> dict[str, os.stat_result]:
    """The files and folders that travel, by their names inside it. It says which stay behind, and why."""
    walk, found, size = _Walk(rules), dict[str, os.stat_result](), 0
    for name, entry in walk.through(folder, "", frozenset(it.resolve() for it in files.state_folders())):
        found[name], size = entry, size + entry.st_size
        if size > rules.most_bytes or len(found) > rules.most_files:
            limits = f"over {format_size(rules.most_bytes)} or {rules.most_files} files"
            culprit = _culprit({name: it.st_size if size > rules.most_bytes else 1 for name, it in found.items()})
            problem = f"{folder} is too large to send ({limits}), above all because of {printable(culprit)}"
            raise TooLargeError(problem, rules.remedy, status=USAGE_STATUS)
    for text, names in walk.left.items():
        say(text.format(listed([*map(printable, names)])))
    return found


def _culprit(weights: Mapping[str, int]) -> str:
    """The heaviest entry at the top, and then any inside it that has most of the whole weight."""
    sums = Counter[str]()
    for name, weight in weights.items():
        sums.update(dict.fromkeys(itertools.accumulate(name.split("/"), "{}/{}".format), weight))
    half = sum(weights.values()) / 2
    heavy = (name for name, weight in sums.items() if weight > half)
    return max(heavy, key=len, default=sums.most_common(1)[0][0])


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


class _Walk:
    """One pass over a folder. It works on names and not on paths, since there may be 100,000 of them."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._by_git = rules, set[str]()
        self.left = defaultdict[str, list[str]](list)  # by the line that tells of them

    def through(self, folder: Path, prefix: str, barred: frozenset[Path]) -> Iterator[tuple[str, os.stat_result]]:
        """Never into a folder that we are in, nor to cluster records with their tokens."""
        rules, real = self._rules, folder.resolve()
        try:
            entries = sorted(os.scandir(folder), key=lambda it: it.name)
        except OSError as error:
            raise RayrigError(f"cannot read {folder}: {error.strerror}", rules.remedy) from None
        if not prefix or any(it.name == ".git" for it in entries):
            self._by_git |= rules.by_git(folder, prefix)
        for entry in entries:
            name, is_a_link = prefix + entry.name, entry.is_symlink()
            is_a_folder = os.path.isdir(entry) if is_a_link else entry.is_dir()
            if _NOT_NEEDED.fullmatch(entry.name) or rules.is_ignored(name):
                continue
            if is_a_folder and _is_environment(Path(entry)):
                continue
            if why := self._why_left(entry, name, real):
                self.left[why].append(name)
            elif (not rules.follows_links or os.path.isfile(entry)) if is_a_link else entry.is_file():
                try:
                    yield name, entry.stat(follow_symlinks=rules.follows_links)
                except FileNotFoundError:  # such as an editor's temporary file
                    continue
            # A rule such as `data/` matches only what is inside, and that may be millions of files.
            elif is_a_folder and not rules.is_ignored(f"{name}/{patterns.ANY_NAME}"):
                if Path(entry).resolve() in barred | {real}:
                    continue
                yield name, entry.stat()
                yield from self.through(Path(entry), f"{name}/", barred | {real})

    def _why_left(self, entry: "os.DirEntry[str]", name: str, parent: Path) -> str | None:
        if name in self._by_git:
            return "leaving behind what .gitignore names: {}"
        if is_secret(entry, parent, follows_links=self._rules.follows_links):
            return "leaving behind what may hold secrets: {}; --env passes a value on"
        if holds_env(entry):
            return "leaving behind {}, whose values of env may be secrets; they travel with the settings"
        return None


def is_secret(path: _Entry, parent: Path, *, follows_links: bool) -> bool:
    names = {path.name, original := original_name(path)}
    if follows_links and path.is_symlink():
        names |= {*Path(os.path.realpath(path)).parts} - {*parent.parts}
    is_a_key = original.lower().endswith(_MAY_BE_A_KEY) and b"PRIVATE KEY" in files.tail(Path(path), 1 << 16)
    return is_a_key or any(map(_SECRET.fullmatch, names))


def holds_env(path: _Entry) -> bool:
    """Settings can also be in pyproject.toml, or in a file of any name. An editor's copy is judged by its original."""
    name, named = original_name(path), os.environ.get("RAYRIG_SETTINGS")
    if not (named or _MAY_BE_SETTINGS.fullmatch(name)):
        return False
    original = Path(path).parent / name
    is_named = bool(named) and os.path.realpath(original) == os.path.realpath(named or "")
    return (is_named or bool(_MAY_BE_SETTINGS.fullmatch(name))) and original.exists() and sets_env(original)


def original_name(path: _Entry) -> str:
    return _OF_A_COPY.sub("", path.name)


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
