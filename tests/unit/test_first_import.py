"""Which tasks may inherit which libraries. Empty modules play those."""

import sys

import pytest
import ray

from rayrig._ray.hooks import pools

MODULES = {
    "torch": "class Module: pass",
    "plain_model": '"""A model."""\nfrom __future__ import annotations\nimport os\nimport torch\ndef f(): pass',
    "configuring": "import os\nos.environ.get('X')\nimport torch\ndef f(): pass",
    "pandas": "",
    "outer": "import plain_model\ndef f(): pass",
}


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Run a script, with those modules at hand."""
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in MODULES.items():
        (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.setitem(sys.modules, name, None)  # so that it is put back, or removed
        del sys.modules[name]
    names = {"__name__": "__main__"}
    return lambda script: exec(script, names) or names


@pytest.mark.parametrize(
    ("script", "inherits"),
    [
        ("import torch\ndef task(): return torch", True),
        ("import torch\nclass task(torch.Module): pass", True),
        ("import json, torch\ndef helper(): return torch\ndef task(): return json, helper()", True),
        ("from plain_model import f as task", True),
        ("from outer import f as task", True),
        ("def task():\n  import os, torch", True),
        ("import outer\ndef task():\n  from outer import f", True),
        ("import torch\narguments = [{'model': torch.Module()}]\nclass task: pass", True),
        ("class task:\n  def __init__(self):\n    import torch", True),
        ("import configuring\narguments = [configuring.f]\ndef task(_):\n  import torch", False),
        ("import configuring, torch\narguments = [configuring.f, torch]\nclass task: pass", False),
        ("class task:\n  def later(self):\n    import torch", False),
        ("def task(): return 1", False),
        ("import os\ndef task():\n  os.environ['X'] = '1'\n  import torch", False),
        ("def task(setup):\n  setup()\n  import torch", False),
        ("def task(wanted):\n  if wanted:\n    import torch", False),
        ("def task():\n  import unknown, torch", False),
        ("from configuring import f as task", False),
        ("import configuring, torch\ndef task(): return configuring, torch", False),
        ("import threading, torch\nlock = threading.Lock()\ndef task(): return lock, torch", False),
    ],
)
def test_only_imports_may_come_before_it(define, script, inherits):
    names = define(f"import torch as _\n{script}")
    remote, arguments = ray.remote(names["task"]), names.get("arguments", [1, "a"])
    if isinstance(names["task"], type):
        assert ("torch" in pools.first_in_an_actor(remote.__ray_metadata__, arguments)) == inherits
    else:
        assert ("torch" in pools.first_in_a_task(remote, arguments)) == inherits


def test_libraries_come_in_their_order_up_to_the_first_other_code(define):
    script = "import pandas, torch, configuring\ndef task():\n  import {}"
    traces = (
        pools.first_in_a_task(ray.remote(define(script.format(it))["task"]), [])
        for it in ("pandas, torch", "torch, configuring, pandas")
    )
    assert [[*filter(None, it)] for it in traces] == [["pandas", "torch"], ["torch"]]
