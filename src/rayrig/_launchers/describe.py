"""A plan of agents in words, for `--dry-run`."""

import dataclasses
import os
import shlex
from collections.abc import Iterator, Sequence

from rayrig._base.settings import to_flags
from rayrig._base.units import count, format_size
from rayrig._run.agent_spec import AgentSpec, Shell


def describe(spec: AgentSpec, shells: Sequence[Shell], *, inspect: bool = False) -> str:
    placement = spec.placement
    unit = count(placement.size, "node") if placement.rank is None else f"rank {placement.rank} of {placement.size}"
    without_values = dataclasses.replace(spec.settings, env=dict.fromkeys(spec.settings.env, "..."))
    rows = [
        ("cluster", f"{spec.name}: {placement.provider}, {unit}{', added to it' * spec.joins}"),
        ("settings", shlex.join(to_flags(without_values)) or "the defaults"),
        *(_this_host(spec) if inspect else ()),
        *((f"on {','.join(shell.hosts)}", shlex.join(shell.argv)) for shell in shells),
        ("then", shlex.join(spec.command) or "stay"),
    ]
    return "\n".join(f"{label + ':':<11} {text}" for label, text in rows)


def _this_host(spec: AgentSpec) -> Iterator[tuple[str, str]]:
    from rayrig._agent.node import sizing
    from rayrig._agent.node.inspection import Inspection
    from rayrig._agent.policy import shares
    from rayrig._base.environ import changed
    from rayrig._base.host.limits import read_limits
    from rayrig._ray import interpreter

    environ = changed(os.environ, spec.settings.env)
    inspection = Inspection(spec, environ, interpreter.chosen(spec.settings, environ))
    joins = [inspection.introduce("")] * (spec.placement.size if spec.placement.divided else 1)
    for share in filter(None, shares.assign(joins, divide=spec.placement.divided, gpus_each=spec.settings.gpus)):
        gpus = inspection.gpus_of(share)
        size, _ = sizing.size_node(spec.settings, spec.placement, read_limits(), gpus, share.of, environ=environ)
        models = dict.fromkeys("pretend " * gpu.pretend + gpu.model for gpu in gpus)
        named = f" ({', '.join(models)}: {', '.join(str(gpu.index) for gpu in gpus)})" if gpus else ""
        memory = f"{format_size(size.memory)} with an object store of {format_size(size.object_store)}"
        yield "node here", f"{count(size.cpus, 'CPU')}, {memory}, {count(len(gpus), 'GPU')}{named}"
