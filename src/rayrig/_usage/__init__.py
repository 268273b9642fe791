"""GPU use, reserved beside measured: of a running cluster, and of a recorded run."""
