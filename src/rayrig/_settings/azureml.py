"""The settings that only `--on azureml` reads."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, repr=False)
class AzureMLSettings:
    pass
