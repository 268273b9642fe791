"""The files that a run leaves on a node in places that do not last, and the folder that they are moved to."""

import os
from pathlib import Path

from rayrig._base.host import files
from rayrig._base.host.files import file_name
from rayrig._base.text import storable
from rayrig._ray import salvage
from rayrig._run.agent_spec import AgentSpec
from rayrig._transport.folder import results
from rayrig._transport.folder.shipping import kept_copy

_OF_THE_SERVICE = ("logs", "user_logs", "system_logs", "azureml-logs", ".azureml")


class RunFiles:
    """Moves the files that a run has left on this node to where they last.

    Each node has a folder of its own within the run's, which is in the state folder unless that will not last.
    """

    def __init__(self, spec: AgentSpec, host: str, scratch: Path) -> None:
        self._host, self._scratch, self._is_head = host, scratch, spec.role == "head"
        self._lasting = spec.placement.lasting_folder
        self._work = Path.cwd() if self._lasting else None
        # In a job of the user's own, its script may go on to use the working folder.
        self._sent = results.stamps(self._work) if self._work and spec.settings.on != "here" else None
        self._copied = spec.folder if spec.output == "detached" else None
        self.folder: Path | None = None  # the run's

    def begin(self, run: str) -> None:
        """`run` names the folder, on all nodes and in all attempts. Nothing is made yet: most runs leave no file."""
        self._choose(self._work / self._lasting / "rayrig" if self._work and self._lasting else _folder_of(run))

    def prepare(self) -> str | None:
        """If this node has files, make their folder, and return where the user will find it."""
        if not (self.folder and (salvage.has_files(self._scratch) or self._written())):
            return None
        if self._lasting:
            self.folder.parent.mkdir(exist_ok=True)
        else:
            self._choose(_folder_of(self.folder.name, files.state_folder()))
        files.make_private_folders(self.folder / file_name(self._host))
        return self._lasting or str(self.folder)

    def written_copy(self) -> str | None:
        """A detached run's copy of the working folder, if it has results. They stay there."""
        kept = self._copied and self._copied.copy and kept_copy(self._copied)
        return storable(str(kept[0])) if kept else None

    def move(self) -> str | None:
        """Once Ray has ended. Returns what went wrong."""
        try:
            salvage.move_files(self._scratch)
            for name in self._written():
                assert self.folder and self._work
                into = self.folder.parent if self._is_head else self.folder / file_name(self._host)
                salvage.move(self._work / name, into / name)
        except OSError as error:
            return f"cannot move the run's files to {self.folder} ({error}), so some stay in {self._scratch}"
        return None

    def _choose(self, folder: Path) -> None:
        self.folder = folder
        salvage.keep_in(self._scratch, folder / file_name(self._host))

    def _written(self) -> list[str]:
        """To a working folder that goes with the node."""
        names = results.changed(self._work, self._sent) if self._work and self.folder and self._sent is not None else []
        return [it for it in names if it.partition(os.sep)[0] not in (self._lasting, *_OF_THE_SERVICE)]


def places(by_host: dict[str, str], head: str, run: str) -> list[str]:
    """Each as HOST:FOLDER. Hosts that share a folder with the head need no word of their own."""
    # A node that has left earlier, such as one that was given back, has told nobody.
    named = [f"{head}:{_folder_of(run)}"] if os.path.exists(_folder_of(run)) else []
    for host, folder in by_host.items():
        is_shared = os.path.exists(Path(folder, file_name(host)))
        named.append(f"{head if is_shared else host}:{folder}" if os.path.isabs(folder) else folder)
    return [*map(storable, named)]


def _folder_of(run: str, state: Path | None = None) -> Path:
    return (state or files.state_folders()[0]) / "files" / file_name(run)
