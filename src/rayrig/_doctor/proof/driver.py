"""The proof's Ray program: it places the witnesses, and hears each of them by a deadline."""

import contextlib
import logging
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayrig._base.host.network import has_slingshot, with_port
from rayrig._base.say import progress
from rayrig._base.units import MIB, count, format_size
from rayrig._doctor.finding import Diagnosis, Finding, diagnosis, listed
from rayrig._doctor.proof import judging, speeds, transports
from rayrig._doctor.proof.witness import GpuTestimony, NodeTestimony, Witness

_MOST_PEERS = 32
_LOAD_BYTES = 32 * MIB
_STRAGGLE_SECONDS = 10
_OTHER_NETWORK = "rayrig doctor --cluster --interface NAME  # one that joins all nodes; `ip -br address` lists them"


@dataclass
class _Node:
    about: dict[str, Any]  # as Ray lists it
    name: str
    witness: Any = None
    testimony: NodeTestimony | None = None
    holders: list[Any] = field(default_factory=list)

    @property
    def address(self) -> str:
        return str(self.about["NodeManagerAddress"])

    def place(self, gpus: int) -> Any:
        here = NodeAffinitySchedulingStrategy(self.about["NodeID"], soft=False)
        return ray.remote(Witness).options(num_cpus=0, num_gpus=gpus, scheduling_strategy=here).remote()


def prove(seconds: float, ports: tuple[int, int] | None) -> Diagnosis:
    """Each step may take `seconds`."""
    # Ray announces a worker's death on stdout, which is our report's.
    with contextlib.redirect_stdout(sys.stderr), ray.init(logging_level=logging.ERROR, log_to_driver=False):
        return _Proof(seconds, ports).run()


