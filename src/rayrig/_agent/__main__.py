"""An agent that another program started: its spec is the first line of its stdin."""

import sys

if __name__ == "__main__":
    del sys.path[0]  # the user's folder may hold a `random.py`
    from rayrig._agent.stdio_agent import main
    from rayrig._base.host import entered

    with entered.left_afterwards():
        sys.exit(main())
