import itertools
import json
import os
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs import doctor_packages
from support import machines

from rayrig._base.errors import RayrigError
from rayrig._doctor.compat.knowledge import knowledge
from rayrig._doctor.compat.stack import product_named, typed
from rayrig._doctor.compat.verdict import judge
from rayrig._gpus.products import AMD_PRODUCTS

FIRST = {"gpu": "mi300x", "rocm": "6.4.1", "torch": "2.6.0", "ray": "2.48.0.post0", "python": "3.12"}


def verdict(**changes):
    return judge(typed(**FIRST | changes))


def compat(*options, **environ):
    return subprocess.run(
        ["rayrig", "compat", *options], env=os.environ | environ, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("row", knowledge().stacks, ids=lambda row: row.rocm)
def test_each_row_is_validated_and_its_image_is_of_its_versions(row):
    for gpu in row.gpus:
        found = judge(typed(gpu, rocm=row.rocm, torch=row.torch, ray=row.ray, python=row.python))
        assert (found.verdict, found.nearest) == ("validated", row)
    assert not row.image or all(it in row.image for it in (row.ray, f"rocm{row.rocm}", f"py{row.python}", row.torch))


@pytest.mark.parametrize(
    "change",
    [
        *({"gpu": name} for name in ("AMD Instinct MI300X", " MI-300X ", "gfx942", "GFX942:sramecc+:xnack-", "mi210")),
        *({"gpu": name} for name in ("AMD-Instinct-MI300X-OAM", "AMD Instinct™ MI300X VF", "instinct_mi300x")),
        *({"rocm": version} for version in ("rocm-6.4.1", "ROCm 6.4.1", "v6.4.1", "6.4.1-83")),
        *(
            {"torch": version}
            for version in ("2.6.0+git684f6f2", "2.6", "torch==2.6.0", "2.6.0a0+git1", "2.6.0+rocm6.4.1")
        ),
        *({"python": version} for version in ("3.12.10", "Python 3.12.3", "py3.12", None)),
        {"ray": "ray[default]==2.48.0.POST0"},
    ],
    ids=str,
)
def test_names_and_versions_as_people_type_them(change):
    assert verdict(**change).verdict == "validated"


@pytest.mark.parametrize(
    ("change", "expected", "reason"),
    [
        ({"gpu": "MI250X"}, "unvalidated", "MI250X is not among MI300X, MI210"),
        ({"gpu": "mi300a"}, "unvalidated", "MI300A is not among"),
        ({"ray": "2.48.0"}, "unvalidated", "Ray is 2.48.0, not 2.48.0.post0"),
        ({"rocm": "6.4.2"}, "unvalidated", "ROCm is 6.4.2"),
        ({"torch": "2.6.0+rocm6.2.4"}, "unvalidated", "PyTorch is 2.6.0+rocm6.2.4"),
        ({"ray": None}, "unvalidated", "no Ray is named"),
        ({"gpu": "RX 9070 XT", "rocm": "6.4"}, "unvalidated", "RX 9070 is not among"),
        ({"gpu": "Radeon RX 9070", "rocm": "6.4.0"}, "broken", "needs ROCm 6.4.1"),
        ({"gpu": "mi355x"}, "broken", "MI355X (gfx950) needs ROCm 7.0"),
        ({"gpu": "gfx950", "rocm": "7.1", "torch": "2.8.0+rocm6.4"}, "broken", "not 6.4"),
        ({"torch": "2.6.0+cu124"}, "broken", "not a ROCm build"),
        ({"python": "3.14"}, "broken", "Python 3.14 needs Ray 2.55"),
        ({"ray": "2.9.3"}, "broken", "rayrig needs Ray 2.48"),
    ],
)
def test_what_is_not_validated_says_why(change, expected, reason):
    found = verdict(**change)
    assert found.verdict == expected and reason in found.reasons[0]


def test_the_nearest_stack_and_image_run_on_the_gpu():
    found = verdict(gpu="mi355x")
    assert "MI355X" in found.nearest.gpus and "rocm7.0.0" in found.image
    assert verdict(gpu="mi250x", rocm="7.0").nearest.rocm == "6.4.1"  # the one with a GPU of its target
    assert verdict(rocm="10.2", torch="2.14", ray="3.0.0.dev0", python="3.14").verdict == "validated"


def test_every_product_that_discovery_names_is_known():
    assert [product.model for product in AMD_PRODUCTS.values() if not product_named(product.model)] == []


@given(st.sampled_from(list(FIRST)), st.text(max_size=12) | st.text("0123456789.+-!rcgfx ", max_size=12))
def test_any_text_gives_a_verdict_or_a_clear_error(field, text):
    try:
        assert verdict(**{field: text}).nearest in knowledge().stacks
    except RayrigError as error:
        assert error.status == 2 and repr(text) in error.message


def test_this_machine_is_read_without_importing_anything(tmp_path):
    root = machines.write(tmp_path / "machine", machines.MACHINES["mi300x-vf"])
    (root / "opt/rocm/.info").mkdir(parents=True)
    (root / "opt/rocm/.info/version").write_text("6.4.1-83\n")
    doctor_packages.package(tmp_path, "ray", "1/0", _version="version = '2.48.0.post0'")
    doctor_packages.package(tmp_path, "torch", "1/0", version="__version__ = '2.6.0+git684f6f2'\nhip = '6.4.43483'")
    here = {"RAYRIG_SYSROOT": str(root), "PYTHONPATH": str(tmp_path)}
    stack = json.loads(compat("--json", **here).stdout)["stack"]
    assert stack | {"python": "3.12"} == FIRST | {"gpu": "MI300X", "gfx": "gfx942", "torch": "2.6.0+git684f6f2"}

    doctor_packages.package(tmp_path, "torch", "1/0", version="__version__ = '2.6.0'\ncuda = '12.4'")
    broken = compat(**here)
    assert broken.returncode == 1 and broken.stdout.startswith("broken")


def test_the_docker_line_passes_the_devices_and_their_groups(tmp_path):
    root = machines.write(tmp_path / "machine", machines.MI210)
    group = os.getgid() or 993
    os.chown(root / "dev/dri/renderD131", -1, group)
    line = compat("--docker", RAYRIG_SYSROOT=str(root)).stdout
    words = shlex.split(line)
    assert {("--device", "/dev/kfd"), ("--device", "/dev/dri"), ("--group-add", str(group))} <= {
        *itertools.pairwise(words)
    }
    assert words[-2:] == [knowledge().stacks[0].image, "bash"] and line.count("\n") == 1
