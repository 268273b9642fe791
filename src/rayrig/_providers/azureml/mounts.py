"""A job's inputs and outputs on a node, under paths that are the same on all nodes."""

import contextlib
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rayrig._base.errors import RayrigError

PLACEHOLDER = re.compile(r"\$\{\{ *((?:inputs|outputs)\.\w+) *\}\}")


@contextlib.contextmanager
def linked(job: str, names: Sequence[str], paths: Sequence[str]) -> Iterator[dict[str, str]]:
    """Azure ML does not promise equal paths, and a task may run on any node. So each node makes links."""
    if len(names) != len(paths):
        raise RayrigError(f"Azure ML gave {len(paths)} paths for {', '.join(names) or 'no mounts'}")
    folder, links = Path("/tmp", f"{job}-mounts"), {}
    try:
        for name, path in zip(names, map(Path, paths), strict=True):
            link = folder / name.partition(".")[2]
            link = link / path.name if path.is_file() else link  # readers go by a file's extension
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):  # from before a restart
                link.symlink_to(path.absolute())
            links[name] = str(link)
        yield links
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # which follows no link


def by_name(links: Mapping[str, str]) -> dict[str, str]:
    return {name.partition(".")[2]: path for name, path in links.items()}


def as_variables(links: Mapping[str, str]) -> dict[str, str | None]:
    """Under the names that Azure ML itself uses, such as AZURE_ML_INPUT_data."""
    parts = ((*name.split("."), path) for name, path in links.items())
    return {f"AZURE_ML_{kind[:-1].upper()}_{name}": path for kind, name, path in parts}


def filled_in(command: Sequence[str], links: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(PLACEHOLDER.sub(lambda match: links[match[1]], word) for word in command)
