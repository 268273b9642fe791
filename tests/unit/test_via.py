"""`--via` without a cluster. Where a far side is needed, a stand-in for ssh runs it here, in another home folder."""

import json
import os
import random
import select
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import machines
from support.folders import read, write
from support.running import until

import rayrig
from rayrig._base.errors import RayrigError
from rayrig._base.host import peers
from rayrig._base.settings import Settings, resolve
from rayrig._monitor.run_status import RunStatus
from rayrig._monitor.summary import summary
from rayrig._remote import banner_filter, job, messages, notes, receiving, rsync, sending
from rayrig._remote.connection import connected
from rayrig._remote.fetching import fetch
from rayrig._remote.hosts import Hosts
from rayrig._remote.notes import Note, Site
from rayrig._remote.session import ask
from rayrig._run import records
from rayrig._run.launch import Launch

KEY = "1" * 16
ON_SLURM = ("--via=far", "--on=slurm", "--setup=PATH=~/slurm:$PATH")
ODD_NAMES = [
    "a b",
    "-rf",
    "#x",
    ";x",
    "new\nline",
    "st*r",
    "[x]",
    "back\\slash",
    "$(touch pwned)",
    "d'ir/\"",
    "caf\udce9",
]
SSH = """#!/bin/bash
echo "$*" >>"$FAR_HOME/calls"
case " $* " in *" -G "*|*" -N "*) exit ;; *" -O "*) exit ;; esac
while [ "$1" != -- ]; do shift; done; shift 2
cd "$FAR_HOME"; printf 'Welcome\\0'; echo Beware >&2
exec env -i HOME="$PWD" PATH=/usr/bin:/bin SHELL="$FAR_SHELL" "$FAR_SHELL" -c "$*"
"""
# Reports what the laptop's process has used that a Mac without Ray would lack.
AS_A_MAC = """
import atexit, os, runpy, sys
import psutil
used = []
def watch(event, arguments):
    reads = event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys"))
    if reads or event == "ctypes.dlsym":
        used.append(str(arguments))
sys.addaudithook(watch)
sys.modules["ray"] = None
for module, name in ((os, "pidfd_open"), (os, "sched_getaffinity"), (os, "pipe2"), (os, "waitid")):
    delattr(module, name)
atexit.register(lambda: print("linux:", used, file=sys.stderr))
runpy.run_module("rayrig", run_name="__main__")
"""


def needs(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def command(*arguments, program=("-m", "rayrig")):
    return subprocess.run([sys.executable, *program, *arguments], capture_output=True, text=True, check=False)


def note(name="x", host="far", state="running", **fields):
    record = records.new(Launch.new(Settings(), name), "slurm", state=state)
    usual = {"key": record.id, "folder": os.getcwd(), "sent_at": time.time(), "summary": summary(RunStatus(record))}
    return notes.save(Note(name=name, site=Site(host), **usual | fields))


@pytest.fixture
def far(tmp_path, monkeypatch):
    """The far home folder. The working folder is an empty one."""
    needs("rsync")
    write(tmp_path, {"bin/ssh": SSH, "far/calls": ""})
    (tmp_path / "bin/ssh").chmod(0o755)
    (tmp_path / "my project").mkdir()
    monkeypatch.chdir(tmp_path / "my project")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("FAR_HOME", str(tmp_path / "far"))
    monkeypatch.setenv("FAR_SHELL", "/bin/bash")
    return tmp_path / "far"


def send(connection, far, key):
    sending.send(connection, Path.cwd(), messages.Prepare(key, sending.choose(Path.cwd(), Settings())))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(far))
        receiving.complete(key, key)
    return far / ".local/state/rayrig/snapshots" / key / "work/my project"


