import codecs
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support.running import REPOSITORY

from rayrig import RayrigError
from rayrig._base.settings import Settings, resolve, to_flags
from rayrig._base.units import GIB, format_duration, parse_duration, parse_size
from rayrig._cli import cli
from rayrig._run.launch import Launch

FILE = 'cpus = 1\ngpus = 1\nnodes = 1\nmemory = "1G"\n\n[targets.big]\non = "slurm"\ncpus = 2\ngpus = 2\nnodes = 2\n'


def test_arguments_beat_variables_beat_targets_beat_the_file(tmp_path):
    (tmp_path / "rayrig.toml").write_text(FILE)
    settings = resolve({"on": "big", "cpus": 4}, environ={"RAYRIG_CPUS": "3", "RAYRIG_GPUS": "3"})
    assert (settings.on, settings.cpus, settings.gpus, settings.nodes, settings.memory) == ("slurm", 4, 3, 2, GIB)


def test_pyproject_is_found_from_a_folder_below(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.rayrig]\nstart-timeout = 9\n")
    assert resolve({}, folder=tmp_path / "src/deep").start_timeout == 9


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + FILE.encode(),
        FILE.replace("\n", "\r\n").encode(),
        FILE.encode("utf-16"),
        FILE.encode("utf-16-be"),
        FILE.encode("utf-32"),
        f"\n\n{FILE.upper()}\n\n".encode(),
    ],
    ids=["BOM", "CRLF", "UTF-16", "UTF-16 without a mark", "UTF-32", "upper case"],
)
def test_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "rayrig.toml").write_bytes(saved)
    assert resolve({"on": "big"}) == Settings(on="slurm", cpus=2, gpus=2, nodes=2, memory=GIB)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("cpu = 1", "Did you mean 'cpus'"),
        ("time = '30'", "with its unit"),
        ("nodes = 0", "from 1 to"),
        ("version = 2", "version"),
        ("cpus = ", "not valid TOML"),
        ("on = 'slrum'", "Did you mean 'slurm'"),
        ("#" * (2 << 20), "larger than 1 MiB"),
        ("a = " + "[" * 5000, "rayrig.toml"),
        ("a." * 20_000 + "a = 1", "a key can have 16 parts"),
        ("[" + "'a' . " * 20_000 + "a]", "a key can have 16 parts"),
        ("env = {" + '"\\"".' * 20_000 + "a = 1}", "a key can have 16 parts"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, said):
    (tmp_path / "rayrig.toml").write_text(text)
    with pytest.raises(RayrigError, match=said):
        resolve({})


def test_a_long_list_of_dotted_hosts_is_no_deep_key(tmp_path):
    (tmp_path / "rayrig.toml").write_text(f"hosts = {[f'10.0.0.{n}' for n in range(200)]}")
    assert len(resolve({}).hosts) == 200


def test_a_bare_number_as_a_limit_is_seconds_with_a_warning(tmp_path, capsys):
    (tmp_path / "rayrig.toml").write_text("time = 120\nstart_timeout = 60")
    assert resolve({}).time == 120
    (warning,) = capsys.readouterr().err.splitlines()
    assert re.search(r'time = 120 in \S+ is in seconds.*"2m"', warning)


def test_what_a_verb_or_launcher_cannot_use_of_a_file_is_left_out_in_silence(tmp_path, capsys):
    (tmp_path / "rayrig.toml").write_text('idle = "30m"\nrequeue = false\npartition = "gpu"\nmin_nodes = 4')
    assert resolve({"nodes": 1}, "join", environ={"RAYRIG_COMPUTE": "cpu"}) == Settings(nodes=1)
    assert resolve({"on": "slurm"}, "up") == Settings(on="slurm", idle=1800, partition="gpu", min_nodes=4)
    assert capsys.readouterr().err == ""


def test_a_stored_requeue_becomes_restarts_and_a_typed_one_names_them(tmp_path):
    (tmp_path / "rayrig.toml").write_text('warn_signal = "USR1"\nrequeue = true')
    queued = '{"version": 1, "id": "1", "name": "x", "settings": {"warn_signal": "USR1", "requeue": true}}'
    assert resolve({}, "run") == Launch.decode(queued).settings == Settings(warn_signal="USR1", restarts=100)
    done = CliRunner().invoke(cli, ["run", "--requeue", "--", "true"])
    assert (done.exit_code, "--restarts N" in done.stderr) == (2, True)
    with pytest.raises(RayrigError, match="--restarts N"):
        resolve({}, "run", environ={"RAYRIG_REQUEUE": "1"})


@pytest.mark.parametrize("command", ["ls", "down --all", "gpus"])
def test_a_command_does_not_even_read_the_settings_that_it_cannot_use(tmp_path, command):
    (tmp_path / "rayrig.toml").write_text('env = ["NOT_SET_HERE"]\nrequeue = true\ntime = 120')
    done = CliRunner().invoke(cli, command.split(), env={"RAYRIG_NODES": "many"})
    assert (done.exit_code, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--hosts a --partition gpu", "--partition has no effect with --on ssh; it is for --on slurm"),
        ("--setup true", "--setup has no effect here; it is for --on slurm or pbs or sge or ssh"),
        ("--on slurm --pip torch", "--pip has no effect with --on slurm"),
        ("--warn-before 5", "--warn-before has no effect without --warn-signal"),
    ],
)
def test_a_flag_that_can_have_no_effect_is_named(flags, said):
    done = CliRunner().invoke(cli, ["run", "--dry-run", *flags.split(), "--", "true"])
    assert done.exit_code == 0 and f"warning: {said}" in done.stderr


def test_flags_give_the_same_settings_again():
    given = {
        "cpus": 0,
        "memory": "1.5G",
        "time": "90m",
        "ports": "2000-2999",
        "fork": False,
        "resources": ["a=1", "b=2"],
    }
    flags = to_flags(resolve(given))
    assert " ".join(flags) in CliRunner().invoke(cli, ["run", "--dry-run", *flags, "--", "true"]).output


@pytest.mark.parametrize("target", ["lumi", "frontier"])
def test_the_example_targets_make_batch_scripts(target, monkeypatch):
    monkeypatch.setenv("RAYRIG_SETTINGS", str(REPOSITORY / "examples/rayrig.toml"))
    script = CliRunner().invoke(cli, ["run", "--on", target, "--dry-run", "--", "true"]).output
    assert "#SBATCH --gpus-per-node=8" in script


def test_the_generated_reference_is_up_to_date():
    subprocess.run([sys.executable, REPOSITORY / "docs/generate.py", "--check"], check=True)


@given(st.integers(1, 3599) | st.integers(60, 1439).map(lambda minutes: minutes * 60))
def test_durations_are_read_as_they_are_printed(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@given(st.text(max_size=20) | st.from_regex(r"[0-9.:hmsdgib -]{1,12}", fullmatch=True))
def test_any_text_is_a_number_or_a_value_error(text):
    for parse in (parse_size, parse_duration):
        try:
            assert parse(text) >= 0
        except ValueError as error:
            assert "expected" in str(error)
