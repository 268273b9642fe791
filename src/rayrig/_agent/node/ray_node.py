"""This host's part in a cluster, the same for the head and the workers."""

import asyncio
import math
import os
import shutil
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from rayrig._agent.node import checkup, sizing, stacks
from rayrig._agent.node.inspection import Inspection
from rayrig._agent.node.kernels import Kernels
from rayrig._agent.node.ray_process import RayProcess
from rayrig._agent.node.run_files import RunFiles
from rayrig._agent.node.sampler import Sampler
from rayrig._agent.node.shortages import Shortages
from rayrig._agent.process.agent import Agent
from rayrig._base.environ import Changes, changed
from rayrig._base.errors import RayrigError
from rayrig._base.host import limits, origin
from rayrig._base.host.network import host_of
from rayrig._base.host.steady import steady_time
from rayrig._base.host.threads import in_thread
from rayrig._base.log import passed_over
from rayrig._base.model.failure import ClusterError, Failure
from rayrig._base.model.gpu import Gpu
from rayrig._base.model.node import NodeSpec, NodeUp
from rayrig._base.model.ray_config import NodeSize, RayConfig
from rayrig._base.model.status import NodeStatus
from rayrig._base.settings.fields import NOTIFY
from rayrig._base.text import storable
from rayrig._base.units import count
from rayrig._gpus.narrowing import Narrowed
from rayrig._gpus.products import type_names
from rayrig._providers import allocation, slurm
from rayrig._ray import environment, interpreter
from rayrig._ray.hooks import this_node
from rayrig._ray.hooks.job import JOB_SERVER
from rayrig._ray.hooks.this_node import MASKS, PROGRAM
from rayrig._transport.tcp.messages import (
    Check,
    Checked,
    FilesKept,
    HealthCheck,
    HoldingJob,
    Join,
    Message,
    Report,
    Resetting,
    Share,
    Stacks,
    Trouble,
    Up,
)

_MOST_WORKERS_STARTING = 16  # Ray would start one for each CPU at once, which can exhaust a large node's threads
_REGAIN_SECONDS = 15
_LOOK_SECONDS = 4  # for those signs of progress that are dear to look for
ATTEMPT, RUN = "RAYRIG_ATTEMPT", "RAYRIG_RUN"


