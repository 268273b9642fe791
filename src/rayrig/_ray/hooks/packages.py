"""A mark beside each `working_dir` that Ray unpacks, so that `_ray/salvage.py` can tell what tasks add to it."""

import functools
from pathlib import Path
from typing import Any

UNPACKED = ".unpacked"


def mark_when_unpacked(packaging: Any) -> None:
    stock = packaging.download_and_unpack_package

    @functools.wraps(stock)
    async def download_and_unpack_package(*arguments: Any, **options: Any) -> Any:
        folder = await stock(*arguments, **options)
        # Ray uses a folder again without unpacking it. A mark that is too early only keeps more.
        if "working_dir_files" in Path(folder).parts and not (mark := Path(f"{folder}{UNPACKED}")).exists():
            mark.touch()
        return folder

    packaging.download_and_unpack_package = download_and_unpack_package
