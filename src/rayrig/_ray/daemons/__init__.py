"""Starting, guarding and draining the Ray daemons of one node."""