class Node:
    """Runs Ray on this host's share of the cluster, and knows the variables that programs need to use it."""

    def __init__(self, agent: Agent) -> None:
        spec = agent.spec
        self._agent, self._spec, self._settings = agent, spec, agent.settings
        if spec.placement.grant.unbind:
            limits.widen_cores(frozenset(range(os.cpu_count() or 1)))
        self.changes: Changes = {**allocation.without_ranks(os.environ), **spec.environ, **spec.settings.env}
        origin.check(changed(os.environ, self.changes))
        self.changes |= dict.fromkeys((origin.VARIABLE, NOTIFY))
        self.inherited = changed(os.environ, self.changes)
        self.python = interpreter.chosen(self._settings, self.inherited)
        is_users_path = spec.placement.provider not in ("ssh", "azureml") and not spec.settings.requirements
        os.environ["PATH"] = interpreter.on_the_path(self.python, self.inherited, agent.scratch, is_users=is_users_path)
        self.changes |= {"PATH": os.environ["PATH"]} if "PATH" in self.changes else {}
        self.changes |= environment.for_import(
            self.inherited,
            agent.scratch,
            self.python,
            nodes=max(spec.placement.size, self._settings.max_nodes or 0),
            loopback=spec.placement.loopback,
        )
        self.changes |= environment.for_hearing_silence(self.inherited, self._settings.stall)
        is_in_a_job = bool(spec.placement.job_id)
        for_workers = environment.for_workers_alone(self.inherited, self._settings, is_in_a_job=is_in_a_job)
        self._for_ray = changed(os.environ, {**self.changes, **for_workers, PROGRAM: None})
        self.ray = RayProcess(agent, self.python.path, self._for_ray)
        self.ray.on_down = self._on_down
        self._inspection = Inspection(spec, self.inherited, self.python)
        self._files, self._keeping = RunFiles(spec, agent.host, agent.scratch), asyncio.Lock()
        self.ray_python = self.python  # until a program wants Ray from another
        self.config = RayConfig()
        self.keeps_its_claims = False
        self.has_started = False  # or has tried to, so that there may be logs
        self.remark: Callable[[str], None] = agent.console.say
        self._shortages: Shortages | None = None
        self.on_ray_down: Callable[[Failure], None] = agent.fail
        self._up: NodeUp | None = None
        self._sampler: Sampler | None = None
        self.kernels = Kernels(agent, self.inherited)
        self._watching: asyncio.Task[None] | None = None

    @property
    def masks(self) -> Changes:
        """Those of a driver here."""
        return {name: self.changes[name] for name in (*MASKS, this_node.REPEATED) if name in self.changes}

    @property
    def has_tokens(self) -> bool:
        return self.ray_python.ray_release >= environment.FIRST_RAY_WITH_TOKENS

    @property
    def encryption(self) -> Changes:
        """What a driver needs to know of it."""
        return environment.for_encryption(self.inherited, self._agent.scratch, self.ray_python)

    def for_ray_jobs(self, of_the_command: dict[str, str]) -> dict[str, str]:
        """The variables of a client of Ray as that runs now, which a program may have had restarted."""
        environ = changed(of_the_command, self.config.environ | self.encryption)
        return environ | {"PYTHONPATH": this_node.with_boot(environ.get("PYTHONPATH"))}

    def introduce(self) -> Join:
        return replace(self._inspection.introduce(self._agent.host), held_by=self._holding_job())

    def narrowed(self, masks: Changes) -> Narrowed:
        return self._inspection.narrowed(self._gpus(), masks)

    async def regain(self, masks: Changes) -> None:
        """A run that started with ours may hold all GPUs, until its own `ray.init()` shows which it wants."""
        deadline = time.monotonic() + _REGAIN_SECONDS
        while (held := self._inspection.regain(masks)) and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        if held and not self.narrowed(masks).gpus:
            raise RayrigError(f"{held}. To share them, export the mask before `rayrig run`.")

    def prepare_for(self, config: RayConfig) -> None:
        """End this node's Ray, and import it anew while the head starts."""
        environ = changed(self._for_ray, config.environ)
        environ["PYTHONPATH"] = this_node.with_boot(environ.get("PYTHONPATH"))
        python = interpreter.at(config.python, environ) if config.python else self.python
        if self._watching:
            self._watching.cancel()
        self.config = replace(config, masks={}) if self._spec.role == "driver" else config
        if self._spec.joins and not self._spec.only_for:  # its user has given it a size of its own
            self.config = replace(self.config, sizes={}, resources={})
        self.ray_python = python
        self.ray.relaunch(python.path, changed(environ, self.encryption))

    async def check(self, order: Check, tell: Callable[[Message], None]) -> Checked:
        if self._up:
            self._agent.children.kill_strays()
        await checkup.outlast_a_reset(self._inspection.is_locked_out, lambda: tell(Resetting()))
        return await checkup.answer(self._inspection, order, has_run=bool(self._up))

    async def answer_health_check(self, tell: Callable[[Message], None]) -> HealthCheck:
        """A reset aborts every program on the node. Whether it has done damage shows at the next preflight."""
        if await checkup.is_so(self._inspection.is_locked_out):
            tell(Trouble(self._agent.failure("the driver is resetting its GPUs"), fatal=False))
            return HealthCheck()
        return HealthCheck(await checkup.damage(self._inspection))

    async def stacks(self) -> Stacks:
        ranks = {it.pid: it.rank for it in self._sampler.ranks if it.is_at_work} if self._sampler else {}
        return Stacks(await stacks.take(self._agent, self.python.path, ranks))

    def tell_of_shortages(self) -> None:
        """Name what this host is short of, since something has failed."""
        for text in self._shortages.news(after_a_failure=True) if self._shortages else ():
            self.remark(text)

    def stand_by(self) -> None:
        if self._watching:
            self._watching.cancel()
        self.ray.kill()

    async def keep_files(self, tell: Callable[[FilesKept], None]) -> None:
        """End this node's Ray, and move what the program has left to where it lasts."""
        self.stand_by()
        self.kernels.begin_last_save()
        async with self._keeping:
            with passed_over(OSError, RayrigError):  # the move will meet it too
                copy, place = await in_thread(self._files.written_copy), await in_thread(self._files.prepare)
                if not place:  # the head goes on once it has our last word
                    await self.kernels.saved()
                tell(FilesKept(place and storable(place), copy=copy))
                if not place:
                    return None
            trouble = await in_thread(self._files.move)
            await self.kernels.saved()
            return tell(FilesKept(trouble=trouble and storable(trouble)))

    async def start(
        self,
        share: Share,
        *,
        cluster: str,
        run: str,
        token: str,
        address: str,
        head: str | None,
        dashboard_ports: tuple[int, int],
        attempt: int,
    ) -> tuple[Up, NodeUp]:
        """`head` is the Ray address to join. Afterwards `changes` has all that a driver needs here."""
        agent, settings, inspection = self._agent, self._settings, self._inspection
        if {*share.cores} - limits.allowed_cores():  # those of the other ranks on this host
            limits.widen_cores(frozenset(share.cores))
        if share.grant:
            self._spec = replace(self._spec, placement=replace(self._spec.placement, grant=share.grant))
        self._share, self._limits = share, limits.read_limits()
        gpus = self._gpus()
        self.launched = self._sized(RayConfig(), gpus).size
        narrowed = self._narrowed_to(self.config, is_only_user=not self.keeps_its_claims, is_head=head is None)
        size, warnings = self._sized(self.config, narrowed.gpus)
        self.has_started = True
        self._token = token
        environment.write_credentials(agent.scratch, token, self.ray_python, address)
        self._files.begin(run)
        shutil.rmtree(agent.scratch / "ranks", ignore_errors=True)  # an earlier attempt's
        for folder in ("holders", "workers", "stacks", "ranks"):
            (agent.scratch / folder).mkdir(exist_ok=True)
        memory_limit = sizing.unseen_memory_limit(
            self._spec.placement.grant, self._limits, changed(self.inherited, self.config.environ)
        )
        self._this = environment.this_node_of(
            settings, cluster, agent.scratch, address, inspection.real_vendor
        )._replace(dashboard_ports=dashboard_ports, guards_memory=bool(memory_limit))
        self._head_address = host_of(head) if head else address
        for_node = self._variables(self._this, size.gpus) | {ATTEMPT: str(attempt), RUN: run}
        for_node |= await self.kernels.open(size.gpus, self.ray_python)
        look_every = (
            min(_LOOK_SECONDS, (settings.stall or math.inf) / 4) if settings.stall or settings.restarts else None
        )
        may_detect = share.of == 1 and not self._spec.joins and settings.gpus is None
        earlier, gpu_count = self._up, min(len(size.gpus), self.config.sizes.get("num_gpus", len(size.gpus)))
        node_spec = NodeSpec(
            address=address,
            head=head,
            cpus=size.cpus,
            gpus=None if may_detect and not (inspection.real_vendor or gpus) else gpu_count,
            gpu_types=type_names(size.gpus),
            nvidia_model=size.gpus[0].model if type_names(size.gpus) and size.gpus[0].vendor == "nvidia" else None,
            memory=size.memory - size.object_store,
            object_store=size.object_store,
            resources={**self.config.resources, **settings.resources},
            options=self.config.options,
            cores=sorted(limits.allowed_cores()),
            temp_dir=str(agent.scratch),
            temp_parent=None if settings.temp_dir else sizing.temp_parent(self.config, self.inherited),
            program=self._spec.id if self._spec.command else None,
            environ=for_node | ({"RAY_memory_monitor_refresh_ms": "0"} if memory_limit else {}),
            ports=settings.ports,
            # The command has these already.
            gcs_port=int(earlier.ray_address.rpartition(":")[2]) if earlier and not head else None,
            client_port=(earlier and earlier.client_port) or 0 if settings.client else None,
            dashboard_port=dashboard_ports[1],
            preload=settings.preload,
            memory_limit=memory_limit,
            watch_idleness=bool(settings.idle),
            count_tasks_every=look_every,
            max_nodes=settings.max_nodes or 0 if self._spec.placement.node_provider else 0,
            one_more={**size.resources, "GPU": gpu_count, **self.config.resources, **settings.resources},
            start_concurrency=max(1, min(size.cpus, self._limits.cpus, _MOST_WORKERS_STARTING)),
        )
        self._shortages = Shortages(agent.scratch, size.object_store)
        try:
            up = self._up = await self.ray.start(node_spec)
        except ClusterError as error:
            raise ClusterError(self._explained(error.failure)) from None
        self._shortages.watch(up.raylet)
        self._watching = agent.in_background(self._watch_scratch())
        self.changes |= agent.head_step.network if agent.head_step else {}
        self.changes |= {**for_node, **environment.for_drivers(self.inherited, up.ray_address, dashboard_ports[0])}
        self._sampler = Sampler(agent.host, address, replace(size, gpus=gpus), agent.scratch, look_every)
        warnings += [narrowed.warning] if narrowed.warning and head else []  # the head's driver has heard its own
        remarks = (*inspection.remarks(size.gpus), *(f"warning: {text}" for text in warnings), *up.remarks)
        status = self._of_those_held(self._sampler.latest)
        return Up(up.node_id, head or up.ray_address, status, remarks, inspection.translates_rocr(size.gpus)), up

    async def keep_reporting(self, send: Callable[[Report], None]) -> None:
        assert self._sampler
        await self._sampler.run(lambda report: send(replace(report, status=self._of_those_held(report.status))))

    def for_own_ray(self, config: RayConfig) -> tuple[Changes, dict[str, Any]]:
        """The variables and the arguments of `ray.init` for a driver that cannot use the cluster."""
        size = self._sized(config, self._narrowed_to(config, is_only_user=False, is_head=True).gpus).size
        node = self._this._replace(dashboard_ports=(), guards_memory=False)
        types = {f"accelerator_type:{name}": 1 for name in type_names(size.gpus)}
        arguments = {
            "num_cpus": size.cpus,
            "num_gpus": len(size.gpus),
            "object_store_memory": size.object_store,
            **config.sizes,
            "resources": {**types, **config.resources, **self._settings.resources},
            **config.options,
        }
        elsewhere = dict.fromkeys(("RAY_ADDRESS", "RAY_DASHBOARD_ADDRESS", JOB_SERVER))
        python = interpreter.at(config.python, changed(self._for_ray, config.environ)) if config.python else self.python
        environment.write_credentials(self._agent.scratch, self._token, python, node.address)
        encryption = environment.for_encryption(self.inherited, self._agent.scratch, python)
        return {**self._variables(node, size.gpus), **encryption, **elsewhere}, arguments

    def _holding_job(self) -> HoldingJob | None:
        spec, placement, now = self._spec, self._spec.placement, steady_time()
        if not placement.job_id or spec.role == "driver":
            return None
        ends = [it for it in (placement.ends_at, self._settings.time and now + self._settings.time) if it]
        is_ours_to_shrink = self._settings.on != "here" or not spec.joins
        return HoldingJob(
            job=placement.job_id,
            site=placement.site,
            node=slurm.this_node(os.environ) or self._agent.host,
            launch=spec.id,
            nodes=placement.size,
            is_first=bool(placement.hosts) and not placement.rank,
            can_shrink=placement.can_shrink and is_ours_to_shrink and placement.rank is None and not placement.divided,
            seconds_left=min(ends) - now if ends else None,
        )

    def _narrowed_to(self, config: RayConfig, *, is_only_user: bool, is_head: bool) -> Narrowed:
        # A UUID names a GPU of one host, so such a mask narrows only the head.
        is_of_one_host = any("GPU-" in (it or "") or "MIG-" in (it or "") for it in config.masks.values())
        narrowed = self.narrowed(config.masks if is_head or not is_of_one_host else {})
        held = self._inspection.hold(narrowed.gpus, release_the_rest=is_only_user)
        if lost := len(narrowed.gpus) - len(held):
            self._agent.console.say(f"warning: another run of yours has taken {count(lost, 'GPU')} that we had let go")
        return narrowed._replace(gpus=held)

    def _gpus(self) -> tuple[Gpu, ...]:
        return () if self._spec.role == "driver" else self._inspection.gpus_of(self._share)

    def _variables(self, node: this_node.ThisNode, gpus: tuple[Gpu, ...]) -> Changes:
        environ = changed(self.inherited, self.config.environ)
        return environment.for_node(environ, self._settings, node, gpus, self._head_address)

    def _of_those_held(self, status: NodeStatus) -> NodeStatus:
        uses = zip(self.launched.gpus, status.gpus, strict=True)
        return replace(status, gpus=tuple(use for gpu, use in uses if self._inspection.holds(gpu)))

    async def _watch_scratch(self) -> None:
        """Without its sockets, Ray neither starts a worker nor says why."""
        scratch = self._agent.scratch
        needed = [environment.token_file(scratch), *environment.sockets_in(scratch)]
        while await in_thread(lambda: all(map(os.path.exists, needed))):
            for text in await in_thread(self._shortages.news) if self._shortages else ():
                self.remark(text)
            await asyncio.sleep(1)
        self._on_emptied()

    def _explained(self, failure: Failure) -> Failure:
        causes = self._shortages.news(after_a_failure=True) if self._shortages else []
        return replace(failure, remedy="\n".join(f"The likely cause: {it}." for it in causes)) if causes else failure

    def _on_down(self, failure: Failure) -> None:
        """A daemon may be the first to miss its files."""
        has_its_files = environment.token_file(self._agent.scratch).exists()
        self.on_ray_down(self._explained(failure)) if has_its_files else self._on_emptied()

    def _on_emptied(self) -> None:
        cause = f"something has emptied the temp folder {self._agent.scratch}, which holds Ray's sockets"
        self._agent.fail(self._agent.failure(cause, "Name one that is left alone with --temp-dir."), "failed")

    def _sized(self, config: RayConfig, gpus: tuple[Gpu, ...]) -> sizing.Sized:
        if self._spec.role == "driver":
            store = max(sizing.SMALLEST_STORE, min(self._limits.memory // 10, sizing.STORE_ON_DISK))
            return sizing.Sized(NodeSize(cpus=0, memory=store, object_store=store), [])
        environ = changed(self.inherited, config.environ)
        return sizing.size_node(
            self._settings, self._spec.placement, self._limits, gpus, self._share.of, config.sizes, environ
        )
