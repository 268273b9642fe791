"""Starting Ray's Python processes as forks of one that has already done their imports."""
