"""What crosses a link: the launch, our own lines, and the working folder."""

import os
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrig import RayrigError
from rayrig._base.host import origin
from rayrig._base.settings import Settings, resolve
from rayrig._launchers.direct import Direct
from rayrig._run import records
from rayrig._run.agent_spec import AgentSpec, Shell
from rayrig._run.launch import Launch
from rayrig._transport.folder import contents
from rayrig._transport.stdio import messages, shells

RULES = contents.Rules(1 << 20, 100, "Send less.")
# A queued job holds this; it must open in every later release.
LAUNCH_1 = """{"version": 1, "id": "ab", "name": "x", "settings": {"on": "slurm", "time": 90.0, "env": {"A": ""},
"ports": [2000, 2999]}, "command": ["python", "job.py"], "owned": false, "joins": false}"""


def test_a_launch_of_version_1_opens_and_a_later_one_is_refused():
    expected = Settings(on="slurm", time=90, env={"A": ""}, ports=(2000, 2999))
    assert Launch.decode(LAUNCH_1) == Launch(id="ab", name="x", settings=expected, command=("python", "job.py"))
    for text in (LAUNCH_1.replace('"version": 1', '"version": 2'), "[]", "{"):
        with pytest.raises(RayrigError, match="one release of rayrig everywhere"):
            Launch.decode(text)


@given(st.lists(st.binary().map(os.fsdecode)))
def test_any_command_travels_on_one_line(words):
    settings = resolve({"memory": "1G", "fork": False, "preload": "a,b", "resources": "a=1"}, environ={})
    spec = AgentSpec.of(Launch.new(settings, command=tuple(words)))
    assert spec.encode().isascii() and "\n" not in spec.encode()
    assert AgentSpec.decode(spec.encode()) == spec


@given(st.binary(), st.binary(max_size=40))
def test_an_event_is_found_behind_noise_and_a_cut_one_is_an_error(data, noise):
    line = messages.event_line(messages.Output(data))
    assert messages.parse_event(noise.replace(b"\x1e", b"") + line) == messages.Output(data)
    with pytest.raises(ValueError, match="char"):
        messages.parse_event(line[:-2])


def test_a_garbled_line_ends_the_start_at_once_and_is_recorded():
    garbled = messages.event_line(messages.Ready())[:-9].decode()
    shell = Shell(argv=("sh", "-c", f"echo {shlex.quote(garbled)}; cat >/dev/null"), hosts=("far",))
    launch = Launch.new(Settings(), "x")
    with pytest.raises(RayrigError, match="far: sh has garbled a message"):
        Direct(AgentSpec.of(launch, record=records.new(launch, "local")), shell).start()
    assert (records.load("x").exit_status, records.load("x").reason) == (125, "not-started")


def test_a_shell_that_cannot_be_run_frees_the_name():
    launch, shell = Launch.new(Settings(), "x"), Shell(argv=("no-such-shell",), hosts=("far",))
    with pytest.raises(RayrigError, match="cannot run no-such-shell"):
        Direct(AgentSpec.of(launch, record=records.new(launch, "local")), shell).start()
    assert records.load("x").reason == "not-started"


def make(*names, text="x"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def sent(folder, rules=RULES):
    return {name for name in contents.of(folder, rules) if not (folder / name).is_dir()}


@pytest.mark.parametrize(
    "secret",
    [
        ".env",
        ".ENV",
        ".env.local",
        "sub/prod.env",
        ".netrc",
        ".aws/config",
        ".kube/config",
        "id_rsa",
        ".git-credentials",
        ".env~",
        ".env-prod",
        "rayrig.toml.amltmp",
        ".streamlit/secrets.toml",
    ],
)
def test_a_secret_stays_behind_and_is_named(tmp_path, capsys, secret):
    make("job.py", ".env.example", "env.py", secret, ".git/HEAD", "venv/pyvenv.cfg", "rayrig.toml")
    assert sent(tmp_path) == {"job.py", ".env.example", "env.py"}
    assert f"secrets: {secret.removesuffix('/config')};" in capsys.readouterr().err


def test_keys_are_known_by_their_text_and_links_by_where_they_lead(tmp_path):
    make("job/server.pem", "job/server.key.bak", text="-----BEGIN PRIVATE KEY-----")
    make("job/authority.pem", ".ssh/work", "data.csv")
    Path("job/innocent").symlink_to("../.ssh/work")
    Path("job/data").symlink_to("../data.csv")
    assert sent(tmp_path / "job", RULES._replace(follows_links=True)) == {"authority.pem", "data"}


def test_other_settings_stay_behind_if_they_set_variables(tmp_path):
    make("rayrig.prod.toml", text='env = { KEY = "hush" }')
    make("rayrig.test.toml", text="nodes = 2")
    assert sent(tmp_path) == {"rayrig.test.toml"}


def test_a_file_that_goes_during_the_walk_is_passed_over(tmp_path):
    make("a.py", "b.tmp")
    assert sent(tmp_path, RULES._replace(is_ignored=lambda _: Path("b.tmp").unlink(missing_ok=True))) == {"a.py"}


def test_records_stay_behind_and_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYRIG_HOME", "state")
    make("state/clusters/x/record.json", "a", "b")
    assert sent(tmp_path) == {"a", "b"}
    with pytest.raises(RayrigError, match=r"too large.*\nSend less"):
        sent(tmp_path, RULES._replace(most_files=1))


def test_a_data_set_does_not_hide_the_code_beside_it(tmp_path, monkeypatch):
    for name in ("src/pkg/model.py", *(f"data/{number}/image" for number in range(300))):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(origin, "is_on_one_host", lambda folder: True)
    assert "src/pkg/model.py" in origin.described()[origin.VARIABLE]


def test_each_host_is_reached_as_its_own_user():
    logins = ("alice@a", "bob@b")
    head = shells.login(logins[0], Settings())
    assert [shells.to_another_host(head, it, logins).argv[-2] for it in "bc"] == ["bob@b", "alice@c"]
