"""A job's tags, through the MLflow service that Azure ML gives each job. It needs no SDK."""

import time
from collections.abc import Mapping
from typing import Any

import requests

from rayrig._base.errors import RayrigError

PASSING = (408, 429, 500, 502, 503, 504)
_PATIENCE = 60


class Tracking:
    """Reads and writes the tags of one job."""

    def __init__(self, uri: str, run: str, credential: str) -> None:
        address = uri.partition("://")[2].partition("?")[0].rstrip("/").replace("/mlflow/v1.0", "/mlflow/v2.0")
        self._url, self._run, self.credential = f"https://{address}/api/2.0/mlflow/runs", run, credential

    @classmethod
    def of_this_job(cls, environ: Mapping[str, str]) -> "Tracking":
        try:
            run = environ.get("MLFLOW_RUN_ID") or environ["AZUREML_RUN_ID"]
            return cls(environ["MLFLOW_TRACKING_URI"], run, environ["MLFLOW_TRACKING_TOKEN"])
        except KeyError as error:
            raise RayrigError(f"{error.args[0]} is not set in this job, and its nodes need it to meet") from None

    def tags(self) -> dict[str, str]:
        run = self._call("GET", "get", self.credential, params={"run_id": self._run})["run"]
        return {tag["key"]: tag.get("value", "") for tag in run.get("data", {}).get("tags", [])}

    def set_tag(self, key: str, value: str, credential: str | None = None) -> None:
        body = {"run_id": self._run, "key": key, "value": value}
        self._call("POST", "set-tag", self.credential if credential is None else credential, json=body)

    def _call(self, method: str, action: str, credential: str, **options: Any) -> Any:
        deadline, pause = time.monotonic() + _PATIENCE, 0.25
        headers = {"Authorization": f"Bearer {credential}"}
        while True:
            try:
                reply = requests.request(method, f"{self._url}/{action}", headers=headers, timeout=20, **options)
                if reply.ok:
                    return reply.json() if method == "GET" else None
                trouble, may_pass = f"status {reply.status_code}", reply.status_code in PASSING
            except (requests.RequestException, ValueError) as error:  # whose text can hold the credential
                trouble, may_pass = type(error).__name__, isinstance(error, requests.ConnectionError | requests.Timeout)
            if not may_pass or time.monotonic() + pause > deadline:
                raise RayrigError(f"Azure ML's tracking service failed at runs/{action} ({trouble})")
            time.sleep(pause)
            pause = min(pause * 2, 8)
