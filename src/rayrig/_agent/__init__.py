"""The process that rayrig runs on each node. It does not import Ray.

The `supervisor` forks an Agent (`process`), which plays one role: the `head`, a `worker`, or a client such as an
`exec_session`. The head and the workers each run Ray through a `node`, and the head takes its decisions from `policy`.
"""
