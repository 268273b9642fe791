"""`--via`: rayrig itself at the far end of one ssh connection.

`far` and `snapshots` run on the login host. The rest runs on the laptop, which may have neither Ray nor Linux.
"""
