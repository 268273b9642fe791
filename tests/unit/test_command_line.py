import json
import os
import re
import subprocess
import sys

import pytest
from support.machines import MI210, PCI, write

from rayrig._run.launch import Launch


def rayrig(*arguments, **environ):
    command = [sys.executable, "-X", "importtime", "-m", "rayrig", *arguments]
    done = subprocess.run(command, env=os.environ | environ, capture_output=True, text=True, check=False)
    lines = done.stderr.splitlines()
    done.imported = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time")}
    done.stderr = "\n".join(line for line in lines if not line.startswith("import time"))
    return done


def test_help_imports_nothing_heavy():
    done = rayrig("--help")
    assert "rayrig run -- python job.py" in done.stdout
    assert not done.imported & {"ray", "rich", "asyncio", "psutil", "msgspec"}


def test_gpus_shows_what_is_there_and_hidden_without_ray(tmp_path):
    environ = {"RAYRIG_SYSROOT": str(write(tmp_path, MI210)), "HIP_VISIBLE_DEVICES": "3,0"}
    done = rayrig("gpus", "--gpu-env=hip", **environ)
    assert done.stdout.splitlines()[1].split() == f"3 1 AMD Instinct MI210 64 GiB gfx90a {PCI[3]} 0 0".split()
    assert f"hidden: {PCI[1]} (AMD Instinct MI210): HIP_VISIBLE_DEVICES='3,0' leaves it out" in done.stdout
    assert "ray" not in done.imported
    listed = json.loads(rayrig("gpus", "--gpu-env=hip", "--json", **environ).stdout)["gpus"]
    assert [gpu["pci"] for gpu in listed] == [PCI[3], PCI[0]]


def test_a_dry_run_shows_each_node_and_no_value_of_a_variable(tmp_path):
    done = rayrig("run", "--dry-run", "--nodes=2", "--rehearse=mi250x:2", "--env=KEY=hush", "--", "touch", "a b")
    assert done.stdout.count("2 GPUs (pretend AMD Instinct MI250X: 0, 1)") == 2
    assert "touch 'a b'" in done.stdout
    assert "hush" not in done.stdout
    assert not (tmp_path / "a b").exists()


def test_the_batch_script_keeps_text_as_text(tmp_path):
    words = ["$(touch pwned)", "a 'b'\n#SBATCH --nodes=9\nLAUNCH\n", "*", os.fsdecode(b"caf\xe9")]
    flags = ["--nodes=2", "--time=90s", "--memory=1G", "--env=KEY=hush", "--sbatch=qos=low"]
    script = rayrig("run", "--on=slurm", "--dry-run", *flags, "--", *words).stdout
    assert {"#SBATCH --nodes=2", "#SBATCH --time=2", "#SBATCH --mem=1024M", "#SBATCH --qos=low"} <= {
        *script.splitlines()
    }
    assert "hush" not in script
    shown = subprocess.check_output(["bash", "-c", re.sub("\nexec .* <<", "\ncat <<", script)], text=True)
    assert Launch.decode(shown).command == tuple(words)
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("run", "Missing argument"),
        ("run --memory lots -- true", "bad --memory 'lots'"),
        ("run --rehearse mi999:8 -- true", "Types: mi100"),
        ("run --on ssh -- true", "needs --hosts"),
        ("run --hosts=-oProxyCommand=x -- true", "bad --hosts"),
        ("run --on slurm --sbatch=--output=x -- true", "--sbatch cannot take --output"),
        ("exec python job.py", "after `--`"),
        ("cancel x", "Did you mean 'down'?"),
        ("run --qos high -- true", "Write --sbatch=--qos="),
        ("run --gpus-per-node 8 -- true", "Write --gpus,"),
        ("run --on slurm -- python helo.py", "there is no helo.py"),
        ("run --requirements needs.txt -- true", "there is no such file"),
        ("forward x eighty", "from 1 to 65535"),
        ("usage --since week", "expected a duration"),
    ],
)
def test_mistakes_are_named_without_a_traceback(arguments, said):
    done = rayrig(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
    assert "Traceback" not in done.stderr


def test_our_own_output_to_a_full_disk_is_an_error_without_a_traceback():
    done = subprocess.run(f"{sys.executable} -m rayrig ls >/dev/full", shell=True, stderr=subprocess.PIPE, text=True)
    assert done.returncode and "rayrig: error:" in done.stderr and "Traceback" not in done.stderr


def test_completion():
    assert "_RAYRIG_COMPLETE" in rayrig("completion", "bash").stdout
    done = rayrig(_RAYRIG_COMPLETE="bash_complete", COMP_WORDS="rayrig run --gpu-env r", COMP_CWORD="3")
    assert done.stdout.split() == ["plain,rocr"]
