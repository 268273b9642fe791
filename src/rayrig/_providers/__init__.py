"""The schedulers and launchers that hand out nodes.

`allocation` detects the job that this process is in, and `schedulers` gives those that rayrig can submit to. One that
is only detected is a file. The others are folders, with the detection in `__init__` and the submission in `scheduler`.
"""
