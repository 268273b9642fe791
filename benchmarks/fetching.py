"""`rayrig fetch` of a job's results, against plain rsync from the same host. Both count their login."""

import time

from comparing import in_turns
from support.lab import sh, write
from support.laptop import laptop, set_up_a_laptop

MAKE = """
    mkdir out; head -c {megabytes}M /dev/urandom >out/model
    head -c $(({files} * 30))K /dev/urandom | split -b 30K -a 4 - out/part
"""


def seconds(command):
    laptop("rm -rf out").succeeds()
    began = time.monotonic()
    laptop(command).succeeds()
    return {"seconds": time.monotonic() - began}


set_up_a_laptop({})
write(".bashrc", "")  # plain rsync fails of a banner
for megabytes, files in ((40, 300), (400, 3000)):
    write("make.sh", MAKE.format(megabytes=megabytes, files=files))
    laptop(f"rm -rf out; rayrig run --via site --name r{files} --gpus 0 -- bash /home/alice/make.sh").succeeds()
    there = sh("ls -dt /home/alice/.local/state/rayrig/snapshots/*/work/p/out | head -1")
    print(f"  a file of {megabytes} MiB, and {files} of 30 KiB", flush=True)
    in_turns(seconds, f"rayrig fetch r{files} out", f"rsync -a site:{there} .", rounds=3)
