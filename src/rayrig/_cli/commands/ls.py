from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from rayrig._base.settings import Settings
from rayrig._cli import common
from rayrig._cli.forwarding import forwarded
from rayrig._cli.settings import GroupedHelp

if TYPE_CHECKING:
    from rayrig._monitor.summary import Summary


@click.command("ls", cls=GroupedHelp)
@forwarded(*common.WHERE_STRAYS_ARE)
@click.option("--all", "-a", "with_ended", is_flag=True, help="The history: every run, up and exec, and how it ended.")
@common.as_json
def command(settings: Settings, with_ended: bool, as_json: bool, far_runs: Sequence["Summary"] = ()) -> None:
    """List your clusters, with those that you started from here through --via.

    With --on azureml, also your jobs in that workspace of which this machine has no record.
    """
    from rayrig._cli import runs_view
    from rayrig._monitor import find
    from rayrig._monitor.summary import summary

    find.adopt_strays(settings)
    runs = sorted([*map(summary, find.known(ended=with_ended)), *far_runs], key=lambda run: run["created_at"])
    if as_json:
        common.print_json({"clusters": runs})
    elif with_ended:
        runs_view.print_history(runs)
    else:
        runs_view.print_living(runs)
