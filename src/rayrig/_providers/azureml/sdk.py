"""The names that we use from the Azure SDK, which is an extra."""

# mypy: disable-error-code="import-not-found"
from rayrig._base.errors import RayrigError

try:
    from azure.ai.ml import Input, MLClient, Output, command
    from azure.ai.ml._utils._asset_utils import get_ignore_file
    from azure.ai.ml.entities import AmlCompute, Environment, NetworkSettings
    from azure.ai.ml.exceptions import MlException
    from azure.core.exceptions import (
        AzureError,
        ClientAuthenticationError,
        ServiceRequestError,
        ServiceResponseError,
    )
    from azure.identity import DefaultAzureCredential
except ImportError as error:
    raise RayrigError(f"--on azureml needs the Azure SDK ({error})", "Install rayrig[azure].") from None

__all__ = [
    "AmlCompute",
    "AzureError",
    "ClientAuthenticationError",
    "DefaultAzureCredential",
    "Environment",
    "Input",
    "MLClient",
    "MlException",
    "NetworkSettings",
    "Output",
    "ServiceRequestError",
    "ServiceResponseError",
    "command",
    "get_ignore_file",
]
