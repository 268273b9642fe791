"""The Python interface: `cluster()`, `init()` and `attach()`."""
