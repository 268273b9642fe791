import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrig import RayrigError
from rayrig._agent.node.sizing import size_node, unseen_memory_limit
from rayrig._agent.policy import shares
from rayrig._base.host import limits
from rayrig._base.host.limits import Limits
from rayrig._base.model.placement import Grant, Placement
from rayrig._base.model.ray_config import NodeSize
from rayrig._base.settings import Settings
from rayrig._base.units import GIB, MIB
from rayrig._providers import slurm
from rayrig._transport.tcp.messages import Join

HOST = Limits(cpus=8, memory=100 * GIB, shared_memory=50 * GIB)
V1 = {
    "proc/self/cgroup": "3:cpu,cpuacct:/job/step\n2:memory:/job/step\n",
    "proc/self/mountinfo": "1 1 0:1 / /cpu rw - cgroup x rw,cpu,cpuacct\n2 1 0:2 /job /mem rw - cgroup x rw,memory\n",
    "cpu/job/cpu.cfs_quota_us": "350000",
    "cpu/job/cpu.cfs_period_us": "100000",
    "cpu/job/step/cpu.cfs_quota_us": "-1",
    "cpu/job/step/cpu.cfs_period_us": "100000",
    "mem/memory.limit_in_bytes": str(GIB),
    "mem/step/memory.limit_in_bytes": str(1 << 62),
}
V2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "proc/self/mountinfo": "1 1 0:1 / /cg rw shared:4 - cgroup2 cgroup2 rw\n",
    "cg/job/cpu.max": "350000 100000",
    "cg/job/step/cpu.max": "max 100000",
    "cg/job/memory.max": "max",
    "cg/job/step/memory.max": str(GIB),
}


@pytest.mark.parametrize("files", [V1, V2], ids=["v1", "v2"])
@pytest.mark.parametrize(("cores", "cpus"), [(64, 3), (2, 2)])
def test_the_tightest_of_affinity_and_nested_cgroups(tmp_path, monkeypatch, files, cores, cpus):
    monkeypatch.setattr(limits, "allowed_cores", lambda: frozenset(range(cores)))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = limits.read_limits(tmp_path)
    assert (found.cpus, found.memory) == (cpus, GIB)
    assert limits.inner_memory_cgroup(tmp_path) == (tmp_path / ("mem" if files is V1 else "cg/job/step"), GIB)


@pytest.mark.parametrize(
    "files",
    [
        {"memory.current": "900", "memory.stat": "anon 500\ninactive_file 300\nactive_file 50\n"},
        {"memory.usage_in_bytes": "900", "memory.stat": "inactive_file 1\ntotal_inactive_file 350\n"},
    ],
)
def test_cached_files_are_not_memory_in_use(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert limits.memory_in_use(tmp_path) == 550


@pytest.mark.parametrize(
    ("line", "counted_as"),
    [
        ("JobAcctGatherParams=OverMemoryKill", "rss"),
        ("jobacctgatherparams = UsePss,overmemorykill\r", "pss"),
        ("#JobAcctGatherParams=OverMemoryKill", None),
        ("JobAcctGatherParams=UsePss", None),
    ],
)
def test_how_slurm_counts_memory_is_read_from_its_files(tmp_path, line, counted_as):
    (tmp_path / "slurm.conf").write_text("ClusterName=a\nInclude more.conf\nInclude slurm.conf\n")
    (tmp_path / "more.conf").write_text(f"{line}\n")
    environ = {"SLURM_CPUS_ON_NODE": "1", "SLURM_CONF": str(tmp_path / "slurm.conf")}
    assert slurm.grant(environ).memory_counted_as == counted_as


def test_a_programs_sizes_and_rays_variables():
    def size(asked, **environ):
        return size_node(Settings(), Placement(), HOST, (), 1, asked, environ).size

    assert size({"num_cpus": 500, "_memory": GIB, "object_store_memory": 2 * GIB}) == NodeSize(
        cpus=500, memory=3 * GIB, object_store=2 * GIB
    )
    assert size({}, RAY_DEFAULT_OBJECT_STORE_MEMORY_PROPORTION="0.1").object_store == 10 * GIB
    with pytest.raises(RayrigError, match="RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES is 'lots'"):
        size({}, RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES="lots")


@pytest.mark.parametrize(
    ("settings", "grant", "of", "expected"),
    [
        (Settings(), Grant(), 1, (8, 100, 30)),
        (Settings(), Grant(), 2, (4, 50, 15)),
        (Settings(), Grant(cpus=56, memory=10 * GIB), 1, (56, 10, 3)),
        (Settings(cpus=0, memory=4 * GIB, object_store=GIB), Grant(cpus=56), 2, (0, 4, 1)),
    ],
)
def test_flags_win_over_the_grant_and_that_over_the_host(settings, grant, of, expected):
    size, warnings = size_node(settings, Placement(grant=grant), HOST, (), of)
    assert ((size.cpus, size.memory // GIB, size.object_store // GIB), warnings) == (expected, [])


@pytest.mark.parametrize(("shared", "store", "said"), [(2 * GIB, 1945, "gets 1.9 GiB"), (64 * MIB, 2048, "on disk")])
def test_a_small_dev_shm(shared, store, said):
    host = Limits(cpus=8, memory=100 * GIB, shared_memory=shared)
    size, (warning,) = size_node(Settings(), Placement(provider="azureml"), host, (), 1)
    assert size.object_store // MIB == store
    assert said in warning
    assert "shm_size" in warning


gpu_sets = st.lists(st.sampled_from("abcdef"), unique=True).map(tuple)


@given(st.lists(st.tuples(st.sampled_from("xy"), gpu_sets, gpu_sets), min_size=1, max_size=6))
def test_ranks_use_each_gpu_once_and_only_where_they_reach_it(ranks):
    joins = [Join(host=host, machine=host, gpus=own, reachable=own + more) for host, own, more in ranks]
    assigned = shares.assign(joins, divide=False)
    given = [(join.host, gpu) for join, share in zip(joins, assigned, strict=True) if share for gpu in share.gpus]
    assert sorted(given) == sorted({(join.host, gpu) for join in joins for gpu in join.gpus})
    assert all(set(share.gpus) <= set(join.reachable) for join, share in zip(joins, assigned, strict=True) if share)
    assert assigned[0]


@given(gpu_sets, st.integers(1, 8))
def test_a_machine_is_divided_evenly_and_in_runs(gpus, nodes):
    parts = [share.gpus for share in shares.assign([Join(host="x", machine="x", gpus=gpus)] * nodes, divide=True)]
    assert sum(parts, ()) == gpus
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_dividing_more_gpus_than_there_are():
    with pytest.raises(RayrigError, match="3 nodes of 2 GPUs need 6, and there are 4"):
        shares.assign([Join(host="x", machine="x", gpus=tuple("abcd"))] * 3, divide=True, gpus_each=2)


def test_memory_is_judged_by_the_grant_where_other_jobs_have_the_rest(monkeypatch):
    monkeypatch.setattr("rayrig._agent.node.sizing.inner_memory_cgroup", lambda: None)
    limit = unseen_memory_limit(Grant(memory=10 * GIB), HOST, {})
    assert (limit.size, limit.is_enforced) == (10 * GIB, False)
    assert unseen_memory_limit(Grant(memory=99 * GIB), HOST, {}) is None
