"""PBS, Grid Engine, Flux and LSF, against scripted commands. What those print follows OpenPBS's and Flux's source."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrig import RayrigError
from rayrig._agent.policy import shares
from rayrig._base.model.placement import Grant
from rayrig._base.settings import Settings
from rayrig._base.units import GIB
from rayrig._doctor.checks import surroundings
from rayrig._launchers import here, job_shells
from rayrig._providers import allocation, flux, pbs, qsub, schedulers
from rayrig._providers.descent import Ancestor, Descent
from rayrig._providers.pbs.scheduler import state_of
from rayrig._providers.sge import scheduler as sge
from rayrig._run.launch import Launch
from rayrig._run.record import Route
from rayrig._transport.stdio.reverse_connection import ReverseConnection
from rayrig._transport.tcp.messages import Join

PBS = {"PBS_JOBID": "7.pbs", "PBS_NODEFILE": "hosts", "PBS_TASKNUM": "1", "PBS_NODENUM": "0"}
SGE = {"JOB_ID": "7", "NHOSTS": "2", "PE": "mpi", "PE_HOSTFILE": "pe", "SGE_TASK_ID": "undefined"}
FLUX = {"FLUX_URI": "local:///run/flux", "FLUX_ENCLOSING_ID": "f7"}
LSF = {"LSB_JOBID": "7", "LSB_MCPU_HOSTS": "a 8 b 4"}
FOUR_NODES = [
    {"rank": "0,2-3", "children": {"core": "0-7", "gpu": "2-3"}},
    {"rank": "1", "children": {"core": "0-3"}},
]


@pytest.fixture(autouse=True)
def scripted(tmp_path, monkeypatch):
    """We are on the host `a`, where this makes commands."""
    monkeypatch.setattr(socket, "gethostname", lambda: "a")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def make(name, text=""):
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)

    return make


def detect(environ):
    return allocation.detect({"PATH": os.environ["PATH"], **environ}, Descent([]))


def cpus(placement):
    return {host: grant.cpus for host, grant in placement.host_grants.items()}


def qstat(job="7.pbs", **attributes):
    lines = (f"    {name} = {value}" for name, value in attributes.items())
    folded = ("\n\t".join(line[at : at + 70] for at in range(0, len(line), 70)) for line in lines)
    return "\n".join([f"Job Id: {job}", *folded, "", ""])


@pytest.fixture
def jobs(scripted):
    """Of each scheduler, with 8 CPUs here and 4 on the host `b`."""
    Path("hosts").write_text("a\nb\n")
    Path("pe").write_text("a 6 all.q@a UNDEFINED\nb 4 all.q@b UNDEFINED\na 2 long.q@a UNDEFINED\n")
    resources = {"execution": {"R_lite": FOUR_NODES, "nodelist": ["a,b", "n[3-4]"], "expiration": 99.0}}
    scripted("qstat", f"echo '{qstat(exec_host='a/0*8+b/0*4', exec_vnode='(a:ncpus=8)+(b:ncpus=4)')}'")
    scripted("qconf", "echo 'control_slaves     TRUE'")
    scripted("flux", f"case $2 in rank) echo 0;; security.owner) echo -1;; R) echo '{json.dumps(resources)}';; esac")
    scripted("blaunch")


@pytest.mark.parametrize(
    ("listed", "threads", "exec_host", "exec_vnode", "expected"),
    [
        ("a a b b", 8, "a/0*8+a/1*8+b/0*8+b/1*8", "+".join(f"({it}:ncpus=8)" for it in "aabb"), {"a": 16, "b": 16}),
        ("a", 1, "a/0*64", "(a:ncpus=64)", {"a": 64}),  # ompthreads=1
        ("a a a a", 8, "a/0*8", "(a:ncpus=8)", {"a": 8}),  # mpiprocs=4
        ("a.x b.x", 6, "a/0*6+b/0", "(a[0]:ncpus=4+a[1]:ncpus=2)+(b[0]:ncpus=1)+", {"a.x": 6, "b.x": 1}),
        ("a-ib b-ib", 2, "a/0*2+b/0*3", "(a:ncpus=2)+(b:ncpus=3)", {"a-ib": 2, "b-ib": 3}),
    ],
)
def test_pbs_gives_each_host_the_sum_of_its_chunks(scripted, listed, threads, exec_host, exec_vnode, expected):
    Path("hosts").write_text(listed.replace(" ", "\n"))
    scripted("qstat", f"echo '{qstat(exec_host=exec_host, exec_vnode=exec_vnode)}'")
    placement = detect(PBS | {"NCPUS": str(threads)})
    assert (cpus(placement), placement.notices) == (expected, ())


def test_pbs_gives_memory_gpus_and_an_end(scripted):
    Path("hosts").write_text("a\nb\n")
    told = {"exec_vnode": "(a:ncpus=2:mem=4194304kb:ngpus=2)+(b:ncpus=1:mem=1gb)", "stime": time.ctime(1e9)}
    scripted("qstat", f"echo '{qstat(**told, **{'Resource_List.walltime': '100:00:30'})}'")
    placement = detect(PBS)
    grants = [Grant(cpus=2, memory=4 * GIB, most_gpus=2), Grant(cpus=1, memory=GIB, most_gpus=0)]
    assert (list(placement.host_grants.values()), placement.ends_at) == (grants, 1e9 + 360030)


def test_without_qstat_no_host_gets_more_than_the_job_has(scripted):
    Path("hosts").write_bytes(b"\xef\xbb\xbfA\r\n\r\na\r\nb # the big one\r\n")
    scripted("qstat", "exit 1")
    placement = detect(PBS | {"NCPUS": "8", "CUDA_VISIBLE_DEVICES": "2,3"})
    assert placement.host_grants == {"A": Grant(cpus=8, most_gpus=2), "b": Grant(cpus=4, most_gpus=2)}
    assert "undercounted" in placement.notices[0]


@pytest.mark.parametrize(("threads", "is_removed"), [("8", True), ("2", False)])
def test_only_pbss_own_number_of_threads_is_removed(threads, is_removed):
    changes = allocation.without_ranks(PBS | {"NCPUS": "8", "OMP_NUM_THREADS": threads})
    assert ("OMP_NUM_THREADS" in changes) == is_removed


@pytest.mark.usefixtures("jobs")
@pytest.mark.parametrize(("job", "job_id"), [(PBS, "7.pbs"), (SGE, "7"), (FLUX, "f7"), (LSF, "7")])
def test_mpirun_in_a_job_keeps_its_grant_and_id(job, job_id):
    head = detect(job | {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"})
    assert (head.provider, head.rank, head.size, head.job_id, head.grant.cpus) == ("mpi", 0, 2, job_id, 8)
    assert detect({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}).key == head.key
    other = Join(host="b.example.org", machine="b", rank=1)
    assert shares.assign([other], divide=False, grants=head.host_grants)[0].grant.cpus == 4


@pytest.mark.parametrize(("masks", "expected"), [(["wxyz", "wxyz"], "w"), (["y", "z"], "yz")])
def test_only_ranks_without_a_mask_are_held_to_the_number_of_gpus(masks, expected):
    joins = [Join(host="b", machine="b", rank=1, gpus=tuple(mask), reachable=tuple("wxyz")) for mask in masks]
    assert shares.assign(joins, divide=False, grants={"b": Grant(most_gpus=1)})[0].gpus == tuple(expected)


@pytest.mark.usefixtures("jobs")
@pytest.mark.parametrize(
    ("job", "start"),
    [(PBS, "ssh"), (SGE, "qrsh -inherit b"), (FLUX, "flux exec --rank=1"), (LSF, "blaunch b")],
)
def test_a_script_starts_the_others_the_schedulers_way(job, start):
    placement = detect(job | {"RANK": "0", "WORLD_SIZE": "16", "MASTER_ADDR": "a"})
    first, others, _ = job_shells.of_allocation(placement, Settings())
    assert (placement.rank, first, cpus(placement)["a"], cpus(placement)["b"]) == (None, None, 8, 4)
    assert " ".join(others[0].argv).startswith(start)


@pytest.mark.usefixtures("jobs")
def test_flux_batch_gives_every_node_its_own_gpus():
    placement = detect(FLUX)
    assert (cpus(placement), placement.ends_at) == ({"a": 8, "b": 4, "n3": 8, "n4": 8}, 99)
    masks = [start.argv[-1].removeprefix("CUDA_VISIBLE_DEVICES=") for start in placement.remote_starts.values()]
    assert masks == ["2,3", "-1", "2,3", "2,3"]
    assert detect({"FLUX_URI": "local:///run/flux"}).provider == "local"  # the site's own instance


@pytest.mark.usefixtures("jobs")
def test_grid_engine_uses_ssh_where_it_starts_no_tasks(scripted):
    scripted("qconf", "echo 'control_slaves     FALSE'")
    assert detect(SGE).remote_starts == {}
    assert cpus(detect({"JOB_ID": "7", "NHOSTS": "1", "NSLOTS": "1"})) == {"a": 1}


@pytest.mark.parametrize(
    ("environ", "findings"), [({"PMIX_MCA_gds": "hash"}, 0), ({"WORLD_SIZE": "8"}, 0), ({"PMIX_RANK": "0"}, 1)]
)
def test_doctor_takes_only_a_rank_for_a_rank(environ, findings):
    assert len(list(surroundings.ranks(SimpleNamespace(environ=environ)))) == findings


def connected_back(*start):
    agent = ("sh", "-c", 'cat; echo "$0" >&2; exit 3', "it's $HOME")
    reverse_connection = ReverseConnection(
        start=start, agent=agent, otherwise=("cat",), our_name="127.0.0.1", ports=None, seconds=60
    )
    done = subprocess.run(reverse_connection.argv((sys.executable,)), input="spec\n", capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def test_a_reverse_connection_connects_a_command_that_was_given_no_streams():
    assert connected_back("sh", "-c", '"$@" </dev/null >/dev/null 2>&1', "start") == (3, "spec\n", "it's $HOME\n")


def test_a_reverse_connection_lets_in_no_other_caller_and_falls_back():
    impostor = 'sed -E "s/printf [0-9a-f]+/printf %064d 0/; /exec sh/d" "$2" | bash'
    status, out, err = connected_back("sh", "-c", impostor, "start")
    assert (status, out) == (0, "spec\n") and "has not called back" in err


def prepared(on, **settings):
    return schedulers.named(on).prepare(Launch.new(Settings(on=on, **settings), "job", command=("true",)), "job")


@pytest.mark.parametrize(
    ("settings", "lines"),
    [
        ({}, ["-l select=1"]),
        (
            {"nodes": 2, "cpus": 8, "gpus": 4, "memory": GIB, "time": 90061, "partition": "gpu", "account": "a b"},
            [
                "-l select=2:ncpus=8:ngpus=4:mem=1024mb",
                "-l place=scatter",
                "-l walltime=25:01:01",
                "-q gpu",
                "-A 'a b'",
            ],
        ),
        ({"hosts": ("n[1-2]",), "cpus": 2}, ["-l select=1:host=n1:ncpus=2+1:host=n2:ncpus=2"]),
        ({"nodes": 2, "spares": 1}, ["-l select=3", "-W tolerate_node_failures=all"]),
    ],
)
def test_what_pbs_is_asked_for(settings, lines):
    assert {f"#PBS {line}" for line in lines} <= {*prepared("pbs", **settings).describe().splitlines()}


@pytest.mark.parametrize(
    ("on", "settings", "said"),
    [
        ("pbs", {"cpus": 2, "qsub": ("-l select=4:system=x",)}, "only for your own select"),
        ("pbs", {"restarts": 1}, "not through the queue"),
        ("sge", {"gpus": 1}, "not asked for --gpus"),
        ("sge", {"memory": GIB}, "not asked for --memory"),
    ],
)
def test_what_cannot_be_asked_for_is_warned_of(capsys, on, settings, said):
    assert prepared(on, **settings).describe().count("select=") <= 1
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("on", "option"), [("pbs", "-J 1-3"), ("pbs", "-W block=true"), ("sge", "-t 1-3"), ("sge", "'")]
)
def test_options_that_would_lose_the_job_are_refused(on, option):
    with pytest.raises(RayrigError, match="--qsub"):
        prepared(on, qsub=(option,))


def test_a_parallel_environment_is_chosen_only_if_it_fixes_the_hosts():
    rules = {"fill": "$fill_up", "smp": "$pe_slots", "mpi16": "16", "mpi4": "4"}
    assert [sge.choose(rules, *size) for size in ((1, 6), (2, 1), (3, 5))] == [("smp", 6), ("mpi4", 8), ("mpi16", 48)]
    with pytest.raises(RayrigError, match=r"fill \(\$fill_up\)"):
        sge.choose(rules, 2, 17)


def test_a_pbs_job_is_followed_without_a_history_and_shows_no_secret(scripted, monkeypatch):
    """The script runs at once, from another folder and with no variable of ours, and its setup fails."""
    monkeypatch.setenv("TOKEN", "hush")
    scripted("qsub", 'echo "$@" >asked; cat >script; (cd /; env -i bash "$OLDPWD/script"); echo 7.pbs')
    scripted("qstat", 'echo "qstat: Unknown Job Id $2" >&2; exit 153')
    argv = ["rayrig", "run", "--on", "pbs", "--setup", 'echo "$TOKEN" in "$PWD"; (exit 3)', "--", "true"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, f"hush in {Path.cwd()}\n"), done.stderr
    assert "hush" not in Path("asked").read_text() + Path("script").read_text()
    assert not list(Path().rglob("job.env"))


def test_pbs_is_asked_about_jobs_in_its_queue_its_history_and_neither(scripted):
    queued, finished = (
        qstat("1.p", job_state="Q", comment="Not Running: busy"),
        qstat("2.p", job_state="F", Exit_status=0),
    )
    scripted(
        "qstat",
        f"""for job in "$@"; do case $job in
            1.p) echo '{queued}';;
            2.p) [ $1 = -x ] && echo '{finished}' || {{ echo "qstat: 2.p Job has finished" >&2; failed=35; }};;
            3.p) echo "qstat: Unknown Job Id 3.p" >&2; failed=153;;
        esac; done; exit ${{failed-0}}""",
    )
    routes = [Route(job_id=f"{job}.p") for job in (1, 2, 3)]
    states = schedulers.named("pbs").states(routes)
    assert [(it.phase, it.outcome.exit_status) for it in states] == [("queued", None), ("over", 0), ("over", None)]
    assert "busy" in states[0].news
    scripted("qstat", "echo 'qstat: cannot connect to server p (errno=15010)' >&2; exit 1")
    assert {it.phase for it in schedulers.named("pbs").states(routes)} == {"unknown"}


def test_pbs_cancels_and_signals(scripted):
    for name in ("qdel", "qsig"):
        scripted(name, f'echo {name} "$@" >>asked')
    for signal in ("SIGUSR1", None):
        schedulers.named("pbs").cancel(Route(job_id="7.p"), signal)
    assert Path("asked").read_text() == "qsig -s SIGUSR1 7.p\nqdel 7.p\n"


@pytest.mark.parametrize(
    ("status", "substate", "expected"),
    [
        ("3", "92", (3, None)),
        ("265", "92", (137, None)),
        ("271", "91", (143, "cancelled")),
        ("", "91", (143, "cancelled")),
        ("-29", "93", (124, "time-limit")),
        ("-27", "93", (137, "out-of-memory")),
        ("-1", "93", (125, "not-started")),
    ],
)
def test_how_a_pbs_job_has_ended(status, substate, expected):
    outcome = state_of({"job_state": "F", "Exit_status": status, "substate": substate}).outcome
    assert (outcome.exit_status, outcome.reason) == expected


def test_grid_engines_table():
    phases = {"qw": "queued", "hqw": "queued", "Eqw": "queued", "t": "running", "Rr": "running", "dr": "ending"}
    rows = (f"  {job} 0.50000 r alice {letters}  12/29/2026 05:30:00 all.q@a 4" for job, letters in enumerate(phases))
    states = sge.parse_states("\n".join(["job-ID prior name user state submit/start at", "-----", *rows]))
    assert [state.phase for state in states.values()] == list(phases.values())


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 256)), min_size=1, max_size=30))
def test_chunks_add_up_however_qstat_folds_them(chunks):
    text = qstat(exec_vnode="+".join(f"({host}[0]:ncpus={count})" for host, count in chunks))
    found = {host: grant.cpus for host, grant in pbs.parse_grants(pbs.parse_jobs(text)["7.pbs"]).items()}
    assert found == {host: sum(count for other, count in chunks if other == host) for host, _ in chunks}


@pytest.mark.parametrize(
    ("place", "vnode", "cpus"),
    [("scatter:exclhost", "a[0]", None), ("scatter:excl", "a", None), ("excl", "a[0]", 1), ("scatter", "a", 1)],
)
def test_a_host_that_pbs_gives_to_one_job_alone_is_whole(place, vnode, cpus):
    text = qstat(exec_vnode=f"({vnode}:ncpus=1)", **{"Resource_List.place": place})
    assert pbs.parse_grants(pbs.parse_jobs(text)["7.pbs"])["a"].cpus == cpus


@given(
    st.lists(st.sampled_from(["(", ")", "+", "a", "/", ":ncpus=", ":mem=", "9", "kb", "[", "-", ",", " "])).map("".join)
)
def test_any_answer_is_a_grant_or_a_clear_error(text):
    assert all(grant.cpus for grant in pbs.parse_grants({"exec_vnode": text, "exec_host": text}).values())
    alike = {"rank": text, "children": {"core": text}}
    with contextlib.suppress(RayrigError):
        assert flux.parse_resources(json.dumps({"execution": {"R_lite": [alike], "nodelist": [text]}}))[0]


def test_variables_and_functions_reach_the_script_as_they_are():
    value = 'it\'s "$HOME" `x`\n\\ ,'
    script = qsub.exports({"A": value, "no name": "x", "BASH_FUNC_module%%": '() {  printf %s "$A"\n}'})
    assert subprocess.check_output(["bash", "-c", f"{script}bash -c module"], text=True) == value


def test_a_submitted_job_that_has_got_one_host_is_not_divided(monkeypatch):
    for name, value in {"JOB_ID": "7", "NSLOTS": "8", "NHOSTS": "1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RayrigError, match="asks for 2, and this sge job has 1 node"):
        here.plan(Launch.new(Settings(on="sge", nodes=2)), None)


@pytest.mark.usefixtures("jobs")
def test_a_launcher_outside_our_container_counts():
    rank = PBS | {"PATH": os.environ["PATH"], "OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}
    line = [Ancestor("rayrig", rank), Ancestor("mpirun"), Ancestor("pbs_mom")]
    assert allocation.detect(rank, Descent(line)).rank == 1
