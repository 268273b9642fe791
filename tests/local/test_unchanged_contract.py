"""Our account of Ray against the installed Ray, and what happens when they do not fit. CI runs this on each Ray."""

import ast
import functools
import inspect
import re
import sys
import types
from importlib import import_module
from pathlib import Path

import pytest

from rayrig import _ray
from rayrig._base.host.network import free_ports
from rayrig._ray import environment, needs
from rayrig._ray.hooks import arguments, variables

RAY = environment.ray_folder()
NAMES = [(purpose, name) for purpose, names in needs.NEEDS.items() for name in names]
TASK = "import os, ray; os.environ['A'] = 'a'; print(ray.get(ray.remote(lambda: os.getenv('A')).remote()))"


def test_programs_give_the_same_results_as_on_stock_ray(run, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/mine.py").write_text("NAME = 'mine'\n")
    (tmp_path / "job.sh").write_text("export IN_SHELL=yes PYTHONPATH=$PWD/lib; python $0/on_one_machine.py lib $@\n")

    def results(prefix):
        ports = " ".join(map(str, free_ports(2)))
        return run(f'REMOVED=1 {prefix} bash -c "$(cat job.sh)" $P {ports}').result()

    # Stock Ray would take the machine's address, and its dashboard would ask clouds where it is.
    (tmp_path / "lib/sitecustomize.py").write_text(
        "import socket, sys\n"
        "def refuse(event, arguments):\n"
        "    if event == 'socket.getaddrinfo' and arguments[0] in ('169.254.169.254', 'metadata.google.internal'):\n"
        "        raise socket.gaierror\n"
        "sys.addaudithook(refuse)\n"
    )
    stock = results("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0")
    (tmp_path / "lib/sitecustomize.py").unlink()  # with which no worker is forked
    assert results("rayrig run --") == stock
    assert results("rayrig run --no-fork --") == stock
    assert stock["surroundings"][0][4:7] == ["yes", "yes", None]
    assert (stock["spilling"], stock["ports"]) == ([True, 150], [True] * 3)
    assert not list(tmp_path.glob("lib/spilled/*/*"))


def test_each_argument_of_ray_init_is_accounted_for():
    function = next(
        it for it in ast.parse((RAY / "_private/worker.py").read_text()).body if getattr(it, "name", "") == "init"
    )
    named = {it.arg for it in (*function.args.args, *function.args.kwonlyargs)}
    hidden = set(re.findall(r"kwargs\.pop\('(\w+)'", ast.unparse(function)))
    assert len(named) > 15 and len(hidden) > 8
    assert named | hidden <= {*arguments.FOR_A_CLUSTER, *arguments.FOR_THE_DRIVER}


def test_each_variable_of_ray_is_accounted_for():
    sources = [RAY / "_private" / f"{name}.py" for name in ("ray_constants", "worker", "node", "services")]
    found = {name for path in sources for name in re.findall(r'"(RAY_[A-Za-z0-9_]*[A-Za-z0-9])"', path.read_text())}
    found = {name for name in found if not name.endswith("_PLACEHOLDER")}  # words in a command line
    kinds = (variables.RAY_IN_PROGRAMS.fullmatch, variables.RAY_IN_DAEMONS.fullmatch, variables.RAY_OVERRULED.get)
    assert len(found) > 40
    assert [name for name in sorted(found) if not any(kind(name) for kind in kinds)] == []


@pytest.mark.filterwarnings("ignore")  # those of importing much of Ray
def test_this_ray_has_all_that_we_need():
    assert {purpose: needs.missing(purpose) for purpose in needs.NEEDS} == dict.fromkeys(needs.NEEDS)


def test_each_private_name_that_we_import_is_listed():
    listed = {part for _, name in NAMES for part in re.split(r"\W+", name)}
    imports = [
        (node.module, alias.name)
        for path in Path(_ray.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and re.match(r"ray\.(_|core)", node.module)
        for alias in node.names
    ]
    assert len(imports) > 20
    assert [found for found in imports if found[1] not in listed] == []


class Without:
    """A view of a module or class that lacks one name. Those of Cython cannot be changed."""

    def __init__(self, whole, path):
        self._whole, self._path = whole, path

    def __getattr__(self, name):
        if [name] == self._path:
            raise AttributeError(name)
        found = getattr(self._whole, name)
        return Without(found, self._path[1:]) if name == self._path[0] else found

    def __call__(self): ...

    @property
    def __signature__(self):
        return inspect.signature(self._whole)


def test_each_name_is_missed_when_it_is_taken_away(monkeypatch):
    for purpose, name in NAMES:
        gone = {module: path for module, path, _ in map(needs.parts_of, name.split(" | "))}
        paths = [path for _, path, _ in map(needs.parts_of, name.split(" | "))]

        def without(module, gone=gone, paths=paths):
            whole = import_module(module)
            return functools.reduce(Without, paths, whole) if module in gone else whole

        monkeypatch.setattr(needs, "import_module", without)
        assert needs.parts_of(needs.missing(purpose).split(" | ")[0])[1][: len(paths[0])] == paths[0], name


def test_a_parameter_that_is_gone_is_missed(monkeypatch):
    renamed = types.SimpleNamespace(start_ray_process=lambda argv, process_type, fate_share, env_updates: None)
    import_module("ray._private.node")
    monkeypatch.setitem(sys.modules, "ray._private.services", renamed)
    assert "start_ray_process(command" in needs.missing(needs.FAST_START)


def after_importing(folder, module, line):
    """Every Python with this folder on its path gets a Ray that differs by this line."""
    (folder / "sitecustomize.py").write_text(
        "import importlib.machinery as machinery, sys, time\n"
        "stock = machinery.SourceFileLoader.exec_module\n"
        "def exec_module(loader, it):\n"
        "    stock(loader, it)\n"
        f"    if it.__name__ == {module!r}:\n"
        f"        {line}\n"
        "machinery.SourceFileLoader.exec_module = exec_module\n"
    )
    return f"unset _RAYRIG_STRICT; PYTHONPATH={folder}"


def test_a_ray_that_the_fast_start_does_not_fit_is_started_the_plain_way(run, tmp_path):
    line = "del it.NvidiaGPUAcceleratorManager._gpu_name_to_accelerator_type"
    other_ray = after_importing(tmp_path, "ray._private.accelerators.nvidia_gpu", line)
    program = f"{TASK}; print(ray.get(ray.remote(num_gpus=1)(lambda: os.getenv('CUDA_VISIBLE_DEVICES')).remote()))"
    script = run(f'{other_ray} rayrig run --rehearse mi210:2 -- python -c "{program}"').succeeds()
    assert script.out.split() == ["a", "0"]
    assert "_gpu_name_to_accelerator_type, so Ray was started the plain way" in script.err


def test_a_ray_that_isolation_does_not_fit_is_refused_where_there_are_gpus(run, tmp_path):
    line = "del it.Worker.get_accelerator_ids_for_accelerator_resource"
    script = run(f"{after_importing(tmp_path, 'ray._private.worker', line)} rayrig run --rehearse h100:2 -- echo ran")
    assert (script.wait(), script.out) == (125, "")
    assert "GPU isolation does not fit Ray" in script.err and "get_accelerator_ids_for" in script.err


def test_the_dashboards_start_does_not_count_against_the_time_limit_of_its_first_caller(run, tmp_path):
    slow = after_importing(tmp_path, "ray.dashboard.utils", "time.sleep(8 * sys.argv[0].endswith('dashboard.py'))")
    program = "from ray.util import state; print(len(state.list_nodes(timeout=10)))"
    assert run(f'{slow} rayrig run --no-fork -- python -c "{program}"').succeeds().out == "1\n"


def test_an_agent_of_rays_that_never_finishes_importing_does_not_stop_the_start(run, tmp_path):
    slow = after_importing(tmp_path, "ray.dashboard.utils", "time.sleep(300 * sys.argv[0].endswith('agent.py'))")
    assert run(f'{slow} rayrig run --no-fork -- python -c "{TASK}"').succeeds().out == "a\n"
