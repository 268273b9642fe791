"""The interface of ray-on-aml, over rayrig."""
