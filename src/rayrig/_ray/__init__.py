"""All that knows Ray's insides.

`environment` is used by agents and imports no Ray. `node` is the process that runs Ray's daemons.
`hooks` and `boot` run inside Ray's own processes and the user's.
"""
