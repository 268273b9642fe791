"""Recording a machine, and replaying one that may come from anybody."""

import getpass
import json
import os
import re
import socket
import subprocess

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from programs import doctor_packages
from support import machines

from rayrig._base.errors import RayrigError
from rayrig._base.model.gpu import Hidden, Inventory
from rayrig._base.settings import Settings
from rayrig._gpus import amd, recording
from rayrig._gpus.inventory import select, take_inventory

ANY_FIXTURES = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def found(tmp_path):
    return amd.discover(machines.write(tmp_path / "machine", machines.MACHINES["mi300x-qpx"]))


@pytest.fixture
def recorded(found):
    return msgspec.to_builtins(recording.of_machine(found, {}))


def replay(data):
    with open("machine.json", "wb") as file:
        file.write(data if isinstance(data, bytes) else json.dumps(data).encode())
    return take_inventory(Settings(rehearse="machine.json"), {})


def test_the_replay_shows_what_the_machine_showed_and_the_file_names_nobody(found, tmp_path):
    doctor_packages.torch(tmp_path / "site", version="2.9.0+built.by.carol")
    private = {"PYTHONPATH": "site", "HF_TOKEN": "hunter2", "https_proxy": "http://carol:hunter2@localhost:1"}
    there = (
        os.environ
        | private
        | {"RAYRIG_SYSROOT": "machine", "ROCR_VISIBLE_DEVICES": "5,2,7,carol", "HIP_VISIBLE_DEVICES": "2,0"}
    )
    subprocess.run(["rayrig", "doctor", "--record", "m.json"], env=there, check=False, capture_output=True)
    text = (tmp_path / "m.json").read_text()
    assert not {"carol", "hunter2", getpass.getuser(), socket.gethostname(), "tmp"} & {*re.split(r"\W", text)}
    assert "masks-stack" in json.loads(text)["findings"]

    real = json.loads(subprocess.check_output(["rayrig", "gpus", "--json"], env=there))
    again = json.loads(subprocess.check_output(["rayrig", "gpus", "--json", "--rehearse", "m.json"]))
    assert [gpu["index"] for gpu in real["gpus"]] == [7, 5]
    assert again["gpus"] == [gpu | {"pretend": True} for gpu in real["gpus"]]
    assert [it["name"] for it in again["hidden"]] == [it["name"] for it in real["hidden"]]


def test_a_file_copied_from_a_bug_report_reads_the_same(recorded):
    pasted = json.dumps(recorded).replace('"amd"', '"AMD"')
    assert replay(f"```json\n{pasted}\n```\n".encode()) == replay(recorded)


def test_a_group_is_not_named():
    refused = Inventory(hidden=(Hidden("0000:05:00.0", "/dev/kfd is refused; join the group carol"),))
    assert recording.of_machine(refused, {}).hidden[0].reason == "/dev/kfd is refused"


MASK = st.lists(st.sampled_from([*"0127", " 1", "0x2", "01", "", "all", "GPU-abc", "what?"]), max_size=4).map(",".join)


@ANY_FIXTURES
@given(st.dictionaries(st.sampled_from([f"{it}_VISIBLE_DEVICES" for it in ("ROCR", "HIP", "CUDA")]), MASK))
def test_any_masks_replay_as_they_acted(found, environ):
    replayed = replay(msgspec.json.encode(recording.of_machine(found, environ)))
    assert [gpu.pci for gpu in replayed.gpus] == [gpu.pci for gpu in select(found, environ, Settings()).gpus]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_reads_the_same(recorded, encoding):
    assert replay(json.dumps(recorded, indent=2).replace("\n", "\r\n").encode(encoding)) == replay(recorded)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda it: it | {"version": 2}, "newer rayrig"),
        (lambda it: it | {"environ": {"LD_PRELOAD": "x"}}, "environ"),
        (lambda it: it | {"gpus": it["gpus"] * 2}, "one address"),
        (lambda it: it | {"gpus": it["gpus"] * 100}, "length <= 256"),
        (lambda it: it | {"gpus": [it["gpus"][0] | {"model": "\x1b[2J"}]}, r"gpus\[0\].model"),
        (lambda it: it | {"gpus": [it["gpus"][0] | {"ray_type": "a\n"}]}, r"gpus\[0\].ray_type"),
        (lambda it: it | {"findings": ["x" * (1 << 20)]}, "over 1 MiB"),
        (lambda it: b'{"other": ' + b"[" * 500_000, "nested too deeply"),
        (lambda it: {"gpus": []}, "missing required field `format`"),
        (lambda it: b"", "not a recorded machine"),
    ],
)
def test_other_files_are_refused_with_the_cause(recorded, change, cause):
    with pytest.raises(RayrigError, match=cause):
        replay(change(recorded))


@pytest.mark.parametrize(("path", "cause"), [("/dev/zero", "not a plain file"), ("gone.json", "No such file")])
def test_so_is_what_is_no_file(path, cause):
    with pytest.raises(RayrigError, match=cause):
        take_inventory(Settings(rehearse=path), {})


@ANY_FIXTURES
@given(st.sampled_from(recording.RecordedGpu.__struct_fields__), st.none() | st.integers() | st.text(max_size=8))
def test_any_value_in_any_field_gives_printable_gpus_or_a_clear_error(recorded, field, value):
    try:
        gpus = replay(recorded | {"gpus": [recorded["gpus"][0] | {field: value}]}).gpus
    except RayrigError as error:
        assert field in error.message and error.message.isprintable()
    else:
        assert all(str(shown).isprintable() for shown in msgspec.structs.astuple(gpus[0]))
