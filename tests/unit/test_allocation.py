import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrig import RayrigError
from rayrig._base.hostlist import expand_counts, expand_hosts
from rayrig._base.units import MIB
from rayrig._providers.allocation import detect, without_ranks
from rayrig._providers.descent import Ancestor, Descent
from rayrig._providers.ranks import HYDRA_ADDRESS
from rayrig._providers.slurm import parse_gpus

BATCH = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n[08-10]", "SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "500"}
TASK = {
    **BATCH,
    "SLURM_STEP_ID": "0",
    "SLURM_PROCID": "2",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_STEP_NODELIST": "n[08-10]",
    "SLURM_STEP_TASKS_PER_NODE": "2,1(x2)",
}
LSF = {"LSB_JOBID": "1", "LSB_MCPU_HOSTS": "a 4 b 2 "}
FLUX_TASK = {"FLUX_JOB_ID": "f1", "FLUX_TASK_RANK": "1", "FLUX_JOB_SIZE": "2", "FLUX_URI": "local://x"}
CONDOR = {"_CONDOR_PROCNO": "1", "_CONDOR_NPROCS": "2", "_CONDOR_REMOTE_SPOOL_DIR": "/spool/cluster7"}
OMPI = {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "6"}
PMI = {"PMI_RANK": "1", "PMI_SIZE": "5"}
PALS = {"PALS_RANKID": "0", "PALS_APID": "x", "PMI_SIZE": "2"}
EXPORTED = {"RANK": "0", "WORLD_SIZE": "8", "MASTER_ADDR": "a"}
ELASTIC = {"RANK": "3", "WORLD_SIZE": "4", "MASTER_ADDR": "a", "TORCHELASTIC_RUN_ID": "x"}


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, ("local", None, 1)),
        ({"WORLD_SIZE": "16", "MASTER_ADDR": "a"}, ("local", None, 1)),
        (BATCH, ("slurm", None, 3)),
        ({**BATCH, "SLURM_STEP_ID": "-5"}, ("slurm", None, 3)),
        ({**TASK, "SLURM_STEP_ID": "-6"}, ("slurm", None, 3)),
        ({**TASK, "SLURM_STEP_ID": "4294967290"}, ("slurm", None, 3)),
        (TASK, ("slurm", 2, 4)),
        ({**TASK, "PMI_RANK": "2", "PMI_SIZE": "4"}, ("slurm", 2, 4)),
        ({**TASK, "SLURM_PTY_PORT": "1"}, ("slurm", None, 3)),
        ({**TASK, "OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "6"}, ("mpi", 5, 6)),
        ({"PMI_RANK": "1", "PMI_SIZE": "2"}, ("mpi", 1, 2)),
        ({"PALS_RANKID": "1", "PALS_APID": "x", "PMI_SIZE": "2", "PBS_JOBID": "1"}, ("pals", 1, 2)),
        ({"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "a"}, ("torchrun", 1, 2)),
        (LSF, ("lsf", None, 2)),
        ({**BATCH, **EXPORTED}, ("slurm", None, 3)),
        ({**TASK, **ELASTIC}, ("torchrun", 3, 4)),
        ({**TASK, **PALS, "PALS_RANKID": "2"}, ("slurm", 2, 4)),  # srun --mpi=cray_shasta
        ({**TASK, **PALS, "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}, ("slurm", None, 3)),
        ({**BATCH, **PALS, "SLURM_PROCID": "0"}, ("pals", 0, 2)),
        ({**FLUX_TASK, "PMI_RANK": "1", "PMI_SIZE": "2"}, ("flux", 1, 2)),
        (CONDOR, ("htcondor", 1, 2)),
        ({"JOB_COMPLETION_INDEX": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "a"}, ("kubernetes", 1, 2)),
        ({"JOB_COMPLETION_INDEX": "1", "WORLD_SIZE": "1"}, ("local", None, 1)),
        ({"JOB_COMPLETION_INDEX": "0", **EXPORTED}, ("torchrun", 0, 8)),
        ({"PMIX_RANK": "1", "WORLD_SIZE": "2"}, ("mpi", 1, 2)),
        ({"PBS_JOBID": "1", "PBS_NODENUM": "1", **EXPORTED, "RANK": "1"}, ("torchrun", 1, 8)),
        ({"JOB_ID": "nightly"}, ("local", None, 1)),
    ],
)
def test_who_started_us(environ, expected):
    assert started(environ) == expected


def test_slurm_gives_hosts_and_a_grant():
    placement = detect(TASK)
    assert placement.hosts == ("n08", "n08", "n09", "n10")
    assert (placement.grant.cpus, placement.grant.memory, placement.grant.no_gpus) == (4, 2000 * MIB, True)


def test_each_nodes_gpus_are_read_from_the_jobs_details():
    details = (
        "   NumNodes=4 GRES=x\n"
        "     Nodes=n[1-2] CPU_IDs=0-1 Mem=200 GRES=gpu:mi250:3(IDX:0,4-5),nvme:1(CNT:1)\n"
        "     Nodes=n3 CPU_IDs=0 Mem=100 GRES=\n"
        "     Nodes=n4 CPU_IDs=0 Mem=100 GRES=gpu:a:1(IDX:0),gpu:b:1(IDX:3)\n"
    )
    assert parse_gpus(details) == {"n1": 3, "n2": 3, "n3": 0, "n4": 2}


def test_no_two_jobs_steps_or_restarts_share_a_key():
    changes = [{}, {"SLURM_JOB_ID": "8"}, {"SLURM_STEP_ID": "1"}, {"SLURM_RESTART_COUNT": "1"}]
    assert len({detect(TASK | change).key for change in changes}) == 4
    changes = [{}, {"FLUX_JOB_ID": "f2"}, {"FLUX_ENCLOSING_ID": "f9"}]
    assert len({detect(FLUX_TASK | change).key for change in changes}) == 3
    assert detect(CONDOR).key != detect(CONDOR | {"_CONDOR_REMOTE_SPOOL_DIR": "/spool/cluster8"}).key
    assert detect(LSF).key != detect(LSF | {"LSB_JOBINDEX": "2"}).key


def started(environ, *above):
    """Each of those above is a name, with the variables that it started with unless it is root's."""
    line = [Ancestor(name, own, name == "bash") for name, own in (("rayrig", environ), *above)]
    placement = detect(environ, Descent(line))
    return placement.provider, placement.rank, placement.size


@pytest.mark.parametrize(
    "others", [EXPORTED, {"NODE_RANK": "0", "WORLD_SIZE": "8"}, {"RANK": "0"}, OMPI, PMI, PALS, ELASTIC]
)
@pytest.mark.parametrize(
    ("job", "daemon", "expected"),
    [
        (BATCH, "slurmstepd", ("slurm", None, 3)),
        (TASK, "slurmstepd", ("slurm", 2, 4)),
        (LSF, "res", ("lsf", None, 2)),
        (FLUX_TASK, "flux-shell", ("flux", 1, 2)),
    ],
)
def test_what_a_script_exports_or_inherits_makes_no_rank(job, daemon, expected, others):
    both = job | others
    assert started(both, ("bash", job), (daemon, None)) == expected
    assert started(both, ("bash", both), (daemon, None)) == expected
    assert started(both, ("uv", both), ("bash", job), (daemon, None)) == expected


@pytest.mark.parametrize(
    ("launcher", "sets", "expected"),
    [
        ("orted", OMPI, ("mpi", 5, 6)),
        ("hydra_pmi_proxy", PMI, ("mpi", 1, 5)),
        ("pt_elastic", ELASTIC, ("torchrun", 3, 4)),
        ("deepspeed", EXPORTED | {"RANK": "7", "LOCAL_RANK": "3"}, ("torchrun", 7, 8)),
    ],
)
def test_a_launcher_in_the_script_makes_ranks_whatever_else_is_set(launcher, sets, expected):
    script = BATCH | EXPORTED | PALS | {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1"}
    assert started(script | sets, (launcher, script), ("bash", script), ("slurmstepd", None)) == expected


def test_the_nearest_launcher_wins():
    assert started(OMPI | ELASTIC, ("pt_elastic", OMPI), ("orted", {})) == ("torchrun", 3, 4)
    assert started(OMPI | EXPORTED, ("mpirun", EXPORTED)) == ("mpi", 5, 6)
    assert started(OMPI | EXPORTED, ("orted", {})) == ("mpi", 5, 6)
    assert started(OMPI | PMI | {HYDRA_ADDRESS: "a:1"}, ("hydra_pmi_proxy", {})) == ("mpi", 1, 5)


def test_ranks_that_a_user_numbers_still_meet():
    assert started(OMPI | EXPORTED | {"RANK": "5", "WORLD_SIZE": "6"}, ("orted", {})) == ("torchrun", 5, 6)
    lone = TASK | {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"} | EXPORTED
    assert started(lone, ("slurmstepd", None)) == ("torchrun", 0, 8)
    assert started(BATCH | EXPORTED, ("bash", BATCH), ("sshd", None)) == ("torchrun", 0, 8)
    assert started(BATCH | EXPORTED, ("bash", BATCH), ("salloc", {}), ("sshd", None)) == ("slurm", None, 3)


def test_the_innermost_job_wins(monkeypatch):
    both = BATCH | LSF
    assert started(both, ("res", None)) == ("lsf", None, 2)
    assert started(both, ("slurmstepd", None)) == ("slurm", None, 3)
    assert started(BATCH | FLUX_TASK, ("flux-shell", {}), ("flux-broker-0", {}), ("slurmstepd", None))[0] == "flux"
    for host, scheduler in (("b", "lsf"), ("n09", "slurm")):  # where the daemon is hidden
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        assert started(both)[0] == scheduler


@pytest.mark.parametrize(
    ("environ", "said"),
    [
        ({"SLURM_JOB_ID": "7"}, "SLURM_JOB_NODELIST is not"),
        ({"RANK": "0", "WORLD_SIZE": "2"}, "MASTER_ADDR is not"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, "does not fit"),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, "OMPI_COMM_WORLD_RANK is not"),
        ({"PMI_RANK": "one", "PMI_SIZE": "2"}, "whole number"),
        ({"PBS_JOBID": "1", "PBS_NODEFILE": "missing"}, "cannot read"),
        ({"PBS_JOBID": "1", "PBS_TASKNUM": "00000002"}, "pbsdsh or pbs_tmrsh has started"),
        ({**LSF, "LSF_PM_TASKID": "2"}, "blaunch has started"),
        ({"JOB_ID": "1", "NHOSTS": "2"}, "PE_HOSTFILE is not"),
        ({"FLUX_URI": "local://x", "FLUX_ENCLOSING_ID": "f1"}, "no flux command"),
        ({"_CONDOR_PROCNO": "1", "_CONDOR_NPROCS": "2"}, "set MASTER_ADDR"),
        ({"JOB_COMPLETION_INDEX": "0"}, "Set WORLD_SIZE"),
        ({"PMIX_RANK": "1"}, "WORLD_SIZE is not"),
        ({**BATCH, "SLURM_JOB_NODELIST": "n[1-999][1-999]"}, "more than 100000"),
    ],
)
def test_half_an_environment_is_an_error(environ, said):
    with pytest.raises(RayrigError, match=said):
        detect(environ)


def test_ranks_are_removed_and_tuning_stays():
    environ = {**TASK, "PMIX_RANK": "0", "OMPI_COMM_WORLD_RANK": "0", "OMPI_MCA_btl": "tcp", "MASTER_ADDR": "mine"}
    environ["PMIX_MCA_gds"] = "hash"
    left = environ.keys() - without_ranks(environ).keys()
    assert left == {*BATCH, "OMPI_MCA_btl", "PMIX_MCA_gds", "MASTER_ADDR"}


@given(st.lists(st.tuples(st.integers(0, 900), st.integers(0, 20)), min_size=1, max_size=4), st.integers(3, 6))
def test_host_ranges_keep_their_order_and_zeros(spans, width):
    text = ",".join(f"{first:0{width}}-{first + more:0{width}}" for first, more in spans)
    hosts = [f"nid{n:0{width}}-ib" for first, more in spans for n in range(first, first + more + 1)]
    assert expand_hosts(f"login,nid[{text}]-ib") == ["login", *hosts]


@given(st.text("ab019[],-(x) ", max_size=16))
def test_any_text_is_a_list_or_a_clear_error(text):
    for expand in (expand_hosts, expand_counts):
        try:
            assert not any("[" in str(item) for item in expand(text))
        except RayrigError as error:
            assert repr(text) in str(error)
