"""What one edit in a folder of 20,000 files adds to a run through `--via`, against plain rsync to the same host."""

import time

from comparing import in_turns
from support.lab import write
from support.laptop import laptop, set_up_a_laptop

MAKE = "for a in $(seq 200); do mkdir $a; for b in $(seq 100); do echo $a $b >$a/$b.py; done; done"
RUN = "rayrig run --via site --gpus 0 -- true"
RSYNC = "rsync -a --delete ./ site:copy/"


def seconds(command):
    began = time.monotonic()
    laptop(command).succeeds()
    return time.monotonic() - began


def after_an_edit(command):
    spent = seconds(f"echo edit >>7/7.py; {command}")
    return {"seconds for the send": spent - (seconds(f"cd ../empty; {command}") if command == RUN else login)}


set_up_a_laptop({})
write(".bashrc", "")  # plain rsync fails of a banner
laptop(f"mkdir ../empty; {MAKE}; sleep 2; {RUN}; {RSYNC}").succeeds()
login = min(seconds("ssh site true") for _ in range(3))
in_turns(after_an_edit, RUN, RSYNC, rounds=5)
print(f"  neither counts the login, of {login:.2f} s")
