"""For `rayrig init`: what a login host says of its scheduler, the user's accounts, and folders with room."""

import getpass
import os
import re
import shutil
from pathlib import Path

from msgspec import Struct

from rayrig._base.errors import RayrigError
from rayrig._base.host import commands
from rayrig._base.host.origin import is_on_one_host
from rayrig._base.log import passed_over
from rayrig._base.units import GIB
from rayrig._providers.slurm import conf, for_asking, partitions
from rayrig._providers.slurm.partitions import Partition

_LUMIS_IMAGES = "appl/local/laifs/containers"
# Where sites keep their large shared file systems, the likeliest first.
_SCRATCH = ("/scratch/{account}", "/lustre/orion/{account}/scratch/{user}", "$SCRATCH", "$WORK", "/scratch/{user}")


class Facts(Struct, frozen=True, kw_only=True):
    """What `init` has found out about a site."""

    user: str
    scheduler: str = "here"
    cluster: str | None = None  # Slurm's name for it
    partitions: list[Partition] = []
    accounts: list[str] = []
    scratch: dict[str, str] = {}  # a shared folder with room, by account; the empty name stands for any
    image: str | None = None  # the site's newest with PyTorch


def look(root: Path = Path("/")) -> Facts:
    user = getpass.getuser()
    if not shutil.which("sbatch"):
        scheduler = "sge" if shutil.which("qconf") else "pbs" if shutil.which("pbsnodes") else "here"
        return Facts(user=user, scheduler=scheduler, scratch=_scratch(user, []) if scheduler != "here" else {})
    listed = _ask("sacctmgr", "--noheader", "--parsable2", "show", "associations", f"user={user}", "format=Account")
    accounts = sorted({*re.findall(r"(?m)^[\w.-]+$", listed)})
    images = sorted(
        (root / _LUMIS_IMAGES).glob("lumi-multitorch-*/lumi-multitorch-full-*.sif"), key=lambda it: it.stem[-15:]
    )
    return Facts(
        user=user,
        scheduler="slurm",
        cluster=(conf.value(_ask("scontrol", "show", "config"), "ClusterName") or "").lower() or None,
        partitions=partitions.parse(_ask(*partitions.SINFO)),
        accounts=accounts,
        scratch=_scratch(user, accounts),
        image=str(images[-1]) if images else None,
    )


def _scratch(user: str, accounts: list[str]) -> dict[str, str]:
    """Only a network's file system counts, since some hosts have a /scratch on their own disk."""
    found = {}
    for account in (*accounts, ""):
        for place in (it for it in _SCRATCH if account or "{account}" not in it):
            folder = Path(os.path.expandvars(place.format(account=account, user=user)))
            if folder.is_absolute() and os.access(folder, os.W_OK) and _is_shared_and_has_room(folder):
                found[account] = str((folder if user in folder.parts else folder / user) / "rayrig")
                break
    return found


def _is_shared_and_has_room(folder: Path) -> bool:
    return not is_on_one_host(folder.resolve()) and shutil.disk_usage(folder).free > GIB


def _ask(*argv: str) -> str:
    """What a site does not tell stays unknown."""
    with passed_over(RayrigError):
        return commands.run(argv, environ=for_asking(argv[0], os.environ))
    return ""
