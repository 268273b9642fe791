"""What runs on each node: inspect, meet, check, start, verify, run, stop. It does not import Ray."""
