"""How rayrig's processes reach each other, and how a working folder gets to a host and its results back."""
