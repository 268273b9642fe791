"""All that knows Ray's insides.

`environment` and `interpreter` are used by agents, and import no Ray. `node` is the process that runs Ray's daemons,
with the help of `daemons`, `demand` and `forking`. `hooks` and `boot` run inside Ray's own processes and the user's.
"""
