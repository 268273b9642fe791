"""This machine: its limits, addresses, processes and files."""
