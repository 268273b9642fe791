"""The `docker run` line for a ROCm image."""

import contextlib

from rayrig._gpus.inventory import system_root


def run_line(image: str) -> str:
    return " ".join(
        [
            "docker run --rm -it --device /dev/kfd --device /dev/dri",
            *(f"--group-add {group}" for group in ["video", *_owning_groups()]),
            "--ipc host --network host --security-opt seccomp=unconfined",
            '--volume "$PWD":/workspace --workdir /workspace',
            f"{image} bash",
        ]
    )


def _owning_groups() -> list[str]:
    """By number, since an image may lack `render` or give it another."""
    root, groups = system_root(), set()
    for device in (root / "dev/kfd", *root.glob("dev/dri/renderD*")):
        with contextlib.suppress(OSError):
            groups.add(device.stat().st_gid)
    if not groups:  # the line is for another machine
        return ['"$(stat -c %g /dev/kfd)"']
    return [str(group) for group in sorted(groups - {0})]
