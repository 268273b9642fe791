"""What `getRun()` returns: the commonly used part of SDK v1's Run."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rayrig._providers.azureml.run import Run


class JobRun:
    def __init__(self, run: "Run") -> None:
        self._run, self.id = run, run.name

    @property
    def status(self) -> str:
        return self.get_status()

    def get_status(self) -> str:
        return self._run.refresh().state

    def get_portal_url(self) -> str:
        return self._run.portal

    def cancel(self) -> None:
        self._run.cancel()

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self._run.portal}>"
