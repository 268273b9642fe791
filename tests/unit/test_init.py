"""From the facts of a site to a target."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrig import RayrigError
from rayrig._base.settings import resolve
from rayrig._providers.slurm import partitions
from rayrig._remote import target
from rayrig._remote.survey import Facts

SINFO = """\
standard|up|2-00:00:00|1022|(null)
small-g|up|3-00:00:00|200|gpu:mi250:8(S:0)
standard-g|up|2-00:00:00|2000|gpu:mi250:8
standard-g|up|2-00:00:00|688|gpu:mi250:4
debug*|up|30:00|8|(null)
old|down|infinite|4|gpu:4
"""
SITE = {"user": "me", "scheduler": "slurm", "partitions": partitions.parse(SINFO), "accounts": ["p1", "p2"]}


def set_up(site, name="site"):
    """Returns the target's settings, and what was asked. Each answer is the last choice."""
    asked = {}
    lines = target.lines_for(site, "me@host", Path.cwd(), lambda what, it: asked.setdefault(what, [*it])[-1])
    target.append(target.file_for(name, Path.cwd()), name, lines)
    return resolve({"on": name}, "run", may_go_via=True), asked


def test_partitions_are_summed_up():
    found = {it.name: str(it) for it in partitions.parse(SINFO)}
    assert found["standard-g"] == "2688 nodes with 8 GPUs, for 2d" and found["debug"] == "8 nodes, for 30m"
    assert "old" not in found


@given(st.lists(st.sampled_from(["a", "*", "|", "up", "1", "-", ":", "00", "gpu:", "\n"])).map("".join))
def test_any_answer_of_sinfo_can_be_shown(text):
    assert bool(partitions.described(partitions.parse(text))) == bool(partitions.parse(text))


def test_only_what_has_several_answers_is_asked():
    Path("uv.lock").touch()
    settings, asked = set_up(Facts(**SITE, scratch={"p2": "/scratch/p 2/me/rayrig"}))
    assert asked == {"account": ["p1", "p2"], "partition": ["standard-g", "small-g"]}
    assert (settings.via, settings.on, settings.account, settings.gpus) == ("me@host", "slurm", "p2", 8)
    assert (settings.setup, settings.requirements) == (("export RAYRIG_HOME='/scratch/p 2/me/rayrig'",), "uv.lock")
    assert set_up(Facts(user="me"), "workstation")[1] == {}


def test_lumi_and_frontier_get_their_modules_and_image():
    lumi, asked = set_up(Facts(**SITE, cluster="lumi", image="/appl/newest.sif"), "lumi")
    assert (lumi.partition, lumi.wrap, lumi.cpus, [*asked]) == (
        "standard-g",
        "singularity run /appl/newest.sif",
        56,
        ["account"],
    )
    assert "module load rccl-net-plugin" in set_up(Facts(**SITE, cluster="frontier"), "frontier")[0].setup


@pytest.mark.parametrize(
    ("name", "text"),
    [("rayrig.toml", "\ufeff# mine\r\ntime = '2h'"), ("pyproject.toml", "[tool.rayrig]\ntime = '2h'\n")],
)
def test_the_users_own_settings_stay_as_they_are(name, text):
    Path(name).write_bytes(text.encode())
    assert set_up(Facts(**SITE))[0].time == 7200 and Path(name).read_bytes().startswith(text.encode())
    with pytest.raises(RayrigError, match="has a target site already"):
        set_up(Facts(**SITE))


def test_a_file_that_can_take_no_table_is_left_alone():
    Path("rayrig.toml").write_text("targets = {}")
    with pytest.raises(RayrigError, match=r"(?s)Write this into it yourself.*\[targets.site\]"):
        set_up(Facts(**SITE))
    assert Path("rayrig.toml").read_text() == "targets = {}"
