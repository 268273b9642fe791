"""What slurm.conf says. It is read from the file, since a thousand nodes should not all ask the controller."""

import re
from collections.abc import Mapping
from pathlib import Path

from rayrig._base.host import files
from rayrig._base.hostlist import expand_hosts
from rayrig._base.units import MIB


def read(environ: Mapping[str, str]) -> str:
    """Empty where there is none, as in a container."""
    return _with_includes(Path(environ.get("SLURM_CONF", "/etc/slurm/slurm.conf")), depth=3)


def value(text: str, name: str) -> str | None:
    found = re.findall(rf"^[^#\n]*\b{name} *= *(\S*)", text, re.MULTILINE | re.IGNORECASE)
    return found[-1] if found else None


def memory_counted_as(text: str) -> str | None:
    words = (value(text, "JobAcctGatherParams") or "").lower()
    return None if "overmemorykill" not in words else "pss" if "usepss" in words or "noshare" in words else "rss"


def hands_out_gpus(text: str, node: str) -> bool:
    """At some sites they are no resource of Slurm's, and come with the node. In doubt, it does."""
    default = ""
    for line in re.findall(r"^\s*NodeName *=.*", text.replace("\\\n", " "), re.MULTILINE | re.IGNORECASE):
        names, gres = value(line, "NodeName") or "", value(line, "Gres")
        if names.upper() == "DEFAULT":
            default = gres or default
        elif node in expand_hosts(names):
            return "gpu" in (gres or default)
    return not value(text, "ClusterName") or "gpu" in (value(text, "GresTypes") or "")


def _with_includes(path: Path, depth: int) -> str:
    def included(line: re.Match[str]) -> str:
        return _with_includes(path.parent / line[1], depth - 1) if depth else ""

    text = files.tail(path, 16 * MIB).decode(errors="replace")
    return re.sub(r"^\s*include\s+(\S+)", included, text, flags=re.MULTILINE | re.IGNORECASE)
