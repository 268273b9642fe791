"""What the witnesses' answers prove. Nothing here needs Ray."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from rayrig._doctor.finding import Finding, listed
from rayrig._doctor.proof.witness import GpuTestimony, NodeTestimony

_REPORT_IT = "rayrig doctor --record machine.json  # there; please send the file with a bug report"
_SAME_EVERYWHERE = ("Python", "Ray", "rayrig", "PyTorch")


def of_nodes(nodes: Mapping[str, NodeTestimony]) -> Iterator[Finding]:
    """What several nodes found is said once."""
    hosts: dict[Finding, list[str]] = defaultdict(list)
    for name, node in nodes.items():
        for finding in node.findings:
            hosts[finding].append(name)
    for finding, names in hosts.items():
        yield replace(finding, evidence=f"On {listed(names)}: {finding.evidence}")


def of_versions(versions: Mapping[str, Mapping[str, str]]) -> Iterator[Finding]:
    for package in dict.fromkeys(package for known in versions.values() for package in known):
        hosts: dict[str, list[str]] = defaultdict(list)
        for name, known in versions.items():
            if package in known or package in _SAME_EVERYWHERE:  # a node without GPUs has no driver
                hosts[known.get(package, "missing")].append(name)
        if len(hosts) > 1:
            where = "; ".join(f"{version} on {listed(names)}" for version, names in hosts.items())
            releases = {version.partition("+")[0] for version in hosts} - {"missing"}
            yield Finding(
                id="versions-differ",
                level="error" if package in _SAME_EVERYWHERE and len(releases) > 1 else "warning",
                evidence=f"{package} differs: {where}.",
                consequence="Objects and collectives pass between the nodes, and fail or hang where these disagree.",
                fix="rayrig doctor --cluster --python /shared/venv/bin/python  # one environment, or --wrap one image",
            )


def of_gpus(held: Sequence[tuple[str, str, GpuTestimony]]) -> Iterator[Finding]:
    """Each testimony comes with its node's name and its host's: several nodes can divide one host."""
    errors: dict[str, dict[str, None]] = defaultdict(dict)
    for name, _, gpu in held:
        if gpu.error:
            errors[gpu.error][name] = None
    for error, names in errors.items():
        yield Finding(
            id="runtime-fails",
            level="error",
            evidence=f"On {listed(names)}: {error}.",
            consequence="No program can use those GPUs, and nothing is proved about them.",
            fix="export ROCM_PATH=/opt/rocm  # or wherever ROCm is; `rayrig doctor` there says more"
            if "hip" in error
            else "rayrig doctor  # there",
        )
    asked = [(name, host, gpu) for name, host, gpu in held if gpu.seen is not None]
    if wrong := [(name, gpu) for name, _, gpu in asked if not is_right(gpu)]:
        cases = (
            f"on {name} Ray assigned {listed(gpu.assigned) or 'none'} "
            f"and the runtime shows {listed(gpu.seen or ()) or 'none'}"
            for name, gpu in wrong
        )
        yield Finding(
            id="wrong-gpu",
            level="error",
            evidence=f"{len(wrong)} of {len(asked)} actors have the wrong GPUs: {listed(cases, 2)}.",
            consequence="Tasks would run on GPUs that are not theirs, or on none.",
            fix=_REPORT_IT,
        )
    used = Counter(
        (host, key) for _, host, gpu in asked for key in (gpu.assigned if gpu.sees_whole_node else gpu.seen or ())
    )
    if shared := [f"{key} on {host}" for (host, key), actors in used.items() if actors > 1]:
        yield Finding(
            id="gpu-shared",
            level="error",
            evidence=f"Several actors, each with a whole GPU of its own, have {listed(shared)}.",
            consequence="Tasks would share those GPUs while others stand idle.",
            fix=_REPORT_IT,
        )


def is_right(gpu: GpuTestimony) -> bool:
    seen = gpu.seen or []
    return len(gpu.assigned) == 1 and (gpu.assigned[0] in seen if gpu.sees_whole_node else seen == gpu.assigned)
