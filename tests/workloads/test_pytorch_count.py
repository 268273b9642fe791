"""The doctor's model of PyTorch, against PyTorch."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rayrig._doctor.checks import pytorch
from rayrig._ray.hooks.this_node import ThisNode

VARIABLES = [f"{runtime}_VISIBLE_DEVICES" for runtime in ("ROCR", "HIP", "CUDA")]
MASK = st.lists(st.sampled_from([*"01234567", " 2", "x", "-1", ""]), max_size=4).map(",".join)


@given(st.dictionaries(st.sampled_from(VARIABLES), MASK))
def test_our_model_of_pytorchs_count_agrees_with_pytorchs_own_code(environ):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.version, "hip", "7.0")
        patch.setattr(torch.cuda, "_raw_device_count_amdsmi", lambda: 8)
        for name, value in environ.items():
            patch.setenv(name, value)
        try:
            theirs = torch.cuda._device_count_amdsmi()
        except RuntimeError:
            theirs = None
    assert pytorch.early_count((2, 6), environ, 8) == theirs


@pytest.mark.parametrize("variable", VARIABLES)
@pytest.mark.parametrize("ids", [[], ["5"], ["2", "3"]])
def test_pytorch_counts_as_many_gpus_as_a_worker_has(monkeypatch, variable, ids):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "_raw_device_count_amdsmi", lambda: 8)
    for name, value in ThisNode("", "", "", "amd", variable, ids, (), (), False).mask(ids).items():
        if value is not None:
            monkeypatch.setenv(name, value)
    assert torch.cuda._device_count_amdsmi() == len(ids)