class _Proof:
    def __init__(self, seconds: float, ports: tuple[int, int] | None) -> None:
        self._seconds, self._ports = seconds, ports
        self._facts: list[str] = []
        self._findings: list[Finding] = []
        self._unchecked: list[str] = []
        self._nodes: list[_Node] = []
        self._versions: dict[str, dict[str, str]] = {}
        seen: Counter[str] = Counter()
        for about in sorted(ray.nodes(), key=lambda about: about["NodeManagerHostname"]):
            if about["Alive"]:
                seen[host := about["NodeManagerHostname"]] += 1
                self._nodes.append(_Node(about, host if seen[host] == 1 else f"{host}#{seen[host]}"))

    def run(self) -> Diagnosis:
        self._hear_nodes()
        has_real_gpus = self._hear_gpus()
        self._compare_versions()
        self._multiply(has_real_gpus)
        if self._dial_each_other():
            self._transfer()
            self._all_reduce(has_real_gpus)
        return diagnosis(self._facts, self._findings, self._unchecked)

    def _hear_nodes(self) -> None:
        progress("starting an actor on each node")
        for node in self._nodes:
            node.witness = node.place(gpus=0)
        answers = self._answers("An actor", [(node, node.witness.describe_node.remote()) for node in self._nodes])
        for node, testimony in answers:
            node.testimony = testimony
            self._versions[node.name] = dict(testimony.versions)
            self._unchecked += [f"on {node.name}, {text}" for text in testimony.unchecked]
        self._facts.append(f"An actor ran on {len(answers)} of {count(len(self._nodes), 'node')}.")
        self._findings += judging.of_nodes({node.name: testimony for node, testimony in answers})
        self._findings += speeds.judge_ports({node.name: testimony.ports for node, testimony in answers})
        self._nodes = [node for node, _ in answers]

    def _hear_gpus(self) -> bool:
        """Whether all are real and right."""
        progress("holding each GPU")
        for node in self._nodes:
            node.holders = [node.place(gpus=1) for _ in range(int(node.about["Resources"].get("GPU", 0)))]
        calls = [(node, holder.describe_gpu.remote()) for node in self._nodes for holder in node.holders]
        answers: list[tuple[_Node, GpuTestimony]] = self._answers("An actor with a GPU", calls)
        findings = list(
            judging.of_gpus(
                [(node.name, f"{node.about['NodeManagerHostname']} ({node.address})", gpu) for node, gpu in answers]
            )
        )
        self._findings += findings
        for node, gpu in answers:
            self._versions[node.name] |= {"The GPU runtime": gpu.runtime} if gpu.runtime else {}
        right = sum(gpu.seen is not None and judging.is_right(gpu) for _, gpu in answers)
        if unasked := sum(gpu.seen is None and not gpu.error for _, gpu in answers):
            self._unchecked.append(f"which devices {count(unasked, 'GPU')} are: pretend ones have no runtime to ask")
        if right:
            distinct = "" if findings else ", and no two are the same"
            self._facts.append(
                f"For {right} of {count(len(calls), 'GPU')} the runtime shows the one assigned{distinct}."
            )
        elif not calls:
            self._facts.append("The cluster has no GPU.")
        return bool(calls) and right == len(calls) and not findings

    def _compare_versions(self) -> None:
        findings = list(judging.of_versions(self._versions))
        self._findings += findings
        if self._versions and not findings:
            merged = {name: version for known in self._versions.values() for name, version in known.items()}
            shown = (version if "runtime" in name else f"{name} {version}" for name, version in merged.items())
            self._facts.append(f"All have {', '.join(shown)}.")

    def _multiply(self, has_real_gpus: bool) -> None:
        has_torch = all("PyTorch" in known for known in self._versions.values())
        on_gpus = has_real_gpus and has_torch and self._torch_has_gpus()
        actors = [(node, it) for node in self._nodes for it in (node.holders if on_gpus else [node.witness])]
        if len(actors) < 2:
            return
        progress("timing a matrix product")
        answers = self._answers("A matrix product", [(node, it.multiply.remote(on_gpus)) for node, it in actors])
        seen = Counter[str]()
        rates: dict[str, tuple[str, float]] = {}
        for node, rate in answers:
            seen[node.name] += 1
            rates |= {f"GPU {seen[node.name] - 1} of {node.name}" if on_gpus else node.name: rate} if rate else {}
        self._findings += (findings := list(speeds.judge_products(rates)))
        if not rates:
            self._unchecked.append("the nodes' speed, which needs NumPy or PyTorch")
        elif not findings:
            self._facts.append(f"No {'GPU' if on_gpus else 'node'} is far behind the others in a matrix product.")

    def _transfer(self) -> None:
        """With two nodes there is one link, and nothing to compare it with."""
        if len(self._nodes) < 3:
            return
        progress("timing transfers between nodes")
        size = int(min(_LOAD_BYTES, *(it.about["Resources"].get("object_store_memory", 0) / 8 for it in self._nodes)))
        transfers: dict[tuple[str, str], float] = {}
        for _ in range(2):  # one that seems slow gets a second chance
            for pairs in speeds.rounds(self._nodes):
                sources = {target.name: source.name for source, target in pairs}
                calls = [(to, to.witness.fetch.remote(source.witness.make_a_load.remote(size))) for source, to in pairs]
                for target, speed in self._answers("A transfer", calls):
                    pair = sources[target.name], target.name
                    transfers[pair] = max(speed, transfers.get(pair, 0))
            if not (findings := list(speeds.judge_links(links := speeds.of_each_link(transfers)))):
                break
        self._findings += findings
        if links:
            slowest, fastest = (format_size(int(pick(links.values()))) for pick in (min, max))
            self._facts.append(f"Ray moves objects between the nodes at {slowest}/s to {fastest}/s.")

    def _dial_each_other(self) -> bool:
        """In a large cluster each node dials the next few, so that every one is tried from both sides."""
        nodes = self._nodes
        if len(nodes) < 2:
            return True
        progress("dialling from node to node")
        peers = {node.name: (nodes[at + 1 :] + nodes[:at])[:_MOST_PEERS] for at, node in enumerate(nodes)}
        calls = [
            (
                node,
                node.witness.dial.remote(
                    [(peer.address, peer.about["ObjectManagerPort"]) for peer in peers[node.name]]
                ),
            )
            for node in nodes
        ]
        answers = self._answers("An actor", calls)
        failures = [
            f"{node.name} cannot reach {peer.name} at {peer.address}:{peer.about['ObjectManagerPort']} ({error})"
            for node, errors in answers
            for peer, error in zip(peers[node.name], errors, strict=True)
            if error
        ]
        if failures:
            self._unchecked.append("the all-reduce, since it needs the nodes to reach each other")
            self._findings.append(
                Finding(
                    id="unreachable",
                    level="error",
                    evidence=f"{listed(failures, 3)}.",
                    consequence="A task that needs an object from such a node waits for ever.",
                    fix="rayrig doctor --cluster --interface NAME --ports 20000-20999  # ones that are open",
                )
            )
        elif len(answers) == len(nodes):
            self._facts.append(
                f"Each node reaches {'every other' if len(nodes) <= _MOST_PEERS + 1 else 'the next 32'}."
            )
        return not failures

    def _all_reduce(self, has_real_gpus: bool) -> None:
        releases = {known.get("PyTorch", "").partition("+")[0] for known in self._versions.values()}
        if "" in releases or len(releases) != 1:
            self._unchecked.append("the all-reduce, which needs one PyTorch on every node")
            return
        progress("running an all-reduce")
        ranks = [(node, holder) for node in self._nodes for holder in node.holders]
        backend = "nccl" if has_real_gpus and self._torch_has_gpus() else "gloo"
        if backend == "gloo":
            ranks = [(node, node.witness) for node in self._nodes]
            ranks += [(ranks[0][0], ranks[0][0].place(gpus=0))] if len(ranks) == 1 else []
            self._unchecked += ["an all-reduce on the GPUs, which PyTorch cannot use here"] if has_real_gpus else []
        for first, port in self._answers("An actor", [(ranks[0][0], ranks[0][1].free_port.remote(self._ports))]):
            address = with_port(first.address, port)
            calls = [
                (node, actor.all_reduce.remote(backend, address, rank, len(ranks), self._seconds / 2))
                for rank, (node, actor) in enumerate(ranks)
            ]
            self._judge_sums(backend, calls)

    def _torch_has_gpus(self) -> bool:
        calls = [(node, node.holders[0].has_torch_gpu.remote()) for node in self._nodes if node.holders]
        return [can for _, can in self._answers("`import torch`", calls)] == [True] * len(calls)

    def _judge_sums(self, backend: str, calls: Sequence[tuple[_Node, Any]]) -> None:
        # Ranks finish together, unless one has failed and the rest wait for it.
        has_begun = ray.wait([reference for _, reference in calls], timeout=self._seconds)[0]
        sums, failures = self._collect(calls, _STRAGGLE_SECONDS if has_begun else 0)
        expected = len(calls) * (len(calls) + 1) / 2
        failures += [(node, f"the sum is {it:g}, not {expected:g}") for node, (it, _) in sums if it != expected]
        what = (
            f"An all-reduce over {count(len(calls), 'GPU')}"
            if backend == "nccl"
            else f"A Gloo all-reduce over {len(calls)} CPU ranks"
        )
        if not failures:
            used = sorted({name for _, (_, names) in sums for name in names})
            self._facts += [f"{what} gives the right sum.", f"Its transport: {', '.join(used) or 'not in the log'}."]
            self._findings += transports.judge(backend, used, is_on_slingshot=has_slingshot())
            return
        self._findings.append(
            Finding(
                id="all-reduce",
                level="error",
                evidence=f"{what} fails {_where_and_why(failures)}",
                consequence="Distributed training would fail or hang in the same way.",
                fix=_OTHER_NETWORK,
            )
        )

    def _answers(self, who: str, calls: Sequence[tuple[_Node, Any]]) -> list[tuple[_Node, Any]]:
        answers, failures = self._collect(calls, self._seconds)
        if failures:
            self._findings.append(
                Finding(
                    id="actor-fails",
                    level="error",
                    evidence=f"{who} fails {_where_and_why(failures)}",
                    consequence="A job's own workers would too, unless other work is holding what these asked for.",
                    fix="rayrig doctor  # there; the logs that are named below say more",
                )
            )
        return answers

    def _collect(
        self, calls: Sequence[tuple[_Node, Any]], seconds: float
    ) -> tuple[list[tuple[_Node, Any]], list[tuple[_Node, str]]]:
        references = [reference for _, reference in calls]
        ready = set(ray.wait(references, num_returns=len(calls), timeout=seconds)[0]) if calls else set()
        answers, failures, late = [], [], []
        for node, reference in calls:
            try:
                answers.append((node, ray.get(reference, timeout=self._seconds if reference in ready else 0.001)))
            except ray.exceptions.GetTimeoutError:
                late.append((node, "no answer in time"))
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None)
                text = f"{type(cause).__name__}: {cause}" if isinstance(cause, Exception) else str(error)
                failures.append((node, " ".join(text.split())[:300]))
        return answers, failures + late


def _where_and_why(failures: Sequence[tuple[_Node, str]]) -> str:
    return f"on {listed(dict.fromkeys(node.name for node, _ in failures))}: {failures[0][1]}"
