"""From one variant of an experiment to RLlib's own AlgorithmConfig."""

import dataclasses
import functools
import inspect
import pkgutil
from typing import Any, NamedTuple

from ray.rllib.algorithms.registry import ALGORITHMS
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from rayrig._base.errors import RayrigError
from rayrig._rllib import envs, translation
from rayrig._rllib.document import shown
from rayrig._rllib.notes import Notes, mapping

_BUILDERS = (
    *("environment", "env_runners", "learners", "training", "rl_module", "evaluation", "callbacks", "reporting"),
    *("checkpointing", "debugging", "fault_tolerance", "resources", "framework", "python_environment", "experimental"),
)
_NAMES_CODE = ("callbacks_class", "custom_evaluation_function", "learner_class", "env_runner_cls")
_FRAGMENT = "rollout_fragment_length"
_DEPRECATED = -1  # the default of such an argument


class Built(NamedTuple):
    config: Any
    notes: Notes
    observation_bytes: int


def algorithm_class(name: str) -> Any:
    return ALGORITHMS[name]()[0]


@functools.cache
def builders(algorithm: str) -> dict[str, str]:
    """Each key that the installed RLlib takes, and the config's method that takes it."""
    found: dict[str, str] = {}
    for method in _BUILDERS:
        for kind in type(algorithm_class(algorithm).get_default_config()).__mro__:
            if method in vars(kind):
                for name, parameter in list(inspect.signature(getattr(kind, method)).parameters.items())[1:]:
                    if parameter.kind != parameter.VAR_KEYWORD and parameter.default != _DEPRECATED:
                        found.setdefault(name, method)
    return found | {f"model_config.{field.name}": "rl_module" for field in dataclasses.fields(DefaultModelConfig)}


def build(algorithm: str, variant: dict[str, Any], *, has_gpus: bool = True) -> Built:
    made = translation.translate(algorithm, variant, builders(algorithm))
    settings = made.nested()
    env_config = mapping("env_config", settings.get("env_config"))
    for_env, observation_bytes = envs.prepare(settings["env"], env_config, made.for_env, made.notes)
    settings |= for_env
    if "adam_epsilon" in settings:
        settings.setdefault("learner_class", "rayrig._rllib.learners.DQNLearner")
    if buffer := settings.get("replay_buffer_config"):  # with another type, RLlib forgets the capacity
        buffer.setdefault("capacity", algorithm_class(algorithm).get_default_config().replay_buffer_config["capacity"])
    config = _accepted(algorithm, settings, made)
    if not has_gpus:
        without_gpus(config, made.notes)
    return Built(config, made.notes, observation_bytes)


def without_gpus(config: Any, notes: Notes) -> None:
    for key in ("num_gpus_per_learner", "num_gpus_per_env_runner"):
        if amount := getattr(config, key):
            notes.dropped(key, amount, "PyTorch has no GPU here, so training is on the CPU")
            setattr(config, key, 0)


def _accepted(algorithm: str, settings: dict[str, Any], made: translation.Translation) -> Any:
    if (refusal := _refusal(config := _configured(algorithm, settings))) is None:
        return config
    # The old RLlib took a fragment of any length. Today's must suit n_step and the size of a batch.
    if (length := settings.get(_FRAGMENT)) and _refusal(config.env_runners(**{_FRAGMENT: "auto"})) is None:
        made.notes.translated(_FRAGMENT, length, _FRAGMENT, "auto, since RLlib now refuses that length here")
        return config
    # Its words may name no key, or one that the file does not have. So see which keys make a difference.
    without = {
        key: _refusal(_configured(algorithm, {name: it for name, it in settings.items() if name != key}))
        for key in settings
    }
    causes = [key for key in without if without[key] != refusal]
    written = [it for key, it in made.origins.items() if key.partition(".")[0] in causes]
    remedy = f"It comes of {' with '.join(written)}." if written else ""
    raise RayrigError(f"RLlib refuses this config: {refusal}", remedy)


def _configured(algorithm: str, settings: dict[str, Any]) -> Any:
    config = algorithm_class(algorithm).get_default_config()
    for key, value in settings.items():
        _set(config, builders(algorithm)[key], key, value)
    return config


def _refusal(config: Any) -> str | None:
    try:
        config.copy().validate()
    except Exception as error:  # ValueError for what it foresaw, and anything for the rest
        return str(error).partition("To suppress")[0].strip()
    return None


def _set(config: Any, method: str, key: str, value: Any) -> None:
    default = getattr(config, key, None) if key != "framework" else None
    if isinstance(default, int | float) and isinstance(value, str | dict) and value != "auto":
        wanted = "true or false" if isinstance(default, bool) else "a number"
        raise RayrigError(f"{key} must be {wanted}, not {shown(value)[:80]!r}")
    try:
        given = pkgutil.resolve_name(value) if key in _NAMES_CODE and isinstance(value, str) else value
        getattr(config, method)(**{key: given})
    except Exception as error:
        raise RayrigError(f"{key} cannot be {shown(value)[:80]}: {error}") from None
