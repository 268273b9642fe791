"""The interface of ray-on-aml 0.1.4 and 0.2.4, on rayrig. Use `from ray_on_aml.core import Ray_On_AML`."""
