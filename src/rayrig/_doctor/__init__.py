"""What is wrong with a machine, a cluster or a stack of versions, and the fix."""
