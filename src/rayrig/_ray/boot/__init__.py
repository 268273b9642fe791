"""Scripts that Python or Ray starts by their path. This folder is on the cluster's PYTHONPATH.

Names here can hide a user's modules, so each starts with `_rayrig_`.
"""