@given(st.lists(st.binary() | st.sampled_from([b"\0", b"\0ma", b"\n"])), st.integers(1, 40))
def test_output_and_answers_are_parted_however_they_arrive(pieces, size):
    stream = b"".join(piece + messages.marked(messages.Exited(place), "mark1234") for place, piece in enumerate(pieces))
    sieve, outputs = messages.Sieve("mark1234"), [b""]
    for part in (part for at in range(0, len(stream), size) for part in sieve.sift(stream[at : at + size])):
        if isinstance(part, bytes):
            outputs[-1] += part
        else:
            assert part.status == len(outputs) - 1
            outputs.append(b"")
    assert outputs == [*pieces, b""]


def test_a_target_keeps_its_paths_and_its_way_to_rayrig_for_the_far_side(tmp_path):
    target = '[targets.box]\nvia = "me@box"\nlogs = "~/logs"\nsetup = ["module load x"]\nfetch = ["out"]'
    write(tmp_path, {"rayrig.toml": target})
    there = resolve({"on": "box"}, "run", may_go_via=True)
    assert (there.via, there.logs, there.setup, there.fetch) == ("me@box", "~/logs", ("module load x",), ("out",))
    here = resolve({"on": "box", "via": "here"}, "run")
    assert (here.via, here.logs, here.setup, here.fetch) == (None, f"{tmp_path}/logs", (), ())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("run --via far --fetch ../x -- true", "inside the working folder"),
        ("run --via far --fetch /etc -- true", "inside the working folder"),
        ("run --via=-oProxyCommand=x -- true", "bad --via"),
        ("join --via far", "cannot be done with --via far"),
        ("run --via far --requirements missing.txt -- true", "there is no such file"),
        ("run --via far --keep out/* -- true", "--keep takes one folder or file"),
        ("forward x 80:http", "expected a whole number"),
        ("status --via far --listen 9400", "--listen does not go through far"),
    ],
)
def test_mistakes_are_named_before_any_login(far, arguments, said):
    done = command(*arguments.split())
    assert (done.returncode, said in done.stderr, (far / "calls").read_text()) == (2, True, ""), done.stderr


def test_a_program_cannot_ask_for_a_cluster_behind_a_host():
    with pytest.raises(RayrigError, match="cannot be done with via far"):
        rayrig.cluster(on="slurm", via="far")


def test_secrets_stay_behind_and_so_do_results_that_make_the_folder_too_large(tmp_path):
    settings = '[tool.rayrig]\nenv = { KEY = "hush" }'
    folder = write(tmp_path / "p", {"job.py": "", ".env": "", "pyproject.toml": settings, "out/model": ""})
    assert list(sending.choose(folder, Settings(fetch=("out",))).entries) == ["job.py", "out", "out/model"]
    os.truncate(folder / "out/model", 1 << 30)
    assert list(sending.choose(folder, Settings(fetch=("out",))).entries) == ["job.py"]
    for asked in ((), (".",)):
        with pytest.raises(RayrigError, match=r"too large to send .* because of out/model\n"):
            sending.choose(folder, Settings(fetch=asked))


@pytest.mark.parametrize("shell", ["bash", "zsh", "tcsh", "fish"])
def test_odd_names_travel_both_ways_under_a_login_shell_that_talks(far, monkeypatch, capfd, shell):
    monkeypatch.setenv("FAR_SHELL", needs(shell))
    write(Path.cwd(), dict.fromkeys(ODD_NAMES, "sent"))
    with connected(Site("far")) as connection:
        there = send(connection, far, KEY)
        assert read(there) == dict.fromkeys(ODD_NAMES, "sent")
        sent = note(key=KEY, fetch=(".",))
        write(there, dict.fromkeys(ODD_NAMES, "written"))
        fetch(connection, sent)
    assert read(Path.cwd()) == dict.fromkeys(ODD_NAMES, "written")
    out, err = capfd.readouterr()
    assert (out, len(err.splitlines())) == ("", 1), err


