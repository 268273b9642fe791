"""The command that `rayrig rllib train` runs on the head."""

import argparse
import os
import signal
import sys
from pathlib import Path

from rayrig._base.errors import RayrigError, need_extra
from rayrig._base.say import say


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--file", type=Path, required=True)
    parser.add_argument("--stop")
    parser.add_argument("--restore", type=os.path.abspath)
    parser.add_argument("--resume", action="store_true")
    given = parser.parse_args()
    try:
        need_extra("rllib", "gymnasium", "torch")
        from rayrig._rllib.training import train

        return train(given.file, given.stop, restore=given.restore, resume=given.resume)
    except RayrigError as error:
        say(f"error: {error}")
        return error.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
