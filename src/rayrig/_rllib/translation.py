"""From a config of any age to today's keys. Pure: what the installed RLlib takes is passed in."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from rayrig._base.errors import RayrigError
from rayrig._rllib import old_keys
from rayrig._rllib.document import shown
from rayrig._rllib.notes import Notes, mapping, unknown

_BUFFER = "replay_buffer_config"
_UNIFORM, _PRIORITIZED = "EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"
_BUFFER_KEYS = [f"{_BUFFER}.{key}" for key in ("type", "capacity", "alpha", "beta", "batch_size_B", "batch_length_T")]
_GROUPS = (_BUFFER, "exploration_config", "optimization", "optimization_config", *old_keys.MODEL_GROUPS)
_EPSILON = {
    "exploration_config.initial_epsilon": 1.0,
    "exploration_config.final_epsilon": 0.02,
    "exploration_config.epsilon_timesteps": 10_000,
    "exploration_config.warmup_timesteps": 0,
    "exploration_final_eps": None,
    "exploration_fraction": 0.1,
    "schedule_max_timesteps": None,
}


@dataclass
class Translation:
    settings: dict[str, Any] = field(default_factory=dict)  # with a dot for one level of nesting
    for_env: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # for each setting, the file's key
    notes: Notes = field(default_factory=Notes)

    def nested(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in self.settings.items():
            group, _, name = key.rpartition(".")
            (found.setdefault(group, {}) if group else found)[name] = value
        return found


def translate(algorithm: str, config: dict[str, Any], current: Collection[str]) -> Translation:
    """`current` is what this algorithm takes today, with `model_config.KEY` for its network."""
    return _Translator(algorithm, config, current).run()


class _Translator:
    def __init__(self, algorithm: str, config: dict[str, Any], current: Collection[str]) -> None:
        self._algorithm, self._left = algorithm, dict(_flattened(config))
        self._current = {*current, *(_BUFFER_KEYS if _BUFFER in current else [])}
        self._made = Translation()
        self._notes, self._origins = self._made.notes, self._made.origins

    def run(self) -> Translation:
        # First the keys whose meaning depends on others.
        self._framework()
        self._learners()
        self._schedules()
        if _BUFFER in self._current:
            self._replay_buffer()
        self._exploration()
        # The file's own keys come before those that are renamed to them.
        for key, value in sorted(self._left.items(), key=lambda item: item[0] not in self._current):
            self._one(key, value)
        return self._made

    def _one(self, key: str, value: Any) -> None:
        group, _, inner = key.partition(".")
        general = f"model.{inner}" if group in old_keys.MODEL_GROUPS else key
        if why := (old_keys.DROPPED | old_keys.DROPPED_FOR.get(self._algorithm, {})).get(general):
            self._notes.dropped(key, value, why)
        elif general in old_keys.NEED_PYTHON:
            in_use = mapping(key, value).get("policies") if key == "multiagent" else value
            if in_use and in_use != "sampler":
                raise RayrigError(f"{key} cannot be carried over to today's RLlib", "Use a Python experiment file.")
            self._notes.dropped(key, value, "not in use")
        elif general in old_keys.FOR_THE_ENV:
            self._made.for_env[old_keys.FOR_THE_ENV[general]] = value
            self._notes.translated(key, value, f"the env's {old_keys.FOR_THE_ENV[general]}", value)
        elif key == "evaluation_config":
            overrides = translate(self._algorithm, mapping(key, value), self._current)
            for name in overrides.for_env:
                raise RayrigError(f"{name} cannot differ in evaluation_config")
            self._notes += [f"{note}, in evaluation_config" for note in overrides.notes]
            self._put(key, value, key, overrides.nested())
        elif key == "model.conv_filters":
            self._put(key, value, "model_config.conv_filters", _with_unpadded_last(value))
        elif group in old_keys.MODEL_GROUPS:
            self._put(key, value, f"model_config.{old_keys.RENAMED_IN_MODEL.get(inner, inner)}", value)
        else:
            self._put(key, value, old_keys.RENAMED.get(key, key), value)

    def _put(self, key: str, value: Any, new_key: str, new_value: Any) -> None:
        if new_key not in self._current:
            raise unknown(key, self._algorithm, self._names_beside(key))
        if self._made.settings.setdefault(new_key, new_value) != new_value:
            return self._notes.dropped(key, value, f"{self._origins[new_key]} sets {new_key}")
        self._origins.setdefault(new_key, key)
        if key != new_key or (value != new_value and key != "evaluation_config"):
            self._notes.translated(key, value, new_key, new_value)
        return None

    def _names_beside(self, key: str) -> list[str]:
        group = key.rpartition(".")[0]
        groups = {group, "model", "model_config"} if group in old_keys.MODEL_GROUPS else {group}
        usable = [old for old, new in old_keys.RENAMED.items() if new in self._current]
        known = [*self._current, *usable, *_GROUPS, *_EPSILON, *old_keys.DROPPED, *old_keys.FOR_THE_ENV]
        known += ["num_gpus", "prioritized_replay", *(f"model.{name}" for name in old_keys.RENAMED_IN_MODEL)]
        return [name for within, _, name in (it.rpartition(".") for it in known) if within in groups]

    def _take(self, *keys: str) -> Iterator[tuple[str, Any]]:
        return ((key, self._left.pop(key)) for key in keys if key in self._left)

    def _framework(self) -> None:
        for key, value in self._take("framework", "framework_str", "use_pytorch"):
            if key != "use_pytorch" and value not in ("torch", "tf", "tf2", "tfe"):
                raise RayrigError(f"{key} must be torch, not {shown(value)[:80]}")
            self._put(key, value, "framework", "torch")

    def _learners(self) -> None:
        """`num_gpus` and `train_batch_size` were totals, and are now for each learner."""
        learners = self._left.get("num_learners", self._left.get("num_learner_workers"))
        has_own_gpus = {"num_gpus_per_learner", "num_gpus_per_learner_worker"} & {*self._left}
        for key, gpus in self._take("num_gpus", "gpu"):
            gpus = int(gpus) if key == "gpu" and isinstance(gpus, bool) else gpus
            if has_own_gpus:
                self._notes.dropped(key, gpus, "num_gpus_per_learner is given")
                continue
            if _number(key, gpus) > 1 and not learners:
                self._put(key, gpus, "num_learners", learners := int(gpus))
            self._put(key, gpus, "num_gpus_per_learner", min(1, _shared(gpus, learners)))
        for key, size in self._take("train_batch_size"):
            if "train_batch_size_per_learner" in self._left:
                self._notes.dropped(key, size, "train_batch_size_per_learner is given")
            else:
                self._put(key, size, "train_batch_size_per_learner", int(_shared(_number(key, size), learners)))

    def _schedules(self) -> None:
        """A schedule replaced the constant."""
        for key, schedule in self._take("lr_schedule", "entropy_coeff_schedule"):
            if schedule:
                self._put(key, schedule, old_keys.RENAMED[key], schedule)
            else:
                self._notes.dropped(key, schedule, "not in use")

    def _replay_buffer(self) -> None:
        for key, value in self._take(f"{_BUFFER}.type", "prioritized_replay", f"{_BUFFER}.prioritized_replay"):
            if not isinstance(value, bool) and "ReplayBuffer" not in str(value):
                raise RayrigError(f"{key} cannot be {shown(value)[:80]}")
            kind = _PRIORITIZED if value is True or "Prioritized" in str(value) else _UNIFORM
            self._put(key, value, f"{_BUFFER}.type", value if "Episode" in str(value) else kind)
        if "Prioritized" not in self._made.settings.get(f"{_BUFFER}.type", _PRIORITIZED):
            priorities = [key for key in self._left if old_keys.RENAMED.get(key, key) in _BUFFER_KEYS[2:4]]
            for key, value in self._take(*priorities):
                self._notes.dropped(key, value, "the replay buffer is not prioritized")

    def _exploration(self) -> None:
        usual = "EpsilonGreedy" if self._algorithm == "DQN" else "StochasticSampling"
        for key, value in self._take("exploration_config.type"):
            if self._algorithm == "DQN" and value in ("SoftQ", "ParameterNoise"):  # once soft_q and parameter_noise
                its_own = [it for it in self._left if it.startswith("exploration_config.") and it not in _EPSILON]
                for name, setting in [(key, value), *self._take(*its_own)]:
                    self._notes.dropped(name, setting, old_keys.DROPPED["soft_q"])
                continue
            if value != usual:
                raise RayrigError(f"{key} is {shown(value)[:80]}, and {self._algorithm} now explores only by {usual}")
            self._notes.dropped(key, value, f"{self._algorithm} always explores so")
        if self._algorithm != "DQN" or not (given := dict(self._take(*_EPSILON))):
            return
        values = _EPSILON | {key: _number(key, value) for key, value in given.items()}
        first, last, steps, warmup, older_last, fraction, horizon = values.values()
        if horizon or "exploration_fraction" in given:
            steps = (horizon or 100_000) * (fraction or 0)
        last, start = last if older_last is None else older_last, int(warmup or 0)
        schedule = [[0, first], *([[start, first]] if start else []), [start + max(1, int(steps or 0)), last]]
        for key, value in given.items():
            if "epsilon" in self._left:
                self._notes.dropped(key, value, "epsilon is given")
            else:
                self._put(key, value, "epsilon", schedule)


def _flattened(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if key in _GROUPS:
            yield from ((f"{key}.{name}", it) for name, it in mapping(key, value).items())
        else:
            yield key, value


def _with_unpadded_last(filters: Any) -> Any:
    """Old files end on a filter as large as its input. Padded, as all now are, it would reduce nothing."""
    match filters:
        case [*first, [channels, kernel, 1]]:
            return [*first, [channels, kernel, 1, "valid"]]
    return filters


def _number(key: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e18:
        raise RayrigError(f"{key} must be a number from 0, not {shown(value)[:80]}")
    return value


def _shared(total: float, learners: Any) -> float:
    return total / learners if learners and _number("num_learners", learners) > 1 else total
