"""The agent as a process: its children, signals, streams and record, whichever role it plays."""
