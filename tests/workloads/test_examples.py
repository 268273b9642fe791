"""Each example, started as its first lines say, on two nodes."""

import ast
import json
import re
import signal
import urllib.request

import pyarrow.parquet
import pytest
from support.running import REPOSITORY
from workloads import servers

EXAMPLES = REPOSITORY / "examples"


@pytest.fixture
def example(run, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # .ci/install-workloads has downloaded the model
    monkeypatch.setenv("RAY_worker_niceness", "0")
    return lambda command, options="": run(
        f"exec rayrig run --nodes 2 --cpus 2 {options} -- python {EXAMPLES}/{command}"
    )


def numbers(pattern, script):
    match = re.search(pattern.replace("#", r"([-+.e\d]+)"), script.succeeds().out)
    assert match, str(script)
    return [float(text) for text in match.groups()]


def dictionaries(script):
    return [ast.literal_eval(line) for line in script.succeeds().out.splitlines() if line.startswith("{")]


def test_tune_finds_the_better_rate_with_a_gpu_each_and_is_warned_of_a_cpu_pytorch(example, amd_machine):
    script = example("tune_language_model.py --rates 1e-8 1e-4 --steps 3", "--gpus 1")
    rate, before, after, gpus = numbers("best rate #: loss # -> #, GPUs per trial: #", script)
    assert (rate, gpus) == (1e-4, 1)
    assert after < before - 0.1
    assert re.search("warning: .*is a CPU build, so it will run on the CPU; these AMD GPUs need a ROCm", script.err)


def test_train_with_two_workers_on_each_node(example):
    script = example("train_pytorch.py")
    accuracy, workers = numbers("accuracy # from # workers", script)
    assert accuracy > 0.95
    assert workers == 4
    assert "CPU build" not in script.err


def test_serve_answers_over_http(example):
    port = servers.free_port()
    script = example(f"serve_model.py --port {port}").says("serving on")
    request = urllib.request.Request(f"http://127.0.0.1:{port}", json.dumps({"prompt": "1, 2, 3, 4, 5, 6,"}).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as response:
        assert json.load(response)["text"].startswith("1, 2, 3, 4, 5, 6, 7, 8")
    script.process.send_signal(signal.SIGTERM)
    script.wait()


def test_data_scores_every_row(example, tmp_path):
    example("data_inference.py").succeeds()
    scores = pyarrow.parquet.read_table(tmp_path / "results/scores").sort_by("id")
    assert scores["score"].to_pylist() == [2 * (id % 10) - id % 7 for id in range(700_000)]


def test_xgboost_learns_and_says_that_it_cannot_use_amd_gpus(example, amd_machine):
    script = example("train_xgboost.py", "--gpus 1")
    accuracy, workers = numbers("accuracy # from # workers", script)
    assert accuracy > 0.97
    assert workers == 2
    assert "cannot use these GPUs" in script.out


def test_dask(example):
    assert numbers("spent #", example("dask_frames.py")) == [9000]


def test_spark_with_delta_on_azure_storage_and_jdbc(lake, postgresql, database_uri, example, monkeypatch):
    servers.psql(database_uri, "CREATE TABLE shops (shop, town) AS VALUES (0, 'Oslo'), (1, 'Lima')")
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")  # for a short life on two cores
    url = f"jdbc:postgresql://{database_uri.partition('@')[2]}?user=tester&password={servers.PASSWORD}"
    assert dictionaries(example(f"spark_delta.py --table {lake}/orders --jdbc-url '{url}'")) == [
        {"shop": 0, "paid": 4000, "latest": 2**53 + 9998, "town": "Oslo"},
        {"shop": 1, "paid": 4000, "latest": 2**53 + 9999, "town": "Lima"},
    ]


def test_azure_storage(lake, example):
    expected = [{"shop": shop, "amount": 1000 * sum(range(shop, 100, 4))} for shop in range(4)]
    assert dictionaries(example(f"azure_storage.py {lake}/demo")) == expected


def test_sql(database_uri, example, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", database_uri)
    assert numbers("wrote # orders, of which # are large", example("synapse_sql.py")) == [100_000, 10_000]
    assert servers.psql(database_uri, "SELECT COUNT(DISTINCT id) FROM rayrig_example_orders") == ["100000"]
