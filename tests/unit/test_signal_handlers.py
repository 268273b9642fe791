"""Which of a command's processes get the warning signal."""

import signal
import subprocess
import sys

import psutil
import pytest

from rayrig._base.host import processes


@pytest.mark.parametrize(
    ("script", "on_quit", "warned"),
    [
        ("{python} | cat", signal.SIG_DFL, ["python"]),
        ("trap 'echo saved' USR1; {python}; true", signal.SIG_DFL, ["bash", "python"]),
        ("trap 'echo saved' USR1; {python}; true", signal.SIG_IGN, ["bash", "python"]),
        ("trap 'kill -USR1 $!' USR1; {python} & wait", signal.SIG_DFL, ["bash"]),
        ("trap 'echo tidied' EXIT; {python}; true", signal.SIG_DFL, ["python"]),
        ("trap 'echo tidied' EXIT; {python} & wait", signal.SIG_DFL, ["python"]),
        ("trap 'echo saved' EXIT USR1; sh -c 'echo; sleep 600'; true", signal.SIG_DFL, ["bash"]),
    ],
)
def test_python_under_a_shell_is_warned_once(script, on_quit, warned, request):
    before = signal.signal(signal.SIGQUIT, on_quit)
    request.addfinalizer(lambda: signal.signal(signal.SIGQUIT, before))
    python = f"{sys.executable} -c 'import signal; signal.signal(10, print); print(flush=True); signal.pause()'"
    with subprocess.Popen(["bash", "-c", script.format(python=python)], stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        names = [it.name()[:6] for it in processes.handlers_below(psutil.Process(shell.pid), signal.SIGUSR1)]
        processes.kill_descendants(shell.pid)
    assert names == warned
