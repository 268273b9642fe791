"""The limits of forked workers, with the real PyTorch."""

import textwrap

JOB = """
    import importlib.util, json, os, sys, ray, torch

    def customized():
        return sys.modules["sitecustomize"].RAN_IN == os.getpid()

    def lazily():
        spec = importlib.util.find_spec("torch")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        module = sys.modules["torch"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.ones(2).sum().item()

    class Late:
        def __init__(self):
            os.environ["PYTORCH_JIT"] = "0"

        def jit(self):
            import torch
            return bool(torch.jit._state._enabled)

    class Warm:
        def is_warm(self):
            return bool(torch) and "libtorch" in open(f"/proc/{os.getppid()}/maps").read()

    custom = {"env_vars": {"PYTHONPATH": os.path.abspath("custom")}}
    late, warm = ray.remote(Late).remote(), ray.remote(Warm).remote()
    tasks = [ray.remote(runtime_env=custom)(customized).remote(), ray.remote(max_calls=1)(lazily).remote()]
    print("RESULT", json.dumps(ray.get([*tasks, late.jit.remote(), warm.is_warm.remote()])))

    from ray.train.torch import TorchTrainer
    TorchTrainer(lambda: open(os.path.expanduser("~/train"), "w").write(str(Warm().is_warm()))).fit()
"""


def test_only_what_imports_pytorch_first_inherits_it(run, tmp_path):
    (tmp_path / "custom").mkdir()
    (tmp_path / "custom/sitecustomize.py").write_text("import os\nRAN_IN = os.getpid()\n")
    (tmp_path / "job.py").write_text(textwrap.dedent(JOB))
    assert run("rayrig run --cpus 4 -- python job.py").result() == [True, 2.0, False, True]
    assert (tmp_path / "train").read_text() == "True"


def test_each_inherited_library_gives_what_a_plain_worker_would(run):
    forked, plain = (
        run(f"rayrig run --cpus 4 {it} -- python $P/library_traits.py").result() for it in ("", "--no-fork")
    )
    assert [kind for kind, worker in forked.items() if not worker.pop("is_warm")] == []
    assert not any(worker.pop("is_warm") for worker in plain.values())
    assert forked == plain
