"""probe_child.py MODULE SECONDS: import it, and print what is learnt as lines of JSON. It may crash or hang."""

import glob
import importlib
import importlib.util
import json
import mmap
import os
import re
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

_TARGET = rb"gfx[0-9a-f-]+(?:generic)?(?::[a-z]+[+-])*"


def ray_facts(ray: Any) -> dict[str, Any]:
    from rayrig._ray.hooks import stock_view

    return stock_view.counts()


def torch_facts(torch: Any) -> dict[str, Any]:
    handles = (os.path.realpath(it) for it in glob.glob("/proc/self/fd/*"))
    names = [Path(it).read_text() for it in glob.glob("/proc/self/task/*/comm")]
    tell(
        starts_a_runtime=any(it.startswith(("/dev/kfd", "/dev/nvidia", "/dev/dri/")) for it in handles),
        starts_threads=sum(not it.startswith("jemalloc") for it in names) > 1,
    )
    if not torch.version.hip:
        return {}
    ask_targets = getattr(getattr(torch, "_C", None), "_cuda_getArchFlags", None)  # needs no GPU
    targets = (ask_targets() or "").split() if ask_targets else torch.cuda.get_arch_list()
    if targets:
        tell(targets=targets)
    return {"gpus": torch.cuda.device_count()}


def amdsmi_facts(amdsmi: Any) -> dict[str, Any]:
    amdsmi.amdsmi_init()
    return {"gpus": len(amdsmi.amdsmi_get_processor_handles())}


def built_in_targets() -> list[str]:
    """A ROCm PyTorch takes seconds to import, and the list that it would then give is a string in this library."""
    spec = importlib.util.find_spec("torch")
    path = os.path.join(os.path.dirname(spec.origin or ""), "lib") if spec else ""
    try:
        os.stat(f"{path}/libtorch_hip.so")
        with open(f"{path}/libtorch_python.so", "rb") as file:
            found = re.search(
                rb"\0(%s(?: %s)+)\0" % (_TARGET, _TARGET), mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            )
    except (OSError, ValueError):
        return []
    return found[1].decode().split() if found else []


def tell(**facts: object) -> None:
    os.write(_answers, json.dumps(facts).encode() + b"\n")


def main(name: str) -> None:
    if name == "torch" and (targets := built_in_targets()):
        tell(targets=targets)
    if name == "torch":  # as a fork server imports it
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    sys.addaudithook(lambda event, arguments: tell(at=arguments[0]) if event == "import" else None)
    try:
        module = importlib.import_module(name)
        tell(imported=True)
        tell(**{"ray": ray_facts, "torch": torch_facts, "amdsmi": amdsmi_facts}[name](module))
    except BaseException as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        first_line = str(error).strip().partition("\n")[0]
        tell(error=f"{type(error).__name__}: {first_line}"[:400], files=files[-40:])
    tell(finished=True)


if __name__ == "__main__":
    sys.path[0] = os.getcwd()  # as for a script that is started here
    _answers = os.dup(1)
    os.dup2(2, 1)
    signal.alarm(min(int(sys.argv[2]), 3600))  # in case the doctor is killed
    main(sys.argv[1])
    os._exit(0)
