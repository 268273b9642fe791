"""Whether a task imports PyTorch before any code runs that could configure it.

PyTorch reads variables as it loads. A task that sets one and then imports it must get a worker that has not loaded it,
and nothing can be unloaded. So the submitter follows what a worker would do first: unpickle the function or class and
its arguments, which imports modules, and then begin its body. Only if that reaches PyTorch by imports alone is a worker
that has it already the same as a plain one. In doubt the answer is no, which costs time and nothing else.
"""

import dis
import enum
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from types import CodeType, ModuleType
from typing import Any

_HARMLESS = {*sys.stdlib_module_names, "numpy", "pyarrow", "ray"} - {"__main__"}  # they set nothing that PyTorch reads
_INERT = (
    *("RESUME", "NOP", "EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS", "SWAP", "ROT_TWO", "POP_TOP", "IMPORT_FROM"),
    *("STORE_FAST", "STORE_NAME", "STORE_DEREF", "RETURN_VALUE", "RETURN_CONST", "SETUP_ANNOTATIONS"),
)


class First(enum.Enum):
    """The first thing that a piece of code does that matters to PyTorch's import."""

    TORCH = enum.auto()
    OTHER_CODE = enum.auto()
    NOTHING = enum.auto()  # so what follows decides


def in_loading(definition: object) -> First:
    """Of a function, a class or an argument, as a worker unpickles it."""
    ray = sys.modules["ray"]
    pickler: Any = ray.cloudpickle.CloudPickler

    class DecidedError(Exception):
        """Ends the tracing, since the answer is known."""

    def note(module: str) -> None:
        if (first := _in_importing(module, set())) is not First.NOTHING:
            raise DecidedError(first)

    class Tracer(pickler):  # type: ignore[misc]
        """A pickler that notes what unpickling would import, and in which order."""

        def reducer_override(self, it: Any) -> Any:
            if isinstance(it, ray.ObjectRef | ray.actor.ActorHandle):  # pickling one would keep it alive for ever
                return int, ()
            reduced = super().reducer_override(it)
            if isinstance(it, ModuleType):
                note(it.__name__)
            elif type(it).__module__ == "__main__":  # an object that may run the script's code as it is unpickled
                raise DecidedError(First.OTHER_CODE)
            elif reduced is NotImplemented:  # it is pickled by its name, or its class is
                note(getattr(it, "__module__", None) or type(it).__module__)
            return reduced

    try:
        with open(os.devnull, "wb") as nowhere:
            Tracer(nowhere).dump(definition)
    except DecidedError as decided:
        return First(decided.args[0])
    except Exception:  # Ray will say what cannot be pickled
        return First.OTHER_CODE
    return First.NOTHING


def in_running(code: CodeType, package: str | None = None, visited: set[str] | None = None) -> First:
    """Of a function's body or a module's."""
    return first_of(_steps(code, package, visited or set()))


def _steps(code: CodeType, package: str | None, visited: set[str]) -> Iterator[First]:
    constants: list[Any] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            constants.append(instruction.argval)
        elif instruction.opname == "IMPORT_NAME" and (package or not constants[-2]):
            level, members = constants[-2:]
            module = resolve_name("." * level + instruction.argval, package)
            submodules = (name for it in members or () if (name := f"{module}.{it}") in sys.modules)
            yield from (_in_importing(name, visited) for name in (module, *submodules))
        elif instruction.opname not in _INERT:
            yield First.OTHER_CODE


def _in_importing(module: str, visited: set[str]) -> First:
    parent, package = module.rpartition(".")[0], module.partition(".")[0]
    if package == "torch" or f"{module}.".startswith("ray.train.torch."):
        return First.TORCH
    if package in _HARMLESS or module in visited:
        return First.NOTHING
    if parent and (first := _in_importing(parent, visited)) is not First.NOTHING:
        return first
    visited.add(module)
    try:
        spec: Any = sys.modules[module].__spec__
        return in_running(spec.loader.get_code(module), spec.parent, visited)
    except Exception:  # it is not loaded here, or is not Python
        return First.OTHER_CODE


def first_of(steps: Iterable[First]) -> First:
    return next((it for it in steps if it is not First.NOTHING), First.NOTHING)
