"""Reading YAML and JSON safely, as people write it."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from rayrig._base.errors import RayrigError
from rayrig._base.units import KIB

LARGEST = 256 * KIB
DEEPEST = 30
MOST_VALUES = 100_000
_EXPONENT = re.compile(r"[-+]?(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)[eE][-+]?[0-9]+$")


class _Loader(yaml.SafeLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.depth > DEEPEST:
            raise ValueError(f"it is nested more than {DEEPEST} deep")
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        """YAML would quietly keep the last of two values."""
        node, seen = super().compose_mapping_node(anchor), dict[str, Any]()
        for key, value in node.value:
            is_plain = isinstance(key, yaml.ScalarNode) and key.value != "<<"
            if is_plain and seen.setdefault(key.value, value.value) != value.value:
                raise ValueError(f"line {key.start_mark.line + 1} gives {key.value} a second, different value")
        return node

    def construct_number(self, node: Any) -> float:
        """YAML 1.1 takes 3e-4 for text, and whoever writes 1e6 means a count."""
        number: float = self.construct_yaml_float(node)
        return int(number) if "e" in node.value.lower() and number >= 1 and number.is_integer() else number


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+0123456789."))
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"])
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)


def read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST + 1)
        if len(content) > LARGEST:
            raise ValueError(f"it is larger than {LARGEST // KIB} KiB")
        text = content.decode(json.detect_encoding(content), errors="replace")
    except (OSError, ValueError) as error:
        raise RayrigError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if path.suffix.lower() == ".json":  # which is YAML, but for its tabs
        text = text.replace("\t", " ")
    return parse(text, str(path))


def parse(text: str, source: str) -> Any:
    loader = None
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _check_size(root)
        return loader.construct_document(root)
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:  # from tags such as !!int
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else error
        raise RayrigError(f"cannot read {source}: {cause}") from None


def shown(value: Any) -> str:
    """As the file would have it."""
    return value if isinstance(value, str) else json.dumps(value, default=str, skipkeys=True)


def _check_size(root: Any) -> None:
    """Aliases can make a short file endless."""
    waiting = [(root, 0)]
    for _ in range(MOST_VALUES):
        if not waiting:
            return
        node, depth = waiting.pop()
        if depth > DEEPEST:
            raise ValueError(f"it is nested more than {DEEPEST} deep")
        if isinstance(node, yaml.MappingNode):
            waiting += [(part, depth + 1) for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(part, depth + 1) for part in node.value]
    raise ValueError(f"it holds more than {MOST_VALUES} values")
