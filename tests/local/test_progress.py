"""What `--stall` takes for progress in a job without PyTorch."""

import pytest

QUIET_WORK = """
import subprocess, sys, time, ray

def for_a_while(step):
    end = time.time() + 8
    while time.time() < end:
        step()

@ray.remote
class Worker:
    def step(self):
        time.sleep(0.5)

    def save(self):
        with open("model", "wb") as file:
            for_a_while(lambda: (file.write(bytes(1 << 20)), time.sleep(0.1)))

    def compile(self):
        for_a_while(lambda: subprocess.run([sys.executable, "-S", "-c", "sum(range(10**7))"]))

    def hang(self):
        while True:
            print(f"waiting {time.strftime('%X')}", end="\\r")
            time.sleep(0.3)

worker = Worker.remote()
while not ray.wait([worker.step.remote()], timeout=1)[0]:
    print("starting")
for_a_while(lambda: ray.get(worker.step.remote()))
ray.get([worker.save.remote(), worker.compile.remote()])
print("RESULT 1")
worker.hang.remote()
while True:
    print(f"\\rwaiting {time.strftime('%X')}", end="", file=sys.stderr)
    time.sleep(0.01)
"""


def test_tasks_saves_and_compiles_are_progress_and_a_status_line_is_not(run, tmp_path):
    (tmp_path / "job.py").write_text(QUIET_WORK)
    script = run("rayrig run --stall 6s -- python job.py")
    assert (script.wait(), script.results()) == (125, [1])


@pytest.mark.parametrize("around", ["{}", "script -qec '{}' /dev/null"], ids=["to a file", "in a terminal"])
def test_attempts_that_only_redraw_a_bar_stop_after_three(run, tmp_path, around):
    bar = "while printf '\\r 1/5 [00:%s<?]' $((i += 1)); do sleep 0.1; done"
    (tmp_path / "job.sh").write_text(f"[ -t 1 ] && echo tty >>ran || echo file >>ran; echo starting; {bar}")
    script = run(around.format("rayrig run --stall 1s --restarts 9 -- sh job.sh"))
    assert script.wait() == 125
    assert (tmp_path / "ran").read_text().split() == ["file" if around == "{}" else "tty"] * 4  # the first has had news


def test_a_notifier_that_cannot_be_parsed_is_not_quoted(run):
    script = run("rayrig run --notify 'echo hush (' -- true").succeeds()
    assert ("--notify has failed" in script.err, "hush" in script.err) == (True, False)


def test_a_notifier_that_hangs_is_ended_and_changes_nothing(run):
    script = run("rayrig run --notify 'sleep 600' -- sh -c 'exit 3'")
    assert (script.wait(), "--notify was ended after" in script.err) == (3, True)
