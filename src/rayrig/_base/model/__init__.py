"""Plain typed data, shared by the layers above."""
