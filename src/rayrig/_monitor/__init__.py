"""Runs that have been started: finding them, learning what has become of them, and showing their output."""
