"""An experiment file: what to run, when to stop, and where to keep the checkpoints."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayrig._base.errors import RayrigError, did_you_mean
from rayrig._rllib import document, stopping
from rayrig._rllib.notes import Notes, mapping, unknown

ALGORITHMS = ("APPO", "DQN", "IMPALA", "PPO", "SAC")
MOST_VARIANTS = 1000

_FOR_TUNE = {"num_samples": int, "max_failures": int, "time_budget_s": int | float, "storage_path": str, "restore": str}
_CHECKPOINTS = {
    "checkpoint_frequency": int,
    "checkpoint_at_end": bool,
    "num_to_keep": int,
    "checkpoint_score_attribute": str,
    "checkpoint_score_order": str,
}
_RENAMED = {
    "repeat": "num_samples",
    "local_dir": "storage_path",
    "upload_dir": "storage_path",
    "checkpoint_freq": "checkpoint_frequency",
    "keep_checkpoints_num": "num_to_keep",
    "checkpoint_score_attr": "checkpoint_score_attribute",
}
_DROPPED = {
    "resources_per_trial": "RLlib works them out from the config",
    "trial_resources": "RLlib works them out from the config",
    "frameworks": "only Ray's own tests read it",
    "pass_criteria": "only Ray's own tests read it",
    "export_formats": "Tune no longer exports models",
    "sync_on_checkpoint": "trials write straight to storage_path",
}
_KEYS = ("run", "env", "config", "stop", "checkpoint_config", *_FOR_TUNE, *_CHECKPOINTS, *_RENAMED)


@dataclass(frozen=True)
class Experiment:
    name: str
    algorithm: str
    space: dict[str, Any]  # the file's own config with its env, grid searches and all
    stop: dict[str, float]
    checkpoints: dict[str, Any]
    for_tune: dict[str, Any]
    notes: Notes

    def variants(self) -> list[dict[str, Any]]:
        found = list(itertools.islice(_expanded(self.space), MOST_VARIANTS + 1))
        if len(found) > MOST_VARIANTS:
            raise RayrigError(f"the grid search has more than {MOST_VARIANTS} points")
        return found


def load(path: Path, stop: str | None = None) -> list[Experiment]:
    """`stop` is text from the command line, and replaces the file's conditions."""
    content = document.read(path)
    if not isinstance(content, dict) or not content:
        raise RayrigError(f"{path} holds no experiment", "Write NAME: {run: PPO, env: CartPole-v1, config: {...}}.")
    named = {path.stem: content} if {"run", "env"} & {*content} else content
    replaced = {} if stop is None else {"stop": mapping("--stop", document.parse(stop, "--stop"))}
    found = []
    for name, given in named.items():
        try:
            found.append(_experiment(str(name), mapping("an experiment", given) | replaced))
        except RayrigError as error:
            raise RayrigError(f"{path}, {name}: {error.message}", error.remedy) from None
    return found


def _experiment(name: str, given: dict[str, Any]) -> Experiment:
    if name in ("", ".", "..") or {"/", "\0"} & {*name}:
        raise RayrigError("this cannot be the name of a folder")
    notes = Notes()
    options = _options(given | mapping("checkpoint_config", given.get("checkpoint_config")), notes)
    space = mapping("config", given.get("config"))
    if given.get("env") and space.setdefault("env", given["env"]) != given["env"]:
        raise RayrigError("env and config.env differ")
    if not space.get("env"):
        raise RayrigError("it names no env", "Add a line such as env: CartPole-v1.")
    made = Experiment(
        name=name,
        algorithm=_algorithm(given.get("run")),
        space=space,
        stop=stopping.conditions(given.get("stop"), notes),
        checkpoints=with_default_checkpoints({key: options[key] for key in _CHECKPOINTS if key in options}),
        for_tune={key: _located(options[key]) for key in _FOR_TUNE if key in options},
        notes=notes,
    )
    made.variants()
    return made


def _options(given: dict[str, Any], notes: Notes) -> dict[str, Any]:
    """Those for Tune and for checkpoints, under today's names."""
    options: dict[str, Any] = {}
    for key, value in given.items():
        new_key = _RENAMED.get(key, key)
        kind: Any = (_FOR_TUNE | _CHECKPOINTS).get(new_key)
        if key in _DROPPED:
            notes.dropped(key, value, _DROPPED[key])
        elif key not in _KEYS:
            raise unknown(key, "an experiment", _KEYS)
        elif kind and value is not None:
            if not isinstance(value, kind):
                raise RayrigError(f"{key} cannot be {document.shown(value)[:80]}")
            options[new_key] = value
            if new_key == "checkpoint_score_attribute":
                options[new_key] = stopping.metric(value.removeprefix("min-"))
                options.setdefault("checkpoint_score_order", "min" if value.startswith("min-") else "max")
            if (new_key, options[new_key]) != (key, value):
                notes.translated(key, value, new_key, options[new_key])
    return options


def with_default_checkpoints(given: dict[str, Any]) -> dict[str, Any]:
    """RLlib would keep none, and an interrupted run would start again from nothing."""
    periodic = {} if "checkpoint_frequency" in given else {"checkpoint_frequency": 10, "num_to_keep": 3}
    return {"checkpoint_at_end": True, **periodic, **given}


def _algorithm(run: Any) -> str:
    if (name := str(run).upper()) not in ALGORITHMS:
        remedy = did_you_mean(name, ALGORITHMS)
        raise RayrigError(f"run must be one of {', '.join(ALGORITHMS)}, not {document.shown(run)[:80]}", remedy)
    return name


def _located(value: Any) -> Any:
    return os.path.abspath(os.path.expanduser(value)) if isinstance(value, str) and "://" not in value else value


def _expanded(value: Any) -> Iterator[Any]:
    if isinstance(value, dict) and "grid_search" in value:
        if len(value) > 1 or not isinstance(value["grid_search"], list) or not value["grid_search"]:
            raise RayrigError("grid_search stands alone, with a list of values")
        for choice in value["grid_search"]:
            yield from _expanded(choice)
    elif isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        for chosen in itertools.product(*(itertools.islice(_expanded(part), MOST_VARIANTS + 1) for part in parts)):
            yield dict(zip(value, chosen, strict=True)) if isinstance(value, dict) else list(chosen)
    else:
        yield value
