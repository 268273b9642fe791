"""Forked workers against plain ones, with the real PyTorch."""

import os

import pytest
from support.lab import run, sh, write


@pytest.mark.lab
def test_a_program_cannot_tell_that_its_workers_are_forked():
    sh("as alice mkdir -p /home/alice/code/other")
    write("code/mine.py", "NAME = 'mine'\n")
    write("code/other/torch.py", "NAME = 'other'\n")
    write("job.sh", """umask 027; ulimit -s 20000; nice -n 2 python $P/worker_traits.py '{"working_dir": "code"}'""")
    forked, plain = (run(f"rayrig run --cpus 2 {flag} -- bash job.sh").result() for flag in ("--fork", "--no-fork"))
    warm = [kind for kind, worker in forked.items() if worker.pop("is_warm")]
    assert warm[:2] == ["usual", "two cpus"] and {"configures torch", "child", "wrapped"}.isdisjoint(warm)
    assert not any(worker.pop("is_warm") for worker in plain.values())
    numbers = [number for side in (forked, plain) for worker in side.values() for number in worker.pop("random")]
    assert len({*numbers}) == len(numbers)
    assert forked == plain
    usual = plain["usual"]
    assert (usual["mine"], usual["status"][0].strip(), usual["standing"][2][0]) == ("mine", "0027", 20000 << 10)
    assert (usual["standing"][0], plain["read by torch"]["jit"]) == (min(19, os.nice(0) + 2 + 15), False)  # Ray adds 15
    assert [plain[it]["precision"] for it in ("configures torch", "child", "too late")] == ["high", "high", "highest"]
