"""The head's decisions, as pure code: events go in, and actions come out. Begin with `lifecycle`."""
