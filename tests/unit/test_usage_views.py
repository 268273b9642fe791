"""What status, top and Prometheus make of a cluster's status."""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs.usage_made_up import cluster, gpu, node, sweep_at
from prometheus_client.parser import text_string_to_metric_families

from rayrig._base.model.node import Pending
from rayrig._cli import usage_view
from rayrig._usage import metrics

WAITING = Pending(request="1 GPU", count=40, reason="what it needs is in use", impossible=False)


def screen(status, width=80, height=24):
    lines = usage_view.fitted(status, width, height)
    assert len(lines) <= height and max(line.cell_len for line in lines) <= width
    return "\n".join(line.plain for line in lines)


def test_64_nodes_of_8_gpus_all_show_in_80_by_24():
    shown = screen(cluster(sweep_at(0.4, 64), pending=(WAITING,)))
    cells = dict(re.findall(r"(node\d+) +([0-9.iUX?]{8})\b", shown + " "))
    assert len(re.findall(r"node\d+ +[0-9.iUX?]{8}", shown)) == 64
    assert cells["node1"].endswith("iX")
    assert "node1 GPU 7 intruder: pid 5230 (python, 9 GiB)" in shown and "waiting: 40 x (1 GPU)" in shown


def test_long_host_names_give_way_before_nodes_do():
    nodes = [node(f"gpu-cluster-west-{n:03}.example.org", *(gpu(i, "A", 99) for i in range(8))) for n in range(64)]
    assert len(set(re.findall(r"~\S*(\d{3}) 9{8}", screen(cluster(nodes))))) == 64


def test_when_even_the_grid_is_too_large_flagged_nodes_come_first():
    nodes = [node(f"n{n}", *(gpu(i, "A", 0, flags=("idle",) * (n == 900)) for i in range(8))) for n in range(1000)]
    assert re.search(r"\nn900 +i{8}.*\nand \d+ more nodes", screen(cluster(nodes)), re.DOTALL)


def test_a_small_cluster_is_shown_in_full_with_the_end_of_each_name():
    shown = screen(cluster([node("a", gpu(0, "train_" + "very_" * 9 + "00017", None, "trial"))]))
    assert re.search(r"0000:c1:00.0 +1 +\? +\?/64 +\? +\? +4100 trial train_\S*~\S*_00017$", shown)


@given(st.text(max_size=60), st.integers(1, 200), st.integers(1, 60), st.integers(0, 30))
def test_any_name_stays_text_in_any_window(name, width, height, nodes):
    status = cluster([node(f"n{n}", gpu(0, name or "a", flags=("idle",))) for n in range(nodes)])
    assert screen(status, width, height).replace("\n", "").isprintable()


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1))
def test_any_name_stays_one_label_in_prometheus(name):
    text = metrics.text_of(cluster([node("a", gpu(0, name))])).decode()
    assert sum(line.startswith("rayrig_gpu_holder_ratio{") for line in text.split("\n")) == 1
    assert all(line.startswith(("rayrig_", "# ")) for line in text.split("\n")[:-1])


def test_prometheus_has_the_same_figures_and_none_for_the_unknown():
    gpus = gpu(0, 'say "\\hi"\n', 87, celsius=61.0), gpu(1, "B", 0, flags=("idle",)), gpu(2, None, None)
    text = metrics.text_of(cluster([node("a", *gpus)], pending=(WAITING,))).decode()
    samples = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert {it.labels["gpu"]: it.value for it in samples["rayrig_gpu_busy_ratio"]} == {"0": 0.87, "1": 0}
    assert [(it.labels["gpu"], it.labels["flag"]) for it in samples["rayrig_gpu_flag"] if it.value] == [("1", "idle")]
    assert samples["rayrig_gpu_holder_ratio"][0].labels["name"] == 'say "\\hi"\n'
    assert [it.value for it in samples["rayrig_pending_requests"]] == [40, 0]
    assert "rayrig_gpu_power_watts" not in samples


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("status", "no cluster is running"), ("top other", "no cluster named other"), ("status --listen 0", "a port")],
)
def test_mistakes_get_their_cause(arguments, cause):
    done = subprocess.run(["rayrig", *arguments.split()], capture_output=True, text=True, check=False)
    assert done.returncode and cause in done.stderr and not done.stdout
