"""What every node does, the head's included: inspect its host, run Ray, and answer the head. Begin with `member`."""
