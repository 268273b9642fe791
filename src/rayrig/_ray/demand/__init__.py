"""What the cluster's work is waiting for, as the head's node process reads it from Ray."""
