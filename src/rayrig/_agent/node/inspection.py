"""What an agent learns about its host before it meets the others."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rayrig._base.environ import Changes
from rayrig._base.errors import RayrigError
from rayrig._base.host import limits
from rayrig._base.host.network import machine_id
from rayrig._base.model.gpu import CUDA, MASK_VARIABLES, ROCR, Gpu, Inventory, Vendor
from rayrig._base.settings import Settings
from rayrig._base.units import count, listed
from rayrig._gpus import amd, health, meters, torch_build
from rayrig._gpus.claims import Claims, idle_first
from rayrig._gpus.inventory import in_slot_order, system_root, take_inventory
from rayrig._gpus.narrowing import Narrowed, narrow
from rayrig._ray import environment
from rayrig._ray.interpreter import Python
from rayrig._run.agent_spec import AgentSpec
from rayrig._transport.tcp.messages import Baseline, Join, Share


class Findings(NamedTuple):
    """What the preflight has found on this node's GPUs."""

    faults: tuple[str, ...]
    is_memory_held: bool  # the one fault that may pass in a moment
    gpus: tuple[Gpu, ...]  # those that are there
    baseline: Baseline
    has_lost_gpus: bool


class Inspection:
    """This host's GPUs and versions: what it tells the head of them, which it holds, and whether they are sound."""

    def __init__(self, spec: AgentSpec, environ: Mapping[str, str], python: Python) -> None:
        self._spec, self._settings, self._environ = spec, spec.settings, environ
        self._python = python
        self._claims: Claims | None = None
        self._inventory = self._granted(take_inventory(self._settings, environ))
        self._unclaimed, self._regained = self._inventory.gpus, list[Gpu]()
        self._vanished = set[str]()
        self._baseline: Baseline = ()
        if self._inventory.gpus and self._must_claim():
            self._claims = Claims(spec.name, system_root(environ))
            self._inventory = self._claimed(self._inventory, self._claims)

    @property
    def real_vendor(self) -> Vendor | None:
        real = take_inventory(Settings(), self._environ) if self._settings.rehearse else self._inventory
        return real.reachable[0].vendor if real.reachable else None

    def introduce(self, host: str) -> Join:
        return Join(
            host=host,
            machine=machine_id(),
            rank=self._spec.placement.rank,
            versions=environment.versions(self._python),
            gpus=tuple(gpu.key for gpu in in_slot_order(self._inventory.gpus)),
            reachable=tuple(gpu.key for gpu in self._inventory.reachable),
            pretend=bool(self._settings.rehearse),
            cores=tuple(sorted(limits.allowed_cores())),
            added=self._spec.joins,
            driver_only=self._spec.role == "driver",
        )

    def gpus_of(self, share: Share) -> tuple[Gpu, ...]:
        keys = dict.fromkeys([*share.gpus, *(gpu.key for gpu in self._regained)])
        gpus, wanted = self._still_there(keys), self._settings.gpus
        if wanted is not None and wanted > len(gpus):
            raise RayrigError(
                f"--gpus asks for {wanted}, and this node has {count(len(gpus), 'GPU')} to give",
                "\n".join(
                    [*self._inventory.warnings, "`rayrig gpus` says why any is hidden; --rehearse gives pretend ones."]
                ),
            )
        return gpus[:wanted]

    def examine(self, share: Share) -> Findings:
        """What is wrong with its GPUs now. It may hang on a sick one."""
        self._baseline = ()  # until the end, so that a hang here is no news later
        root, present = system_root(self._environ), take_inventory(self._settings, self._environ).reachable
        self._vanished = {*share.gpus} - {gpu.key for gpu in present}
        ours = [gpu for gpu in self._inventory.reachable if gpu.key in share.gpus]
        gpus = self._still_there(share.gpus)
        granted = self._spec.placement.grant.gpus if self._spec.placement.rank is None else 0
        expected, faults = max(self._settings.gpus or 0, len(share.gpus)), []
        if missing := [health.named(gpu) for gpu in ours if gpu not in gpus]:
            faults.append(f"{listed(missing)} has gone")
        elif len(gpus) < expected or (len(present) < granted and not self._settings.rehearse):
            faults.append(f"it has {count(len(gpus), 'GPU')} of {max(expected, granted)}")
        gpus = gpus[: self._settings.gpus]
        baseline = tuple((gpu, meters.uncorrectable_errors(gpu, root)) for gpu in gpus if not gpu.pretend)
        real = [gpu for gpu, _ in baseline if self.holds(gpu)]
        if errors := health.uncorrectable_errors(real, root):
            faults.append(f"uncorrectable errors: {listed(errors.details)}")
        if occupied := health.occupied_memory(real, root):
            faults.append(f"GPU memory is still held: {listed(occupied.details)}")
        self._baseline = baseline
        return Findings(tuple(faults), bool(occupied), gpus, baseline, has_lost_gpus=bool(missing))

    def damage(self, since: Baseline = ()) -> Iterator[str]:
        """To its GPUs, since `examine` last looked, here or in an earlier agent. It may hang on a sick one."""
        since, self._baseline = self._baseline or since, ()  # it is told once
        if not (before := {gpu: errors for gpu, errors in since if self.holds(gpu)}):
            return
        present = {gpu.key for gpu in take_inventory(self._settings, self._environ).reachable}
        for gpu in before:
            if gpu.key not in present:
                yield f"{health.named(gpu)} has gone"
                continue
            earlier, now = before[gpu], meters.uncorrectable_errors(gpu, system_root(self._environ))
            if earlier is not None and now is not None and now > earlier:
                yield f"{count(now - earlier, 'uncorrectable error')} on {health.named(gpu)}"

    def is_locked_out(self) -> bool:
        """Whether the driver refuses AMD GPUs that it has let us use, which a reset explains. It may hang."""
        has_amd = any(gpu.vendor == "amd" and not gpu.pretend for gpu in self._inventory.gpus)
        return has_amd and bool(amd.refusal(system_root(self._environ)))

    def narrowed(self, share: tuple[Gpu, ...], masks: Changes) -> Narrowed:
        narrowed = narrow(share, self._inventory.reachable, self._environ, masks)
        if narrowed.warning and self._spec.placement.divided:  # the other nodes' GPUs are the run's too
            of_all = narrow(self._inventory.gpus, self._inventory.reachable, self._environ, masks)
            return of_all._replace(gpus=narrowed.gpus)
        return narrowed

    def regain(self, masks: Changes) -> str | None:
        """Take the named GPUs that only another run kept from us. Says so if it still holds some."""
        if not self._claims or self._settings.gpus is not None or self._spec.placement.size > 1:
            return None
        if not self.narrowed(self._inventory.gpus, masks).warning:
            return None
        named = self.narrowed(self._unclaimed, masks).gpus
        self._regained += [gpu for gpu in self._claims.take(named) if gpu not in self._regained]
        held = [str(gpu.index) for gpu in named if gpu not in self._claims]
        return f"your other runs ({listed(sorted(self._claims.others))}) hold GPU {listed(held)}" if held else None

    def hold(self, gpus: tuple[Gpu, ...], *, release_the_rest: bool) -> tuple[Gpu, ...]:
        """Of those that we had let go, another run may have taken some."""
        if not self._claims or self._spec.placement.divided:
            return gpus
        if release_the_rest:
            self._claims.keep_only(gpus)
        return tuple(self._claims.take(gpus))

    def holds(self, gpu: Gpu) -> bool:
        return not self._claims or gpu in self._claims

    def remarks(self, gpus: tuple[Gpu, ...]) -> Iterator[str]:
        yield from self._inventory.notices
        yield from (f"warning: {text}" for text in self._inventory.warnings)
        if gpus and not gpus[0].pretend and (text := torch_build.mismatch(self._torch(), gpus[0].vendor)):
            yield f"warning: {text}"

    def translates_rocr(self, gpus: tuple[Gpu, ...]) -> bool:
        is_amd = any(gpu.vendor == "amd" and not gpu.pretend for gpu in gpus)
        return is_amd and ROCR in self._environ and self._settings.gpu_env != "rocr"

    def _still_there(self, keys: Iterable[str]) -> tuple[Gpu, ...]:
        by_key = {gpu.key: gpu for gpu in self._inventory.reachable if gpu.key not in self._vanished}
        return in_slot_order(by_key[key] for key in keys if key in by_key)

    def _torch(self) -> torch_build.TorchBuild | None:
        return torch_build.installed(self._python.folders)

    def _must_claim(self) -> bool:
        """Whether it is left to us to keep runs apart: without a scheduler, or in a job that several may divide."""
        role, placement, wanted = self._spec.role, self._spec.placement, self._settings.gpus
        is_for_the_host = role == "head" or (role == "worker" and not placement.divided)
        takes_part_of_a_job = placement.rank is None and 0 < (wanted or 0) < len(self._inventory.gpus)
        is_unscheduled = placement.provider in ("local", "ssh")
        return is_for_the_host and not self._settings.rehearse and (is_unscheduled or takes_part_of_a_job)

    def _claimed(self, inventory: Inventory, claims: Claims) -> Inventory:
        placement, gpus = self._spec.placement, in_slot_order(inventory.gpus)
        wanted = self._settings.gpus and self._settings.gpus * (placement.size if placement.divided else 1)
        taken = claims.take(idle_first(gpus, system_root(self._environ)) if wanted else gpus, wanted)
        if len(taken) == (len(gpus) if wanted is None else wanted) or not claims.others:
            return replace(inventory, gpus=tuple(gpu for gpu in inventory.gpus if gpu in taken))
        held = f"your other runs ({listed(sorted(claims.others))}) hold {len(gpus) - len(taken)} of {len(gpus)} GPUs"
        if any(name in self._environ for name in MASK_VARIABLES.values()):
            self._claims = None  # the locks stay
            used = [*taken, *(gpu for gpu in gpus if gpu not in taken)][: wanted or None]
            warnings = (*inventory.warnings, f"{held}, which are shared, as a mask names them")
            return replace(inventory, gpus=tuple(gpu for gpu in inventory.gpus if gpu in used), warnings=warnings)
        warning = f"{held}; --gpus gives a run fewer, and a mask such as {CUDA} shares them"
        return replace(inventory, gpus=tuple(taken), warnings=(*inventory.warnings, warning))

    def _granted(self, inventory: Inventory) -> Inventory:
        """Without device cgroups a job can open GPUs that it was not given."""
        is_masked = any(name in self._environ for name in MASK_VARIABLES.values())
        most, chosen = self._spec.placement.grant.most_gpus, self._settings.gpus is not None or is_masked
        if most is not None and most < len(inventory.gpus) and not (is_masked or self._settings.rehearse):
            taken = idle_first(in_slot_order(inventory.gpus), system_root(self._environ))[:most]
            told = f"the job has {count(most, 'GPU')} here and nothing says which, so idle ones are preferred"
            warnings = (*inventory.warnings, told) if most else inventory.warnings
            return replace(inventory, gpus=tuple(gpu for gpu in inventory.gpus if gpu in taken), warnings=warnings)
        if not (self._spec.placement.grant.no_gpus and inventory.gpus) or chosen or self._settings.rehearse:
            return inventory
        notice = "the job was given no GPU, so none is used; ask the scheduler for some"
        return replace(inventory, gpus=(), notices=(notice,))
