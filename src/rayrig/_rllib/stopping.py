"""Stop conditions. Under an old name Tune never finds the metric, and the trial never ends."""

from difflib import get_close_matches
from typing import Any

from rayrig._base.errors import RayrigError
from rayrig._rllib.notes import Notes, mapping, unknown

STEPS, RETURN = "num_env_steps_sampled_lifetime", "env_runners/episode_return_mean"

_OF_EPISODES = {
    **{f"episode_{old}_{of}": f"episode_return_{of}" for old in ("reward", "return") for of in ("mean", "min", "max")},
    **{f"episode_len_{of}": f"episode_len_{of}" for of in ("mean", "min", "max")},
    **dict.fromkeys(("episodes_total", "num_episodes_lifetime"), "num_episodes_lifetime"),
}
_OLD_STEPS = ("timesteps_total", "agent_timesteps_total", "num_env_steps_sampled", "num_agent_steps_sampled")
_OLD_TRAINED = ("info/num_steps_trained", "num_env_steps_trained", "num_env_steps_trained_lifetime")
_METRICS = {
    **{name: name for name in ("training_iteration", "time_total_s", "time_since_restore", "iterations_since_restore")},
    **dict.fromkeys((STEPS, f"env_runners/{STEPS}", "info/num_steps_sampled", *_OLD_STEPS), STEPS),
    **dict.fromkeys(_OLD_TRAINED, "learners/__all_modules__/num_env_steps_trained_lifetime"),
    **{
        f"{stage}{group}{old}": f"{stage}env_runners/{new}"
        for stage in ("", "evaluation/")
        for group in ("", "sampler_results/", "env_runner_results/", "env_runners/")
        for old, new in _OF_EPISODES.items()
    },
}
_OPEN_GROUPS = ("env_runners/", "evaluation/env_runners/", "learners/", "timers/")  # callbacks add to these


def metric(name: str) -> str:
    if name in _METRICS:
        return _METRICS[name]
    if name.startswith(_OPEN_GROUPS) and not get_close_matches(name, _METRICS, cutoff=0.93):
        return name
    raise unknown(name, "RLlib's results", _METRICS)


def conditions(given: Any, notes: Notes) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, limit in mapping("stop", given).items():
        if isinstance(limit, bool) or not isinstance(limit, int | float):
            raise RayrigError(f"stop.{name} must be a number, not {limit!r:.80}")
        if (current := metric(name)) != name:
            notes.translated(f"stop.{name}", limit, f"stop.{current}", limit)
        found[current] = min(limit, found.get(current, limit))
    return found
