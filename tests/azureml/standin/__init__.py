"""A stand-in for Azure ML, which the real SDK talks to, and which really runs the jobs that it is given."""

from azureml.standin.jobs import HARSH, KIND, Switches
from azureml.standin.server import StandIn

__all__ = ["HARSH", "KIND", "StandIn", "Switches"]
