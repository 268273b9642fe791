"""Which tasks may inherit PyTorch. An empty module plays it."""

import sys
import textwrap

import pytest
import ray.cloudpickle  # noqa: F401

from rayrig._adapter.hooks import pools

MODULES = {
    "torch": "class Module: pass",
    "plain_model": '"""A model."""\nfrom __future__ import annotations\nimport os\nimport torch\ndef f(): pass',
    "configuring": "import os\nos.environ.get('X')\nimport torch\ndef f(): pass",
    "outer": "import plain_model\ndef f(): pass",
}


@pytest.mark.parametrize(
    ("script", "when"),
    [
        ("import torch\ndef task(): return torch", "loading"),
        ("import torch\nclass task(torch.Module): pass", "loading"),
        ("import json, torch\ndef helper(): return torch\ndef task(): return json, helper()", "loading"),
        ("from plain_model import f as task", "loading"),
        ("from outer import f as task", "loading"),
        ("def task():\n  import os, torch", "running"),
        ("import outer\ndef task():\n  from outer import f", "running"),
        ("def task(): return 1", None),
        ("import os\ndef task():\n  os.environ['X'] = '1'\n  import torch", None),
        ("def task(setup):\n  setup()\n  import torch", None),
        ("def task(wanted):\n  if wanted:\n    import torch", None),
        ("def task():\n  import unknown, torch", None),
        ("from configuring import f as task", None),
        ("import configuring, torch\ndef task(): return configuring, torch", None),
        ("import threading, torch\nlock = threading.Lock()\ndef task(): return lock, torch", None),
    ],
)
def test_only_imports_may_come_before_it(tmp_path, monkeypatch, script, when):
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in MODULES.items():
        (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.setitem(sys.modules, name, None)  # so that it is put back, or removed
        del sys.modules[name]
    names = {"__name__": "__main__"}
    exec(textwrap.dedent(script), names)
    assert pools._when_torch_is_first(names["task"], names["task"]) == when
