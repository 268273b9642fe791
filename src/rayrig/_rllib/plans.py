"""What Tune is to run, checked in full before anything starts."""

import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from rayrig._base.errors import RayrigError
from rayrig._base.say import say
from rayrig._rllib import configs, document, experiments, stopping
from rayrig._rllib.experiments import Experiment
from rayrig._rllib.notes import Notes


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    trainable: Any
    variants: list[configs.Built]


def make(path: Path, stop: str | None, *, has_gpus: bool = True) -> list[Plan]:
    """Also says what is translated or dropped."""
    if path.suffix.lower() == ".py":
        plans = [_from_python(path, stop, has_gpus)]
    else:
        plans = [_from_data(path, experiment, has_gpus) for experiment in experiments.load(path, stop)]
    for plan in plans:
        experiment = plan.experiment
        notes = dict.fromkeys([*experiment.notes, *(note for built in plan.variants for note in built.notes)])
        until = " or ".join(f"{metric} reaches {limit}" for metric, limit in experiment.stop.items())
        say("\n".join([f"{experiment.name}: {experiment.algorithm}, until {until or 'it is interrupted'}", *notes]))
    return plans


def _from_data(path: Path, experiment: Experiment, has_gpus: bool) -> Plan:
    try:
        variants = [configs.build(experiment.algorithm, it, has_gpus=has_gpus) for it in experiment.variants()]
        stops_on_evaluation = any(metric.startswith("evaluation/") for metric in experiment.stop)
        for built in variants:
            if stops_on_evaluation and not built.config.evaluation_interval:
                raise RayrigError("it stops on an evaluation result, and has no evaluation_interval")
    except RayrigError as error:
        raise RayrigError(f"{path}, {experiment.name}: {error.message}", error.remedy) from None
    return Plan(experiment, _taking_the_files_keys(experiment.algorithm, has_gpus), variants)


def _taking_the_files_keys(algorithm: str, has_gpus: bool) -> Any:
    """Tune expands the grid, and shows it, under the file's own keys. Each trial translates its variant."""

    def translated(config: Any) -> Any:
        if isinstance(config, AlgorithmConfig) or "algo_class" in config or "class" in config:  # from a checkpoint
            return config
        variant = {key: value for key, value in config.items() if not key.startswith("__")}  # those are Tune's
        return configs.build(algorithm, variant, has_gpus=has_gpus).config

    class Trial(configs.algorithm_class(algorithm)):  # type: ignore[misc]
        def __init__(self, config: Any, **options: Any) -> None:
            super().__init__(translated(config), **options)

        @classmethod
        def default_resource_request(cls, config: Any) -> Any:
            return super().default_resource_request(translated(config).to_dict())

    Trial.__name__ = algorithm
    return Trial


def _from_python(path: Path, stop: str | None, has_gpus: bool) -> Plan:
    """The form of RLlib's own examples: a module with `config` and `stop`."""
    outer, sys.argv = sys.argv, [str(path)]  # they parse arguments as they load
    sys.path.insert(0, str(path.absolute().parent))
    try:
        names = runpy.run_path(str(path))
    finally:
        sys.argv = outer
    if not isinstance(config := names.get("config"), AlgorithmConfig):
        raise RayrigError(f"{path} must set `config` to an AlgorithmConfig, such as PPOConfig()")
    notes = Notes()
    if not has_gpus:
        configs.without_gpus(config, notes)
    experiment = Experiment(
        name=path.stem,
        algorithm=config.algo_class.__name__,
        space=config.to_dict(),
        stop=stopping.conditions(names.get("stop") if stop is None else document.parse(stop, "--stop"), notes),
        checkpoints=experiments.with_default_checkpoints({}),
        for_tune={},
        notes=notes,
    )
    return Plan(experiment, config.algo_class, [])
