"""`--via`: a command on a laptop that is carried out by rayrig on a login host, over one ssh connection.

`server` and `snapshots` run on the login host. The rest runs on the laptop, which may have neither Ray nor Linux.
"""
