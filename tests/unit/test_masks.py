from hypothesis import given
from hypothesis import strategies as st

from rayrig._base.model.gpu import CUDA, HIP, ROCR
from rayrig._gpus import masks

UUIDS = [f"GPU-{0xABC0 + n:04x}{n:012x}" for n in range(8)]
subsets = st.lists(st.integers(0, 7), unique=True)
noise = st.text('0123456789,GPUMIabcx+- "\t', max_size=30) | st.text(max_size=10)


def listed(numbers):
    return ",".join(map(str, numbers))


@given(subsets)
def test_a_clean_list_is_taken_in_order_by_number_or_uuid(chosen):
    for text in (listed(chosen), listed(UUIDS[n] for n in chosen)):
        assert masks.rocr_filter(text, UUIDS) == masks.hip_filter(text, UUIDS) == chosen
        assert masks.cuda_filter(text, UUIDS, range(8)) == chosen


@given(noise)
def test_no_text_names_a_gpu_twice_or_one_that_is_not_there(text):
    for left in (
        masks.rocr_filter(text, UUIDS) or [],
        masks.hip_filter(text, UUIDS),
        masks.cuda_filter(text, UUIDS, range(8)),
    ):
        assert len(set(left)) == len(left)
        assert set(left) <= set(range(8))


@given(subsets, noise, noise)
def test_hip_stays_inside_rocr_and_hides_cuda(lower, hip, cuda):
    left = masks.visible_to_hip({ROCR: listed(lower), HIP: hip, CUDA: cuda}, UUIDS)
    assert set(left) <= set(lower)
    assert left == masks.visible_to_hip({ROCR: listed(lower), CUDA: hip}, UUIDS)


def test_stacked_masks_count_within_each_other():
    assert masks.visible_to_hip({ROCR: "4,5", HIP: "1"}, UUIDS) == [5]
    assert masks.visible_to_hip({ROCR: "4,5", HIP: "4,5"}, UUIDS) == []