def test_each_snapshot_is_the_folder_as_it_was(far):
    folder = write(Path.cwd(), {"same": "1", "edited": "1", "removed": "1", "becomes/a-file": "1"})
    first = read(folder)
    with connected(Site("far")) as connection:
        before = send(connection, far, KEY)
        stamp = (folder / "edited").stat().st_mtime_ns
        (folder / "removed").unlink()
        shutil.rmtree(folder / "becomes")
        write(folder, {"edited": "2", "becomes": "2"})
        os.utime(folder / "edited", ns=(stamp, stamp))
        (before / "same").write_text("by the first job")
        after = send(connection, far, "2" * 16)
    assert read(after) == {"same": "1", "edited": "2", "becomes": "2"}
    assert read(before) == first | {"same": "by the first job"}


@pytest.mark.parametrize(
    ("shell", "files", "site"),
    [
        ("bash", {".profile": "cat; PATH=$HOME/tools:$PATH"}, {}),
        ("tcsh", {".login": "setenv PATH $HOME/tools:$PATH"}, {}),
        ("bash", {}, {"setup": ("echo loading; PATH=~/tools:$PATH", "only-on-the-nodes")}),
        ("bash", {}, {"python": "~/tools/python"}),
    ],
)
def test_the_far_rayrig_is_found(far, monkeypatch, shell, files, site):
    python = f'#!/bin/sh\ntouch ~/used; exec {sys.executable} "$@"'
    write(far, files | {"tools/python": python, "tools/rayrig": '#!/bin/sh\nexec ~/tools/python -m rayrig "$@"'})
    for tool in (far / "tools").iterdir():
        tool.chmod(0o755)
    monkeypatch.setenv("FAR_SHELL", needs(shell))
    with connected(Site("far", **site)) as connection:
        assert ask(connection, messages.Look(None), messages.Runs).summaries == {}
    assert (far / "used").exists()


def test_a_setup_that_fails_stops_a_job_that_runs_on_the_host_itself(far):
    done = command("run", "--via=far", "--setup=source env.sh", "--", "true")
    assert "--setup has failed" in done.stderr and "env.sh" in done.stderr and not notes.load_all()


def test_a_file_that_the_job_never_had_is_set_aside_once_and_a_secret_stays(far):
    write(Path.cwd(), {".gitignore": "model", "model": "my own", ".env": "hush"})
    with connected(Site("far")) as connection:
        for key, result in ((KEY, "first"), ("2" * 16, "second")):
            write(there := send(connection, far, key), {"model": result, ".env": "the job's"})
            with pytest.raises(RayrigError, match=r"\.env stayed in .* not sent"):
                fetch(connection, note(key=key, fetch=(".",), sent_at=time.time() + 1))
    assert read(Path.cwd()) == {".gitignore": "model", "model": "second", "model.~1~": "my own", ".env": "hush"}
    assert "model.~1~" not in read(there)


