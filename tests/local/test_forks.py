import site

import pytest


def test_a_module_that_cannot_be_imported_is_refused(run):
    script = run("rayrig run --preload no_such_module -- echo ran")
    assert (script.wait(), script.out) == (125, "")
    assert "--preload cannot import no_such_module" in script.err


def test_a_later_job_has_a_server_of_its_own(run, tmp_path):
    (tmp_path / "marker.py").write_text("import os\nIMPORTED_BY = os.getpid()\n")
    (tmp_path / "job.py").write_text(
        "import os, ray\n"
        "about = lambda: (__import__('marker').IMPORTED_BY != os.getpid(), ray.get_runtime_context().get_job_id())\n"
        "print(*ray.get(ray.remote(about).remote()))\n"
    )
    script = run("rayrig run --preload marker -- sh -c 'python job.py && python job.py'").succeeds()
    assert script.out.splitlines() == ["True 01000000", "True 02000000"]


def test_a_module_that_starts_threads_gets_plain_workers(run, tmp_path):
    (tmp_path / "busy.py").write_text("import threading\nthreading.Timer(99, print).start()")
    script = run("rayrig run --preload busy -- python $P/everywhere.py")
    assert len(script.result()) == 1
    assert "importing busy starts threads, so workers start the plain way" in script.err


def test_a_package_that_is_installed_meanwhile_is_seen(run, tmp_path):
    (tmp_path / "job.py").write_text(
        "import json, os, site, sys, ray\n"
        "sees = ray.remote(max_calls=1)(lambda: '/' in sys.path)\n"
        "before = ray.get(sees.remote())\n"
        "open(os.path.join(site.getsitepackages()[0], 'new.pth'), 'w').write('/')\n"
        "print('RESULT', json.dumps([before, ray.get(sees.options(runtime_env={'env_vars': {'A': 'a'}}).remote())]))\n"
    )
    borrow = f"echo {site.getsitepackages()[0]} >$(echo own/lib/*/site-packages)/ours.pth"
    script = run(f"python -m venv --without-pip own; {borrow}; rayrig run --python own/bin/python -- python job.py")
    assert script.result() == [False, True]


FINDS_ITS_SERVER = """
import json, os, signal, ray
Actor = ray.remote(num_cpus=0)(type("Actor", (), {"parent": lambda _: os.getppid()}))
server = ray.get((first := Actor.remote()).parent.remote())
"""


def test_workers_start_the_plain_way_while_their_fork_server_is_paused(run, tmp_path):
    (tmp_path / "job.py").write_text(
        f"{FINDS_ITS_SERVER}os.kill(server, signal.SIGSTOP)\n"
        "during = ray.get((second := Actor.remote()).parent.remote(), timeout=50)\n"
        "os.kill(server, signal.SIGCONT)\n"
        "after = ray.get((third := Actor.remote()).parent.remote())\n"
        "print('RESULT', json.dumps([it == server for it in (during, after, ray.get(second.parent.remote()))]))\n"
    )
    assert run("rayrig run -- python job.py").result() == [False, True, False]


def test_a_program_that_fails_of_its_fork_servers_death_runs_again(run, tmp_path):
    (tmp_path / "job.py").write_text(
        f"{FINDS_ITS_SERVER}print('RESULT', attempt := os.environ['RAYRIG_ATTEMPT'], flush=True)\n"
        "attempt == '1' and os.kill(server, signal.SIGKILL)\n"
        "while attempt == '1': ray.get(first.parent.remote())\n"
    )
    script = run("rayrig run --restarts 1 -- python job.py").succeeds()
    assert script.results() == [1, 2] and "cut short" in script.err and "forks Ray's workers" in script.err


@pytest.mark.parametrize(
    "effect", ["threading.Thread(target=time.sleep, args=[99], daemon=True).start()", "log = open('log', 'a')"]
)
def test_an_import_that_forks_would_share_is_done_by_each_worker_before_it_joins(run, tmp_path, effect):
    (tmp_path / "torch.py").write_text(
        f"import os, threading, time, ray\n{effect}\nPID, HAD_JOINED = os.getpid(), ray.is_initialized()\n"
        "class Tensor: pass\n"
    )
    look = "ray.remote(max_calls=1)(lambda: [torch.PID == os.getpid(), torch.HAD_JOINED])"
    (tmp_path / "job.py").write_text(
        f"import json, os, ray, torch\nprint('RESULT', json.dumps(ray.get({look}.remote())))"
    )
    assert run("rayrig run -- python job.py").result() == [True, False]


NOTES_ITS_IMPORT = """
import os, random
PID, SETTING, default_generator = os.getpid(), dict(os.environ)["TORCH_SETTING"], random.Random()
print(PID, file=open(f"imported-in-{os.environ['RAYRIG_ATTEMPT']}", "a"), flush=True)
class Tensor: pass
"""
LOSES_ITS_RAYLET = """
import json, os, time, ray, psutil, torch
pid, *seen = ray.get(ray.remote(lambda: [torch.PID, torch.SETTING, torch.PID != os.getpid()]).remote())
if os.environ["RAYRIG_ATTEMPT"] == "1":
    psutil.Process(ray.get(ray.remote(lambda: int(os.environ["RAY_RAYLET_PID"])).remote())).kill()
    time.sleep(60)
print("RESULT", json.dumps([pid == int(open("imported-in-2").readline()), *seen]))
"""


@pytest.mark.parametrize(
    ("setting", "expected"), [("same", [True, "same", True]), ("$RAYRIG_ATTEMPT", [False, "2", True])]
)
def test_a_restart_imports_the_workers_libraries_ahead_and_uses_them_if_they_fit(run, tmp_path, setting, expected):
    (tmp_path / "torch.txt").write_text(NOTES_ITS_IMPORT)
    (tmp_path / "job.py").write_text(LOSES_ITS_RAYLET)
    (tmp_path / "job.sh").write_text(
        "[ $RAYRIG_ATTEMPT = 1 ] || until [ -s imported-in-2 ]; do sleep 0.1; done\n"
        f"TORCH_SETTING={setting} python job.py"
    )
    packages = "$(echo own/lib/*/site-packages)"
    install = f"echo {site.getsitepackages()[0]} >{packages}/ours.pth; cp torch.txt {packages}/torch.py"
    install += f"; echo raise ImportError >{packages}/threadpoolctl.py"  # the job's Python need not have it
    command = "rayrig run --restarts 1 --python own/bin/python -- sh job.sh"
    assert run(f"python -m venv --without-pip own; {install}; {command}").result() == expected
