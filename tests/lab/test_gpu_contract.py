"""Which GPUs each process really has, asked of AMD's own runtime. CI runs this on each supported Ray."""

import pytest
from support.lab import gpus_by_host, one_each, run

pytestmark = pytest.mark.lab
CENSUS = "rayrig run -- python $P/census.py"


def test_all_gpus_are_found_without_amdsmi():
    assert gpus_by_host(run(CENSUS).result()) == one_each(node1=range(8))
