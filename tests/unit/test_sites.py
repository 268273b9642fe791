"""What is asked of Slurm, and what is made of its variables and settings, at sites that differ."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayrig._base.settings import Settings
from rayrig._providers.slurm import conf as slurm_conf
from rayrig._providers.slurm import for_asking, parse_fields, parse_job
from rayrig._providers.slurm import scheduler as slurm
from rayrig._providers.slurm.sizes import Kind, Site, kind_of, parse_gpu_types, request
from rayrig._providers.slurm.variables import corrections, of_an_outer_node
from rayrig._run.launch import Launch
from rayrig._run.record import Route
from rayrig._transport import ssh

LUMI = """NodeName=nid005000 Arch=x86_64 CoresPerSocket=64
   CPUAlloc=0 CPUEfctv=112 CPUTot=128 CPULoad=0.01
   Gres=gpu:mi250:8(S:0),nvme:no_consume:1T
   RealMemory=500000 AllocMem=0 FreeMem=1 Sockets=1 Boards=1
   CoreSpecCount=8 MemSpecLimit=20000
   State=IDLE ThreadsPerCore=2"""
NODE = Kind("gpu", {"": 8}, 64, 1, 512_000)
SHARE = {"gpus-per-node": 2, "cpus-per-task": 16, "mem": "128000M"}


def asked(site, own="", **options):
    return {name: it for name, it in request(Settings(**{"gpus": 2, **options}), own, site).items() if it is not None}


def test_the_share_is_of_what_a_job_can_have():
    site = Site((kind_of("small-g", parse_fields(LUMI)),))
    assert asked(site) == {"gpus-per-node": 2, "cpus-per-task": 14, "threads-per-core": 1, "mem": "120000M"}


@pytest.mark.parametrize(
    ("own", "rules", "left_out"),
    [
        ("--gres=gpu:2", "", ["gpus-per-node"]),
        ("--gres=nvme:1 --mem-bind=local --constraint=a", "", []),
        ("--gres nvme:1,gpu:2 --mem-per-gpu=1G", "", ["gpus-per-node", "mem"]),
        ("-c 3", "", ["cpus-per-task"]),
        ("--exclusive", "", ["cpus-per-task"]),
        ("", "JobDefaults=DefCpuPerGPU=4", ["cpus-per-task"]),
        ("", "JobDefaults = DefCpuPerGPU=4,DefMemPerGPU=1000", ["cpus-per-task", "mem"]),
    ],
)
def test_the_users_options_and_the_sites_defaults_win(own, rules, left_out):
    assert asked(Site((NODE,), rules), own) == {name: it for name, it in SHARE.items() if name not in left_out}


@pytest.mark.parametrize("own", ["--gres=gpu:mi250:4", "--gres nvme:1,gpu:4", "--gpus-per-node=mi250:4"])
def test_gpus_that_the_user_asks_for_bring_their_share_too(own):
    site = Site((NODE._replace(gpus={"mi250": 8}),))
    assert asked(site, own, gpus=None) == {"cpus-per-task": 32, "mem": "256000M"}


def test_a_flag_beats_exported_gpus_and_an_exported_cluster_becomes_an_option(monkeypatch):
    for name, value in {"PATH": "/none", "SBATCH_GRES": "gpu:1", "SLURM_CLUSTERS": "other"}.items():
        monkeypatch.setenv(name, value)
    script = slurm.Slurm().prepare(Launch.new(Settings(on="slurm", gpus=8)), "x").describe()
    assert "--gpus-per-node=8" in script and "--clusters=other" in script
    assert "SLURM_CLUSTERS" not in for_asking("scancel", os.environ)


def test_an_salloc_in_another_job_forgets_that_jobs_node():
    outer = {"SLURMD_NODENAME": "n3", "SLURM_CPUS_ON_NODE": "1", "SLURM_STEP_ID": "0"}
    assert of_an_outer_node(outer | {"SLURM_JOB_NODELIST": "n[1-2]"}) == dict.fromkeys(outer)
    assert of_an_outer_node(outer | {"SLURM_JOB_NODELIST": "n[2-3]"}) == {}


def test_a_site_that_does_not_answer_or_has_no_gpus_to_hand_out():
    assert (asked(Site()), asked(Site(hands_out_gpus=False))) == ({"gpus-per-node": 2}, {"exclusive": ""})


gpus_of_a_node = st.fixed_dictionaries({"": st.integers(1, 16)})
kinds = st.builds(Kind, st.just("p"), gpus_of_a_node, st.integers(1, 256), st.just(1), st.integers(64, 10**7))


@given(st.lists(kinds, min_size=1, max_size=4), st.integers(1, 16), st.integers(1, 10**4))
def test_the_share_fits_every_node_that_has_the_gpus_and_the_partitions_limit(kinds, gpus, per_cpu):
    sizes = asked(Site(tuple(kinds), f"MaxMemPerCPU={per_cpu} MaxCPUsPerNode=UNLIMITED"), gpus=gpus)
    for kind in (it for it in kinds if it.gpus[""] >= gpus):
        assert 1 <= sizes["cpus-per-task"] <= kind.cores
        assert int(sizes.get("mem", "0M")[:-1]) <= min(kind.megabytes, per_cpu * sizes["cpus-per-task"])


def test_gpu_types():
    assert parse_gpu_types("gpu:a100:2(S:0,1),gpu:1g.5gb:14,shard:8,gpumem:no_consume:4") == {"a100": 2, "1g.5gb": 14}
    assert (parse_gpu_types("gpu:4"), parse_gpu_types("(null)")) == ({"": 4}, {})


@pytest.mark.parametrize(
    ("conf", "expected"),
    [
        ("", True),
        ("ClusterName=a", False),
        ("ClusterName=a\nGresTypes=gpu\nNodeName=n[1-4] CPUs=8\nNodeName=n5 Gres=gpu:8", False),
        ("ClusterName=a\nnodename=default gres=gpu:8\nNodeName=n[1-4] CPUs=8", True),
        ("ClusterName=a\nNodeName=n[1-4] CPUs=8 \\\n Gres=gpu:mi250:8", True),
        ("ClusterName=a\nGresTypes=gpu,nvme", True),
    ],
)
def test_whether_slurm_hands_out_a_nodes_gpus(conf, expected):
    assert slurm_conf.hands_out_gpus(conf, "n2") is expected


def test_variables_of_an_outer_job_go_and_those_that_ssh_lacks_come():
    job = parse_job("JobId=7 JobName=a ArrayJobId=1\n JobState=RUNNING Restarts=0 NodeList=n[1-2] MinMemoryNode=8G")
    stale = dict.fromkeys(["SLURM_ARRAY_JOB_ID", "SLURM_HET_SIZE", "SLURM_RESTART_COUNT", "SLURM_MEM_PER_CPU"], "2")
    own = {"SLURM_MEM_PER_NODE": "8192", "SLURM_JOB_NODELIST": "n[1-2]"}
    assert corrections(stale | own, job) == dict.fromkeys(stale)
    assert corrections({}, job)["SLURM_JOB_NODELIST"] == "n[1-2]"
    assert corrections(stale, {}) == corrections({}, job | {"JobState": "COMPLETED"}) == {}


def test_a_job_is_followed_and_cancelled_on_the_cluster_that_it_went_to(tmp_path, monkeypatch):
    row = """case "$*" in
        *--clusters=other*) echo CLUSTER: other; echo "7|PENDING|0|N/A|0|None";;
        *) echo "7|FAILED|256|1|0|";;
    esac"""
    scripts = {"sbatch": "echo '7;other'", "squeue": row, "scancel": f'echo "$@" >{tmp_path}/cancelled'}
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "slurm.conf").write_text("ClusterName=Here")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    job = slurm.Slurm().prepare(Launch.new(Settings(on="slurm", sbatch=("--clusters=other",))), "x")
    route = job.send("", dict(os.environ))
    assert [it.phase for it in slurm.Slurm().states([route, Route(job_id="7", site="here")])] == ["queued", "over"]
    slurm.Slurm().cancel(route)
    assert (tmp_path / "cancelled").read_text() == "--clusters=other 7\n"


@settings(max_examples=40)
@given(st.lists(st.text("a !\n\\'\"$%`{}0", max_size=8), min_size=1, max_size=3))
def test_words_pass_through_a_login_shell_unchanged(words):
    line = ssh.for_any_shell(["printf", "%s|", *words])
    assert subprocess.check_output(["sh", "-c", line], text=True) == "".join(f"{word}|" for word in words)
    assert not {"!", "\n"} & {*line} and "\\\\" not in line and "\\'" not in line


def test_only_a_dropped_connection_is_tried_again():
    dropped = "kex_exchange_identification: Connection closed by remote host\nConnection closed by UNKNOWN port 65535"
    assert ssh.was_dropped(255, dropped) and not ssh.was_dropped(1, dropped)
    assert not ssh.was_dropped(255, f"channel 0: open failed: connect failed: No route to host\n{dropped}")
