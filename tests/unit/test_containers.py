"""Commands that would leave the tasks outside the driver's container."""

import shlex

import pytest

from rayrig import RayrigError
from rayrig._launchers import containers


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("apptainer exec --rocm a.sif python t.py", "'apptainer exec --rocm a.sif' -- python t.py"),
        ("srun singularity exec -e -B /usr a.sif t 'x y'", "'singularity exec -B /usr a.sif' -- t 'x y'"),
        ("env A=1 apptainer run --cleanenv docker://rocm/ray t", "'apptainer run docker://rocm/ray' -- t"),
        ("docker run --rm rocm/ray python t.py", "'docker ... IMAGE' -- COMMAND"),
    ],
)
def test_a_command_that_starts_a_container_gets_the_line_to_write(command, line):
    with pytest.raises(RayrigError) as refused:
        containers.check_command(shlex.split(command))
    assert f"rayrig run --wrap {line}" in str(refused.value)


@pytest.mark.parametrize("command", ["python t.py --engine docker run", "apptainer build a.sif a.def", "docker ps", ""])
def test_other_commands_pass(command):
    assert containers.check_command(shlex.split(command)) is None
