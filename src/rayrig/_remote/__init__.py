"""`--via`: a command on a laptop that is carried out by rayrig on a login host, over one ssh connection.

`server` runs on the login host, with `receiving`, `snapshots`, `store`, `cleaning` and `survey`.
The rest runs on the laptop, which may have neither Ray nor Linux.
"""