def test_another_release_is_passed_over_and_a_failed_install_leaves_nothing(far, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/nowhere/python")
    tools = {"tools/rayrig": "#!/bin/sh\necho rayrig 0.0.1", "tools/uv": "#!/bin/sh\necho no index >&2; exit 1"}
    for tool in (write(far, tools) / "tools").iterdir():
        tool.chmod(0o755)
    (far / "tools/python3").symlink_to(Path(sys.base_prefix, "bin/python3"))
    site = Site("far", setup=("PATH=~/tools:$PATH",))
    with pytest.raises(RayrigError, match=r"(?s)cannot install rayrig on far.*no index"), connected(site) as connection:
        ask(connection, messages.Look(None), messages.Runs)
    assert not list(far.glob(".local/state/rayrig/releases/*"))


def test_a_dry_run_shows_the_far_script_and_no_setting_is_in_a_command_line(far):
    flags = ["--on=slurm", "--env=KEY=hush", "--setup=export RAYRIG_HOME=~/moved", "--logs=~/logs"]
    done = command("run", "--via=far", "--dry-run", *flags, "--", "true")
    assert f"#SBATCH --output={far}/moved/clusters/" in done.stdout, done.stderr
    assert f'"logs": "{far}/logs"' in done.stdout
    assert "hush" not in done.stdout + done.stderr
    assert not any(word in (far / "calls").read_text() for word in ("hush", "moved"))
    assert not list(far.rglob("snapshots"))


def with_a_slurm_that_fails_each_job(far):
    sbatch = '#!/bin/sh\ncase $0 in *sbatch) echo result >out; echo 7 ;; *squeue) echo "7|FAILED|3:0|0|0|" ;; esac'
    for name in ("sbatch", "squeue", "scontrol"):
        (write(far, {f"slurm/{name}": sbatch}) / "slurm" / name).chmod(0o755)


def test_the_laptop_needs_neither_ray_nor_linux(far):
    with_a_slurm_that_fails_each_job(far)
    run = ["run", *ON_SLURM, "--name=x", "--fetch=out", "--", "job"]
    for arguments, status in ((run, 3), (["logs", "-f"], 3), (["ls", "--via=far"], 0), (["down", "x"], 0)):
        done = command(*arguments, program=("-c", AS_A_MAC))
        assert (done.returncode, done.stderr.splitlines()[-1]) == (status, "linux: []"), done.stderr
    assert read(Path.cwd()) == {"out": "result\n"}
    (far / "calls").write_text("")
    (listed,) = json.loads(command("ls", "--all", "--json").stdout)["clusters"]
    assert (listed["name"], listed["via"], listed["exit_status"], (far / "calls").read_text()) == ("x", "far", 3, "")


def test_an_earlier_run_of_a_reused_name_can_be_named(far):
    with_a_slurm_that_fails_each_job(far)
    for word in ("first", "second"):
        assert command("run", *ON_SLURM, "--name=x", "--", word).returncode == 3
    names = [it["name"] for it in json.loads(command("ls", "--all", "--json").stdout)["clusters"]]
    assert sorted(json.loads(command("show", it, "--json").stdout)["command"] for it in names) == [
        ["first"],
        ["second"],
    ]


def test_kept_results_come_home_from_each_run_and_on_request(far):
    with_a_slurm_that_fails_each_job(far)
    write(far, {"slurm/sbatch": "#!/bin/sh\necho step >>out/steps; echo log >log; echo 7"})
    for _ in range(2):
        done = command("run", *ON_SLURM, "--name=x", "--keep=out", "--fetch=out", "--", "job")
        assert done.returncode == 3, done.stderr
    assert read(Path.cwd()) == {"out/steps": "step\nstep\n"}
    (steps,) = far.glob(".local/state/rayrig/projects/*/kept/out/steps")
    steps.write_text("later")
    assert command("fetch", "x", "out", "log").returncode == 0
    assert read(Path.cwd()) == {"out/steps": "later", "log": "log\n"}
    write(Path.cwd(), {"out/steps": "my own"})
    steps.write_text("later still")
    assert "yours is newer work" in command("fetch", "x").stderr and Path("out/steps").read_text() == "my own"


def test_a_fetch_replaces_all_that_was_fetched_from_another_run(far):
    with_a_slurm_that_fails_each_job(far)
    for name in "xy":
        write(far, {"slurm/sbatch": f"#!/bin/sh\nmkdir out; echo {name} | tee out/config >out/weights; echo 7"})
        assert command("run", *ON_SLURM, f"--name={name}", "--", "job").returncode == 3
    for name in "yxy":
        assert command("fetch", name, "out").returncode == 0
        assert read(Path("out")) == {"config": f"{name}\n", "weights": f"{name}\n"}


def test_reading_an_earlier_runs_log_replaces_no_later_result(far):
    with_a_slurm_that_fails_each_job(far)
    for name in "xy":
        write(far, {"slurm/sbatch": f"#!/bin/sh\necho {name} >out; echo 7"})
        assert command("run", *ON_SLURM, f"--name={name}", "--fetch=out", "--fetch=absent", "--", "job").returncode == 3
    assert (command("logs", "-f", "x").returncode, read(Path.cwd())) == (3, {"out": "y\n"})


def test_an_exec_that_names_no_cluster_has_the_files_of_the_one_that_runs(far, monkeypatch):
    ups = [notes.save(note(key=it * 16, name=it, ignore=(it,))) for it in "ab"]
    told = messages.Runs({"a" * 16: {"state": "running"}, "b" * 16: {"state": "ended"}})
    monkeypatch.setattr(job, "ask", lambda *_: told)
    assert job._note_of(SimpleNamespace(site=ups[0].site), None).ignore == ("a",)


def test_the_snapshot_of_a_refused_run_is_taken_over_and_can_be_cleaned(far):
    with_a_slurm_that_fails_each_job(far)
    write(Path.cwd(), {"job.py": ""})
    for _ in range(2):
        assert "there is no jop.py" in command("run", *ON_SLURM, "--", "python", "jop.py").stderr
    listed = json.loads(command("clean", "--via=far", "--json").stdout)["items"]
    assert [it["state"] for it in listed if it["kind"] == "code"] == ["removed"]


def test_clean_removes_results_only_by_their_name(far):
    with_a_slurm_that_fails_each_job(far)
    command("run", *ON_SLURM, "--name=x", "--keep=models", "--", "job")
    write(far, {".local/state/rayrig/environments/old/packages.tar": "x"})

    def clean(*flags):
        done = command("clean", *ON_SLURM, "--json", *flags)
        return {it["kind"]: it["state"] for it in json.loads(done.stdout)["items"]}

    assert clean("--dry-run") == {"results": "stays", "kept": "stays", "environment": "can go"}
    assert clean()["environment"] == "removed"
    assert "no results of y" in command("clean", *ON_SLURM, "--results=y").stderr
    (key,) = os.listdir(far / ".local/state/rayrig/snapshots")
    write(far, {f".local/state/rayrig/files/x-{key[:6]}/node1/tasks.log": "printed"})
    assert clean("--results=x") == {"results": "removed", "files": "removed", "kept": "stays"}
    assert clean() == {"kept": "stays"}


def test_gpus_are_those_of_the_host_that_is_asked_for(far):
    machines.write(far / "machine", machines.MI210)
    done = command("gpus", "--via=far", "--setup=export RAYRIG_SYSROOT=~/machine", "--json")
    assert len(json.loads(done.stdout)["gpus"]) == 8


def test_a_run_without_a_name_gets_the_same_one_at_both_ends(far):
    assert (
        command("run", "--via=far", "--cpus=1", "--", "sh", "-c", "echo $RAYRIG_RUN").stdout.strip()
        == notes.load_all()[0].name
    )
    assert command("logs", "-f").returncode == 0


def test_a_note_with_a_short_summary_is_listed():
    note(summary={"state": "ended"})
    assert "x" in command("ls", "--all").stdout.split()


def test_a_host_that_cannot_be_reached_leaves_its_runs_unknown_until_they_are_forgotten(far):
    (far.parent / "bin/ssh").write_text('#!/bin/sh\n[ "$1" = -G ] || exit 255')
    note("lab")
    assert command("ls").stdout.split()[9:11] == ["lab", "unknown"]
    refused = command("down")
    assert (refused.returncode, "--force forgets lab" in refused.stderr) == (125, True), refused.stderr
    assert (command("down", "--force").returncode, notes.load_all()) == (0, [])


def test_a_slow_reader_gets_every_byte_through_a_pipe_that_does_not_block(tmp_path):
    (tmp_path / "sent").write_bytes(b"Welcome\nMARK\n" + (data := random.Random(0).randbytes(2 << 20)))
    source, inlet = os.pipe()
    os.set_blocking(inlet, False)  # as either rsync leaves it
    with (tmp_path / "sent").open("rb") as sent:
        copying = subprocess.Popen([sys.executable, banner_filter.__file__, "MARK"], stdin=sent, stdout=inlet)
    until(lambda: not select.select([], [inlet], [], 0)[1], "the pipe to be full")
    os.close(inlet)
    with open(source, "rb") as stream:
        assert (stream.read() == data, copying.wait()) == (True, 0)


def test_a_transfer_that_fails_shows_what_the_far_rsync_has_said(far):
    failing = write(far, {"rsync": "#!/bin/sh\necho Read-only file system >&2; exit 11"}) / "rsync"
    failing.chmod(0o755)
    with connected(Site("far")) as connection, pytest.raises(RayrigError, match="Read-only file system"):
        rsync.send(connection, Path.cwd(), messages.Place("key", str(far), ["x"], str(failing), False))


def test_without_linuxs_table_a_caller_is_looked_for_among_the_users_processes(monkeypatch):
    server = socket.create_server(("127.0.0.1", 0))
    with server, socket.create_connection(server.getsockname()), server.accept()[0] as connection:
        assert peers._is_among_our_processes(connection)
        monkeypatch.setattr(os, "getuid", lambda: 54321)
        assert not peers._is_among_our_processes(connection)


def test_large_files_and_many_files_travel_both_ways(far):
    model = random.Random(0).randbytes(20 << 20)
    write(Path.cwd(), {f"src/{number}": "" for number in range(20_000)}).joinpath("data").write_bytes(model)
    with connected(Site("far")) as connection:
        there = send(connection, far, KEY)
        assert len(os.listdir(there / "src")) == 20_000
        write(there, {f"out/{number}": "" for number in range(2000)}).joinpath("data").rename(there / "out/model")
        fetch(connection, note(key=KEY, fetch=("out",)))
    assert (len(os.listdir("out")), Path("out/model").read_bytes() == model) == (2001, True)


def test_a_result_that_does_not_arrive_is_an_error_and_the_rest_comes(far, capfd):
    with connected(Site("far")) as connection:
        there = write(send(connection, far, KEY), {"out/a": "1", "out/b": "2", "unasked": ""})
        Path("out/b").mkdir(parents=True)
        with pytest.raises(RayrigError) as raised:
            fetch(connection, note(key=KEY, fetch=("out", "misspelt", "*.csv")))
    assert read(Path.cwd()) == {"out/a": "1"}
    assert raised.value.remedy.splitlines() == [
        f"out/b stayed in far:{there}: that is a folder here",
        "the job has written nothing that --fetch misspelt names",
    ]
    assert capfd.readouterr().err.splitlines()[-1] == f"rayrig: the job has written 1 other file in far:{there}"


def test_a_command_goes_to_the_run_that_it_means():
    locate, usual = Hosts().locate, Site("usual")
    note("old", "a", "ended")
    assert locate(None, None, ended=True) == (Site("a"), "old")
    assert locate(None, usual, ended=False) == (usual, None)
    note("lab", "b")
    note("lab", "a", "ended")
    assert locate(None, usual, ended=False) == locate("lab", usual, ended=False) == (Site("b"), "lab")
    assert locate("lab-exec-123456", None, ended=True)[0] == Site("b")
    assert locate("other", usual, ended=True) == (usual, "other")
    records.save(records.new(Launch.new(Settings(), "old"), "local"))
    assert locate("old", usual, ended=True) == (None, "old")


def test_notes_are_bounded_and_one_of_a_later_version_is_named(monkeypatch, capfd):
    monkeypatch.setattr(notes, "ENDED_KEPT", 1)
    made = [note(name, state=state) for name, state in (("a", "running"), ("b", "ended"), ("c", "ended"))]
    notes.save(replace(made[0], key=KEY, version=2))
    notes.forget_old()
    assert [it.name for it in notes.load_all()] == ["a", "c"]
    assert "newer rayrig" in capfd.readouterr().err


def test_broken_settings_do_not_stop_a_command_that_never_needed_them(tmp_path):
    write(tmp_path, {"rayrig.toml": "["})
    assert "no cluster is running" in command("logs").stderr
