"""Which heavy libraries a task imports before any code runs that could configure them.

Libraries read variables as they load. A task that sets one and then imports PyTorch must get a worker that has not
loaded it, and nothing can be unloaded. So the submitter follows what a worker would do first: unpickle the function or
class and its arguments, which imports modules, and then begin its body. Only for the libraries that this reaches by
imports alone is a worker that has them already the same as a plain one. In doubt we stop there, which costs time and
nothing else.
"""

import dis
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from types import CodeType, ModuleType
from typing import Any

# Each is in the test that compares forked workers with plain ones. The last loads each of its modules on demand.
LIBRARIES = ("torch", "pandas", "ray.data", "ray.tune", "ray.train", "ray.train.torch", "transformers")
OTHER_CODE = ""
Trace = tuple[str, ...]  # libraries in the order of their import, and OTHER_CODE last if that comes to run

_HARMLESS = {*sys.stdlib_module_names, "numpy", "pyarrow", "ray"} - {"__main__"}  # they set nothing that those read
_INERT = (
    *("RESUME", "NOP", "EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS", "SWAP", "ROT_TWO", "POP_TOP", "IMPORT_FROM"),
    *("STORE_FAST", "STORE_NAME", "STORE_DEREF", "RETURN_VALUE", "RETURN_CONST", "SETUP_ANNOTATIONS"),
)
_MOST_OBJECTS, _MOST_LIBRARIES = 5000, 10


def joined(steps: Iterable[str]) -> Trace:
    """Up to the first other code. The rest is never worked out."""
    found: dict[str, None] = {}
    for step in steps:
        found[step] = None
        if step == OTHER_CODE or len(found) > _MOST_LIBRARIES:
            return (*filter(None, found), OTHER_CODE)
    return tuple(found)


def in_loading(definition: object) -> Trace:
    """Of a function, a class or an argument, as a worker unpickles it."""
    ray, steps, modules, objects = sys.modules["ray"], list[str](), set[str](), iter(range(_MOST_OBJECTS))
    pickler: Any = ray.cloudpickle.CloudPickler
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())

    def note(module: str) -> None:
        if module not in modules:
            modules.add(module)
            steps.extend(joined(_in_importing(module, set())))
        if OTHER_CODE in steps:
            raise StopIteration

    class Tracer(pickler):  # type: ignore[misc]
        """A pickler that notes what unpickling would import, and in which order."""

        def reducer_override(self, it: Any) -> Any:
            next(objects)
            if isinstance(it, ray.ObjectRef | ray.actor.ActorHandle):  # pickling one would keep it alive for ever
                return int, ()
            if isinstance(it, tensor):  # and this would copy a whole model
                note("torch")
                raise StopIteration
            reduced = super().reducer_override(it)
            if isinstance(it, ModuleType):
                note(it.__name__)
            elif type(it).__module__ == "__main__":  # an object that may run the script's code as it is unpickled
                raise StopIteration
            elif reduced is NotImplemented:  # it is pickled by its name, or its class is
                note(getattr(it, "__module__", None) or type(it).__module__)
            return reduced

    try:
        with open(os.devnull, "wb") as nowhere:
            Tracer(nowhere, protocol=5, buffer_callback=lambda buffer: None).dump(definition)
    except Exception:  # we have stopped it, or Ray will say what cannot be pickled
        steps.append(OTHER_CODE)
    return joined(steps)


def in_running(code: CodeType) -> Trace:
    """Of a function's body."""
    return joined(_steps(code, None, set()))


def _steps(code: CodeType, package: str | None, visited: set[str]) -> Iterator[str]:
    constants: list[Any] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            constants.append(instruction.argval)
        elif instruction.opname == "IMPORT_NAME" and (package or not constants[-2]):
            level, members = constants[-2:]
            module = resolve_name("." * level + instruction.argval, package)
            for name in (module, *filter(None, (_home_of(it, module) for it in members or ()))):
                yield from _in_importing(name, visited)
        elif instruction.opname not in _INERT:
            yield OTHER_CODE


def _home_of(member: str, module: str) -> str | None:
    """The further module that importing it by name loads."""
    if f"{module}.{member}" in sys.modules:
        return f"{module}.{member}"
    loaded = vars(sys.modules[module]).get(member) if module == LIBRARIES[-1] and module in sys.modules else None
    return getattr(loaded, "__module__", None)


def _in_importing(module: str, visited: set[str]) -> Iterator[str]:
    parent, package = module.rpartition(".")[0], module.partition(".")[0]
    if libraries := [it for it in LIBRARIES if f"{module}.".startswith(f"{it}.")]:
        libraries[-1:] = {"ray.train.torch": ["torch", "ray.train.torch"], LIBRARIES[-1]: [module]}.get(
            libraries[-1], libraries[-1:]
        )
        yield from (it if it in sys.modules else OTHER_CODE for it in libraries)
    elif package not in _HARMLESS and module not in visited:
        yield from _in_importing(parent, visited) if parent else ()
        visited.add(module)
        try:
            spec: Any = sys.modules[module].__spec__
            yield from _steps(spec.loader.get_code(module), spec.parent, visited)
        except Exception:  # it is not loaded here, or is not Python
            yield OTHER_CODE
