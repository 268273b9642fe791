"""What the doctor asks of Ray. CI runs this on each supported Ray."""

import os

from rayrig._doctor.probe import Probe


def test_ray_says_how_large_it_takes_the_machine_to_be():
    outcome = Probe("ray", 100).outcome(float("inf"))
    assert (outcome.imported, outcome.error) == (True, None)
    assert 1 <= outcome.cpus <= os.cpu_count() and outcome.memory > 1 << 28


def test_a_recorded_machine_is_rehearsed_and_its_gpus_are_held(run, amd_machine):
    report = run("""
        HIP_VISIBLE_DEVICES=6,1 rayrig doctor --record machine.json >&2
        mkdir without; echo 'raise ImportError' >without/torch.py
        RAYRIG_SYSROOT=/nowhere PYTHONPATH=without rayrig doctor --cluster --rehearse machine.json --json
    """)
    assert "2 x pretend AMD Instinct MI210" in report.succeeds().err
    assert report.json()["facts"][0] == "An actor ran on 1 of 1 node."
    assert "which devices 2 GPUs are" in report.json()["unchecked"][0]
