"""banner_filter.py MARK: copy stdin to stdout, from after the line that is MARK.

rsync would take what a login shell prints for its own protocol. `cat` cannot do the copying: rsync makes our stdout
non-blocking, so `cat` fails as soon as the host is quicker than rsync. This runs without site-packages.
"""

import os
import select
import sys


def main(mark: bytes) -> None:
    source = sys.stdin.buffer
    for line in source:
        if line == mark + b"\n":
            break
    while unsent := memoryview(source.read1(1 << 20)):  # type: ignore[union-attr]
        while unsent:
            try:
                unsent = unsent[os.write(1, unsent) :]
            except BlockingIOError:
                select.select([], [1], [])
            except BrokenPipeError:  # rsync has ended, and has said why
                return


if __name__ == "__main__":
    main(os.fsencode(sys.argv[1]))
