"""Each check is a function from a Machine to the findings that it has, and each module lists its own in CHECKS."""
