"""What a script's masks become before `ray.init()`."""

import pytest

from rayrig._ray.hooks import script_masks, this_node
from rayrig._ray.hooks.this_node import CUDA, HIP, INHERITED_ROCR, ROCR


@pytest.mark.parametrize(
    ("steps", "hip", "meant"),
    [
        ([(CUDA, "0")], "4", {CUDA: "0"}),
        ([(CUDA, "5")], "5", {CUDA: "5"}),
        ([(CUDA, "2")], "", {CUDA: "2"}),
        ([(CUDA, "-1")], "-1", {CUDA: "-1"}),
        ([(CUDA, "0"), (CUDA, "4,5")], "4,5", {}),
        ([(HIP, "1"), (CUDA, "0")], "5", {HIP: "1", CUDA: "0"}),
        ([(ROCR, "5")], "0", {ROCR: "5"}),
        ([(ROCR, "4,5"), (CUDA, "1")], "1", {ROCR: "4,5", CUDA: "1"}),
        ([(ROCR, "4,5"), (ROCR, None)], "4,5", {}),
    ],
)
@pytest.mark.parametrize("is_by_a_shell", [False, True])
def test_they_count_as_they_would_without_rayrig(steps, hip, meant, is_by_a_shell):
    node = this_node.ThisNode("c", "", "", "amd", CUDA, ["4", "5"], [], [], pretend=False)
    environ = {this_node.VARIABLE: node.encode(), INHERITED_ROCR: "4,5", **node.mask(node.ids)}
    for name, value in steps:
        environ = {key: it for key, it in (environ | {name: value}).items() if it is not None}
        environ |= script_masks.to_match(environ, None if is_by_a_shell else name)
    assert (environ[HIP], environ[CUDA], script_masks.noted(environ)[1]) == (hip, hip, meant)
    assert script_masks.to_match(environ) == {}
