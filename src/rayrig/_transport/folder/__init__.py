"""Sending a working folder to a host, and bringing its results home. ssh, `--via` and Azure ML share these rules."""
