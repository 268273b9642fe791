"""Which GPUs a worker is shown, and what `ray.get_gpu_ids()` calls them."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from rayrig._ray.hooks import repeated_mask
from rayrig._ray.hooks.this_node import CUDA, HIP, MASKS, ROCR, ThisNode, apply

_NOSET_SWITCHES = tuple(f"RAY_EXPERIMENTAL_NOSET_{variable}" for variable in (CUDA, HIP))


def choose(node: ThisNode, worker: Any) -> "Assigned":
    return WholeNode(node, worker) if has_noset(os.environ) else Assigned(node)


class Assigned:
    """The usual way: a worker sees its own GPUs, under the node's numbers for them."""

    def __init__(self, node: ThisNode) -> None:
        self._node = node
        self._shown: list[str] | None = None
        self._prepare()
        if node.vendor == "amd" and node.variable == CUDA and not node.pretend:
            repeated_mask.follow()

    def ids(self, slots: Sequence[int]) -> list[str]:
        return [self._node.ids[slot] for slot in slots]

    def show(self, slots: Sequence[int]) -> None:
        ids = self.ids(slots)
        if not ids and os.environ.get("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO") == "0":
            ids = list(self._node.ids)
        if ids or ids != self._shown or os.environ.get(self._node.variable) != "":
            apply(self._node.mask(ids))
            self._shown = ids

    def _prepare(self) -> None:
        self.show([])  # a runtime that starts before the first task must not seize others' GPUs
        if self._node.variable != CUDA and not self._node.pretend:
            self._follow_widening()

    def _follow_widening(self) -> None:
        """Ray Train widens CUDA to all of a node's workers, which a narrow HIP or ROCR would undo."""
        outer = self
        stock: Any = type(os.environ)

        class Environ(stock):  # type: ignore[misc]
            """An environment in which a wider CUDA mask widens AMD's as well."""

            def __setitem__(self, name: str, value: str) -> None:
                super().__setitem__(name, value)
                if name == CUDA and outer._shown and {*outer._shown} <= {*value.split(",")} <= {*outer._node.ids}:
                    apply({HIP: value} if outer._node.variable == HIP else {ROCR: None})

        os.environ.__class__ = Environ


class WholeNode(Assigned):
    """Under a NOSET switch: a worker sees all of the node's GPUs, and its library picks one by Ray's id.

    verl takes that id as a local index, and vLLM writes it into CUDA. Both are right if ids count from
    zero over a ROCR mask. NVIDIA has no such lower mask, so there ids stay the node's.
    """

    def __init__(self, node: ThisNode, worker: Any) -> None:
        self._worker = worker
        self._all = sorted(node.ids, key=lambda id: (len(id), id))
        self._local = [str(position) for position in range(len(self._all))]
        self._has_lower_mask = node.vendor == "amd" and not node.pretend and self._all != self._local
        # A mask that is not the raylet's came from the library, in its runtime_env.
        self._own = {name: os.environ[name] for name in MASKS if os.environ.get(name) not in (None, ",".join(node.ids))}
        super().__init__(node)

    def ids(self, slots: Sequence[int]) -> list[str]:
        ids = super().ids(slots)
        return [str(self._all.index(id)) for id in ids] if self._has_lower_mask else ids

    def show(self, slots: Sequence[int]) -> None:
        if self._shown is None:  # from then on the mask is the library's
            self._shown = self._all
            self._show_all(local_ids=bool(slots) or self._whole_job_has_noset())

    def _prepare(self) -> None:
        self._show_all(local_ids=True)

    def _show_all(self, *, local_ids: bool) -> None:
        # A helper without a GPU is handed the ids of its job's other workers, so it counts as they do.
        named = {id for value in self._own.values() for id in value.split(",") if id}
        if self._has_lower_mask and (local_ids or not named <= {*self._all}):
            apply({**self._node.mask(self._all, ROCR), **self._own, ROCR: ",".join(self._all)})
        elif self._own and not self._node.pretend:
            repeated = self._node.mask(self._own[CUDA].split(",")) if {*self._own} == {CUDA} else {}
            apply({**dict.fromkeys(MASKS), **(repeated if self._node.variable == CUDA else {}), **self._own})
        else:
            # The library will narrow CUDA, which counts from zero over ROCR, and is hidden by a HIP that stays wide.
            keeps_rocr = self._node.variable == ROCR and not self._has_lower_mask
            apply(self._node.mask(self._all, ROCR if keeps_rocr else None if self._node.variable == CUDA else CUDA))

    def _whole_job_has_noset(self) -> bool:
        job_env = self._worker.core_worker.get_job_config().runtime_env_info.serialized_runtime_env
        return "_RAYRIG_NOSET" in os.environ or has_noset(json.loads(job_env or "{}").get("env_vars") or {})


def has_noset(environ: Mapping[str, str]) -> bool:
    return any(environ.get(name, "").lower() not in ("", "0", "false") for name in _NOSET_SWITCHES)
