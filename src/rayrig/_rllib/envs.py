"""Environments, with what the old RLlib did to them unasked: Atari's wrappers, clipping, a horizon, one-hot states."""

import functools
import warnings
from importlib import import_module
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter

from rayrig._base.errors import RayrigError
from rayrig._rllib.document import shown
from rayrig._rllib.notes import Notes

_FILTERS = (None, "NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter")


class Wrapped(gym.Wrapper):
    """RLlib takes a class, and gives it only the env_config; so each env gets a subclass with its own recipe."""

    recipe: ClassVar[dict[str, Any]]

    def __init__(self, env_config: Any) -> None:
        recipe = self.recipe
        env = _make(recipe["env"], env_config)
        if _is_atari(env):
            from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

            env = wrap_atari_for_new_api_stack(
                env,
                dim=recipe.get("dim") or 84,
                frameskip=4 if env.spec.kwargs.get("frameskip") == 1 else 1,  # else the emulator skips them
                framestack=4 if recipe.get("framestack", True) else None,
            )
        if horizon := recipe.get("horizon"):
            env = gym.wrappers.TimeLimit(env, horizon)
        if (clip := recipe.get("clip_rewards")) is True:
            env = gym.wrappers.TransformReward(env, np.sign)
        elif clip:
            env = gym.wrappers.ClipReward(env, -abs(clip), abs(clip))
        super().__init__(env)


def prepare(name: Any, env_config: dict[str, Any], recipe: dict[str, Any], notes: Notes) -> tuple[dict[str, Any], int]:
    """RLlib's settings for this env, and the bytes of one observation. It is made once here, as a check."""
    if (wanted_filter := recipe.get("observation_filter")) not in _FILTERS:
        raise RayrigError(f"observation_filter must be NoFilter or MeanStdFilter, not {shown(wanted_filter)[:80]}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            env = _current(str(name))
            with _make(env, env_config) as plain:
                is_atari = _is_atari(plain)
            if is_atari and recipe.get("clip_rewards") is None:
                recipe = recipe | {"clip_rewards": True}
            wrapped = type(str(name).rpartition(":")[2], (Wrapped,), {"recipe": recipe | {"env": env}})
            with wrapped(env_config) as made:
                space = made.observation_space
    except Exception as error:  # the env's own code runs here
        raise RayrigError(f"cannot make the env {name}: {error}") from None
    if is_atari or (isinstance(env, str) and env != name):
        notes.translated("env", name, "env", f"{env}, with the Atari wrappers" if is_atari else env)

    needs_wrappers = is_atari or recipe.get("horizon") or recipe.get("clip_rewards")
    settings = {"env": wrapped if needs_wrappers else env}
    steps = [] if isinstance(space, gym.spaces.Box) else [FlattenObservations]
    if steps := steps + ([MeanStdFilter] if "MeanStd" in str(wanted_filter) else []):
        settings["env_to_module_connector"] = functools.partial(_connectors, steps)
    return settings, space.sample().nbytes if isinstance(space, gym.spaces.Box) else 0


def _connectors(steps: list[Any], env: Any, spaces: Any = None, device: Any = None) -> list[Any]:
    return [step() for step in steps]


def _current(name: str) -> Any:
    """A Gymnasium id that still exists, or the class that MODULE.CLASS names."""
    name = name.replace("ray.rllib.examples.env.", "ray.rllib.examples.envs.classes.")
    module, _, name = name.rpartition(":")
    if module:
        import_module(module)
    elif "." in name and name not in gym.registry:
        module, _, name = name.rpartition(".")
        return getattr(import_module(module), name)
    elif name not in gym.registry:
        import_module("ale_py")  # which registers the Atari games
    if name not in gym.registry and (unskipped := name.replace("Deterministic-", "NoFrameskip-")) in gym.registry:
        name = unskipped  # our wrappers skip the four frames that the emulator did
    namespace, short_name, _ = parse_env_id(name)
    newest = find_highest_version(namespace, short_name)
    # Gymnasium keeps the names of old MuJoCo envs, for a function that only raises.
    is_gone = name not in gym.registry or "_raise_" in getattr(gym.registry[name].entry_point, "__name__", "")
    if is_gone and newest is not None:
        name = get_env_id(namespace, short_name, newest)
    if not module and str(gym.spec(name).entry_point).startswith("ale_py"):
        module = "ale_py"
    return f"{module}:{name}" if module else name


def _make(env: Any, env_config: Any) -> Any:
    return gym.make(env, **env_config) if isinstance(env, str) else env(env_config)


def _is_atari(env: Any) -> bool:
    return hasattr(env.unwrapped, "ale") and len(env.observation_space.shape) == 3
